"""Model folders as people have them. An equal digest means equal weights and settings."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from local_worker import LocalWorker
from support.calls import Code, assert_refusal, inspect, render, run_program, warnings_of
from support.files import ABSENT, LFS_POINTER, copy_fixture, edit_json, edit_tensors, respell_json
from support.golden import FIXTURES, MODELS, check_batch, golden_rows

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
WEIGHTS = "model.safetensors"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def digest_of(fixture):
    return inspect(FIXTURES / fixture / "model")["digest"]


@pytest.fixture
def folder(tmp_path):
    return copy_fixture("untied/model", tmp_path / "model")


@pytest.mark.parametrize("kind_field", ["rope_type", "type"])
@pytest.mark.parametrize("fixture", ["llama", "rope-linear", "rope-llama3", "rope-yarn"])
def test_the_4x_spelling_is_the_same_model(tmp_path, fixture, kind_field):
    config = copy_fixture(f"{fixture}/model", tmp_path / "model") / "config.json"
    block = json.loads(config.read_text())["rope_parameters"]
    theta, kind = block.pop("rope_theta"), block.pop("rope_type")
    scaling = None if kind == "default" else block | {kind_field: kind}

    edit_json(config, rope_parameters=ABSENT, dtype=ABSENT, torch_dtype="float16")
    edit_json(config, rope_scaling=scaling)
    assert inspect(config.parent)["digest"] != digest_of(fixture)
    edit_json(config, rope_theta=int(theta))
    assert inspect(config.parent)["digest"] == digest_of(fixture)


@pytest.mark.parametrize(
    ("fixture", "fields"),
    [
        ("untied", {"head_dim": None, "rope_scaling": {}, "sliding_window": None}),
        ("untied", {"rope_theta": 5, "rms_norm_eps": ABSENT, "a_label": "ignored upstream"}),
        ("untied", {"hidden_act": "swish", "is_causal": True, "transformers_weights": WEIGHTS}),
        ("llama-f16", {"num_key_value_heads": ABSENT}),
        ("qwen2", {"layer_types": ABSENT}),
        ("qwen3", {"layer_types": ABSENT, "sliding_window": 4, "max_window_layers": 0}),
        ("mistral", {"layer_types": ["sliding_attention"] * 2}),
    ],
)
def test_an_equivalent_config_is_the_same_model(tmp_path, fixture, fields):
    folder = copy_fixture(f"{fixture}/model", tmp_path / "my modèl (v2)")
    edit_json(folder / "config.json", **fields)
    for name in "config.json", "generation_config.json":
        respell_json(folder / name)

    assert inspect(folder) == inspect(FIXTURES / fixture / "model")


YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
PLAIN = {"rope_type": "default", "rope_theta": 1e6}


@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ({"rope_parameters": PLAIN, "rope_scaling": YARN}, "rope_theta"),
        ({"rope_parameters": PLAIN, "rope_scaling": YARN, "rope_theta": 5e5}, "rope_theta"),
        ({"rope_parameters": PLAIN, "rope_scaling": {"rope_type": "default"}}, "rope_theta"),
        ({"rope_parameters": YARN, "rope_scaling": {"type": "linear", "factor": 4}}, "type"),
        ({"rope_parameters": YARN, "rope_scaling": YARN | {"factor": 2}}, "factor"),
        ({"rope_parameters": YARN | {"beta_fast": 8}, "rope_scaling": YARN}, "beta_fast"),
    ],
)
def test_one_rope_block_may_not_hide_the_other(folder, fields, lost):
    edit_json(folder / "config.json", **fields)
    assert_refusal(inspect(folder), INVALID, "'rope_scaling'", "'rope_parameters'", f"'{lost}'")


@pytest.mark.parametrize(
    "fields",
    [
        {"rope_parameters": PLAIN, "rope_scaling": YARN | {"rope_theta": 1000000}},
        {"rope_parameters": PLAIN, "rope_scaling": YARN, "rope_theta": 1e6},
        {"rope_parameters": YARN | {"rope_theta": 1e6}, "rope_scaling": YARN, "rope_theta": 1e6},
    ],
)
def test_rope_blocks_that_agree_are_one(folder, fields):
    edit_json(folder / "config.json", rope_parameters=YARN | {"rope_theta": 1e6})
    digest = inspect(folder)["digest"]

    edit_json(folder / "config.json", **fields)
    assert (inspect(folder)["digest"], warnings_of(folder)) == (digest, [])


@pytest.mark.parametrize(
    ("fixture", "fields", "in_block", "words"),
    [
        ("untied", {"rope_theta": 5}, {}, ["'rope_theta'", "'rope_parameters'"]),
        ("untied", {}, {"type": "yarn"}, ["'type'", "'rope_type'"]),
        ("untied", {}, {"factor": 4}, ["'factor'", '"default"']),
        ("rope-linear", {}, {"beta_fast": 8}, ["'beta_fast'", '"linear"']),
        ("rope-yarn", {}, {"mscale": 2}, ["'mscale'", "together"]),
        ("untied", {"tie_word_embeddings": True}, {}, ["'tie_word_embeddings'", HEAD]),
        ("qwen3", {"use_sliding_window": True}, {}, ["'use_sliding_window'", "no window"]),
        ("mistral", {"use_sliding_window": False}, {}, ["'use_sliding_window'", "a window"]),
        ("qwen2", {"max_window_layers": 0}, {}, ["'layer_types'", "'max_window_layers'"]),
    ],
)
def test_a_setting_that_loses_gets_a_warning(tmp_path, fixture, fields, in_block, words):
    """The model stays the fixture's, as it does in transformers."""
    config = copy_fixture(f"{fixture}/model", tmp_path / "model") / "config.json"
    block = json.loads(config.read_text())["rope_parameters"]
    edit_json(config, rope_parameters=block | in_block, **fields)

    (warning,) = warnings_of(config.parent)
    assert [word for word in words if word not in warning] == []
    assert inspect(config.parent)["digest"] == digest_of(fixture)


