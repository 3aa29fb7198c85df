"""What is particular to the folders of some families. test_logits.py has their logits."""

import json

import pytest

from local_worker import LocalWorker
from support.calls import Code, assert_refusal, inspect, warnings_of
from support.files import copy_fixture, edit_tensors
from support.golden import FIXTURES, check_batch, golden_rows

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED


def with_config(tmp_path, fixture, fields, without=()):
    folder = copy_fixture(f"{fixture}/model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | fields
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if k not in without})
    )
    return folder


def digest_of(fixture):
    return inspect(FIXTURES / fixture / "model")["digest"]


OLD_GEMMA_3 = {
    "rope_theta": 900,
    "rope_local_base_freq": 50,
    "rope_scaling": {"rope_type": "linear", "factor": 8},
    "sliding_window_pattern": 2,
    "cache_implementation": "hybrid",
}
OLD_PHI = {
    "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
    "partial_rotary_factor": 0.75,
    "rope_scaling": {
        "type": "su",
        "short_factor": [1 + pair / 10 for pair in range(6)],
        "long_factor": [1.5 + pair for pair in range(6)],
    },
    "full_attn_mod": 1,
    "lm_head_bias": False,
}


@pytest.mark.parametrize(
    ("fixture", "fields", "without"),
    [
        (
            "gemma2",
            {},
            ["layer_types", "tie_word_embeddings", "hidden_activation", "rope_parameters"],
        ),
        ("granite4", {"layer_types": ["attention"] * 2, "init_method": "mup"}, []),
        ("gemma3-text", OLD_GEMMA_3, ["layer_types", "rope_parameters"]),
        ("phi3-longrope", OLD_PHI, ["rope_parameters", "rms_norm_eps"]),
        ("smollm3", {}, ["no_rope_layers", "no_rope_layer_interval", "rope_parameters"]),
        ("smollm3", {"max_window_layers": 28, "no_rope_layer_interval": 2}, ["layer_types"]),
    ],
)
def test_older_spellings_give_the_same_model(tmp_path, fixture, fields, without):
    folder = with_config(tmp_path, fixture, fields, without)
    assert inspect(folder)["digest"] == digest_of(fixture)
    assert warnings_of(folder) == []


@pytest.mark.parametrize(
    ("fixture", "fields"),
    [
        *(
            ("granite", {f"{name}_multiplier": 2})
            for name in ("embedding", "attention", "residual")
        ),
        ("granite", {"logits_scaling": 2}),
        ("granite", {"hidden_act": "gelu_pytorch_tanh"}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": 9}),
        ("gemma2", {"query_pre_attn_scalar": 9}),
        ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.6}}),
        ("smollm3", {"no_rope_layers": [1, 1, 0, 1, 1]}),
        ("granite4", {"position_embedding_type": "nope"}),
    ],
)
def test_every_setting_enters_the_digest(tmp_path, fixture, fields):
    assert inspect(with_config(tmp_path, fixture, fields))["digest"] != digest_of(fixture)


