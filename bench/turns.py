"""Times steps. The cases take short turns, so that all meet the same noise as their floors."""

import itertools
import queue
import random
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from local_worker import BUILD, LocalWorker
from polylora import pb
from report import Measure
from shapes import Cost, Lora
from workbench import ANSWER_TOKENS, PROMPT_TOKENS, Workbench, name_of

STEPS_PER_TURN = 8
CHUNK_TOKENS = 2048

sequence_ids = itertools.count()


class Stream:
    """A worker's StepStream."""

    def __init__(self, worker: LocalWorker) -> None:
        self.handles = worker.handles()
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.responses = worker.stub.StepStream(iter(self.requests.get, None))

    def step(self, rows: Sequence[Any], execution: str = "EXECUTION_MIXED") -> float:
        """Leaves each row set to decode its next token. Gives the milliseconds."""
        request = pb.StepRequest(rows=rows, execution=execution)
        start = time.perf_counter()
        self.requests.put(request)
        response = next(self.responses)
        milliseconds = (time.perf_counter() - start) * 1e3

        for row, result in zip(rows, response.rows, strict=True):
            if result.code != 0:
                raise RuntimeError(result.message)
            row.position = result.length
            row.tokens[:] = [result.token]
        return milliseconds


@contextmanager
def open_stream(bench: Workbench, rows: list[Lora | None], *flags: str) -> Iterator[Stream]:
    with bench.start_worker(rows, *flags) as worker:
        stream = Stream(worker)
        try:
            yield stream
        finally:
            stream.requests.put(None)


def random_tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(100, 40000), k=count)


class Decode:
    """Rows that answer greedily, and start their answer again when it is complete."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        loras: list[Lora | None],
        context: int = PROMPT_TOKENS,
        execution: str = "EXECUTION_MIXED",
        weight_bytes: float = 2,
    ) -> None:
        self.measure = Measure(name, "ms")
        self.stream, self.loras, self.context = stream, loras, context
        self.execution, self.weight_bytes = execution, weight_bytes
        self.rows = [self.prefill(index, lora) for index, lora in enumerate(loras)]
        self.answers: list[list[int]] = [[row.tokens[0] for row in self.rows]]  # By step.

    def prefill(self, seed: int, lora: Lora | None) -> Any:
        prompt = random_tokens(seed, self.context)
        handle = self.stream.handles[name_of(lora)]
        row = pb.Row(sequence_id=next(sequence_ids), adapter_handle=handle)

        for first in range(0, len(prompt), CHUNK_TOKENS):
            row.tokens[:] = prompt[first:][:CHUNK_TOKENS]
            self.stream.step([row])
        return row

    def step(self) -> float:
        if self.rows[0].position == self.context + ANSWER_TOKENS:
            for row, token in zip(self.rows, self.answers[0], strict=True):
                row.position, row.tokens[0] = self.context, token

        milliseconds = self.stream.step(self.rows, self.execution)
        self.answers.append([row.tokens[0] for row in self.rows])
        return milliseconds

    def take_turn(self) -> None:
        self.measure.samples.append(statistics.median(self.step() for _ in range(STEPS_PER_TURN)))

    def cost(self, bench: Workbench) -> Cost:
        """Halfway through the answer."""
        cached = self.context + ANSWER_TOKENS // 2
        return bench.shape.cost(self.loras, cached, 1, self.weight_bytes)


class Prefill:
    def __init__(self, name: str, stream: Stream, lora: Lora | None, count: int = 512) -> None:
        self.measure = Measure(name, "ms")
        self.stream, self.lora, self.count = stream, lora, count
        self.sequence_id = next(sequence_ids)

    def take_turn(self) -> None:
        row = pb.Row(
            sequence_id=self.sequence_id,
            adapter_handle=self.stream.handles[name_of(self.lora)],
            tokens=random_tokens(len(self.measure.samples), self.count),
        )
        self.measure.samples.append(self.stream.step([row]))

    def cost(self, bench: Workbench) -> Cost:
        return bench.shape.cost([self.lora], 0, self.count)


class Yardsticks:
    def __init__(self) -> None:
        self.bandwidth = Measure("Read bandwidth", "GB/s")
        self.peak = Measure("FMA peak", "GFLOP/s")
        self.round_trip = Measure("An empty step's round trip", "ms")

    @property
    def measures(self) -> list[Measure]:
        return [self.bandwidth, self.peak, self.round_trip]

    def floor(self, cost: Cost) -> float:
        """In milliseconds."""
        return cost.floor(self.bandwidth.median * 1e6, self.peak.median * 1e6)


def take_turns(bench: Workbench, cases: Sequence[Decode | Prefill], rounds: int) -> Yardsticks:
    """Fills in the cases' measures."""
    sticks = Yardsticks()
    size = 2 * bench.shape.weights
    command = [str(BUILD / "bench/machine"), str(size), str(bench.threads), bench.device]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as machine:
        assert machine.stdin is not None
        assert machine.stdout is not None

        for _ in range(rounds):
            machine.stdin.write(b"\n")
            machine.stdin.flush()
            bandwidth, peak = map(float, machine.stdout.readline().split())
            sticks.bandwidth.samples.append(bandwidth / 1e9)
            sticks.peak.samples.append(peak / 1e9)

            trips = [cases[0].stream.step([]) for _ in range(STEPS_PER_TURN)]
            sticks.round_trip.samples.append(statistics.median(trips))
            for case in cases:
                case.take_turn()

    for case in cases:
        milliseconds = case.measure.median - sticks.round_trip.median
        case.measure.floor_share = sticks.floor(case.cost(bench)) / milliseconds
    return sticks
