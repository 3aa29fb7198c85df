"""Configs beyond the fixtures', against what the installed PEFT and transformers make of them."""

import dataclasses
import json

import peft
import pytest
import torch

from local_worker import LocalWorker
from reference import oracle
from reference.catalogue import GEMMA_4_EYE, Model, lora, shape
from reference.make_fixtures import make_adapter, make_model
from support.calls import all_logits, run_program, warnings_of
from support.files import ADAPTER_CONFIG, copy_fixture, edit_json
from support.golden import FIXTURES, relative_error

TOKENS = list(range(3, 43))
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
PROPORTIONAL = {
    "rope_type": "proportional",
    "rope_theta": 40.0,
    "partial_rotary_factor": 0.45,
    "factor": 2.0,
}
GEMMA_4_EAR = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "output_proj_dims": 8,
}
UNIFIED_EYE = {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8}
HYBRID = {
    "model_type": "granitemoehybrid",
    "layer_types": ["attention"] * 2,
    "position_embedding_type": "rope",
    "mamba_n_heads": 4,
}


def test_no_field_of_peft_is_taken_for_a_label(tmp_path):
    config = copy_fixture("llama/adapters/b", tmp_path / "adapter") / ADAPTER_CONFIG
    saved = config.read_text()

    for field in dataclasses.fields(peft.LoraConfig):
        config.write_text(saved)
        edit_json(config, **{field.name: 1})
        assert "label" not in run_program("inspect", config).stderr, field.name

    config.write_text(saved)
    edit_json(config, peft_version=peft.__version__, another_field=1)
    assert "label" in warnings_of(config)[0]


@pytest.mark.parametrize("field", ["velora_config", "monteclora_config"])
def test_a_way_of_training_leaves_a_plain_lora(tmp_path, field):
    settings = peft.VeloraConfig() if field == "velora_config" else peft.MontecloraConfig()
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **{field: settings})
    torch.manual_seed(0)
    model = peft.get_peft_model(oracle.load(FIXTURES / "llama/model"), config).train()
    model(torch.tensor([TOKENS])).logits.sum().backward()
    model.save_pretrained(tmp_path)

    assert (
        field.removesuffix("config").encode()
        in (tmp_path / "adapter_model.safetensors").read_bytes()
    )
    expected = oracle.logits(oracle.load(FIXTURES / "llama/model", tmp_path), TOKENS)
    with LocalWorker(FIXTURES / "llama/model", f"--adapter=a={tmp_path}") as worker:
        assert relative_error(all_logits(worker, TOKENS, worker.handles()["a"]), expected) < 1e-4
        assert relative_error(all_logits(worker, TOKENS), expected) > 1e-3


@pytest.mark.parametrize(
    ("fixture", "fields", "in_block"),
    [
        ("llama", {"rope_theta": 5}, {}),
        ("llama", {}, YARN),
        ("llama", {"rope_scaling": YARN | {"rope_theta": 500}}, {"rope_theta": 500}),
        ("llama", {"original_max_position_embeddings": 16}, YARN | {"rope_type": "yarn"}),
        ("llama", {"hidden_act": "swish"}, {}),
        ("rope-yarn", {}, {"mscale": 2}),
        ("untied", {"tie_word_embeddings": True}, {}),
        ("qwen2", {"max_window_layers": 0}, {}),
        ("qwen3", {"use_sliding_window": True}, {}),
        ("mistral", {"use_sliding_window": False}, {}),
        ("granite4", {"position_embedding_type": "nope"}, {}),
        ("granite-shared", HYBRID, {}),
        ("gemma4-dense", {"layer_types": ["sliding_attention"] * 2}, {}),
        ("gemma4-dense", {"global_head_dim": 8}, {}),
        ("gemma4-dense", {}, {"full_attention": PROPORTIONAL}),
        ("qwen2-moe", {"layer_types": None, "max_window_layers": 2}, {}),
        ("qwen2-moe", {"layer_types": None, "max_window_layers": 0, "norm_topk_prob": True}, {}),
        ("qwen3-moe", {"norm_topk_prob": True}, {}),
        ("qwen3-moe", {"use_sliding_window": True, "sliding_window": 9}, {}),
        ("smollm3", {"no_rope_layers": [0, 1, 0, 1, 1, 0]}, {}),
        ("smollm3", {"no_rope_layers": None, "no_rope_layer_interval": 2}, {}),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 9, "layer_types": None}, {}),
        ("smollm3", {"sliding_window": 9, "layer_types": None}, {}),
    ],
)
def test_of_two_settings_the_same_one_wins(tmp_path, fixture, fields, in_block):
    config = copy_fixture(f"{fixture}/model", tmp_path / "model") / "config.json"
    block = json.loads(config.read_text())["rope_parameters"]
    edit_json(config, rope_parameters=block | in_block, **fields)

    expected = oracle.logits(oracle.load(config.parent), TOKENS)
    with LocalWorker(config.parent, "--kv-dtype=f32") as worker:
        assert relative_error(all_logits(worker, TOKENS), expected) < 1e-4


@pytest.mark.parametrize("family", ["gemma4", "gemma4_unified"])
def test_gemma_4_with_its_default_heads_and_rope_and_all_its_towers(tmp_path, family):
    text = shape(f"{family}_text", hidden_size=32, num_hidden_layers=7, sliding_window=9)
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    if family == "gemma4":
        text |= {"vocab_size_per_layer_input": 101}
        towers = {"vision_config": GEMMA_4_EYE, "audio_config": GEMMA_4_EAR}
    else:
        towers = {"vision_config": UNIFIED_EYE, "audio_config": {}}

    torch.manual_seed(0)
    make_model(Model({"model_type": family, "text_config": text, **towers}), tmp_path / "model")
    make_adapter(lora(2), tmp_path / "model", tmp_path / "adapter")
    expected = oracle.logits(oracle.load(tmp_path / "model", tmp_path / "adapter"), TOKENS)

    flags = "--kv-dtype=f32", "--kv-tokens=256", f"--adapter=a={tmp_path / 'adapter'}"
    with LocalWorker(tmp_path / "model", *flags) as worker:
        assert relative_error(all_logits(worker, TOKENS, worker.handles()["a"]), expected) < 1e-4


def test_mistral_small_3_has_a_plain_mistral_inside(tmp_path):
    config = copy_fixture("mistral3/model", tmp_path / "model") / "config.json"
    plain = {"model_type": "mistral", "rope_parameters": {"rope_theta": 1e9}}
    edit_json(config, text_config=json.loads(config.read_text())["text_config"] | plain)

    expected = oracle.logits(oracle.load(config.parent), TOKENS)
    with LocalWorker(config.parent, "--kv-dtype=f32") as worker:
        assert relative_error(all_logits(worker, TOKENS), expected) < 1e-4


def test_longrope_by_default_is_what_transformers_gives_a_short_sequence():
    folder = FIXTURES / "phi3-longrope/model"
    expected = oracle.logits(oracle.load(folder), TOKENS[:16])

    with LocalWorker(folder, "--kv-dtype=f32") as worker:
        assert relative_error(all_logits(worker, TOKENS[:16]), expected) < 1e-4
    with LocalWorker(folder, "--kv-dtype=f32", "--max-model-len=256") as worker:
        assert relative_error(all_logits(worker, TOKENS[:16]), expected) > 1e-2
