"""sentence-transformers' files and config.json's labels, in the forms that users save them."""

import json

import grpc
import numpy as np
import pytest

from local_worker import LocalWorker
from support.calls import Code, generate, load, prompt, refused
from support.files import backdate, copy_fixture, edit_json, respell_json
from support.heads import HEADS, golden_heads

GOLDEN = golden_heads("causal")
MODULES = "modules.json"
TRANSFORMER = "sentence_bert_config.json"
POOLING = "1_Pooling/config.json"
PROMPTS = "config_sentence_transformers.json"
FLAGS = "--kv-dtype=f32", "--kv-tokens=1024"


@pytest.fixture(scope="module")
def served(adapter_dir):
    with LocalWorker(HEADS / "causal/model", f"--adapter-dir={adapter_dir}", *FLAGS) as worker:
        yield worker


@pytest.fixture
def mean(scratch):
    """Mean pooling without the prompt's tokens, a default prompt, and no normalising."""
    return copy_fixture("heads/causal/adapters/sentence-mean", scratch)


@pytest.fixture
def labelled(scratch):
    return copy_fixture("heads/causal/adapters/named-labels", scratch)


def load_folder(worker, folder):
    return load(worker, folder.name, path=folder.name, replace=True)


def write_modules(folder, *classes):
    """The classes have the names that older versions gave them."""
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{name}" if index else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for index, name in enumerate(classes)
    ]
    (folder / MODULES).write_text(json.dumps(modules, indent=2))


def assert_embeds(worker, name, rows):
    for row in rows:
        actual = worker.client.embed([row["text"]], adapter=name, prompt_name=row["prompt_name"])
        np.testing.assert_allclose(actual[0], row["values"], atol=1e-4, rtol=0)


def assert_generates(worker, name):
    (answer,) = generate(worker, prompt([5], adapter=name, max_tokens=2, ignore_eos=True))
    assert len(answer.tokens) == 2


def save_on_windows(folder):
    for name in TRANSFORMER, POOLING, PROMPTS:
        respell_json(folder / name)
    (folder / MODULES).write_text((folder / MODULES).read_text(), "utf-8-sig", newline="\r\n")


def save_as_version_3(folder):
    modes = ["cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens", "lasttoken"]
    pooling = {"word_embedding_dimension": 40, "include_prompt": False}
    pooling |= {f"pooling_mode_{mode}": mode == "mean_tokens" for mode in modes}

    write_modules(folder, "Transformer", "Pooling")
    (folder / POOLING).write_text(json.dumps(pooling))
    (folder / TRANSFORMER).write_text('{"max_seq_length": 96, "do_lower_case": false}')
    edit_json(folder / "tokenizer_config.json", model_max_length=int(1e30))
    edit_json(folder / PROMPTS, model_type=None, similarity_fn_name=None)


def list_the_mode(folder):
    edit_json(folder / POOLING, pooling_mode=["mean"])


def reorder_the_prompts(folder):
    prompts = json.loads((folder / PROMPTS).read_text())["prompts"]
    edit_json(folder / PROMPTS, prompts=dict(reversed(prompts.items())))


@pytest.mark.parametrize(
    "save", [save_on_windows, save_as_version_3, list_the_mode, reorder_the_prompts]
)
def test_another_spelling_gives_the_same_embeddings_and_fingerprint(served, mean, save):
    fingerprint = load_folder(served, mean).system_fingerprint
    save(mean)

    assert load_folder(served, mean).system_fingerprint == fingerprint
    assert_embeds(served, mean.name, GOLDEN["sentence-mean"]["embeddings"])
    with refused(Code.OUT_OF_RANGE, "max_seq_length", "96"):
        served.client.embed([[5] * 97], adapter=mean.name)


def test_an_upload_carries_the_settings(served):
    served.client.upload_adapter("uploaded", HEADS / "causal/adapters/sentence-mean")
    assert_embeds(served, "uploaded", GOLDEN["sentence-mean"]["embeddings"])


def test_a_change_of_pooling_alone_is_a_new_version(served, mean):
    before = served.client.upload_adapter("before", mean)
    load_folder(served, mean)
    edit_json(mean / POOLING, pooling_mode="max")
    changed = served.client.upload_adapter("after", mean)

    assert changed.digest == before.digest
    assert changed.system_fingerprint != before.system_fingerprint
    assert_generates(served, f"{mean.name}@{changed.system_fingerprint}")


