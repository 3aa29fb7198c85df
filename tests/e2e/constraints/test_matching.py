"""A constraint forbids exactly what is invalid. The jsonschema package is the judge."""

import json
import lzma
import os
from collections import Counter
from random import Random

import pytest

from support.golden import SAMPLES, needs_samples
from support.matching import GEMMA, XML, Matcher, is_valid
from support.schemas import random_schema, random_value

SEEDS = range(int(os.environ.get("POLYLORA_SEEDS", "3")))
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": STRING}}


@pytest.fixture(scope="module")
def matcher():
    with Matcher() as started:
        yield started


def array_of(items, **keywords):
    return {"type": "array", "items": items} | keywords


def unique(items, **keywords):
    return array_of(items, uniqueItems=True, **keywords)


# Each has a schema, texts that can be written, and texts that cannot.
CASES = {
    "exponents": ({"type": "number", "minimum": 0}, ["3e-05", "0.0000001", "1E+2"], ["-1e-9"]),
    "escapes": (
        STRING | {"maxLength": 15},
        [r'"One\ntwo \"three\""', r'"C:\\Users"', r'"\ud83d\ude00\u003c"'],
        [r'"One\ntwo \"three\"!"', '"\t"', r'"\ud83d"', r'"\ude00"', r'"\x"'],
    ),
    "search": (STRING | {"pattern": r"\S"}, ['"Water the plants"', '" a "'], ['" "', '""']),
    "no properties": ({"type": "object", "properties": {}}, ['{"env": "prod"}', "{}"], ["[]"]),
    "any order": (
        PAIR | {"required": ["a"]},
        ['{"b": "", "a": 1}', '{"a": 1}'],
        ['{"b": ""}', '{"a": 1, "a": 1}', '{"a": 1, "c": 1}', '{"a": 1.0}', '{"a": 1,}'],
    ),
    "others": (
        PAIR | {"additionalProperties": {"type": "null"}},
        ['{"c": null, "a": 1, "ab": null}'],
        ['{"a": null}', r'{"\u0061": null}', '{"c": null, "c": null}', '{"c": 1}'],
    ),
    "nullable": (STRING | {"nullable": True}, ["null", '"a"'], ["1"]),
    "date": (
        STRING | {"format": "date", "maxLength": 20},
        ['"2024-02-29"'],
        ['"2023-02-31"', '"2023-02-29"'],
    ),
    "uri-reference": (
        STRING | {"format": "uri-reference"},
        ['""', '"../a:b?c#d"', '"//host/a"', '"urn:a:b"'],
        ['"://"', '"a b"', '"1a:b"'],
    ),
    "unique": (
        unique({"type": ["string", "number", "null"]}),
        ['["a", "ab", 1, 10, null]'],
        ['["a", "a"]', r'["é", "\u00e9"]', "[1, 1.0]", "[null, null]"],
    ),
    "few unique": (
        unique(STRING | {"pattern": "^[a-pé]$"}, minItems=2),
        ['["é", "a"]'],
        ['["a"]', '["a", "a"]'],
    ),
    "long token": (
        {"properties": {"a": {"enum": ["rangeInfo"]}}},
        ['{"a":"rangeInfo"}'] * 20,
        ['{"a":"range"}'],
    ),
    "overlapping oneOf": (
        PAIR | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        ['{"a": 1}', '{"b": ""}'],
        ["{}", '{"a": 1, "b": ""}'],
    ),
    "oneOf of numbers": ({"oneOf": [INTEGER, {"type": "number"}]}, ["1.5"], ["1", "1.0"]),
    "oneOf of arrays": (
        {"oneOf": [array_of(STRING), array_of({"type": ["string", "null"]})]},
        ['["a", null, "b"]'],
        ["[]", '["a"]'],
    ),
    "oneOf of maps": (
        {"oneOf": [{"type": "object"}, PAIR | {"additionalProperties": False}]},
        ['{"a": 1, "c": 2}', '{"a": ""}'],
        ["{}", '{"a": 1}'],
    ),
    "pattern and length": (
        STRING | {"pattern": "^(ab)+$", "minLength": 3, "maxLength": 5},
        ['"abab"'],
        ['"ab"', '"ababab"'],
    ),
    "allOf": (
        {"allOf": [PAIR, {"properties": {"a": {"minimum": 2}, "c": {}}, "required": ["c"]}]},
        ['{"c": [], "a": 2}'],
        ['{"c": [], "a": 1}', '{"a": 2}', '{"c": 1, "d": 1}'],
    ),
    "patternProperties": (
        {"patternProperties": {"^a": INTEGER, "b$": {"minimum": 5}}, "additionalProperties": False},
        ['{"a": 1, "ab": 5, "b": ""}'],
        ['{"ab": 4}', '{"ab": ""}', '{"c": 1}'],
    ),
    "dependencies": (
        PAIR | {"dependencies": {"a": ["b"], "b": {"properties": {"a": {"minimum": 1}}}}},
        ["{}", '{"b": ""}', '{"a": 1, "b": ""}'],
        ['{"a": 1}', '{"a": 0, "b": ""}'],
    ),
    "not": (STRING | {"not": {"enum": ["a", "ab"]}}, ['""', '"abc"'], ['"a"', '"ab"']),
    "if": (
        PAIR | {"if": {"properties": {"b": {"const": "x"}}}, "then": {"required": ["a"]}},
        ['{"b": "y"}', '{"b": "x", "a": 1}'],
        ['{"b": "x"}', "{}"],
    ),
    "contains": (
        array_of(INTEGER, contains={"minimum": 5}, maxItems=2),
        ["[1, 5]", "[5, 1]"],
        ["[]", "[1, 1]"],
    ),
    "draft 6": (
        {"$schema": "http://json-schema.org/draft-06/schema#", "if": True, "then": False}
        | {"items": {"$ref": "#/definitions/a", "minimum": 5}, "definitions": {"a": INTEGER}},
        ["[1]"],
        ['["a"]'],
    ),
    "draft 4": ({"minimum": 1, "exclusiveMinimum": True}, ["1.1"], ["1"]),
    "identifiers": (
        {
            "$id": "https://example.com/root.json",
            "prefixItems": [{"$ref": "part.json"}, {"$ref": "#mark"}, {"$ref": "#/$defs/a%20b"}],
            "$defs": {
                "part": {"$id": "https://example.com/part.json", "$ref": "#/$defs/own"}
                | {"$defs": {"own": INTEGER}},
                "own": {"$anchor": "mark"} | STRING,
                "a b": {"const": None},
            },
        },
        ['[1, "a", null]'],
        ['["a"]', "[1, 1]", '[1, "a", 1]'],
    ),
    "whitespace": (array_of(INTEGER), ["[" + " " * 12 + "1\n]"], ["[" + " " * 13 + "]", " []"]),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES.values(), ids=CASES)
