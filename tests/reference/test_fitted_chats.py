"""What the worker makes of a chat, against transformers' rendering of what it should be."""

import json

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

from local_worker import LocalWorker, download_model
from support.calls import render
from support.conversations import DOCUMENTS, TRIP, WEATHER, calls
from support.files import copy_fixture
from support.golden import needs_samples
from support.prompting import (
    CHAT,
    SAMPLE_FILES,
    TOOLS,
    VARIABLES,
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
from support.scripts import PLAIN, TEMPLATES, add_adapter, start_roomy
from support.web import HTTP

SYSTEM, QUESTION = says("system", "Be brief."), says("user", "Open it.")
A, B = call("aaaaaaaaa", {"path": "a"}), call("bbbbbbbbb", {"path": "b"})
RESULTS = [result("aaaaaaaaa", "One"), result("bbbbbbbbb", "Two")]
WRITTEN = [json.dumps(made["function"]) for made in (A, B)]
HERMES = "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in WRITTEN)
RESPONSES = "<tool_response>\nOne\n</tool_response>\n<tool_response>\nTwo\n</tool_response>"
DESCRIPTION = f"""Be brief.

# Tools

You can call these functions:
<tools>
{json.dumps(TOOLS[0])}
{json.dumps(TOOLS[1])}
</tools>

If one of them helps with the request, call it with its name and arguments in this form:
<tool_call>
{{"name": "function_name", "arguments": {{"parameter_name": "value"}}}}
</tool_call>"""

LOOP = [SYSTEM, QUESTION, calling(A, B), *RESULTS]
IN_TEXT = [
    says("system", DESCRIPTION),
    QUESTION,
    says("assistant", HERMES),
    says("user", RESPONSES),
]

# For each template that cannot take LOOP: the messages that it gets, and whether it gets the tools.
FITTED = {
    "smollm3": (IN_TEXT, False),
    "phi3": (IN_TEXT, False),
    "gemma2": ([says("user", DESCRIPTION + "\n\nOpen it."), *IN_TEXT[2:]], False),
    "granite3": (
        [SYSTEM, QUESTION, says("assistant", f"<|tool_call|>[{', '.join(WRITTEN)}]"), *RESULTS],
        True,
    ),
    "llama3": ([SYSTEM, QUESTION, calling(A), RESULTS[0], calling(B), RESULTS[1]], True),
    "gpt_oss": ([SYSTEM, QUESTION, calling(A), RESULTS[0], calling(B), RESULTS[1]], True),
    "nemo": ([says("user", "Be brief.\n\nOpen it."), *LOOP[2:]], True),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def by_transformers(source, messages, **fields):
    [text], _ = render_jinja_template(
        [messages], chat_template=source, add_generation_prompt=True, **fields, **VARIABLES
    )
    return text


@needs_samples
@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_a_tool_loop_is_rewritten_only_where_the_template_needs_that(served, name):
    messages, has_tools = FITTED.get(name, (LOOP, True))
    expected = by_transformers(sample(name), messages, tools=TOOLS if has_tools else None)
    assert prompt_of(served, add_adapter(served, sample(name)), LOOP, tools=TOOLS) == expected


@needs_samples
@pytest.mark.parametrize(
    "name", sorted(SAMPLE_FILES.keys() - {"smollm3", "phi3", "gemma2", "granite3"})
)
def test_a_history_that_the_template_takes_is_left_alone(served, name):
    messages = [QUESTION, *calls(1, content=""), says("assistant", "Sunny."), QUESTION]
    expected = by_transformers(sample(name), messages, tools=[WEATHER, TRIP])
    model = add_adapter(served, sample(name))
    assert prompt_of(served, model, messages, tools=[WEATHER, TRIP]) == expected


@needs_samples
@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_two_system_messages_become_one_where_the_template_takes_one(served, name):
    given = [SYSTEM, says("system", "Rhyme."), QUESTION]
    one = [says("system", "Be brief.\n\nRhyme."), QUESTION]
    fitted = dict.fromkeys(["smollm3", "qwen3_5", "nemo", "ministral", "gpt_oss"], one)
    fitted["gemma2"] = [says("user", "Be brief.\n\nRhyme.\n\nOpen it.")]

    expected = by_transformers(sample(name), fitted.get(name, given))
    assert prompt_of(served, add_adapter(served, sample(name)), given) == expected


THOUGHT = {"type": "thinking", "thinking": "Hm"}


@needs_samples
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("gpt_oss", {"thinking": "Hm\n\nWait."}),
        ("gemma4", {"reasoning": "Hm\n\nWait."}),
        ("ministral", {"content": [THOUGHT, {"type": "text", "text": "Wait."}]}),
        ("qwen3", {"content": "Wait.", "reasoning_content": "Hm"}),
    ],
)
def test_a_calls_reasoning_and_text_go_where_the_template_keeps_them(served, name, fields):
    given = [QUESTION, calling(A, content="Wait.") | {"reasoning": "Hm"}, RESULTS[0]]
    expected = by_transformers(sample(name), [QUESTION, calling(A) | fields, given[2]], tools=TOOLS)
    assert prompt_of(served, add_adapter(served, sample(name)), given, tools=TOOLS) == expected


