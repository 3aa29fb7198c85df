"""A model's sizes, the least that a step of it can cost, and files of random weights."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

RANK = 16

LLAMA_1B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

QWEN_0_8B = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "full_attention_interval": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "vocab_size": 248320,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e7,
    "partial_rotary_factor": 0.25,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

Factors = dict[str, tuple[tuple[int, int], tuple[int, int]]]


@dataclass(frozen=True)
class Lora:
    """An adapter on all projections, or on attention and the experts of a mixture."""

    seed: int
    rank: int = RANK
    dtype: Any = ml_dtypes.bfloat16

    @property
    def name(self) -> str:
        return f"{np.dtype(self.dtype).name}-r{self.rank}-{self.seed}"


@dataclass(frozen=True)
class Cost:
    bytes_read: float
    operations: float

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.bytes_read + other.bytes_read, self.operations + other.operations)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.bytes_read - other.bytes_read, self.operations - other.operations)

    def floor(self, bandwidth: float, peak: float) -> float:
        return max(self.bytes_read / bandwidth, self.operations / peak)


class Shape:
    """Of a Llama whose head is its embedding, with a 16-bit KV cache."""

    factor_size = 0.03  # The standard deviation of an adapter's values.
    norm_weight = 1  # With this, a norm scales by one.

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.layers: int = config["num_hidden_layers"]
        self.hidden: int = config["hidden_size"]
        self.vocabulary: int = config["vocab_size"]
        self.kv: int = self.hidden // config["num_attention_heads"] * config["num_key_value_heads"]

        hidden = self.hidden
        self.projections: dict[str, tuple[int, int]] = {
            "self_attn.q_proj": (hidden, hidden),
            "self_attn.k_proj": (self.kv, hidden),
            "self_attn.v_proj": (self.kv, hidden),
            "self_attn.o_proj": (hidden, hidden),
            **self.mlp_projections(config["intermediate_size"]),
        }
        self.body = self.layers * sum(rows * columns for rows, columns in self.projections.values())
        self.weights = self.body + self.vocabulary * hidden
        self.kv_token_bytes = self.layers * self.kv * 2 * 2

    def mlp_projections(self, inner: int) -> dict[str, tuple[int, int]]:
        return {
            "mlp.gate_proj": (inner, self.hidden),
            "mlp.up_proj": (inner, self.hidden),
            "mlp.down_proj": (self.hidden, inner),
        }

    def lora_weights(self, lora: Lora) -> int:
        return self.layers * lora.rank * sum(map(sum, self.projections.values()))

    def lora_bytes(self, lora: Lora) -> int:
        return self.lora_weights(lora) * int(np.dtype(lora.dtype).itemsize)

    def cost(self, rows: list[Lora | None], cached: int, new: int, weight_bytes: float = 2) -> Cost:
        """Of a step in which each row adds `new` tokens to `cached`, and gets one row of logits."""
        loras = [lora for lora in rows if lora is not None]
        keys_seen = new * cached + new * (new + 1) // 2
        multiplies = new * self.body + self.vocabulary * self.hidden
        multiplies += self.layers * keys_seen * self.hidden * 2

        return Cost(
            self.weights * weight_bytes
            + sum(map(self.lora_bytes, set(loras)))
            + len(rows) * cached * self.kv_token_bytes,
            2 * (len(rows) * multiplies + new * sum(map(self.lora_weights, loras))),
        )

    def layer_projections(self, layer: int) -> dict[str, tuple[int, int]]:
        return self.projections

    def factor_shapes(self, layer: int, rank: int) -> Factors:
        """The shapes of A and B, by the name of their module in a layer."""
        return {
            module: ((rank, inputs), (outputs, rank))
            for module, (outputs, inputs) in self.layer_projections(layer).items()
        }

    def adapter_targets(self) -> dict[str, Any]:
        modules = [name for layer in range(self.layers) for name in self.layer_projections(layer)]
        return {"target_modules": sorted({module.split(".")[1] for module in modules})}

    def weight_shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        """The shapes of a layer's matrices."""
        return dict(self.layer_projections(layer))

    def small_tensors(self, layer: int) -> dict[str, NDArray[Any]]:
        """The rest of a layer's tensors."""
        norm = np.full(self.hidden, self.norm_weight)
        return {"input_layernorm.weight": norm, "post_attention_layernorm.weight": norm}

    def write_adapter(self, folder: Path, lora: Lora) -> None:
        generator = np.random.default_rng(lora.seed)
        tensors = {}

        for layer in range(self.layers):
            for module, shapes in self.factor_shapes(layer, lora.rank).items():
                for factor, shape in zip("AB", shapes, strict=True):
                    name = f"base_model.model.model.layers.{layer}.{module}.lora_{factor}.weight"
                    tensors[name] = generator.normal(0, self.factor_size, shape).astype(lora.dtype)

        folder.mkdir(parents=True)
        save_file(tensors, folder / "adapter_model.safetensors")
        fields = {"peft_type": "LORA", "r": lora.rank, "lora_alpha": 2 * lora.rank}
        (folder / "adapter_config.json").write_text(json.dumps(fields | self.adapter_targets()))

    def write_model(self, folder: Path) -> None:
        noise = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(ml_dtypes.bfloat16)
        tensors = {
            "model.embed_tokens.weight": np.resize(noise, (self.vocabulary, self.hidden)),
            "model.norm.weight": np.full(self.hidden, self.norm_weight, ml_dtypes.bfloat16),
        }

        for layer in range(self.layers):
            for name, tensor in self.small_tensors(layer).items():
                tensors[f"model.layers.{layer}.{name}"] = tensor.astype(ml_dtypes.bfloat16)
            for module, shape in self.weight_shapes(layer).items():
                shifted = noise[len(tensors) :]
                tensors[f"model.layers.{layer}.{module}.weight"] = np.resize(shifted, shape)

        folder.mkdir(parents=True)
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(self.config))


