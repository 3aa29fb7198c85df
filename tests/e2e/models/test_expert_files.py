"""How a mixture's config and tensors are read. test_logits.py has their logits."""

import json
import re

import numpy as np
import pytest

from support.calls import Code, assert_refusal, inspect, warnings_of
from support.files import ABSENT, copy_fixture, edit_json, edit_tensors
from support.golden import FIXTURES, SAMPLES, needs_samples

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
EXPERTS = "model.layers.0.mlp.experts"
UP = f"{EXPERTS}.3.up_proj.weight"
FUSED = "model.layers.0.block_sparse_moe.input_linear.weight"


def edited(tmp_path, fixture, change=None, **fields):
    folder = copy_fixture(f"{fixture}/model", tmp_path / "model")
    edit_json(folder / "config.json", **fields)
    if change is not None:
        edit_tensors(folder / "model.safetensors", change)
    return folder


def digest_of(fixture):
    return inspect(FIXTURES / fixture / "model")["digest"]


def as_in_transformers_5(tensors):
    """The names and shapes of the model's own parameters, which `state_dict()` gives."""
    result, stacks = {}, {}

    for name in sorted(tensors):
        new = name.replace("input_linear.weight", "experts.gate_up_proj")
        new = new.replace("output_linear.weight", "experts.down_proj").replace(".layer.", ".")
        if "experts." in name or ".gate.weight" in name:
            new = new.replace("block_sparse_moe", "mlp")

        if match := re.fullmatch(r"(.*experts)\.(\d+)\.(\w+)\.weight", new):
            stack = "down_proj" if match[3] in ("down_proj", "w2") else "gate_up_proj"
            experts = stacks.setdefault(f"{match[1]}.{stack}", {})
            experts.setdefault(match[2], []).append(tensors[name])
        else:
            result[new] = tensors[name]

    for name, experts in stacks.items():
        result[name] = np.stack([np.concatenate(parts) for parts in experts.values()])
    assert result.keys() != tensors.keys()
    return result


@pytest.mark.parametrize("fixture", ["qwen3-moe", "mixtral", "granitemoe"])
def test_either_layout_gives_the_same_model(tmp_path, fixture):
    assert inspect(edited(tmp_path, fixture, as_in_transformers_5))["digest"] == digest_of(fixture)


def test_gemma_4_may_have_tensors_for_each_expert(tmp_path):
    def split(tensors):
        for name in [name for name in tensors if ".experts." in name]:
            block, _, stack = name.rpartition(".")
            parts = ["down_proj"] if stack == "down_proj" else ["gate_proj", "up_proj"]
            for number, expert in enumerate(tensors.pop(name)):
                for part, rows in zip(parts, np.split(expert, len(parts)), strict=True):
                    tensors[f"{block}.{number}.{part}.weight"] = rows

    assert inspect(edited(tmp_path, "gemma4-moe", split))["digest"] == digest_of("gemma4-moe")


def transposed(tensors):
    return {
        name: np.ascontiguousarray(tensor.swapaxes(1, 2)) if ".experts." in name else tensor
        for name, tensor in tensors.items()
    }


def test_qwen3_vl_has_its_experts_either_way_round(tmp_path):
    folder = edited(tmp_path, "qwen3-vl-moe", transposed)
    assert inspect(folder)["digest"] == digest_of("qwen3-vl-moe")


def test_transposed_experts_are_refused_if_a_square_leaves_doubt(tmp_path):
    def widen(tensors):
        for name in tensors:
            if ".experts." in name:
                tensors[name] = np.ones((3, 48, 96 if "gate_up" in name else 48), np.float32)

    config = json.loads((FIXTURES / "qwen3-vl-moe/model/config.json").read_text())
    text_config = config["text_config"] | {"moe_intermediate_size": 48}
    folder = edited(tmp_path, "qwen3-vl-moe", widen, text_config=text_config)
    assert_refusal(inspect(folder), UNSUPPORTED, "gate_up_proj", "square")


