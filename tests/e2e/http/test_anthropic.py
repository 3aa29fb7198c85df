"""/v1/messages and its count_tokens, against the `anthropic` package's types and stream helper."""

import itertools
import json
import typing
import uuid
from contextlib import closing
from decimal import Decimal

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent, message_create_params
from anthropic.types.beta import message_create_params as beta_params
from pydantic import BaseModel, TypeAdapter

from polylora import pb
from support.calls import generate, prompt, wait_until
from support.scripts import TEMPLATES, add_adapter, scripted, start_roomy
from support.web import anthropic_client, connect, fetch, metric

PATH, COUNT = "/v1/messages", "/v1/messages/count_tokens"
HERMES = TEMPLATES["hermes"] + "{# Its model writes <think> and </think>. #}"
SCHEMA = {"type": "object", "properties": {"n": {"const": 1}}, "required": ["n"]}
TOOL = {"name": "count", "description": "Count.", "input_schema": SCHEMA, "strict": True}
OTHER_TOOL = TOOL | {"name": "other"}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
CALL = '<tool_call>\n{"name": "count", "arguments": {"n": 1}}\n</tool_call>'
THINKING = {"type": "enabled", "budget_tokens": 1024}
HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 99}
EVENT = TypeAdapter(RawMessageStreamEvent)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def text(words):
    return {"type": "text", "text": words}


def create(worker, path=PATH, **fields):
    status, body = fetch(worker, path, HI | fields)
    assert status == 200, body
    return Message.model_validate_json(body, strict=True)


def raw_events(worker, **fields):
    status, body = fetch(worker, PATH, HI | fields | {"stream": True})
    events = []
    assert status == 200, body

    for block in body.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
        if events[-1]["type"] not in ("ping", "error"):
            EVENT.validate_json(data.removeprefix("data: "), strict=True)
    return events


def streamed(worker, model="", **fields):
    """The message that the package puts together from a stream."""
    with anthropic_client(worker).messages.stream(model=model, **HI, extra_body=fields) as stream:
        return stream.get_final_message()


both_ways = pytest.mark.parametrize("ask", [create, streamed])


def blocks(message):
    """Without what differs from one answer to the next."""
    return [
        block.model_dump(exclude={"id", "signature"}, exclude_none=True)
        for block in message.content
    ]


def error_of(worker, body, path=PATH, **options):
    status, answer = fetch(worker, path, body, **options)
    assert status != 200, answer
    error = ErrorResponse.model_validate_json(answer, strict=True).error
    return status, error.type, error.message


def telling(worker, template):
    """An adapter whose template shows what it would have written in its error."""
    ending = "{% endset %}{{ raise_exception('«' ~ text ~ '»') }}"
    return add_adapter(worker, "{% set text %}" + template + ending)


def prompt_of(worker, template=HERMES, **fields):
    body = HI | fields | {"model": telling(worker, template)}
    message = error_of(worker, body, COUNT)[2]
    assert "«" in message, message
    return message.partition("«")[2].rpartition("»")[0]


def script_of_all_blocks(worker):
    pieces = "<think>Hm", "m.</think>\n\n", "Wait.\n", CALL[:-5], CALL[-5:] + "\n" + CALL
    return scripted(worker, HERMES, *pieces) | {"tools": [TOOL], "thinking": THINKING}


@both_ways
def test_thinking_text_and_calls_are_blocks(served, ask):
    message = ask(served, **script_of_all_blocks(served))
    call = {"type": "tool_use", "name": "count", "input": {"n": 1}}

    assert blocks(message) == [{"type": "thinking", "thinking": "Hmm."}, text("Wait."), call, call]
    assert message.content[0].signature
    assert message.content[2].id != message.content[3].id
    assert (message.stop_reason, message.stop_sequence) == ("tool_use", None)
    assert message.usage.output_tokens == 6


def test_a_stream_has_each_event_in_order(served):
    events = raw_events(served, **script_of_all_blocks(served))
    steps = [
        (event.get("delta", {}).get("type", event["type"]), event.get("index")) for event in events
    ]

    def block(index, *deltas):
        return [(name, index) for name in ("content_block_start", *deltas, "content_block_stop")]

    assert [step for step, _ in itertools.groupby(steps)] == [
        *(("message_start", None), ("ping", None)),
        *block(0, "thinking_delta", "signature_delta"),
        *block(1, "text_delta"),
        *block(2, "input_json_delta"),
        *block(3, "input_json_delta"),
        *(("message_delta", None), ("message_stop", None)),
    ]
    assert events[-2]["usage"]["output_tokens_details"] == {"thinking_tokens": 2}


