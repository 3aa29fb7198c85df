"""How Qwen3.5's configs, tensors and adapters are read. test_logits.py has its logits."""

import json

import numpy as np
import pytest

from support.calls import Code, assert_refusal, inspect, warnings_of
from support.expert_layouts import RANK, pair, write_adapter
from support.files import (
    ADAPTER_WEIGHTS,
    copy_fixture,
    edit_json,
    edit_tensors,
    rename_tensors,
)
from support.golden import FIXTURES, SAMPLES, needs_samples
from support.split_qkv import HIDDEN, factors, split_tensors

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
WHOLE, MIXTURE = FIXTURES / "qwen3_5", FIXTURES / "qwen3_5-moe"
NET = "model.layers.0.linear_attn"
CONV = f"{NET}.conv1d.weight"
PARTS = {"target_modules": ["in_proj_q", "in_proj_k", "in_proj_v"]}
PEFT_NET = f"base_model.model.{NET}"
ONES = np.ones((2, 2), np.float32)


def report_on(tmp_path, change=None, **fields):
    folder = copy_fixture("qwen3_5-moe/model", tmp_path / "model")
    edit_json(folder / "config.json", **fields)
    if change is not None:
        edit_tensors(folder / "model.safetensors", change)
    return inspect(folder)


def replace(name, function):
    return lambda tensors: tensors | {name: np.ascontiguousarray(function(tensors[name]))}


def fuse_experts(tensors):
    for layer in range(2):
        experts = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            np.stack([tensors.pop(f"{experts}.{each}.{part}_proj.weight") for each in range(4)])
            for part in ("gate", "up", "down")
        )
        tensors[f"{experts}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        tensors[f"{experts}.down_proj"] = down


def as_published(tensors):
    fuse_experts(tensors)
    nested = {key.replace("model.", "model.language_model."): each for key, each in tensors.items()}
    return nested | dict.fromkeys(["mtp.layers.0.mlp.gate.weight", "model.visual.x.weight"], ONES)


def test_the_published_layout_has_the_same_digest(tmp_path):
    assert report_on(tmp_path, as_published)["digest"] == inspect(MIXTURE / "model")["digest"]


def test_the_text_part_has_the_digest_of_the_whole(tmp_path):
    folder = copy_fixture("qwen3_5/model", tmp_path / "model")
    text = json.loads((folder / "config.json").read_text())["text_config"]
    (folder / "config.json").write_text(json.dumps(text | {"tie_word_embeddings": True}))
    rename_tensors(folder / "model.safetensors", lambda name: name.replace("language_model.", ""))

    assert inspect(folder)["digest"] == inspect(WHOLE / "model")["digest"]


@pytest.mark.parametrize(
    ("change", "fields"),
    [
        (None, {"linear_num_key_heads": 1, "linear_key_head_dim": 32}),  # The shapes stay.
        (replace(CONV, lambda x: x[..., ::-1]), {}),
        (replace(f"{NET}.A_log", lambda x: x[::-1]), {}),
    ],
)
def test_what_enters_the_digest(tmp_path, change, fields):
    assert report_on(tmp_path, change, **fields)["digest"] != inspect(MIXTURE / "model")["digest"]


def test_inspect_counts_a_state_and_the_keys_of_one_layer():
    report = inspect(WHOLE / "model")

    assert list(report["recurrent"].values()) == [2, 2, 4, 32, 16]
    assert report["state_bytes_a_sequence"] == 2 * (4 * 32 * 16 + 3 * 192) * 4
    assert report["f16_kv_bytes_a_token"] == 2 * 2 * 16 * 2


@needs_samples
@pytest.mark.parametrize(
    ("sample", "layers", "value_heads", "kv_bytes"),
    [("Qwen3.5-27B", 48, 48, 65536), ("Qwen3.5-35B-A3B", 30, 32, 20480)],
)
def test_published_configs(sample, layers, value_heads, kv_bytes):
    path = SAMPLES / f"newer_configs/{sample}.json"
    report = inspect(path)

    assert list(report["recurrent"].values()) == [layers, 16, value_heads, 128, 128]
    assert report["f16_kv_bytes_a_token"] == kv_bytes
    assert warnings_of(path) == []


def test_end_tokens_may_be_named_only_for_the_text_part():
    assert inspect(WHOLE / "model/config.json")["end_tokens"] == [2]


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"layer_types": ["linear_attention"] * 2}, UNSUPPORTED, ["layer_types", "at least one"]),
        ({"layer_types": None}, UNSUPPORTED, ["full_attention_interval", "at least one"]),
        ({"layer_types": ["sliding_attention"] * 2}, UNSUPPORTED, ["linear_attention or full"]),
        ({"layer_types": ["full_attention"]}, INVALID, ["layer_types", "each layer"]),
        ({"layer_types": ["full_attention"] * 2}, UNSUPPORTED, ["linear_attn", "no place"]),
        ({"linear_num_key_heads": 3}, INVALID, ["linear_num_key_heads", "divisor"]),
        ({"linear_key_head_dim": 24}, UNSUPPORTED, ["linear_key_head_dim", "multiple of 16"]),
        ({"linear_value_head_dim": 256}, UNSUPPORTED, ["linear_value_head_dim", "128"]),
        ({"linear_conv_kernel_dim": 5}, INVALID, ["linear_conv_kernel_dim", "4"]),
        ({"linear_conv_kernel_dim": 3}, INVALID, [CONV, "[128, 1, 3]"]),
        ({"hidden_act": "gelu_new"}, UNSUPPORTED, ["hidden_act", "silu"]),
        ({"attn_output_gate": False}, UNSUPPORTED, ["attn_output_gate"]),
        ({"output_gate_type": "sigmoid"}, UNSUPPORTED, ["output_gate_type"]),
        ({"model_type": "qwen3_next"}, UNSUPPORTED, ["in_proj_qkvz"]),
        ({"model_type": "qwen4_exp"}, UNSUPPORTED, ["n-grams"]),
    ],
)
def test_configs_that_are_refused(tmp_path, fields, code, words):
    assert_refusal(report_on(tmp_path, **fields), code, *words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: tensors.pop(CONV), [CONV, "missing"]),
        (replace(CONV, lambda x: x.transpose(0, 2, 1)), [CONV, "[128, 1, 4]"]),
        (replace(CONV, lambda x: x[:, 0]), [CONV, "[128, 1, 4]"]),
        (replace(CONV, lambda x: np.full_like(x, np.nan)), [CONV, "NaN"]),
    ],
)
def test_tensors_that_are_refused(tmp_path, change, words):
    assert_refusal(report_on(tmp_path, change), INVALID, *words)


