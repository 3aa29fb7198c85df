"""Speculation changes nothing that a caller sees, but the number of passes."""

import json
import random

import pytest

from polylora import pb
from support.calls import generate, is_empty
from support.cuda import IN_ONE_ORDER
from support.golden import FIXTURES, start_fixture
from support.scripts import start_roomy
from support.web import HTTP, events, fetch, metric

TEXT = "/v1/completions"
ADAPTERS = [f"--adapter={name}={FIXTURES / 'llama/adapters' / name}" for name in "ab"]
ITEM = {
    "type": "object",
    "properties": {
        "größe": {"enum": ["klein", "groß"]},
        "name": {"type": "string", "maxLength": 3},
    },
    "required": ["größe", "name"],
}
CONSTRAINTS = [
    {"json": {"type": "array", "items": ITEM, "minItems": 3}},
    {"regex": "(日本語[ab]{1,2}-)+end"},
    {"choice": ["a long way round", "a long way home"]},
    {"grammar": 'root ::= "(ab" root "ba)" | [0-9]{9}'},
]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("plain"), *ADAPTERS, "--speculate=off") as worker:
        yield worker


@pytest.fixture(scope="module")
def speculating(tmp_path_factory):
    with start_roomy(tmp_path_factory.mktemp("speculating"), *ADAPTERS) as worker:
        yield worker


def counts(worker):
    return [metric(worker, f"polylora_{kind}draft_tokens_total") for kind in ("", "accepted_")]


def random_request(draw, worker):
    """A few letters are all but certain, so that the random model repeats itself."""
    letters = [worker.tokenize(letter)[-1] for letter in draw.sample("abcde", draw.randint(1, 3))]
    options = {
        "model": draw.choice("ab"),
        "n": 2,
        "temperature": draw.choice([0.2, 1]),
        "presence_penalty": 0.3,
        "frequency_penalty": draw.choice([-0.2, 0.1]),
        "repetition_penalty": 1.05,
        "min_tokens": draw.randint(1, 9),
        "logprobs": 2,
        "echo": True,
        "stop": ["".join(draw.choices("abcde", k=3)), "aaaaaaa", "name"],
        "structured_outputs": draw.choice(CONSTRAINTS),
    }
    return {
        "prompt": "".join(draw.choices("abcde", k=30)),
        "temperature": 0,
        "seed": draw.randrange(1000),
        "max_tokens": draw.randint(9, 90),
        "logit_bias": dict.fromkeys(letters, 9),
        "return_token_ids": True,
    } | {name: value for name, value in options.items() if draw.random() < 0.5}


def completion(worker, body):
    status, text = fetch(worker, TEXT, body)
    assert status == 200, text
    answer = json.loads(text)
    return answer["choices"], answer["usage"]["completion_tokens"]


def streamed_texts(worker, body):
    texts = [""] * body.get("n", 1)
    for chunk in events(worker, TEXT, body | {"stream": True}):
        for choice in chunk["choices"]:
            texts[choice["index"]] += choice["text"]
    return texts


@pytest.mark.parametrize("seed", range(4))
def test_any_request_gets_the_same_answer(plain, speculating, seed):
    draw = random.Random(seed)
    before = counts(speculating)

    for _ in range(15):
        body = random_request(draw, plain)
        choices, count = completion(plain, body)

        assert completion(speculating, body) == (choices, count), body
        assert streamed_texts(speculating, body) == [choice["text"] for choice in choices], body

    drafted, accepted = (now - then for now, then in zip(counts(speculating), before, strict=True))
    assert 0 < accepted < drafted
    assert counts(plain) == [0, 0]
    assert is_empty(speculating)


def test_text_that_a_grammar_forces_takes_few_passes(speculating):
    text = "No two words here match: quick brown fox, lazy dog, 0123456789."
    before = counts(speculating)[1]

    [answer] = generate(speculating, pb.Prompt(text="Hi", choice={"choices": [text]}))
    assert answer.text == text
    assert counts(speculating)[1] > before


def test_forced_text_without_an_end_is_cut_off(speculating):
    prompt = pb.Prompt(text="Hi", grammar='root ::= "z" root', max_tokens=40)

    [answer] = generate(speculating, prompt)
    assert answer.text == "z" * 40


def test_a_draft_stops_at_the_end_of_the_context_and_of_the_pool():
    for limit, total in ("--max-model-len=40", 40), ("--kv-tokens=32", 33):
        with start_fixture("llama", HTTP, limit, adapters="") as worker:
            [answer] = generate(worker, pb.Prompt(tokens={"ids": [70] * 5}, regex="z{99}"))

            assert len(answer.tokens) == total - 5
            assert counts(worker)[1] > 0


def test_a_full_batch_drafts_nothing(speculating):
    before = counts(speculating)

    generate(speculating, *[pb.Prompt(text="Hi", allowed_token_ids=[70], max_tokens=20)] * 64)
    assert counts(speculating) == before


@pytest.mark.parametrize("program", IN_ONE_ORDER)
def test_cuda_speculates_only_where_it_promises_the_same_bits(program):
    prompt = pb.Prompt(tokens={"ids": [70] * 13}, allowed_token_ids=[70], max_tokens=6)

    for kv_dtype in "auto", "f32":
        flags = HTTP, "--device=cuda", f"--kv-dtype={kv_dtype}", "--max-step-tokens=32"

        with start_fixture("heads-64", *flags, adapters="", program=program) as worker:
            assert generate(worker, prompt)[0].tokens == [70] * 6
            assert (
                (counts(worker)[1] > 0) == (worker.info().numerics_id != "") == (kv_dtype == "auto")
            )
