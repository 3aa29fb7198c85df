"""Adapters for the fixture qwen3_5 in Tinker's spelling, where `in_proj_qkv` has three parts."""

import numpy as np

from support.expert_layouts import RANK, pair, random_matrices

HIDDEN = 32
RECURRENT_LAYERS = 0, 2
PART_ROWS = {"q": slice(0, 64), "k": slice(64, 128), "v": slice(128, 192)}


def factors(name: str, outputs: int, inputs: int, rank: int = RANK) -> list[np.ndarray]:
    """A and B, which depend only on their arguments."""
    seed = list(name.encode())
    return [random_matrices(seed, rank, inputs), random_matrices(seed[::-1], outputs, rank)]


def split_tensors(parts: str = "qkv", rank: int = RANK) -> dict[str, np.ndarray]:
    tensors = {}
    for layer in RECURRENT_LAYERS:
        for part in parts:
            name = f"model.layers.{layer}.linear_attn.in_proj_{part}"
            rows = PART_ROWS[part]
            tensors |= pair(name, *factors(name, rows.stop - rows.start, HIDDEN, rank))
    return tensors
