"""Reinforcement learning with PEFT as the trainer and a worker as the sampler.

Each round uploads the adapter, samples some answers from it, and takes one step of REINFORCE
towards those with more of the letter "e". It prints how far the sampler's logprobs are from the
trainer's: the nearer they are, the more the samples are really the policy's own.
"""

import argparse
import tempfile
from dataclasses import dataclass, field
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from local_worker import LocalWorker, chat_prompt, download_model
from polylora import Client, pb

NAME = "policy"
QUESTION = "Write one sentence about the sea."
SAMPLES = 8
ANSWER_TOKENS = 16


@dataclass
class Sample:
    """Its ids come from the worker, since tokenizing its text again can give others."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    text: str = ""


def upload(model: Any, worker: Client) -> str:
    """Gives the new version's fingerprint. Answers in progress keep the version before."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, save_embedding_layers=False)
        return str(worker.upload_adapter(NAME, folder, replace=True).system_fingerprint)


def draw_samples(worker: Client, prompt: list[int], version: str, seed: int) -> list[Sample]:
    samples = [Sample() for _ in range(SAMPLES)]
    prompts = [
        pb.Prompt(
            tokens=pb.TokenIds(ids=prompt),
            adapter=f"{NAME}@{version}",
            sampling=pb.Sampling(temperature=1, seed=seed * SAMPLES + index),
            max_tokens=ANSWER_TOKENS,
            logprobs=0,
        )
        for index in range(SAMPLES)
    ]

    for piece in worker.generate(*prompts):
        if piece.code != 0:
            raise RuntimeError(piece.message)
        sample = samples[piece.index]
        sample.tokens += piece.tokens
        sample.logprobs += [each.logprob for each in piece.logprobs]
        sample.text += piece.text
    return samples


def reward_of(sample: Sample) -> float:
    return sample.text.count("e") / ANSWER_TOKENS


def logprobs_of(model: Any, prompt: list[int], answer: list[int]) -> Any:
    inputs = torch.tensor([prompt + answer[:-1]])
    logits = model(inputs, use_cache=False, logits_to_keep=len(answer)).logits[0]
    return logits.log_softmax(-1)[range(len(answer)), answer]


def learn(model: Any, optimizer: Any, prompt: list[int], samples: list[Sample]) -> Any:
    """Takes one step. Gives each token's distance between the two sides' logprobs before it."""
    rewards = torch.tensor([reward_of(sample) for sample in samples])
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
    distances = []

    for sample, advantage in zip(samples, advantages, strict=True):
        logprobs = logprobs_of(model, prompt, sample.tokens)
        distances.append((logprobs.detach() - torch.tensor(sample.logprobs)).abs())
        (-advantage * logprobs.mean() / len(samples)).backward()

    optimizer.step()
    optimizer.zero_grad()
    return torch.cat(distances)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo-training", description=__doc__)
    parser.add_argument("--model", help="a folder; by default the demo's model")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--kv-dtype", default="f32")
    arguments = parser.parse_args()
    folder = arguments.model or download_model()

    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 2e-3)

    with LocalWorker(folder, f"--kv-dtype={arguments.kv_dtype}", "--kv-tokens=4096") as worker:
        prompt = worker.client.tokenize(chat_prompt(QUESTION))

        for number in range(arguments.rounds):
            version = upload(model, worker.client)
            samples = draw_samples(worker.client, prompt, version, number)
            distances = learn(model, optimizer, prompt, samples)
            reward = sum(map(reward_of, samples)) / len(samples)
            print(
                f"version {version}  reward {reward:.2f}  "
                f"logprobs within {distances.max():.1e} (mean {distances.mean():.1e})",
                flush=True,
            )


if __name__ == "__main__":
    main()
