"""Checks that a real model calls a tool, and then answers from its result."""

import json

from local_worker import LocalWorker
from support.prompting import CHAT, post, result, says


def check_tool_loop(worker: LocalWorker) -> None:
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Gives the current weather in a city."}
    tools = [{"type": "function", "function": function | {"parameters": schema}}]

    def answer(*messages):
        body = {"messages": messages, "tools": tools, "temperature": 0, "max_tokens": 60}
        [choice] = post(worker, CHAT, body)["choices"]
        print(choice["message"])
        return choice["message"]

    question = says("user", "What is the weather in Oslo?")
    message = answer(question)
    [call] = message["tool_calls"]
    assert call["function"]["name"] == "get_weather"
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}
    assert "17" in answer(question, message, result(call["id"], '{"celsius": 17}'))["content"]