def test_a_valid_text_can_be_written_and_an_invalid_one_cannot(matcher, schema, valid, invalid):
    reply = matcher.run(schema, valid + invalid, answers=10)

    assert reply.get("writable") == [True] * len(valid) + [False] * len(invalid), reply


def test_a_response_format_keeps_the_order_in_which_it_names_properties(matcher):
    schema = {"allOf": [{"properties": {"z": {}}}], "properties": {"b": {}, "a": {}}}
    texts = ['{"z":1,"b":1,"a":1}', '{"z":1,"a":1}', '{"a":1,"b":1}', '{"b":1,"z":1}']

    assert matcher.run(schema, texts, keeps_order=True)["writable"] == [True, True, False, False]


def test_a_lenient_schema_loses_only_what_cannot_be_enforced(matcher):
    members = {"a": STRING | {"pattern": r"(.)\1", "maxLength": 2}, "b": unique({})}
    texts = ['{"a": "xy", "b": [{}, 1]}', '{"a": "xyz"}', '{"b": ["a", "a"]}']
    reply = matcher.run({"properties": members}, texts, is_lenient=True, is_object=True)

    assert reply["writable"] == [True, False, False]


def test_arguments_can_be_written_in_tags_and_in_gemmas_notation(matcher):
    schema = {"properties": {"a": {"type": "boolean"}, "b": STRING | {"maxLength": 4}}}
    tagged = "<parameter=b>\n{}\n</parameter>\n<parameter=a>\n{}\n</parameter>\n"
    texts = [tagged.format(*pair) for pair in [('<"\n>', "True"), ("", "false"), ("12345", "true")]]
    quoted = ['{b:<|"|>"\\<|"|>,a:true}', '{b:<|"|>12345<|"|>}', '{"a":true}']

    assert matcher.run(schema, texts, 20, notation=XML)["writable"] == [True, True, False]
    assert matcher.run(schema, quoted, 20, notation=GEMMA)["writable"] == [True, False, False]


