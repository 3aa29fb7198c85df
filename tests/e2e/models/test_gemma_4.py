"""How Gemma 4's configs, tensors and adapters are read. test_logits.py has their logits."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.calls import Code, assert_refusal, inspect, warnings_of
from support.files import ABSENT, ADAPTER_CONFIG, copy_fixture, edit_json, edit_tensors
from support.golden import FIXTURES, SAMPLES, needs_samples

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
SMALL = FIXTURES / "gemma4/model"
LAYERS = "model.language_model.layers"
OLDER = {"per_layer_config": ABSENT, "global_head_dim": 24}


def edited(tmp_path, fixture, fields, change=None):
    """`fields` go into the text model's config."""
    folder = copy_fixture(f"{fixture}/model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())

    if "text_config" in config:
        merged = config["text_config"] | fields
        fields = {"text_config": {k: v for k, v in merged.items() if v is not ABSENT}}
    edit_json(folder / "config.json", **fields)
    if change is not None:
        edit_tensors(folder / "model.safetensors", change)
    return folder


def digest_of(fixture):
    return inspect(FIXTURES / fixture / "model")["digest"]


@pytest.mark.parametrize(
    ("fixture", "fields"),
    [
        ("gemma4", OLDER | {"num_global_key_value_heads": 1}),  # Only with "attention_k_eq_v".
        ("gemma4-moe", OLDER | {"num_global_key_value_heads": 1}),
        ("gemma4", {"per_layer_config": {"01": {"head_dim": 24}, "04": {"head_dim": 24}}}),
        ("gemma4-dense", {"layer_types": ABSENT}),
        ("gemma4-dense", {"model_type": "gemma4_text", "hidden_size_per_layer_input": 0}),
    ],
)
def test_other_spellings_give_the_same_model(tmp_path, fixture, fields):
    folder = edited(tmp_path, fixture, fields)
    assert inspect(folder)["digest"] == digest_of(fixture)
    assert warnings_of(folder) == []


def test_the_text_part_alone_is_the_same_model(tmp_path):
    def keep_text(tensors):
        return {k.replace("language_model.", ""): v for k, v in tensors.items() if "language" in k}

    folder = edited(tmp_path, "gemma4", {}, keep_text)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config["text_config"]))
    assert inspect(folder)["digest"] == digest_of("gemma4")


def test_tensors_that_text_never_reaches_are_left_out(tmp_path):
    names = [
        *(f"{LAYERS}.4.self_attn.{name}.weight" for name in ("k_proj", "v_proj", "k_norm")),
        "model.audio_tower.layers.0.self_attn.q_proj.input_max",
        "model.embed_audio.embedding_projection.weight",
        "model.vision_embedder.pos_embedding",
    ]
    unused = {name: np.full((2, 2), np.inf, np.float32) for name in names}
    folder = edited(tmp_path, "gemma4", {}, lambda tensors: tensors | unused)
    assert inspect(folder)["digest"] == digest_of("gemma4")


@pytest.mark.parametrize(
    "fields",
    [
        {"final_logit_softcapping": None},
        {"sliding_window": 8},
        {"rope_parameters": None},
        {"rope_parameters": {"full_attention": {"rope_type": "proportional"}}},
    ],
)
def test_settings_enter_the_digest(tmp_path, fields):
    assert inspect(edited(tmp_path, "gemma4", fields))["digest"] != digest_of("gemma4")


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"use_bidirectional_attention": "all"}, UNSUPPORTED, ["causal"]),
        ({"per_layer_config": {"1": {"head_dim": 24}}}, UNSUPPORTED, ["layer 4", "other heads"]),
        ({"per_layer_config": {"1": {"skip": ["mlp"]}}}, UNSUPPORTED, ["skip", "head_dim"]),
        ({"per_layer_config": {"5": {}}}, INVALID, ["per_layer_config", "'5'"]),
        ({"per_layer_config": {"-1": {}}}, INVALID, ["per_layer_config", "'-1'"]),
        ({"per_layer_config": [8]}, INVALID, ["per_layer_config"]),
        (OLDER | {"global_head_dim": 514}, UNSUPPORTED, ["global_head_dim", "512"]),
        ({"num_kv_shared_layers": 4}, INVALID, ["num_kv_shared_layers", "layer 1"]),
        ({"num_kv_shared_layers": 9}, INVALID, ["num_kv_shared_layers", "layer 0"]),
        ({"use_double_wide_mlp": False}, INVALID, ["layers.3.mlp", "shape"]),
        ({"attention_k_eq_v": True}, UNSUPPORTED, ["layers.1.self_attn.v_proj", "no place"]),
        ({"vocab_size_per_layer_input": 100}, INVALID, ["vocab_size_per_layer_input", "101"]),
        ({"hidden_size_per_layer_input": 2**18}, INVALID, ["hidden_size_per_layer_input"]),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, UNSUPPORTED, ["rope_parameters"]),
    ],
)
def test_refusals(tmp_path, fields, code, words):
    assert_refusal(inspect(edited(tmp_path, "gemma4", fields)), code, *words)


