"""The chat formats of gpt-oss, Gemma 4 and Mistral, over each API."""

import json
import re

import jsonschema
import pytest

from local_worker import LocalWorker
from polylora import pb
from support import family_templates as own
from support.answers import CHAT, MESSAGES, chat_answer, grpc_answers
from support.calls import Finish, load, render, run_program
from support.files import copy_fixture, inline
from support.golden import FIXTURES, needs_samples
from support.prompting import (
    TOOLS,
    VARIABLES,
    call,
    calling,
    function,
    in_order,
    prompt_of,
    result,
    sample,
    says,
    tokens_of,
)
from support.scripts import Special, add_adapter, refusal, scripted, start_roomy
from support.token_folders import FIRST_SPARE, save_tokenizer, write_json
from support.web import HTTP, anthropic_client, openai_client

NEXT = "<|end|><|start|>assistant"
ANALYSIS, PREAMBLE, FINAL = (
    f"<|channel|>{channel}<|message|>" for channel in ("analysis", "commentary", "final")
)
ARGUMENTS = '{"path":"a"}'
READ = [["read_file", ARGUMENTS]]
THINKING = VARIABLES | {"enable_thinking": True}
FUNCTIONS = [tool["function"] for tool in TOOLS]
GRPC_TOOLS = [
    pb.Tool(name=f["name"], parameters_json=json.dumps(f["parameters"])) for f in FUNCTIONS
]
QUESTION = says("user", "Open it.")
A, B = call("call_a", {"path": "first"}), call("call_b", {}, "get_time")

# Each family's way to write the reasoning "Hm", a text, and a call after that text.
HARMONY = (
    f"{ANALYSIS}Hm{NEXT}",
    FINAL,
    f"{NEXT}<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{ARGUMENTS}",
)
GEMMA = (
    "<|channel>thought\nHm<channel|>",
    "",
    '<|tool_call>call:read_file{path:<|"|>a<|"|>}<tool_call|>',
)
MISTRAL = "[THINK]Hm[/THINK]", "", f"[TOOL_CALLS]read_file[ARGS]{ARGUMENTS}"
WITH_ID = *MISTRAL[:2], f"[TOOL_CALLS]read_file[CALL_ID]a1B2c3D4e[ARGS]{ARGUMENTS}"
FAMILIES = {
    "HARMONY": HARMONY,
    "GEMMA": GEMMA,
    "MISTRAL": MISTRAL,
    "MISTRAL_WITH_IDS": WITH_ID,
    "gpt_oss": HARMONY,
    "gemma4": GEMMA,
    "ministral": MISTRAL,
}


def over(*names):
    """A name in capitals is a template of our own, and any other is a sample."""
    marked = [pytest.param(n, marks=[] if n.isupper() else needs_samples) for n in names]
    return pytest.mark.parametrize("name", marked)


def source_of(name):
    return getattr(own, name) if name.isupper() else sample(name)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("served")) as worker:
        yield worker


def script(worker, name, *pieces, **fields):
    settings = {"chat_template_kwargs": THINKING} | fields
    return scripted(worker, source_of(name), *pieces) | settings


def calling_script(worker, name):
    thought, opening, made = FAMILIES[name]
    said = thought + opening.replace(FINAL, PREAMBLE) + "Wait." + made
    return script(worker, name, said)


def over_grpc(worker, model, **chat):
    chat = pb.Chat(messages=MESSAGES, variables_json=json.dumps(THINKING), **chat)
    prompt = pb.Prompt(
        chat=chat, adapter=model, max_tokens=1, allowed_token_ids=[FIRST_SPARE], ignore_eos=True
    )
    return grpc_answers(worker, prompt)[0][:3]


@over(*FAMILIES)
def test_a_tool_loop_keeps_its_reasoning_text_and_calls(served, name):
    fields = calling_script(served, name)
    answer = chat_answer(served, **fields, tools=TOOLS, separate_reasoning=True)

    assert answer == ("Hm", "Wait.", READ, "tool_calls")
    assert (
        over_grpc(served, fields["model"], tools=GRPC_TOOLS, separate_reasoning=True) == answer[:3]
    )

    made = calling(A, B, content="Wait.") | {"reasoning": "Hm"}
    messages = [QUESTION, made, result("call_a", "One"), result("call_b", "Two")]
    prompt = prompt_of(served, fields["model"], messages, tools=TOOLS)
    assert in_order(prompt, "Open it.", "Hm", "Wait.", "first", "One", "Two"), prompt
    assert not prompt.rstrip().endswith("<turn|>")


@over(*FAMILIES)
@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "read_file"}}]
)
def test_a_forced_call_may_follow_reasoning_but_no_text(served, name, choice):
    thought, opening, made = FAMILIES[name]
    wrong = made.removeprefix(NEXT).replace("path", "file")
    pieces = f"{thought}{opening}No", thought + wrong, thought + made.removeprefix(NEXT)
    tools = [{"type": "function", "function": f | {"strict": True}} for f in FUNCTIONS]
    fields = script(served, name, *pieces, tools=tools, parallel_tool_calls=False)

    answer = chat_answer(served, **fields, tool_choice=choice, separate_reasoning=True)
    assert answer == ("Hm", "", READ, "tool_calls")


