"""Conversations with tools, reasoning and content parts, in the shapes that clients send."""

import json
from itertools import product

from support.templates import CONVERSATIONS, MESSAGES


def tool(name, description, properties, required, **more):
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters, **more}
    return {"type": "function", "function": function}


def field(kind, description, **more):
    return {"type": kind, "description": description, **more}


WEATHER = tool(
    "get_weather",
    'The <weather> in a city\'s "centre" & around.\nIn °C.',
    {
        "city": field("string", "Such as 'Zürich' or 東京"),
        "Unit": field("string", "The scale", enum=["celsius", "°F"], default="celsius"),
        "days": field("integer", "How many", minimum=1, default=3),
        "detail": field("number", "How fine", minimum=1e-7, maximum=1e16, default=0.1),
        "hourly": field("boolean", "By the hour", default=False),
    },
    ["city"],
    **{"return": field("string", "A forecast")},
)
STOP = field(
    "object",
    "A place",
    properties={"name": field("string", "Its name"), "at": field("number", "When", default=2.0)},
    required=["name"],
    additionalProperties=False,
)
TRIP = tool(
    "plan_trip",
    "Plans a trip 🙂",
    {
        "stops": field("array", "In order", items=STOP, minItems=1),
        "home": STOP,
        "tags": field("array", "Any", items={"type": "string", "enum": ["a", "b"]}, default=[]),
        "grid": field("array", "Rows", items={"type": "array", "items": {"type": "integer"}}),
        "extra": field("object", "More", additionalProperties={"type": "number"}, default={}),
    },
    ["stops", "home"],
    strict=True,
)
UNIONS = tool(
    "search",
    "",
    {
        "items": field(["string", "null"], "Named like a method", default=None, nullable=True),
        "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None, "title": "L"},
        "type": {"oneOf": [field("string", "One", default="x"), STOP], "description": "Either"},
        "level": {"enum": [1, 2.5, None, True], "examples": [-0.0, 123456789.125]},
        "any": {"type": "array"},
        "place": {"$ref": "#/$defs/Place"},
    },
    [],
)
TOOL_SETS = [
    None,
    [],
    [WEATHER],
    [WEATHER, TRIP, tool("now", "The time", {}, [])],
    [UNIONS, {"type": "function", "function": {"name": "bare"}}],
    [WEATHER["function"], TRIP["function"]],
]

SYSTEM = MESSAGES[0]
QUESTION = {"role": "user", "content": "Wie wird's in Zürich? <b>&</b>"}
ANSWER = {"role": "assistant", "content": " Sonnig ☀\n"}
ARGUMENTS = [
    {"city": "Zürich \"Nord\"\n'<&>'", "days": 2, "detail": 1e-5, "hourly": True, "Unit": None},
    {"stops": [{"name": "東京", "at": 9.5}, {"name": "it's"}], "home": {"at": 1.0}, "tags": []},
]


def calls(count, spell=lambda arguments: arguments, **fields):
    """An assistant's message with that many calls, and then their results."""
    names = ["get_weather", "plan_trip"][:count]
    made = [
        {
            "id": f"call0000{n}",
            "type": "function",
            "function": {"name": name, "arguments": spell(a)},
        }
        for n, (name, a) in enumerate(zip(names, ARGUMENTS, strict=False))
    ]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "name": name, "content": '{"é": 21.5}'}
        for call, name in zip(made, names, strict=True)
    ]
    return [{"role": "assistant", **fields, "tool_calls": made}, *results]


def reasoned(message):
    """With both of the names that transformers hands to a template."""
    thought = "\nΣκέψη: first this.\n"
    return {"thinking": thought, **message, "reasoning_content": thought}


def in_parts(message, *more):
    return message | {"content": [{"type": "text", "text": message["content"]}, *more]}


CALL, RESULT = calls(1, content="")
HISTORIES = [
    *CONVERSATIONS,
    [SYSTEM, QUESTION, ANSWER, QUESTION, ANSWER, QUESTION],
    [SYSTEM | {"role": "developer"}, QUESTION],
    [QUESTION, CALL],
    [QUESTION, *calls(1)],
    [SYSTEM, QUESTION, CALL, RESULT, ANSWER, QUESTION],
    [QUESTION, *calls(2, content="Let me look."), ANSWER],
    [SYSTEM, QUESTION, *calls(2, json.dumps, content="")],
    [QUESTION, *calls(1, lambda _: {}, content=""), *calls(2, content="")],
    [QUESTION, CALL, RESULT | {"content": {"degrees": [21.5, None], "sky": "é"}}],
    [QUESTION, reasoned(ANSWER), QUESTION, reasoned(ANSWER)],
    [SYSTEM, QUESTION, reasoned(CALL), RESULT, reasoned(CALL), RESULT],
    [in_parts(SYSTEM), in_parts(QUESTION, {"type": "text", "text": "二"}), in_parts(ANSWER)],
    [in_parts(QUESTION, {"type": "image"}), CALL, in_parts(RESULT)],
]

TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
DOCUMENTS = [{"title": "Föhn", "text": "A warm wind."}, {"title": "Bise", "text": "A cold one."}]
OPTIONS = [
    {"documents": None},
    {"documents": None, "enable_thinking": False, "thinking": False, "date_string": "1 May 2025"},
    {"documents": DOCUMENTS, "enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
]

# The variables of each rendering.
CASES = [
    {"messages": messages, "tools": tools, "add_generation_prompt": prompts, **TOKENS, **options}
    for messages, tools, prompts, options in product(HISTORIES, TOOL_SETS, [True, False], OPTIONS)
]