def test_granite_4_with_experts_is_the_same_as_the_family_with_a_shared_expert(tmp_path):
    hybrid = {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
    folder = edited(tmp_path, "granite-shared", model_type="granitemoehybrid", **hybrid)
    assert inspect(folder)["digest"] == digest_of("granite-shared")


@pytest.mark.parametrize(
    ("fixture", "dense", "shared"),
    [("qwen2-moe", 52, 20), ("granite-shared", 0, 28), ("gemma4-moe", 0, 20)],
)
def test_inspect_gives_the_shared_expert(fixture, dense, shared):
    report = inspect(FIXTURES / fixture / "model")
    assert report["intermediate_size"] == dense
    assert report["experts"]["shared_intermediate_size"] == shared


def test_the_count_has_its_older_name_too(tmp_path):
    folder = edited(tmp_path, "qwen3-moe", num_local_experts=ABSENT, num_experts=5)
    assert inspect(folder)["digest"] == digest_of("qwen3-moe")
    assert warnings_of(folder) == []


@pytest.mark.parametrize("fields", [{"num_experts_per_tok": 2}, {"norm_topk_prob": True}])
def test_the_routing_enters_the_digest(tmp_path, fields):
    assert inspect(edited(tmp_path, "qwen3-moe", **fields))["digest"] != digest_of("qwen3-moe")


def test_inspect_gives_the_experts_and_what_a_token_reads():
    report = inspect(FIXTURES / "qwen3-moe/model")
    shape = {"layers": 2, "in_a_layer": 5, "for_a_token": 3, "intermediate_size": 16}
    expert_bytes = 3 * 16 * 48 * 2

    assert report["experts"] == shape
    assert report["memory_bytes"] - report["active_bytes"] == 2 * (5 - 3) * expert_bytes
    assert inspect(FIXTURES / "qwen3/model")["experts"] is None


@pytest.mark.parametrize(("step", "dense", "sparse"), [(1, [], 3), (2, [], 1), (1, [0, 2, 9], 1)])
def test_which_layers_have_experts(tmp_path, step, dense, sparse):
    folder = edited(tmp_path, "qwen3-moe", decoder_sparse_step=step, mlp_only_layers=dense)
    assert inspect(folder / "config.json")["experts"]["layers"] == sparse


@pytest.mark.parametrize(
    ("fixture", "fields", "code", "words"),
    [
        ("mixtral", {"num_local_experts": 1025}, INVALID, ["num_local_experts", "1024"]),
        ("mixtral", {"num_experts": 3}, INVALID, ["num_experts", "the same"]),
        ("mixtral", {"num_experts_per_tok": 5}, INVALID, ["num_experts_per_tok", "only 4"]),
        ("mixtral", {"num_experts_per_tok": 33}, INVALID, ["num_experts_per_tok", "32"]),
        ("mixtral", {"intermediate_size": 24}, UNSUPPORTED, ["intermediate_size", "of 16"]),
        ("mixtral", {"hidden_size": 40}, UNSUPPORTED, ["hidden_size", "of 16"]),
        ("mixtral", {"intermediate_size": 32}, INVALID, ["w1.weight", "not [32, 48]"]),
        ("granitemoe", {"num_local_experts": 5}, INVALID, ["input_linear", "6 experts, not 5"]),
        ("granitemoe", {"intermediate_size": 32}, INVALID, ["input_linear", "not [64, 32]"]),
        ("granitemoe", {"model_type": "granite"}, UNSUPPORTED, ["input_linear", "no place"]),
        ("granite-shared", {"shared_intermediate_size": 0}, UNSUPPORTED, ["shared_mlp", "place"]),
        ("gemma4-moe", {"top_k_experts": None}, INVALID, ["top_k_experts"]),
        ("gemma4-moe", {"num_experts": None}, INVALID, ["'num_experts'"]),
        ("qwen3-moe", {"mlp_only_layers": [0, 1]}, UNSUPPORTED, [EXPERTS, "no place"]),
        ("qwen3-moe", {"mlp_only_layers": [-1]}, INVALID, ["mlp_only_layers"]),
        ("qwen3-moe", {"decoder_sparse_step": 0}, INVALID, ["decoder_sparse_step"]),
    ],
)
def test_configs_that_are_refused(tmp_path, fixture, fields, code, words):
    assert_refusal(inspect(edited(tmp_path, fixture, **fields)), code, *words)


@pytest.mark.parametrize(
    ("fixture", "change", "code", "words"),
    [
        ("qwen3-moe", lambda t: t.pop(UP), INVALID, ["expert 3 of", "up_proj", "missing"]),
        ("qwen3-moe", lambda t: t | {UP: t[UP] * np.nan}, INVALID, [UP]),
        ("qwen3-moe", lambda t: t | {UP: t[UP].astype(np.float16)}, UNSUPPORTED, [UP, "alike"]),
        ("qwen3-moe", lambda t: t | {UP.replace("3", "5"): t[UP]}, UNSUPPORTED, ["no place"]),
        ("qwen3-moe", lambda t: t | {f"{EXPERTS}.3.up_proj.bias": t[UP][0]}, UNSUPPORTED, ["bias"]),
        ("qwen3-moe", lambda t: t | as_in_transformers_5(t), INVALID, ["two forms"]),
        ("granitemoe", lambda t: t | {FUSED: t[FUSED][0]}, INVALID, [FUSED, "three dimensions"]),
        ("gemma4-moe", transposed, INVALID, ["down_proj", "not [32, 16]"]),
        ("granitemoe", lambda t: t.pop(FUSED), INVALID, ["experts.gate_proj", "missing"]),
    ],
)
def test_tensors_that_are_refused(tmp_path, fixture, change, code, words):
    assert_refusal(inspect(edited(tmp_path, fixture, change)), code, *words)


def test_experts_that_are_quantised_as_one_tensor_are_refused(tmp_path):
    def quantize(tensors):
        tensors[FUSED] = tensors[FUSED].astype(np.int8)

    folder = edited(tmp_path, "granitemoe", quantize, quantization_config={"quant_method": "fp8"})
    assert_refusal(inspect(folder), UNSUPPORTED, FUSED, "for each expert")


@needs_samples
@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("Mixtral-8x7B-v0.1", [32, 8, 2, 14336]),
        ("Qwen3-30B-A3B", [48, 128, 8, 768]),
        ("Qwen3-30B-A3B-FP8", [48, 128, 8, 768]),
        ("Qwen3.5-35B-A3B", [40, 256, 8, 512, 512]),
        ("gemma-4-26B-A4B", [30, 128, 8, 704, 2112]),
        ("gpt-oss-20b", [24, 32, 4, 2880]),
    ],
)
def test_published_configs(sample, expected):
    report = inspect(SAMPLES / f"newer_configs/{sample}.json")

    assert (report["accepted"], list(report["experts"].values())) == (True, expected)
