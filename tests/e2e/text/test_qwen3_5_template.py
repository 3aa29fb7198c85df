"""An agent's turns with Qwen3.5's template, which opens the reasoning and writes calls in XML."""

import json

import pytest

from polylora import pb
from support.answers import grpc_answers
from support.golden import needs_samples
from support.prompting import (
    CHAT,
    RESPONSES,
    call,
    calling,
    function,
    post,
    prompt_of,
    result,
    sample,
    says,
    tokens_of,
)
from support.scripts import add_adapter, scripted, start_roomy
from support.token_folders import FIRST_SPARE

pytestmark = needs_samples

TOOL = function("read_file", path={"type": "string"}, lines={"type": "array"})
DESCRIBED = TOOL["function"]
ARGUMENTS = {"path": "5", "lines": [1, 2]}
XML = (
    "<tool_call>\n<function=read_file>\n<parameter=path>\n5\n</parameter>\n"
    "<parameter=lines>\n[1, 2]\n</parameter>\n</function>\n</tool_call>"
)
SYSTEM, QUESTION = says("system", "Be brief."), says("user", "Open it.")
LETTER = "Dear Ann"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


# Each of the next four gives the answer's reasoning, text and arguments. It then sends the answer
# back with the call's result, and gives the length of that prompt too.
def over_chat(worker, script, thinks):
    body = script | {"tools": [TOOL], "reasoning_effort": "high" if thinks else "none"}
    body["separate_reasoning"] = True
    message = post(worker, CHAT, body | {"messages": [SYSTEM, QUESTION]})["choices"][0]["message"]
    [made] = message["tool_calls"]

    messages = [SYSTEM, QUESTION, message, result(made["id"], LETTER)]
    length = post(worker, CHAT, body | {"messages": messages})["usage"]["prompt_tokens"]
    arguments = json.loads(made["function"]["arguments"])
    return message.get("reasoning", ""), message["content"], arguments, length


def over_responses(worker, script, thinks):
    body = script | {"tools": [{"type": "function", **DESCRIBED}], "instructions": "Be brief."}
    body |= {"reasoning": {"effort": "high" if thinks else "none"}, "separate_reasoning": True}
    items = post(worker, RESPONSES, body | {"input": [QUESTION]})["output"]
    *thoughts, message, made = items

    output = {"type": "function_call_output", "call_id": made["call_id"], "output": LETTER}
    usage = post(worker, RESPONSES, body | {"input": [QUESTION, *items, output]})["usage"]
    reasoning = "".join(thought["content"][0]["text"] for thought in thoughts)
    text = message["content"][0]["text"]
    return reasoning, text, json.loads(made["arguments"]), usage["input_tokens"]


def over_messages(worker, script, thinks):
    tool = {key.replace("parameters", "input_schema"): value for key, value in DESCRIBED.items()}
    body = script | {"tools": [tool], "system": "Be brief.", "max_tokens": 9}
    body["thinking"] = {"type": "adaptive" if thinks else "disabled"}
    blocks = post(worker, "/v1/messages", body | {"messages": [QUESTION]})["content"]
    *thoughts, text, made = blocks

    output = {"type": "tool_result", "tool_use_id": made["id"], "content": LETTER}
    messages = [QUESTION, says("assistant", blocks), says("user", [output])]
    usage = post(worker, "/v1/messages", body | {"messages": messages})["usage"]
    length = usage["input_tokens"] + usage["cache_read_input_tokens"]
    reasoning = "".join(thought["thinking"] for thought in thoughts)
    return reasoning, text["text"], made["input"], length


def over_grpc(worker, script, thinks):
    tool = {key: DESCRIBED[key] for key in ("name", "description")}
    tool["parameters_json"] = json.dumps(DESCRIBED["parameters"])
    variables = json.dumps({"enable_thinking": thinks})

    def ask(*messages):
        chat = pb.Chat(messages=messages, tools=[tool], variables_json=variables)
        chat.separate_reasoning = True
        prompt = pb.Prompt(chat=chat, adapter=script["model"], max_tokens=1, ignore_eos=True)
        prompt.allowed_token_ids.append(FIRST_SPARE)
        return grpc_answers(worker, prompt)[0]

    reasoning, text, [(name, arguments)], _ = ask(SYSTEM, QUESTION)
    made = {"id": "a", "name": name, "arguments_json": arguments}
    answer = says("assistant", text, reasoning=reasoning, tool_calls=[made])
    last = ask(SYSTEM, QUESTION, answer, result("a", LETTER))[-1]
    return reasoning, text, json.loads(arguments), last.prompt_tokens


def common_start(first, second):
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def history(reasoning):
    made = calling(call("a", json.dumps(ARGUMENTS)), content="Wait.") | {"reasoning": reasoning}
    return [SYSTEM, QUESTION, made, result("a", LETTER)]


@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.parametrize("ask", [over_chat, over_responses, over_messages, over_grpc])
def test_reasoning_and_a_call_come_out_and_go_back_in(served, ask, thinks):
    thought = "Let me see." if thinks else ""
    said = (f"{thought}\n</think>\n\n" if thinks else "") + f"Wait.\n\n{XML}"
    script = scripted(served, sample("qwen3_5"), said)

    reasoning, text, arguments, length = ask(served, script, thinks)
    assert (reasoning.strip(), text, arguments) == (thought, "Wait.", ARGUMENTS)

    fields = {"tools": [TOOL], "chat_template_kwargs": {"enable_thinking": thinks}}
    prompt = prompt_of(served, script["model"], history(thought), **fields)
    assert f"<think>\n{thought}\n</think>\n\nWait.\n\n{XML}<|im_end|>" in prompt
    assert length == len(tokens_of(served, script["model"], history(thought), **fields))


@pytest.mark.parametrize("tools", [[TOOL], None])
def test_the_preamble_reaches_the_first_question(served, tools):
    """Only the preamble's pages pass from one user to another."""
    model = add_adapter(served, sample("qwen3_5"))
    system = says("system", "Be brief. " * 20)
    chat = {"model": model, "messages": [system, says("user", "A secret. " * 20)], "tools": tools}

    for user in "ann", "bob":
        usage = post(served, CHAT, chat | {"user": user, "max_tokens": 1})["usage"]

    other = tokens_of(served, model, [system, QUESTION], tools=tools)
    preamble = common_start(tokens_of(served, **chat), other)
    shared = usage["prompt_tokens_details"]["cached_tokens"]
    assert preamble - served.info().page_tokens < shared <= preamble


@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.parametrize("reasoning", ["Let me see.", ""])
def test_a_next_turn_leaves_an_earlier_prompt_within_its_last_page(served, thinks, reasoning):
    """A checkpoint lies at least a page before a prompt's end, so the next turn can use it."""
    model = add_adapter(served, sample("qwen3_5"), "<think>", "</think>")  # Qwen has these tokens.
    turns = [*history(reasoning), says("assistant", "A letter.", reasoning=reasoning), QUESTION]
    fields = {"tools": [TOOL], "chat_template_kwargs": {"enable_thinking": thinks}}
    first, second, third = (tokens_of(served, model, turns[:end], **fields) for end in (2, 4, 6))

    # A new question drops all reasoning since the last one, so it too branches from `first`.
    for later in second, third:
        assert len(first) - common_start(first, later) <= served.info().page_tokens
