"""Many adapters, the cache, memory, tenants, constraints, the host, logits: docs/performance.md."""

import argparse
import json
import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from constraints import constraint_figures
from host import host_figures
from local_worker import LocalWorker, download_model
from logits import logit_figures
from polylora import pb
from shapes import Lora, Shape
from tenants import tenant_figures
from tiny import TINY
from workbench import MEGABYTE, Workbench, conclude, describe_machine

FEW = 8
MANY = 2000
RESIDENT = 64
CLIENTS = 8
REQUESTS = 32  # In a round.
TOKENS = 64  # In and out.
LONG_PROMPT = 2000

generator = random.Random(0)


def random_prompt(count: int, answer: int, adapter: str = "") -> Any:
    tokens = pb.TokenIds(ids=generator.choices(range(3, 300), k=count))
    return pb.Prompt(tokens=tokens, adapter=adapter, max_tokens=answer, ignore_eos=True)


def time_prompts(worker: LocalWorker, prompts: list[Any]) -> float:
    """The seconds until all are answered. Each client sends its next when it has the last."""

    def run(prompt: Any) -> None:
        responses = list(worker.stub.Generate(pb.GenerateRequest(prompts=[prompt])))
        if sum(len(response.tokens) for response in responses) != prompt.max_tokens:
            raise RuntimeError(responses[-1].message)

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(run, prompts))
    return time.perf_counter() - start


def write_variants(source: Path, folder: Path, numbers: range) -> None:
    """Each has its own alpha, and so its own digest. They share one file, to spare the disk."""
    config = json.loads((source / "adapter_config.json").read_text())

    for number in numbers:
        variant = folder / str(number)
        variant.mkdir()
        (variant / "adapter_model.safetensors").hardlink_to(source / "adapter_model.safetensors")
        (variant / "adapter_config.json").write_text(
            json.dumps(config | {"lora_alpha": 16 + number / 128})
        )


def register(worker: LocalWorker, count: int) -> int:
    """The most popular come last, as in a worker that has been running. Gives the size of one."""
    requests = [pb.LoadAdapterRequest(name=str(n), path=str(n)) for n in reversed(range(count))]

    with ThreadPoolExecutor(2) as pool:
        return int(
            max(adapter.size_bytes for adapter in pool.map(worker.stub.LoadAdapter, requests))
        )


def zipf_throughput(worker: LocalWorker, count: int) -> float:
    ranks = generator.choices(range(count), [1 / (rank + 1) for rank in range(count)], k=REQUESTS)
    prompts = [random_prompt(TOKENS, TOKENS, str(rank)) for rank in ranks]
    return REQUESTS * TOKENS / time_prompts(worker, prompts)


def many_adapters(model: Path, flags: list[str], rounds: int, folder: Path) -> tuple[str, bool]:
    config = json.loads((model / "config.json").read_text())
    for seed in range(FEW):
        Shape(config).write_adapter(folder / f"source-{seed}", Lora(seed))
        write_variants(folder / f"source-{seed}", folder, range(seed, MANY, FEW))

    flags = [*flags, f"--adapter-dir={folder}", "--kv-tokens=2048"]
    with LocalWorker(model, *flags) as few:
        budget = (RESIDENT + 0.5) * register(few, FEW) / 2**20
        with LocalWorker(model, *flags, f"--adapter-memory={budget}") as many:
            register(many, MANY)
            turns = [
                (zipf_throughput(few, FEW), zipf_throughput(many, MANY)) for _ in range(rounds)
            ]
            resident = sum(adapter.resident for adapter in many.info().adapters)

    rates = [statistics.median(column) for column in zip(*turns, strict=True)]
    shares = sorted(second / first for first, second in turns)
    share = statistics.median(shares)
    return (
        f"{MANY} adapters, {resident} resident: {rates[1]:.0f} tokens/s against {rates[0]:.0f} "
        f"with {FEW}; {share:.0%} ({shares[0]:.0%} - {shares[-1]:.0%}; at least 90%)",
        share >= 0.9,
    )


