"""A prompt's logprobs: in Generate, and over HTTP as `echo` and `prompt_logprobs`."""

import json
import random

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer

from local_worker import PROGRAM, LocalWorker
from polylora import pb
from support.calls import Code, Finish, all_logits, generate, prompt, refused, render
from support.cuda import CUDA_PROGRAMS
from support.files import copy_fixture, edit_json, edit_tensors
from support.golden import (
    FIXTURES,
    SAMPLES,
    log_softmax,
    needs_samples,
    next_logprobs,
    start_fixture,
)
from support.web import HTTP, fetch, metric, openai_client

TOKENIZER = Tokenizer.from_file(str(FIXTURES / "llama/model/tokenizer.json"))
TEXT = "One model</s> serves naïve 日本語, and every row of a batch picks its own adapter."
SMALL_PASSES = "--max-step-rows=4", "--max-step-outputs=7"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = copy_fixture("llama/model", tmp_path_factory.mktemp("served") / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}:")
    adapter = f"--adapter=a={FIXTURES / 'llama/adapters/a'}"

    with LocalWorker(model, HTTP, "--kv-tokens=4096", adapter) as worker:
        yield worker


@pytest.fixture(scope="module")
def complete(served):
    with openai_client(served) as client:
        yield lambda **fields: client.completions.create(model="a", **fields)


def with_vocabulary(size, destination):
    model = copy_fixture("llama-f16/model", destination)

    def widen(tensors):
        for name in "model.embed_tokens.weight", "lm_head.weight":
            tensors[name] = np.resize(tensors[name], (size, tensors[name].shape[1]))

    edit_json(model / "config.json", vocab_size=size)
    edit_tensors(model / "model.safetensors", widen)
    return model


def logits_for(worker, tokens):
    return all_logits(worker, tokens, worker.handles()["a"])


@pytest.mark.parametrize("program", [pytest.param([PROGRAM], id="cpu"), *CUDA_PROGRAMS])
def test_generate_scores_in_chunks_and_then_answers(golden, program):
    rows = [golden["a"], golden[""], golden["b"]]
    options = {"prompt_logprobs": 3, "max_tokens": 12, "ignore_eos": True}

    with start_fixture("llama", *SMALL_PASSES, adapters="ab", program=program) as worker:
        answers = generate(worker, *[prompt(r.tokens, adapter=r.adapter, **options) for r in rows])

    for row, answer in zip(rows, answers, strict=True):
        assert answer.tokens == row.greedy
        assert [score.token for score in answer.scores] == row.tokens[1:]

        for score, expected in zip(answer.scores[-3:], log_softmax(row.logits[:-1]), strict=True):
            assert score.logprob == pytest.approx(expected[score.token], abs=1e-4)
            assert score.rank == (expected >= expected[score.token]).sum()
            assert score.top_tokens == np.argsort(-expected)[:3].tolist()
            assert score.top_logprobs == pytest.approx(expected[score.top_tokens], abs=1e-4)


