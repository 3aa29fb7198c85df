"""The host's work for a pass, with a stand-in device. docs/performance.md gives the method."""

import random
import re
import statistics
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from listeners import draining, open_grpc, open_http
from local_worker import BUILD, LocalWorker
from polylora import pb
from tiny import make_model

STAND_IN = BUILD / "bench/polylora-stand-in"
REPORT = r"stand-in: (\d+) passes, (\d+) outputs, (\S+) s between passes, (\S+) s in all, at (\S+)"
REPORTS = 3  # In one measurement, of a hundred passes each.
ENDLESS = 20_000
TRANSPORTS = {"gRPC": open_grpc, "HTTP": open_http}

T = TypeVar("T")


@dataclass(frozen=True)
class Figures:
    between: float  # The engine thread's processor time from a pass's end to the next's start.
    engine: float  # All of its processor time, for a pass.
    tokens_per_cpu_second: float  # By the whole process's time.
    passes_per_second: float


def start(
    program: Path, model: Path, *flags: str, speculates: bool = False, period: int | None = None
) -> LocalWorker:
    flags += ("--device=cuda", "--http=127.0.0.1:0", f"--speculate={'on' if speculates else 'off'}")
    environment = {} if period is None else {"STAND_IN_PERIOD": str(period)}
    return LocalWorker(model, *flags, program=[program], environment=environment)


def prompt_of(tokens: Sequence[int], answer: int = ENDLESS, adapter: str = "") -> pb.Prompt:
    ids = pb.TokenIds(ids=tokens)
    return pb.Prompt(tokens=ids, adapter=adapter, max_tokens=answer, ignore_eos=True)


def await_report(worker: LocalWorker, count: int) -> list[float]:
    """The totals at so many reports from now, and then the process's time."""
    passes = 100 * (len(re.findall(REPORT, worker.log)) + count)
    match = worker.wait_for_log(REPORT.replace(r"(\d+) passes", f"({passes}) passes"))
    return [*map(float, match.groups()), worker.processor_seconds()]


def measure(worker: LocalWorker) -> Figures:
    before = await_report(worker, 1)
    after = await_report(worker, REPORTS)
    passes, outputs, between, engine, seconds, process = (
        last - first for first, last in zip(before, after, strict=True)
    )
    return Figures(between / passes, engine / passes, outputs / process, passes / seconds)


def with_streams(program: Path, model: Path, transport: str, count: int) -> Figures:
    prompts = [prompt_of([3 + number] * 8) for number in range(count)]

    with (
        start(program, model, "--max-step-rows=256", "--kv-tokens=500000") as worker,
        draining(TRANSPORTS[transport](worker, prompts)),
    ):
        await_report(worker, 1)
        return measure(worker)


@contextmanager
def in_progress(worker: LocalWorker, prompts: Sequence[pb.Prompt]) -> Iterator[None]:
    """One call that is never read."""
    call = worker.stub.Generate(pb.GenerateRequest(prompts=prompts))
    try:
        yield
    finally:
        call.cancel()


def with_long_prompts(program: Path, model: Path, speculates: bool, period: int | None) -> float:
    """The time between passes, for 32 rows with different prompts of 30,000 tokens."""
    generator = random.Random(0)
    prompts = [prompt_of(generator.choices(range(3, 300), k=30_000)) for _ in range(32)]
    pool = f"--kv-tokens={32 * (30_000 + ENDLESS)}"

    with (
        start(program, model, pool, speculates=speculates, period=period) as worker,
        draining(open_http(worker, prompts)),
    ):
        await_report(worker, 6)  # The prompts take some 480 passes.
        return measure(worker).between


def lost_to_a_waiting_prompt(program: Path, model: Path) -> float:
    """Its first 32,000 tokens are cached, and the pool has no room for the rest."""
    shared = [3 + index % 300 for index in range(32_000)]
    rows = [prompt_of([3 + number] * 8) for number in range(31)] + [prompt_of(shared)]

    with start(program, model, "--kv-tokens=64000") as worker, in_progress(worker, rows):
        await_report(worker, 1)
        alone = measure(worker)
        with in_progress(worker, [prompt_of(shared + [5] * 30_000, 1)]):
            return 1 - measure(worker).passes_per_second / alone.passes_per_second