class MixtureShape(Shape):
    """Of a Granite with experts. The inherited sizes leave out the routers and the experts."""

    # Larger factors would drown the tokens, and rows would then take the same experts.
    factor_size = 0.01

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.experts: int = config["num_local_experts"]
        self.chosen: int = config["num_experts_per_tok"]

        # One expert's gate and up, which share an A, and its down.
        inner = config["intermediate_size"]
        self.gate_up, self.down = (2 * inner, self.hidden), (self.hidden, inner)

    def mlp_projections(self, inner: int) -> dict[str, tuple[int, int]]:
        return {}

    def experts_read(self, tokens: int) -> float:
        """The mean number that a layer uses, if each token takes its experts at random."""
        return self.experts * (1 - (1 - self.chosen / self.experts) ** tokens)

    def cost(self, rows: list[Lora | None], cached: int, new: int, weight_bytes: float = 2) -> Cost:
        tokens = len(rows) * new
        router = self.experts * self.hidden
        expert = math.prod(self.gate_up) + math.prod(self.down)
        read = 2 * router + self.experts_read(tokens) * expert * weight_bytes
        multiplies = tokens * (router + self.chosen * expert)

        for lora, count in Counter(filter(None, rows)).items():
            factors = lora.rank * sum(self.gate_up + self.down)
            read += self.experts_read(count * new) * factors * np.dtype(lora.dtype).itemsize
            multiplies += count * new * self.chosen * factors

        mixture = Cost(self.layers * read, 2 * self.layers * multiplies)
        return super().cost(rows, cached, new, weight_bytes) + mixture

    def factor_shapes(self, layer: int, rank: int) -> Factors:
        """PEFT wraps the experts once for each parameter, so the first is in `base_layer`."""
        ranks = self.experts * rank
        stacks = {"experts.base_layer": self.gate_up, "experts": self.down}
        return super().factor_shapes(layer, rank) | {
            f"block_sparse_moe.{module}": ((ranks, inputs), (outputs, ranks))
            for module, (outputs, inputs) in stacks.items()
        }

    def adapter_targets(self) -> dict[str, Any]:
        parameters = ["experts.gate_up_proj", "experts.down_proj"]
        return super().adapter_targets() | {"target_parameters": parameters}

    def weight_shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        return super().weight_shapes(layer) | {
            "block_sparse_moe.router.layer": (self.experts, self.hidden),
            "block_sparse_moe.input_linear": (self.experts, *self.gate_up),
            "block_sparse_moe.output_linear": (self.experts, *self.down),
        }


class RecurrentShape(Shape):
    """Of a Qwen3.5 whose linear heads are all alike. It writes files, and has no floors."""

    norm_weight = 0

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.linear_heads: int = config["linear_num_value_heads"]
        self.linear_width: int = self.linear_heads * config["linear_value_head_dim"]

    def cost(self, rows: list[Lora | None], cached: int, new: int, weight_bytes: float = 2) -> Cost:
        raise NotImplementedError("the inherited sizes are a Llama's")

    def is_linear(self, layer: int) -> bool:
        return bool((layer + 1) % self.config["full_attention_interval"])

    def layer_projections(self, layer: int) -> dict[str, tuple[int, int]]:
        config, hidden = self.config, self.hidden
        mlp = self.mlp_projections(config["intermediate_size"])
        if self.is_linear(layer):
            return mlp | {
                "linear_attn.in_proj_qkv": (3 * self.linear_width, hidden),
                "linear_attn.in_proj_z": (self.linear_width, hidden),
                "linear_attn.in_proj_a": (self.linear_heads, hidden),
                "linear_attn.in_proj_b": (self.linear_heads, hidden),
                "linear_attn.out_proj": (hidden, self.linear_width),
            }

        queries = config["num_attention_heads"] * config["head_dim"]
        keys = config["num_key_value_heads"] * config["head_dim"]
        return mlp | {
            "self_attn.q_proj": (2 * queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, queries),
        }

    def small_tensors(self, layer: int) -> dict[str, NDArray[Any]]:
        norms = super().small_tensors(layer)
        if not self.is_linear(layer):
            norm = np.zeros(self.config["head_dim"])
            return norms | {"self_attn.q_norm.weight": norm, "self_attn.k_norm.weight": norm}

        # Some heads forget within a token or two, and others remember for hundreds.
        generator = np.random.default_rng(layer)
        taps = (3 * self.linear_width, 1, self.config["linear_conv_kernel_dim"])
        return norms | {
            "linear_attn.conv1d.weight": generator.normal(0, 0.5, taps),
            "linear_attn.A_log": generator.uniform(0, 2.5, self.linear_heads),
            "linear_attn.dt_bias": generator.uniform(-7, -2, self.linear_heads),
            "linear_attn.norm.weight": np.ones(self.config["linear_value_head_dim"]),
        }


def shape_of(config: dict[str, Any]) -> Shape:
    if "linear_num_value_heads" in config:
        return RecurrentShape(config)
    return MixtureShape(config) if "num_local_experts" in config else Shape(config)
