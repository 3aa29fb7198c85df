"""The servers and libraries that answer whole prompts, behind one interface."""

from collections.abc import Iterator
from typing import Protocol

from shapes import Lora


class Generator(Protocol):
    def generate(self, prompts: list[list[int]], loras: list[Lora | None], count: int) -> None:
        """Answers all at once, greedily, and fails unless each answer has `count` tokens."""


class Peer(Generator, Protocol):
    def likeliest(self, prompt: list[int], lora: Lora | None, count: int) -> dict[int, float]:
        """The logprobs of the likeliest next tokens."""


class Conversant(Protocol):
    def stream(
        self, prompt: list[int], lora: Lora | None, schema: object, most: int, agent: int
    ) -> Iterator[list[int]]:
        """A greedy answer's tokens as they arrive. It may reuse the agent's last prompt."""
