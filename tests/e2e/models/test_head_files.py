"""Loading and refusing the files of classifiers and embedding models."""

import json
import re

import numpy as np
import pytest

from local_worker import LocalWorker
from support.calls import Code, assert_refusal, inspect, refused, warnings_of
from support.files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    copy_fixture,
    edit_json,
    edit_tensors,
    rename_tensors,
)
from support.golden import FIXTURES, check_batch, golden_rows
from support.heads import HEADS

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
WEIGHTS = "model.safetensors"
SCORE = "base_model.model.score"
WIDTH = 40


def ones(*shape):
    return np.ones(shape, np.float32)


def on(base):
    return f"--model={HEADS / base / 'model'}"


def without(name):
    return lambda tensors: {key: value for key, value in tensors.items() if key != name}


def with_tensors(added):
    return lambda tensors: tensors | added


@pytest.fixture
def classifier(tmp_path):
    return copy_fixture("heads/causal/adapters/three-labels", tmp_path / "adapter")


@pytest.mark.parametrize(
    ("base", "lm_head", "labels"),
    [
        ("causal", True, None),
        ("classifier", False, 3),
        ("embedder", False, None),
        ("sentence", False, None),
    ],
)
def test_inspect_shows_the_heads_that_the_reference_has(base, lm_head, labels):
    folder = HEADS / base
    report = inspect(folder / "model")
    golden = json.loads((folder / "golden.json").read_text())

    assert (report["lm_head"], report["score_labels"]) == (lm_head, labels)
    assert warnings_of(folder / "model") == []

    for adapter in folder.glob("adapters/*"):
        scores = golden[adapter.name].get("scores")
        for flags in [], [on(base)]:
            shown = inspect(adapter, *flags)["score_labels"]
            assert shown == (len(scores[0]["values"]) if scores else None)


@pytest.mark.parametrize(
    ("fixture", "prefix", "bare"),
    [
        ("tied", r"^model\.", ""),
        ("gemma3", r"^(model\.)?language_model\.(model\.)?", "language_model."),
    ],
)
def test_a_tied_model_saved_without_its_head_is_the_same_model(tmp_path, fixture, prefix, bare):
    folder = copy_fixture(f"{fixture}/model", tmp_path / "model")
    rename_tensors(folder / WEIGHTS, lambda name: re.sub(prefix, bare, name))

    assert f'"{bare}norm.weight"'.encode() in (folder / WEIGHTS).read_bytes()
    assert inspect(folder)["digest"] == inspect(FIXTURES / fixture / "model")["digest"]
    with LocalWorker(folder, "--kv-dtype=f32", "--kv-tokens=512") as worker:
        check_batch(worker, [golden_rows(fixture)[""]], 1e-4)


def test_heads_enter_the_digests(tmp_path, classifier):
    def double(name):
        return lambda tensors: tensors | {name: tensors[name] + tensors[name]}

    model = copy_fixture("heads/classifier/model", tmp_path / "model")
    digests = [inspect(model)["digest"], inspect(classifier, on("causal"))["digest"]]

    edit_tensors(model / WEIGHTS, double("score.weight"))
    edit_tensors(classifier / ADAPTER_WEIGHTS, double(f"{SCORE}.weight"))
    digests += [inspect(model)["digest"], inspect(classifier, on("causal"))["digest"]]

    edit_json(model / "config.json", tie_word_embeddings=True)
    assert len({*digests, inspect(model)["digest"]}) == 5


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        *(
            ({"model_type": name}, [name, "encoder"])
            for name in ("bert", "xlm-roberta", "modernbert", "deberta-v2", "mpnet")
        ),
        ({"architectures": ["LlamaBidirectionalModel"]}, ["LlamaBidirectionalModel", "causal"]),
        ({"architectures": ["LlamaForTokenClassification"]}, ["each token"]),
        ({"is_causal": False}, ["is_causal"]),
        ({"use_bidirectional_attention": True}, ["use_bidirectional_attention"]),
    ],
)
def test_a_model_that_is_no_causal_decoder_is_refused_by_name(tmp_path, fields, words):
    folder = copy_fixture("heads/sentence/model", tmp_path / "model")
    edit_json(folder / "config.json", **fields)
    assert_refusal(inspect(folder), UNSUPPORTED, *words)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (with_tensors({"score.weight": ones(4097, WIDTH)}), UNSUPPORTED, ["4097", "4096"]),
        (with_tensors({"score.weight": ones(3, 8)}), INVALID, ["score.weight", "[3, 40]"]),
        (with_tensors({"score.weight": ones(WIDTH)}), INVALID, ["score.weight", "matrix"]),
        (with_tensors({"score.weight": ones(3, WIDTH) * np.nan}), INVALID, ["NaN"]),
        (with_tensors({"score.bias": ones(3)}), UNSUPPORTED, ["score.bias"]),
        (without("score.weight"), INVALID, ["missing"]),
    ],
)
def test_a_wrong_head_of_a_base_is_refused(tmp_path, change, code, words):
    folder = copy_fixture("heads/classifier/model", tmp_path / "model")
    edit_tensors(folder / WEIGHTS, change)
    assert_refusal(inspect(folder), code, *words)


