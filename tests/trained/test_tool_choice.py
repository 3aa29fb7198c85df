"""A model that was trained for tools picks the right one. It is 5 GB, so CI does not run this."""

import json
import os

import pytest

from local_worker import LocalWorker
from support.prompting import CHAT, post, result, says
from support.web import HTTP

MODEL = os.environ.get("POLYLORA_TOOL_MODEL", "ibm-granite/granite-3.3-2b-instruct")


def tool(name, description, argument):
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    }
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Gives the current weather in a city.", "city"),
    tool("get_stock_price", "Gives the current price of a stock.", "ticker"),
    tool("read_file", "Gives the text of a file.", "path"),
]


@pytest.fixture(scope="module")
def worker(folder):
    with LocalWorker(folder, HTTP, "--kv-tokens=4096") as started:
        yield started


def answer(worker, messages):
    body = {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 80}
    [choice] = post(worker, CHAT, body | {"reasoning_effort": "none"})["choices"]
    print(choice["message"])
    return choice["message"]


@pytest.mark.parametrize(
    ("question", "name", "arguments", "output", "word"),
    [
        ("What is the weather in Oslo?", "get_weather", {"city": "Oslo"}, '{"celsius": 17}', "17"),
        (
            "What does IBM trade at now?",
            "get_stock_price",
            {"ticker": "IBM"},
            '{"usd": 243}',
            "243",
        ),
        ("What is in notes.txt?", "read_file", {"path": "notes.txt"}, "Buy lemons.", "lemons"),
    ],
)
def test_it_calls_the_right_tool_of_three_and_uses_the_result(
    worker, question, name, arguments, output, word
):
    messages = [says("user", question)]
    message = answer(worker, messages)
    [call] = message["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        name,
        arguments,
    )

    assert word in answer(worker, [*messages, message, result(call["id"], output)])["content"]
