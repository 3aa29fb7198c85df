"""Many tenants: activated adapters on one text, and a first token beside a flood."""

import json
import random
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from local_worker import LocalWorker
from polylora import pb
from shapes import Lora
from workbench import PROMPT_TOKENS, ROWS, Workbench

TEXT_TOKENS = 2000
QUESTION_TOKENS = 16  # With the invocation.
INVOCATION = [300, 301, 302]
BATCH_ROWS = 128  # The default of --max-step-rows.
PROBES = 5

LORAS = [Lora(seed) for seed in range(ROWS)]
VISITOR = Lora(ROWS)
generator = random.Random(0)


def random_tokens(count: int) -> list[int]:
    return generator.choices(range(3, 300), k=count)


def prompt_of(tokens: list[int], adapter: str, answer: int) -> pb.Prompt:
    ids = pb.TokenIds(ids=tokens)
    return pb.Prompt(tokens=ids, adapter=adapter, max_tokens=answer, ignore_eos=True)


def first_token_times(worker: LocalWorker, prompts: list[pb.Prompt]) -> list[float]:
    """For prompts that ask for one token each."""
    start = time.perf_counter()
    pieces = worker.client.generate(*prompts)
    times = [time.perf_counter() - start for piece in pieces if piece.tokens]

    if len(times) != len(prompts):
        raise RuntimeError("a prompt failed")
    return times


def activated_twin(bench: Workbench, lora: Lora) -> str:
    """The flag for the same weights with an invocation."""
    folder = shutil.copytree(bench.adapter(lora), bench.folder / f"activated-{lora.name}")
    path = folder / "adapter_config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"alora_invocation_tokens": INVOCATION})
    )
    return f"--adapter={folder.name}={folder}"


def one_text(worker: LocalWorker, rounds: int) -> tuple[str, bool]:
    def mean_time(prefix: str) -> float:
        """The text is new, so nothing of it is cached."""
        text = random_tokens(TEXT_TOKENS) + INVOCATION
        questions = [random_tokens(QUESTION_TOKENS - len(INVOCATION)) for _ in LORAS]
        prompts = [
            prompt_of(text + question, prefix + lora.name, 1)
            for lora, question in zip(LORAS, questions, strict=True)
        ]
        return statistics.mean(first_token_times(worker, prompts))

    turns = [(mean_time(""), mean_time("activated-")) for _ in range(rounds)]
    plain, activated = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(first / second for first, second in turns)
    ratio = statistics.median(ratios)
    return (
        f"First tokens of 8 activated adapters on one text of {TEXT_TOKENS}: {activated:.2f} s "
        f"against {plain:.2f}; {ratio:.1f}x ({ratios[0]:.1f} - {ratios[-1]:.1f}; at least 5x)",
        ratio >= 5,
    )


def visitors_time(worker: LocalWorker, load: list[pb.Prompt], started: int) -> float:
    """The median time to another adapter's first token, once so many of `load` have theirs."""
    with closing(worker.client.generate(*load)) as pieces:
        seen: set[int] = set()
        while len(seen) < started:
            seen.add(next(pieces).index)

        probes = [prompt_of(random_tokens(PROMPT_TOKENS), VISITOR.name, 1) for _ in range(PROBES)]
        return statistics.median(first_token_times(worker, [probe])[0] for probe in probes)


def beside_floods(worker: LocalWorker, rounds: int) -> Iterator[tuple[str, bool]]:
    def fair() -> float:
        """Eight adapters have all rows but the one that the visitor needs."""
        names = [LORAS[row % ROWS].name for row in range(BATCH_ROWS - 1)]
        return visitors_time(
            worker, [prompt_of(random_tokens(8), name, 200) for name in names], len(names)
        )

    def choices() -> float:
        prompt = prompt_of(random_tokens(8), LORAS[0].name, 200)
        return visitors_time(worker, [prompt] * 4 * BATCH_ROWS, BATCH_ROWS)

    def long_prompts() -> float:
        load = [prompt_of(random_tokens(500), LORAS[0].name, 200) for _ in range(4 * BATCH_ROWS)]
        return visitors_time(worker, load, 1)

    turns = [(fair(), choices(), long_prompts()) for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*turns, strict=True)]

    for column, name in (1, "512 choices"), (2, "512 prompts of 500 tokens"):
        ratios = sorted(turn[column] / turn[0] for turn in turns)
        ratio = statistics.median(ratios)
        yield (
            f"A first token beside a flood of {name}: {medians[column] * 1e3:.0f} ms against "
            f"{medians[0] * 1e3:.0f} in a fair batch; {ratio:.2f}x "
            f"({ratios[0]:.2f} - {ratios[-1]:.2f}; at most 3x)",
            ratio <= 3,
        )


def tenant_figures(bench: Workbench, rounds: int) -> Iterator[tuple[str, bool]]:
    twins = [activated_twin(bench, lora) for lora in LORAS]

    with bench.start_worker(
        [*LORAS, VISITOR], *twins, "--prefix-cache=on", "--kv-tokens=32768"
    ) as worker:
        yield one_text(worker, rounds)
        yield from beside_floods(worker, rounds)
