"""Writes seeded adapters on experts, in each layout that trainers save."""

import json
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import save_file

from support.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from support.golden import FIXTURES

RANK = 3
ALPHA = 5
PARTS = "gate_proj", "up_proj", "down_proj"
NUMBERED = dict(zip(PARTS, ("w1", "w3", "w2"), strict=True))


@dataclass
class Mixture:
    """A fixture's experts, and the name that transformers 5 has for their block."""

    fixture: str
    block: str
    layers: tuple
    count: int
    hidden: int
    width: int = 16
    is_interleaved: bool = False

    @property
    def model(self):
        return FIXTURES / self.fixture / "model"


QWEN = Mixture("qwen3-moe", "mlp", (0, 2), 5, 48)
MIXTRAL = Mixture("mixtral", "mlp", (0, 1), 4, 48)
GRANITE = Mixture("granitemoe", "block_sparse_moe", (0, 1), 6, 32)  # Its gate_up_proj is square.
GPT_OSS = Mixture("gpt-oss", "mlp", (0, 1), 4, 32, 32, is_interleaved=True)  # Its down_proj is.


def random_matrices(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.15, shape).astype(np.float32)


def random_factors(mixture, parts=PARTS, *, fused=False, shared=False):
    """By layer and part: A as [experts, rank, inputs], and B as [experts, outputs, rank].

    With `fused` the gate and up have one A. With `shared` the factors that face the hidden state
    have one matrix for all experts.
    """
    factors = {}
    outer, inner = (1 if shared else mixture.count, mixture.hidden), (mixture.count, mixture.width)
    for layer in mixture.layers:
        for part in parts:
            number = PARTS.index(part)
            inputs, outputs = (inner, outer) if part == "down_proj" else (outer, inner)
            a_seed = [layer, 0 if fused and part == "up_proj" else number, 0]
            factors[layer, part] = (
                random_matrices(a_seed, inputs[0], RANK, inputs[1]),
                random_matrices([layer, number, 1], *outputs, RANK),
            )
    return factors


def pair(module, a, b):
    return {
        f"base_model.model.{module}.lora_A.weight": a,
        f"base_model.model.{module}.lora_B.weight": b,
    }


def fused_b(mixture, factors, layer):
    gate, up = (factors[layer, part][1] for part in PARTS[:2])
    joined = np.stack([gate, up], axis=2 if mixture.is_interleaved else 1)
    return joined.reshape(mixture.count, -1, RANK)


def as_parameters(mixture, factors, *, transposed=False, linear=False, grouped=()):
    """PEFT's `target_parameters`. `linear` gives the names of Granite in transformers 4.

    The parts in `grouped` have each expert's columns of B together, as Unsloth had them.
    """
    tensors, targets = {}, set()
    for layer, part in factors:
        if part == "up_proj":
            continue
        a, b = factors[layer, part]
        name, module = "experts.down_proj", "experts"
        if part == "gate_proj":
            b = fused_b(mixture, factors, layer)
            name = "experts.gate_up_proj"
            module += ".base_layer" * ((layer, "down_proj") in factors)
        if linear:
            module = "input_linear" if part == "gate_proj" else "output_linear"
            name = f"{module}.weight"
        if transposed:
            a, b = b.transpose(0, 2, 1), a.transpose(0, 2, 1)

        targets.add(f"{mixture.block}.{name}")
        tensors |= pair(
            f"model.layers.{layer}.{mixture.block}.{module}",
            a.reshape(-1, a.shape[-1]),
            b.transpose((1, 0, 2) if part in grouped else (1, 2, 0)).reshape(b.shape[1], -1),
        )
    version = "0.18.1" if transposed else "0.22.0"
    return tensors, {
        "target_modules": [],
        "target_parameters": sorted(targets),
        "peft_version": version,
    }


def by_expert(mixture, factors, experts=None):
    """As PEFT saves them under transformers 4, and as Tinker exports them."""
    block, names = mixture.block, {part: part for part in PARTS}
    if mixture is MIXTRAL:
        block, names = "block_sparse_moe", NUMBERED

    tensors = {}
    for (layer, part), (a, b) in factors.items():
        for expert in experts or range(mixture.count):
            module = f"model.layers.{layer}.{block}.experts.{expert}.{names[part]}"
            tensors |= pair(module, a[expert], b[expert])
    return tensors, {
        "target_modules": sorted({names[part] for _, part in factors}),
        "layers_to_transform": list(mixture.layers),
    }


def listed(mixture, factors):
    """As PEFT saves them for Unsloth's 4-bit gpt-oss, whose experts are lists of linear layers."""
    tensors = {}
    for layer in mixture.layers:
        gate_up = factors[layer, "gate_proj"][0], fused_b(mixture, factors, layer)
        for name, (a, b) in ("gate_up_projs", gate_up), ("down_projs", factors[layer, "down_proj"]):
            for expert in range(mixture.count):
                module = f"model.layers.{layer}.mlp.experts.{name}.{expert}"
                tensors |= pair(module, a[expert], b[expert])
    return tensors, {"target_modules": r".*_projs\.\d+"}


def stacked(mixture, factors):
    """Tinker's raw form."""
    tensors = {}
    for (layer, part), (a, b) in factors.items():
        tensors |= pair(f"model.layers.{layer}.{mixture.block}.experts.{NUMBERED[part]}", a, b)
    return tensors, {"target_modules": sorted({NUMBERED[part] for _, part in factors})}


def write_adapter(folder, tensors, config, **fields):
    folder.mkdir(parents=True)
    save_file({k: np.ascontiguousarray(v) for k, v in tensors.items()}, folder / ADAPTER_WEIGHTS)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA} | config | fields
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config))
    return folder
