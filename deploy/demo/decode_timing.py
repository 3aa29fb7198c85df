"""Times decode steps through a worker's StepStream. For the demo and the benchmarks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from local_worker import LocalWorker
from polylora import pb


@dataclass(frozen=True)
class Decoding:
    step_seconds: list[float]
    tokens: list[list[int]]  # For each row.


def time_decoding(
    worker: LocalWorker,
    prompts: Sequence[Sequence[int]],
    handles: Sequence[int],
    steps: int,
    sequential: bool = False,
) -> Decoding:
    """Prefill the prompts, then decode greedily for `steps` timed steps."""
    rows = [
        pb.Row(sequence_id=index, adapter_handle=handle, tokens=prompt)
        for index, (prompt, handle) in enumerate(zip(prompts, handles, strict=True))
    ]
    seconds = []
    tokens: list[list[int]] = [[] for _ in rows]

    with worker.client.step_stream() as stream:
        for _ in range(steps + 1):
            start = time.perf_counter()
            step = stream.step(rows, sequential=sequential)
            seconds.append(time.perf_counter() - start)

            for row, result, answer in zip(rows, step.rows, tokens, strict=True):
                if result.code != 0:
                    raise RuntimeError(result.message)
                row.position = result.length
                row.tokens[:] = [result.token]
                answer.append(result.token)

    worker.step(release_all=True)
    return Decoding(seconds[1:], tokens)
