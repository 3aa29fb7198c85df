"""What speculation gains or costs on the real model. The tasks are model-written."""

import json
import time
from typing import Any

from local_worker import LocalWorker, chat_prompt
from polylora import pb
from report import TIMES, Measure, Report, Target
from workbench import Workbench

CODE = '''def read_settings(path):
    """Return the settings in a file, as a dictionary."""
    settings = {}
    with open(path, encoding="utf-8") as lines:
        for number, line in enumerate(lines, start=1):
            line = line.strip()
            if not line or line.startswith("#"):
                continue
            if "=" not in line:
                raise ValueError(f"line {number} of {path} has no equals sign")
            name, value = line.split("=", 1)
            settings[name.strip()] = value.strip()
    return settings
'''
NOTICE = (
    "The library will be closed from Monday to Wednesday while its roof is mended. Books that "
    "fall due on those days may be returned on Thursday without a fine. The reading room moves to "
    "the town hall, where it keeps its usual hours, and the children's story hour is put off until "
    "the following Saturday. Members can still renew their loans by telephone."
)
COPIES = [
    f"Repeat this code exactly:\n\n```python\n{CODE}```",
    f"Repeat this text exactly, word for word:\n\n{NOTICE}",
]


def record(**fields: object) -> dict[str, object]:
    return {"type": "object", "properties": fields, "required": list(fields)}


TEXT, FLAG = {"type": "string", "maxLength": 40}, {"type": "boolean"}
NUMBER = {"type": "integer", "minimum": 0, "maximum": 100_000_000}
CITY = record(name=TEXT, country=TEXT, population=NUMBER, is_capital=FLAG)
EXTRACTIONS = {
    "List four cities in Europe, as JSON.": record(
        cities={"type": "array", "items": CITY, "minItems": 4, "maxItems": 4}
    ),
    f"{NOTICE}\n\nSummarise this notice as JSON.": record(
        building=TEXT,
        first_closed_day=TEXT,
        last_closed_day=TEXT,
        reason_for_closure=TEXT,
        fines_are_charged=FLAG,
        temporary_location=TEXT,
    ),
}
SUBJECTS = ["a lighthouse", "a fox", "an old train", "a lost key"]


def prompt(question: str, max_tokens: int, **fields: Any) -> pb.Prompt:
    return pb.Prompt(text=chat_prompt(question), max_tokens=max_tokens, **fields)


def stories(count: int, max_tokens: int) -> list[pb.Prompt]:
    """They are sampled, since a small model's greedy story soon goes round in circles."""
    return [
        prompt(
            f"Write a story about {SUBJECTS[seed % len(SUBJECTS)]}.",
            max_tokens,
            sampling=pb.Sampling(temperature=0.8, seed=seed),
        )
        for seed in range(count)
    ]


# Each has requests that run one after another, and how many times as fast it must become.
WORKLOADS: dict[str, tuple[list[list[pb.Prompt]], float]] = {
    "An answer that copies its prompt": ([[prompt(text, 128)] for text in COPIES], 2),
    "JSON with a schema": (
        [[prompt(text, 256, json_schema=json.dumps(shape))] for text, shape in EXTRACTIONS.items()],
        1.3,
    ),
    "A story": ([[story] for story in stories(2, 128)], 0.97),
    "8 stories": ([stories(8, 64)], 0.97),
    "A full batch of 128 stories": ([stories(128, 24)], 0.97),
}


def run(worker: LocalWorker, requests: list[list[pb.Prompt]]) -> tuple[float, list[list[int]]]:
    """Gives the tokens a second, prompts included, and the answers."""
    answers: list[list[int]] = []
    start = time.perf_counter()

    for prompts in requests:
        tokens: list[list[int]] = [[] for _ in prompts]
        for response in worker.client.generate(*prompts):
            tokens[response.index] += response.tokens
        answers += tokens
    return sum(map(len, answers)) / (time.perf_counter() - start), answers


def measure_speculation(bench: Workbench, rounds: int, report: Report) -> None:
    measures = []

    with bench.start_worker([]) as plain, bench.start_worker([], "--speculate=on") as speculating:
        for name, (requests, bound) in WORKLOADS.items():
            off, on = Measure(f"{name}: off", "tokens/s"), Measure(f"{name}: on", "tokens/s")

            for _ in range(rounds):
                (slow, expected), (fast, answers) = run(plain, requests), run(speculating, requests)
                if answers != expected:
                    raise RuntimeError(f"speculation has changed a token in '{name}'")
                off.samples.append(slow)
                on.samples.append(fast)

            measures += [off, on]
            report.targets.append(Target(f"{name}, speculating", on.ratio_to(off), bound, TIMES))
    report.add_table("Speculation", measures)
