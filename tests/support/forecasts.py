"""What the tests of client libraries ask of the real model."""

from typing import Literal

from pydantic import BaseModel

MODEL = "pirate"
QUESTION = "What is the weather in Oslo?"
ASKED = [{"role": "user", "content": QUESTION}]


class Forecast(BaseModel):
    city: Literal["Oslo", "Paris"]
    is_cold: bool


class Place(BaseModel):
    city: Literal["Oslo", "Paris"]