def test_a_missing_scalar_is_named(tmp_path):
    folder = edited(tmp_path, "gemma4", {}, lambda t: t.pop(f"{LAYERS}.2.layer_scalar"))
    assert_refusal(inspect(folder), INVALID, "layers.2.layer_scalar' is missing")


def test_inspect_gives_the_sizes():
    tensors = load_file(SMALL / "model.safetensors")
    report = inspect(SMALL)

    assert report["memory_bytes"] == sum(t.nbytes for k, t in tensors.items() if "language" in k)
    assert report["f16_kv_bytes_a_token"] == 2 * (8 + 24 + 8) * 2 * 2
    assert report["f16_kv_bytes_a_token_past_the_window"] == 2 * 24 * 2 * 2
    assert report["full_layers"] == {"kv_heads": 2, "head_size": 24}
    assert (report["kv_sharing_layers"], report["layer_embedding_size"]) == (2, 14)


@needs_samples
def test_the_published_config():
    path = SAMPLES / "newer_configs/gemma-4-26B-A4B.json"
    report = inspect(path)

    assert report["full_layers"] == {"kv_heads": 2, "head_size": 512}
    assert report["f16_kv_bytes_a_token"] == (25 * 8 * 256 + 5 * 2 * 512) * 2 * 2
    assert warnings_of(path) == []


def adapter_report(tmp_path, change, **fields):
    folder = copy_fixture("gemma4/adapters/all-linear", tmp_path / "adapter")
    edit_tensors(folder / "adapter_model.safetensors", change)
    edit_json(folder / ADAPTER_CONFIG, **fields)
    return inspect(folder, f"--model={SMALL}")


def with_leftovers(tensors):
    """PEFT adapted these too while transformers still built them."""
    return tensors | {
        name.replace("layers.2", "layers.3"): tensor
        for name, tensor in tensors.items()
        if "layers.2" in name and ("k_proj" in name or "v_proj" in name)
    }


def as_text_model(tensors):
    return {k.replace("language_model.", ""): v for k, v in tensors.items() if "language" in k}


@pytest.mark.parametrize("change", [with_leftovers, as_text_model])
def test_an_adapter_is_the_same_whatever_built_its_base(tmp_path, change):
    original = inspect(FIXTURES / "gemma4/adapters/all-linear", f"--model={SMALL}")
    report = adapter_report(tmp_path, change, target_modules="all-linear")
    assert report["digest"] == original["digest"]


def test_an_adapter_cannot_replace_a_scalar(tmp_path):
    scalar = {f"base_model.model.{LAYERS}.1.layer_scalar": np.ones(1, np.float32)}
    report = adapter_report(tmp_path, lambda tensors: tensors | scalar)
    assert_refusal(report, UNSUPPORTED, "layer_scalar", "cannot replace")


@pytest.mark.parametrize(
    "fixture", ["gemma4", "gemma4-dense", "gemma4-moe", "qwen2-moe", "granite-shared"]
)
def test_adapters_can_be_inspected_without_their_model(fixture):
    for folder in (FIXTURES / fixture / "adapters").iterdir():
        alone, checked = inspect(folder), inspect(folder, f"--model={FIXTURES / fixture / 'model'}")
        assert alone["accepted"], alone
        assert [alone[key] for key in ("targets", "memory_bytes")] == [
            checked[key] for key in ("targets", "memory_bytes")
        ]
