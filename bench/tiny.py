"""Variants of the tests' tiny model."""

import json
import random
import shutil
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from local_worker import ROOT
from shapes import QWEN_0_8B, Lora, RecurrentShape

TINY = ROOT / "tests/fixtures/llama"

TINY_QWEN = QWEN_0_8B | {
    "hidden_size": 48,
    "intermediate_size": 104,
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "num_attention_heads": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "vocab_size": 331,
    "max_position_embeddings": 256,
}


def edit_config(model: Path, **fields: int) -> None:
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | fields))


def make_recurrent_fixture(folder: Path) -> Path:
    """A Qwen3.5 with the tiny model's tokenizer, in a folder that is laid out like TINY."""
    shape = RecurrentShape(TINY_QWEN)
    shape.write_model(folder / "model")
    shape.write_adapter(folder / "adapters/a", Lora(0))
    shutil.copy(TINY / "model/tokenizer.json", folder / "model")
    return folder


def make_model(folder: Path, fixture: Path = TINY) -> Path:
    """The tiny model, with a long context."""
    model = shutil.copytree(fixture / "model", folder / "model")
    edit_config(model, max_position_embeddings=65536)
    return model


def widen_vocabulary(model: Path, size: int) -> None:
    """The new tokens are random words, so a grammar's masks cost what a real model's do."""
    generator = random.Random(0)
    old_size = json.loads((model / "config.json").read_text())["vocab_size"]
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]

    while len(words) < size:
        word = "".join(generator.choices(string.ascii_letters, k=generator.randint(2, 12)))
        words.setdefault(word, len(words))
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))

    tensors = {
        name: np.resize(tensor, (size, tensor.shape[1])) if len(tensor) == old_size else tensor
        for name, tensor in load_file(model / "model.safetensors").items()
    }
    save_file(tensors, model / "model.safetensors")
    edit_config(model, vocab_size=size)