def cached_prefix(model: Path, flags: list[str]) -> tuple[str, bool]:
    colds, warms = [], []

    with LocalWorker(model, *flags, "--kv-tokens=4096") as worker:
        print(describe_machine(worker))
        for _ in range(3):
            prompt = random_prompt(LONG_PROMPT, 1)
            colds.append(time_prompts(worker, [prompt]))
            prompt.tokens.ids[-32:] = random_prompt(32, 1).tokens.ids
            warms.append(time_prompts(worker, [prompt]))

    cold, warm = statistics.median(colds), statistics.median(warms)
    return (
        f"First token of {LONG_PROMPT}, all but 32 cached: {warm * 1e3:.0f} ms against "
        f"{cold * 1e3:.0f}; {cold / warm:.0f}x (at least 10x)",
        cold / warm >= 10,
    )


def memory_over_time(flags: list[str], folder: Path) -> tuple[str, bool]:
    write_variants(shutil.copytree(TINY / "adapters/a", folder / "source"), folder, range(100))
    flags = [*flags, f"--adapter-dir={folder}", "--adapter-memory=1", "--kv-tokens=4096"]
    sizes = []

    with LocalWorker(TINY / "model", *flags) as worker:
        for _ in range(11):
            names = [str(generator.randrange(100)) for _ in range(1000)]
            time_prompts(worker, [random_prompt(40, 8, name) for name in names])
            sizes.append(worker.memory() / MEGABYTE)

    return (
        f"Resident memory over 10,000 requests, after 1,000: {sizes[0]:.1f} MB, then "
        f"{sizes[5]:.1f}, then {sizes[-1]:.1f} (at most 5% more)",
        sizes[-1] <= 1.05 * sizes[0],
    )


def measure_serving(threads: int, rounds: int) -> list[tuple[str, bool]]:
    model = Path(download_model())
    flags = ["--device=cpu", f"--threads={threads}"]

    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        return [
            cached_prefix(model, flags),
            many_adapters(model, flags, rounds, Path(first)),
            memory_over_time(flags, Path(second)),
        ]


def measure_constraints(threads: int, rounds: int) -> list[tuple[str, bool]]:
    """Its rounds are short, so it takes three times as many."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Workbench(Path(download_model()), Path(folder), threads)
        return list(constraint_figures(bench, 3 * rounds))


def measure_tenants(threads: int, rounds: int) -> list[tuple[str, bool]]:
    with tempfile.TemporaryDirectory() as folder:
        return list(
            tenant_figures(Workbench(Path(download_model()), Path(folder), threads), rounds)
        )


def measure_host(beside: Path | None, rounds: int) -> list[tuple[str, bool]]:
    with tempfile.TemporaryDirectory() as name:
        adapters = Path(name, "adapters")
        write_variants(
            shutil.copytree(TINY / "adapters/a", adapters / "source"), adapters, range(MANY)
        )
        return list(host_figures(beside, rounds, Path(name), adapters))


def measure_logits(rounds: int) -> list[tuple[str, bool]]:
    with tempfile.TemporaryDirectory() as folder:
        return list(logit_figures(rounds, Path(folder)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-load", description=__doc__)
    parser.add_argument("--only", choices=["serving", "tenants", "constraints", "host", "logits"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--beside", type=Path, help="another build's polylora-stand-in, to compare")
    arguments = parser.parse_args()

    results = []
    if arguments.only in (None, "serving"):
        results += measure_serving(arguments.threads, arguments.rounds)
    if arguments.only in (None, "tenants"):
        results += measure_tenants(arguments.threads, arguments.rounds)
    if arguments.only in (None, "constraints"):
        results += measure_constraints(arguments.threads, arguments.rounds)
    if arguments.only in (None, "host"):
        results += measure_host(arguments.beside, arguments.rounds)
    if arguments.only in (None, "logits"):
        results += measure_logits(arguments.rounds)
    conclude(results)


if __name__ == "__main__":
    main()
