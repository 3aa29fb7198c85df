"""Adapters on experts: their digests and sizes, and what is refused.

test_logits.py compares PEFT's own files with PEFT, and the reference tests have the other layouts.
"""

import hashlib
import struct

import numpy as np
import pytest

from support.calls import Code, assert_refusal, inspect, last_logits, load
from support.cuda import PROGRAMS
from support.expert_layouts import (
    ALPHA,
    GPT_OSS,
    GRANITE,
    MIXTRAL,
    PARTS,
    QWEN,
    RANK,
    as_parameters,
    by_expert,
    listed,
    pair,
    random_factors,
    stacked,
    write_adapter,
)
from support.files import ADAPTER_WEIGHTS, copy_fixture, edit_json
from support.golden import FIXTURES, start_fixture

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
EXPERTS = "base_model.model.model.layers.0.mlp.experts"
FACTORS = random_factors(QWEN, fused=True)
LAYOUTS = {
    "parameters": as_parameters(QWEN, FACTORS),
    "transposed": as_parameters(QWEN, FACTORS, transposed=True),
    "by-expert": by_expert(QWEN, FACTORS),
    "stacked": stacked(QWEN, FACTORS),
}


@pytest.fixture
def report_on(tmp_path):
    """Writes an adapter, and inspects it."""

    def run(mixture, files, **fields):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return inspect(write_adapter(folder, *files, **fields), f"--model={mixture.model}")

    return run


def size_of(tensors):
    return sum(tensor.nbytes for tensor in tensors.values())


def test_every_layout_of_one_adapter_has_one_digest(report_on):
    """Digests are equal in every release. If this fails, mend the code and not the test."""
    digest = hashlib.sha256(b"polylora adapter 1\0")
    for (layer, part), factors in FACTORS.items():
        for letter, factor in zip("AB", factors, strict=True):
            shape = struct.pack("<QQ", factor.shape[0] * factor.shape[1], factor.shape[2])
            name = f"model.layers.{layer}.mlp.experts.{part}.lora_{letter}.weight"
            digest.update(f"{name}\0f32\0".encode() + shape + factor.tobytes())
        digest.update(struct.pack("<f", ALPHA / RANK))

    assert {report_on(QWEN, files)["digest"] for files in LAYOUTS.values()} == {digest.hexdigest()}


def test_an_expert_that_is_left_out_is_zero(report_on):
    mask = np.array([0, 1, 0, 1, 0], bool)[:, None, None]
    zeroed = {key: [np.where(mask, x, np.float32(0)) for x in ab] for key, ab in FACTORS.items()}
    two = by_expert(QWEN, FACTORS, [1, 3])
    regex = {"target_modules": r".*experts\.[13]\.\w+", "layers_to_transform": None}

    expected = report_on(QWEN, stacked(QWEN, zeroed))["digest"]
    assert report_on(QWEN, two)["digest"] == report_on(QWEN, two, **regex)["digest"] == expected


