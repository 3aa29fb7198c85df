"""The prefix cache, against a worker that has none."""

import random
import shutil

import pytest

from polylora import logits_of, pb
from support.calls import generate, last_logits, load, prompt
from support.cuda import CUDA_PROGRAMS
from support.files import ADAPTER_CONFIG, copy_fixture, edit_json
from support.golden import FIXTURES, relative_error, start_fixture


@pytest.fixture(scope="module")
def cold(adapter_dir):
    flags = "--prefix-cache=off", f"--adapter-dir={adapter_dir}"
    with start_fixture("llama", *flags, adapters="ab") as worker:
        yield worker


@pytest.fixture
def tokens(request):
    """A hundred that no other test has."""
    return random.Random(request.node.name).choices(range(3, 300), k=100)


def answer(worker, tokens, adapter=""):
    [result] = generate(worker, prompt(tokens, adapter=adapter, max_tokens=20, ignore_eos=True))
    return result.tokens, result.last.cached_tokens


def test_only_the_same_adapter_hits(worker, cold, tokens):
    for adapter, cached in ("a", 0), ("b", 0), ("", 0), ("a", 96):
        assert answer(worker, tokens, adapter) == (answer(cold, tokens, adapter)[0], cached)
    assert answer(cold, tokens, "a")[1] == 0


def test_a_growing_prompt_reuses_the_last_answer_too(worker, cold, tokens):
    longer = tokens + answer(worker, tokens)[0] + [7]
    assert answer(worker, longer) == (answer(cold, longer)[0], 112)
    assert answer(worker, tokens[:64]) == (answer(cold, tokens[:64])[0], 48)

    tokens[20] += 1
    assert answer(worker, tokens) == (answer(cold, tokens)[0], 16)


def test_new_weights_or_a_new_alpha_under_an_old_name_miss(worker, cold, scratch, tokens):
    changes = [
        lambda: copy_fixture("llama/adapters/a", scratch),
        lambda: shutil.copytree(FIXTURES / "llama/adapters/b", scratch, dirs_exist_ok=True),
        lambda: edit_json(scratch / ADAPTER_CONFIG, lora_alpha=3),
    ]
    answers = []

    for change in changes:
        change()
        for each in worker, cold:
            load(each, "same", path=str(scratch), replace=True)
        answers.append(answer(cold, tokens, "same")[0])
        assert [answer(worker, tokens, "same") for _ in "12"] == [
            (answers[-1], 0),
            (answers[-1], 96),
        ]
    assert answers[0] != answers[1] != answers[2]


def step_row(worker, sequence, position, tokens):
    row = pb.Row(sequence_id=sequence, position=position, tokens=tokens)
    response = worker.step([row], output="OUTPUT_LOGITS")
    assert response.rows[0].message == ""
    return logits_of(response)[0], response.rows[0].cached_tokens


def rewind_into_a_shared_page(worker, tokens):
    """Gives the logits of the one that rewound, of the other, and of a third that came later."""
    step_row(worker, 1, 0, tokens[:50])
    assert step_row(worker, 2, 0, tokens[:50])[1] == 48
    info = worker.info()
    assert info.total_pages - info.free_pages == 5

    rewound = step_row(worker, 2, 21, [9, 9, 9])[0]
    other = step_row(worker, 1, 50, tokens[50:51])[0]
    step_row(worker, 3, 0, tokens[:7])
    third, cached = step_row(worker, 3, 7, tokens[7:60])
    assert cached == 48 - 7
    return [(rewound, [*tokens[:21], 9, 9, 9]), (other, tokens[:51]), (third, tokens[:60])]


def test_a_rewind_copies_a_shared_page(worker, cold, tokens):
    for logits, history in rewind_into_a_shared_page(worker, tokens):
        assert logits.tobytes() == last_logits(cold, history).tobytes()


@pytest.mark.parametrize("program", CUDA_PROGRAMS)
def test_a_rewind_copies_a_shared_page_on_cuda(cold, tokens, program):
    with start_fixture("llama", "--device=cuda", adapters=[], program=program) as worker:
        for logits, history in rewind_into_a_shared_page(worker, tokens):
            assert relative_error(logits, last_logits(cold, history)) < 1e-4


def test_cached_pages_give_way_and_a_full_pool_can_still_rewind(cold, tokens):
    with start_fixture("llama", adapters=[], kv_tokens=64) as worker:
        last_logits(worker, tokens[36:])
        assert worker.info().free_pages == 4

        step_row(worker, 1, 0, tokens[:64])
        logits, _ = step_row(worker, 1, 60, [9])
        assert logits.tobytes() == last_logits(cold, [*tokens[:60], 9]).tobytes()

        worker.step(release_all=True)
        assert step_row(worker, 1, 0, tokens[36:])[1] == 0
