"""Logits in bf16 and the top logits, against NumPy on the float32 ones, and how they travel."""

import ml_dtypes
import numpy as np
import pytest

from polylora import logits_of, pb, top_tokens_of
from polylora.steps import parse_step
from support.calls import Code, refused

VOCAB = 331
NAN_LINES = [3, 4, 5]


@pytest.fixture
def rows(worker):
    """The second row fails and the fourth gives a hidden state. The pass reorders the others."""
    handles = worker.handles()
    return [
        pb.Row(sequence_id=1, adapter_handle=handles["b"], tokens=[5, 6, 7], output_count=3),
        pb.Row(sequence_id=2, tokens=[5, VOCAB], output_count=2),
        pb.Row(sequence_id=3, tokens=[8], no_output=True),
        pb.Row(sequence_id=4, tokens=[9], kind="KIND_HIDDEN_STATE"),
        pb.Row(sequence_id=5, tokens=[10], sampling=pb.Sampling(temperature=2, seed=1)),
        pb.Row(sequence_id=6, adapter_handle=handles["a"], tokens=[11, 12], output_count=2),
    ]


@pytest.fixture
def full(worker, rows):
    step = worker.client.step(rows, logits=True)
    assert np.isnan(step.logits[NAN_LINES]).all()
    assert np.isfinite(np.delete(step.logits, NAN_LINES, axis=0)).all()
    return step


@pytest.mark.parametrize("sequential", [False, True])
def test_bf16_logits_are_the_rounded_ones(worker, rows, full, sequential):
    step = worker.client.step(rows, logits="bf16", sequential=sequential)

    expected = full.logits.astype(ml_dtypes.bfloat16).astype(np.float32)
    assert step.logits.tobytes() == expected.tobytes()
    assert step.logits.shape == (9, VOCAB)
    assert step.rows == full.rows
    assert step.top_tokens is None


@pytest.mark.parametrize("count", [1, 2, 40, VOCAB])
def test_top_logits_are_the_first_of_a_stable_sort(worker, rows, full, count):
    with worker.client.step_stream() as steps:
        step = steps.step(rows, top_logits=count)

    tokens = np.argsort(-full.logits, kind="stable")[:, :count]
    tokens[NAN_LINES] = 0
    assert step.top_tokens.tolist() == tokens.tolist()
    assert step.logits.tobytes() == np.take_along_axis(full.logits, tokens, 1).tobytes()
    assert step.rows == full.rows


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"logits": True}, {"output": "OUTPUT_LOGITS"}),
        ({"logits": "bf16"}, {"output": "OUTPUT_LOGITS_BF16"}),
        ({"top_logits": 7}, {"output": "OUTPUT_TOP_LOGITS", "top_logit_count": 7}),
    ],
)
def test_protobuf_reads_what_the_client_reads_in_place(worker, rows, options, fields):
    step = worker.client.step(rows, **options)
    response = worker.step(rows, **fields)
    encoded_again = parse_step(response.SerializeToString())

    assert logits_of(response).tobytes() == step.logits.tobytes() == encoded_again.logits.tobytes()
    assert response.rows == step.rows == encoded_again.rows
    assert (response.logits.rows, response.logits.vocab) == (9, VOCAB)
    if "top_logits" in options:
        assert top_tokens_of(response).tolist() == step.top_tokens.tolist()

    assert worker.client.step(**options).logits.shape == (0, step.logits.shape[1])


def test_the_client_leaves_logits_aligned_in_the_message(worker, rows):
    request = pb.StepRequest(rows=rows, output="OUTPUT_LOGITS", owner=worker.client.owner)
    message = worker.channel.unary_unary("/polylora.v1.Worker/Step")(request.SerializeToString())
    logits = parse_step(message).logits

    assert np.shares_memory(logits, np.frombuffer(message, np.uint8))
    assert logits.flags.aligned


@pytest.mark.parametrize(
    ("output", "count", "words"),
    [
        ("OUTPUT_TOP_LOGITS", 0, "'top_logit_count' is 0, but must be from 1 to 331"),
        ("OUTPUT_TOP_LOGITS", VOCAB + 1, "from 1 to 331"),
        ("OUTPUT_LOGITS", 3, "needs an 'output' of OUTPUT_TOP_LOGITS"),
        ("OUTPUT_TOKENS", 3, "needs an 'output' of OUTPUT_TOP_LOGITS"),
        (4, 0, "unknown 'output' 4"),
    ],
)
def test_a_bad_form_fails_the_call_and_changes_nothing(worker, rows, output, count, words):
    with refused(Code.INVALID_ARGUMENT, words):
        worker.step(rows, output=output, top_logit_count=count)
    assert worker.info().live_sequences == 0


def test_the_client_refuses_two_forms_or_an_unknown_one(worker):
    with pytest.raises(ValueError, match="either"):
        worker.client.step(logits=True, top_logits=3)
    with pytest.raises(ValueError, match="'f16'"):
        worker.client.step(logits="f16")
