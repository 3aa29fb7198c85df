"""Tool calls and reasoning in chats, over HTTP and gRPC."""

import json

import pytest

from polylora import pb
from support.answers import CHAT, MESSAGES, chat_answer
from support.calls import Code, generate, load, refused, render
from support.conversations import WEATHER
from support.files import inline
from support.golden import FIXTURES
from support.scripts import (
    END,
    PLAIN,
    TEMPLATES,
    Special,
    add_adapter,
    refusal,
    scripted,
    start_roomy,
    template,
)
from support.token_folders import FIRST_SPARE
from support.web import fetch, openai_client

ARGUMENTS = {"text": 'a "}\\ é'}
SCHEMA = {
    "type": "object",
    "properties": {"text": {"const": ARGUMENTS["text"]}},
    "required": ["text"],
}
TOOLS = [
    {"type": "function", "function": {"name": "say", "parameters": SCHEMA, "strict": True}},
    {"type": "function", "function": {"name": "say_nothing"}},
]
WANTED = {"say": ARGUMENTS, "say_nothing": {}}
CALL = {"id": "abc", "type": "function", "function": {"name": "say", "arguments": '{"n": 1}'}}
HISTORY = [
    *MESSAGES,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "abc", "content": "Done"},
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def chat(worker, **fields):
    return chat_answer(worker, **{"tools": TOOLS} | fields)


def are_right(calls):
    return calls and all(json.loads(arguments) == WANTED[name] for name, arguments in calls)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("markers", [[], [Special("[TOOL_CALLS]"), Special("</tool_call>")]])
def test_required_calls_in_each_format_however_the_tokens_fall(served, name, markers):
    fields = {"model": add_adapter(served, TEMPLATES[name], *markers), "tool_choice": "required"}
    counts = set()

    for seed in range(12):
        _, text, calls, reason = chat(served, **fields, temperature=50, seed=seed, max_tokens=2000)
        assert (text, reason) == ("", "tool_calls")
        assert are_right(calls)
        counts.add(len(calls))
    assert (counts == {1}) == (name == "llama3_json")


def test_a_named_tool_and_parallel_tool_calls_give_one_call(served):
    fields = {"model": add_adapter(served, TEMPLATES["hermes"]), "temperature": 50}
    named = {"type": "function", "function": {"name": "say"}}

    for seed in range(6):
        [[name, _]] = chat(served, **fields, seed=seed, tool_choice=named)[2]
        assert name == "say"
        single = chat(
            served, **fields, seed=seed, tool_choice="required", parallel_tool_calls=False
        )
        assert len(single[2]) == 1


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("hermes", ["<tool_call>\n"]),
        ("hermes", ["<tool_", 'call>{"na']),
        ("hermes", [Special("<tool_call>")]),
        ("llama3_json", ['{"name": "say", "parameters"']),
        ("llama3_json", [Special("<|python_tag|>")]),
        ("mistral", [Special("[TOOL_CALLS]")]),
        ("mistral_args", [Special("[TOOL_CALLS]"), Special("[ARGS]")]),
    ],
)
def test_under_auto_a_call_that_has_begun_is_constrained(served, name, opening):
    script = scripted(served, TEMPLATES[name], "Let me see.\n", *opening)
    _, text, calls, reason = chat(served, **script, parallel_tool_calls=False)

    assert (text, reason) == ("Let me see.", "tool_calls")
    assert are_right(calls)


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("hermes", ["Write <tool_call>", " first, \n"]),
        ("hermes", ["Almost <tool_ca"]),
        ("hermes", ['{"name": "say", "arguments": {}}']),
        ("llama3_json", ['{"name": "Ann", ', '"parameters": {}}']),
        ("llama3_json", ['{"name": "say", "age": 3}']),
    ],
)
def test_text_that_only_looks_like_a_call_stays_text(served, name, pieces):
    answer = chat(served, **scripted(served, TEMPLATES[name], *pieces))
    assert answer == ("", "".join(pieces), [], "stop")


def test_a_special_marker_that_is_spelled_out_stays_text(served):
    pieces = ["[TOOL_", 'CALLS] [{"name": "say_nothing", "arguments": {}}]']
    script = scripted(served, TEMPLATES["mistral"], *pieces, Special("[TOOL_CALLS]"))
    script["logit_bias"][FIRST_SPARE + 2] = -100

    assert chat(served, **script) == ("", "".join(pieces), [], "stop")


def test_under_none_a_call_is_text(served):
    written = '<tool_call>\n{"name": "say_nothing", "arguments": {}}\n</tool_call>'
    script = scripted(served, TEMPLATES["hermes"], written)

    assert chat(served, **script, tool_choice="none") == ("", written, [], "stop")
    assert chat(served, **script) == ("", "", [["say_nothing", "{}"]], "tool_calls")


