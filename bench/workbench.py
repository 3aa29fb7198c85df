"""What the benchmarks share."""

import json
import re
import sys
from pathlib import Path
from typing import NoReturn

from local_worker import LocalWorker
from shapes import Lora, shape_of

MEGABYTE = 1e6
ROWS = 8
PROMPT_TOKENS = 64
ANSWER_TOKENS = 64

DISTINCT: list[Lora | None] = [Lora(seed) for seed in range(ROWS)]


class Workbench:
    """A model, and a folder for the files that a benchmark makes."""

    def __init__(self, model: Path, folder: Path, threads: int, device: str = "cpu") -> None:
        self.model = model
        self.folder = folder
        self.threads = threads
        self.device = device
        self.shape = shape_of(json.loads((model / "config.json").read_text()))

    def adapter(self, lora: Lora) -> Path:
        folder = self.folder / lora.name
        if not folder.exists():
            self.shape.write_adapter(folder, lora)
        return folder

    def start_worker(self, rows: list[Lora | None], *flags: str) -> LocalWorker:
        adapters = [f"--adapter={lora.name}={self.adapter(lora)}" for lora in set(rows) if lora]
        usual = [f"--device={self.device}", f"--threads={self.threads}"]

        # Both would flatter a workload of random tokens, so one that wants them turns them on.
        shortcuts = ["--prefix-cache=off", "--speculate=off"]
        return LocalWorker(self.model, *usual, *shortcuts, *adapters, *flags)


def name_of(lora: Lora | None) -> str:
    return lora.name if lora else ""


def describe_machine(worker: LocalWorker) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return ", ".join([*processor[:1], worker.info().device])


def conclude(results: list[tuple[str, bool]]) -> NoReturn:
    """Print each target's line, and exit with 1 if one was missed."""
    for text, is_met in results:
        print(f"{'met' if is_met else 'MISSED':<8}{text}")
    sys.exit(0 if all(is_met for _, is_met in results) else 1)
