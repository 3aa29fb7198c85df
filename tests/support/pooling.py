"""Shorthand for embedding, classifying and reranking with the fixtures of support/heads.py."""

import json

import numpy as np

from polylora import pb
from support.golden import BASE, start_fixture
from support.heads import golden_heads
from support.web import HTTP, fetch

TOLERANCE = 1e-4  # Relative L2, with float32 keys and values.
YES_NO_TEMPLATE = "<s>{query}\n{document}\n"  # The prompt of the golden `yes_no` rows.


def start_heads(fixture, *flags, **options):
    options.setdefault("adapters", sorted(golden_heads(fixture).keys() - {BASE}))
    return start_fixture(f"heads/{fixture}", HTTP, "--kv-dtype=f32", *flags, **options)


def name_of(golden_name):
    return "" if golden_name == BASE else golden_name


def post(worker, path, **body):
    status, text = fetch(worker, path, body)
    assert status == 200, text
    return json.loads(text)


def refusal(worker, path, status=400, **body):
    """The `error` object of a request that must fail."""
    actual, text = fetch(worker, path, body)
    assert actual == status, text
    return json.loads(text)["error"]


def floats(values):
    return np.array(values, dtype=np.float32)


def embed(worker, inputs, model="", **fields):
    data = post(worker, "/v1/embeddings", input=inputs, model=model, **fields)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return floats([item["embedding"] for item in data])


def classify(worker, inputs, model="", **fields):
    data = post(worker, "/classify", input=inputs, model=model, **fields)["data"]
    return floats([item["probs"] for item in data])


def rerank(worker, query, documents, model="", **fields):
    """The scores, in the order of the documents."""
    body = post(worker, "/v1/rerank", query=query, documents=documents, model=model, **fields)
    results = sorted(body["results"], key=lambda result: result["index"])
    return floats([result["relevance_score"] for result in results])


def step_values(worker, tokens, kind, adapter="", **fields):
    """The values of one row that runs alone."""
    row = pb.Row(adapter_handle=worker.handles()[adapter], tokens=tokens, kind=kind, **fields)
    [result] = worker.step([row], owner="alone").rows
    worker.step(release_all=True, owner="alone")
    assert result.message == ""
    return floats(result.values)


def same_bits(first, second):
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def unit(vectors):
    vectors = np.array(vectors, dtype=np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def sigmoid(scores):
    return 1 / (1 + np.exp(-np.array(scores, dtype=np.float64)))
