"""What recurrent states take of the pool, and what their checkpoints save an agent."""

import json
import random
import shutil

import grpc
import numpy as np
import pytest

from local_worker import LocalWorker
from polylora import pb
from support.calls import code_of, generate, is_empty, prompt, run_program
from support.files import copy_fixture, edit_json, edit_tensors
from support.golden import FIXTURES, start_fixture
from support.scripts import PLAIN
from support.token_folders import BASE_TOKENIZER, FIRST_SPARE
from support.web import HTTP, metric, openai_client

MODEL = "qwen3_5"


@pytest.fixture(scope="module")
def warm():
    with start_fixture(MODEL, HTTP, kv_tokens=1 << 16) as worker:
        yield worker


@pytest.fixture(scope="module")
def cold():
    with start_fixture(MODEL, "--prefix-cache=off", "--speculate=off", kv_tokens=None) as worker:
        yield worker


def draw(seed, count):
    return random.Random(seed).choices(range(3, 100), k=count)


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
        tokens, common = [*kept, 100, *draw(turn, 20 + 7 * turn)], len(kept)

    assert is_empty(warm)
    assert warm.info().checkpoints == metric(warm, "polylora_checkpoints") > 0


@pytest.fixture
def chatting(tmp_path):
    """The model with a vocabulary that is large enough for the tests' tokenizer."""
    folder = copy_fixture(f"{MODEL}/model", tmp_path / "model")
    text_config = json.loads((folder / "config.json").read_text())["text_config"]

    def widen(tensors):
        for name, table in tensors.items():
            if "embed_tokens" in name or "lm_head" in name:
                tensors[name] = np.resize(table, (FIRST_SPARE, table.shape[1]))

    edit_tensors(folder / "model.safetensors", widen)
    edit_json(folder / "config.json", text_config=text_config | {"vocab_size": FIRST_SPARE})
    shutil.copy(BASE_TOKENIZER, folder)
    (folder / "chat_template.jinja").write_text(PLAIN)
    with LocalWorker(folder, HTTP, "--served-model-name=base") as worker:
        yield openai_client(worker)


def test_a_second_agent_finds_the_system_prompt_of_the_first(chatting):
    system = {"role": "system", "content": "Be brief. " * 30}

    def usage(*messages):
        answer = chatting.chat.completions.create(model="base", messages=messages, max_tokens=1)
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
