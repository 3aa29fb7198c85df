"""How gpt-oss's config and tensors are read. test_logits.py has its logits."""

import numpy as np
import pytest

from support.calls import Code, assert_refusal, inspect, warnings_of
from support.files import ABSENT, copy_fixture, edit_json, edit_tensors
from support.golden import FIXTURES, SAMPLES, needs_samples

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
PLAIN, MXFP4 = "gpt-oss", "quantized/experts-mxfp4"
SINKS = "model.layers.0.self_attn.sinks"
GATE_UP = "model.layers.0.mlp.experts.gate_up_proj"
BIAS, BLOCKS, SCALES = (f"{GATE_UP}_{end}" for end in ("bias", "blocks", "scales"))


def report_on(tmp_path, fixture, change=None, **fields):
    folder = copy_fixture(f"{fixture}/model", tmp_path / "model")
    edit_json(folder / "config.json", **fields)
    if change is not None:
        edit_tensors(folder / "model.safetensors", change)
    return inspect(folder)


def digest_of(fixture):
    return inspect(FIXTURES / fixture / "model")["digest"]


def set_last(name, value):
    def change(tensors):
        tensors[name].flat[-1] = value

    return change


@pytest.mark.parametrize(
    ("fixture", "change", "fields"),
    [
        (PLAIN, None, {"swiglu_limit": 7}),
        (PLAIN, None, {"swiglu_alpha": 1}),
        (PLAIN, set_last(SINKS, 9), {}),
        (PLAIN, set_last(BIAS, 9), {}),
        (MXFP4, set_last(SCALES, 252), {}),
    ],
)
def test_what_enters_the_digest(tmp_path, fixture, change, fields):
    assert report_on(tmp_path, fixture, change, **fields)["digest"] != digest_of(fixture)


def test_absent_fields_have_the_defaults_of_transformers(tmp_path):
    names = "swiglu_alpha", "attention_bias", "layer_types", "rms_norm_eps"
    assert report_on(tmp_path, PLAIN, **dict.fromkeys(names, ABSENT))["digest"] == digest_of(PLAIN)


def test_unpacked_experts_may_keep_the_config_of_packed_ones(tmp_path):
    report = report_on(tmp_path, PLAIN, quantization_config={"quant_method": "mxfp4"})
    assert report["digest"] == digest_of(PLAIN)


def test_inspect_counts_four_bits_and_a_half_for_a_weight():
    report = inspect(FIXTURES / MXFP4 / "model")
    expert = 3 * 96 * 32 * 9 // 16 + 2 * (2 * 32 + 96)
    attention = (48 + 24 + 24) * (96 + 1) + 96 * (48 + 1) + 4
    others = 2 * (2 * 101 * 96 + 3 * 96 + attention + 4 * (96 + 1))

    assert report["quantization"] == "mxfp4"
    assert report["dtypes"] == ["bf16", "fp4 with bf16 scales for each 32 inputs"]
    assert (report["memory_bytes"], report["active_bytes"]) == (
        others + 4 * expert,
        others + 2 * expert,
    )


@pytest.mark.parametrize(
    ("fixture", "fields", "code", "words"),
    [
        (PLAIN, {"swiglu_limit": 0}, INVALID, ["swiglu_limit", "positive"]),
        (PLAIN, {"swiglu_alpha": 1e60}, INVALID, ["swiglu_alpha"]),
        (PLAIN, {"rope_parameters": None}, INVALID, ["rope_parameters"]),
        (MXFP4, {"quantization_config": ABSENT}, UNSUPPORTED, ["_blocks", "quantization_config"]),
        (MXFP4, {"intermediate_size": 64}, INVALID, [BLOCKS[:-7], "shape"]),
    ],
)
def test_configs_that_are_refused(tmp_path, fixture, fields, code, words):
    assert_refusal(report_on(tmp_path, fixture, **fields), code, *words)


def replace(name, function):
    return lambda tensors: tensors | {name: np.ascontiguousarray(function(tensors[name]))}


@pytest.mark.parametrize(
    ("fixture", "change", "code", "words"),
    [
        (PLAIN, lambda t: t.pop(SINKS), INVALID, [SINKS, "missing"]),
        (PLAIN, lambda t: t.pop(BIAS), INVALID, ["_bias", "missing"]),
        (PLAIN, set_last(BIAS, np.nan), INVALID, [BIAS, "NaN"]),
        (PLAIN, replace(GATE_UP, lambda x: x.transpose(0, 2, 1)), INVALID, [GATE_UP, "shape"]),
        (MXFP4, lambda t: t.pop(SCALES), INVALID, [BLOCKS, "without its scales"]),
        (MXFP4, set_last(SCALES, 255), INVALID, [SCALES, "NaN"]),
        (MXFP4, set_last(SCALES, 253), INVALID, [SCALES, "overflow"]),
        (MXFP4, replace(SCALES, lambda x: x[:3]), INVALID, [SCALES, "4 experts"]),
        (MXFP4, replace(BLOCKS, lambda x: x.transpose(0, 2, 1, 3)), INVALID, [BLOCKS, "3 blocks"]),
        (MXFP4, replace(SCALES, lambda x: x.astype(np.float16)), UNSUPPORTED, [SCALES, "U8"]),
        (MXFP4, lambda t: t | {GATE_UP: np.ones((4, 96, 64), np.float16)}, INVALID, ["two forms"]),
    ],
)
def test_tensors_that_are_refused(tmp_path, fixture, change, code, words):
    assert_refusal(report_on(tmp_path, fixture, change), code, *words)


@needs_samples
def test_the_published_config_has_no_unknown_field():
    path = SAMPLES / "newer_configs/gpt-oss-20b.json"

    assert inspect(path)["quantization"] == "mxfp4"
    assert warnings_of(path) == []