def inspect_adapter(folder):
    return inspect(folder, f"--model={WHOLE / 'model'}")


def test_an_adapter_has_one_digest_under_either_prefix(tmp_path):
    folder = copy_fixture("qwen3_5/adapters/dora", tmp_path / "adapter")
    rename_tensors(folder / ADAPTER_WEIGHTS, lambda name: name.replace("language_model.", ""))

    assert inspect_adapter(folder)["digest"] == inspect_adapter(WHOLE / "adapters/dora")["digest"]


def test_adapters_can_be_inspected_without_their_model(tmp_path):
    for folder in [*WHOLE.glob("adapters/*"), *MIXTURE.glob("adapters/*")]:
        assert inspect(folder)["accepted"], folder

    attention = "model.layers.3.self_attn.q_proj"
    config = {"target_modules": ["q_proj"]}
    folder = write_adapter(tmp_path / "q", pair(attention, *factors(attention, 8, 8)), config)
    assert inspect(folder)["layers"] == [3]

    report = inspect(write_adapter(tmp_path / "split", split_tensors(), PARTS))
    assert (report["targets"], report["ranks"]) == (["in_proj_qkv"], [3 * RANK])


def without(name):
    return {key: each for key, each in split_tensors().items() if not key.endswith(name)}


def whole_too():
    tensors = split_tensors()
    for name in f"{NET}.in_proj_qkv", "model.layers.2.linear_attn.in_proj_qkv":
        tensors |= pair(name, *factors(name, 192, HIDDEN))
    return tensors


@pytest.mark.parametrize(
    ("tensors", "fields", "code", "words"),
    [
        (split_tensors("qv"), {}, INVALID, ["in_proj_k.lora_A", "missing"]),
        (without("in_proj_v.lora_B.weight"), {}, INVALID, ["in_proj_v.lora_B", "missing"]),
        (split_tensors(), {"target_modules": ["in_proj_q"]}, INVALID, ["in_proj_k", "asks for"]),
        (split_tensors(), {"r": 4}, INVALID, ["in_proj_q", "rank 3"]),
        (split_tensors(rank=86), {"r": 86}, UNSUPPORTED, ["in_proj_qkv", "add up to 258"]),
        (split_tensors(), {"use_dora": True}, UNSUPPORTED, ["use_dora", "in_proj_q"]),
        (whole_too(), {"target_modules": r".*in_proj_[qkv]+"}, INVALID, ["whole and in parts"]),
    ],
)
def test_parts_that_are_refused(tmp_path, tensors, fields, code, words):
    folder = write_adapter(tmp_path / "adapter", tensors, PARTS, **fields)
    assert_refusal(inspect_adapter(folder), code, *words)


@pytest.mark.parametrize(
    ("name", "code", "word"),
    [
        (f"{PEFT_NET}.conv1d.lora_A.weight", UNSUPPORTED, "convolution"),
        (f"{PEFT_NET}.conv1d.weight", UNSUPPORTED, "convolution"),
        (f"{PEFT_NET}.A_log", UNSUPPORTED, "cannot replace"),
        (f"{PEFT_NET}.dt_bias", UNSUPPORTED, "cannot replace"),
        (f"{PEFT_NET}.in_proj_q.weight", UNSUPPORTED, "only LoRA's A and B"),
        (f"{PEFT_NET}.in_proj_q.lora_B.weight", INVALID, "[64, 3]"),
        ("base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight", INVALID, "no place"),
        (
            "base_model.model.model.layers.1.linear_attn.in_proj_q.lora_A.weight",
            INVALID,
            "no place",
        ),
    ],
)
def test_an_adapters_tensors_that_are_refused(tmp_path, name, code, word):
    folder = write_adapter(tmp_path / "adapter", split_tensors() | {name: ONES}, PARTS)
    assert_refusal(inspect_adapter(folder), code, name.removeprefix("base_model.model."), word)


def test_a_head_under_the_embeddings_name_needs_a_tied_base(tmp_path):
    name = "model.language_model.embed_tokens"
    tensors = pair(name, *factors(name, 101, HIDDEN))
    folder = write_adapter(tmp_path / "adapter", tensors, {"target_modules": ["embed_tokens"]})

    assert inspect_adapter(folder)["targets"] == ["lm_head"]
    assert_refusal(inspect(folder, f"--model={MIXTURE / 'model'}"), INVALID, name, "another base")