@both_ways
def test_omitted_thinking_is_a_block_with_only_a_signature(served, ask):
    fields = scripted(served, HERMES, "<think>Hm</think>", "Yes")
    message = ask(served, **fields, thinking={"type": "adaptive", "display": "omitted"})

    assert blocks(message) == [{"type": "thinking", "thinking": ""}, text("Yes")]
    assert message.content[0].signature


def test_a_model_that_is_not_known_to_think_starts_a_format_at_once(served):
    fields = scripted(served, TEMPLATES["hermes"], "<think>Hm", '{"n": 1}') | FORMAT
    assert blocks(create(served, **fields, thinking=THINKING)) == [text('{"n": 1}')]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "False none "),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, "False none "),
        ({"thinking": THINKING}, "True  1024"),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, "True max "),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "True none "),
    ],
)
def test_the_template_is_told_whether_to_think(served, fields, expected):
    template = "{{ enable_thinking }} {{ reasoning_effort }} {{ thinking_budget }}"
    assert prompt_of(served, template, **fields) == expected


def test_blocks_make_the_prompt_that_the_same_chat_does(served):
    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    use = {"type": "tool_use", "name": "count", "input": {"n": 1}}
    result = {"type": "tool_result"}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "user", "content": [text("there") | cached]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm", "signature": "another server's"},
                {"type": "redacted_thinking", "data": "x"},
                text("So"),
                *(use | {"id": name} for name in "abc"),
            ],
        },
        {
            "role": "user",
            "content": [
                result | {"tool_use_id": "a", "content": "1"},
                result | {"tool_use_id": "b", "content": [text("2"), text("3")], "is_error": True},
                result | {"tool_use_id": "c"},
                text("Go on"),
            ],
        },
    ]
    function = {"name": "count", "description": "Count.", "parameters": SCHEMA, "strict": True}
    fields = {"system": [text("Count."), text("Be brief.") | cached], "tools": [TOOL | cached]}

    assert prompt_of(served, messages=messages, **fields) == (
        json.dumps([{"type": "function", "function": function}])
        + f"system: Count.\nBe brief.;user: Hi\nthere;assistant: HmSo{CALL * 3};"
        + "tool: 1a;tool: Error:\n2\n3b;tool: c;user: Go on;"
    )
    assert prompt_of(served, system="Count.") == "system: Count.;user: Hi;"


def test_the_workers_own_blocks_are_accepted_back(served):
    fields = script_of_all_blocks(served)
    content = [block.model_dump() for block in streamed(served, **fields).content]
    results = [{"type": "tool_result", "tool_use_id": block["id"]} for block in content[2:]]
    turns = [{"role": "assistant", "content": content}, {"role": "user", "content": results}]

    written = prompt_of(served, messages=HI["messages"] + turns, tools=[TOOL])
    assert f"assistant: Hmm.Wait.{CALL * 2};tool: {content[2]['id']};" in written


def test_a_system_message_keeps_its_place_until_it_is_cleared(served):
    def turn(question, **fields):
        return [{"role": "user", "content": question}, {"role": "system"} | fields]

    messages = [
        *turn("1", content="a"),
        {"role": "assistant", "content": "A"},
        *turn("2", content="b", clear_at="next_user_message"),
        {"role": "assistant", "content": "B"},
        *turn("3", content="c", clear_at="next_user_message"),
        {"role": "system", "output_config": {"effort": "low"}},
    ]
    assert prompt_of(served, messages=messages) == (
        "user: 1;system: a;assistant: A;user: 2;assistant: B;user: 3;system: c;"
    )


def test_a_final_message_of_the_assistants_is_continued(served):
    def count(*turns):
        messages = [*HI["messages"], *({"role": "assistant", "content": each} for each in turns)]
        usage = create(served, messages=messages, max_tokens=1).usage
        return usage.input_tokens + usage.cache_read_input_tokens

    def tokens(words):
        body = {"prompt": words, "add_special_tokens": False}
        return json.loads(fetch(served, "/tokenize", body)[1])["count"]

    assert count("It is") == tokens("user: Hi;assistant: It is")
    assert count("") == count() == tokens("user: Hi;")


