"""Each family's classifiers and headless models, and each way in which PEFT saves a score head."""

import numpy as np
import pytest
from peft import LoraConfig, get_peft_model

from local_worker import LocalWorker
from polylora import pb
from reference import head_oracle
from reference.random_models import perturb, seed_from
from support.golden import FIXTURES, relative_error
from support.heads import HEADS

TOKENS = list(range(3, 43))
QV = ["q_proj", "v_proj"]
FAMILIES = [
    "tied",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma2",
    "gemma3-text",
    "gemma3",
    "phi3",
    "smollm3",
]


def save_adapter(base, folder, **config):
    model = get_peft_model(base, LoraConfig(r=2, lora_alpha=4, **config))
    perturb(model)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval()


def start(model, **adapters):
    flags = [f"--adapter={name}={folder}" for name, folder in adapters.items()]
    return LocalWorker(model, "--kv-dtype=f32", "--kv-tokens=512", "--allow-other-base", *flags)


def assert_values(worker, adapter, kind, expected):
    row = pb.Row(adapter_handle=worker.handles()[adapter], tokens=TOKENS, kind=kind)
    (result,) = worker.step([row], release_all=True).rows
    assert result.message == ""
    assert relative_error(np.array(result.values), expected) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_classifier_and_its_adapter(tmp_path, family):
    seed_from(family)
    base = head_oracle.load_classifier(FIXTURES / family / "model", num_labels=3)
    base.save_pretrained(tmp_path / "model")
    base_scores = head_oracle.scores(base, TOKENS)
    model = save_adapter(base, tmp_path / "a", task_type="SEQ_CLS", target_modules=["o_proj"])

    with start(tmp_path / "model", a=tmp_path / "a") as worker:
        assert_values(worker, "", "KIND_SCORES", base_scores)
        assert_values(worker, "a", "KIND_SCORES", head_oracle.scores(model, TOKENS))


@pytest.mark.parametrize("family", [*FAMILIES, "granite"])
def test_a_familys_headless_model_and_its_adapter(tmp_path, family):
    seed_from(family)
    base = head_oracle.load_headless(FIXTURES / family / "model")
    base.save_pretrained(tmp_path / "model")
    base_state = head_oracle.last_hidden_state(base, TOKENS)
    model = save_adapter(
        base, tmp_path / "a", task_type="FEATURE_EXTRACTION", target_modules=r".*\.o_proj"
    )
    state = head_oracle.last_hidden_state(model, TOKENS)

    for folder in tmp_path / "model", FIXTURES / family / "model":
        with start(folder, a=tmp_path / "a") as worker:
            assert_values(worker, "", "KIND_HIDDEN_STATE", base_state)
            assert_values(worker, "a", "KIND_HIDDEN_STATE", state)


@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": [*QV, "score"]},
        {"target_modules": ["score"], "use_dora": True},
        {"target_modules": [*QV, "score"], "lora_bias": True},
        {"target_modules": QV, "modules_to_save": ["score"]},
        {"target_modules": QV},
        {"task_type": "SEQ_CLS", "target_modules": "all-linear", "use_dora": True},
        {"task_type": "SEQ_CLS", "target_modules": [*QV, "score", "lm_head"]},
    ],
)
def test_a_way_of_adapting_a_classifier(tmp_path, config):
    seed_from("classifier")
    folder = HEADS / "classifier/model"
    model = save_adapter(head_oracle.load_classifier(folder), tmp_path, **config)

    with start(folder, a=tmp_path) as worker:
        assert_values(worker, "a", "KIND_SCORES", head_oracle.scores(model, TOKENS))


@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": [*QV, "embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": QV, "modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": QV, "trainable_token_indices": [5, 9]},
    ],
)
def test_a_classifier_that_changes_a_tied_embedding(tmp_path, config):
    seed_from("tied")
    folder = FIXTURES / "tied/model"
    model = save_adapter(
        head_oracle.load_classifier(folder), tmp_path, task_type="SEQ_CLS", **config
    )

    with start(folder, a=tmp_path) as worker:
        assert_values(worker, "a", "KIND_SCORES", head_oracle.scores(model, TOKENS))


def test_a_blend_of_loras_on_a_score_head(tmp_path):
    seed_from("blend")
    folder = HEADS / "classifier/model"
    targets = [*QV, "score"]
    model = save_adapter(
        head_oracle.load_classifier(folder), tmp_path / "a", target_modules=targets
    )
    save_adapter(head_oracle.load_classifier(folder), tmp_path / "b", target_modules=targets)

    model.load_adapter(tmp_path / "b", "b")
    model.add_weighted_adapter(["default", "b"], [0.7, -0.5], "mix", combination_type="cat")
    model.set_adapter("mix")

    with start(folder, a=tmp_path / "a", b=tmp_path / "b") as worker:
        worker.client.blend_adapters("mix", {"a": 0.7, "b": -0.5})
        assert_values(worker, "mix", "KIND_SCORES", head_oracle.scores(model, TOKENS))