@pytest.mark.parametrize(
    "fields",
    [
        {"modules_to_save": None},
        {"task_type": None},
        {"task_type": "CAUSAL_LM"},
        {"target_modules": ["q_proj", "v_proj", "down_proj", "lm_head", "score"]},
        {"modules_to_save": ["score", "lm_head"], "ensure_weight_tying": True},
    ],
)
def test_an_equivalent_config_is_the_same_classifier(classifier, fields):
    digest = inspect(classifier, on("causal"))["digest"]
    edit_json(classifier / ADAPTER_CONFIG, **fields)
    assert inspect(classifier, on("causal")).get("digest") == digest


@pytest.mark.parametrize(
    ("fields", "change", "code", "words"),
    [
        ({}, without(f"{SCORE}.weight"), INVALID, ["score.weight", "missing"]),
        ({"modules_to_save": None}, without(f"{SCORE}.weight"), INVALID, ["no score head"]),
        ({}, with_tensors({f"{SCORE}.weight": ones(4097, WIDTH)}), UNSUPPORTED, ["4096"]),
        ({}, with_tensors({f"{SCORE}.weight": ones(3, 8)}), INVALID, ["another base"]),
        ({}, with_tensors({f"{SCORE}.bias": ones(3)}), INVALID, ["score.bias"]),
        ({}, with_tensors({f"{SCORE}.0.weight": ones(3, 3)}), UNSUPPORTED, ["one linear layer"]),
        ({}, with_tensors({f"{SCORE}.lora_A.weight": ones(2, WIDTH)}), INVALID, ["asks for"]),
        ({"alora_invocation_tokens": [4]}, dict, UNSUPPORTED, ["alora", "CAUSAL_LM"]),
        ({"task_type": "TOKEN_CLS"}, dict, UNSUPPORTED, ["TOKEN_CLS", "SEQ_CLS"]),
        (
            {"task_type": None, "auto_mapping": {"base_model_class": "LlamaBiModel"}},
            dict,
            UNSUPPORTED,
            ["LlamaBiModel", "bidirectional"],
        ),
    ],
)
def test_a_wrong_classifier_is_refused(classifier, fields, change, code, words):
    edit_json(classifier / ADAPTER_CONFIG, **fields)
    edit_tensors(classifier / ADAPTER_WEIGHTS, change)
    assert_refusal(inspect(classifier, on("causal")), code, *words)


def test_lora_on_a_score_head_needs_a_base_that_has_one(classifier):
    factors = {f"{SCORE}.lora_A.weight": ones(2, WIDTH), f"{SCORE}.lora_B.weight": ones(3, 2)}
    targets = ["q_proj", "v_proj", "down_proj", "score"]
    edit_json(
        classifier / ADAPTER_CONFIG, task_type=None, modules_to_save=None, target_modules=targets
    )
    edit_tensors(classifier / ADAPTER_WEIGHTS, without(f"{SCORE}.weight"))
    edit_tensors(classifier / ADAPTER_WEIGHTS, with_tensors(factors))

    assert "score" in inspect(classifier, on("classifier"))["targets"]
    assert_refusal(inspect(classifier, on("causal")), INVALID, "no score head")


def test_an_adapter_for_an_lm_head_needs_a_base_that_has_one(tmp_path):
    folder = copy_fixture("heads/causal/adapters/generating", tmp_path / "adapter")
    head = {"base_model.model.lm_head.weight": ones(300, WIDTH)}
    edit_tensors(folder / ADAPTER_WEIGHTS, with_tensors(head))

    assert inspect(folder, on("causal"))["accepted"]
    assert_refusal(inspect(folder, on("classifier")), INVALID, "lm_head", "without one")


def test_an_adapter_with_its_own_head_cannot_be_blended():
    names = "features", "sentence-last", "three-labels"
    flags = [f"--adapter={name}={HEADS / 'causal/adapters' / name}" for name in names]

    with LocalWorker(HEADS / "causal/model", "--kv-tokens=512", *flags) as worker:
        worker.client.blend_adapters("mix", {"features": 1, "sentence-last": 1})
        with refused(UNSUPPORTED, "three-labels", "score head"):
            worker.client.blend_adapters("mixed-heads", {"features": 1, "three-labels": 1})
