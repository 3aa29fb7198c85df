"""Tools with the templates that models ship, and the agents' demo."""

import json
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from local_worker import ROOT
from support.conversations import QUESTION, TRIP, WEATHER, calls
from support.prompting import CHAT, VARIABLES, post
from support.scripts import add_adapter, scripted, start_roomy
from support.web import fetch

PACKAGED = Path(distribution("trl").locate_file("trl/chat_templates"))
HERMES_CALL = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
CALLS = {
    "qwen2_5": HERMES_CALL,
    "qwen3": HERMES_CALL,
    "qwen3_instruct_2507": HERMES_CALL,
    "qwen3_coder": "<tool_call>\n<function=now>\n</function>\n</tool_call>",
    "llama3_1": '{"name": "now", "parameters": {}}',
    "llama3_2": '{"name": "now", "parameters": {}}',
    "mistral_medium_3_5": "[TOOL_CALLS]now[ARGS]{}",
    "gptoss": "<|channel|>commentary to=functions.now <|constrain|>json<|message|>{}",
    "gemma4_v5": "<|tool_call>call:now{}<tool_call|>",
    "gemma4_v10": "<|tool_call>call:now{}<tool_call|>",
    "qwen3_vl": HERMES_CALL,
    "qwen3_thinking_2507": f"Hm</think>{HERMES_CALL}",
}

# The worker writes the tools and the calls for these templates.
WRITTEN_CALLS = {
    "smollm2": HERMES_CALL,
    "gemma3": HERMES_CALL,
    "phi4_mini": '<|tool_call|>[{"name": "now", "arguments": {}}]<|/tool_call|>',
}
NOW = {"messages": [QUESTION], "tools": [{"type": "function", "function": {"name": "now"}}]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def source_of(name):
    return (PACKAGED / f"{name}.jinja").read_text()


@pytest.mark.parametrize(("name", "written"), (CALLS | WRITTEN_CALLS).items())
def test_the_format_is_recognised(served, name, written):
    body = NOW | scripted(served, source_of(name), written)
    body |= {"chat_template_kwargs": VARIABLES, "max_tokens": 9}
    [call] = post(served, CHAT, body)["choices"][0]["message"]["tool_calls"]

    assert call["function"] == {"name": "now", "arguments": "{}"}


@pytest.mark.parametrize("name", CALLS)
def test_a_clients_history_gives_transformers_prompt(served, name):
    variables = {"date_string": "1 May 2025", "bos_token": "", "eos_token": ""}
    [expected], _ = render_jinja_template(
        [[QUESTION, *calls(1, content="")]],
        tools=[WEATHER, TRIP],
        chat_template=source_of(name),
        add_generation_prompt=True,
        **variables,
    )

    body = {"messages": [QUESTION, *calls(1, json.dumps, content=None)], "tools": [WEATHER, TRIP]}
    body |= {"model": add_adapter(served, source_of(name)), "chat_template_kwargs": variables}
    tokens = json.loads(fetch(served, "/tokenize", body)[1])["tokens"]
    assert served.client.detokenize(tokens, special_tokens=True) == expected


def test_each_of_the_demos_agents_calls_its_tool_and_then_answers():
    command = [ROOT / "dev", "demo-agents"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    for story in output.strip().split("\n\n"):
        roles, texts = zip(*(line.split(None, 1) for line in story.splitlines()[1:]), strict=True)
        assert roles == ("user", "assistant", "tool", "assistant")
        assert texts[1].startswith("get_")
    assert output.count("get_") == 3
