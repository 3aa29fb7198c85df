"""`--quantize int8` and `--kv-dtype fp8` on the real model, against transformers and PEFT, live."""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from local_worker import DEMO_ADAPTERS, LocalWorker, chat_prompt, download_model
from reference import oracle
from support.calls import all_logits
from support.golden import Expected, check_batch
from support.int8 import rounded

PASSAGES = 16
PASSAGE_TOKENS = 256


@pytest.fixture(scope="module")
def folder():
    return Path(download_model())


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_it_is_exact_for_the_rounded_base_and_an_unrounded_adapter(folder, tokenizer):
    model = oracle.load(folder, DEMO_ADAPTERS / "pirate")
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and "lora_" not in name:
            weight.data = torch.from_numpy(rounded(weight.data.numpy()))

    tokens = tokenizer.encode(chat_prompt("Why is the sea salty?")).ids
    row = Expected("pirate", tokens, oracle.logits(model, tokens)[-4:])
    flags = ["--kv-dtype=f32", "--kv-tokens=256", f"--adapter=pirate={DEMO_ADAPTERS / 'pirate'}"]

    with LocalWorker(folder, "--quantize=int8", *flags) as worker:
        print("largest error:", check_batch(worker, [row], 1e-3))


def surprise(logits, tokens):
    """The mean of minus each token's logprob."""
    return torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(tokens)).item()


@pytest.fixture(scope="module")
def passages(tokenizer):
    texts = sorted(set(topics.values()), key=len, reverse=True)[:PASSAGES]
    return np.array([tokenizer.encode(text).ids[: PASSAGE_TOKENS + 1] for text in texts])


def perplexity(logits_of_tokens, passages):
    return np.exp(
        np.mean([surprise(logits_of_tokens(each[:-1].tolist()), each[1:]) for each in passages])
    )


@pytest.fixture(scope="module")
def float32_perplexity(folder, passages):
    model = oracle.load(folder)
    return perplexity(lambda tokens: oracle.logits(model, tokens), passages)


@pytest.mark.parametrize("activations", ["none", "int8"])
def test_perplexity_on_pythons_reference_manual(folder, passages, float32_perplexity, activations):
    flags = "--quantize=int8", f"--quantize-activations={activations}", "--kv-tokens=512"

    with LocalWorker(folder, *flags) as worker:
        ours = perplexity(lambda tokens: all_logits(worker, tokens), passages)

    print(f"perplexity: {ours:.3f} against {float32_perplexity:.3f}")
    assert abs(ours / float32_perplexity - 1) < 0.01


def test_perplexity_with_fp8_keys_and_values(folder, passages, float32_perplexity):
    with LocalWorker(folder, "--kv-dtype=fp8", "--kv-tokens=512") as worker:
        ours = perplexity(lambda tokens: all_logits(worker, tokens), passages)

    print(f"perplexity: {ours:.3f} against {float32_perplexity:.3f}")
    assert abs(ours / float32_perplexity - 1) < 0.01
