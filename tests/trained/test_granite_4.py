"""Granite 4 with its real weights, which are 700 MB. CI does not run this."""

import pytest

from local_worker import LocalWorker
from support.calls import all_logits
from support.golden import relative_error
from support.tool_loop import check_tool_loop
from support.web import HTTP

transformers = pytest.importorskip("transformers")
oracle = pytest.importorskip("reference.oracle")

MODEL = "ibm-granite/granite-4.0-350m"
CHAT = [{"role": "user", "content": "Why is the sky blue? Answer in one short sentence."}]


@pytest.fixture(scope="module")
def reference(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    return tokens, oracle.logits(oracle.load(folder), tokens)


@pytest.mark.parametrize(("kv_dtype", "tolerance"), [("f32", 1e-4), ("auto", 5e-3)])
def test_every_position_against_transformers(folder, reference, kv_dtype, tolerance):
    tokens, expected = reference

    with LocalWorker(folder, f"--kv-dtype={kv_dtype}", "--kv-tokens=1024") as worker:
        logits = all_logits(worker, tokens)
        assert " warning " not in worker.log

    errors = [relative_error(*pair) for pair in zip(logits, expected, strict=True)]
    print("positions:", len(errors), "largest error:", max(errors))
    assert all(error < tolerance for error in errors)


def test_the_model_holds_a_tool_loop(folder):
    with LocalWorker(folder, HTTP, "--kv-tokens=1024") as worker:
        check_tool_loop(worker)
