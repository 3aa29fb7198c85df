"""Generate: continuous batching, text, stop strings and endings."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer

from local_worker import LocalWorker
from polylora import pb
from support.calls import (
    Code,
    Finish,
    collect,
    generate,
    is_empty,
    load,
    prompt,
    refused,
    start_generating,
    unload,
    wait_until,
)
from support.files import ABSENT, copy_fixture, edit_json
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, metric

TOKENIZER = Tokenizer.from_file(str(FIXTURES / "llama/model/tokenizer.json"))


def random_prompt(seed, **fields):
    generator = random.Random(seed)
    tokens = [generator.randrange(331) for _ in range(generator.randint(1, 50))]
    defaults = {
        "adapter": generator.choice(["a", "b", ""]),
        "sampling": {"temperature": 1.5, "top_k": 200, "top_p": 0.95, "seed": seed},
        "max_tokens": generator.randint(1, 60),
        "ignore_eos": True,
    }
    return prompt(tokens, **defaults | fields)


def hold_all_pages(worker):
    rows = [pb.Row(sequence_id=n, tokens=[4]) for n in range(worker.info().total_pages)]
    assert worker.step(rows).free_pages == 0


def test_greedy_answers_match_the_reference(worker, golden):
    rows = [golden["a"], golden["b"], golden[""]]
    prompts = [prompt(r.tokens, adapter=r.adapter, max_tokens=12, ignore_eos=True) for r in rows]

    for row, answer in zip(rows, generate(worker, *prompts), strict=True):
        assert answer.tokens == row.greedy
        assert answer.text == TOKENIZER.decode(row.greedy)
        assert answer.last.finish == Finish.FINISH_LENGTH
        assert answer.last.prompt_tokens == len(row.tokens)


def test_a_text_prompt_is_its_tokens(worker):
    text = "The quick\0 brown fox, 日本語"
    as_text, as_tokens = generate(
        worker, pb.Prompt(text=text, max_tokens=8), prompt(TOKENIZER.encode(text).ids, max_tokens=8)
    )
    assert as_text.tokens == as_tokens.tokens
    assert as_text.last.prompt_tokens == len(TOKENIZER.encode(text).ids)


def test_generate_and_step_draw_the_same_tokens(worker):
    request = random_prompt(3, max_tokens=20, adapter="a")
    row = pb.Row(
        adapter_handle=worker.handles()["a"], tokens=request.tokens.ids, sampling=request.sampling
    )

    for token in generate(worker, request)[0].tokens:
        result = worker.step([row]).rows[0]
        assert result.token == token
        row.position, row.tokens[:] = result.length, [token]


@pytest.mark.parametrize("flags", [[], ["--kv-tokens=128", "--max-step-tokens=19"]])
def test_concurrent_calls_equal_their_solo_runs(worker, flags):
    """With the small pool, prompts are also chunked, preempted and recomputed."""
    calls = [[random_prompt(call * 3 + row) for row in range(1 + call % 3)] for call in range(16)]

    with start_fixture("llama", *flags, adapters=["a", "b"]) as busy:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda prompts: generate(busy, *prompts), calls))
        assert is_empty(busy)

    for prompts, answers in zip(calls, results, strict=True):
        for request, answer in zip(prompts, answers, strict=True):
            assert len(answer.tokens) == request.max_tokens
            assert answer.tokens == generate(worker, request)[0].tokens
            assert answer.text == TOKENIZER.decode(answer.tokens)


def test_text_ends_before_the_earliest_stop_string(worker):
    for seed in range(30):
        whole = generate(worker, random_prompt(seed, max_tokens=60))[0]
        start = random.Random(seed).randrange(len(whole.text) - 4)
        stop = whole.text[start : start + 1 + seed % 4]
        near_miss = whole.text[-3:] + "never"

        stopped, missed = generate(
            worker,
            random_prompt(seed, max_tokens=60, stop=["never", stop]),
            random_prompt(seed, max_tokens=60, stop=[near_miss]),
        )
        assert stopped.text == whole.text[: whole.text.index(stop)]
        assert stopped.last.finish == Finish.FINISH_STOP
        assert (missed.text, missed.last.finish) == (whole.text, Finish.FINISH_LENGTH)


@pytest.mark.parametrize("place", ["number", "list", "generation_config"])
def test_an_end_token_stops_the_answer(golden, tmp_path, place):
    row = golden[""]
    end = row.greedy[3]
    expected = row.greedy[: row.greedy.index(end) + 1]
    model = copy_fixture("llama/model", tmp_path / "model")
    in_config = {"number": end, "list": [330, end], "generation_config": ABSENT}[place]
    edit_json(model / "config.json", eos_token_id=in_config)
    edit_json(model / "generation_config.json", eos_token_id=[end] if in_config is ABSENT else 330)

    with LocalWorker(model) as worker:
        ended, ignored = generate(
            worker, prompt(row.tokens), prompt(row.tokens, max_tokens=12, ignore_eos=True)
        )
    assert (ended.tokens, ended.last.finish) == (expected, Finish.FINISH_STOP)
    assert ended.text == TOKENIZER.decode(expected[:-1])
    assert ignored.tokens == row.greedy


def test_an_answer_ends_with_the_context_or_the_pool(worker):
    answer = generate(worker, prompt([4] * 250, ignore_eos=True))[0]
    assert (len(answer.tokens), answer.last.finish) == (6, Finish.FINISH_LENGTH)

    with start_fixture("llama", "--kv-tokens=32", adapters=[]) as small:
        answer = generate(small, prompt([4] * 30, ignore_eos=True))[0]
        assert (len(answer.tokens), answer.last.finish) == (3, Finish.FINISH_LENGTH)
        with refused(Code.RESOURCE_EXHAUSTED, "--kv-tokens"):
            generate(small, prompt([4] * 33))


@pytest.mark.parametrize(
    ("bad", "code", "word"),
    [
        (prompt([4], adapter="nobody"), Code.NOT_FOUND, "nobody"),
        (prompt([4], adapter="a\0"), Code.INVALID_ARGUMENT, "adapter"),
        (prompt([331]), Code.INVALID_ARGUMENT, "331"),
        (prompt([]), Code.INVALID_ARGUMENT, "no tokens"),
        (pb.Prompt(), Code.INVALID_ARGUMENT, "no 'text'"),
        (prompt([4] * 256), Code.OUT_OF_RANGE, "context"),
        (prompt([4], sampling={"top_p": -1}), Code.INVALID_ARGUMENT, "top_p"),
        (prompt([4], stop=[""]), Code.INVALID_ARGUMENT, "stop"),
    ],
)
def test_a_bad_prompt_fails_the_call_before_anything_is_generated(worker, bad, code, word):
    with refused(code, "prompt 1", word):
        next(start_generating(worker, prompt([4]), bad))


def test_prompts_wait_for_pages_until_the_queue_is_full(golden):
    flags = ["--kv-tokens=128", "--max-prompts=2", HTTP, "--adapter-dir", FIXTURES]
    request = prompt(golden["a"].tokens, adapter="a", max_tokens=12, ignore_eos=True)

    with start_fixture("llama", *flags, adapters=["a"]) as worker:
        hold_all_pages(worker)
        waiting = start_generating(worker, request, request)

        wait_until(lambda: metric(worker, "vllm:num_requests_waiting") == 2)
        with refused(Code.RESOURCE_EXHAUSTED, "queue is full"):
            generate(worker, request)

        load(worker, "a", path="llama/adapters/b", replace=True, temporary=True)
        unload(worker, "a")
        worker.step(release_all=True)
        assert [answer.tokens for answer in collect(waiting, 2)] == [golden["a"].greedy] * 2


def test_cancelled_and_expired_calls_give_everything_back():
    with start_fixture("llama", "--kv-tokens=256", "--max-prompts=64", adapters=[]) as worker:
        running = start_generating(worker, *[prompt([4], ignore_eos=True)] * 64)
        next(running)
        running.cancel()
        wait_until(lambda: is_empty(worker))

        hold_all_pages(worker)
        with refused(Code.DEADLINE_EXCEEDED):
            next(start_generating(worker, *[prompt([4])] * 64, timeout=0.2))

        def queue_is_empty():
            return start_generating(worker, *[prompt([])] * 64).code() == Code.INVALID_ARGUMENT

        wait_until(queue_is_empty)


def test_a_model_without_a_tokenizer_serves_ids():
    with start_fixture("llama-f16") as worker:
        answer = generate(worker, prompt([4, 5], max_tokens=3, ignore_eos=True))[0]
        assert (len(answer.tokens), answer.text) == (3, "")

        for request in pb.Prompt(text="hi"), prompt([4], stop=["x"]):
            with refused(Code.FAILED_PRECONDITION, "tokenizer.json"):
                generate(worker, request)
        with refused(Code.FAILED_PRECONDITION, "tokenizer.json"):
            worker.tokenize("hi")
