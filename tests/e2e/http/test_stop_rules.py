"""Where an answer ends and what it may hold, with vLLM's meanings, over gRPC and over HTTP."""

import json
import random

import numpy as np
import pytest
from tokenizers import Tokenizer

from polylora import pb
from support.calls import Code, Finish, generate, load, prompt, refused, render
from support.files import inline
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, fetch, openai_client

TOKENIZER = Tokenizer.from_file(str(FIXTURES / "llama/model/tokenizer.json"))
UNKNOWN, START, END = 0, 1, 2
A, B = TOKENIZER.token_to_id("a"), TOKENIZER.token_to_id("b")
CONTEXT = 64
TEMPLATE = "{% for m in messages %}[{{ m.content | trim }}]{% endfor %}"
TEMPLATE += "{{ '>' if add_generation_prompt }}"


@pytest.fixture(scope="module")
def worker():
    flags = HTTP, f"--max-model-len={CONTEXT}", f"--chat-template={TEMPLATE}"
    with start_fixture("llama", *flags, adapters=["a", "b"]) as started:
        yield started


def over_grpc(worker, tokens, seed=0, temperature=0, skip_special_tokens=True, **fields):
    """The text, the count of tokens and the reason for the end."""
    sampling = pb.Sampling(temperature=temperature, seed=seed)
    request = prompt(
        tokens, sampling=sampling, keep_special_tokens=not skip_special_tokens, **fields
    )
    [answer] = generate(worker, request)
    reason = {Finish.FINISH_STOP: "stop", Finish.FINISH_LENGTH: "length"}[answer.last.finish]
    return answer.text, len(answer.tokens), reason


def over_http(worker, tokens, **fields):
    status, text = fetch(worker, "/v1/completions", {"prompt": tokens, "temperature": 0} | fields)
    assert status == 200, text
    whole = json.loads(text)
    [choice] = whole["choices"]
    return choice["text"], whole["usage"]["completion_tokens"], choice["finish_reason"]


each_transport = pytest.mark.parametrize("ask", [over_grpc, over_http])


def spell(tokens, skip=False):
    return TOKENIZER.decode(tokens, skip_special_tokens=skip)


def expected_answer(tokens, stop, least, includes_stop, skip):
    """The rule, said plainly, for tokens of one character or a special token each."""
    for count in range(least + 1, len(tokens) + 1):
        for start in range(count):
            # A special token that the stop string does not spell is invisible to it.
            seen = [t for t in tokens[start:count] if not skip or t > END or spell([t]) in stop]
            if spell(seen) == stop and seen[-1] == tokens[count - 1]:
                return spell(tokens[:start], skip) + stop * includes_stop, count, "stop"
    return spell(tokens, skip), len(tokens), "length"


@each_transport
def test_stop_strings_that_spell_special_tokens(worker, ask):
    generator = random.Random(0)
    alphabet = [UNKNOWN, START, A, B]
    reasons = set()

    for seed in range(60):
        free = {"allowed_token_ids": alphabet, "max_tokens": 24}
        sampling = pb.Sampling(temperature=2, seed=seed)
        tokens = generate(worker, prompt([START], sampling=sampling, **free))[0].tokens

        stop = spell(generator.choices(alphabet, k=generator.randint(1, 3)))
        least = generator.choice([0, 0, 5])
        includes_stop, skip = generator.random() < 0.3, generator.random() < 0.7
        rules = {"include_stop_str_in_output": includes_stop, "skip_special_tokens": skip}

        answer = ask(
            worker,
            [START],
            seed=seed,
            temperature=2,
            stop=[stop],
            min_tokens=least,
            **rules,
            **free,
        )
        assert answer == expected_answer(tokens, stop, least, includes_stop, skip), (tokens, stop)
        reasons.add(answer[2])
    assert reasons == {"stop", "length"}


@each_transport
def test_part_of_a_skipped_tokens_spelling_stops_nothing(worker, ask):
    fields = {"allowed_token_ids": [UNKNOWN], "stop": ["unk"], "max_tokens": 3}

    assert ask(worker, [START], **fields) == ("", 3, "length")
    assert ask(worker, [START], skip_special_tokens=False, **fields) == ("<", 1, "stop")


@each_transport
def test_stop_tokens(worker, ask):
    fields = {"allowed_token_ids": [A], "stop_token_ids": [A], "max_tokens": 3, "ignore_eos": True}

    assert ask(worker, [START], **fields) == ("", 1, "stop")
    assert ask(worker, [START], include_stop_str_in_output=True, **fields) == ("a", 1, "stop")


@each_transport
def test_an_end_token_is_spelled_only_if_both_options_ask(worker, ask):
    fields = {"allowed_token_ids": [END], "skip_special_tokens": False, "max_tokens": 3}

    assert ask(worker, [START], **fields) == ("", 1, "stop")
    assert ask(worker, [START], include_stop_str_in_output=True, **fields) == ("</s>", 1, "stop")


