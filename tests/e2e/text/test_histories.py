"""Tools and histories on templates that would ignore, drop or refuse them."""

import json
import re
from decimal import Decimal

import pytest

from local_worker import LocalWorker
from polylora import pb
from support.calls import load, render
from support.files import copy_fixture, inline
from support.golden import FIXTURES, needs_samples
from support.prompting import (
    CHAT,
    RESPONSES,
    SAMPLE_FILES,
    TOOLS,
    VARIABLES,
    call,
    calling,
    function,
    in_order,
    post,
    prompt_of,
    result,
    sample,
    says,
    tokens_of,
)
from support.scripts import (
    PLAIN,
    TEMPLATES,
    add_adapter,
    refusal,
    scripted,
    start_roomy,
    template,
)
from support.token_folders import FIRST_SPARE, save_tokenizer
from support.web import HTTP, fetch

SYSTEM, QUESTION = says("system", "Be brief."), says("user", "Open it.")
JSON_CALL = '{"name": "read_file", "arguments": {"path": "a.txt"}}'
HERMES_CALL = f"<tool_call>\n{JSON_CALL}\n</tool_call>"
XML_CALL = "<function=read_file>\n<parameter=path>\na.txt\n</parameter>\n</function>"
FAMILY_CALLS = {
    "qwen3_coder": f"<tool_call>\n{XML_CALL}\n</tool_call>",
    "qwen3_5": f"<tool_call>\n{XML_CALL}\n</tool_call>",
    "gemma4": '<|tool_call>call:read_file{path:<|"|>a.txt<|"|>}<tool_call|>',
    "gpt_oss": ' to=functions.read_file<|channel|>commentary json<|message|>{"path": "a.txt"}',
    "granite3": f"<|tool_call|>[{JSON_CALL}]",
    "llama3": JSON_CALL.replace("arguments", "parameters"),
    "ministral": '[TOOL_CALLS]read_file[ARGS]{"path": "a.txt"}',
    "nemo": f"[TOOL_CALLS][{JSON_CALL}]",
}
FLAT = {"type": "function", **TOOLS[0]["function"]}
HISTORY = [QUESTION, calling(call("call_1", '{"path": "a.txt"}')), result("call_1", "Dear Ann")]

# This one has no role but the user's and the assistant's, and wants them to take turns.
STRICT = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{{ m.role }}: {{ m.content }};"
    "{% endfor %}"
)
OWN_TEMPLATES = {"plain": PLAIN, "strict": STRICT}
EVERY_TEMPLATE = [*OWN_TEMPLATES, *(pytest.param(n, marks=needs_samples) for n in SAMPLE_FILES)]


def source_of(name):
    return OWN_TEMPLATES.get(name) or sample(name)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


@pytest.mark.parametrize("name", EVERY_TEMPLATE)
def test_a_tool_loop_needs_no_flag(served, name):
    written = FAMILY_CALLS.get(name, HERMES_CALL)
    settings = {"tools": TOOLS, "chat_template_kwargs": VARIABLES | {"enable_thinking": False}}
    fields = scripted(served, source_of(name), written) | settings
    messages = [SYSTEM, QUESTION]

    [choice] = post(served, CHAT, fields | {"messages": messages, "max_tokens": 9})["choices"]
    [made] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], made["function"]["name"]) == ("tool_calls", "read_file")
    assert json.loads(made["function"]["arguments"]) == {"path": "a.txt"}

    messages += [choice["message"], result(made["id"], "Dear Ann")]
    header = "<|channel|>final<|message|>" if name == "gpt_oss" else ""
    fields = scripted(served, source_of(name), header + "A letter.") | settings
    response = post(served, CHAT, fields | {"messages": messages})
    assert response["choices"][0]["message"]["content"] == "A letter."

    # Mistral Nemo's template adds the call's id.
    prompt = prompt_of(served, fields["model"], messages, **settings)
    assert in_order(prompt, "get_time", "Open it.", written.removesuffix("}]"), "Dear Ann")
    assert in_order(prompt, "Be brief.", "Open it.")
    count = len(tokens_of(served, fields["model"], messages, **settings))
    assert response["usage"]["prompt_tokens"] == count


