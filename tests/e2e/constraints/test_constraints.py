"""Constraints of each kind, through each way in, and beside other rules for an answer."""

import json
import re

import pytest

from polylora import pb
from support.calls import Code, Finish, generate, refused, run_program
from support.cuda import IN_ONE_ORDER
from support.golden import FIXTURES, start_fixture
from support.scripts import END, refusal, start_roomy
from support.web import fetch

TEXT = "/v1/completions"
SCHEMA = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
EBNF = 'root ::= "(" root ")" | [0-9]{2}'
LARK = 'start: "(" start ")" | /[0-9]{2}/'
PLAIN = {"prompt": "Hi", "temperature": 0, "max_tokens": 99}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    adapters = [f"--adapter={name}={FIXTURES / 'llama/adapters' / name}" for name in "ab"]

    with start_roomy(tmp_path_factory.mktemp("served"), *adapters) as worker:
        yield worker


def complete(worker, **fields):
    status, text = fetch(worker, TEXT, PLAIN | fields)
    assert status == 200, text
    [choice] = json.loads(text)["choices"]
    return choice["text"], choice["finish_reason"]


def is_nested_pair(text):
    match = re.fullmatch(r"(\(*)\d\d(\)*)", text)
    return match and len(match[1]) == len(match[2])


@pytest.mark.parametrize(
    ("outputs", "field", "flags", "holds"),
    [
        (
            {"json": json.dumps(SCHEMA)},
            "json_schema",
            ["--json-schema", json.dumps(SCHEMA)],
            lambda text: json.loads(text).keys() == {"ok"},
        ),
        ({"regex": r"é\d{3}"}, "regex", [r"--regex=é\d{3}"], re.compile(r"é\d{3}").fullmatch),
        (
            {"choice": ["yes", "日本"]},
            "choice",
            ["--choice=yes", "--choice=日本"],
            {"yes", "日本"}.__contains__,
        ),
        ({"grammar": EBNF}, "grammar", ["--grammar=grammar"], is_nested_pair),
        ({"grammar": LARK}, "grammar", ["--grammar=grammar"], is_nested_pair),
    ],
    ids=["json", "regex", "choice", "ebnf", "lark"],
)
def test_each_kind_gives_one_answer_over_http_grpc_and_the_command_line(
    served, tmp_path, outputs, field, flags, holds
):
    text, reason = complete(served, structured_outputs=outputs)
    assert holds(text)
    assert reason == "stop"

    [value] = outputs.values()
    constraint = {field: {"choices": value} if field == "choice" else value}
    [answer] = generate(served, pb.Prompt(text="Hi", **constraint))
    assert (answer.text, answer.last.finish, answer.tokens[-1]) == (text, Finish.FINISH_STOP, END)

    (tmp_path / "grammar").write_bytes(b"\xef\xbb\xbf" + str(value).encode() + b"\r\n")
    result = run_program("generate", f"--model={FIXTURES}/llama/model", *flags, "Hi", cwd=tmp_path)
    assert result.stdout.split() == text.split()


def test_json_object_is_any_object(served):
    closers = {served.client.tokenize(text)[-1]: 50 - n for n, text in enumerate('"}')}
    text, reason = complete(served, response_format={"type": "json_object"}, logit_bias=closers)
    assert (type(json.loads(text)), reason) == (dict, "stop")


def mixed_prompts():
    schemas = [
        {"type": "array", "items": {"enum": list(range(size))}, "minItems": size, "maxItems": size}
        for size in range(1, 9)
    ]
    prompts = [
        pb.Prompt(text="Hi", json_schema=json.dumps(schema), adapter=["a", "b", ""][index % 3])
        for index, schema in enumerate(schemas)
    ]
    for seed, prompt in enumerate(prompts):
        prompt.sampling.temperature, prompt.sampling.seed, prompt.max_tokens = 1.5, seed, 30
    return [*prompts, pb.Prompt(text="Hi", max_tokens=20)]


def test_each_row_of_a_batch_equals_its_solo_run_also_under_preemption(served):
    prompts = mixed_prompts()
    alone = [generate(served, prompt)[0].tokens for prompt in prompts]
    assert [answer.tokens for answer in generate(served, *prompts)] == alone

    with start_fixture("llama", "--threads=1", adapters="ab", kv_tokens=96) as cramped:
        assert [answer.tokens for answer in generate(cramped, *prompts)] == alone


@pytest.mark.parametrize("program", IN_ONE_ORDER)
def test_the_same_holds_on_cuda(program):
    prompts = [pb.Prompt(text="Hi", regex=f"[a-z]{{{n}}}!", adapter="a" * (n % 2)) for n in (2, 5)]

    with start_fixture("llama", "--device=cuda", adapters="a", program=program) as worker:
        for prompt, answer in zip(prompts, generate(worker, *prompts), strict=True):
            assert re.fullmatch(prompt.regex, answer.text)


def test_an_answer_that_is_cut_off_says_length(served):
    outputs = {"regex": r"\d{5}-\d{5}"}

    assert complete(served, structured_outputs=outputs, max_tokens=3)[1] == "length"
    text, reason = complete(served, structured_outputs=outputs, stop="-")
    assert (len(text), reason) == (5, "length")