@pytest.mark.parametrize("flags", [[f"--model={QWEN.model}"], []], ids=["model", "alone"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inspect_gives_an_experts_rank_and_counts_a_shared_factor_once(tmp_path, layout, flags):
    tensors, config = LAYOUTS[layout]
    report = inspect(write_adapter(tmp_path / "a", tensors, config), *flags)

    assert (report["ranks"], report["layers"]) == ([RANK], [0, 2])
    assert report["scales"] == [pytest.approx(ALPHA / RANK)]
    assert report["targets"] == [f"experts.{part}" for part in PARTS]
    assert report["memory_bytes"] == size_of(tensors)


def test_every_fixture_on_experts_can_be_inspected_without_its_model():
    for mixture in QWEN, MIXTRAL, GRANITE:
        for folder in (FIXTURES / mixture.fixture / "adapters").iterdir():
            alone, with_model = inspect(folder), inspect(folder, f"--model={mixture.model}")
            assert alone["memory_bytes"] == with_model["memory_bytes"], folder


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_shared_a_is_stored_once_and_gives_the_same_bits(program, tmp_path):
    """The two files have one digest, so each needs a worker of its own."""
    sizes, logits = [], []
    for layout in "parameters", "by-expert":
        folder = write_adapter(tmp_path / layout, *LAYOUTS[layout])
        flag = f"--adapter-dir={tmp_path}"
        with start_fixture(QWEN.fixture, flag, adapters=[], program=program) as worker:
            adapter = load(worker, "a", path=str(folder))
            assert adapter.max_rank == RANK
            sizes.append(adapter.size_bytes)
            logits.append(last_logits(worker, list(range(5, 25)), adapter.handle))

    assert sizes[1] - sizes[0] >= len(QWEN.layers) * QWEN.count * RANK * QWEN.hidden * 2
    assert np.array_equal(*logits)


SQUARE = random_factors(GRANITE, PARTS[:2], fused=True)


@pytest.mark.parametrize("version", ["0.19.1", "0.19.2.dev0@UNKNOWN", "0.22.0"])
def test_a_square_parameter_is_upright_if_peft_is_recent(report_on, version):
    report = report_on(GRANITE, as_parameters(GRANITE, SQUARE), peft_version=version)
    assert report["digest"] == report_on(GRANITE, stacked(GRANITE, SQUARE))["digest"]


@pytest.mark.parametrize("version", [None, "", "main", "0.18.1", "0.19.0", "0.19.1.dev0@UNKNOWN"])
def test_a_square_parameter_is_refused_if_nothing_tells_its_orientation(report_on, version):
    report = report_on(GRANITE, as_parameters(GRANITE, SQUARE), peft_version=version)
    assert_refusal(report, UNSUPPORTED, "may be transposed", "peft_version")


@pytest.mark.parametrize("version", [None, "0.18.1", "0.22.0"])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_down_projection_tells_a_square_parameters_orientation(report_on, transposed, version):
    factors = random_factors(GRANITE, fused=True)
    files = as_parameters(GRANITE, factors, transposed=transposed)
    report = report_on(GRANITE, files, peft_version=version)
    assert report["digest"] == report_on(GRANITE, stacked(GRANITE, factors))["digest"]


def test_gpt_oss_has_one_digest_in_every_layout(report_on):
    factors = random_factors(GPT_OSS, fused=True)
    reports = [
        report_on(GPT_OSS, layout(GPT_OSS, factors))
        for layout in (as_parameters, by_expert, listed, stacked)
    ]
    assert len({report["digest"] for report in reports}) == 1


def test_a_square_parameter_of_gpt_oss_is_upright_only_if_peft_is_older(report_on):
    factors = random_factors(GPT_OSS, ["down_proj"])
    files = as_parameters(GPT_OSS, factors)
    digest = report_on(GPT_OSS, stacked(GPT_OSS, factors))["digest"]

    assert report_on(GPT_OSS, files, peft_version="0.18.1")["digest"] == digest
    assert report_on(GPT_OSS, files, peft_version=None)["digest"] == digest
    assert_refusal(report_on(GPT_OSS, files), UNSUPPORTED, "may be transposed", "transformers 4")


def test_listed_experts_mix_with_no_other_layout(report_on):
    tensors, _ = listed(GPT_OSS, random_factors(GPT_OSS, fused=True))
    ups, _ = stacked(GPT_OSS, random_factors(GPT_OSS, ["up_proj"]))
    report = report_on(GPT_OSS, (tensors | ups, {"target_modules": r".*(_projs.*|w3)"}))
    assert_refusal(report, INVALID, "two layouts")


GROUPED, RANK_MAJOR = ({"lora_B_layout": name} for name in ("grouped_by_expert", "rank_major"))
FROM_UNSLOTH = {"auto_mapping": {"unsloth_fixed": True}}


def unsloths_detail(gate_up, down, **fields):
    parameters = {"gate_up_proj": gate_up, "down_proj": down}
    return {"unsloth_fused_expert_lora": {"parameters": parameters} | fields}


@pytest.mark.parametrize(
    ("grouped", "fields"),
    [
        (PARTS, GROUPED),
        (PARTS, {"auto_mapping": GROUPED}),
        ((), FROM_UNSLOTH | RANK_MAJOR),
        (["down_proj"], FROM_UNSLOTH | unsloths_detail(RANK_MAJOR, GROUPED)),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_unsloths_record_gives_the_order_of_b(report_on, grouped, fields, transposed):
    files = as_parameters(QWEN, FACTORS, grouped=grouped, transposed=transposed)
    assert (
        report_on(QWEN, files, **fields)["digest"] == report_on(QWEN, LAYOUTS["stacked"])["digest"]
    )


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        (FROM_UNSLOTH, "two orders"),
        (unsloths_detail(GROUPED, {"lora_B_layout": "mixed"}), "mixed"),
        (unsloths_detail(GROUPED, GROUPED, lora_A_layout="rank_major"), "lora_A_layout"),
    ],
)
def test_an_unknown_order_of_b_is_refused(report_on, fields, word):
    assert_refusal(report_on(QWEN, LAYOUTS["parameters"], **fields), UNSUPPORTED, word)
    assert report_on(QWEN, LAYOUTS["by-expert"], **fields)["accepted"]


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("layout", "name", "tensor", "code", "word"),
    [
        ("parameters", "lora_A.weight", ones(12, 16), INVALID, "not [15, 16]"),
        ("parameters", "lora_B.weight", ones(16, 15), INVALID, "shape"),
        ("parameters", "base_layer.lora_B.weight", ones(16, 15), INVALID, "not [32, 15]"),
        ("parameters", "base_layer.lora_A.weight", ones(5, 3, 48), INVALID, "matrix"),
        ("parameters", "lora_A.weight", ones(15, 16) * np.nan, INVALID, "NaN"),
        ("parameters", "lora_A.default.weight", ones(15, 16), INVALID, "twice"),
        ("parameters", "lora_A.weight", None, INVALID, "no lora_A"),
        ("parameters", "base_layer.lora_B.weight", None, INVALID, "no lora_B"),
        ("parameters", "lora_B.bias", ones(48), UNSUPPORTED, "bias"),
        ("parameters", "gate_up_proj", ones(5, 32, 48), UNSUPPORTED, "whole weight"),
        ("parameters", "base_layer.base_layer.lora_A.weight", ones(15, 48), UNSUPPORTED, "layout"),
        ("parameters", "gate_up_proj.lora_A.weight", ones(5, 3, 48), UNSUPPORTED, "layout"),
        ("parameters", "0.up_proj.lora_A.weight", ones(3, 48), INVALID, "target_modules"),
        ("by-expert", "5.up_proj.lora_A.weight", ones(3, 48), INVALID, "5 experts"),
        ("by-expert", "1.up_proj.lora_A.weight", ones(4, 48), INVALID, "rank 4"),
        ("by-expert", "1.up_proj.lora_B.weight", ones(48, 3), INVALID, "not [16, 3]"),
        ("by-expert", "1.up_proj.lora_B.weight", None, INVALID, "no lora_B"),
        ("by-expert", "1.up_proj.lora_magnitude_vector", ones(16), UNSUPPORTED, "DoRA"),
        ("by-expert", "1.up_proj.weight", ones(16, 48), UNSUPPORTED, "whole weight"),
        ("by-expert", "up_proj.lora_A.weight", ones(5, 3, 48), INVALID, "two layouts"),
        ("by-expert", "lora_A.weight", ones(15, 16), INVALID, "target_parameters"),
        ("stacked", "w1.lora_A.weight", ones(4, 3, 48), INVALID, "5 experts"),
        ("stacked", "w1.lora_A.weight", ones(6, 3, 48), INVALID, "5 experts"),
        ("stacked", "w1.lora_A.weight", ones(15, 48), INVALID, "three dimensions"),
        ("stacked", "w2.lora_B.weight", ones(1, 16, 3), INVALID, "not [48, 3]"),
        (
            "stacked",
            "w2.lora_B.weight",
            np.stack([ones(48, 3)] * 4 + [ones(48, 3) * np.inf]),
            INVALID,
            "NaN",
        ),
    ],
)
def test_a_tensor_is_refused_by_name(report_on, layout, name, tensor, code, word):
    tensors, config = LAYOUTS[layout]
    tensors = {k: v for k, v in (tensors | {f"{EXPERTS}.{name}": tensor}).items() if v is not None}
    assert_refusal(report_on(QWEN, (tensors, config)), code, "mlp.experts", word)


@pytest.mark.parametrize(
    ("layout", "field", "value", "code", "word"),
    [
        ("parameters", "use_dora", True, UNSUPPORTED, "plain LoRA"),
        ("parameters", "lora_bias", True, UNSUPPORTED, "plain LoRA"),
        ("parameters", "modules_to_save", ["experts"], UNSUPPORTED, "plain LoRA"),
        ("parameters", "alora_invocation_tokens", [4], UNSUPPORTED, "attention alone"),
        ("parameters", "target_parameters", "down_proj", INVALID, "a list"),
        ("parameters", "target_parameters", ["down_proj"], INVALID, "base_layer"),
        ("parameters", "target_parameters", ["moe.experts.down_proj"], INVALID, "names no experts"),
        ("parameters", "target_parameters", ["q_proj.weight"], UNSUPPORTED, "merge"),
        (
            "parameters",
            "target_parameters",
            ["gate_up_proj", "down_proj", "gate.weight"],
            INVALID,
            "missing",
        ),
        ("by-expert", "use_dora", True, UNSUPPORTED, "plain LoRA"),
        ("by-expert", "exclude_modules", ["2.up_proj"], INVALID, "experts.2.up_proj"),
        ("by-expert", "layers_to_transform", [0], INVALID, "layers.2"),
        ("by-expert", "target_parameters", ["down_proj"], INVALID, "other tensors"),
        ("stacked", "target_modules", ["w1", "w2"], INVALID, "w3"),
    ],
)
def test_a_field_is_refused_by_name(report_on, layout, field, value, code, word):
    assert_refusal(report_on(QWEN, LAYOUTS[layout], **{field: value}), code, field, word)


def test_a_selected_parameter_must_have_tensors(report_on):
    tensors, config = LAYOUTS["parameters"]
    tensors = {name: tensor for name, tensor in tensors.items() if ".layers.0." in name}
    assert_refusal(report_on(QWEN, (tensors, config)), INVALID, "layers.2.mlp.experts", "missing")


def test_a_projections_experts_must_share_their_alpha(report_on):
    report = report_on(QWEN, LAYOUTS["by-expert"], alpha_pattern={r"3\.up_proj": 1})
    assert_refusal(report, UNSUPPORTED, "experts.3.up_proj", "must share")


def test_only_one_factor_may_be_shared(report_on):
    tensors = pair("model.layers.0.mlp.experts.w1", ones(1, 3, 48), ones(1, 16, 3))
    report = report_on(QWEN, (tensors, {"target_modules": ["w1"]}))
    assert_refusal(report, INVALID, "both for one expert")


def test_a_layer_without_experts_has_no_place_for_them(report_on):
    files = stacked(QWEN, {(1, "up_proj"): FACTORS[0, "up_proj"]})
    assert_refusal(report_on(QWEN, files), INVALID, "layers.1", "no place")


def test_a_bare_file_must_name_its_projections(tmp_path, report_on):
    def bare(layout):
        folder = write_adapter(tmp_path / layout, *LAYOUTS[layout])
        path = (folder / ADAPTER_WEIGHTS).rename(folder / "bare.safetensors")
        return inspect(path, f"--model={QWEN.model}", "--alpha-is-rank")

    expected = report_on(QWEN, LAYOUTS["stacked"], lora_alpha=RANK)["digest"]
    assert bare("by-expert")["digest"] == expected
    assert_refusal(bare("parameters"), INVALID, "which of the experts' parameters")


def test_a_config_may_list_each_of_thousands_of_experts(tmp_path):
    """Matching that is quadratic in the names would run into its limit."""
    model = copy_fixture("mixtral/model", tmp_path / "model")
    edit_json(model / "config.json", num_local_experts=128, num_hidden_layers=48)
    for path in model.glob("*.safetensors"):
        path.unlink()

    modules = [
        f"model.layers.{layer}.block_sparse_moe.experts.{expert}.{part}"
        for layer in range(48)
        for expert in range(128)
        for part in ("w1", "w3")
    ]
    tensors = {k: v for name in modules for k, v in pair(name, ones(1, 48), ones(16, 1)).items()}
    folder = write_adapter(tmp_path / "a", tensors, {"target_modules": modules}, r=1)

    assert inspect(folder, f"--model={model}")["memory_bytes"] == size_of(tensors)
