"""The real model and the demo's adapters, against transformers and PEFT, live."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from local_worker import DEMO_ADAPTERS, ROOT, LocalWorker, chat_prompt, download_model
from polylora import pb
from reference import oracle
from support.calls import Finish, all_logits, generate
from support.cuda import CUDA_PROGRAMS, emulated, needs_emulation
from support.files import copy_fixture
from support.golden import Expected, check_batch, relative_error, run_batch
from support.texts import check_tokenizer, with_split_pipeline

QUESTIONS = {
    "json": "What is the capital of France?",
    "pirate": "Explain, in words that a child of ten would follow, why the sea is salty.",
    "": "Summarise this: " + "One resident model serves many adapters in a single batch. " * 55,
}

# Neither setting changes a bit, and they save the emulation minutes of warming up.
ON_CUDA = [
    pytest.param(emulated(MACHINE="sm80", BLAS="fast"), id="emulated", marks=needs_emulation),
    CUDA_PROGRAMS[-1],
]
SMALL_PASSES = ["--device=cuda", "--kv-tokens=4096", "--max-step-rows=2", "--max-step-tokens=128"]


@pytest.fixture(scope="module")
def folder():
    return Path(download_model())


@pytest.fixture(scope="module")
def flags():
    return [f"--adapter={name}={DEMO_ADAPTERS / name}" for name in QUESTIONS if name]


@pytest.fixture(scope="module")
def worker(folder, flags):
    with LocalWorker(folder, "--kv-dtype=f32", "--kv-tokens=4096", *flags) as started:
        yield started


@pytest.fixture(scope="module")
def rows(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = []
    for name, question in QUESTIONS.items():
        model = oracle.load(folder, DEMO_ADAPTERS / name if name else None)
        tokens = tokenizer.encode(chat_prompt(question)).ids
        greedy = oracle.greedy(model, tokens, 6)
        tokens += greedy
        expected.append(Expected(name, tokens, oracle.logits(model, tokens)[-7:], greedy))
    return expected


def test_a_mixed_batch(worker, rows):
    print("largest error:", check_batch(worker, rows, 1e-3))


def test_a_mixed_batch_with_the_default_kv_type(folder, flags, rows):
    with LocalWorker(folder, "--kv-tokens=4096", *flags) as worker:
        print("largest error:", check_batch(worker, rows, 1e-2))


@pytest.mark.parametrize("program", ON_CUDA)
def test_a_mixed_batch_on_cuda(folder, flags, rows, program):
    """The adapters' rows only: the long prompt would take the emulation minutes."""
    flags = [*SMALL_PASSES, "--kv-dtype=f32", *flags]

    with LocalWorker(folder, *flags, program=program) as worker:
        print("largest error:", check_batch(worker, rows[:2], 1e-3))


@pytest.mark.parametrize("program", ON_CUDA)
def test_cuda_in_bf16_is_as_near_to_float32_as_transformers_in_bf16(folder, flags, rows, program):
    def largest_error(logits):
        return np.max([relative_error(*pair) for pair in zip(logits, rows[0].logits, strict=True)])

    narrow_model = oracle.load(folder, DEMO_ADAPTERS / rows[0].adapter).bfloat16()
    theirs = largest_error(oracle.logits(narrow_model, rows[0].tokens)[-len(rows[0].logits) :])

    with LocalWorker(folder, *SMALL_PASSES, *flags, program=program) as worker:
        ours = largest_error(run_batch(worker, rows[:1])[0])
    print("largest error:", ours, "against", theirs)
    assert ours < theirs


def test_every_position_of_a_prompt(worker, folder, rows):
    row = rows[1]
    expected = oracle.logits(oracle.load(folder, DEMO_ADAPTERS / row.adapter), row.tokens)
    actual = all_logits(worker, row.tokens, worker.handles()[row.adapter])

    errors = [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    print("largest error:", max(errors))
    assert all(error < 1e-3 for error in errors)


def test_the_demo_prints_pefts_answers(folder):
    output = subprocess.run([ROOT / "dev", "demo"], stdout=subprocess.PIPE, text=True, check=True)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(chat_prompt("What is a computer?")).ids
    print(output.stdout)

    expected = []
    for name in "json", "pirate", "":
        answer = oracle.answer(
            oracle.load(folder, DEMO_ADAPTERS / name if name else None), tokens, 48
        )
        is_cut = answer[-1] != tokenizer.token_to_id("<|im_end|>")
        expected += [name or "no adapter", tokenizer.decode(answer), "..." * is_cut]

    # The demo wraps its lines.
    assert "".join("".join(expected).split()) + "Decoding" in "".join(output.stdout.split())
    assert output.stdout.count("tokens/s") == 2


def test_generated_tokens(worker, rows):
    prompts = [pb.Prompt(text=chat_prompt(text), adapter=name) for name, text in QUESTIONS.items()]
    prompts[2].max_tokens = 6
    as_json, as_pirate, _ = answers = generate(worker, *prompts)

    assert [answer.tokens[:6] for answer in answers] == [row.greedy for row in rows]
    assert "Paris" in json.loads(as_json.text)["answer"]
    assert as_pirate.text.startswith("Arr")
    assert as_json.last.finish == Finish.FINISH_STOP


def test_the_tokenizer(worker, folder):
    check_tokenizer(worker, folder / "tokenizer.json", 3000)


@pytest.mark.parametrize("family", ["llama3", "qwen"])
def test_its_vocabulary_behind_other_families_stages(folder, tmp_path, family):
    path = copy_fixture("llama-f16/model", tmp_path / "model") / "tokenizer.json"
    with_split_pipeline(Tokenizer.from_file(str(folder / path.name)), family).save(str(path))

    with LocalWorker(path.parent) as worker:
        check_tokenizer(worker, path, 3000)
