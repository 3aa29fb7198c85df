"""The servers and libraries that answer whole prompts, behind one interface."""

from typing import Protocol

from shapes import Lora


class Generator(Protocol):
    def generate(self, prompts: list[list[int]], loras: list[Lora | None], count: int) -> None:
        """Answers all at once, greedily, and fails unless each answer has `count` tokens."""


class Peer(Generator, Protocol):
    def likeliest(self, prompt: list[int], lora: Lora | None, count: int) -> dict[int, float]:
        """The logprobs of the likeliest next tokens."""
