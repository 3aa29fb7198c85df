"""Fields that go to the template or steer the answer, and those that are unknown."""

import json

import pytest

from polylora import pb
from support.calls import Code, generate, refused, render
from support.prompting import CHAT, RESPONSES, function, in_order, post, prompt_of, says
from support.scripts import END, PLAIN, TEMPLATES, add_adapter, refusal, start_roomy

MESSAGES = [says("user", "Hi")]
BODIES = {
    CHAT: {"messages": MESSAGES},
    RESPONSES: {"input": "Hi"},
    "/v1/completions": {"prompt": "Hi"},
}
TOOLS = [function(name, n={"const": 1}) for name in ("first", "second", "third")]
SEVEN = {"const": 7}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


@pytest.mark.parametrize("effort", ["none", "minimal", "low", "medium", "high", "xhigh", "max"])
def test_reasoning_effort_goes_to_the_template(served, effort):
    model = add_adapter(served, "{{ reasoning_effort }} {{ enable_thinking }}")
    expected = f"{effort} {effort != 'none'}"
    assert prompt_of(served, model, MESSAGES, reasoning_effort=effort) == expected

    model = add_adapter(served, "{{ raise_exception(reasoning_effort ~ ' ' ~ enable_thinking) }}")
    for path, fields in (
        (CHAT, {"reasoning_effort": effort}),
        (RESPONSES, {"reasoning": {"effort": effort}}),
    ):
        assert (
            expected in refusal(served, path, BODIES[path] | fields | {"model": model})["message"]
        )


def test_verbosity_goes_to_the_template(served):
    model = add_adapter(served, "{{ raise_exception('It is ' ~ verbosity) }}")

    for verbosity, expected in ("low", "It is low"), ("terse", "low, medium or high"):
        asked = {"verbosity": verbosity}
        for path, fields in (CHAT, asked), (RESPONSES, {"text": asked}):
            body = BODIES[path] | fields | {"model": model}
            assert expected in refusal(served, path, body)["message"]


def test_documents_go_to_the_template_or_else_into_the_system_message(served):
    documents = [{"title": "Föhn", "text": "A warm wind."}, {"text": "A cold one."}]
    lines = [json.dumps(document, ensure_ascii=False) for document in documents]
    reading = add_adapter(
        served, "{% for d in documents or [] %}[{{ d.text }}]{% endfor %}" + PLAIN
    )
    expected = "[A warm wind.][A cold one.]user: Hi;"

    assert prompt_of(served, reading, MESSAGES, documents=documents) == expected
    assert render(served, MESSAGES, reading, documents_json=lines).text == expected
    written = prompt_of(served, None, MESSAGES, documents=documents)
    assert in_order(written, "system: ", *lines, "user: Hi;")

    with refused(Code.INVALID_ARGUMENT, "'documents_json[0]'"):
        render(served, MESSAGES, documents_json=["[]"])


def test_allowed_tools_narrow_the_calls_and_leave_the_prompt_alone(served):
    fields = {"model": add_adapter(served, TEMPLATES["hermes"]), "temperature": 50}
    fields |= {"parallel_tool_calls": False}
    named = [{"type": "function", "function": {"name": name}} for name in ("first", "third")]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": named}}
    chat = fields | BODIES[CHAT] | {"tools": TOOLS}
    answer = post(served, CHAT, chat | {"tool_choice": choice, "n": 24, "seed": 1})

    made = {one["message"]["tool_calls"][0]["function"]["name"] for one in answer["choices"]}
    assert made == {"first", "third"}
    unnarrowed = post(served, CHAT, chat | {"max_tokens": 1})
    assert answer["usage"]["prompt_tokens"] == unnarrowed["usage"]["prompt_tokens"]

    flat = [{"type": "function", **tool["function"]} for tool in TOOLS]
    choice = {"type": "allowed_tools", "mode": "required", "tools": [flat[1]]}
    wanted = pb.Chat(
        messages=MESSAGES,
        tools=[{"name": tool["name"]} for tool in flat],
        tool_choice="TOOL_CHOICE_REQUIRED",
        allowed_tools=["second"],
        single_tool_call=True,
    )
    for seed in range(4):
        body = fields | BODIES[RESPONSES] | {"tools": flat, "tool_choice": choice, "seed": seed}
        assert [item["name"] for item in post(served, RESPONSES, body)["output"]] == ["second"]

        prompt = pb.Prompt(chat=wanted, sampling={"temperature": 50, "seed": seed})
        pieces = [piece for news in served.client.generate(prompt) for piece in news.tool_calls]
        assert pieces[0].name == "second"

    wanted.allowed_tools.append("fourth")
    with refused(Code.INVALID_ARGUMENT, "lacks"):
        generate(served, pb.Prompt(chat=wanted))


