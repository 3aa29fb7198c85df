"""`--quantize int8` on the real model, against transformers and PEFT, live."""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from local_worker import DEMO_ADAPTERS, LocalWorker, chat_prompt, download_model
from polylora import logits_of, pb
from reference import oracle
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


def test_perplexity_on_pythons_reference_manual(folder, tokenizer):
    texts = sorted(set(topics.values()), key=len, reverse=True)[:PASSAGES]
    passages = np.array([tokenizer.encode(text).ids[: PASSAGE_TOKENS + 1] for text in texts])
    model = oracle.load(folder)
    theirs = [surprise(oracle.logits(model, each[:-1].tolist()), each[1:]) for each in passages]
    ours = []

    with LocalWorker(folder, "--quantize=int8", "--kv-tokens=8192") as worker:
        for position in range(PASSAGE_TOKENS):
            rows = [
                pb.Row(sequence_id=index, position=position, tokens=[token])
                for index, token in enumerate(passages[:, position])
            ]
            logits = logits_of(worker.step(rows, output="OUTPUT_LOGITS"))
            ours.append(surprise(logits, passages[:, position + 1]))

    int8, float32 = np.exp(np.mean(ours)), np.exp(np.mean(theirs))
    print(f"perplexity: {int8:.3f} against {float32:.3f}")
    assert abs(int8 / float32 - 1) < 0.01
