"""The steps that are timed, and their targets."""

import statistics
from pathlib import Path

import numpy as np

from generations import BASE, INTEGERS
from report import TIMES, Measure, Report, Target
from shapes import LLAMA_1B, Lora, Shape
from turns import Decode, Prefill, Yardsticks, open_stream, take_turns
from workbench import DISTINCT, ROWS, Workbench

INT8_BYTES = 34 / 32  # A weight, and its share of a scale.
SEQUENTIAL = "EXECUTION_SEQUENTIAL"

ONE_ROW_SHARE = 0.75
BATCH_SHARE = 0.65
LARGE_BATCH_SHARE = 0.6
PREFILL_SHARE = 0.85


def share_target(case: Decode | Prefill, bound: float) -> Target:
    return Target(f"{case.measure.name}, share of the floor", case.measure.floor_share or 0, bound)


def ratio(first: Decode | Prefill, second: Decode | Prefill) -> float:
    return first.measure.ratio_to(second.measure)


def integer_gain(device: str) -> float:
    """How many times as fast as bf16 the integer products must be."""
    has_vnni = "_vnni" in Path("/proc/cpuinfo").read_text()
    return 2 if has_vnni and device != "cpu:avx2" else 1.4


def check_answers(mixed: Decode, alike: list[Decode], base: Decode) -> None:
    """Their first rows have the same prompts and adapters, so they must give the same tokens."""
    for case in [mixed, *alike, base]:
        case.step()
    for case in alike:
        count = min(len(case.rows), ROWS)
        if any(a[:count] != b[:count] for a, b in zip(case.answers, mixed.answers, strict=True)):
            raise RuntimeError(f"'{case.measure.name}' answers unlike '{mixed.measure.name}'")
    if base.answers == mixed.answers:
        raise RuntimeError("the adapters change no answer")


def measure_steps(bench: Workbench, rounds: int, report: Report) -> None:
    many: list[Lora | None] = [Lora(seed) for seed in range(32)]
    ranks: list[Lora | None] = [Lora(seed, 8 << seed % 4) for seed in range(ROWS)]
    wide: list[Lora | None] = [Lora(seed, dtype=np.float32) for seed in range(ROWS)]
    crowd = 8 * bench.threads

    with (
        open_stream(bench, many + ranks + wide) as stream,
        open_stream(bench, DISTINCT, "--quantize=int8") as int8_stream,
        open_stream(bench, DISTINCT, *INTEGERS) as integer_stream,
        open_stream(bench, DISTINCT, f"--threads={crowd}") as crowded_stream,
    ):
        one = Decode("1 row", stream, [None])
        adapted = Decode("1 row, 1 adapter", stream, DISTINCT[:1])
        base = Decode("8 rows", stream, BASE)
        mixed = Decode("8 rows, 8 adapters", stream, DISTINCT)
        apart = Decode("8 rows, a pass for each adapter", stream, DISTINCT, execution=SEQUENTIAL)
        crowded = Decode(f"8 rows, 8 adapters, --threads {crowd}", crowded_stream, DISTINCT)
        sixteen = Decode("16 rows, 16 adapters", stream, many[:16])
        thirty_two = Decode("32 rows, 32 adapters", stream, many)
        int8 = Decode("1 row, int8", int8_stream, [None], weight_bytes=INT8_BYTES)
        prefill = Prefill("Prefill of 512 tokens", stream, None)
        integers = Decode("8 rows, integers", integer_stream, BASE)
        integer_prefill = Prefill("Prefill of 512 tokens, integers", integer_stream, None)
        cases: list[Decode | Prefill] = [
            *(one, int8, adapted, base, mixed, crowded, apart, sixteen, thirty_two),
            Decode("8 rows, 8 adapters of rank 8 to 64", stream, ranks),
            Decode("8 rows, 8 adapters in f32", stream, wide),
            Decode("8 rows, 8 adapters, int8", int8_stream, DISTINCT, weight_bytes=INT8_BYTES),
            prefill,
            Prefill("Prefill of 512 tokens, 1 adapter", stream, DISTINCT[0]),
            Prefill("Prefill of 512 tokens, int8", int8_stream, None),
            Decode("1 row, integers", integer_stream, [None]),
            integers,
            Decode("8 rows, 8 adapters, integers", integer_stream, DISTINCT),
            integer_prefill,
        ]

        alike = [adapted, apart, crowded, sixteen, thirty_two]
        check_answers(mixed, alike, base)
        sticks = take_turns(bench, cases, rounds)
        check_answers(mixed, alike, base)

    # The floor is that of float32 arithmetic.
    for case in cases:
        if case.stream is integer_stream:
            case.measure.floor_share = None

    gain = integer_gain(bench.device)
    report.add_table("Steps", sticks.measures + [case.measure for case in cases])
    report.targets += [
        share_target(one, ONE_ROW_SHARE),
        share_target(adapted, ONE_ROW_SHARE),
        share_target(mixed, BATCH_SHARE),
        share_target(sixteen, LARGE_BATCH_SHARE),
        share_target(thirty_two, LARGE_BATCH_SHARE),
        share_target(prefill, PREFILL_SHARE),
        Target("8 adapters against 8 rows with none", ratio(base, mixed), 0.85),
        Target("8 adapters against a pass for each", ratio(apart, mixed), 2.5, TIMES),
        Target("Time of 16 rows against 8", ratio(sixteen, mixed), 2, TIMES, is_ceiling=True),
        Target("Time of 32 rows against 16", ratio(thirty_two, sixteen), 2, TIMES, is_ceiling=True),
        Target(f"--threads {crowd} against {bench.threads}", ratio(mixed, crowded), 0.9),
        Target("1 row, int8 against bf16", ratio(one, int8), 1.4, TIMES),
        Target("8 rows, integers against bf16", ratio(base, integers), gain, TIMES),
        Target("Prefill, integers against bf16", ratio(prefill, integer_prefill), gain, TIMES),
    ]