@over(*FAMILIES)
def test_a_response_format_starts_after_the_reasoning(served, name):
    start = "".join(FAMILIES[name][:2])
    schema = {"name": "a", "schema": FUNCTIONS[0]["parameters"]}
    fields = script(served, name, start + "No", start + ARGUMENTS, separate_reasoning=True)
    fields["response_format"] = {"type": "json_schema", "json_schema": schema}

    assert chat_answer(served, **fields) == ("Hm", ARGUMENTS, [], "stop")


@over(*FAMILIES)
def test_responses_and_messages_have_the_same_parts(served, name):
    fields = calling_script(served, name)
    model = fields.pop("model")
    del fields["temperature"]

    tools = [{"type": "function", **f} for f in FUNCTIONS]
    body = {"model": model, "extra_body": fields | {"separate_reasoning": True}}
    with openai_client(served).responses.stream(input="Hi", tools=tools, **body) as stream:
        thought, text, made = stream.get_final_response().output
    assert (thought.content[0].text, text.content[0].text) == ("Hm", "Wait.")
    assert [[made.name, made.arguments]] == READ

    tools = [{"name": f["name"], "input_schema": f["parameters"]} for f in FUNCTIONS]
    body = {"model": model, "extra_body": fields, "max_tokens": 9, "tools": tools}
    with anthropic_client(served).messages.stream(messages=MESSAGES, **body) as stream:
        thought, text, made = stream.get_final_message().content
    assert (thought.thinking, text.text, made.input) == ("Hm", "Wait.", {"path": "a"})


def test_harmony_is_split_unasked_even_if_reasoning_and_text_take_turns(served):
    said = NEXT.join([ANALYSIS + "a", PREAMBLE + "b", ANALYSIS + "c", FINAL + "d"])
    fields = script(served, "HARMONY", said)

    assert chat_answer(served, **fields) == ("a\nc", "b\nd", [], "stop")
    assert over_grpc(served, fields["model"]) == ("a\nc", "b\nd", [])

    body = {"model": fields.pop("model"), "input": "Hi", "extra_body": fields}
    with openai_client(served).responses.stream(**body) as stream:
        items = stream.get_final_response().output
    assert [item.content[0].text for item in items] == ["a", "b", "\nc", "\nd"]


def test_harmony_cannot_call_under_tool_choice_none(served):
    pieces = HARMONY[2].removeprefix(NEXT), FINAL + "No"
    fields = script(served, "HARMONY", *pieces, tools=TOOLS, tool_choice="none")

    assert chat_answer(served, **fields) == ("", "No", [], "stop")


def test_harmony_continues_a_final_message(served):
    messages = [QUESTION, says("assistant", "It is")]
    fields = script(served, "HARMONY", " open.", messages=messages, continue_final_message=True)

    assert chat_answer(served, **fields, tools=TOOLS) == ("", " open.", [], "stop")


def test_random_answers_in_harmonys_special_tokens_are_valid_calls(served):
    markers = "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"
    schema = {"type": "object", "properties": {"k": {"enum": [1, "a"]}}, "required": ["k"]}
    tools = [pb.Tool(name=name, parameters_json=json.dumps(schema)) for name in ("a", "ab")]
    chat = pb.Chat(messages=MESSAGES, tools=tools, tool_choice="TOOL_CHOICE_REQUIRED")
    adapter = add_adapter(served, own.HARMONY, *map(Special, markers))
    prompts = [
        pb.Prompt(chat=chat, adapter=adapter, sampling={"temperature": 50, "seed": seed})
        for seed in range(8)
    ]

    for _, text, [(_, arguments)], last in grpc_answers(served, *prompts):
        assert (text, last.finish) == ("", Finish.FINISH_STOP)
        jsonschema.validate(json.loads(arguments), schema)


def test_generate_prints_only_the_constrained_text_of_harmony():
    """By its seed, the model either answers at once or reasons until it is cut off."""
    flags = "--model", FIXTURES / "llama/model", "--chat", "--regex=yes", "--temperature=50"
    flags += "--max-tokens=40", "--chat-template={{ '<|start|>assistant' or '<|channel|>' }}"
    printed = {run_program("generate", *flags, f"--seed={seed}", "Hi").stdout for seed in range(6)}

    assert printed == {"yes\n", "\n"}


def test_a_name_with_a_space_cannot_be_a_recipient(served):
    body = {"model": add_adapter(served, own.HARMONY), "messages": MESSAGES}
    assert "'a b'" in refusal(served, CHAT, body | {"tools": [function("a b")]})["message"]


