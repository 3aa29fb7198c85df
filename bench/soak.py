"""Every kind of pressure at once, for minutes. docs/performance.md says what must hold."""

import argparse
import asyncio
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from load import write_variants
from local_worker import LocalWorker
from soak_clients import ADAPTERS, Act, Clients, solve_alone
from soak_loads import (
    HEAVY_LOADS,
    PATIENCE_SECONDS,
    ROWS,
    churn_adapters,
    run_heavy_loads,
    send_too_much_over_grpc,
    send_too_much_over_http,
)
from tiny import TINY, make_model, make_recurrent_fixture, widen_vocabulary
from workbench import MEGABYTE, conclude

RESIDENT = 12
JOBS = 400
TOKENS_PER_ROW = 112  # On average, with the answer.
BYSTANDERS = 10
MEMORY = "Memory, in MB"

Samples = list[dict[str, float]]
Verdicts = list[tuple[str, bool]]


def usage(worker: LocalWorker) -> dict[str, float]:
    process = Path(f"/proc/{worker.process.pid}")
    return {
        MEMORY: worker.memory() / MEGABYTE,
        "Threads": len(list((process / "task").iterdir())),
        "Descriptors": len(list((process / "fd").iterdir())),
    }


async def run(clients: Clients, acts: Sequence[Act], seconds: float, interval: float) -> Samples:
    """Repeats each act, and gives samples of the worker's usage."""
    tasks = [asyncio.create_task(clients.repeat(act)) for act in (*acts, clients.probe)]
    deadline = time.monotonic() + seconds
    samples = []

    while time.monotonic() < deadline:
        await asyncio.sleep(interval)
        samples.append(usage(clients.worker))
    clients.counts["FAILED clients"] += sum(task.done() for task in tasks)

    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    for channel in clients.channels:
        await channel.close()
    return samples


def judge_usage(name: str, samples: Samples, by_lows: bool) -> tuple[str, bool]:
    third = len(samples) // 3
    thirds = samples[:third], samples[third:-third], samples[-third:]
    levels = [(min if by_lows else max)(sample[name] for sample in part) for part in thirds]
    shown = ", ".join(f"{level:.0f}" for level in levels)

    if by_lows:
        return (
            f"{name}, at least, in each third: {shown} (at most {BYSTANDERS} more in the last)",
            levels[2] <= max(levels[:2]) + BYSTANDERS,
        )
    return (
        f"{name}, at most, in each third: {shown} (at most 10% more in the last)",
        levels[2] <= 1.1 * max(levels[:2]),
    )


def judge_pool(worker: LocalWorker) -> tuple[str, bool]:
    deadline = time.monotonic() + 30
    while (info := worker.info()).free_pages < info.total_pages and time.monotonic() < deadline:
        time.sleep(0.1)
    return (
        f"Afterwards {info.free_pages} of {info.total_pages} pages are free",
        info.free_pages == info.total_pages,
    )


def judge(name: str, clients: Clients, samples: Samples, has_bursts: bool) -> Verdicts:
    """Bursts of connections are too brief to sample, so there a leak must show between them."""
    counts = +clients.counts
    is_sound = counts["right"] > 0 and not any(cause[0].isupper() for cause in counts)
    verdicts = [
        (", ".join(f"{count} {cause}" for cause, count in sorted(counts.items())), is_sound),
        *(judge_usage(kind, samples, has_bursts and kind != MEMORY) for kind in samples[0]),
        judge_pool(clients.worker),
    ]
    return [(f"{name}: {text}", is_met) for text, is_met in verdicts]


async def soak_with_many_streams(worker: LocalWorker, streams: int, seconds: float) -> Verdicts:
    clients = Clients(worker, [solve_alone(worker, number) for number in range(JOBS)])
    nuisances = churn_adapters, send_too_much_over_http, send_too_much_over_grpc
    acts: list[Act] = [partial(act, clients) for act in nuisances]

    samples = await run(clients, [*acts, *map(clients.stream, range(streams))], seconds, 5)
    return judge("Many streams", clients, samples, has_bursts=False)


async def soak_with_heavy_callers(worker: LocalWorker, seconds: float) -> Verdicts:
    jobs = [solve_alone(worker, number) for number in range(ADAPTERS)]
    clients = Clients(worker, jobs, has_fair_queue=True, patience=PATIENCE_SECONDS)
    acts: list[Act] = [*map(clients.stream, range(BYSTANDERS)), partial(run_heavy_loads, clients)]

    samples = await run(clients, acts, seconds, 0.5)
    done = sum(clients.counts[load.__name__] > 0 for load in HEAVY_LOADS)
    return [
        *judge("Heavy callers", clients, samples, has_bursts=True),
        (f"Heavy callers: {done} of {len(HEAVY_LOADS)} kinds ran", done == len(HEAVY_LOADS)),
    ]


def start_cramped(model: Path, flags: Sequence[str], streams: int) -> LocalWorker:
    with LocalWorker(model, *flags) as worker:
        size = worker.client.load_adapter("0", "0").size_bytes
        info = worker.info()

    row_tokens = TOKENS_PER_ROW + info.state_pages * info.page_tokens
    return LocalWorker(
        model,
        *flags,
        f"--adapter-memory={(RESIDENT + 0.5) * size / 2**20}",
        f"--kv-tokens={ROWS * row_tokens // 10}",
        f"--max-prompts={streams}",
    )


def soak_roomy_worker(model: Path, flags: Sequence[str], seconds: float) -> Verdicts:
    """Long prompts, full batches, costly masks and large logits need a larger pool and model."""
    widen_vocabulary(model, 32_000)
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    limits = "--kv-tokens=65536", "--request-memory=256", "--sequence-ttl=25"

    with LocalWorker(model, *flags, *limits) as worker:
        return asyncio.run(soak_with_heavy_callers(worker, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--recurrent", action="store_true", help="use a tiny Qwen3.5")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        tiny = make_recurrent_fixture(Path(name, "qwen")) if arguments.recurrent else TINY
        folder = Path(name, "adapters")
        write_variants(shutil.copytree(tiny / "adapters/a", folder / "source"), folder, range(200))
        flags = [f"--adapter-dir={folder}", "--device=cpu", "--threads=1", "--http=127.0.0.1:0"]
        flags.append(f"--max-step-rows={ROWS}")
        seconds = arguments.minutes * 60

        # The many streams keep their event loop too busy for a second set of clients.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            heavy = pool.submit(soak_roomy_worker, make_model(Path(name), tiny), flags, seconds)
            with start_cramped(tiny / "model", flags, arguments.streams) as worker:
                results = asyncio.run(soak_with_many_streams(worker, arguments.streams, seconds))
            results += heavy.result()
    conclude(results)


if __name__ == "__main__":
    main()
