"""What a model says comes back as the reasoning, the text and the calls that it meant."""

import json

import jsonschema
import pytest

from polylora import pb
from support.answers import CHAT, MESSAGES, chat_answer, grpc_answers
from support.calls import Finish
from support.golden import SAMPLES, needs_samples
from support.scripts import (
    END,
    TEMPLATES,
    Special,
    add_adapter,
    refusal,
    scripted,
    start_roomy,
    template,
)
from support.token_folders import FIRST_SPARE

READ = {
    "type": "object",
    "properties": {
        "offset": {"type": "integer"},
        "path": {"type": "string"},
        "limit": {"type": "number", "minimum": 0},
    },
    "required": ["path"],
}
SCHEMAS = {"read": READ, "f": {"type": "object", "properties": {}}}
ARGUMENTS = '{"path": "5", "limit": 3e-05, "offset": 12345678901234567890}'
CALL = f'{{"name": "read", "arguments": {ARGUMENTS}}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"
DRAFT = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
XML = (
    "<tool_call>\n<function=read>\n<parameter=path>\n5\n</parameter>\n"
    "<parameter=limit>\n3e-05\n</parameter>\n"
    "<parameter=offset>\n12345678901234567890\n</parameter>\n</function>\n</tool_call>"
)
GEMMA = (
    '<|tool_call>call:read{path:<|"|>5<|"|>,limit:3e-05,offset:12345678901234567890}<tool_call|>'
)
SAID = {
    "hermes": HERMES,
    "qwen3_xml": XML,
    "phi4_mini_json": f"<|tool_call|>[{CALL}]<|/tool_call|>",
    "granite": f"<|tool_call|>[{CALL}]",
    "gemma4": GEMMA,
    "mistral_args": f"[TOOL_CALLS]read[ARGS]{ARGUMENTS}",
    "mistral": f"[TOOL_CALLS][{CALL}]",
    "llama3_json": f'{{"name": "read", "parameters": {ARGUMENTS}}}',
}
MARKERS = {
    "hermes": ["<tool_call>", "</tool_call>"],
    "qwen3_xml": ["<tool_call>", "</tool_call>"],
    "phi4_mini_json": ["<|tool_call|>", "<|/tool_call|>"],
    "granite": ["<|tool_call|>"],
    "gemma4": ["<|tool_call>", "<tool_call|>", '<|"|>'],
    "mistral_args": ["[TOOL_CALLS]", "[ARGS]"],
    "mistral": ["[TOOL_CALLS]"],
    "llama3_json": ["<|python_tag|>"],
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def template_of(name):
    """It writes a history's calls in this format, though with arguments of its own."""
    before, after = SAID[name].split("read")
    return template(
        f"{{% raw %}}{before}{{% endraw %}}{{{{ m.tool_calls[0].function.name }}}}"
        f"{{% raw %}}{after}{{% endraw %}}{{{{ m.tool_calls[0].function.arguments }}}}"
    )


def http_tools(schemas):
    return [
        {"type": "function", "function": {"name": name, "description": "A.", "parameters": schema}}
        for name, schema in schemas.items()
    ]


def grpc_tools(schemas):
    return [
        pb.Tool(name=name, description="A.", parameters_json=json.dumps(schema))
        for name, schema in schemas.items()
    ]


def hear(worker, source, said, schemas=SCHEMAS, split=False, stop=(), **variables):
    """The answer of a model that says this in one token. HTTP and gRPC must agree on it."""
    script = scripted(worker, source, said)
    answer = chat_answer(
        worker,
        **script,
        tools=http_tools(schemas),
        separate_reasoning=split,
        stop=stop,
        chat_template_kwargs=variables,
    )

    chat = pb.Chat(
        messages=MESSAGES,
        tools=grpc_tools(schemas),
        separate_reasoning=split,
        variables_json=json.dumps(variables),
    )
    prompt = pb.Prompt(chat=chat, adapter=script["model"], stop=stop, max_tokens=1)
    prompt.allowed_token_ids.append(FIRST_SPARE)
    prompt.ignore_eos = True  # A constraint would allow the end token at once.
    assert grpc_answers(worker, prompt)[0][:3] == answer[:3]
    return answer


def exactly(arguments):
    """The members in their order, and the numbers as they are written."""
    return json.loads(
        arguments, object_pairs_hook=list, parse_int=lambda n: [n], parse_float=lambda n: [n]
    )


def is_the_call(answer, reasoning="", text=""):
    calls = [(name, exactly(arguments)) for name, arguments in answer[2]]
    wanted = reasoning, text, [("read", exactly(ARGUMENTS))], "tool_calls"
    assert (*answer[:2], calls, answer[3]) == wanted
    return True


@pytest.mark.parametrize("name", SAID)
def test_arguments_come_in_any_order_and_keep_their_digits(served, name):
    assert is_the_call(hear(served, template_of(name), SAID[name]))


@pytest.mark.parametrize(
    "said",
    [
        f'{{"type": "function", "name": "read", "parameters": {ARGUMENTS}}}',
        f'{{\n  "name" : "read",\n  "arguments":{ARGUMENTS},\n  "id": "call_1"\n}}\n',
        f'{{"parameters": {ARGUMENTS}, "name": "read"}}',
        f'<|python_tag|>{{"arguments":{ARGUMENTS},"type":"function","name":"read"}}',
    ],
)
def test_a_call_is_recognised_however_its_json_is_spelled(served, said):
    assert is_the_call(hear(served, TEMPLATES["llama3_json"], said))


@pytest.mark.parametrize(
    "said",
    [
        '{"type": "function", "name": "sine", "parameters": {"x": 1}}',
        '{"name": "read", "pages": 3}',
        '{"parameters": {"path": 1}, "name": "read"}',
        '{"parameters": {"a": 1}}',
    ],
)
def test_other_json_stays_text(served, said):
    assert hear(served, TEMPLATES["llama3_json"], said) == ("", said, [], "stop")


@needs_samples
@pytest.mark.parametrize(
    ("file", "said", "reasoning"),
    [
        ("Qwen-Qwen3-0.6B", f"<think>\nHm\n</think>\n\n{HERMES}", "\nHm\n"),
        ("HuggingFaceTB-SmolLM3-3B", f"<think>\nHm\n</think>\n{HERMES}", "\nHm\n"),
        ("Qwen3.5-4B", f"Hm\n</think>\n\n{XML}", "Hm\n"),
        ("Qwen3-Coder", XML, ""),
        ("google-gemma-4-31B-it", f"<|channel>thought\nHm<channel|>{GEMMA}", "Hm"),
        ("ibm-granite-granite-3.3-2B-Instruct", SAID["granite"], ""),
        ("ibm-granite-granite-4.0", HERMES, ""),
        ("meta-llama-Llama-3.1-8B-Instruct", SAID["llama3_json"], ""),
        (
            "mistralai-Ministral-3-14B-Reasoning-2512",
            f"[THINK]Hm[/THINK]{SAID['mistral_args']}",
            "Hm",
        ),
        ("mistralai-Mistral-Nemo-Instruct-2407", SAID["mistral"], ""),
    ],
)
def test_real_templates_need_no_flag(served, file, said, reasoning):
    source = (SAMPLES / f"templates/{file}.jinja").read_text()
    assert is_the_call(hear(served, source, said, split=True, enable_thinking=True), reasoning)


@pytest.mark.parametrize("name", SAID)
@pytest.mark.parametrize("kind", [str, Special])
def test_random_answers_are_valid_calls(served, name, kind):
    short = {"type": "string", "maxLength": 3}
    item = {"properties": {"k": {"enum": [None, True, 'a"\n', 1.5]}}, "required": ["k"]}
    properties = {
        "text": short,
        "either": {"anyOf": [short, {"type": "integer", "minimum": -9, "maximum": 9}]},
        "items": {"type": "array", "items": item | {"type": "object"}, "maxItems": 2},
    }
    schemas = {"a": {"properties": properties, "required": ["items"]}, "ab": item}

    adapter = add_adapter(served, template_of(name), *map(kind, MARKERS[name]))
    chat = pb.Chat(messages=MESSAGES, tools=grpc_tools(schemas), tool_choice="TOOL_CHOICE_REQUIRED")
    prompts = [
        pb.Prompt(chat=chat, adapter=adapter, sampling={"temperature": 50, "seed": seed})
        for seed in range(16)
    ]

    for _, text, calls, last in grpc_answers(served, *prompts):
        assert (text, last.finish, len(calls) > 0) == ("", Finish.FINISH_STOP, True), last
        for tool, arguments in calls:
            jsonschema.validate(json.loads(arguments), schemas[tool] | {"type": "object"})


def test_a_call_that_is_drafted_in_reasoning_is_not_made(served):
    said = f"<think>Maybe {DRAFT}</think>\n\n{HERMES}"

    assert is_the_call(hear(served, TEMPLATES["hermes"], said), "", f"<think>Maybe {DRAFT}</think>")
    assert is_the_call(hear(served, TEMPLATES["hermes"], said, split=True), f"Maybe {DRAFT}")


def test_a_draft_may_have_special_tokens(served):
    pieces = "<think>", Special("<tool_call>"), "?</think>No"
    script = scripted(served, TEMPLATES["hermes"], *pieces)
    answer = chat_answer(served, **script, tools=http_tools(SCHEMAS), separate_reasoning=True)

    assert answer == ("<tool_call>?", "No", [], "stop")


@pytest.mark.parametrize("end", ["", "</think>"])
def test_a_call_that_ends_the_reasoning_and_the_answer_is_made(served, end):
    source = TEMPLATES["hermes"]

    assert is_the_call(hear(served, source, f"<think>So {HERMES}{end}", split=True), "So ")
    assert is_the_call(hear(served, source, f"So {HERMES}{end}", tail="<think>\n"), "", f"So {end}")


@pytest.mark.parametrize("schemas", [{}, SCHEMAS])
@pytest.mark.parametrize("stop", [["."], ["\n"], ["<t", "."]])
def test_stop_strings_apply_to_the_answer(served, schemas, stop):
    reasoning = "\n<think>\nA.\nB.\n</think>\n\n"
    said = reasoning + ("Yes\nNo" if stop == ["\n"] else "Yes. No")
    fields = {"schemas": schemas, "stop": stop}

    assert hear(served, TEMPLATES["hermes"], said, **fields) == ("", reasoning + "Yes", [], "stop")
    assert hear(served, TEMPLATES["hermes"], said, **fields, split=True)[:2] == (
        "\nA.\nB.\n",
        "Yes",
    )


def test_a_stop_string_may_end_the_reasoning_or_be_met_at_once(served):
    source = TEMPLATES["hermes"]

    assert hear(served, source, "<think>A</think>B", {}, stop=["</think>"])[1] == "<think>A"
    assert hear(served, source, " \nA", {}, stop=["\n"])[1] == " "


@pytest.mark.parametrize(
    "pieces",
    [
        (Special("[THINK]"), "hm", Special("[/THINK]"), "Yes"),
        (Special("<|channel>"), "thought\nhm", Special("<channel|>"), "Yes"),
        (" <think>", "hm", "</think>", "Yes"),
    ],
)
@pytest.mark.parametrize("tools", [[], http_tools(SCHEMAS)])
def test_reasoning_is_recognised_from_the_vocabulary(served, pieces, tools):
    script = scripted(served, TEMPLATES["hermes"], *pieces) | {"tools": tools}

    assert chat_answer(served, **script, separate_reasoning=True)[:2] == ("hm", "Yes")
    assert chat_answer(served, **script)[:2] == ("", "".join(pieces))


def test_a_constrained_text_never_has_reasoning_in_it(served):
    script = scripted(served, TEMPLATES["hermes"], "<think>", "hm</think>", '{"a": 1}')
    script |= {"response_format": {"type": "json_object"}}
    opened = script | {"chat_template_kwargs": {"tail": "<think>\n"}}

    assert chat_answer(served, **script)[:2] == ("", '{"a": 1}')
    assert chat_answer(served, **script, separate_reasoning=True)[:2] == ("hm", '{"a": 1}')
    assert chat_answer(served, **opened)[:2] == ("hm", '{"a": 1}')


def test_over_grpc_a_constraint_starts_after_a_special_end_of_reasoning(served):
    source = TEMPLATES["hermes"] + "[THINK]"
    adapter = add_adapter(served, source, Special("[/THINK]"), "Yes")
    prompts = [
        pb.Prompt(
            chat={"messages": MESSAGES},
            adapter=adapter,
            regex="Yes",
            allowed_token_ids=[FIRST_SPARE, FIRST_SPARE + 1, END],
            sampling={"temperature": 50, "seed": seed},
        )
        for seed in range(8)
    ]
    answers = grpc_answers(served, *prompts)

    assert {answer[1] for answer in answers} == {"Yes"}
    assert {"", "Yes"} <= {answer[0] for answer in answers}


def test_a_model_that_reasons_may_do_so_before_a_forced_call(served):
    script = scripted(served, TEMPLATES["hermes"], "<think>", "hm</think>\n\n", HERMES)
    answer = chat_answer(served, **script, tools=http_tools(SCHEMAS), tool_choice="required")

    assert is_the_call(answer, "", "<think>hm</think>")


def test_prompts_of_one_request_share_only_rules_that_are_the_same(served):
    adapter = add_adapter(served, TEMPLATES["hermes"])
    orders = ["ab", "ab", "ba", "ab"]
    schemas = [
        {"type": "object", "properties": {key: {"const": 1} for key in order}, "required": [*"ab"]}
        for order in orders
    ]
    prompts = [
        pb.Prompt(chat={"messages": MESSAGES}, adapter=adapter, json_schema=json.dumps(schema))
        for schema in schemas
    ]

    assert ["".join(json.loads(a[1])) for a in grpc_answers(served, *prompts)] == orders


def test_tools_without_strict_do_not_take_a_request_over_a_limit(served):
    source = template("<tool_call>\n{{ m.tool_calls[0].function | tojson }}\n</tool_call>", "")
    costly = {"properties": {"a": {"type": "string", "pattern": "a.{13}$"}}}
    tools = http_tools({f"t{index}": costly for index in range(100)} | {"read": READ})
    tools[-1]["function"]["strict"] = True
    wrong = HERMES.replace('"5"', "5")
    script = scripted(served, "{{ tools[0] }}" + source, wrong, HERMES)

    assert is_the_call(chat_answer(served, **script, tools=tools, parallel_tool_calls=False))


def test_a_name_cannot_have_what_ends_a_name(served):
    body = {"model": add_adapter(served, template_of("gemma4")), "messages": MESSAGES}
    error = refusal(served, CHAT, body | {"tools": http_tools({"a{": READ})})

    assert (error["param"], "'a{'" in error["message"]) == ("tools", True)


@pytest.mark.parametrize(("kind", "value"), [("text", "5"), ("count", 5)])
def test_a_value_in_xml_has_the_type_that_earlier_arguments_ask_for(served, kind, value):
    parts = [
        {"properties": {"kind": {"const": name}, "value": {"type": wanted}}, "required": ["kind"]}
        for name, wanted in [("text", "string"), ("count", "integer")]
    ]
    said = (
        f"<tool_call>\n<function=read>\n<parameter=kind>\n{kind}\n</parameter>\n"
        "<parameter=value>\n5\n</parameter>\n</function>\n</tool_call>"
    )
    [(_, arguments)] = hear(served, template_of("qwen3_xml"), said, {"read": {"anyOf": parts}})[2]

    assert json.loads(arguments) == {"kind": kind, "value": value}