def test_two_original_contexts_get_a_warning(folder):
    edit_json(folder / "config.json", rope_parameters=YARN, original_max_position_embeddings=32)
    assert "'original_max_position_embeddings' in 'rope_parameters'" in warnings_of(folder)[0]


def test_a_field_added_above_its_twin_gets_a_warning(folder):
    config = folder / "config.json"
    edit_json(config, rope_scaling=None)
    config.write_text(config.read_text().replace("{", f'{{"rope_scaling": {json.dumps(YARN)},', 1))

    assert '"rope_scaling"' in warnings_of(folder)[0]
    assert inspect(folder)["digest"] == digest_of("untied")


def test_what_transformers_saved_gets_no_warning():
    assert [line for name in MODELS for line in warnings_of(FIXTURES / name / "model")] == []


def test_an_adapter_in_a_models_folder(folder):
    shutil.copytree(FIXTURES / "untied/adapters/dora", folder, dirs_exist_ok=True)
    report = inspect(FIXTURES / "untied/adapters/dora", f"--model={folder}")
    assert_refusal(report, Code.INVALID_ARGUMENT, "also holds an adapter", "merged")

    (folder / WEIGHTS).unlink()
    assert "this is an adapter" in run_program("generate", f"--model={folder}", "x").stderr


@pytest.mark.parametrize(("value", "window"), [(None, None), (ABSENT, 4096), (7, 7)])
def test_mistrals_window(tmp_path, value, window):
    config = copy_fixture("mistral/model", tmp_path / "model") / "config.json"
    edit_json(config, sliding_window=value)
    assert inspect(config)["sliding_window"] == window


def test_sharding_does_not_change_the_model(tmp_path):
    folder = copy_fixture("llama-tied-sharded/model", tmp_path / "model")
    shards = sorted(folder.glob("model-*.safetensors"))
    tensors = {name: value for shard in shards for name, value in load_file(shard).items()}
    assert len(shards) > 2

    (folder / "consolidated.safetensors").write_bytes(b"other names")
    assert inspect(folder)["digest"] == digest_of("llama-tied-sharded")

    save_file(tensors, folder / WEIGHTS)
    assert_refusal(inspect(folder), INVALID, "both in model.safetensors and in shards", "stale")
    (folder / WEIGHTS).unlink()

    shards[1].unlink()
    assert_refusal(inspect(folder), Code.NOT_FOUND, shards[1].name)
    edit_json(folder / f"{WEIGHTS}.index.json", weight_map={EMBEDDING: "../elsewhere"})
    assert_refusal(inspect(folder), INVALID, "index.json", "in this folder")

    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(5, np.float32)
    save_file(tensors, folder / WEIGHTS)
    assert inspect(folder)["digest"] == digest_of("llama-tied-sharded")


@pytest.mark.parametrize("keep_embedding", [False, True])
def test_a_tied_model_may_store_its_head(tmp_path, keep_embedding):
    def store_head(tensors):
        tensors[HEAD] = tensors[EMBEDDING] if keep_embedding else tensors.pop(EMBEDDING)

    folder = copy_fixture("tied/model", tmp_path / "model")
    edit_tensors(folder / WEIGHTS, store_head)
    assert inspect(folder) == inspect(FIXTURES / "tied/model")