def test_a_generating_adapters_config_leaves_its_fingerprint(served, scratch):
    folder = copy_fixture("heads/causal/adapters/generating", scratch)
    (folder / "config.json").write_text((HEADS / "causal/model/config.json").read_text())
    edit_json(folder / "config.json", pad_token_id=0, id2label={0: "LABEL_0", 1: "LABEL_1"})

    adapter = load_folder(served, folder)
    assert adapter.system_fingerprint == adapter.digest[:16]


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (["Transformer", "Pooling", "Dense", "Normalize"], "sentence_transformers.models.Dense"),
        (["Transformer", "WeightedLayerPooling"], "WeightedLayerPooling"),
        (["Transformer", "Pooling", "Normalize", "LayerNorm"], "LayerNorm"),
        (["Router"], "Router"),
        (["Transformer"], "no Pooling module"),
    ],
)
def test_a_module_that_is_not_applied_refuses_only_embeddings(served, mean, classes, words):
    write_modules(mean, *classes)
    load_folder(served, mean)

    with refused(Code.UNIMPLEMENTED, MODULES, words):
        served.client.embed(["a"], adapter=mean.name)
    assert_generates(served, mean.name)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (POOLING, {"pooling_mode": ["mean", "max"]}),
        (POOLING, {"pooling_mode": "attention"}),
        (
            POOLING,
            {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True, "pooling_mode": None},
        ),
        (TRANSFORMER, {"do_lower_case": True}),
        (TRANSFORMER, {"processing_kwargs": {"chat_template": {"add_generation_prompt": True}}}),
        (TRANSFORMER, {"transformer_task": "fill-mask"}),
        (PROMPTS, {"truncate_dim": 16}),
        (PROMPTS, {"model_type": "SparseEncoder"}),
    ],
)
def test_a_field_that_is_not_applied_is_refused_by_name(served, mean, name, fields):
    edit_json(mean / name, **fields)
    load_folder(served, mean)

    with refused(Code.UNIMPLEMENTED, name, next(iter(fields))):
        served.client.embed(["a"], adapter=mean.name)


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        (POOLING, None, "is missing"),
        (POOLING, b"", "empty"),
        (POOLING, b'{"include_prompt": "false"}', "include_prompt"),
        (POOLING, '{"pooling_mode": "mean"}'.encode("utf-16"), "UTF-16"),
        (MODULES, b'[{"idx": 0,', "not valid JSON"),
        (MODULES, b"{}", "list"),
        (PROMPTS, b'{"default_prompt_name": "query"}', "default_prompt_name"),
    ],
)
def test_a_damaged_file_keeps_the_version_that_works(served, mean, name, contents, words):
    load_folder(served, mean)
    (mean / name).unlink()
    if contents is not None:
        (mean / name).write_bytes(contents)

    with refused(Code.INVALID_ARGUMENT, name, words):
        load_folder(served, mean)
    assert_embeds(served, mean.name, GOLDEN["sentence-mean"]["embeddings"][:1])


def test_a_model_without_its_pooling_folder_generates_but_does_not_embed(tmp_path):
    """`cp model/* elsewhere` leaves the folder out."""
    folder = copy_fixture("heads/causal/model", tmp_path / "model")
    write_modules(folder, "Transformer", "Pooling")
    backdate(folder / MODULES)

    with LocalWorker(folder, *FLAGS) as worker:
        (answer,) = generate(worker, prompt([5], max_tokens=1))
        assert answer.last.system_fingerprint == worker.info().model_digest[:16]
        assert "embeddings are refused" in worker.log
        with pytest.raises(grpc.RpcError, match=POOLING):
            worker.client.embed(["a"])


def classify(worker, folder):
    row = GOLDEN["named-labels"]["scores"][0]
    load_folder(worker, folder)
    return worker.client.classify([row["text"]], adapter=folder.name)[0], np.array(row["values"])


@pytest.mark.parametrize("names", [["a", "b", 'très "urgent"\n', "d"], [10, 20, 30, 40]])
def test_labels_go_by_their_keys_and_not_by_their_order(served, labelled, names):
    edit_json(labelled / "config.json", id2label=dict(reversed(list(enumerate(names)))))
    respell_json(labelled / "config.json")

    answer, scores = classify(served, labelled)
    assert answer.label == str(names[scores.argmax()])


@pytest.mark.parametrize(
    ("problem", "function"),
    [
        (None, lambda scores: np.exp(scores) / np.exp(scores).sum()),
        ("single_label_classification", lambda scores: np.exp(scores) / np.exp(scores).sum()),
        ("multi_label_classification", lambda scores: 1 / (1 + np.exp(-scores))),
        ("regression", lambda scores: scores),
    ],
)
def test_the_problem_type_chooses_the_function(served, labelled, problem, function):
    edit_json(labelled / "config.json", problem_type=problem)

    answer, scores = classify(served, labelled)
    np.testing.assert_allclose(answer.probs, function(scores), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "fields",
    [
        {"id2label": {0: "yes", 1: "no"}},
        {"id2label": {1: "a", 2: "b", 3: "c", 4: "d"}},
        {"id2label": {"a": 0, "b": 1, "c": 2, "d": 3}},
        {"problem_type": "multilabel"},
    ],
)
def test_labels_that_do_not_fit_the_head_are_refused(served, labelled, fields):
    edit_json(labelled / "config.json", **fields)

    with pytest.raises(grpc.RpcError, match=f"config.json: .*{next(iter(fields))}"):
        classify(served, labelled)
