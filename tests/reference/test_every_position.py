"""The logits of every position of one pass, against transformers and PEFT, live."""

import pytest

from polylora import pb
from reference import oracle
from support.cuda import PROGRAMS
from support.golden import (
    FIXTURES,
    MODELS,
    golden_rows,
    next_logprobs,
    relative_error,
    start_fixture,
)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    """A fixture's name, and each of its rows with the logits of all its positions."""
    folder = FIXTURES / request.param
    rows = list(golden_rows(request.param).values())

    for row in rows:
        adapter = folder / "adapters" / row.adapter if row.adapter else None
        row.logits = oracle.logits(oracle.load(folder / "model", adapter), row.tokens)
    return request.param, rows


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_adapter_in_one_pass(model, program):
    name, rows = model
    flags = "--kv-dtype=f32", "--max-step-outputs=2048"

    with start_fixture(name, *flags, program=program) as worker:
        handles = worker.handles()
        request = [
            pb.Row(
                sequence_id=index,
                adapter_handle=handles[row.adapter],
                tokens=row.tokens,
                output_count=len(row.tokens),
            )
            for index, row in enumerate(rows)
        ]
        step = worker.client.step(request, logits=True)

    expected = [line for row in rows for line in row.logits]
    errors = [relative_error(*pair) for pair in zip(step.logits, expected, strict=True)]
    print("largest error:", max(errors), "in", len(errors), "positions")
    assert step.forward_passes == 1
    assert all(error < 1e-4 for error in errors)

    for row, result in zip(rows, step.rows, strict=True):
        wanted = next_logprobs(row.logits, row.tokens)
        assert result.next_logprobs == pytest.approx(wanted, abs=1e-3)
