"""Whole generations, prompt included, against the peers."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from local_worker import LocalWorker
from peers import Generator, Peer, gguf_files, llama_cpp
from polylora import logits_of, pb
from report import TIMES, Measure, Report, Target
from shapes import Lora
from turns import random_tokens
from workbench import ANSWER_TOKENS, DISTINCT, PROMPT_TOKENS, ROWS, Workbench, name_of

TITLE = "Whole generations"
OURS, LLAMA, PEFT = "polylora", "llama.cpp", "transformers + PEFT"
INTEGERS = "--quantize=int8", "--quantize-activations=int8"
BASE: list[Lora | None] = [None] * ROWS

# Each has its rows, whether they are in 8 bits, and how many times as fast as llama.cpp it must be.
Workloads = dict[str, tuple[list[Lora | None], bool, float]]

WORKLOADS: Workloads = {
    "8 streams, 8 adapters": (DISTINCT, False, 5),
    "8 streams": (BASE, False, 2.3),
    "1 stream, 1 adapter": (DISTINCT[:1], False, 1.8),
    "8 streams, 8 adapters, 8 bits": (DISTINCT, True, 1),
    "8 streams, 8 bits": (BASE, True, 1),
    "1 stream, 1 adapter, 8 bits": (DISTINCT[:1], True, 1),
    "1 stream, 8 bits": (BASE[:1], True, 1),
}

CHECKED_TEXT = "The worker keeps one model in memory, and every row of a batch picks its own"
CHECKED_TOKENS = 10


class Polylora:
    def __init__(self, worker: LocalWorker) -> None:
        self.worker = worker
        self.computed: dict[int, list[int]] = {}  # For each agent and turn, the uncached tokens.

    def generate(self, prompts: list[list[int]], loras: list[Lora | None], count: int) -> None:
        def answer(tokens: list[int], lora: Lora | None) -> None:
            prompt = pb.Prompt(adapter=name_of(lora), max_tokens=count, ignore_eos=True)
            prompt.tokens.ids.extend(tokens)
            responses = list(self.worker.client.generate(prompt))
            if sum(len(response.tokens) for response in responses) != count:
                raise RuntimeError(f"polylora stopped early: {responses[-1].message}")

        with ThreadPoolExecutor(len(prompts)) as clients:
            list(clients.map(answer, prompts, loras))

    def stream(
        self, prompt: list[int], lora: Lora | None, schema: object, most: int, agent: int
    ) -> Iterator[list[int]]:
        request = pb.Prompt(adapter=name_of(lora), max_tokens=most, json_schema=json.dumps(schema))
        request.tokens.ids.extend(prompt)

        for response in self.worker.client.generate(request):
            if response.code != 0:
                raise RuntimeError(f"agent {agent} failed: {response.message}")
            yield list(response.tokens)
        self.computed.setdefault(agent, []).append(len(prompt) - response.cached_tokens)

    def check(self, name: str, peer: Peer, loras: list[Lora | None], tolerance: float) -> None:
        """The peer's logprobs must be near ours, and nearest for the adapter that it was given."""
        prompt = self.worker.tokenize(CHECKED_TEXT)
        handles = self.worker.handles()
        rows = [
            pb.Row(sequence_id=index, adapter_handle=handles[name_of(lora)], tokens=prompt)
            for index, lora in enumerate(loras)
        ]
        logits = logits_of(self.worker.step(rows, output="OUTPUT_LOGITS"))
        logprobs = logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)
        self.worker.step(release_all=True)

        for index, lora in enumerate(loras):
            theirs = peer.likeliest(prompt, lora, CHECKED_TOKENS)
            errors = np.abs(logprobs[:, list(theirs)] - list(theirs.values())).max(axis=1)
            if not (errors[index] <= tolerance and errors.argmin() == index):
                raise RuntimeError(f"{name} disagrees on adapter '{name_of(lora)}': {errors}")


def write_gguf_files(bench: Workbench, program: Path) -> tuple[list[Path], dict[Lora, Path]]:
    """The model in f16 and in Q8_0, and the adapters. It also checks the program's build."""
    models = [bench.folder / "f16.gguf", bench.folder / "q8_0.gguf"]
    adapters = {lora: bench.adapter(lora).with_suffix(".gguf") for lora in DISTINCT if lora}

    for encoding, path in zip(("F16", "Q8_0"), models, strict=True):
        gguf_files.write_model(bench.model, bench.shape, encoding, path)
    for lora, path in adapters.items():
        gguf_files.write_adapter(bench.adapter(lora), bench.shape, path)

    llama_cpp.check_program(program, models[0], bench.threads)
    return models, adapters


def start_contenders(
    bench: Workbench, llama_server: Path | None, has_peft: bool, stack: ExitStack
) -> dict[tuple[str, str], Generator]:
    """By workload and name. Every peer has been checked."""
    adapters = {lora: bench.adapter(lora) for lora in DISTINCT if lora}
    ours = Polylora(stack.enter_context(bench.start_worker(DISTINCT)))
    plain: dict[str, Generator] = {OURS: ours}
    int8: dict[str, Generator] = {
        OURS: Polylora(stack.enter_context(bench.start_worker(DISTINCT, *INTEGERS)))
    }

    if llama_server is not None:
        models, converted = write_gguf_files(bench, llama_server)

        for contenders, model, tolerance in zip((plain, int8), models, (0.1, 0.5), strict=True):
            contenders[LLAMA] = server = stack.enter_context(
                llama_cpp.start_server(llama_server, model, converted, bench.threads)
            )
            ours.check(LLAMA, server, [None, *DISTINCT], tolerance)
    if has_peft:
        from peers.peft_batches import PeftBatches

        plain[PEFT] = peft = PeftBatches(bench.model, adapters, bench.threads)
        ours.check(PEFT, peft, [None, *DISTINCT], 0.02)

    return {
        (workload, name): contender
        for workload, (_, is_int8, _) in WORKLOADS.items()
        for name, contender in (int8 if is_int8 else plain).items()
    }


def race(
    workloads: Workloads,
    contenders: dict[tuple[str, str], Generator],
    rounds: int,
    report: Report,
) -> list[Measure]:
    """Times the contenders in turns, and reports their targets."""
    measures = {key: Measure(": ".join(key), "tokens/s") for key in contenders}

    # The first round is short, and only warms them up.
    for turn, count in enumerate([2] + rounds * [ANSWER_TOKENS]):
        for (workload, name), contender in contenders.items():
            loras = workloads[workload][0]
            seeds = range(turn * ROWS, turn * ROWS + len(loras))
            prompts = [random_tokens(seed, PROMPT_TOKENS) for seed in seeds]

            start = time.perf_counter()
            contender.generate(prompts, loras, count)
            rate = len(loras) * count / (time.perf_counter() - start)
            measures[workload, name].samples += [rate] if turn > 0 else []

    for (workload, name), measure in measures.items():
        if name == LLAMA:
            speedup = measures[workload, OURS].ratio_to(measure)
            bound = workloads[workload][2]
            report.targets.append(Target(f"{workload}, against {name}", speedup, bound, TIMES))
    return list(measures.values())


def measure_generations(
    bench: Workbench, llama_server: Path | None, has_peft: bool, rounds: int, report: Report
) -> None:
    with ExitStack() as stack:
        contenders = start_contenders(bench, llama_server, has_peft, stack)
        report.add_table(TITLE, race(WORKLOADS, contenders, rounds, report))