A, B = call("call_a", '{"path": "first"}'), call("call_b", '{"path": "second"}')
LATER = says("user", "Go on.")
HISTORIES = {
    "cut off": ([calling(call("c", '{"path": "lo')), result("c", "Bad JSON")], ["lo", "Bad JSON"]),
    "cut off and unanswered": ([calling(call("c", '{"pa')), LATER], ["pa", "Go on."]),
    "cut off at once": ([calling(call("c", "")), result("c", "Done")], ["read_file", "Done"]),
    "empty": ([says("assistant", ""), LATER], ["Go on."]),
    "only reasoning": ([says("assistant", None, reasoning="Hm"), LATER], ["Go on."]),
    "text and a call": ([calling(A, content="Wait."), result("call_a", "One")], ["first", "One"]),
    "parallel": ([calling(A, B), result("call_a", "One"), result("call_b", "Two")], ["One", "Two"]),
    "half answered": ([calling(A, B), result("call_b", "Two"), LATER], ["first", "second", "Two"]),
    "interrupted": ([calling(A), result("call_a", "One"), LATER], ["first", "One", "Go on."]),
    "two answers": ([says("assistant", "Yes"), says("assistant", "No"), LATER], ["Yes", "No"]),
    "two questions": ([LATER], ["Go on."]),
    "a late instruction": ([says("assistant", "Yes"), says("developer", "Rhyme."), LATER], ["Rhy"]),
}


@pytest.mark.parametrize("name", EVERY_TEMPLATE)
def test_whatever_the_worker_writes_it_takes_in_the_next_history(served, name):
    model = add_adapter(served, source_of(name))

    for label, (turns, words) in HISTORIES.items():
        for tools in TOOLS, None:
            prompt = prompt_of(served, model, [SYSTEM, QUESTION, *turns], tools=tools)
            assert in_order(prompt, "Open it.", *words), (label, prompt)


def test_the_workers_own_cut_off_call_comes_back_as_it_was_written(served):
    start = '<tool_call>\n{"name": "read_file", "arguments": {"path": "lo'
    fields = scripted(served, TEMPLATES["hermes"], start) | {"tools": TOOLS}
    body = fields | {"messages": [QUESTION], "max_tokens": 1}
    message = post(served, CHAT, body)["choices"][0]["message"]

    post(served, CHAT, body | {"messages": [QUESTION, message, LATER]})
    prompt = prompt_of(served, fields["model"], [QUESTION, message, LATER])
    assert json.dumps({"invalid_json": '{"path": "lo'}) in prompt

    body = fields | {"tools": [FLAT], "max_output_tokens": 1}
    items = post(served, RESPONSES, body | {"input": "Hi"})["output"]
    post(served, RESPONSES, body | {"input": [QUESTION, *items, LATER]})


def test_a_template_that_takes_one_call_gets_each_with_its_own_result(served):
    first_only = template("{{ m.tool_calls[0].function.arguments.values() | first }}")
    messages = [QUESTION, calling(A, B, content="So"), result("call_b", "2"), result("call_a", "1")]

    assert prompt_of(served, add_adapter(served, first_only), messages) == (
        "user: Open it.;assistant: Sofirst;tool: 1call_a;assistant: second;tool: 2call_b;"
    )


def test_a_template_that_needs_a_results_name_gets_that_of_its_call(served):
    source = TEMPLATES["hermes"].replace("m.tool_call_id", "'@' + m.name if m.role == 'tool'")
    assert prompt_of(served, add_adapter(served, source), HISTORY).endswith("Dear Ann@read_file;")


def test_long_ids_become_nine_letters_that_are_the_same_in_every_turn(served):
    source = template(
        "{% for c in m.tool_calls %}{{ raise_exception('Bad id') if c.id | length != 9 }}"
        "{{ c.function.arguments }}#{{ c.id }}{% endfor %}"
    )
    model = add_adapter(served, source)
    own = [calling(call("abcDEF123", "{}")), result("abcDEF123", "#")]
    turns = [QUESTION, calling(A, B), result("call_b", "#"), result("call_a", "#"), *own]
    prompt = prompt_of(served, model, turns)
    a, b, *rest = re.findall(r"#([A-Za-z0-9]{9})\b", prompt)

    assert (rest, a != b) == ([b, a, "abcDEF123", "abcDEF123"], True)
    assert prompt.startswith(prompt_of(served, model, turns[:4]))

    # Over gRPC a history may have no ids at all.
    unnamed = {"role": "assistant", "tool_calls": [{"name": "f"}, {"name": "g"}]}
    text = render(served, [QUESTION, unnamed, says("tool", "#"), says("tool", "#")], model).text
    a, b, *rest = re.findall(r"#([A-Za-z0-9]{9})\b", text)
    assert (rest, a != b) == ([a, b], True)