@both_ways
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("one two three", "end_turn", None)),
        ({"max_tokens": 1}, ("one ", "max_tokens", None)),
        ({"stop_sequences": ["four", "o th", "ree"]}, ("one tw", "stop_sequence", "o th")),
        ({"stop_sequences": ["three!"]}, ("one two three", "end_turn", None)),
        ({"stop_sequences": ["one"]}, ("", "stop_sequence", "one")),
    ],
)
def test_why_an_answer_has_stopped(served, ask, fields, expected):
    message = ask(served, **scripted(served, HERMES, "one ", "two ", "three"), **fields)
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == expected


def test_grpc_names_the_stop_string_too(served):
    def stop_string(*stops):
        only = served.tokenize("7")[-1:]
        asked = prompt([5], allowed_token_ids=only, stop=stops, max_tokens=3)
        return generate(served, asked)[0].last.stop_string

    assert (stop_string("8", "77"), stop_string("8")) == ("77", "")


def test_the_end_of_the_context_has_its_own_reason(tmp_path):
    with start_roomy(tmp_path, "--max-model-len=32") as worker:
        assert create(worker, ignore_eos=True).stop_reason == "model_context_window_exceeded"

        status, kind, message = error_of(worker, HI | {"system": "a b " * 99})
        assert (status, kind) == (400, "invalid_request_error")
        assert "prompt is too long" in message  # Claude Code looks for these words.


@both_ways
def test_tool_choice(served, ask):
    def names(pieces=(CALL[:-5], CALL[-5:] + "\n" + CALL), **choice):
        fields = scripted(served, HERMES, *pieces)
        message = ask(served, **fields, tools=[TOOL, OTHER_TOOL], tool_choice=choice)
        return [block.name for block in message.content if block.type == "tool_use"]

    assert names(type="auto") == names(type="any") == ["count", "count"]
    assert names([CALL, "\n" + CALL], type="any", disable_parallel_tool_use=True) == ["count"]
    assert names([CALL, CALL.replace("count", "other")], type="tool", name="other") == ["other"]
    assert names(type="none") == []


def test_arguments_keep_their_digits_and_a_cut_off_call_has_none(served):
    arguments = '{"x": 0.12345678901234567890, "n": 123456789012345678901234567890}'
    tool = {"name": "f", "input_schema": {"type": "object"}}
    pieces = (
        '<tool_call>\n{"name": "f", "arguments": ' + arguments[:9],
        arguments[9:] + "}\n</tool_call>",
    )
    fields = scripted(served, HERMES, *pieces) | {"tools": [tool]}

    [call] = json.loads(fetch(served, PATH, HI | fields)[1], parse_float=Decimal)["content"]
    assert call["input"] == json.loads(arguments, parse_float=Decimal)

    turns = [*HI["messages"], {"role": "assistant", "content": [call | {"input": "…"}]}]
    body = json.dumps({"model": telling(served, HERMES), "messages": turns}, ensure_ascii=False)
    assert (
        "123456789012345678901234567890"
        in error_of(served, body.replace('"…"', arguments).encode())[2]
    )

    cut = create(served, **fields, max_tokens=1)
    assert (cut.stop_reason, cut.content[0].input) == ("max_tokens", {})


@both_ways
def test_a_hosted_tool_is_left_out_and_named(served, ask):
    fields = scripted(served, HERMES, "Yes")

    assert prompt_of(served, tools=[SEARCH, TOOL]) == prompt_of(served, tools=[TOOL])
    assert ask(served, **fields, tools=[SEARCH, TOOL]).ignored_tools == [SEARCH["type"]]
    assert not hasattr(ask(served, **fields, tools=[TOOL]), "ignored_tools")


class Verdict(BaseModel):
    is_right: bool


def test_the_packages_helpers_parse_a_format(served):
    messages = anthropic_client(served).messages
    script = scripted(served, HERMES, "No", '{"is_right": true}')
    fields = HI | {"model": "", "output_format": Verdict, "extra_body": script}
    whole = messages.parse(**fields).parsed_output

    with messages.stream(**fields) as events:
        assert events.get_final_message().parsed_output == whole
    assert whole == Verdict(is_right=True)

    script = scripted(served, HERMES, "No", '{"n": 1}')
    in_beta = create(served, **script, output_format={"type": "json_schema", "schema": SCHEMA})
    assert json.loads(in_beta.content[0].text) == {"n": 1}


