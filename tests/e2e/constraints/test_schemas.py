"""A finished answer is valid under its whole schema, or the schema is refused by name."""

import datetime
import enum
import json
import os
import re
import uuid
from collections import Counter
from decimal import Decimal
from random import Random
from typing import Annotated, Literal

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field, HttpUrl

from support.calls import wait_until
from support.matching import is_valid
from support.schemas import REPEATS, random_pattern, random_schema
from support.scripts import END, PLAIN, TEMPLATES, add_adapter, refusal, scripted, start_roomy
from support.web import events, fetch

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
SEEDS = range(int(os.environ.get("POLYLORA_SEEDS", "3")))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


@pytest.fixture(scope="module")
def wild(served):
    """A high temperature, with a lean towards closing what is open so that most answers finish."""
    closers = {served.client.tokenize(text, special_tokens=False)[0]: 9 for text in '"]},'}
    return {
        "temperature": 3,
        "n": 4,
        "max_tokens": 120,
        "logit_bias": closers | {END: 9},
        "seed": 1,
    }


def constrained(wild, **outputs):
    return wild | {"prompt": "Hi", "structured_outputs": outputs}


def finished(text):
    return [choice for choice in json.loads(text)["choices"] if choice["finish_reason"] != "length"]


def streamed_texts(worker, body):
    texts = [""] * body["n"]
    for chunk in events(worker, TEXT, body):
        for choice in chunk["choices"]:
            texts[choice["index"]] += choice["text"]
    return texts


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_schema_is_refused_or_met(served, wild, seed):
    random, outcomes = Random(seed), Counter()

    for _ in range(100):
        schema = random_schema(random)
        body = constrained(wild, json=schema)
        status, text = fetch(served, TEXT, body)

        if status != 200:
            assert re.match(
                r"'structured_outputs': '\S+' at #", json.loads(text)["error"]["message"]
            )
            outcomes["refused"] += 1
            continue
        for choice in finished(text):
            assert is_valid(schema, choice["text"]), (schema, choice)
            outcomes["valid"] += 1
        if random.random() < 0.2:
            assert streamed_texts(served, body) == [c["text"] for c in json.loads(text)["choices"]]

    print(outcomes)
    assert outcomes["valid"] > 120


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tool_without_strict_takes_any_schema_and_gives_an_object(served, wild, seed):
    random, calls = Random(seed), 0
    chat = wild | {"messages": [{"role": "user", "content": "Hi"}], "tool_choice": "required"}
    chat |= {"model": add_adapter(served, TEMPLATES["mistral_args"].replace("tools |", "1 |"))}

    for _ in range(40):
        schema = random_schema(random)
        schema = random.choice([schema, {"properties": {"a": schema}, "required": ["a"]}])
        tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
        status, text = fetch(served, CHAT, chat | {"tools": tools, "parallel_tool_calls": False})

        assert status == 200, (schema, text)
        for choice in finished(text):
            [call] = choice["message"]["tool_calls"]
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            calls += 1
    assert calls > 80


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_regular_expression_is_refused_or_matched(served, wild, seed):
    random, matches = Random(seed), 0

    for _ in range(60):
        pattern = random_pattern(random, REPEATS[2:-1])
        status, text = fetch(served, TEXT, constrained(wild, regex=pattern) | {"max_tokens": 12})

        assert status == 200 or ": the regular expression " in text, (pattern, text)
        for choice in finished(text) if status == 200 else []:
            assert re.fullmatch(pattern, choice["text"]), (pattern, choice)
            matches += 1
    assert matches > 50


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friend: Annotated["Cat | Dog", Field(discriminator="kind")] | None = None


class Owner(BaseModel):
    """Has a description."""

    name: str = Field(min_length=1, max_length=20, description="A name")
    login: str = Field(pattern=r"^[a-z_]+$", max_length=8)
    color: Color = Field(Color.RED, description="Beside a $ref")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=2)
    share: float = Field(gt=0, lt=1)
    place: tuple[int, bool]
    price: Decimal
    born: datetime.date | None
    key: uuid.UUID
    site: HttpUrl
    scores: dict[Literal["x", "y"], int]
    extra: dict[Annotated[str, Field(pattern="^a+$")], bool]


SAFE = 2**53 - 1
ZOD = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "id": {"type": "integer", "exclusiveMinimum": 0, "maximum": SAFE},
        "count": {"type": "integer", "minimum": -SAFE, "maximum": SAFE},
        "email": {
            "type": "string",
            "format": "email",
            "pattern": r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
            r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
        },
        "price": {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        "data": {"type": "string", "contentEncoding": "base64", "pattern": "^$|^(?:[a-z]{4})*$"},
        "file": {"type": "string", "pattern": r"^src/.*"},
        "flags": {
            "type": "object",
            "propertyNames": {"type": "string", "enum": ["a", "b"]},
            "additionalProperties": {"type": "boolean"},
            "required": ["a", "b"],
        },
        "tags": {
            "type": "object",
            "propertyNames": {"type": "string"},
            "additionalProperties": {"type": "null"},
        },
        "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}], "readOnly": True},
    },
    "required": ["id", "count", "email", "price", "data", "file", "flags", "tags", "next"],
    "additionalProperties": False,
}
ZOD_3 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$ref": "#/definitions/Pair",
    "definitions": {
        "Pair": {
            "type": "array",
            "minItems": 2,
            "maxItems": 2,
            "items": [{"type": ["string", "null"]}, {"$ref": "#/definitions/Pair/items/0"}],
        }
    },
}