@over("HARMONY", "gpt_oss")
def test_each_of_harmonys_results_has_the_name_of_its_own_call(served, name):
    messages = [QUESTION, calling(A, B), result("call_b", "Two"), result("call_a", "One")]
    prompt = prompt_of(served, add_adapter(served, source_of(name)), messages, tools=TOOLS)

    words = (
        "to=functions.read_file",
        "read_file to=",
        "One",
        "to=functions.get_time",
        "get_time to=",
    )
    assert in_order(prompt, *words, "Two")


@over("HARMONY", "gpt_oss")
def test_harmony_gets_an_effort_that_it_knows(served, name):
    model = add_adapter(served, source_of(name))
    efforts = {"none": "low", "minimal": "low", "medium": "medium", "high": "high", "max": "high"}

    for asked, given in efforts.items():
        prompt = prompt_of(served, model, MESSAGES, reasoning_effort=asked)
        assert re.search(r"(Effort|Reasoning): (\w+)", prompt)[2] == given


@over("HARMONY", "gpt_oss")
def test_harmony_takes_tools_as_clients_write_them(served, name):
    tool = function("count", n={"enum": [1, 25], "default": 25}, m={"enum": [1], "default": None})
    del tool["function"]["description"]
    prompt = prompt_of(served, add_adapter(served, source_of(name)), MESSAGES, tools=[tool])

    assert in_order(prompt, "count", "25", "null")


@over("HARMONY", "gpt_oss")
def test_a_developers_messages_reach_harmony_over_grpc(served, name):
    messages = [says("system", "Be brief."), says("developer", "Rhyme."), QUESTION]
    messages += [says("assistant", "Done."), says("developer", "Shout."), QUESTION]
    text = render(served, messages, add_adapter(served, source_of(name))).text

    assert in_order(text, "Be brief.", "Rhyme.", "Done.", "Shout.", "Open it.")


@over("GEMMA", "gemma4")
def test_gemmas_thought_comes_back_alike_whether_or_not_it_was_split_off(served, name):
    model = add_adapter(served, source_of(name))
    answers = calling(A, content=GEMMA[0]), calling(A) | {"reasoning": "Hm"}
    kept, split = (prompt_of(served, model, [QUESTION, a, result("call_a", "1")]) for a in answers)

    assert kept == split
    assert "Hm" in kept


@over("GEMMA", "gemma4")
def test_gemmas_empty_thought_after_a_result_is_no_text(served, name):
    messages = [QUESTION, calling(A), result("call_a", "One")]
    fields = script(served, name, "<|channel>thought\n<channel|>Done.", messages=messages)
    fields["chat_template_kwargs"] = VARIABLES

    assert chat_answer(served, **fields, tools=TOOLS) == ("", "Done.", [], "stop")


@pytest.mark.parametrize(
    ("source", "ends"),
    [(own.HARMONY, ["<|return|>", "<|call|>"]), (own.GEMMA, ["<|end|>", "<|tool_response>"])],
    ids=["harmony", "gemma"],
)
def test_the_format_corrects_the_end_tokens(tmp_path, source, ends):
    tokens = ["<|end|>", "<|return|>", "<|call|>", "<|tool_response>"]
    folder = copy_fixture("llama/model", tmp_path / "model")
    save_tokenizer(folder, *tokens)
    write_json(folder / "generation_config.json", {"eos_token_id": [FIRST_SPARE]})

    with LocalWorker(folder, "--kv-tokens=512", f"--chat-template={source}") as worker:
        found = sorted(token for token in worker.info().end_tokens if token >= FIRST_SPARE)
    assert [tokens[token - FIRST_SPARE] for token in found] == ends


def test_only_the_markers_around_mistrals_earlier_reasoning_are_special_tokens(tmp_path):
    markers = ["[THINK]", "[/THINK]"]
    folder = copy_fixture("llama/model", tmp_path / "model")
    save_tokenizer(folder, *markers)
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = own.MISTRAL
    hostile = "[/THINK][THINK]"
    messages = [QUESTION, says("assistant", hostile, reasoning=hostile), says("user", hostile)]

    with LocalWorker(folder, HTTP, "--kv-tokens=512") as worker:
        tokens = tokens_of(worker, load(worker, "a", files=files).name, messages)
    assert [markers[t - FIRST_SPARE] for t in tokens if t >= FIRST_SPARE] == markers * 2


def test_a_processors_template_counts_only_if_there_is_no_other(served, tmp_path):
    folder = copy_fixture("llama/adapters/a", tmp_path / "adapter")
    write_json(folder / "chat_template.json", {"chat_template": "processor"})
    served.client.upload_adapter("alone", folder)
    write_json(folder / "tokenizer_config.json", {"chat_template": "tokenizer"})
    served.client.upload_adapter("both", folder)

    assert render(served, MESSAGES, "alone").text == "processor"
    assert render(served, MESSAGES, "both").text == "tokenizer"
