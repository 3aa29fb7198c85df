"""Qwen3.5 on a long text and with Tinker's adapters, against transformers and PEFT, live."""

import random

import numpy as np
import pytest
import torch

from local_worker import LocalWorker
from polylora import pb
from reference import oracle
from support.calls import all_logits, load
from support.cuda import PROGRAMS
from support.expert_layouts import ALPHA, RANK, pair, write_adapter
from support.files import ABSENT, copy_fixture, edit_json
from support.golden import FIXTURES, relative_error, start_fixture
from support.split_qkv import PART_ROWS, RECURRENT_LAYERS, factors

FOLDER = FIXTURES / "qwen3_5"
TEXT = random.Random(0).choices(range(3, 101), k=2000)
SHORT = TEXT[:24]
INSIDE = "model.language_model"


def largest_error(actual, expected):
    return np.max([relative_error(*each) for each in zip(actual, expected, strict=True)])


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(("fixture", "adapter"), [("qwen3_5", "a"), ("qwen3_5-moe", "all")])
def test_every_position_of_a_long_text(fixture, adapter, program):
    folder = FIXTURES / fixture
    expected = oracle.logits(oracle.load(folder / "model", folder / "adapters" / adapter), TEXT)
    ends = [700, 1400, 1997, 1998, 1999, 2000]
    flags = "--kv-dtype=f32", "--max-step-outputs=700"
    logits = []

    with start_fixture(fixture, *flags, adapters=[adapter], program=program) as worker:
        for start, end in zip([0, *ends], ends, strict=False):
            row = pb.Row(
                adapter_handle=worker.handles()[adapter],
                position=start,
                tokens=TEXT[start:end],
                output_count=end - start,
            )
            logits.extend(worker.client.step([row], logits=True).logits)

    print("largest error:", error := largest_error(logits, expected))
    assert error < 1e-4


@torch.no_grad()
def test_the_fixture_has_heads_that_forget_at_once_and_heads_that_remember():
    model = oracle.load(FOLDER / "model")
    net = model.get_submodule(f"{INSIDE}.layers.0.linear_attn")
    outputs = []
    net.in_proj_a.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    oracle.logits(model, TEXT[:200])

    rates = net.A_log.exp() * torch.nn.functional.softplus(outputs[0][0] + net.dt_bias)
    lifetimes = 1 / rates.mean(dim=0)
    assert lifetimes.min() < 0.2
    assert lifetimes.max() > 300


@torch.no_grad()
def merge(weight, name, rank=RANK, alpha=ALPHA):
    """Adds a LoRA to `weight`, and gives its tensors under `name`."""
    a, b = factors(name, *weight.shape, rank)
    weight += torch.from_numpy(alpha / rank * b @ a)
    return pair(name, a, b)


def merge_part(model, prefix, part, **settings):
    tensors = {}
    for layer in RECURRENT_LAYERS:
        weight = model.get_submodule(f"{INSIDE}.layers.{layer}.linear_attn.in_proj_qkv").weight
        name = f"{prefix}.layers.{layer}.linear_attn.in_proj_{part}"
        tensors |= merge(weight.data[PART_ROWS[part]], name, **settings)
    return tensors


def merge_head(model, name):
    """Tinker trains the head alone, even where it is tied to the embedding."""
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    return merge(model.lm_head.weight, name)


def raw(model):
    tensors = merge_head(model, "model.unembed_tokens")
    for part in "qkv":
        tensors |= merge_part(model, "model", part)
    for name, module in model.get_submodule(INSIDE).named_modules():
        if name.endswith(("_proj", "in_proj_z")):
            tensors |= merge(module.weight, f"model.{name}")
    return tensors, {"target_modules": "all-linear"}


def exported(model):
    tensors = merge_head(model, f"{INSIDE}.embed_tokens") | merge_part(model, INSIDE, "k")
    return tensors, {"target_modules": ["embed_tokens", "in_proj_k"]}


def unlike_parts(model):
    tensors = merge_part(model, INSIDE, "q") | merge_part(model, INSIDE, "v", rank=5, alpha=3)
    return tensors, {
        "target_modules": ["in_proj_q", "in_proj_v"],
        "rank_pattern": {"in_proj_v": 5},
        "alpha_pattern": {"in_proj_v": 3},
    }


@pytest.mark.parametrize("program", PROGRAMS)
def test_tinkers_adapters_equal_their_merged_weights(tmp_path, program):
    flags = "--kv-dtype=f32", f"--adapter-dir={tmp_path}"

    with start_fixture("qwen3_5", *flags, adapters=[], program=program) as worker:
        base = all_logits(worker, SHORT)
        for make in raw, exported, unlike_parts:
            model = oracle.load(FOLDER / "model")
            folder = write_adapter(tmp_path / make.__name__, *make(model))
            handle = load(worker, make.__name__, path=str(folder)).handle
            expected = oracle.logits(model, SHORT)

            assert largest_error(all_logits(worker, SHORT, handle), expected) < 1e-4, make
            assert relative_error(base, expected) > 1e-2, make


@pytest.mark.parametrize(
    "fields",
    [
        {"layer_types": ABSENT, "full_attention_interval": 2},
        {"rope_parameters": ABSENT, "partial_rotary_factor": ABSENT},
        {"rope_parameters": {"rope_theta": 50.0}, "partial_rotary_factor": 0.5},
        {"rope_parameters": {"partial_rotary_factor": 0.75}, "partial_rotary_factor": 0.5},
        {
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 300.0,
                "factor": 4.0,
                "original_max_position_embeddings": 512,
                "partial_rotary_factor": 0.5,
                "mrope_section": [2, 1, 1],
            }
        },
    ],
)
def test_other_spellings_of_the_config(tmp_path, fields):
    folder = copy_fixture("qwen3_5-moe/model", tmp_path / "model")
    edit_json(folder / "config.json", **fields)

    expected = oracle.logits(oracle.load(folder), SHORT)
    with LocalWorker(folder, "--kv-dtype=f32", "--kv-tokens=4096") as worker:
        assert largest_error(all_logits(worker, SHORT), expected) < 1e-4