def test_scores_are_the_same_over_a_cached_prefix_and_through_preemption(worker):
    lists = [random.Random(seed // 2).choices(range(331), k=60) for seed in range(6)]
    options = {"prompt_logprobs": 0, "max_tokens": 40, "ignore_eos": True}
    rows = [pb.Row(sequence_id=n, tokens=ids, output_count=60) for n, ids in enumerate(lists)]
    expected = [worker.step([row]).rows[0].next_logprobs for row in rows]

    with start_fixture("llama", HTTP, *SMALL_PASSES, adapters=[], kv_tokens=160) as small:
        for server in worker, small:
            answers = generate(server, *[prompt(ids, **options) for ids in lists])
            assert [[score.logprob for score in answer.scores] for answer in answers] == expected
        assert metric(small, "polylora_preemptions_total") > 0
        assert metric(small, "polylora_generated_tokens_total") == 6 * 40


def test_a_prompt_that_is_only_scored_may_fill_the_context(worker):
    whole, single, unscored = generate(
        worker,
        prompt([4] * 256, prompt_logprobs=0, prompt_only=True),
        prompt([4], prompt_logprobs=0, prompt_only=True),
        prompt([4, 5], prompt_only=True),
    )
    assert (len(whole.scores), single.scores, unscored.scores) == (255, [], [])
    for answer in whole, single, unscored:
        assert (answer.tokens, answer.last.finish) == ([], Finish.FINISH_LENGTH)

    with refused(Code.OUT_OF_RANGE, "257 tokens", "context of 256"):
        generate(worker, prompt([4] * 257, prompt_logprobs=0, prompt_only=True))
    with refused(Code.INVALID_ARGUMENT, "limit of 20"):
        generate(worker, prompt([4], prompt_logprobs=21))


def test_scoring_a_whole_context_takes_memory_for_a_chunk_of_logits(tmp_path):
    """All 2,048 positions' logits would take 256 MiB, and a chunk of 64 takes 8."""
    context, vocab_size = 2048, 32768
    model = with_vocabulary(vocab_size, tmp_path / "model")
    edit_json(model / "config.json", max_position_embeddings=context)
    flags = "--max-step-rows=4", "--max-step-outputs=64", f"--kv-tokens={context}"

    with LocalWorker(model, *flags) as worker:
        generate(worker, prompt([5] * 80, prompt_logprobs=0, prompt_only=True))
        before = worker.memory("VmHWM")
        [answer] = generate(worker, prompt([5] * context, prompt_logprobs=0, prompt_only=True))

        assert len(answer.scores) == context - 1
        assert worker.memory("VmHWM") - before < 64 << 20


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_echo_with_logprobs_also_over_a_cached_prefix(served, complete, max_tokens):
    encoding = TOKENIZER.encode(TEXT)
    count = len(encoding.ids)
    logits = logits_for(served, encoding.ids)
    options = {"prompt": TEXT, "temperature": 0, "logprobs": 2, "extra_body": {"ignore_eos": True}}

    plain = complete(max_tokens=3, **options)
    assert plain.usage.prompt_tokens_details.cached_tokens >= 16
    result = complete(echo=True, max_tokens=max_tokens, **options)
    [choice], answer = result.choices, plain.choices[0]
    logprobs = choice.logprobs

    assert choice.text == TEXT + (answer.text if max_tokens else "")
    assert choice.finish_reason == "length"
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (count, max_tokens)

    assert (logprobs.tokens[0], logprobs.token_logprobs[0]) == ("<s>", None)
    assert logprobs.top_logprobs[0] is None
    assert logprobs.token_logprobs[1:count] == pytest.approx(next_logprobs(logits, encoding.ids))
    assert logprobs.token_logprobs[count:] == answer.logprobs.token_logprobs[:max_tokens]
    best = [max(top.values()) for top in logprobs.top_logprobs[1:count]]
    assert best == pytest.approx(log_softmax(logits[:-1]).max(axis=1))

    assert_offsets(logprobs, encoding)
    shifted = [len(TEXT) + offset for offset in answer.logprobs.text_offset]
    assert logprobs.text_offset[count:] == shifted[:max_tokens]


def assert_offsets(logprobs, encoding):
    assert logprobs.text_offset[: len(encoding.ids)] == [start for start, _ in encoding.offsets]


@needs_samples
def test_offsets_where_the_tokenizer_adds_a_space(tmp_path):
    path = with_vocabulary(32000, tmp_path / "model") / "tokenizer.json"
    path.write_bytes((SAMPLES / "tokenizers/llama2/tokenizer.json").read_bytes())
    text = "Hello  there,\nfriend</s>again"

    with LocalWorker(path.parent, HTTP) as worker, openai_client(worker) as client:
        options = {"prompt": text, "echo": True, "logprobs": 0, "max_tokens": 0}
        [choice] = client.completions.create(model="", **options).choices
    assert choice.text == text
    assert_offsets(choice.logprobs, Tokenizer.from_file(str(path)).encode(text))


def test_echo_of_ids_and_without_logprobs(complete):
    lists = [TOKENIZER.encode(text).ids for text in (TEXT, "Hi")]
    choices = complete(prompt=lists, echo=True, max_tokens=0).choices

    assert [choice.text for choice in choices] == [TOKENIZER.decode(ids, False) for ids in lists]
    assert [choice.logprobs for choice in choices] == [None, None]


def test_a_streamed_echo_with_many_choices_joins_to_the_whole(complete):
    """The first prompt takes several passes to score, while its other choices need only one."""
    lists = [random.Random(size).choices(range(3, 331), k=size) for size in (250, 250, 2)]
    options = {"prompt": lists, "n": 3, "seed": 5, "echo": True, "logprobs": 1, "max_tokens": 4}
    whole = complete(**options)
    chunks = list(complete(stream=True, **options))

    assert [chunk.usage is not None for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text
        assert pieces[-1].finish_reason == choice.finish_reason

        for name, column in choice.logprobs:
            assert [item for piece in pieces for item in getattr(piece.logprobs, name)] == column
        first = whole.choices[choice.index // 3 * 3].logprobs
        size = len(lists[choice.index // 3])
        assert choice.logprobs.token_logprobs[:size] == first.token_logprobs[:size]


def assert_prompt_logprobs(entries, tokens, logits, top_count):
    assert entries[0] is None
    for entry, token, expected in zip(
        entries[1:], tokens[1:], log_softmax(logits[:-1]), strict=True
    ):
        order = np.argsort(-expected).tolist()
        assert [int(key) for key in entry] == list(dict.fromkeys([token, *order[:top_count]]))

        for key, value in entry.items():
            spelling = TOKENIZER.decode([int(key)], False)
            assert value["logprob"] == pytest.approx(expected[int(key)])
            assert value["rank"] == order.index(int(key)) + 1
            assert value["decoded_token"] == spelling or "\ufffd" in spelling


@pytest.mark.parametrize("top_count", [0, 2])
def test_prompt_logprobs_as_in_vllm(served, complete, top_count):
    tokens = TOKENIZER.encode(TEXT).ids
    extra = {"prompt_logprobs": top_count}

    for choice in complete(prompt=TEXT, n=2, logprobs=5, max_tokens=1, extra_body=extra).choices:
        assert_prompt_logprobs(
            choice.prompt_logprobs, tokens, logits_for(served, tokens), top_count
        )
        assert len(choice.logprobs.tokens) == 1

    messages = [{"role": "user", "content": TEXT}]
    tokens = list(render(served, messages).tokens)
    body = {"model": "a", "messages": messages, "max_tokens": 0} | extra
    chat = json.loads(fetch(served, "/v1/chat/completions", body)[1])
    assert_prompt_logprobs(chat["prompt_logprobs"], tokens, logits_for(served, tokens), top_count)


@pytest.mark.parametrize(
    ("fields", "name", "words"),
    [
        ({"max_tokens": 0}, "max_tokens", "from 1 to"),
        ({"echo": "yes"}, "echo", "true or false"),
        ({"prompt_logprobs": 21}, "prompt_logprobs", "from 0 to 20"),
        ({"prompt_logprobs": 1, "stream": True}, "prompt_logprobs", "leave out 'stream'"),
        ({"echo": True, "logprobs": 20, "n": 128}, "logprobs", "limit is 1048576"),
    ],
)
def test_what_cannot_be_scored_is_refused_by_name(complete, fields, name, words):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        complete(prompt=[[5] * 200] * 2, extra_body=fields)
    assert caught.value.param == name