def test_a_call_that_is_cut_off_says_length(served):
    start = '<tool_call>\n{"name": "say", "arguments": {"te'
    script = scripted(served, TEMPLATES["hermes"], start)

    assert chat(served, **script, max_tokens=1) == ("", "", [["say", '{"te']], "length")
    assert chat(served, **script, stop="xt") == ("", "", [["say", '{"te']], "length")


def test_with_a_response_format_the_answer_is_that_or_calls(served):
    wanted = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"const": "a"}}}
    fields = {"model": add_adapter(served, TEMPLATES["hermes"]), "response_format": wanted}
    answers = [chat(served, **fields, temperature=50, seed=n, max_tokens=2000) for n in range(10)]

    assert {reason for *_, reason in answers} == {"stop", "tool_calls"}
    for _, text, calls, reason in answers:
        assert (json.loads(text), calls) == ("a", []) if reason == "stop" else are_right(calls)


def rendered(worker, **fields):
    status, text = fetch(worker, "/tokenize", fields)
    assert status == 200, text
    return worker.client.detokenize(json.loads(text)["tokens"])


def test_the_template_gets_tools_as_they_were_sent_and_arguments_as_objects(served):
    model = add_adapter(served, TEMPLATES["hermes"])
    call = '<tool_call>\n{"name": "say", "arguments": {"n": 1}}\n</tool_call>'
    history = f"user: Hi;assistant: {call};tool: Doneabc;"
    fields = {"model": model, "messages": HISTORY, "tools": [WEATHER]}

    assert rendered(served, **fields) == json.dumps([WEATHER], ensure_ascii=False) + history
    usage = json.loads(fetch(served, CHAT, fields | {"tool_choice": "none", "max_tokens": 1})[1])
    assert (
        usage["usage"]["prompt_tokens"]
        == json.loads(fetch(served, "/tokenize", fields)[1])["count"]
    )

    messages = [
        pb.ChatMessage(role="user", content="Hi"),
        pb.ChatMessage(
            role="assistant", tool_calls=[{"name": "say", "arguments_json": '{"n": 1}'}]
        ),
        pb.ChatMessage(role="tool", content="Done", tool_call_id="abc"),
    ]
    tools = [pb.Tool(name="say", parameters_json=json.dumps(SCHEMA), strict=True)]
    expected = json.dumps(TOOLS[:1], ensure_ascii=False) + history
    assert render(served, messages, model, tools=tools).text == expected


def test_a_template_named_tool_use_serves_chats_with_tools(served):
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    files = inline(FIXTURES / "llama/adapters/a")
    config = json.dumps({"chat_template": named}).encode()
    files.text_files.append(pb.NamedFile(name="tokenizer_config.json", contents=config))
    load(served, "named", files=files)

    assert rendered(served, model="named", messages=MESSAGES) == "plain"
    assert rendered(served, model="named", messages=MESSAGES, tools=TOOLS) == "tools"


def test_the_flag_gives_a_format_to_a_template_that_has_an_unknown_one(tmp_path):
    unknown = template("{{ m.tool_calls }}")

    with start_roomy(tmp_path, "--tool-call-parser=mistral", "--reasoning-parser=qwen3") as worker:
        script = scripted(worker, unknown, "<think>Hm.</think>", Special("[TOOL_CALLS]"))
        reasoning, _, calls, _ = chat(worker, **script, parallel_tool_calls=False)
        assert reasoning == "Hm."
        assert are_right(calls)


def function(**fields):
    return [{"type": "function", "function": {"name": "f"} | fields}]


