"""Embeddings, scores and rankings against transformers, PEFT and sentence-transformers."""

import numpy as np
import pytest

from support.golden import log_softmax, relative_error
from support.heads import golden_heads
from support.pooling import (
    TOLERANCE,
    YES_NO_TEMPLATE,
    classify,
    embed,
    floats,
    name_of,
    post,
    rerank,
    same_bits,
    sigmoid,
    step_values,
    unit,
)

QUERY = "Who jumps?"


def cases(kind):
    """Runs a test for each base and adapter that has golden rows of this kind."""
    return pytest.mark.parametrize(
        ("fixture", "name", "rows"),
        [
            pytest.param(fixture, name_of(name), kinds[kind], id=f"{fixture}-{name}")
            for fixture in ("causal", "sentence", "embedder", "classifier")
            for name, kinds in golden_heads(fixture).items()
            if kind in kinds
        ],
    )


def column(rows, field):
    return [row[field] for row in rows]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, np.array(expected), strict=True):
        assert relative_error(ours, theirs) < TOLERANCE


@cases("embeddings")
def test_embeddings_are_sentence_transformers(heads_workers, fixture, name, rows):
    worker = heads_workers(fixture)

    for prompt_name in dict.fromkeys(column(rows, "prompt_name")):
        chosen = [row for row in rows if row["prompt_name"] == prompt_name]
        texts = column(chosen, "text")
        actual = embed(worker, texts, name, prompt_name=prompt_name)

        assert_close(actual, column(chosen, "values"))
        assert same_bits(worker.client.embed(texts, adapter=name, prompt_name=prompt_name), actual)


@cases("hidden")
def test_a_step_gives_the_hidden_state(heads_workers, fixture, name, rows):
    worker = heads_workers(fixture)
    actual = [step_values(worker, row["tokens"], "KIND_HIDDEN_STATE", name) for row in rows]

    assert_close(actual, column(rows, "values"))
    assert worker.info().hidden_size == len(rows[0]["values"])


@pytest.mark.parametrize("name", ["base", "features"])
def test_an_embedding_is_by_default_the_last_state_at_length_one(causal, name):
    rows = golden_heads("causal")[name]["hidden"]
    texts, values, name = column(rows, "text"), np.array(column(rows, "values")), name_of(name)
    states = floats([step_values(causal, row["tokens"], "KIND_HIDDEN_STATE", name) for row in rows])

    assert_close(embed(causal, texts, name), unit(values))
    assert_close(embed(causal, texts, name, dimensions=7), unit(values[:, :7]))
    assert same_bits(embed(causal, texts, name, normalize=False), states)
    assert same_bits(causal.client.embed(texts, adapter=name, normalize=False), states)


@cases("scores")
def test_scores_are_transformers(heads_workers, fixture, name, rows):
    worker, texts = heads_workers(fixture), column(rows, "text")
    actual = classify(worker, texts, name, use_activation=False)
    over_grpc = worker.client.classify(texts, adapter=name, raw_scores=True)
    info = worker.info()

    assert_close(actual, column(rows, "values"))
    assert same_bits(floats([one.probs for one in over_grpc]), actual)
    assert same_bits(step_values(worker, rows[0]["tokens"], "KIND_SCORES", name), actual[0])
    label_counts = {"": info.label_count} | {one.name: one.label_count for one in info.adapters}
    assert label_counts[name] == actual.shape[1]


def softmax(scores):
    return np.exp(log_softmax(scores))


@pytest.mark.parametrize(
    ("fixture", "name", "function", "labels"),
    [
        ("causal", "three-labels", softmax, ["LABEL_0", "LABEL_1", "LABEL_2"]),
        ("causal", "one-label", sigmoid, ["LABEL_0"]),
        ("causal", "named-labels", sigmoid, ["spam", "rude", "urgent", "privé"]),
        ("classifier", "base", softmax, ["negative", "neutral", "positive"]),
    ],
)
def test_probabilities_and_labels(heads_workers, fixture, name, function, labels):
    worker, rows = heads_workers(fixture), golden_heads(fixture)[name]["scores"]
    texts, scores = column(rows, "text"), np.array(column(rows, "values"))
    data = post(worker, "/classify", model=name_of(name), input=texts)["data"]
    over_grpc = worker.client.classify(texts, adapter=name_of(name))
    best = scores.argmax(axis=1).tolist()

    assert np.abs(floats(column(data, "probs")) - function(scores)).max() < TOLERANCE
    assert column(data, "label") == [labels[index] for index in best]
    assert column(data, "num_classes") == [len(labels)] * len(rows)
    assert [(one.label_index, one.label) for one in over_grpc] == [(i, labels[i]) for i in best]
    assert same_bits(floats([one.probs for one in over_grpc]), floats(column(data, "probs")))


def check_ranking(worker, name, documents, scores, **fields):
    results = post(worker, "/v1/rerank", model=name, query=QUERY, documents=documents, **fields)
    results = results["results"]
    order = np.argsort(scores)[::-1].tolist()
    over_grpc = worker.client.rerank(QUERY, documents, adapter=name, **fields)
    relevance = floats(column(results, "relevance_score"))

    assert column(results, "index") == [one.index for one in over_grpc] == order
    assert column(results, "document") == [{"text": documents[index]} for index in order]
    assert np.abs(relevance - sigmoid(scores)[order]).max() < TOLERANCE
    assert same_bits(floats([one.relevance_score for one in over_grpc]), relevance)
    assert_close([rerank(worker, QUERY, documents, name, use_activation=False, **fields)], [scores])


@cases("pairs")
def test_a_score_head_ranks_pairs(heads_workers, fixture, name, rows):
    scores = [row["values"][0] for row in rows]

    assert set(column(rows, "query")) == {QUERY}
    check_ranking(heads_workers(fixture), name, column(rows, "document"), scores)


@cases("yes_no")
def test_a_model_without_a_head_ranks_by_yes_against_no(heads_workers, fixture, name, rows):
    documents = [row["text"].split("\n")[1] for row in rows]
    scores = column(rows, "value")

    check_ranking(heads_workers(fixture), name, documents, scores, prompt_template=YES_NO_TEMPLATE)
