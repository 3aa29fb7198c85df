"""Writes the benchmark's model and adapters in llama.cpp's format."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from shapes import MixtureShape, RecurrentShape, Shape


def architecture(shape: Shape) -> gguf.MODEL_ARCH:
    if isinstance(shape, RecurrentShape):
        return gguf.MODEL_ARCH.QWEN35
    return gguf.MODEL_ARCH.GRANITE_MOE if isinstance(shape, MixtureShape) else gguf.MODEL_ARCH.LLAMA


def gguf_tensor(shape: Shape, name: str, tensor: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """Except in Qwen, llama.cpp's RoPE pairs neighbours, so each head's rows are interleaved."""
    module, _, suffix = name.removeprefix("base_model.model.").partition(".lora_")
    names = gguf.get_tensor_name_map(architecture(shape), shape.layers)
    is_turned = "q_proj" in module or "k_proj" in module

    if is_turned and not suffix.startswith("A") and not isinstance(shape, RecurrentShape):
        half = shape.hidden // shape.config["num_attention_heads"] // 2
        tensor = tensor.reshape(-1, 2, half, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    factor = f".weight.lora_{suffix[0].lower()}" if suffix else ""
    return f"{names.get_name(module, ('.weight', '.bias'))}{factor}", tensor.astype(np.float32)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: gguf.GGUFWriter, model: Path, shape: Shape) -> None:
    tokenizer = json.loads((model / "tokenizer.json").read_text())["model"]
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["merges"]]
    tokens = sorted(tokenizer["vocab"], key=tokenizer["vocab"].get)
    tokens += [f"<{id_}>" for id_ in range(len(tokens), shape.vocabulary)]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(shape.config["bos_token_id"])
    writer.add_eos_token_id(shape.config["eos_token_id"])

    # These models answer random tokens with broken UTF-8, for which llama-server fails a request.
    # An unused token has no text. In this vocabulary "Ġ" is a space, and "Ċ" a newline.
    if isinstance(shape, MixtureShape | RecurrentShape):
        is_plain = (token.replace("Ġ", " ").replace("Ċ", "\n").isascii() for token in tokens)
        kinds = gguf.TokenType
        writer.add_token_types([kinds.NORMAL if plain else kinds.UNUSED for plain in is_plain])


def add_mixture(writer: gguf.GGUFWriter, shape: MixtureShape) -> None:
    writer.add_expert_count(shape.experts)
    writer.add_expert_used_count(shape.chosen)
    writer.add_attention_scale(shape.config["attention_multiplier"])
    writer.add_embedding_scale(shape.config["embedding_multiplier"])
    writer.add_residual_scale(shape.config["residual_multiplier"])
    writer.add_logit_scale(shape.config["logits_scaling"])


def add_recurrence(writer: gguf.GGUFWriter, shape: RecurrentShape) -> None:
    config = shape.config

    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(int(config["head_dim"] * config["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([11, 11, 10, 0])  # The pairs of each axis of an image.
    writer.add_full_attention_interval(config["full_attention_interval"])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(shape.linear_heads)
    writer.add_ssm_inner_size(shape.linear_width)


def qwen_tensor(name: str, tensor: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """llama.cpp's files have the rates of decay themselves, and norms with their one added."""
    if name.endswith("A_log"):
        return name, -np.exp(tensor.astype(np.float32))
    if name.endswith("norm.weight") and "linear_attn" not in name:
        return name, tensor.astype(np.float32) + 1
    return name.replace("dt_bias", "dt_proj.bias"), tensor.squeeze()


def read_tensors(model: Path, shape: Shape) -> Iterator[tuple[str, NDArray[Any]]]:
    """Granite has its experts' gates and ups in one tensor, and llama.cpp in two."""
    for name, tensor in load_file(model / "model.safetensors").items():
        if "input_linear" in name:
            for part, half in zip(("w1", "w3"), np.split(tensor, 2, axis=1), strict=True):
                yield name.replace("input_linear", f"experts.{part}"), half
        else:
            yield qwen_tensor(name, tensor) if isinstance(shape, RecurrentShape) else (name, tensor)


def write_model(
    model: Path, shape: Shape, kind: str, path: Path, tokenizer: Path | None = None
) -> None:
    """`kind` is "F16", "BF16", "Q8_0" or "Q4_0", which leaves 8 bits to the embedding."""
    config = shape.config
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture(shape)])

    writer.add_block_count(shape.layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, tokenizer or model, shape)
    if isinstance(shape, MixtureShape):
        add_mixture(writer, shape)
    if isinstance(shape, RecurrentShape):
        add_recurrence(writer, shape)

    for name, tensor in read_tensors(model, shape):
        encoding = gguf.GGMLQuantizationType["Q8_0" if kind == "Q4_0" and "embed" in name else kind]
        name, values = gguf_tensor(shape, name, tensor)

        # Vectors, routers and convolutions stay in float32.
        if values.ndim == 1 or "ffn_gate_inp" in name or "conv1d" in name:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, encoding), raw_dtype=encoding)
    finish(writer)


def write_adapter(adapter: Path, shape: Shape, path: Path) -> None:
    config = json.loads((adapter / "adapter_config.json").read_text())
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture(shape)])

    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, config["lora_alpha"])

    for name, tensor in load_file(adapter / "adapter_model.safetensors").items():
        name, values = gguf_tensor(shape, name, tensor)
        writer.add_tensor(name, values.astype(np.float16))
    finish(writer)
