"""/v1/responses, against the `openai` package's types and its stream helper."""

import itertools
import json
import typing

import pytest
from openai.types.responses import Response, ResponseStreamEvent, response_create_params
from pydantic import BaseModel, TypeAdapter

from support.scripts import TEMPLATES, add_adapter, refusal, scripted, start_roomy
from support.web import fetch, openai_client

PATH = "/v1/responses"
SCHEMA = {"type": "object", "properties": {"n": {"const": 1}}, "required": ["n"]}
TOOL = {"type": "function", "name": "count", "parameters": SCHEMA, "strict": True}
CALL = '<tool_call>\n{"name": "count", "arguments": {"n": 1}}\n</tool_call>'
EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def respond(worker, **fields):
    status, text = fetch(worker, PATH, {"input": "Hi"} | fields)
    assert status == 200, text
    return Response.model_validate_json(text, strict=True)


def stream(worker, **fields):
    status, text = fetch(worker, PATH, {"input": "Hi", "stream": True} | fields)
    events = []
    assert status == 200, text

    for number, block in enumerate(text.removesuffix("\n\n").split("\n\n")):
        name, data = block.split("\n")
        event = EVENT.validate_json(data.removeprefix("data: "), strict=True)
        assert (f"event: {event.type}", event.sequence_number) == (name, number)
        events.append(event)
    return events


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


