"""Four bits on Llama-3.2-1B's shape: memory and one row's speed, beside bf16 and llama.cpp."""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from footprint import model_memory
from generations import INTEGERS, LLAMA, Polylora
from peers import Generator, gguf_files, llama_cpp
from report import TIMES, Measure, Report, Target
from shapes import LLAMA_1B, Shape
from turns import random_tokens
from workbench import ANSWER_TOKENS, MEGABYTE, Workbench

PROMPT_TOKENS = 4  # So that nearly all the time is decoding.
GROUP = 32
BF16, FOUR_BITS, SMALL_HEAD = "bf16", "4 bits", "4 bits, and --quantize int8 for the head"

QUANTIZATION = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": GROUP}}},
}


def as_compressed_tensors(blocks: NDArray[np.uint8]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Q4_0's block is an f16 scale, and 16 bytes that have codes i and i + 16."""
    blocks = blocks.reshape(len(blocks), -1, 2 + GROUP // 2)
    codes = np.concatenate([blocks[..., 2:] & 0xF, blocks[..., 2:] >> 4], axis=-1)
    pairs = (codes[..., 0::2] | codes[..., 1::2] << 4).reshape(len(blocks), -1)
    return pairs.view(np.int32), blocks[..., :2].copy().view(np.float16)[..., 0]


def write_four_bits(source: Path, folder: Path) -> None:
    """With the very weights of llama.cpp's Q4_0."""
    tensors = load_file(source / "model.safetensors")

    for name in [name for name in tensors if "_proj" in name]:
        blocks = gguf.quantize(tensors.pop(name).astype(np.float32), gguf.GGMLQuantizationType.Q4_0)
        tensors[f"{name}_packed"], tensors[f"{name}_scale"] = as_compressed_tensors(blocks)

    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(LLAMA_1B | {"quantization_config": QUANTIZATION})
    )


def start_peer(
    bench: Workbench, tokenizer: Path, program: Path, stack: ExitStack
) -> llama_cpp.LlamaServer:
    path = bench.folder / "q4_0.gguf"
    gguf_files.write_model(bench.model, bench.shape, "Q4_0", path, tokenizer)
    llama_cpp.check_program(program, path, bench.threads)
    return stack.enter_context(llama_cpp.start_server(program, path, {}, bench.threads))


def time_rows(contenders: dict[str, Generator], rounds: int) -> dict[str, Measure]:
    measures = {name: Measure(name, "tokens/s") for name in contenders}

    # The first round is short, and only warms them up.
    for turn, count in enumerate([2] + rounds * [ANSWER_TOKENS]):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender.generate([random_tokens(turn, PROMPT_TOKENS)], [None], count)
            measures[name].samples += [count / (time.perf_counter() - start)] if turn > 0 else []
    return measures


def measure_quantized(
    small: Workbench, llama_server: Path | None, rounds: int, report: Report
) -> None:
    folder = small.folder / "quantized"
    Shape(LLAMA_1B).write_model(folder / "plain")
    write_four_bits(folder / "plain", folder / "packed")
    (folder / "packed/tokenizer.json").symlink_to(small.model / "tokenizer.json")
    plain, packed = (
        Workbench(folder / name, folder, small.threads, small.device)
        for name in ("plain", "packed")
    )

    with ExitStack() as stack:

        def start(bench: Workbench, *flags: str) -> Polylora:
            return Polylora(stack.enter_context(bench.start_worker([], "--kv-tokens=256", *flags)))

        ours = start(packed, "--quantize=int8")
        contenders: dict[str, Generator] = {
            BF16: start(plain),
            FOUR_BITS: start(packed),
            SMALL_HEAD: ours,
            "The same, with integer products": start(packed, *INTEGERS),
        }
        if llama_server is not None:
            contenders[f"{LLAMA}, Q4_0"] = peer = start_peer(
                plain, small.model, llama_server, stack
            )
            ours.check(LLAMA, peer, [None], 0.5)
        measures = time_rows(contenders, rounds)

    (folder / "packed/tokenizer.json").unlink()
    memories = [
        Measure(f"Memory, {name}", "MB", [model_memory(bench)])
        for name, bench in ((BF16, plain), (FOUR_BITS, packed))
    ]
    report.add_table("One row of Llama-3.2-1B's shape", [*measures.values(), *memories])

    saved = (memories[0].median - memories[1].median) * MEGABYTE
    report.targets += [
        Target(
            "Memory of matrices in 4 bits, against bf16",
            1 - saved / (2 * plain.shape.body),
            0.35,
            is_ceiling=True,
        ),
        Target(
            "One row in 4 bits, against bf16",
            measures[FOUR_BITS].median / measures[BF16].median,
            1.5,
            TIMES,
        ),
    ]
