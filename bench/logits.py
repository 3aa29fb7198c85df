"""What logits add to a step from the Python client. docs/performance.md gives the method."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from host import STAND_IN, start
from local_worker import LocalWorker
from polylora import pb
from tiny import make_model, widen_vocabulary

VOCABULARY = 128_256
ROWS = [pb.Row(sequence_id=number, tokens=[5]) for number in range(32)]
STEPS = 12  # In one turn.

# Each case has the arguments of its steps, and the most milliseconds that it may add.
CASES: dict[str, tuple[dict[str, Any], float]] = {
    "float32 logits": ({"logits": True}, 20),
    "bf16 logits": ({"logits": "bf16"}, 10),
    "the top 64 logits": ({"top_logits": 64}, 10),
    "the top 1,024 logits": ({"top_logits": 1024}, 20),
}


def time_steps(worker: LocalWorker, **arguments: Any) -> float:
    """The median step, in milliseconds."""
    times = []
    for _ in range(STEPS):
        begin = time.perf_counter()
        step = worker.client.step(ROWS, **arguments)
        times.append(time.perf_counter() - begin)

        if any(row.code for row in step.rows) or (arguments and step.logits is None):
            raise RuntimeError(f"a step with {arguments} failed")
    return statistics.median(times) * 1e3


def logit_figures(rounds: int, folder: Path) -> Iterator[tuple[str, bool]]:
    model = make_model(folder)
    widen_vocabulary(model, VOCABULARY)

    with start(STAND_IN, model) as worker:
        worker.tokenize("a")  # From its first text on, a worker returns freed memory at once.

        for name, (arguments, most) in CASES.items():
            added = [time_steps(worker, **arguments) - time_steps(worker) for _ in range(rounds)]
            median = statistics.median(added)
            yield (
                f"A step of {len(ROWS)} rows with {name}: {median:.1f} ms more than with tokens "
                f"({min(added):.1f} - {max(added):.1f}; at most {most})",
                median <= most,
            )
