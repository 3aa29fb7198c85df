"""The tools of /v1/responses that are no plain functions, in requests like Codex CLI's."""

import json
import re

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from support.prompting import RESPONSES, in_order, post, says
from support.scripts import TEMPLATES, add_adapter, refusal, scripted, start_roomy
from support.web import fetch

EVENT = TypeAdapter(ResponseStreamEvent)
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
WAIT = {"type": "function", "name": "wait", "strict": False, "parameters": SCHEMA}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin" /.+/'}
PATCH = {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": GRAMMAR}
TOOLS = [
    WAIT,
    PATCH,
    {"type": "namespace", "name": "agents", "description": "Helpers.", "tools": [WAIT, PATCH]},
    {"type": "namespace", "name": "mcp__docs__", "description": "", "tools": [WAIT]},
    {"type": "web_search", "external_web_access": False},
]
REQUEST = {
    "instructions": "Be brief.",
    "input": [
        {"type": "message", **says(role, [{"type": "input_text", "text": text}])}
        for role, text in [("developer", "Ask first."), ("user", "In /home."), ("user", "Fix it.")]
    ],
    "tools": TOOLS,
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "a",
    "client_metadata": {"x-codex-installation-id": "a"},
}

# The template shows what it would have written in its error.
TELLING = "{% set text %}" + TEMPLATES["hermes"] + "{% endset %}{{ raise_exception(text[-900:]) }}"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def stream(worker, body):
    status, text = fetch(worker, RESPONSES, body | {"stream": True})
    assert status == 200, text
    return [
        EVENT.validate_json(data, strict=True) for data in re.findall("^data: (.*)", text, re.M)
    ]


def shown(worker, **fields):
    body = REQUEST | fields | {"model": add_adapter(worker, TELLING)}
    return refusal(worker, RESPONSES, body)["message"]


def opening(name):
    return f'<tool_call>\n{{"name": "{name}", "arguments": '


def test_a_hosted_tool_is_left_out_and_the_response_says_so(served):
    fields = scripted(served, TEMPLATES["hermes"], "Done.")
    response = post(served, RESPONSES, REQUEST | fields)
    hosted = post(served, RESPONSES, REQUEST | fields | {"tools": TOOLS[-1:]})
    without = post(served, RESPONSES, REQUEST | fields | {"tools": []})

    assert Response.model_validate(response).output_text == "Done."
    assert (response["ignored_tools"], "ignored_tools" in without) == (["web_search"], False)
    assert hosted["usage"]["input_tokens"] == without["usage"]["input_tokens"]
    assert stream(served, REQUEST | fields)[0].response.ignored_tools == ["web_search"]


def test_tools_may_come_in_an_item_of_the_input(served):
    item = {"type": "additional_tools", "role": "developer", "tools": TOOLS[1:]}
    moved = {"input": [item, *REQUEST["input"]], "reasoning": {"context": "all_turns"}}
    text = opening("agents__wait") + '{"id": "7"}}\n</tool_call>'
    body = REQUEST | moved | scripted(served, TEMPLATES["hermes"], text) | {"tools": None}
    response = post(served, RESPONSES, body)

    assert shown(served, **moved, tools=TOOLS[:1]) == shown(served)
    assert (response["output"][0]["namespace"], response["ignored_tools"]) == (
        "agents",
        ["web_search"],
    )
    assert refusal(served, RESPONSES, {"input": [item | {"tools": 1}]})["param"] == "input[0]"


def test_the_model_sees_a_namespaces_description_and_a_custom_tools_grammar(served):
    words = '"agents__wait"', "Helpers.", '"agents__apply_patch"', "Edits.", "*** Begin"
    assert in_order(shown(served, tools=TOOLS[2:3]), *words)


@pytest.mark.parametrize(
    ("written", "namespace"),
    [("wait", None), ("agents__wait", "agents"), ("mcp__docs__wait", "mcp__docs__")],
)
def test_a_call_into_a_namespace_comes_back_with_it(served, written, namespace):
    text = opening(written) + '{"id": "7"}}\n</tool_call>'
    body = REQUEST | scripted(served, TEMPLATES["hermes"], text)
    [item] = post(served, RESPONSES, body)["output"]
    streamed = [event.item for event in stream(served, body) if "output_item" in event.type]

    assert (item["type"], item["name"], item.get("namespace")) == (
        "function_call",
        "wait",
        namespace,
    )
    assert [(each.name, each.namespace) for each in streamed] == [("wait", namespace)] * 2

    output = {"type": "function_call_output", "call_id": item["call_id"], "output": "Ready"}
    assert in_order(shown(served, input=[*REQUEST["input"], item, output]), text, "Ready")


@pytest.mark.parametrize("namespace", [None, "agents"])
def test_a_custom_tool_gets_its_text_whole_and_in_deltas(served, namespace):
    name = "apply_patch" if namespace is None else "agents__apply_patch"
    pieces = opening(name) + '{"inp', 'ut": "*** é\\', 'n\\"\\ud83d', '\\ude42"}}\n</tool_call>'
    text = '*** é\n"🙂'
    body = REQUEST | scripted(served, TEMPLATES["hermes"], *pieces)
    [item] = post(served, RESPONSES, body)["output"]

    assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "apply_patch", text)
    assert item.get("namespace") == namespace

    added, *deltas, done, last = stream(served, body)[2:-1]
    assert {event.type for event in deltas} == {"response.custom_tool_call_input.delta"}
    assert (added.item.input, "".join(event.delta for event in deltas)) == ("", text)
    assert (done.type, done.input) == ("response.custom_tool_call_input.done", text)
    assert last.item.input == text

    [cut] = post(served, RESPONSES, body | {"max_output_tokens": 3})["output"]
    assert (cut["status"], cut["input"]) == ("incomplete", '*** é\n"')

    output = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "Applied"}
    written = opening(name) + json.dumps({"input": text}, ensure_ascii=False)
    assert in_order(shown(served, input=[*REQUEST["input"], item, output]), written, "Applied")


def test_a_custom_tools_regular_expression_is_enforced(served):
    tool = PATCH | {"format": {"type": "grammar", "syntax": "regex", "definition": "a+|[0-9]{3}"}}
    body = {"tools": [WAIT, tool], "tool_choice": {"type": "custom", "name": "apply_patch"}}

    for seed in range(4):
        [item] = post(served, RESPONSES, REQUEST | body | {"seed": seed, "temperature": 50})[
            "output"
        ]
        assert re.fullmatch("a+|[0-9]{3}", item["input"])


@pytest.mark.parametrize(
    ("tool", "word"),
    [
        ({"type": "functoin", "name": "f"}, "functoin"),
        ({"type": "namespace", "tools": []}, "'name'"),
        ({"type": "namespace", "name": "n", "tools": TOOLS[2:3]}, "namespace"),
        (PATCH | {"format": GRAMMAR | {"syntax": "peg"}}, "'syntax'"),
    ],
)
def test_a_bad_tool_is_refused_by_name(served, tool, word):
    error = refusal(served, RESPONSES, REQUEST | {"tools": [WAIT, tool]})
    assert (error["param"], word in error["message"]) == ("tools[1]", True), error