def test_usage_adds_up_to_the_count_and_a_users_pages_are_their_own(served):
    messages = [{"role": "user", "content": uuid.uuid4().hex * 3}]
    fields = {"messages": messages, "model": add_adapter(served, HERMES), "tools": [TOOL]}
    count = anthropic_client(served).messages.count_tokens(**fields).input_tokens

    def cached(user):
        asked = fields | {"metadata": {"user_id": user}, "max_tokens": 1}
        start, *_, end, _ = raw_events(served, **asked)

        for usage in start["message"]["usage"], end["usage"]:
            assert usage["input_tokens"] + usage["cache_read_input_tokens"] == count
        assert start["message"]["usage"]["input_tokens"] == end["usage"]["input_tokens"]
        return end["usage"]["cache_read_input_tokens"]

    first, again, guessed = cached("ann"), cached("ann"), cached("bob")
    assert again == (count - 1) // 16 * 16
    assert first <= guessed < again - 32
    name = "polylora_adapter_prompt_tokens_total"
    wait_until(lambda: metric(served, name, adapter=fields["model"]) == 3 * count)


def test_what_claude_code_sends(served):
    def fields(attribution):
        return {
            "system": [text(f"x-anthropic-billing-header: cch={attribution};"), text("Be brief.")],
            "tools": [TOOL | {"defer_loading": True, "eager_input_streaming": True}],
            "metadata": {"user_id": json.dumps({"device_id": "a", "session_id": "b"})},
            "max_tokens": 32000,
            "safeguards": [{"type": "dangerous_tool_use"}],
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        }

    script = scripted(served, HERMES, "Yes")
    assert blocks(create(served, f"{PATH}?beta=true", **script, **fields(1))) == [text("Yes")]
    assert prompt_of(served, **fields(1)) == prompt_of(served, **fields(2))
    assert prompt_of(served, **fields(1)).endswith("system: Be brief.;user: Hi;")


APPLIED = {"messages", "model", "max_tokens", "metadata", "output_config", "output_format"}
APPLIED |= {"stop_sequences", "stream", "system", "temperature", "thinking", "tool_choice"}
APPLIED |= {"tools", "top_k", "top_p"}
IN_HEADERS = {"betas", "user_profile_id", "workspace_id"}

# For each other field: the values that ask for nothing, and those that ask for what we lack.
OTHERS = {
    "cache_control": ([{"type": "ephemeral"}], []),
    "billing_policy": ([{"type": "billing_policy"}], []),
    "compaction": ([], [{"type": "summarize"}]),
    "container": ([], ["container_1"]),
    "context_management": ([{}, {"edits": []}], [{"edits": [{"type": "compact_20260112"}]}]),
    "diagnostics": ([{"previous_message_id": "msg_1"}], []),
    "fallback_credit_token": ([], ["a"]),
    "fallbacks": ([], [[{"model": "a"}]]),
    "inference_geo": (["us"], []),
    "mcp_servers": ([[]], [[{"type": "url", "name": "a", "url": "a"}]]),
    "service_tier": (["auto"], []),
    "speed": (["fast"], []),
    "thread": ([], [{"type": "create"}]),
}


def test_each_field_is_applied_or_asks_for_nothing_or_is_refused_by_name(served):
    plain = HI | {"temperature": 0, "max_tokens": 3}
    names = {
        name
        for module in (message_create_params, beta_params)
        for name in typing.get_type_hints(module.MessageCreateParamsStreaming)
    }
    expected = blocks(create(served, **plain))
    assert blocks(create(served, **dict.fromkeys(names) | plain)) == expected

    for name in names - APPLIED - IN_HEADERS:
        idle, refused = OTHERS[name]
        for value in idle:
            assert blocks(create(served, **plain, **{name: value})) == expected
        for value in refused:
            assert f"'{name}'" in error_of(served, plain | {name: value})[2]


def turn(role, *content):
    return {"messages": [{"role": role, "content": content}]}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