def test_a_head_that_differs_stays_untied(folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert inspect(folder) == inspect(FIXTURES / "untied/model")


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"model_type": "falcon"}, UNSUPPORTED, ["model_type", "falcon"]),
        ({"quantization_config": {"bits": 4}}, UNSUPPORTED, ["quantization_config", "unquant"]),
        ({"hidden_act": "gelu"}, UNSUPPORTED, ["hidden_act", "gelu"]),
        ({"is_causal": False}, UNSUPPORTED, ["is_causal"]),
        ({"per_layer_config": {"0": {"head_dim": 8}}}, UNSUPPORTED, ["per_layer_config"]),
        ({"transformers_weights": "b.safetensors"}, UNSUPPORTED, ["transformers_weights"]),
        ({"configuration_files": ["config.5.0.json"]}, UNSUPPORTED, ["configuration_files"]),
        ({"auto_map": {"AutoModel": "x.Y"}}, UNSUPPORTED, ["auto_map"]),
        ({"rope_scaling": {"type": "mrope"}}, UNSUPPORTED, ["rope_scaling", "mrope"]),
        ({"rope_parameters": {"full_attention": {"a": 1}}}, UNSUPPORTED, ["full_attention"]),
        ({"partial_rotary_factor": 0.5}, UNSUPPORTED, ["partial_rotary_factor"]),
        ({"rope_interleaved": True}, UNSUPPORTED, ["rope_interleaved"]),
        ({"sliding_window": 64}, UNSUPPORTED, ["sliding_window"]),
        ({"layer_types": ["linear_attention"] * 2}, UNSUPPORTED, ["layer_types"]),
        ({"head_dim": 7}, UNSUPPORTED, ["head_dim"]),
        ({"rope_scaling": {"type": "linear"}}, INVALID, ["factor", "missing"]),
        ({"hidden_size": ABSENT}, INVALID, ["hidden_size", "missing"]),
        ({"vocab_size": -1}, INVALID, ["vocab_size"]),
        ({"num_key_value_heads": 3}, INVALID, ["num_key_value_heads"]),
        ({"eos_token_id": "2"}, INVALID, ["eos_token_id"]),
        ({"intermediate_size": 53}, INVALID, ["mlp.", "shape"]),
        ({"num_hidden_layers": 3}, INVALID, ["model.layers.2", "missing"]),
        ({"num_hidden_layers": 1}, UNSUPPORTED, ["model.layers.1", "no place"]),
        ({"attention_bias": True}, INVALID, ["q_proj.bias", "missing"]),
    ],
)
def test_a_config_is_refused_by_name(folder, fields, code, words):
    edit_json(folder / "config.json", **fields)
    assert_refusal(inspect(folder), code, "config.json", *words)


@pytest.mark.parametrize(
    ("name", "value", "code", "word"),
    [
        (HEAD, None, INVALID, "missing"),
        (HEAD, np.full((101, 40), np.nan, np.float16), INVALID, "NaN"),
        (HEAD, np.ones((101, 40), np.uint8), UNSUPPORTED, "U8"),
        ("model.layers.0.mlp.up_proj.bias", np.ones(52, np.float32), UNSUPPORTED, "no place"),
        ("model.layers.0.self_attn.q_norm.weight", np.ones(10, np.float32), UNSUPPORTED, "place"),
    ],
)
def test_a_tensor_is_refused_by_name(folder, name, value, code, word):
    edit_tensors(folder / WEIGHTS, lambda t: t.pop(name) if value is None else t | {name: value})
    assert_refusal(inspect(folder), code, name, word)

    served = run_program("serve", "--model", folder, "--grpc=127.0.0.1:0")
    assert served.returncode == 1
    assert inspect(folder)["reason"] in served.stderr


def test_broken_weights_are_refused(folder):
    os.truncate(folder / WEIGHTS, 20_000)
    assert_refusal(inspect(folder), INVALID, WEIGHTS, "truncated")

    (folder / WEIGHTS).write_bytes(LFS_POINTER)
    assert_refusal(inspect(folder), INVALID, WEIGHTS, "git lfs pull")

    (folder / WEIGHTS).rename(folder / "pytorch_model.bin")
    report = inspect(folder)
    assert_refusal(report, UNSUPPORTED, "pickle", "safetensors")
    assert report["hidden_size"] == 40


def test_a_template_that_was_saved_on_windows(tmp_path):
    model = copy_fixture("llama/model", tmp_path / "model")
    adapter = copy_fixture("llama/adapters/b", tmp_path / "adapter")
    for folder in model, adapter:
        (folder / "chat_template.jinja").write_bytes(f"\ufeff{folder.name}\r\nhi\r\n".encode())

    with LocalWorker(model, f"--adapter=b={adapter}") as worker:
        texts = [render(worker, [{"role": "user"}], name).text for name in ("", "b")]
    assert texts == ["model\nhi", "adapter\nhi"]


def test_the_files_may_go_once_the_model_is_loaded(folder):
    with LocalWorker(folder, "--kv-dtype=f32") as worker:
        os.truncate(folder / WEIGHTS, 0)
        check_batch(worker, [golden_rows("untied")[""]], 1e-4)
