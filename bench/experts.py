"""A mixture of experts: steps against their floors, and whole generations against llama.cpp."""

from contextlib import ExitStack
from pathlib import Path

from generations import BASE, INTEGERS, LLAMA, OURS, Polylora, Workloads, race
from local_worker import download_model
from peers import Generator, gguf_files, llama_cpp
from report import Report, Target
from steps import BATCH_SHARE, ratio, share_target
from turns import Decode, Prefill, open_stream, take_turns
from workbench import DISTINCT, Workbench

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMALL_CACHE = "--kv-tokens=4096"

WORKLOADS: Workloads = {
    "8 streams of a mixture": (BASE, False, 2),
    "1 stream of a mixture": (BASE[:1], False, 1.3),
}


def measure_expert_steps(bench: Workbench, rounds: int, report: Report) -> None:
    with (
        open_stream(bench, DISTINCT, SMALL_CACHE) as stream,
        open_stream(bench, [], SMALL_CACHE, *INTEGERS) as integer_stream,
    ):
        base = Decode("8 rows", stream, BASE)
        mixed = Decode("8 rows, 8 expert adapters", stream, DISTINCT)
        integers: list[Decode | Prefill] = [
            Decode("1 row, integers", integer_stream, [None]),
            Decode("8 rows, integers", integer_stream, BASE),
        ]
        cases: list[Decode | Prefill] = [
            Decode("1 row", stream, [None]),
            Decode("1 row, 1 expert adapter", stream, DISTINCT[:1]),
            base,
            mixed,
            Prefill("Prefill of 512 tokens", stream, None),
            *integers,
        ]
        sticks = take_turns(bench, cases, rounds)

    # The floor is that of bf16.
    for case in integers:
        case.measure.floor_share = None

    measures = sticks.measures + [case.measure for case in cases]
    report.add_table("Granite 3.1 1B-A400M's shape, with random weights", measures)
    report.targets += [
        share_target(mixed, BATCH_SHARE),
        Target("8 expert adapters against 8 rows with none", ratio(base, mixed), 0.8),
    ]


def measure_expert_generations(
    bench: Workbench, llama_server: Path, rounds: int, report: Report
) -> None:
    path = bench.folder / "bf16.gguf"
    gguf_files.write_model(bench.model, bench.shape, "BF16", path)
    llama_cpp.check_program(llama_server, path, bench.threads)

    with ExitStack() as stack:
        ours = Polylora(stack.enter_context(bench.start_worker([], SMALL_CACHE)))
        peer = stack.enter_context(llama_cpp.start_server(llama_server, path, {}, bench.threads))
        ours.check(LLAMA, peer, [None], 0.5)

        servers: dict[str, Generator] = {OURS: ours, LLAMA: peer}
        contenders = {(work, name): servers[name] for work in WORKLOADS for name in servers}
        measures = race(WORKLOADS, contenders, rounds, report)
        report.add_table("Whole generations of Granite 3.1 1B-A400M", measures)


def measure_experts(
    small: Workbench, llama_server: Path | None, rounds: int, report: Report
) -> None:
    folder = small.folder / "experts"
    trained = Workbench(Path(download_model(MODEL)), folder, small.threads, small.device)

    # A floor assumes that rows take experts at random, and a trained router has favourites.
    trained.shape.write_model(folder / "model")
    untrained = Workbench(folder / "model", folder, small.threads, small.device)

    measure_expert_steps(untrained, rounds, report)
    if llama_server is not None:
        measure_expert_generations(trained, llama_server, rounds, report)
