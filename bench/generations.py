"""Whole generations, prompt included, against the peers."""

import time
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
INT8 = "1 stream, 8-bit weights"

# Each with how many times as fast as llama.cpp it must be.
WORKLOADS: dict[str, tuple[list[Lora | None], float]] = {
    "8 streams, 8 adapters": (DISTINCT, 4.5),
    "8 streams": ([None] * ROWS, 1.6),
    "1 stream, 1 adapter": (DISTINCT[:1], 1.4),
    INT8: ([None], 1),
}

CHECKED_TEXT = "The worker keeps one model in memory, and every row of a batch picks its own"
CHECKED_TOKENS = 10


class Polylora:
    def __init__(self, worker: LocalWorker) -> None:
        self.worker = worker

    def generate(self, prompts: list[list[int]], loras: list[Lora | None], count: int) -> None:
        def answer(tokens: list[int], lora: Lora | None) -> None:
            prompt = pb.Prompt(adapter=name_of(lora), max_tokens=count, ignore_eos=True)
            prompt.tokens.ids.extend(tokens)
            responses = list(self.worker.client.generate(prompt))
            if sum(len(response.tokens) for response in responses) != count:
                raise RuntimeError(f"polylora stopped early: {responses[-1].message}")

        with ThreadPoolExecutor(len(prompts)) as clients:
            list(clients.map(answer, prompts, loras))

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


def start_llama_cpp(
    bench: Workbench, program: Path, adapters: dict[Lora, Path], stack: ExitStack
) -> tuple[Peer, Peer]:
    """In f16 with the adapters, and in Q8_0."""
    plain, quantized = bench.folder / "f16.gguf", bench.folder / "q8_0.gguf"
    gguf_files.write_model(bench.model, bench.shape, "F16", plain)

    # The level that logs the build would slow a measurement.
    with llama_cpp.start_server(program, plain, {}, bench.threads, "--verbosity", "4") as server:
        llama_cpp.check_build(server.start_log, Path("/proc/cpuinfo").read_text())

    gguf_files.write_model(bench.model, bench.shape, "Q8_0", quantized)
    converted = {lora: folder.with_suffix(".gguf") for lora, folder in adapters.items()}
    for lora, path in converted.items():
        gguf_files.write_adapter(adapters[lora], bench.shape, path)

    return (
        stack.enter_context(llama_cpp.start_server(program, plain, converted, bench.threads)),
        stack.enter_context(llama_cpp.start_server(program, quantized, {}, bench.threads)),
    )


def start_contenders(
    bench: Workbench, llama_server: Path | None, has_peft: bool, stack: ExitStack
) -> dict[tuple[str, str], Generator]:
    """By workload and name. Every peer has been checked."""
    adapters = {lora: bench.adapter(lora) for lora in DISTINCT if lora}
    ours = Polylora(stack.enter_context(bench.start_worker(DISTINCT)))
    plain: dict[str, Generator] = {OURS: ours}
    int8: dict[str, Generator] = {
        OURS: Polylora(stack.enter_context(bench.start_worker([], "--quantize=int8")))
    }

    if llama_server is not None:
        plain[LLAMA], int8[LLAMA] = f16, q8 = start_llama_cpp(bench, llama_server, adapters, stack)
        ours.check(LLAMA, f16, [None, *DISTINCT], 0.1)
        ours.check(LLAMA, q8, [None], 0.5)
    if has_peft:
        from peers.peft_batches import PeftBatches

        plain[PEFT] = peft = PeftBatches(bench.model, adapters, bench.threads)
        ours.check(PEFT, peft, [None, *DISTINCT], 0.02)

    return {
        (workload, name): contender
        for workload in WORKLOADS
        for name, contender in (int8 if workload == INT8 else plain).items()
    }


def measure_generations(
    bench: Workbench, llama_server: Path | None, has_peft: bool, rounds: int, report: Report
) -> None:
    with ExitStack() as stack:
        contenders = start_contenders(bench, llama_server, has_peft, stack)
        measures = {key: Measure(": ".join(key), "tokens/s") for key in contenders}

        # The first round is short, and only warms them up.
        for turn, count in enumerate([2] + rounds * [ANSWER_TOKENS]):
            for (workload, name), contender in contenders.items():
                loras = WORKLOADS[workload][0]
                seeds = range(turn * ROWS, turn * ROWS + len(loras))
                prompts = [random_tokens(seed, PROMPT_TOKENS) for seed in seeds]

                start = time.perf_counter()
                contender.generate(prompts, loras, count)
                rate = len(loras) * count / (time.perf_counter() - start)
                measures[workload, name].samples += [rate] if turn > 0 else []

    report.add_table(TITLE, list(measures.values()))
    for (workload, name), measure in measures.items():
        if name == LLAMA:
            speedup = measures[workload, OURS].median / measure.median
            bound = WORKLOADS[workload][1]
            report.targets.append(Target(f"{workload}, against {name}", speedup, bound, TIMES))
