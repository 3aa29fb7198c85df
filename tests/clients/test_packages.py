"""OpenAI's and Anthropic's own packages each get a structured output and run a two-turn tool loop.

The model is too small to decide on a call by itself, so the first turn forces one.
"""

import anthropic
import openai
import pytest

from support.forecasts import ASKED, MODEL, QUESTION, Forecast, Place

pytestmark = [
    pytest.mark.usefixtures("readme_worker"),
    pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"]),
]


def openai_chat(streams, **fields):
    chats = openai.OpenAI().chat.completions
    fields |= {"model": MODEL, "temperature": 0, "max_tokens": 99}

    if not streams:
        return chats.parse(**fields).choices[0].message
    with chats.stream(**fields) as stream:
        return stream.get_final_completion().choices[0].message


def openai_response(streams, **fields):
    responses = openai.OpenAI().responses
    fields |= {"model": MODEL, "temperature": 0, "max_output_tokens": 99}

    if not streams:
        return responses.parse(**fields)
    with responses.stream(**fields) as stream:
        return stream.get_final_response()


def test_openai_structured_output(streams):
    assert type(openai_chat(streams, messages=ASKED, response_format=Forecast).parsed) is Forecast
    assert (
        type(openai_response(streams, input=QUESTION, text_format=Forecast).output_parsed)
        is Forecast
    )


def test_openai_chat_tool_loop(streams, get_weather):
    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    first = openai_chat(streams, messages=ASKED, tools=tools, tool_choice="required")
    results = [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "content": get_weather(call.function.parsed_arguments.city),
        }
        for call in first.tool_calls
    ]
    assert openai_chat(streams, messages=[*ASKED, first, *results], tools=tools).content


def test_openai_responses_tool_loop(streams, get_weather):
    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    first = openai_response(streams, input=ASKED, tools=tools, tool_choice="required")
    results = [
        {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": get_weather(call.parsed_arguments.city),
        }
        for call in first.output
    ]
    assert openai_response(
        streams, input=[*ASKED, *first.output, *results], tools=tools
    ).output_text


def anthropic_message(streams, **fields):
    messages = anthropic.Anthropic().messages
    fields |= {"model": MODEL, "max_tokens": 99, "extra_body": {"temperature": 0}}

    if not streams:
        return messages.parse(**fields)
    with messages.stream(**fields) as stream:
        return stream.get_final_message()


def test_anthropic_structured_output(streams):
    message = anthropic_message(streams, messages=ASKED, output_format=Forecast)
    assert type(message.parsed_output) is Forecast


def test_anthropic_tool_loop(streams, get_weather):
    tools = [{"name": "get_weather", "input_schema": Place.model_json_schema()}]
    first = anthropic_message(streams, messages=ASKED, tools=tools, tool_choice={"type": "any"})
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": get_weather(**call.input)}
        for call in first.content
    ]
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]

    assert first.stop_reason == "tool_use"
    assert anthropic_message(streams, messages=[*ASKED, *turns], tools=tools).content[0].text