@pytest.mark.parametrize(
    ("schema", "validator"),
    [
        (Owner.model_json_schema(), Draft202012Validator),
        (to_strict_json_schema(Owner), Draft202012Validator),
        (ZOD, Draft202012Validator),
        (ZOD_3, Draft7Validator),
    ],
    ids=["pydantic", "openai", "zod", "zod-3"],
)
def test_what_pydantic_and_zod_write_passes(served, wild, schema, validator):
    body = constrained(wild, json=schema) | {"max_tokens": 1500, "n": 6}
    body["logit_bias"] = body["logit_bias"] | {served.client.tokenize("@")[-1]: 9}
    status, text = fetch(served, TEXT, body)

    assert status == 200, text
    assert finished(text)
    for choice in finished(text):
        validator(schema).validate(json.loads(choice["text"]))


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"type": "string", "pattern": r"(a)\1"}, "pattern"),
        ({"type": "object", "required": ["a"], "additionalProperties": False}, "schema"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"contains": {}, "maxContains": 2}, "maxContains"),
        ({"not": {"uniqueItems": True}}, "not"),
        ({"allOf": [{}], "unevaluatedProperties": False}, "unevaluatedProperties"),
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#/properties/list/properties/a~1b"}, "$ref"),
        ({"type": "text"}, "type"),
        ({"type": "array", "minItems": 1000001}, "minItems"),
        ({"dependencies": {f"a{n}": [f"b{n}"] for n in range(13)}}, "dependencies"),
    ],
)
def test_a_refusal_names_the_keyword_and_its_place(served, schema, keyword):
    inner = {"type": "object", "properties": {"a/b": schema}, "required": ["a/b"]}
    outer = {"type": "object", "properties": {"list": inner}, "required": ["list"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "s", "schema": outer}}
    error = refusal(served, TEXT, {"prompt": "Hi", "response_format": wanted})

    assert (error["param"], error["code"]) == ("response_format", "unsupported_parameter")
    assert f"'{keyword}' at #/properties/list/properties/a~1b " in error["message"]


def answer_with(worker, schema, favourites):
    biases = {worker.client.tokenize(text)[-1]: 100 - 20 * n for n, text in enumerate(favourites)}
    body = {"prompt": "Hi", "temperature": 0, "max_tokens": 60, "logit_bias": biases}
    status, text = fetch(worker, TEXT, body | {"structured_outputs": {"json": schema}})
    assert status == 200, text
    return json.loads(text)["choices"][0]


def test_a_string_with_lengths_has_no_control_character_and_may_have_escapes(served):
    bounded = answer_with(served, {"type": "string", "maxLength": 3}, ["\t", "x"])
    assert json.loads(bounded["text"]) == "xxx"
    assert answer_with(served, {"type": "string", "maxLength": 2}, "\\x")["text"] == r'"\\\\"'


def test_whitespace_cannot_run_on(served):
    choice = answer_with(served, {"properties": {"a": {"const": 1}}, "required": ["a"]}, "\n")
    assert (choice["finish_reason"], json.loads(choice["text"])) == ("stop", {"a": 1})
    assert "\n" * 12 in choice["text"]


def test_the_values_that_a_model_says_are_not_changed(served):
    members = {
        "rate": {"type": "number", "minimum": 0},
        "note": {"type": "string", "maxLength": 5000},
        "task": {"type": "string", "pattern": r"\S"},
        "labels": {"type": "object", "properties": {}},
        "owner": {"type": "string", "nullable": True},
    }
    said = ["3e-05", r'"One\ntwo \"three\""', '"Water the plants"', '{"env": "prod"}', "null"]

    for schema, text in zip(members.values(), said, strict=True):
        body = {"prompt": "Hi", "structured_outputs": {"json": schema}} | scripted(
            served, PLAIN, text
        )
        [choice] = json.loads(fetch(served, TEXT, body)[1])["choices"]

        assert (choice["text"], choice["finish_reason"]) == (text, "stop")


def nested(depth, wrap):
    schema = {"type": "null"}
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def test_values_nest_without_a_limit_and_subschemas_of_one_value_do_not(served):
    lists = nested(500, lambda inner: {"type": "array", "items": inner})
    assert answer_with(served, lists, "]")["finish_reason"] == "stop"

    def joined(depth):
        return nested(depth, lambda inner: {"allOf": [inner]})

    assert answer_with(served, joined(125), "n")["text"] == "null"
    body = {"prompt": "Hi", "structured_outputs": {"json": joined(130)}}
    assert "128 levels" in refusal(served, TEXT, body)["message"]


def test_what_a_matcher_keeps_is_charged_to_its_request(tmp_path):
    """Each open bracket keeps a candidate for each of the 2,000 alternatives."""
    parts = [{"type": "array", "items": {"$ref": "#"}, "maxItems": 1 + n} for n in range(2000)]

    with start_roomy(tmp_path, "--request-memory=16") as worker:
        body = {"prompt": "Hi", "temperature": 0, "structured_outputs": {"json": {"anyOf": parts}}}
        body["logit_bias"] = {worker.client.tokenize("[")[-1]: 100}

        assert fetch(worker, TEXT, body | {"max_tokens": 10})[0] == 200
        status, text = fetch(worker, TEXT, body | {"max_tokens": 300})
        assert status in (400, 413, 429), text
        assert "16 MiB" in text or "out of memory" in text

        # The refusal is sent before the request's memory is given back.
        wait_until(lambda: fetch(worker, TEXT, body | {"max_tokens": 10})[0] == 200)