def test_a_long_answer_still_knows_its_first_keys(matcher):
    members = ", ".join(f'"k{index}": [{{"a": {index}}}]' for index in range(400))
    texts = [f'{{{members}, "{last}": 1}}' for last in ("k400", "k0")]

    assert matcher.run({"type": "object"}, texts)["writable"] == [True, False]


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_written_is_valid_and_no_mask_is_empty(matcher, seed):
    random, outcomes = Random(seed), Counter()

    for _ in range(150):
        schema = random_schema(random)
        reply = matcher.run(schema, answers=4, seed=seed, keeps_order=random.random() < 0.5)

        outcomes["refused"] += "refusal" in reply
        for text in reply["answers"]:
            assert is_valid(schema, text), f"{json.dumps(schema)} {text}"
            outcomes["valid"] += 1
    assert outcomes["refused"] < 45, outcomes
    assert outcomes["valid"] > 300, outcomes


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_valid_can_be_written(matcher, seed):
    random, outcomes = Random(seed), Counter()

    for _ in range(150):
        schema = random_schema(random, is_exact=True)
        values = [random_value(random) for _ in range(25)]
        texts = [json.dumps(value, ensure_ascii=random.random() < 0.3) for value in values]
        reply = matcher.run(schema, texts, seed=seed)

        if "allows no value" in reply.get("refusal", ""):
            reply["writable"] = [False] * len(texts)
        for text, is_writable in zip(texts, reply.get("writable", []), strict=False):
            assert is_writable == is_valid(schema, text), f"{json.dumps(schema)} {text}"
            outcomes[is_writable] += 1
    assert min(outcomes[True], outcomes[False]) > 500, outcomes


def read_samples(name):
    with lzma.open(SAMPLES / "schemas" / f"{name}.jsonl.xz") as lines:
        return [json.loads(line) for line in lines]


def opened(schema):
    """The same schema, saying that other properties are allowed wherever it was silent."""
    if isinstance(schema, list):
        return [opened(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {
        key: value if key in ("enum", "const") else opened(value) for key, value in schema.items()
    }
    if isinstance(schema.get("properties"), dict):
        copy["properties"] = {key: opened(value) for key, value in schema["properties"].items()}
        copy.setdefault("additionalProperties", True)
    return copy


@needs_samples
def test_real_schemas_are_accepted_and_followed_exactly(matcher):
    """`./dev test -n0 -s -k real_schemas` prints the table of docs/performance.md."""
    counts = Counter()

    for sample in read_samples("jsonschemabench"):
        texts = [json.dumps(test["data"], ensure_ascii=False) for test in sample["tests"]]
        reply = matcher.run(sample["schema"], texts)

        counts["schemas"] += 1
        counts["accepted"] += "refusal" not in reply
        for test, text, is_writable in zip(
            sample["tests"], texts, reply.get("writable", []), strict=False
        ):
            # Such an instance has a key that its schema says nothing of.
            if test["valid"] and not is_writable:
                if matcher.run(opened(sample["schema"]), [text]).get("writable") == [True]:
                    counts["unnamed"] += 1
                    continue
                print(f"{sample['name']} forbids a valid instance")
            counts[test["valid"]] += 1
            counts[test["valid"], "written"] += is_writable

    print(f"\nSchemas accepted: {counts['accepted']} of {counts['schemas']}")
    print(
        f"Valid instances that can be written: {counts[True, 'written']} of {counts[True]},",
        end=" ",
    )
    print(f"less {counts['unnamed']} that add unnamed keys")
    print(f"Invalid instances that can be written: {counts[False, 'written']} of {counts[False]}")
    assert counts["accepted"] >= 0.94 * counts["schemas"]
    assert counts[True, "written"] >= 0.998 * counts[True]
    assert counts[False, "written"] == 0


@needs_samples
def test_real_tools_are_accepted_and_get_valid_arguments(matcher):
    written = 0

    for tool in read_samples("github-mcp-tools"):
        reply = matcher.run(tool["inputSchema"], answers=2, most=300, is_object=True)

        assert "refusal" not in reply, (tool["name"], reply)
        assert all(is_valid(tool["inputSchema"], text) for text in reply["answers"])
        written += len(reply["answers"])
    assert written > 150