FORMAT = {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (turn("user", text("a"), IMAGE), ["messages[0]", "content[1]", '"image"']),
        (
            turn("user", {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}),
            ['"image"'],
        ),
        (turn("user", {"type": "document"}), ['"document"']),
        (turn("user", {"type": "tool_result"}), ["'tool_use_id'"]),
        (turn("user", {"type": "tool_use"}), ['"tool_use"']),
        (turn("assistant", {"type": "tool_use", "id": "a", "name": "f", "input": 1}), ["'input'"]),
        (turn("assistant", text("{")) | FORMAT, ["'output_config.format'", "final message"]),
        (turn("tool", text("a")), ["'role'"]),
        ({"messages": []}, ["'messages'", "at least one"]),
        ({"system": 1}, ["'system'"]),
        ({"tools": [{"name": "f"}]}, ["tools[0]", "'input_schema'"]),
        ({"tools": [SEARCH], "tool_choice": {"type": "any"}}, ["'tool_choice'"]),
        ({"tool_choice": "auto"}, ["'tool_choice'", "an object"]),
        ({"tool_choice": {"type": "tool"}}, ["'tool_choice'", "'name'"]),
        ({"thinking": {"type": "on"}}, ["'thinking'", "adaptive"]),
        ({"output_config": {"task_budget": {"total": 9}}}, ["'task_budget'"]),
        ({"stop_sequences": [1]}, ["'stop_sequences'"]),
        ({"stop": "a"}, ["'stop_sequences'"]),
        ({"metadata": {"user_id": []}}, ["'user_id'"]),
        ({"n": 2}, ["'n'"]),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(served, fields, words):
    status, kind, message = error_of(served, HI | fields)

    assert (status, kind) == (400, "invalid_request_error")
    assert all(word in message for word in words), message


@pytest.mark.parametrize("path", [PATH, COUNT])
def test_every_error_has_anthropics_shape(served, path):
    assert error_of(served, b"{", path)[:2] == (400, "invalid_request_error")
    assert error_of(served, HI | {"model": "missing"}, path)[:2] == (404, "not_found_error")
    assert error_of(served, HI, f"{path}/batches")[:2] == (404, "not_found_error")
    assert error_of(served, None, path)[:2] == (405, "invalid_request_error")

    with closing(connect(served)) as connection:
        connection.request("POST", path, headers={"Content-Length": str(1 << 30)})
        response = connection.getresponse()
        body = json.load(response)
    assert (response.status, body["error"]["type"]) == (413, "request_too_large")
    assert (body["type"], body["request_id"]) == ("error", response.headers["request-id"])


def test_a_full_queue_is_a_rate_limit(tmp_path):
    with start_roomy(tmp_path, "--max-prompts=1", "--kv-tokens=64") as worker:
        # A sequence on each page keeps the first request waiting in the queue.
        for number in range(worker.info().total_pages):
            worker.step([pb.Row(sequence_id=number, tokens=[4])])

        with closing(connect(worker)) as waiting:
            waiting.request("POST", PATH, json.dumps(HI | {"stream": True}))
            assert waiting.getresponse().status == 200
            assert error_of(worker, HI)[:2] == (429, "rate_limit_error")


def test_a_failure_in_mid_stream_is_an_event_that_the_package_raises(served):
    fields = {"structured_outputs": {"regex": "7-"}, "allowed_token_ids": served.tokenize("7")[-1:]}

    assert ErrorResponse.model_validate(raw_events(served, **fields)[-1])
    with pytest.raises(anthropic.APIStatusError, match="no allowed token"):
        streamed(served, **fields)


def test_the_token_is_an_api_key_or_a_bearer_token(tmp_path):
    with start_roomy(tmp_path, token="key", environment={"POLYLORA_TOKEN": "key"}) as worker:

        def count(**keys):
            client = anthropic_client(worker, **keys)
            return client.messages.count_tokens(model="", messages=HI["messages"]).input_tokens

        assert count(api_key="key") == count(api_key=None, auth_token="key") > 0
        for key, bearer in ("key", "other"), ("other", "key"):
            with closing(connect(worker)) as connection:
                headers = {"x-api-key": key, "Authorization": f"Bearer {bearer}"}
                connection.request("POST", COUNT, json.dumps(HI), headers)
                assert connection.getresponse().status == 200
        for wrong in "ke", "keys", "Bearer key":
            with pytest.raises(anthropic.AuthenticationError, match="the token is wrong"):
                count(api_key=wrong)
        assert error_of(worker, HI)[:2] == (401, "authentication_error")