def test_allowed_tokens_give_the_likeliest_of_them_in_a_mixed_batch(worker, golden):
    rows = list(golden.values())
    rows = [row for row in rows if row.adapter in ("", "a", "b") and len(row.prompt) < CONTEXT]
    ranks = [np.argsort(-row.logits[0]).tolist() for row in rows]
    prompts = [
        prompt(row.prompt, adapter=row.adapter, max_tokens=1, allowed_token_ids=rank[index::7])
        for index, (row, rank) in enumerate(zip(rows, ranks, strict=True), 1)
    ]

    answers = generate(worker, *prompts)
    assert len(answers) > 1
    assert [a.tokens for a in answers] == [[rank[i]] for i, rank in enumerate(ranks, 1)]


@pytest.mark.parametrize(("ending", "fields"), [(END, {}), (B, {"stop_token_ids": [B]})])
def test_min_tokens_holds_back_whatever_ends_an_answer(worker, ending, fields):
    fields = fields | {"logit_bias": {ending: 100, A: 50}, "max_tokens": 9}

    assert over_http(worker, [START], **fields) == ("", 1, "stop")
    assert over_http(worker, [START], min_tokens=4, **fields) == ("aaaa", 5, "stop")
    assert over_http(worker, [START], min_tokens=9, **fields) == ("a" * 9, 9, "length")


def test_min_tokens_over_grpc(worker):
    hot = {"temperature": 50, "allowed_token_ids": [A, END], "max_tokens": 30, "min_tokens": 6}
    counts = {over_grpc(worker, [START], seed, **hot)[1] for seed in range(12)}

    assert min(counts) == 7


@each_transport
def test_truncation_keeps_the_last_tokens(worker, ask):
    tokens = list(range(3, 203))
    fields = {"max_tokens": 8, "ignore_eos": True}

    for count, kept in [(5, 5), (-1, CONTEXT - 8)]:
        cut = ask(worker, tokens, truncate_prompt_tokens=count, **fields)
        assert cut == ask(worker, tokens[-kept:], **fields)
        assert cut[1] == 8
    assert ask(worker, [A], truncate_prompt_tokens=5, **fields) == ask(worker, [A], **fields)


def test_continuing_the_final_message(worker):
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "It is "}]
    rendered = render(worker, messages, continue_final_message=True)
    assert rendered.text == "[hi][It is"

    answer = openai_client(worker).chat.completions.create(
        model="",
        messages=messages,
        max_tokens=5,
        temperature=0,
        extra_body={"continue_final_message": True},
    )
    assert answer.choices[0].message.content == over_grpc(worker, rendered.tokens, max_tokens=5)[0]

    body = {"messages": messages, "continue_final_message": True}
    assert json.loads(fetch(worker, "/tokenize", body)[1])["tokens"] == list(rendered.tokens)
    status, text = fetch(worker, "/v1/chat/completions", body | {"add_generation_prompt": True})
    assert (status, json.loads(text)["error"]["param"]) == (400, "continue_final_message")


def test_a_template_that_drops_the_final_message_cannot_continue_it(worker):
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = "{{ messages[0].content }}"
    load(worker, "forgetful", files=files)

    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "It is"}]
    with refused(Code.INVALID_ARGUMENT, "continue_final_message", "leaves out"):
        render(worker, messages, "forgetful", continue_final_message=True)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"min_tokens": 5, "max_tokens": 4}, "min_tokens"),
        ({"min_tokens": 1, "allowed_token_ids": [END]}, "min_tokens"),
        ({"stop_token_ids": [331]}, "stop_token_ids"),
        ({"stop_token_ids": [5] * 1025}, "stop_token_ids"),
        ({"allowed_token_ids": [5, 331]}, "allowed_token_ids"),
        ({"truncate_prompt_tokens": -2}, "truncate_prompt_tokens"),
    ],
)
def test_bad_values_are_refused_by_name(worker, fields, name):
    with refused(Code.INVALID_ARGUMENT, name):
        generate(worker, prompt([START], **fields))

    status, text = fetch(worker, "/v1/completions", {"prompt": [START]} | fields)
    assert (status, json.loads(text)["error"]["param"]) == (400, name)


@pytest.mark.parametrize("flag", ["--max-model-len=32", "--kv-tokens=32"])
def test_a_prompt_that_is_too_long_is_told_so_in_words_that_clients_know(flag):
    long = "x " * 40
    requests = [
        ("/v1/completions", {"prompt": long}),
        ("/v1/completions", {"prompt": ["short", long], "stream": True}),
        ("/v1/completions", {"prompt": long, "echo": True, "max_tokens": 0}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": long}], "n": 2}),
    ]

    with start_fixture("llama", HTTP, flag, f"--chat-template={TEMPLATE}", adapters=[]) as worker:
        for path, body in requests:
            status, text = fetch(worker, path, body)
            error = json.loads(text)["error"]
            assert (status, error["code"]) == (400, "context_length_exceeded")
            assert error["message"].startswith("the prompt is too long: ")
