"""What constraints cost: eight rows with eight adapters and eight schemas, and compiling."""

import json
import statistics
import time
from collections.abc import Iterator
from typing import Any

from local_worker import LocalWorker
from polylora import pb
from workbench import ANSWER_TOKENS, DISTINCT, Workbench, name_of

QUESTION = "List some cities, as JSON:"
FIELDS: list[dict[str, Any]] = [
    {"type": "string"},
    {"type": "string", "maxLength": 24},
    {"type": "integer", "minimum": 0, "maximum": 5000},
    {"type": "number"},
    {"enum": ["north", "south", "east", "west"]},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    {"type": "string", "format": "date"},
    {"anyOf": [{"type": "boolean"}, {"type": "array", "items": {"type": "string"}}]},
]


def schema_of(row: int, name: str = "name") -> str:
    """A list that is too long to end within the answer, so that every row runs to the last pass."""
    properties = {name: {"type": "string", "minLength": 1}, f"field_{row}": FIELDS[row]}
    item = {"type": "object", "properties": properties, "required": list(properties)}
    return json.dumps({"type": "array", "items": item, "minItems": 20})


def run(worker: LocalWorker, prompts: list[pb.Prompt]) -> tuple[float, list[list[int]]]:
    tokens: list[list[int]] = [[] for _ in prompts]
    start = time.perf_counter()

    for response in worker.client.generate(*prompts):
        tokens[response.index] += response.tokens
    if any(len(own) != prompt.max_tokens for own, prompt in zip(tokens, prompts, strict=True)):
        raise RuntimeError("an answer ended early")
    return time.perf_counter() - start, tokens


def compile_milliseconds(worker: LocalWorker) -> list[float]:
    """The time to a first token with a new schema, less the time with the same one again."""
    times = []

    for row in range(len(FIELDS)):
        prompts = [pb.Prompt(text=QUESTION, max_tokens=1, json_schema=schema_of(row, "new"))]
        times.append((run(worker, prompts)[0] - run(worker, prompts)[0]) * 1e3)
    return sorted(times)


def constraint_figures(bench: Workbench, rounds: int) -> Iterator[tuple[str, bool]]:
    def prompts(is_constrained: bool) -> list[pb.Prompt]:
        return [
            pb.Prompt(
                text=QUESTION,
                adapter=name_of(lora),
                max_tokens=ANSWER_TOKENS,
                ignore_eos=True,
                json_schema=schema_of(row) if is_constrained else None,
            )
            for row, lora in enumerate(DISTINCT)
        ]

    with bench.start_worker(DISTINCT, "--kv-tokens=4096") as worker:
        alone = [run(worker, [prompt])[1][0] for prompt in prompts(True)]
        turns = [(run(worker, prompts(False)), run(worker, prompts(True))) for _ in range(rounds)]
        compiles = compile_milliseconds(worker)

    shares = sorted(plain[0] / constrained[0] for plain, constrained in turns)
    share = statistics.median(shares)
    rate = len(DISTINCT) * ANSWER_TOKENS / statistics.median(turn[1][0] for turn in turns)

    yield "Each constrained row equals its solo run", all(turn[1][1] == alone for turn in turns)
    yield (
        f"8 rows, 8 adapters, 8 schemas: {rate:.0f} tokens/s; {share:.1%} of the speed without "
        f"({shares[0]:.0%} - {shares[-1]:.0%}; at least 95%). A new schema takes "
        f"{statistics.median(compiles):.0f} ms ({compiles[0]:.0f} - {compiles[-1]:.0f})",
        share >= 0.95,
    )