@needs_samples
@pytest.mark.parametrize("name", ["granite3", "granite4"])
def test_documents(served, name):
    expected = by_transformers(sample(name), [QUESTION], documents=DOCUMENTS)
    model = add_adapter(served, sample(name))
    assert prompt_of(served, model, [QUESTION], documents=DOCUMENTS) == expected


def test_numbers_are_spelled_as_transformers_spells_them(served):
    numbers = (
        "[9223372036854776000, -1234567890123456789012345, 1.10, 1e-7, 1E22, 2.0, -0.0, 5e-324]"
    )
    source = TEMPLATES["hermes"] + (
        "{% if tools %}{% for n in tools[0].function.parameters.examples %}"
        "{{ n }} {{ [n] }} {{ n is integer }} {{ n is float }} {{ n > 5 }};{% endfor %}{% endif %}"
    )

    def chat(spell):
        tools = [{"type": "function", "function": {"name": "f", "parameters": {"examples": spell}}}]
        return [QUESTION, calling(call("a", {"n": spell}))], tools

    messages, tools = chat("NUMBERS")
    body = json.dumps({"model": add_adapter(served, source), "messages": messages, "tools": tools})
    tokens = post(served, "/tokenize", body.replace('"NUMBERS"', numbers).encode())["tokens"]

    messages, tools = chat(json.loads(numbers))
    assert served.client.detokenize(tokens) == by_transformers(source, messages, tools=tools)


def test_a_folder_that_transformers_has_saved_with_a_template_for_tools(tmp_path):
    folder = copy_fixture("llama/model", tmp_path / "model")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokenizer.chat_template = {"default": PLAIN, "tool_use": TEMPLATES["hermes"], "rag": "unused"}
    tokenizer.save_pretrained(folder)
    saved = AutoTokenizer.from_pretrained(folder)

    with LocalWorker(folder, "--kv-tokens=512") as worker:
        for tools in None, [{"type": "function", "function": {"name": "f"}}]:
            expected = saved.apply_chat_template([QUESTION], tools=tools, tokenize=False)
            assert render(worker, [QUESTION], tools=tools and [{"name": "f"}]).text == expected


def test_the_demos_model_sees_its_tools_and_finishes_a_loop():
    folder = download_model()
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        IN_TEXT, add_generation_prompt=True, return_dict=False
    )
    tools = [function("get_weather", city={"enum": ["Paris"]}), function("get_time")]
    body = {"tools": tools, "temperature": 0, "max_tokens": 60, "parallel_tool_calls": False}

    with LocalWorker(folder, HTTP, "--kv-tokens=2048") as worker:
        assert tokens_of(worker, None, LOOP, tools=TOOLS, chat_template_kwargs={}) == expected

        messages = [says("user", "What is the weather in Paris?")]
        answer = post(worker, CHAT, body | {"messages": messages, "tool_choice": "required"})
        message = answer["choices"][0]["message"]
        assert message["tool_calls"][0]["function"]["name"] == "get_weather"

        messages += [message, result(message["tool_calls"][0]["id"], "It is sunny.")]
        assert post(worker, CHAT, body | {"messages": messages})["choices"][0]["message"]["content"]