def test_tools_go_where_the_template_looks_for_them(served):
    functions = json.dumps([tool["function"] for tool in TOOLS])

    for variable in "xml_tools", "available_tools":
        source = f"<tool_call>:{{{{ {variable} | default([]) | tojson }}}}" + PLAIN
        prompt = prompt_of(served, add_adapter(served, source), HISTORY, tools=TOOLS)
        assert prompt.startswith(f"<tool_call>:{json.dumps(TOOLS)}user: Open it.;assistant: <tool_")

    model = add_adapter(
        served, PLAIN.replace(";", "{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools }};")
    )
    assert prompt_of(served, model, [SYSTEM, *HISTORY], tools=TOOLS) == (
        f"system: Be brief.<|tool|>{functions}<|/tool|>;user: Open it.;"
        f"assistant: <|tool_call|>[{JSON_CALL}]<|/tool_call|>;tool: Dear Ann;"
    )


def test_a_template_with_an_unknown_format_is_used_only_when_nothing_may_be_called(served):
    model = add_adapter(served, template("CALL {{ m.tool_calls[0].function.arguments }}"))
    own = prompt_of(served, model, HISTORY, tools=TOOLS, tool_choice="none")
    replaced = prompt_of(served, model, HISTORY, tools=TOOLS)

    assert own.startswith(json.dumps(TOOLS))
    assert "CALL {'path'" in own
    assert in_order(replaced, "system: # Tools", "get_time", HERMES_CALL)
    assert "CALL" not in replaced


def test_grpc_gets_the_same_prompt(served):
    model = add_adapter(served, STRICT)
    made = {"id": "call_1", "name": "read_file", "arguments_json": '{"path": "a.txt"}'}
    messages = [SYSTEM, QUESTION, {"role": "assistant", "tool_calls": [made]}, HISTORY[2]]
    tools = [
        pb.Tool(
            name=f["name"],
            description=f["description"],
            parameters_json=json.dumps(f["parameters"]),
        )
        for f in (tool["function"] for tool in TOOLS)
    ]
    expected = tokens_of(served, model, [SYSTEM, *HISTORY], tools=TOOLS)

    assert list(render(served, messages, model, tools=tools).tokens) == expected
    prompt = pb.Prompt(chat={"messages": messages, "tools": tools}, adapter=model, max_tokens=1)
    assert list(served.client.generate(prompt))[-1].prompt_tokens == len(expected)


MARKERS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """The markers are the model's special tokens, since an adapter's are tokens in any text."""
    folder = copy_fixture("llama/model", tmp_path_factory.mktemp("marked") / "model")
    save_tokenizer(folder, *MARKERS)
    with LocalWorker(folder, HTTP, "--kv-tokens=512") as worker:
        yield worker


@pytest.mark.parametrize("name", OWN_TEMPLATES)
def test_only_the_markers_that_the_worker_writes_are_special_tokens(marked, name):
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = source_of(name)
    model = load(marked, name, files=files).name

    def markers_in(text, **fields):
        messages = [
            says("system", text),
            says("user", text),
            calling(call("c", json.dumps({text: text}), name=text), content=text),
            result("c", text),
            says("user", text),
            calling(call("d", "{" + text)),
        ]
        tokens = tokens_of(marked, model, messages, tools=[function(text)], **fields)
        return [MARKERS[token - FIRST_SPARE] for token in tokens if token >= FIRST_SPARE]

    calls, results = MARKERS[:2], MARKERS[2:]
    expected = calls + calls + results + calls
    assert markers_in("".join(MARKERS)) == markers_in("a") == expected
    assert markers_in("".join(MARKERS), continue_final_message=True) == expected
    assert len(markers_in("".join(MARKERS), parse_special_tokens=True)) > len(expected)