@pytest.mark.parametrize(
    ("fixture", "fields", "code", "words"),
    [
        ("granite4", {"layer_types": ["attention", "mamba"]}, UNSUPPORTED, ["Mamba"]),
        ("granite4", {"layer_types": None}, UNSUPPORTED, ["Mamba"]),
        ("granite4", {"num_local_experts": -1}, INVALID, ["num_local_experts", "from 0"]),
        ("granite4", {"position_embedding_type": "alibi"}, UNSUPPORTED, ["alibi"]),
        ("mistral3", {"text_config": {"model_type": "mistral4"}}, UNSUPPORTED, ["mistral4"]),
        ("mistral", {"model_type": "ministral3"}, INVALID, ["llama_4_scaling_beta"]),
        (
            "qwen3",
            {"rope_parameters": {"mrope_section": [4, 4, 4]}},
            UNSUPPORTED,
            ["mrope_section"],
        ),
        ("granite", {"logits_scaling": 0}, INVALID, ["logits_scaling", "positive"]),
        ("granite", {"auto_map": {"a": "b"}}, UNSUPPORTED, ["auto_map"]),
        ("gemma2", {"hidden_activation": "gelu"}, UNSUPPORTED, ["hidden_activation"]),
        (
            "gemma2",
            {"model_type": "llama", "sliding_window": None, "layer_types": None},
            UNSUPPORTED,
            ["feedforward_layernorm"],
        ),
        ("gemma3-text", {"use_bidirectional_attention": True}, UNSUPPORTED, ["bidirectional"]),
        ("gemma3", {"text_config": None}, INVALID, ["text_config"]),
        ("smollm3", {"no_rope_layers": [1, 1, 1, 0]}, INVALID, ["no_rope_layers", "each layer"]),
        ("smollm3", {"no_rope_layers": None, "no_rope_layer_interval": 0}, INVALID, ["interval"]),
        (
            "phi3",
            {"rope_parameters": {"partial_rotary_factor": 0.5}},
            UNSUPPORTED,
            ["5 dimensions"],
        ),
        (
            "phi3",
            {"rope_parameters": {"rope_type": "longrope", "short_factor": [1]}},
            INVALID,
            ["short_factor", "5 positive"],
        ),
    ],
)
def test_refusals(tmp_path, fixture, fields, code, words):
    assert_refusal(inspect(with_config(tmp_path, fixture, fields)), code, *words)


def test_the_growth_of_queries_enters_the_digest(tmp_path):
    config = json.loads((FIXTURES / "mistral3/model/config.json").read_text())
    config["text_config"]["rope_parameters"]["llama_4_scaling_beta"] = 0.2
    assert inspect(with_config(tmp_path, "mistral3", config))["digest"] != digest_of("mistral3")


def test_longrope_has_its_original_context_unless_a_longer_one_is_asked_for():
    folder = FIXTURES / "phi3-longrope/model"
    digests = []

    for flags, context, words in (
        ([], 16, "short factors"),
        (["--max-model-len=16"], 16, "short factors"),
        (["--max-model-len=17"], 17, "long factors"),
        (["--max-model-len=256"], 256, "long factors"),
    ):
        with LocalWorker(folder, "--kv-tokens=512", *flags) as worker:
            assert worker.info().max_context == context
            assert f"LongRoPE uses its {words}" in worker.log
            digests.append(worker.info().model_digest)
    assert digests[0] == digests[1] != digests[2] == digests[3]
    assert inspect(folder)["max_context"] == 16


def test_an_adapter_for_gemma_3_may_have_the_names_of_any_release(tmp_path):
    def rename(old, new):
        def edit(tensors):
            for name in list(tensors):
                tensors[name.replace(old, new)] = tensors.pop(name)

        folder = copy_fixture("gemma3/adapters/a", tmp_path / new)
        edit_tensors(folder / "adapter_model.safetensors", edit)
        return folder

    row = golden_rows("gemma3")["a"]
    for new in "language_model.model.", "model.":
        flag = f"--adapter=a={rename('model.language_model.', new)}"
        with LocalWorker(
            FIXTURES / "gemma3/model", flag, "--kv-dtype=f32", "--kv-tokens=512"
        ) as worker:
            check_batch(worker, [row], 1e-4)


@pytest.mark.parametrize(
    ("adapter", "model", "code", "word"),
    [
        ("phi3/adapters/a", "granite", INVALID, "another base model"),
        ("granite/adapters/a", "phi3", INVALID, "another base model"),
        ("gemma3/adapters/a", "granite", UNSUPPORTED, "multimodal"),
    ],
)
def test_an_adapter_for_another_family(adapter, model, code, word):
    assert inspect(FIXTURES / adapter)["accepted"]
    assert_refusal(inspect(FIXTURES / adapter, f"--model={FIXTURES / model / 'model'}"), code, word)
