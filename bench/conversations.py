"""Eight agents with eight adapters, long histories and JSON answers. The text is model-written."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from generations import INTEGERS, LLAMA, OURS, Polylora, write_gguf_files
from local_worker import LocalWorker
from peers import Conversant, llama_cpp
from report import TIMES, Measure, Report, Target
from speculation import FLAG, TEXT, record
from workbench import DISTINCT, ROWS, Workbench

TURNS = 4
HISTORY_TOKENS = 1500
MOST_ANSWER_TOKENS = 96
SLOT_TOKENS = 2560

# `--spec-default` and `ngram-simple` are as fast. `--kv-unified` and `-fa off` are slower, and so
# is running without speculation.
LLAMA_FLAGS = [
    *("--no-kv-unified", "--ctx-size", str(ROWS * SLOT_TOKENS)),
    *("--spec-type", "ngram-mod", "--spec-ngram-mod-n-match", "4"),
    *("--spec-ngram-mod-n-min", "2", "--spec-ngram-mod-n-max", "8"),
]

PARTS = ["pump", "boiler", "conveyor", "freezer", "printer", "lift", "router", "scanner"]
PLACES = ["the north wing", "the loading bay", "the second floor", "the workshop", "the canteen"]
FAULTS = ["is leaking", "will not start", "makes a grinding noise", "overheats", "is very slow"]
TEAMS = ["plumbing", "electrical", "mechanical", "computing"]
INSTRUCTIONS = (
    "<|im_start|>system\nYou sort repair tickets. Answer with the new ticket's number, its "
    "equipment, its location, the team to send, and whether it is urgent, as JSON.<|im_end|>\n"
    "<|im_start|>user\nThese tickets are closed:\n"
)
SCHEMA = record(
    ticket={"type": "integer", "minimum": 1000, "maximum": 9999},
    equipment=TEXT,
    location=TEXT,
    assigned_team={"enum": TEAMS},
    is_urgent=FLAG,
)


def ticket(draw: random.Random) -> str:
    return (
        f"Ticket {draw.randrange(1000, 10000)}: the {draw.choice(PARTS)} in {draw.choice(PLACES)} "
        f"{draw.choice(FAULTS)}. It was last serviced {draw.randrange(2, 40)} weeks ago.\n"
    )


def script(worker: LocalWorker, seed: int) -> list[list[int]]:
    """What one agent adds to its history before each of its answers."""
    draw = random.Random(seed)
    history = INSTRUCTIONS
    while len(worker.tokenize(history)) < HISTORY_TOKENS:
        history += ticket(draw)

    openings = [history] + (TURNS - 1) * ["\n<|im_start|>user\n"]
    closing = "<|im_end|>\n<|im_start|>assistant\n"
    return [
        worker.tokenize(f"{opening}Closed: {ticket(draw)}Sort this one: {ticket(draw)}{closing}")
        for opening in openings
    ]


@dataclass
class Turn:
    tokens: int
    first_token: float  # In seconds, as is the next.
    worst_gap: float


def converse(server: Conversant, agent: int, additions: list[list[int]]) -> list[Turn]:
    history: list[int] = []
    turns = []

    for addition in additions:
        history += addition
        length, times = len(history), [time.perf_counter()]

        for tokens in server.stream(history[:], DISTINCT[agent], SCHEMA, MOST_ANSWER_TOKENS, agent):
            times.append(time.perf_counter())
            history += tokens

        waits = [later - earlier for earlier, later in pairwise(times)]
        turns.append(Turn(len(history) - length, waits[0], max(waits[1:])))
    return turns


class Results:
    def __init__(self, name: str) -> None:
        self.rate = Measure(f"{name}: answers", "tokens/s")
        self.opening = Measure(f"{name}: first token, turn 1", "ms")
        self.later = Measure(f"{name}: first token, later turns", "ms")
        self.gap = Measure(f"{name}: worst gap", "ms")
        self.seconds = Measure(f"{name}: all turns", "s")

    def run(self, server: Conversant, scripts: list[list[list[int]]]) -> None:
        start = time.perf_counter()
        with ThreadPoolExecutor(ROWS) as agents:
            talks = list(agents.map(converse, ROWS * [server], range(ROWS), scripts))
        seconds = time.perf_counter() - start

        later = [turn.first_token for talk in talks for turn in talk[1:]]
        self.seconds.samples.append(seconds)
        self.rate.samples.append(sum(turn.tokens for talk in talks for turn in talk) / seconds)
        self.opening.samples.append(1e3 * statistics.median(talk[0].first_token for talk in talks))
        self.later.samples.append(1e3 * statistics.median(later))
        self.gap.samples.append(1e3 * max(turn.worst_gap for talk in talks for turn in talk))


def measure_agents(
    bench: Workbench, llama_server: Path | None, rounds: int, report: Report
) -> None:
    with ExitStack() as stack:

        def start(*flags: str) -> Polylora:
            shortcuts = "--prefix-cache=on", "--speculate=on", f"--kv-tokens={ROWS * SLOT_TOKENS}"
            return Polylora(stack.enter_context(bench.start_worker(DISTINCT, *shortcuts, *flags)))

        ours = start()
        servers: dict[str, Conversant] = {OURS: ours, f"{OURS}, 8 bits": start(*INTEGERS)}

        if llama_server is not None:
            models, adapters = write_gguf_files(bench, llama_server)
            for name, model in zip((LLAMA, f"{LLAMA}, 8 bits"), models, strict=True):
                servers[name] = peer = stack.enter_context(
                    llama_cpp.start_server(
                        llama_server, model, adapters, bench.threads, *LLAMA_FLAGS
                    )
                )
                ours.check(name, peer, DISTINCT, 0.5)

        results = {name: Results(name) for name in servers}
        for turn in range(rounds):
            scripts = [script(ours.worker, turn * ROWS + agent) for agent in range(ROWS)]
            for name, server in servers.items():
                results[name].run(server, scripts)

    report.add_table("Agents", [part for each in results.values() for part in vars(each).values()])
    for suffix in ("", ", 8 bits") if llama_server is not None else ():
        speedup = results[OURS + suffix].rate.ratio_to(results[LLAMA + suffix].rate)
        report.targets.append(Target(f"Agents{suffix}, against {LLAMA}", speedup, 1, TIMES))
