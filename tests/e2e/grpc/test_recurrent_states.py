"""What recurrent states take of the pool, and what their checkpoints save an agent."""

import random

import grpc
import pytest

from polylora import pb
from support.calls import code_of, generate, is_empty, prompt, run_program
from support.golden import FIXTURES, start_fixture
from support.web import metric, openai_client

MODEL = "qwen3_5"


@pytest.fixture(scope="module")
def warm():
    with start_fixture(MODEL, "--http=127.0.0.1:0", kv_tokens=1 << 16) as worker:
        yield worker


@pytest.fixture(scope="module")
def cold():
    with start_fixture(MODEL, "--prefix-cache=off", "--speculate=off", kv_tokens=None) as worker:
        yield worker


def draw(seed, count):
    return random.Random(seed).choices(range(3, 200), k=count)


def ask(tokens, **fields):
    return prompt(tokens, adapter="a", max_tokens=40, ignore_eos=True, **fields)


@pytest.mark.parametrize("keeps_answer", [True, False])
def test_each_turn_computes_at_most_two_pages_that_are_not_new(warm, cold, keeps_answer):
    tokens, common = draw(keeps_answer, 100), 0
    for turn in range(4):
        [answer] = generate(warm, ask(tokens))
        assert answer.tokens == generate(cold, ask(tokens))[0].tokens
        assert common - 32 <= answer.last.cached_tokens <= common

        # A template that drops the reasoning also drops the prompt's last few tokens.
        kept = tokens + answer.tokens if keeps_answer else tokens[:-5]
        tokens, common = kept + [200] + draw(turn, 20 + 7 * turn), len(kept)

    assert is_empty(warm)
    assert warm.info().checkpoints == metric(warm, "polylora_checkpoints") > 0


def test_two_agents_share_their_system_prompt_at_once(warm):
    client = openai_client(warm)
    system = {"role": "system", "content": "Be brief. " * 30}

    def usage(*messages):
        answer = client.chat.completions.create(model="a", messages=messages, max_tokens=1)
        return answer.usage.prompt_tokens, answer.usage.prompt_tokens_details.cached_tokens

    usage(system, {"role": "user", "content": "One question. " * 30})
    length, cached = usage(system, {"role": "user", "content": "?"})
    question, _ = usage({"role": "user", "content": "?"})
    assert 0 < length - question - 16 <= cached


def test_a_scheduler_can_tell_what_its_rows_hold(warm):
    info = warm.info()

    def held(position, count):
        row = pb.Row(sequence_id=1, position=position, tokens=draw("held", count))
        step = warm.step([row])
        assert (step.rows[0].length, step.forward_passes) == (position + count, 1)
        return info.total_pages - step.free_pages

    assert held(0, 40) == held(0, 40) == 3 + info.state_pages + info.checkpoint_pages
    assert held(40, 9) == 4 + info.state_pages
    assert held(42, 1) == 3 + info.state_pages
    assert metric(warm, "polylora_state_pages") == info.state_pages

    deep = warm.step([pb.Row(sequence_id=1, position=30, tokens=[5])])
    assert deep.forward_passes == 2
    assert warm.step(release=[1]).free_pages == info.total_pages


def test_requests_wait_when_the_states_run_out(warm, cold):
    info = warm.info()
    pages = info.state_pages + 2 * info.checkpoint_pages + 8
    prompts = [ask(draw(seed, 50)) for seed in range(6)]

    with start_fixture(MODEL, kv_tokens=16 * pages) as small:
        answers = generate(small, *prompts)
        assert [a.tokens for a in answers] == [a.tokens for a in generate(cold, *prompts)]

        rows = [pb.Row(sequence_id=number, tokens=[5]) for number in range(6)]
        fitting = pages // (info.state_pages + 1)
        codes = [code_of(row.code) for row in small.step(rows).rows]
        assert codes[:fitting] == [grpc.StatusCode.OK] * fitting
        assert codes[fitting:] == [grpc.StatusCode.RESOURCE_EXHAUSTED] * (6 - fitting)


def test_a_pool_without_room_for_a_state_is_refused():
    model = FIXTURES / MODEL / "model"
    ran = run_program("serve", f"--model={model}", "--grpc=127.0.0.1:0", "--kv-tokens=16")
    assert ran.returncode != 0
    assert "recurrent states; --kv-tokens must be at least" in ran.stderr
