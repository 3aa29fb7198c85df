"""Write tests/fixtures with transformers, PEFT and tokenizers: `./dev fixtures [MODEL...]`.

Each model has a folder with `model/`, `adapters/` and `golden.safetensors`. For the base model
and each adapter, the golden file has a row's tokens, the logits of its last few positions, and
a greedy continuation. Weights are random, and sizes avoid the kernels' tile sizes.
"""

import random
import shutil
import sys
import zlib

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM

from reference import oracle
from reference.catalogue import MODELS
from support.golden import BASE, FIXTURES, GOLDEN_POSITIONS

CORPUS = [
    "One model serves many adapters, and every row of a batch picks its own.",
    "The quick brown fox jumps over the lazy dog; it's the 12th time that they've met.",
    "naïve café, 日本語のテキスト, привет мир, 🙂🙂",
]


def make_tokenizer(vocab_size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def seed_from(name):
    torch.manual_seed(zlib.crc32(name.encode()))


@torch.no_grad()
def make_model(spec, folder):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**spec.config))
    norm_mean = 0 if spec.config["model_type"].startswith("gemma") else 1  # Gemma adds the 1.
    for name, parameter in model.named_parameters():
        # Far larger than the library's own start, so that attention is sharp and faults show.
        parameter.normal_(norm_mean if "norm" in name else 0, 0.2)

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
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(torch.randn_like(parameter) * 0.1)

    model.to(spec.dtype).save_pretrained(str(folder), save_embedding_layers=spec.saves_embedding)
    (folder / "README.md").unlink()


def golden_row(name, model_folder, adapter_folder, length):
    model = oracle.load(model_folder, adapter_folder)
    generator = random.Random(name)
    tokens = [generator.randrange(model.config.get_text_config().vocab_size) for _ in range(length)]
    tokens[1] = 7  # A token that the adapters with trainable tokens change.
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
    for chosen in sys.argv[1:] or MODELS:
        make_fixture(chosen, MODELS[chosen])