def test_the_end_waits_for_min_tokens_and_ignore_eos_while_anything_else_can_come(served):
    eager = {"structured_outputs": {"regex": "x{1,6}"}, "logit_bias": {END: 100}}

    assert complete(served, **eager) == ("x", "stop")
    assert complete(served, **eager, min_tokens=3) == ("xxx", "stop")
    assert complete(served, **eager, min_tokens=50) == ("xxxxxx", "stop")
    assert complete(served, **eager, ignore_eos=True) == ("xxxxxx", "stop")


def test_allowed_tokens_narrow_a_constraint_and_a_dead_end_fails_its_prompt_alone(served):
    seven, x = (served.client.tokenize(text)[-1] for text in "7x")
    narrowed, stuck, free = generate(
        served,
        pb.Prompt(text="Hi", regex=r"\d{3}", allowed_token_ids=[seven, x]),
        pb.Prompt(text="Hi", regex=r"\d-", allowed_token_ids=[seven]),
        pb.Prompt(text="Hi", max_tokens=9, ignore_eos=True),
    )

    assert narrowed.text == "777"
    assert (stuck.text, stuck.last.finish) == ("7", Finish.FINISH_ERROR)
    assert "no allowed token can go on" in stuck.last.message
    assert len(free.tokens) == 9


def test_text_is_valid_utf_8_where_any_character_is_allowed(served):
    prompts = [
        pb.Prompt(text="Hi", regex=r"[^ -~]{40}", sampling={"temperature": 9, "seed": seed})
        for seed in range(16)
    ]
    for answer in generate(served, *prompts):
        assert len(answer.text) == 40
        assert "\ufffd" not in answer.text


CHAIN = "\n".join(f'r{n} ::= "a" | r{n + 1} "b"' for n in range(400))


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"regex": "a", "choice": ["a"]}, "a second constraint"),
        ({"choice": []}, "1 to 20000 strings"),
        ({"regex": 5}, "is a string"),
        ({"regex": "(a"}, "lacks a ')'"),
        ({"regex": "((a{100}){100}){100}"}, "limit of 50000 states"),
        ({"regex": "a{1000001}"}, "limit of 1000000 characters"),
        ({"regex": "(" * 5000}, "nest over 32"),
        ({"json": "{"}, "not valid JSON"),
        ({"grammar": "root ::= other"}, "other"),
        ({"grammar": "root ::= " + "(" * 2000}, "Nest"),
        ({"grammar": "start: " + "(" * 2000}, "nest"),
        ({"grammar": "root ::= a\n" + " " * 65536}, "64 KiB"),
        ({"grammar": 'root ::= Regex("((a{120}){120}){120}")'}, "structured_outputs"),
        ({"grammar": "root ::= root"}, "no allowed token"),
        ({"whitespace_pattern": " "}, "whitespace_pattern"),
    ],
)
def test_what_is_malformed_or_over_a_limit_is_refused(served, outputs, words):
    assert words in refusal(served, TEXT, PLAIN | {"structured_outputs": outputs})["message"]


def nested_chain(prefix, count):
    rules = (f"{prefix}{n}: {'(' * 190}{prefix}{n + 1}{')?' * 190}" for n in range(count))
    return "\n".join([f"start: {prefix}0", *rules, f'{prefix}{count}: "c"'])


@pytest.mark.parametrize(
    "grammar",
    [
        f'root ::= r0\n{CHAIN}\nr400 ::= "c"',
        "root ::= " + '("a" ' * 990 + ")" * 990,
        "start: r0\n" + "\n".join(f'r{n}: "a" r{n + 1}?' for n in range(400)) + '\nr400: "c"',
        "start: T0\n" + "\n".join(f"T{n}: T{n + 1}" for n in range(4000)) + '\nT4000: "c"',
        nested_chain("T", 20),
        nested_chain("r", 20),
        nested_chain("r", 150),
        'root ::= Regex("' + "(" * 4000 + "a" + ")" * 4000 + '")',
    ],
    ids=[
        *("chain", "nest", "lark-rules", "lark-terminals"),
        *("nested-terminals", "nested-rules", "too-many", "regex"),
    ],
)
def test_a_long_or_deep_grammar_does_not_end_the_worker(served, grammar):
    status, text = fetch(served, TEXT, PLAIN | {"structured_outputs": {"grammar": grammar}})
    assert status == 200 or "structured_outputs" in text


def test_grpc_refuses_by_name_too(served):
    with refused(Code.UNIMPLEMENTED, "prompt 0", "'json_schema'", "'$ref' at #"):
        generate(served, pb.Prompt(text="Hi", json_schema='{"$ref": "other.json"}'))
    with refused(Code.INVALID_ARGUMENT, "'choice'"):
        generate(served, pb.Prompt(text="Hi", choice={}))


def test_a_grammar_that_explodes_is_refused_and_the_next_is_served(served):
    """Left alone, XGrammar works on these 40 KB for minutes, in gigabytes."""
    grammar = "start: %json " + '{"items":' * 4000 + "{}" + "}" * 4000

    assert (
        "to compile"
        in refusal(served, TEXT, PLAIN | {"structured_outputs": {"grammar": grammar}})["message"]
    )
    assert is_nested_pair(complete(served, structured_outputs={"grammar": LARK})[0])