@contextmanager
def scraping(worker: LocalWorker) -> Iterator[None]:
    is_over = threading.Event()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape() -> None:
        while not is_over.wait(0.05):
            with opener.open(f"{worker.url}/metrics") as response:
                response.read()

    scraper = threading.Thread(target=scrape)
    scraper.start()
    try:
        yield
    finally:
        is_over.set()
        scraper.join()


def lost_to_scraping(program: Path, model: Path, adapters: Path) -> float:
    """Every 50 ms, with two prompts in the queue for each adapter."""
    names = [path.name for path in adapters.iterdir() if path.name.isdigit()]
    prompts = [prompt_of([5] * 8, adapter=name) for name in names * 2]
    flags = f"--adapter-dir={adapters}", "--max-prompts=4096", "--max-step-rows=32"

    with start(program, model, *flags, "--kv-tokens=500000") as worker:
        for name in names:
            worker.client.load_adapter(name, name)
        with in_progress(worker, prompts):
            time.sleep(1)
            alone = measure(worker)
            with scraping(worker):
                return 1 - measure(worker).passes_per_second / alone.passes_per_second


def in_turns(programs: Sequence[Path], rounds: int, run: Callable[[Path], T]) -> list[list[T]]:
    """Each program's results. They take turns, so that all meet the same noise."""
    turns = [[run(program) for program in programs] for _ in range(rounds)]
    return [list(results) for results in zip(*turns, strict=True)]


def compare_streams(
    programs: Sequence[Path], model: Path, rounds: int, transport: str, count: int
) -> Iterator[tuple[str, bool]]:
    results = in_turns(programs, rounds, lambda one: with_streams(one, model, transport, count))
    between, engine, rate = (
        [statistics.median(getattr(figures, name) for figures in own) for own in results]
        for name in ("between", "engine", "tokens_per_cpu_second")
    )
    described = (
        f"{gap * 1e6:.0f} us between passes, {total * 1e6:.0f} in all, "
        f"{tokens:.0f} tokens for each CPU second"
        for gap, total, tokens in zip(between, engine, rate, strict=True)
    )
    yield f"{count} streams over {transport}: {'; against '.join(described)}", True


def describe_speculation(model: Path, rounds: int) -> Iterator[tuple[str, bool]]:
    cases = [(False, None), (True, None), (True, 100)]
    turns = [[with_long_prompts(STAND_IN, model, *case) for case in cases] for _ in range(rounds)]
    plain, *others = (statistics.median(times) * 1e6 for times in zip(*turns, strict=True))

    for answers, between in zip(("new text", "repeating text"), others, strict=True):
        yield (
            f"32 rows with prompts of 30,000 tokens, speculating on {answers}: {between:.0f} us "
            f"between passes (at most 150), against {plain:.0f} without",
            between <= 150,
        )


def describe_loss(cause: str, losses: list[list[float]]) -> tuple[str, bool]:
    own, *others = (statistics.median(results) for results in losses)
    against = "".join(f", against {loss:.1%}" for loss in others)
    return f"Steps lost to {cause}: {own:.1%}{against} (under 3%)", own < 0.03


def host_figures(
    beside: Path | None, rounds: int, folder: Path, adapters: Path
) -> Iterator[tuple[str, bool]]:
    programs = [STAND_IN] if beside is None else [STAND_IN, beside]
    model = make_model(folder)

    for count in 256, 32:
        for transport in TRANSPORTS:
            yield from compare_streams(programs, model, rounds, transport, count)

    yield from describe_speculation(model, rounds)

    losses = in_turns(programs, rounds, lambda one: lost_to_a_waiting_prompt(one, model))
    yield describe_loss("a waiting prompt", losses)
    losses = in_turns(programs, rounds, lambda one: lost_to_scraping(one, model, adapters))
    yield describe_loss("scraping", losses)