@pytest.mark.parametrize(
    ("fields", "parameter", "words"),
    [
        ({"tools": [{"type": "custom", "custom": {}}]}, "tools[0]", "custom"),
        ({"tools": function(name='a"b')}, "tools[0]", "'name'"),
        ({"tools": function() * 2}, "tools[1]", "different"),
        ({"tools": function() * 513}, "tools", "512"),
        ({"tools": function(parameters={"$ref": "a"}, strict=True)}, "tools[0]", "'$ref' at #"),
        ({"tools": function(parameters={"type": "null"}, strict=True)}, "tools[0]", "no object"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice", "lacks"),
        ({"tool_choice": function()[0]}, "tool_choice", "lacks"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice", "'tools'"),
        (
            {"messages": [{"role": "assistant", "tool_calls": function(arguments="[")}]},
            "messages[0]",
            "'tool_calls[0]': 'arguments': not valid JSON",
        ),
    ],
)
def test_bad_tools_are_refused_by_name(served, fields, parameter, words):
    body = {"model": add_adapter(served, TEMPLATES["hermes"]), "messages": MESSAGES, "tools": TOOLS}
    error = refusal(served, CHAT, body | fields)
    assert (error["param"], words in error["message"]) == (parameter, True), error


def test_a_tool_without_strict_keeps_what_can_be_enforced(served):
    schema = SCHEMA | {"not": {}, "properties": SCHEMA["properties"] | {"x": {"$ref": "a"}}}
    tools = function(name="say", parameters=schema | {"maxProperties": 1})
    assert are_right(chat(served, tools=tools, tool_choice="required", temperature=50, seed=1)[2])


@pytest.mark.parametrize("kind", [str, Special])
def test_reasoning_is_split_off_on_request_and_a_constraint_starts_after_it(served, kind):
    pieces = kind("<think>"), "\nHm, é.\n", kind("</think>"), "\n\nHello"
    script = scripted(served, PLAIN, *pieces) | {"tools": []}

    assert chat(served, **script)[:2] == ("", "".join(pieces))
    assert chat(served, **script, separate_reasoning=True)[:2] == ("\nHm, é.\n", "Hello")
    assert chat(served, **script, include_reasoning=False)[:2] == ("", "Hello")

    script |= {"separate_reasoning": True, "structured_outputs": {"choice": ["Bye"]}}
    assert chat(served, **script) == ("\nHm, é.\n", "Bye", [], "stop")


def test_the_prompt_may_have_opened_or_closed_the_reasoning(served):
    script = scripted(served, TEMPLATES["hermes"], "Hm</think>", "Hello")
    script |= {"separate_reasoning": True}

    opened = chat(served, **script, chat_template_kwargs={"tail": "<think>\n"})
    closed = chat(served, **script, chat_template_kwargs={"tail": "<think>\n\n</think>\n\n"})
    assert (opened[:2], closed[:2]) == (("Hm", "Hello"), ("", "Hm</think>Hello"))


def test_adapters_with_different_formats_call_from_one_grpc_batch(served):
    tools = [pb.Tool(name="say", parameters_json=json.dumps(SCHEMA)), pb.Tool(name="say_nothing")]
    wanted = pb.Chat(messages=MESSAGES, tools=tools, tool_choice="TOOL_CHOICE_REQUIRED")
    sampling = {"temperature": 50, "seed": 3}
    prompts = [
        pb.Prompt(chat=wanted, adapter=add_adapter(served, source), sampling=sampling)
        for source in TEMPLATES.values()
    ]
    calls, tokens = [[] for _ in prompts], [[] for _ in prompts]

    for response in served.client.generate(*prompts):
        assert response.text == ""
        tokens[response.index] += response.tokens
        for piece in response.tool_calls:
            calls[response.index] += [[piece.name, ""]] if piece.id else []
            calls[response.index][piece.index][1] += piece.arguments_json

    assert all(are_right(made) for made in calls)
    assert [generate(served, prompt)[0].tokens for prompt in prompts] == tokens
    starts = ["<tool_call>", ("{", "<|python_tag|>"), "[TOOL_CALLS]", "[TOOL_CALLS]say"]
    for start, written in zip(starts, tokens, strict=True):
        assert served.client.detokenize(written).startswith(start)


def test_grpc_has_reasoning_and_refusals_too(served):
    adapter = add_adapter(served, TEMPLATES["hermes"], "Hm</think>")
    wanted = pb.Chat(
        messages=MESSAGES, separate_reasoning=True, variables_json='{"tail": "<think>"}'
    )
    prompt = pb.Prompt(chat=wanted, adapter=adapter, allowed_token_ids=[FIRST_SPARE], max_tokens=2)
    pieces = list(served.client.generate(prompt))

    assert "".join(piece.reasoning for piece in pieces) == "Hm"
    assert "".join(piece.text for piece in pieces) == "Hm</think>"
    with refused(Code.INVALID_ARGUMENT, "'tools[0]'", "'parameters_json'"):
        generate(served, pb.Prompt(chat={"tools": [{"name": "f", "parameters_json": "["}]}))


def test_openais_stream_helper_puts_the_calls_together(served):
    fields = {"model": add_adapter(served, TEMPLATES["hermes"]), "logit_bias": {END: 100}}

    with openai_client(served).chat.completions.stream(
        **fields, messages=MESSAGES, tools=TOOLS[:1], tool_choice="required", seed=0
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.tool_calls[0].function.parsed_arguments == ARGUMENTS