@pytest.mark.parametrize("name", OWN_TEMPLATES)
def test_users_share_the_tools_that_the_worker_writes_and_not_the_documents(served, name):
    model = add_adapter(served, source_of(name))
    secret = "A secret. " * 20
    chat = {"messages": [SYSTEM, says("user", secret)], "tools": TOOLS}
    documents = [{"text": secret}]

    def usage(user, **fields):
        body = chat | fields | {"model": model, "user": user, "max_tokens": 1}
        return post(served, CHAT, body)["usage"]["prompt_tokens_details"]["cached_tokens"]

    def tokens_before(word, **fields):
        text = prompt_of(served, model, **chat, **fields).partition(word)[0]
        return len(
            post(served, "/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
        )

    page = served.info().page_tokens
    for fields in {}, {"documents": documents}:
        usage("ann", **fields)
        shared = usage(f"bob{len(fields)}", **fields)
        assert tokens_before("</tools>", **fields) - page < shared
        assert shared <= tokens_before("A secret", **fields) + 1 < usage("ann", **fields)


@pytest.mark.parametrize("name", EVERY_TEMPLATE)
def test_instructions_and_a_developers_item_both_reach_the_model(served, name):
    model = add_adapter(served, source_of(name))
    items = [says("developer", "Rhyme."), QUESTION]
    body = {"model": model, "chat_template_kwargs": VARIABLES, "max_output_tokens": 1}
    usage = post(served, RESPONSES, body | {"instructions": "Be brief.", "input": items})["usage"]

    assert usage["input_tokens"] == len(tokens_of(served, model, [SYSTEM, *items]))
    assert in_order(prompt_of(served, model, [SYSTEM, *items]), "Be brief.", "Rhyme.", "Open it.")


NUMBERS = [
    "9223372036854775807",
    "9223372036854775808",
    "9223372036854776000",
    "-9223372036854775809",
    "1" + "0" * 400,
    "3.14159265358979323846",
    "1e999",
    "-1E-999",
    "0.1",
    "1e-07",
]


def with_numbers(body):
    """Python would round some of them."""
    return json.dumps(body).replace('"NUMBERS"', f"[{', '.join(NUMBERS)}]").encode()


@pytest.mark.parametrize("source", [PLAIN, TEMPLATES["hermes"]], ids=["written", "rendered"])
def test_numbers_keep_their_digits_in_tools_and_histories(served, source):
    listed = f"[{', '.join(NUMBERS)}]"
    calls = call("a", f'{{"n": {listed}}}'), call("b", {"n": "NUMBERS"})
    body = {"model": add_adapter(served, source), "messages": [QUESTION, calling(*calls)]}
    body["tools"] = [function("count", n={"type": "number", "examples": "NUMBERS"})]
    tokens = post(served, "/tokenize", with_numbers(body))["tokens"]

    assert served.client.detokenize(tokens).count(listed) == 3

    made = {
        "role": "assistant",
        "tool_calls": [{"name": "f", "arguments_json": f'{{"n": {listed}}}'}],
    }
    tools = [pb.Tool(name="f", parameters_json=f'{{"examples": {listed}}}')]
    assert render(served, [QUESTION, made], body["model"], tools=tools).text.count(listed) == 2


def test_a_bound_beyond_64_bits_is_accepted_and_repeated_exactly(served):
    bounded = {"type": "integer", "minimum": 1, "maximum": 9223372036854776000}
    tool = function("count", n=bounded)
    body = {"messages": [QUESTION], "tools": [tool], "tool_choice": "required", "max_tokens": 1}
    post(served, CHAT, body)

    flat = {"type": "function", **function("f", n={"examples": "NUMBERS"})["function"]}
    body = {"input": "Hi", "tools": [flat], "max_output_tokens": 1, "top_p": 0.123456789012}
    exact = {"parse_float": Decimal}
    wanted = json.loads(with_numbers(body), **exact)

    whole = fetch(served, RESPONSES, with_numbers(body))[1]
    last = fetch(served, RESPONSES, with_numbers(body | {"stream": True}))[1].split("data: ")[-1]
    for response in json.loads(whole, **exact), json.loads(last, **exact)["response"]:
        assert (response["tools"], response["top_p"]) == (wanted["tools"], wanted["top_p"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"seed": 18446744073709551615}', "'seed'"),
        ('{"max_tokens": 1e999}', "'max_tokens'"),
        ('{"metadata": 0123456789012345678901}', "not valid JSON"),
        ('{"metadata": {123456789012345678901: 1}}', "not valid JSON"),
        ('{"metadata": [' + "1e999," * 65536 + "1e999]}", "65536 numbers"),
    ],
    ids=["seed", "count", "leading zero", "key", "too many"],
)
def test_a_long_number_is_refused_where_it_is_wrong(served, text, words):
    assert words in refusal(served, CHAT, text.encode())["message"]
