"""Blends and activated adapters, against PEFT, live."""

import random

import pytest
import torch

from polylora import activation_of, pb
from reference import oracle
from support.calls import all_logits, generate, load, prompt
from support.cuda import PROGRAMS
from support.files import inline, make_activated
from support.golden import FIXTURES, relative_error, start_fixture

TEXT = random.Random(0).choices(range(10, 100), k=45)
INVOCATION = [7, 8, 7]
PROMPTS = [
    TEXT,
    INVOCATION + TEXT,
    TEXT + INVOCATION,
    TEXT[:32] + INVOCATION + TEXT[32:],
    TEXT[:5] + INVOCATION + TEXT[5:28] + [7, 8] + INVOCATION + TEXT[28:] + [7, 8],
]


def tolerance_of(worker):
    """CUDA works in 16 bits unless it is told otherwise."""
    return 1e-4 if "tokens in f32" in worker.log else 3e-2


def largest_error(actual, expected):
    errors = [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    assert all(error >= 0 for error in errors)
    return max(errors)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("model", "weights", "kv_dtype"),
    [
        ("llama", {"a": 0.7, "b": 0.3}, "f32"),
        ("llama", {"rslora": -1.5, "half": 2, "rank-17": 0, "a": -0.25}, "f32"),
        ("untied", {"tables": 0.5, "patterns": -0.8, "embedding": 1}, "f32"),
        ("llama-biases", {"lora-bias": -0.6, "a": 0.5}, "f32"),
        ("qwen3_5", {"a": -0.6, "b": 0.8}, "f32"),
        ("heads-64", {"a": 0.6, "b": -1}, "auto"),
        ("llama-f16", {"a": -0.6, "b": 1}, "auto"),
    ],
)
def test_a_blend_is_pefts_concatenation(model, weights, kv_dtype, program):
    folder = FIXTURES / model
    names = [f"part{number}" for number in range(len(weights))]
    reference = oracle.load(folder / "model", folder / "adapters" / next(iter(weights)))

    for name, part in zip(names, weights, strict=True):
        reference.load_adapter(str(folder / "adapters" / part), name)
        reference.peft_config[name].target_modules = {
            path.removeprefix("base_model.model.")
            for path, module in reference.named_modules()
            if name in getattr(module, "r", {})
        }
        reference.peft_config[name].layers_to_transform = None
    reference.add_weighted_adapter(names, list(weights.values()), "mix", combination_type="cat")
    reference.set_adapter("mix")
    expected = oracle.logits(reference.eval(), TEXT)

    with start_fixture(
        model, f"--kv-dtype={kv_dtype}", adapters=weights, program=program
    ) as worker:
        mix = worker.client.blend_adapters("mix", weights)
        error = largest_error(all_logits(worker, TEXT, mix.handle), expected)
        others = [all_logits(worker, TEXT, worker.handles()[name]) for name in ["", *weights]]

    print("largest error:", error)
    assert error < tolerance_of(worker)
    assert all(relative_error(other, expected) > 3 * tolerance_of(worker) for other in others)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("model", "adapter", "kv_dtype"),
    [
        ("llama", "a", "f32"),
        ("untied", "lora-bias", "f32"),
        ("qwen3_5", "b", "f32"),
        ("heads-64", "a", "auto"),
    ],
)
def test_activated_rows_in_a_mixed_batch(model, adapter, kv_dtype, program, tmp_path):
    folder = make_activated(f"{model}/adapters/{adapter}", tmp_path / "judge", INVOCATION)
    judge = oracle.load(FIXTURES / model / "model", folder)
    plain = oracle.load(FIXTURES / model / "model", FIXTURES / model / "adapters" / adapter)
    expected = [*(oracle.logits(judge, tokens) for tokens in PROMPTS), oracle.logits(plain, TEXT)]
    flags = f"--kv-dtype={kv_dtype}", "--max-step-outputs=512"

    with start_fixture(model, *flags, adapters=[adapter], program=program) as worker:
        loaded = [load(worker, "judge", files=inline(folder))] * 5 + [worker.info().adapters[0]]
        rows = [
            pb.Row(
                sequence_id=index,
                adapter_handle=each.handle,
                tokens=tokens,
                output_count=len(tokens),
                activation=activation_of(each, tokens),
            )
            for index, (each, tokens) in enumerate(zip(loaded, [*PROMPTS, TEXT], strict=True))
        ]
        step = worker.client.step(rows, logits=True)

    error = largest_error(step.logits, [line for row in expected for line in row])
    print("largest error:", error)
    assert step.forward_passes == 1
    assert error < tolerance_of(worker)


def test_an_activated_adapter_generates_as_peft_does(tmp_path):
    folder = make_activated("llama/adapters/a", tmp_path / "judge", INVOCATION)
    judge = oracle.load(FIXTURES / "llama/model", folder)
    with torch.no_grad():
        expected = [oracle.answer(judge, tokens, 12) for tokens in PROMPTS]

    with start_fixture("llama", f"--adapter=judge={folder}", adapters=[]) as worker:
        prompts = [prompt(tokens, adapter="judge", max_tokens=12) for tokens in PROMPTS]
        for _ in "cold", "cached":
            assert [answer.tokens for answer in generate(worker, *prompts)] == expected