def test_reasoning_text_and_calls_are_items_whose_events_come_in_order(served):
    pieces = "<think>Hm", "m.</think>\n\n", "Wait.\n", CALL[:-5], CALL[-5:] + "\n" + CALL
    fields = scripted(served, TEMPLATES["hermes"], *pieces)
    fields |= {"tools": [TOOL], "separate_reasoning": True}
    response = respond(served, **fields)
    reasoning, message, *calls = response.output

    assert (reasoning.content[0].text, response.output_text) == ("Hmm.", "Wait.")
    assert [(call.name, call.arguments) for call in calls] == [("count", '{"n": 1}')] * 2
    assert (response.status, message.status, response.tools[0].name) == ("completed",) * 2 + (
        "count",
    )
    assert (
        response.usage.output_tokens,
        response.usage.output_tokens_details.reasoning_tokens,
    ) == (6, 2)

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def text(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    events = stream(served, **fields)
    call = item("function_call_arguments.delta", "function_call_arguments.done")
    kinds = [
        kind for kind, _ in itertools.groupby(e.type.removeprefix("response.") for e in events)
    ]
    assert kinds == [
        *("created", "in_progress", *text("reasoning_text"), *text("output_text")),
        *(*call, *call, "completed"),
    ]

    final = events[-1].response
    assert without_ids(final) == without_ids(response)
    assert [event.item for event in events if event.type.endswith("item.done")] == final.output
    for index, whole in enumerate(["Hmm.", "Wait.", '{"n": 1}', '{"n": 1}']):
        deltas = [e for e in events if e.type.endswith("delta") and e.output_index == index]
        assert "".join(event.delta for event in deltas) == whole
        assert {event.item_id for event in deltas} == {final.output[index].id}


def test_an_answer_that_is_cut_off_is_incomplete_and_an_empty_one_has_a_message(served):
    fields = {"text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}}}
    last = stream(served, **fields, max_output_tokens=2)[-1]

    assert last.type == "response.incomplete"
    for response in last.response, respond(served, **fields, max_output_tokens=2):
        assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
        assert response.incomplete_details.reason == "max_output_tokens"

    [message] = stream(served, **scripted(served, TEMPLATES["hermes"]))[-1].response.output
    assert (message.status, message.content[0].text) == ("completed", "")


def test_a_failure_in_mid_stream_is_the_last_event(served):
    fields = {"structured_outputs": {"regex": "7-"}, "allowed_token_ids": served.tokenize("7")[-1:]}
    last = stream(served, **fields)[-1]
    assert (last.type, "no allowed token" in last.response.error.message) == (
        "response.failed",
        True,
    )


class Verdict(BaseModel):
    is_right: bool


def test_the_packages_helpers_parse_a_format(served):
    responses = openai_client(served).responses
    fields = {"model": add_adapter(served, TEMPLATES["hermes"]), "temperature": 0}
    whole = responses.parse(**fields, input="Hi", text_format=Verdict)

    with responses.stream(**fields, input="Hi", text_format=Verdict) as events:
        assert events.get_final_response().output_parsed == whole.output_parsed
    assert isinstance(whole.output_parsed, Verdict)


def test_items_make_the_prompt_that_the_same_chat_does(served):
    call = {"type": "function_call", "name": "count", "arguments": '{"n": 1}', "id": "fc_1"}
    items = [
        {"role": "developer", "content": "Be brief."},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {
            "role": "assistant",
            "content": [{"type": "output_text", "text": "So", "annotations": []}],
        },
        call | {"call_id": "one"},
        call | {"call_id": "two"},
        {"type": "function_call_output", "call_id": "one", "output": "1"},
        {
            "type": "function_call_output",
            "call_id": "two",
            "output": [{"type": "input_text", "text": "2"}],
        },
        {"type": "reasoning", "summary": [], "encrypted_content": "x"},
    ]
    function = {name: value for name, value in TOOL.items() if name != "type"}
    expected = (
        json.dumps([{"type": "function", "function": function}])
        + f"system: Count.;system: Be brief.;user: Hi;assistant: HmSo{CALL}{CALL};"
        + "tool: 1one;tool: 2two;"
    )

    # The template shows what it would have written in its error.
    telling = "{% set text %}" + TEMPLATES["hermes"] + "{% endset %}{{ raise_exception(text) }}"
    body = {"model": add_adapter(served, telling), "instructions": "Count.", "tools": [TOOL]}
    assert expected in refusal(served, PATH, body | {"input": items})["message"]


APPLIED = {"input", "instructions", "model", "max_output_tokens", "temperature", "top_p", "tools"}
APPLIED |= {"tool_choice", "parallel_tool_calls", "stream", "stream_options"}

# For each other field: the values that ask for nothing, and those that ask for what we lack.
OTHERS = {
    "access_programs": ([], [{"a": 1}]),
    "background": ([False], [True]),
    "background_options": ([], [{"a": 1}]),
    "context_management": ([[]], [[{"type": "compaction"}]]),
    "conversation": ([], ["conv_1"]),
    "image": ([], [{"a": 1}]),
    "include": ([[], ["reasoning.encrypted_content"]], [["message.output_text.logprobs"]]),
    "max_tool_calls": ([3], []),
    "metadata": ([{"team": "a"}], []),
    "moderation": ([], [{"model": "a"}]),
    "previous_response_id": ([], ["resp_1"]),
    "prompt": ([], [{"id": "a"}]),
    "prompt_cache_key": (["a"], []),
    "prompt_cache_options": ([{}], []),
    "prompt_cache_retention": (["24h"], []),
    "reasoning": ([{}, {"effort": "none"}, {"effort": "high", "summary": "auto"}], [{"a": 1}]),
    "safety_identifier": (["a"], []),
    "service_tier": (["auto"], []),
    "storage_routing": ([], [{"a": 1}]),
    "store": ([True, False], []),
    "text": ([{}, {"format": {"type": "text"}, "verbosity": "low"}], [{"tone": "dry"}]),
    "top_logprobs": ([0], [2]),
    "truncation": (["disabled"], ["auto"]),
    "user": (["a"], []),
}


def test_each_field_is_applied_or_asks_for_nothing_or_is_refused_by_name(served):
    plain = {"input": "Hi", "temperature": 0, "max_output_tokens": 3}
    names = typing.get_type_hints(response_create_params.ResponseCreateParamsStreaming).keys()
    expected = without_ids(respond(served, **plain))
    assert without_ids(respond(served, **dict.fromkeys(names) | plain)) == expected

    for name in names - APPLIED:
        idle, refused = OTHERS[name]
        for value in idle:
            assert without_ids(respond(served, **plain, **{name: value})) == expected
        for value in refused:
            error = refusal(served, PATH, plain | {name: value})
            assert (error["param"], error["code"]) == (name, "unsupported_parameter")


@pytest.mark.parametrize(
    ("fields", "parameter", "word"),
    [
        ({"tools": [TOOL, {"type": "telepathy"}]}, "tools[1]", "telepathy"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0]", "item_reference"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0]",
            "input_image",
        ),
        (
            {"input": [{"type": "function_call", "name": "f", "arguments": "["}]},
            "input[0]",
            "arguments",
        ),
        ({"input": []}, "input", "at least one"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "'schema'"),
        ({"n": 2}, "n", "'n'"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(served, fields, parameter, word):
    error = refusal(served, PATH, {"input": "Hi"} | fields)
    assert (error["param"], word in error["message"]) == (parameter, True), error
