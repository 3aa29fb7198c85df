"""Variants of the tests' tiny model."""

import json
import random
import shutil
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from local_worker import ROOT

TINY = ROOT / "tests/fixtures/llama"


def edit_config(model: Path, **fields: int) -> None:
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | fields))


def make_model(folder: Path) -> Path:
    """The tiny model, with a long context."""
    model = shutil.copytree(TINY / "model", folder / "model")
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
