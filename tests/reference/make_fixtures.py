"""Write tests/fixtures with transformers, PEFT and tokenizers: `./dev fixtures [MODEL...]`.

Each model has a folder with `model/`, `adapters/` and `golden.safetensors`. For the base model
and each adapter, the golden file has a row's tokens, the logits of its last few positions, and
a greedy continuation. Weights are random, and sizes avoid the kernels' tile sizes.
The name `heads` stands for the fixtures of make_heads.py.
"""

import random
import shutil
import sys

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from safetensors.numpy import save_file
from transformers import AutoConfig

from reference import oracle
from reference.catalogue import MODELS
from reference.make_heads import make_heads
from reference.random_models import make_tokenizer, perturb, randomize, seed_from
from support.golden import BASE, FIXTURES, GOLDEN_POSITIONS

LEAST_ROUTING_MARGIN = 0.05


@torch.no_grad()
def make_model(spec, folder):
    config = AutoConfig.for_model(**spec.config)
    model = oracle.auto_class(config).from_config(config)
    randomize(model)

    model.to(spec.dtype).save_pretrained(folder, max_shard_size=spec.shard_size)
    if spec.has_tokenizer:
        # Fewer tokens than the model has rows, as in Qwen.
        make_tokenizer(model.config.vocab_size - 5).save(str(folder / "tokenizer.json"), False)


@torch.no_grad()
def make_adapter(spec, model_folder, folder):
    base = oracle.load(model_folder)
    base.name_or_path = base.config.name_or_path = "fixture"
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **spec.config))

    if spec.trains_embedding:
        model.get_input_embeddings().weight.requires_grad = True
    perturb(model)

    model.to(spec.dtype).save_pretrained(str(folder), save_embedding_layers=spec.saves_embedding)
    (folder / "README.md").unlink()


def golden_tokens(model: torch.nn.Module, generator: random.Random, length: int) -> list[int]:
    """Draws again if two experts nearly tie, since 16-bit arithmetic could rightly take either."""
    vocab_size = model.config.get_text_config().vocab_size

    while True:
        tokens = [generator.randrange(vocab_size) for _ in range(length)]
        tokens[1] = 7  # A token that the adapters with trainable tokens change.
        if oracle.routing_margin(model, tokens, GOLDEN_POSITIONS) >= LEAST_ROUTING_MARGIN:
            return tokens


def golden_row(name, model_folder, adapter_folder, length):
    model = oracle.load(model_folder, adapter_folder)
    tokens = golden_tokens(model, random.Random(name), length)
    return {
        f"{name}.tokens": np.array(tokens, np.uint32),
        f"{name}.logits": oracle.logits(model, tokens)[-GOLDEN_POSITIONS:].copy(),
        f"{name}.greedy": np.array(oracle.greedy(model, tokens, 12), np.uint32),
    }


def make_fixture(name, spec):
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    seed_from(name)
    make_model(spec, folder / "model")
    golden = golden_row(BASE, folder / "model", None, 37)

    for index, (adapter, adapter_spec) in enumerate(spec.adapters.items()):
        adapter_folder = folder / "adapters" / adapter
        seed_from(name + adapter)
        make_adapter(adapter_spec, folder / "model", adapter_folder)
        length = GOLDEN_POSITIONS + 2 + (index * 23 + 14) % 61
        golden |= golden_row(adapter, folder / "model", adapter_folder, length)

    save_file(golden, folder / "golden.safetensors")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or [*MODELS, "heads"]:
        if chosen == "heads":
            make_heads()
        else:
            make_fixture(chosen, MODELS[chosen])
