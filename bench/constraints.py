"""What constraints cost: a batch's speed, a mask, a compile, and one tenant beside another."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from local_worker import LocalWorker
from polylora import pb
from tiny import TINY, make_model, widen_vocabulary
from workbench import ANSWER_TOKENS, DISTINCT, Workbench, name_of

VOCABULARY = 128_000
LINE = {"type": "string", "pattern": "^.{1,500}$"}
EMAIL = {"type": "string", "format": "email"}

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


def schema_of(row: int) -> str:
    """A list that is too long to end within the answer, so that every row runs to the last pass."""
    properties = {"name": {"type": "string", "minLength": 1}, f"field_{row}": FIELDS[row]}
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


def batch_speed(bench: Workbench, rounds: int, speculate: str) -> Iterator[tuple[str, bool]]:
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

    with bench.start_worker(DISTINCT, "--kv-tokens=4096", f"--speculate={speculate}") as worker:
        alone = [run(worker, [prompt])[1][0] for prompt in prompts(True)]
        turns = [(run(worker, prompts(False)), run(worker, prompts(True))) for _ in range(rounds)]

    shares = sorted(plain[0] / constrained[0] for plain, constrained in turns)
    share = statistics.median(shares)
    rate = len(DISTINCT) * ANSWER_TOKENS / statistics.median(turn[1][0] for turn in turns)

    yield (
        f"Speculation {speculate}: each constrained row equals its solo run",
        all(turn[1][1] == alone for turn in turns),
    )
    yield (
        f"Speculation {speculate}: 8 rows, 8 adapters, 8 schemas: {rate:.0f} tokens/s; {share:.1%} "
        f"of the speed without ({shares[0]:.0%} - {shares[-1]:.0%}; at least 95%)",
        share >= 0.95,
    )


def sampled(schema: object, max_tokens: int, seed: int = 0, adapter: str = "") -> pb.Prompt:
    """Without a schema, the answer is free."""
    return pb.Prompt(
        text=QUESTION,
        adapter=adapter,
        max_tokens=max_tokens,
        ignore_eos=True,
        sampling=pb.Sampling(temperature=1, seed=seed),
        json_schema=json.dumps(schema) if schema else None,
    )


def seconds_per_token(worker: LocalWorker, prompt: pb.Prompt) -> float:
    """Leave out the first token, which has the compile."""
    times = [time.perf_counter() for piece in worker.client.generate(prompt) for _ in piece.tokens]
    return (times[-1] - times[0]) / (len(times) - 1)


def milliseconds(title: str, seconds: list[float], most: float) -> tuple[str, bool]:
    times = sorted(1e3 * each for each in seconds)
    median = statistics.median(times)
    return (
        f"{title}: {median:.2f} ms ({times[0]:.2f} - {times[-1]:.2f}; at most {most:g})",
        median <= most,
    )


def mask_seconds(worker: LocalWorker, schema: object, rounds: int) -> list[float]:
    """What the schema adds to each token of one row, whose masks no pass can hide."""
    return [
        seconds_per_token(worker, sampled(schema, 200, seed))
        - seconds_per_token(worker, sampled(None, 200, seed))
        for seed in range(rounds)
    ]


def compile_seconds(worker: LocalWorker, rounds: int) -> list[float]:
    """What 20 patterns that the worker has never seen add to a first token."""

    def first_token(schema: object) -> float:
        return run(worker, [sampled(schema, 1)])[0]

    def patterns(number: int) -> dict[str, object]:
        lengths = range(100 + 20 * number, 120 + 20 * number)
        fields = {f"f{n}": {"type": "string", "pattern": rf"^[\w ]{{1,{n}}}$"} for n in lengths}
        return {"type": "object", "properties": fields, "required": list(fields)}

    return [
        first_token(patterns(number)) - first_token({"type": "object"}) for number in range(rounds)
    ]


def beside_costly_masks(worker: LocalWorker, rounds: int) -> Iterator[tuple[str, bool]]:
    """The same load comes as a schema, and as a grammar, whose masks take far longer."""
    visitor = [sampled({"type": "array", "items": EMAIL, "minItems": 20}, 40, adapter="b")]
    alone = statistics.median(run(worker, visitor)[0] for _ in range(rounds))

    def beside(rows: list[pb.Prompt]) -> float:
        with closing(worker.client.generate(*rows)) as pieces:
            next(pieces)
            return run(worker, visitor)[0]

    lines = [sampled(LINE, 500, seed, "a") for seed in range(16)]
    grammars = [sampled(None, 500, seed, "a") for seed in range(16)]
    for prompt in grammars:
        prompt.grammar = 'root ::= Regex(".{1,500}")'

    for kind, rows in (("schema", lines), ("grammar", grammars)):
        seconds = statistics.median(beside(rows) for _ in range(rounds))
        yield (
            f"40 tokens of email addresses, beside another adapter's 16 rows of .{{1,500}} as a "
            f"{kind}: {seconds:.2f} s against {alone:.2f} alone (at most 17 times as long)",
            seconds <= 17 * alone,
        )


def wide_figures(folder: Path, rounds: int) -> Iterator[tuple[str, bool]]:
    """The tiny model gets a large vocabulary, so that little else takes time."""
    model = make_model(folder)
    widen_vocabulary(model, VOCABULARY)
    adapters = [f"--adapter={name}={TINY / 'adapters' / name}" for name in "ab"]
    flags = ["--device=cpu", "--threads=1", "--speculate=off", "--kv-tokens=16384"]
    mask = f"A mask for {VOCABULARY:,} tokens under"

    with LocalWorker(model, *flags, *adapters) as worker:
        run(worker, [sampled(EMAIL, 1)])  # The first constraint also prepares the vocabulary.

        bounded = {"type": "string", "maxLength": 5000}
        yield milliseconds(f"{mask} maxLength", mask_seconds(worker, bounded, rounds), 0.3)
        yield milliseconds(f"{mask} {LINE['pattern']}", mask_seconds(worker, LINE, rounds), 2)
        yield milliseconds("A compile of 20 patterns", compile_seconds(worker, rounds), 50)
        yield from beside_costly_masks(worker, rounds)


def constraint_figures(bench: Workbench, rounds: int) -> Iterator[tuple[str, bool]]:
    yield from wide_figures(bench.folder, rounds)
    for speculate in ("off", "on"):
        yield from batch_speed(bench, rounds, speculate)
