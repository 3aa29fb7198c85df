"""Each agent library, unchanged, gets a structured output and runs a two-turn tool loop.

The model is too small to decide on a call by itself, so the first turn forces one.
"""

import asyncio
import json

import agents
import litellm
import openai
import pydantic_ai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

from support.forecasts import ASKED, MODEL, QUESTION, Forecast, Place

pytestmark = [
    pytest.mark.usefixtures("readme_worker"),
    pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"]),
]
both_routes = pytest.mark.parametrize("route", ["responses", "chat"])


def run_agent(streams, route, tool_choice=None, **fields):
    chat = agents.OpenAIChatCompletionsModel(MODEL, openai.AsyncOpenAI())
    settings = agents.ModelSettings(temperature=0, max_tokens=99, tool_choice=tool_choice)
    model = MODEL if route == "responses" else chat
    agent = agents.Agent("Forecaster", model=model, model_settings=settings, **fields)

    async def run():
        if not streams:
            return await agents.Runner.run(agent, QUESTION)
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result

    agents.set_default_openai_client(openai.AsyncOpenAI(), use_for_tracing=False)
    return asyncio.run(run()).final_output


@both_routes
def test_openai_agents_structured_output(streams, route):
    assert type(run_agent(streams, route, output_type=Forecast)) is Forecast


@both_routes
@pytest.mark.parametrize("output_type", [str, Forecast])
def test_openai_agents_tool_loop(streams, route, get_weather, output_type):
    # Where JSON is the only other choice, so small a model would call the tool for ever.
    def is_enabled(*_):
        return output_type is str or not get_weather.cities

    tools = [agents.function_tool(get_weather, is_enabled=is_enabled)]
    output = run_agent(streams, route, "required", tools=tools, output_type=output_type)
    assert output
    assert type(output) is output_type


def run_pydantic_agent(streams, route, **fields):
    def settings(context):
        forces = context.run_step == 1 and "tools" in fields
        return {"temperature": 0, "max_tokens": 99} | (
            {"tool_choice": "required"} if forces else {}
        )

    model = (OpenAIResponsesModel if route == "responses" else OpenAIChatModel)(MODEL)
    agent = pydantic_ai.Agent(model, model_settings=settings, **fields)

    async def run():
        if not streams:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    return asyncio.run(run())


@both_routes
@pytest.mark.parametrize(
    "output_type", [Forecast, pydantic_ai.NativeOutput(Forecast)], ids=["tool", "native"]
)
def test_pydantic_ai_structured_output(streams, route, output_type):
    assert type(run_pydantic_agent(streams, route, output_type=output_type)) is Forecast


@both_routes
def test_pydantic_ai_tool_loop(streams, route, get_weather):
    assert run_pydantic_agent(streams, route, tools=[get_weather])


def langchain_model(route):
    return ChatOpenAI(
        model=MODEL, temperature=0, max_tokens=99, use_responses_api=route == "responses"
    )


@both_routes
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_structured_output(streams, route, method):
    model = langchain_model(route).with_structured_output(Forecast, method=method)
    assert type(list(model.stream(QUESTION))[-1] if streams else model.invoke(QUESTION)) is Forecast


@both_routes
def test_langchain_tool_loop(streams, route, get_weather):
    def ask(**options):
        model = langchain_model(route).bind_tools([weather], **options)
        if not streams:
            return model.invoke(history)
        first, *rest = model.stream(history)
        return first + rest

    weather, history = tool(get_weather), [HumanMessage(QUESTION)]
    first = ask(tool_choice="required")
    history += [first, *(weather.invoke(call) for call in first.tool_calls)]
    assert ask().text


def litellm_chat(streams, **fields):
    fields |= {"model": f"openai/{MODEL}", "temperature": 0, "max_tokens": 99, "stream": streams}
    response = litellm.completion(**fields)
    return (
        (litellm.stream_chunk_builder(list(response)) if streams else response).choices[0].message
    )


def test_litellm_structured_output(streams):
    message = litellm_chat(streams, messages=ASKED, response_format=Forecast)
    assert Forecast.model_validate_json(message.content)


def test_litellm_tool_loop(streams, get_weather):
    function = {"name": "get_weather", "parameters": Place.model_json_schema()}
    tools = [{"type": "function", "function": function}]
    first = litellm_chat(streams, messages=ASKED, tools=tools, tool_choice="required")
    results = [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "content": get_weather(**json.loads(call.function.arguments)),
        }
        for call in first.tool_calls
    ]
    assert litellm_chat(streams, messages=[*ASKED, first, *results], tools=tools).content