def test_under_auto_allowed_tools_also_allow_text(served):
    named = [{"type": "function", "function": {"name": "first"}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": named}}
    body = BODIES[CHAT] | {"tools": TOOLS, "tool_choice": choice, "logit_bias": {END: 100}}
    assert post(served, CHAT, body)["choices"][0]["finish_reason"] == "stop"


def answer_to(worker, path, fields):
    response = post(worker, path, BODIES[path] | fields | {"logit_bias": {END: 100}})
    if path == RESPONSES:
        return response["output"][0]["content"][0]["text"]
    [choice] = response["choices"]
    return choice["message"]["content"] if path == CHAT else choice["text"]


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize(
    "fields",
    [
        {"guided_json": SEVEN, "guided_decoding_backend": "outlines"},
        {"guided_json": json.dumps(SEVEN)},
        {"guided_regex": "7"},
        {"guided_choice": ["7"]},
        {"guided_grammar": 'root ::= "7"'},
    ],
)
def test_vllms_older_fields_constrain_the_answer(served, path, fields):
    assert answer_to(served, path, fields).strip() == "7"


@pytest.mark.parametrize(
    "wanted",
    [
        {"type": "json_object", "schema": SEVEN},
        {"type": "json_object", "json_schema": {"schema": SEVEN}},
        {"type": "json_schema", "schema": SEVEN, "name": "n", "strict": True, "unknown": None},
        {"type": "json_schema", "json_schema": {"schema": SEVEN, "description": "A number"}},
    ],
)
def test_a_schema_is_applied_wherever_a_format_has_it(served, wanted):
    assert answer_to(served, CHAT, {"response_format": wanted}).strip() == "7"
    assert answer_to(served, RESPONSES, {"text": {"format": wanted}}).strip() == "7"


def allowing(**fields):
    return {"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "allowed_tools": fields}}


FIRST = {"type": "function", "function": {"name": "first"}}
TYPED = {"type": "json_schema", "json_schema": {"schema": SEVEN}}


@pytest.mark.parametrize(
    ("path", "fields", "parameter", "word"),
    [
        (
            CHAT,
            {"response_format": {"type": "json_object", "regex": "a"}},
            "response_format",
            "'regex'",
        ),
        (
            CHAT,
            {"response_format": {"type": "text", "schema": SEVEN}},
            "response_format",
            "'schema'",
        ),
        (CHAT, {"response_format": TYPED | {"schema": {}}}, "response_format", "'schema'"),
        (
            CHAT,
            {"response_format": TYPED | {"json_schema": {"schema": SEVEN, "whitespace": " "}}},
            "response_format",
            "'whitespace'",
        ),
        (
            CHAT,
            {"structured_outputs": {"structural_tag": "a"}},
            "structured_outputs",
            "'structural_tag'",
        ),
        (CHAT, {"guided_regex": "a", "response_format": TYPED}, "guided_regex", "second"),
        (CHAT, {"guided_whitespace_pattern": " "}, "guided_whitespace_pattern", "not supported"),
        (CHAT, {"tools": TOOLS, "tool_choice": FIRST | {"times": 2}}, "tool_choice", "'times'"),
        (CHAT, allowing(tools=[FIRST], most=1), "tool_choice", "'most'"),
        (CHAT, allowing(tools=[FIRST], mode="never"), "tool_choice", "'mode'"),
        (CHAT, allowing(tools=[]), "tool_choice", "'tools'"),
        (CHAT, allowing(tools=[FIRST, function("fourth")]), "tool_choice", "lacks"),
        (CHAT, {"reasoning_effort": "some"}, "reasoning_effort", "medium"),
        (CHAT, {"documents": ["a"]}, "documents", "objects"),
        (
            RESPONSES,
            {"text": {"format": {"type": "json_object", "depth": 1}}},
            "text.format",
            "'depth'",
        ),
        (RESPONSES, {"text": {"stop": "a"}}, "text", "'stop'"),
        (RESPONSES, {"reasoning": {"max_tokens": 5}}, "reasoning", "'max_tokens'"),
        (RESPONSES, {"tool_choice": {"type": "web_search"}}, "tool_choice", "web_search"),
    ],
)
def test_what_is_not_applied_is_refused_by_name(served, path, fields, parameter, word):
    error = refusal(served, path, BODIES[path] | fields)
    assert (error["param"], word in error["message"]) == (parameter, True), error
