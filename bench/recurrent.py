"""Qwen3.5-0.8B's shape: generations and a prompt against llama.cpp, and the agents' later turns."""

import shutil
import time
from contextlib import ExitStack
from pathlib import Path

from conversations import Results, script
from generations import LLAMA, OURS, Polylora, Workloads, race
from peers import Generator, gguf_files, llama_cpp
from report import TIMES, Measure, Report, Target
from shapes import QWEN_0_8B, RecurrentShape
from turns import random_tokens
from workbench import DISTINCT, ROWS, Workbench

LONG_PROMPT_TOKENS = 1024
UNCACHED_TURNS = 2  # Without the cache, each turn takes as long as the first.
POOL = "--kv-tokens=131072"  # A state takes as much room as about 1,600 tokens.

# llama.cpp's BF16 is up to 0.09 off in a logprob, and the wrong adapter is more than 2 off.
TOLERANCE = 0.25

# Its checkpoints would cost llama.cpp time, and no prompt here could use them.
LLAMA_FLAGS = "--ctx-size", "4096", "--ctx-checkpoints", "0"

WORKLOADS: Workloads = {
    "8 streams, 8 adapters, recurrent": (DISTINCT, False, 4),
    "1 stream, 1 adapter, recurrent": (DISTINCT[:1], False, 1.2),
}


def write_files(small: Workbench, folder: Path) -> None:
    """The folder gets its name last, so that no run takes an interrupted one's files."""
    unfinished = folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)

    RecurrentShape(QWEN_0_8B).write_model(unfinished / "model")
    shutil.copy(small.model / "tokenizer.json", unfinished / "model")
    bench = Workbench(unfinished / "model", unfinished, small.threads)

    gguf_files.write_model(bench.model, bench.shape, "BF16", unfinished / "bf16.gguf")
    for adapter in map(bench.adapter, filter(None, DISTINCT)):
        gguf_files.write_adapter(adapter, bench.shape, adapter.with_suffix(".gguf"))
    unfinished.rename(folder)


def start_peer(bench: Workbench, program: Path, stack: ExitStack) -> llama_cpp.LlamaServer:
    model = bench.folder / "bf16.gguf"
    adapters = {lora: bench.adapter(lora).with_suffix(".gguf") for lora in DISTINCT if lora}

    llama_cpp.check_program(program, model, bench.threads)
    return stack.enter_context(
        llama_cpp.start_server(program, model, adapters, bench.threads, *LLAMA_FLAGS)
    )


def time_prompts(servers: dict[str, Generator], rounds: int) -> list[Measure]:
    measures = [Measure(f"A prompt of {LONG_PROMPT_TOKENS:,}: {name}", "ms") for name in servers]

    for turn in range(rounds):
        for server, measure in zip(servers.values(), measures, strict=True):
            start = time.perf_counter()
            server.generate([random_tokens(turn, LONG_PROMPT_TOKENS)], DISTINCT[:1], 1)
            measure.samples.append(1e3 * (time.perf_counter() - start))
    return measures


def time_generations(
    bench: Workbench, llama_server: Path | None, rounds: int, report: Report
) -> list[Measure]:
    with ExitStack() as stack:
        ours = Polylora(stack.enter_context(bench.start_worker(DISTINCT, POOL)))
        servers: dict[str, Generator] = {OURS: ours}

        if llama_server is not None:
            servers[LLAMA] = peer = start_peer(bench, llama_server, stack)
            ours.check(LLAMA, peer, [None, *DISTINCT], TOLERANCE)

        contenders = {(work, name): servers[name] for work in WORKLOADS for name in servers}
        return race(WORKLOADS, contenders, rounds, report) + time_prompts(servers, rounds)


def time_agents(bench: Workbench, report: Report) -> list[Measure]:
    cached, uncached = Results("Agents"), Results("Agents, no cache")

    with bench.start_worker(DISTINCT, POOL, "--speculate=on", "--prefix-cache=on") as worker:
        ours = Polylora(worker)
        scripts = [script(worker, agent) for agent in range(ROWS)]
        two_pages = 2 * worker.info().page_tokens
        cached.run(ours, scripts)
    with bench.start_worker(DISTINCT, POOL, "--speculate=on") as worker:
        uncached.run(Polylora(worker), [additions[:UNCACHED_TURNS] for additions in scripts])

    excess = Measure("Agents: computed beyond the new tokens", "tokens")
    for agent, additions in enumerate(scripts):
        turns = zip(ours.computed[agent][1:], additions[1:], strict=True)
        excess.samples += [computed - len(addition) for computed, addition in turns]

    sooner = uncached.later.ratio_to(cached.later)
    report.targets += [
        Target("Later turns' first tokens, recurrent, against no cache", sooner, 5, TIMES),
        Target(f"{excess.name}, at worst", max(excess.samples), two_pages, "{}", is_ceiling=True),
    ]
    return [cached.opening, cached.later, uncached.later, excess]


def measure_recurrent(
    small: Workbench, folder: Path, llama_server: Path | None, rounds: int, report: Report
) -> None:
    if not folder.exists():
        write_files(small, folder)

    bench = Workbench(folder / "model", folder, small.threads, small.device)
    measures = time_generations(bench, llama_server, rounds, report) + time_agents(bench, report)
    report.add_table("Qwen3.5-0.8B's shape, with random weights", measures)