def attention(bench: Workbench, long: Decode, short: Decode, sticks: Yardsticks) -> Measure:
    """What the longer context adds to a step, round by round."""
    pairs = zip(long.measure.samples, short.measure.samples, strict=True)
    extra = [first - second for first, second in pairs]
    share = sticks.floor(long.cost(bench) - short.cost(bench)) / statistics.median(extra)
    return Measure(f"Attention of {long.measure.name}", "ms", extra, share)


def measure_contexts(bench: Workbench, rounds: int, report: Report) -> None:
    with (
        open_stream(bench, DISTINCT) as stream,
        open_stream(bench, DISTINCT, "--kv-dtype=fp8") as fp8_stream,
    ):
        one, eight = (
            [Decode(f"{name}, context {n:,}", stream, rows, n) for n in (64, 640, 4096)]
            for name, rows in (("1 row", DISTINCT[:1]), ("8 rows", DISTINCT))
        )
        fp8 = Decode("8 rows, context 4,096, FP8 keys and values", fp8_stream, DISTINCT, 4096)
        sticks = take_turns(bench, [*one, *eight, fp8], rounds)

    fp8.measure.floor_share = None  # The floor is that of 16-bit keys and values.

    # At 640, one row's attention is too small a difference to measure.
    pairs = [(one[2], one[0]), (eight[1], eight[0]), (eight[2], eight[0])]
    extras = [attention(bench, long, short, sticks) for long, short in pairs]
    steps = [case.measure for case in [*one, *eight, fp8]]
    report.add_table("Long contexts, an adapter for each row", sticks.measures + steps + extras)

    for extra, bound in zip(extras, (ONE_ROW_SHARE, BATCH_SHARE, BATCH_SHARE), strict=True):
        report.targets.append(Target(f"{extra.name}, of its floor", extra.floor_share or 0, bound))
    growth = ratio(eight[2], eight[1])
    report.targets.append(Target("Time at 4,096 against 640", growth, 6.4, TIMES, is_ceiling=True))


def measure_large(small: Workbench, rounds: int, report: Report) -> None:
    folder = small.folder / "large"
    Shape(LLAMA_1B).write_model(folder / "model")
    bench = Workbench(folder / "model", folder, small.threads, small.device)

    with open_stream(bench, DISTINCT, "--kv-tokens=4096") as stream:
        cases: list[Decode | Prefill] = [
            Decode("1 row", stream, [None]),
            Decode("8 rows", stream, BASE),
            Decode("8 rows, 8 adapters", stream, DISTINCT),
            Prefill("Prefill of 512 tokens", stream, None),
        ]
        sticks = take_turns(bench, cases, rounds)

    measures = sticks.measures + [case.measure for case in cases]
    report.add_table("Llama-3.2-1B's shape, with random weights", measures)
