"""Step rows with outputs at many positions, or at none."""

import random

import numpy as np
import pytest

from local_worker import PROGRAM
from polylora import pb
from support.calls import Code, all_logits, refused, run_program
from support.cuda import CUDA_PROGRAMS
from support.golden import (
    FIXTURES,
    GOLDEN_POSITIONS,
    golden_rows,
    next_logprobs,
    relative_error,
    start_fixture,
)

EVERY_PROGRAM = [pytest.param([PROGRAM], id="cpu"), *CUDA_PROGRAMS]


def random_tokens(seed, count):
    return random.Random(seed).choices(range(331), k=count)


@pytest.mark.parametrize("program", EVERY_PROGRAM)
@pytest.mark.parametrize("sequential", [False, True])
def test_rows_with_many_outputs_and_none_share_a_step(golden, program, sequential):
    counts = {"b": GOLDEN_POSITIONS, "": 1, "a": 3}

    with start_fixture("llama", adapters="ab", program=program) as worker:
        handles = worker.handles()
        rows = [
            pb.Row(
                sequence_id=count,
                adapter_handle=handles[name],
                tokens=golden[name].tokens,
                output_count=count,
            )
            for name, count in counts.items()
        ]
        chunk = pb.Row(sequence_id=9, adapter_handle=handles["a"], tokens=[5, 6], no_output=True)
        step = worker.client.step([chunk, *rows], logits=True, sequential=sequential)

    assert step.rows[0] == pb.RowResult(length=2)
    lines = np.split(step.logits, np.cumsum([*counts.values()])[:-1])

    for (name, count), result, logits in zip(counts.items(), step.rows[1:], lines, strict=True):
        expected = golden[name].logits[-count:]
        assert all(relative_error(*pair) < 1e-4 for pair in zip(logits, expected, strict=True))
        assert result.tokens == expected.argmax(axis=1).tolist()
        assert result.token == result.tokens[-1]
        assert result.next_logprobs == pytest.approx(
            next_logprobs(expected, golden[name].tokens), abs=1e-4
        )


@pytest.mark.parametrize("program", EVERY_PROGRAM)
@pytest.mark.parametrize("model", ["llama", "heads-64"])
def test_a_draft_of_four_tokens_right_after_a_decode_step_of_four_rows(model, program):
    row = golden_rows(model)["a"]
    known = len(row.tokens) - GOLDEN_POSITIONS
    tolerance = 1e-4 if model == "llama" else 3e-2

    with start_fixture(model, adapters="a", program=program) as worker:

        def rows(count, position, tokens, **fields):
            fields |= {"adapter_handle": worker.handles()["a"], "position": position}
            return [pb.Row(sequence_id=id, tokens=tokens, **fields) for id in range(count)]

        worker.step(rows(4, 0, row.tokens[: known - 1], no_output=True))
        for _ in range(2):  # On CUDA these replay the graph for four rows.
            worker.step(rows(4, known - 1, [row.tokens[known - 1]]))
        draft = worker.client.step(rows(1, known, row.tokens[known:], output_count=4), logits=True)

    for actual, expected in zip(draft.logits, row.logits, strict=True):
        assert relative_error(actual, expected) < tolerance


@pytest.mark.parametrize("name", ["", "a"])
def test_every_position_has_the_bits_and_the_draw_of_one_token_decode(worker, name):
    tokens = random_tokens(1, 70)
    sampling = pb.Sampling(temperature=1.5, top_k=50, seed=7)
    fields = {"adapter_handle": worker.handles()[name], "sampling": sampling}
    fields["allowed_tokens"] = bytes([0x55] * 40)

    decoded = [
        worker.client.step([pb.Row(position=place, tokens=[token], **fields)], logits=True)
        for place, token in enumerate(tokens)
    ]
    whole = worker.client.step([pb.Row(tokens=tokens, output_count=70, **fields)], logits=True)

    assert whole.logits.tobytes() == b"".join(step.logits.tobytes() for step in decoded)
    assert whole.rows[0].tokens == [step.rows[0].token for step in decoded]
    assert whole.rows[0].logprob == decoded[-1].rows[0].logprob
    assert all(token % 2 == 0 for token in whole.rows[0].tokens)


@pytest.mark.parametrize(("outputs", "cached"), [(1, 48), (2, 48), (3, 32), (34, 16), (35, 0)])
def test_the_cache_stands_in_only_before_the_first_output(worker, outputs, cached):
    tokens = random_tokens(2, 50)
    expected = all_logits(worker, tokens)

    step = worker.client.step([pb.Row(tokens=tokens, output_count=outputs)], logits=True)
    assert step.rows[0].cached_tokens == cached
    assert step.logits.tobytes() == expected[-outputs:].tobytes()


@pytest.mark.parametrize(("size", "cached", "passes"), [(16, 192, 1), (64, 192, 1), (100, 188, 3)])
def test_a_cached_prompt_that_is_sent_in_chunks_is_not_computed_again(worker, size, cached, passes):
    tokens = random_tokens(3, 201)
    expected = all_logits(worker, tokens)[-1:]

    steps = [
        worker.client.step(
            [pb.Row(position=at, tokens=tokens[at : at + size], no_output=at + size < 201)],
            logits=True,
        )
        for at in range(0, 201, size)
    ]
    assert sum(step.rows[0].cached_tokens for step in steps) == cached
    assert sum(step.forward_passes for step in steps) == passes
    assert np.concatenate([step.logits for step in steps]).tobytes() == expected.tobytes()


def test_a_bad_row_keeps_its_lines_and_fails_alone(worker):
    rows = [
        pb.Row(sequence_id=1, tokens=[5, 6], output_count=3),
        pb.Row(sequence_id=2, tokens=[5, 6], output_count=1, no_output=True),
        pb.Row(sequence_id=3, tokens=[5, 6], output_count=2),
    ]
    step = worker.client.step(rows, logits=True)

    assert [row.code for row in step.rows] == [Code.INVALID_ARGUMENT.value[0]] * 2 + [0]
    assert "'output_count' is 3" in step.rows[0].message
    assert "'no_output'" in step.rows[1].message
    assert not step.rows[0].tokens
    assert np.isnan(step.logits[:3]).all()
    assert step.logits[3:].tobytes() == all_logits(worker, [5, 6]).tobytes()


def test_outputs_have_a_limit_of_their_own(worker):
    assert worker.info().max_step_outputs == 256
    with refused(Code.RESOURCE_EXHAUSTED, "limit of 256", "--max-step-outputs"):
        worker.step([pb.Row(tokens=[5], output_count=2**32 - 1)], output="OUTPUT_LOGITS")

    flags = "--max-step-rows=2", "--max-step-outputs=5"
    with start_fixture("llama", *flags, adapters=[]) as small:
        rows = [pb.Row(sequence_id=id, tokens=[5] * 9, output_count=3 - id) for id in range(2)]
        assert [len(row.tokens) for row in small.step(rows).rows] == [3, 2]

        rows[1].output_count = 3
        with refused(Code.RESOURCE_EXHAUSTED, "6 outputs is over the limit of 5"):
            small.step(rows)

    model = FIXTURES / "llama/model"
    result = run_program("generate", "--model", model, "--max-step-outputs=5", "Hi")
    assert "5 outputs in a step is too few: each of its 128 rows" in result.stderr


def test_a_restarted_scheduler_reads_its_last_step_number(worker):
    step = worker.client.step
    assert step(owner="restarted").last_step_number == 0
    assert step(owner="restarted", step_number=41).last_step_number == 41

    assert step(owner="restarted").last_step_number == 41
    assert step(owner="never seen").last_step_number == 0
