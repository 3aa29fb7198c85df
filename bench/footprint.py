"""A worker's memory, and its use of the processor while it has nothing to do."""

import time
from pathlib import Path

from local_worker import LocalWorker
from polylora import pb
from report import Measure, Report, Target
from shapes import Lora
from turns import random_tokens
from workbench import DISTINCT, MEGABYTE, PROMPT_TOKENS, ROWS, Workbench

KV_TOKENS = 2048
IDLE_SECONDS = 5


def processor_seconds(worker: LocalWorker) -> float:
    threads = Path(f"/proc/{worker.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def prefill(worker: LocalWorker, count: int) -> None:
    result = worker.step([pb.Row(tokens=random_tokens(0, count))]).rows[0]
    if result.code != 0:
        raise RuntimeError(result.message)


def model_memory(bench: Workbench, *flags: str) -> float:
    """Of a whole process that has served, with as little room for anything else as it can have."""
    small = [f"--kv-tokens={PROMPT_TOKENS}", f"--max-step-tokens={PROMPT_TOKENS}"]

    with bench.start_worker([], *small, "--max-step-rows=1", *flags) as worker:
        prefill(worker, PROMPT_TOKENS)
        return worker.memory() / MEGABYTE


def measure_footprint(bench: Workbench, report: Report) -> None:
    with bench.start_worker(DISTINCT, f"--kv-tokens={KV_TOKENS}") as worker:
        prefill(worker, KV_TOKENS)  # The largest step.
        peak = worker.memory("VmHWM") / MEGABYTE

        time.sleep(0.1)
        before = processor_seconds(worker)
        time.sleep(IDLE_SECONDS)
        idle = (processor_seconds(worker) - before) / IDLE_SECONDS

    plain, int8 = model_memory(bench), model_memory(bench, "--quantize=int8")
    measures = [
        Measure("Peak, with 8 adapters and 2,048 tokens of KV", "MB", [peak]),
        Measure("With the model alone", "MB", [plain]),
        Measure("With the model alone, int8", "MB", [int8]),
    ]
    report.add_table("Memory", measures)

    shape = bench.shape
    beside = ROWS * shape.lora_bytes(Lora(0)) + KV_TOKENS * shape.kv_token_bytes + 100 * MEGABYTE
    allowed = (1.15 * 2 * shape.weights + beside) / MEGABYTE
    report.targets += [
        Target("Peak memory", peak, allowed, "{:.0f} MB", is_ceiling=True),
        Target("Memory, int8 against bf16", int8 / plain, 0.6, is_ceiling=True),
        Target("An idle worker's share of a core", idle, 0.001, "{:.2%}", is_ceiling=True),
    ]
