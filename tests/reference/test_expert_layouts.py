"""Each layout of an adapter on experts, against transformers with the update in its weights.

The golden files have what today's PEFT writes, with PEFT's own logits.
"""

import numpy as np
import pytest
import torch

from reference import oracle
from support.calls import load
from support.expert_layouts import (
    ALPHA,
    GPT_OSS,
    GRANITE,
    MIXTRAL,
    PARTS,
    QWEN,
    RANK,
    as_parameters,
    by_expert,
    listed,
    pair,
    random_factors,
    random_matrices,
    stacked,
    write_adapter,
)
from support.golden import Expected, check_batch, start_fixture

TOKENS = [(7 * index * index + 3) % 101 for index in range(24)]
SCALE = ALPHA / RANK


@torch.no_grad()
def merge(model, mixture, factors, scale=SCALE, experts=None):
    for (layer, part), (a, b) in factors.items():
        module = model.get_submodule(f"model.layers.{layer}.{mixture.block}.experts")
        gate_up, down = module.gate_up_proj, module.down_proj
        if mixture.is_interleaved:
            weights = gate_up[..., ::2].mT, gate_up[..., 1::2].mT, down.mT
        else:
            weights = *gate_up.split(mixture.width, dim=1), down
        weight = weights[PARTS.index(part)]
        for expert in experts or range(mixture.count):
            weight[expert] += torch.from_numpy(scale * (b @ a)[expert])
    return model


@torch.no_grad()
def add_linear(model, module, name):
    """Merges a LoRA into one matrix, and gives its tensors under `name`."""
    weight = model.get_submodule(module).weight
    a = random_matrices(list(name.encode()), RANK, weight.shape[1])
    b = random_matrices(list(module.encode())[::-1], weight.shape[0], RANK)
    weight += torch.from_numpy(SCALE * b @ a)
    return pair(name, a, b)


def expect(name, model):
    return Expected(name, TOKENS, oracle.logits(model, TOKENS)[-4:])


def check(mixture, tmp_path, adapters, blends=()):
    """`adapters` has the files and the merged model for each name. All rows share a pass."""
    rows = [expect("", oracle.load(mixture.model))]
    flags = "--kv-dtype=f32", f"--adapter-dir={tmp_path}"

    with start_fixture(mixture.fixture, *flags, adapters=[]) as worker:
        for name, (files, model) in adapters.items():
            load(worker, name, path=str(write_adapter(tmp_path / name, *files)))
            rows.append(expect(name, model))
        for index, (parts, model) in enumerate(blends):
            worker.client.blend_adapters(f"blend-{index}", parts)
            rows.append(expect(f"blend-{index}", model))
        print("largest error:", check_batch(worker, rows, 1e-4))


@pytest.mark.parametrize("mixture", [QWEN, MIXTRAL, GRANITE], ids=lambda mixture: mixture.fixture)
def test_every_layout_and_a_blend_of_them(mixture, tmp_path):
    def merged(factors, **options):
        return merge(oracle.load(mixture.model), mixture, factors, **options)

    fused = random_factors(mixture, fused=True)
    own = random_factors(mixture)
    shared = random_factors(mixture, shared=True)
    up = random_factors(mixture, ["up_proj"])
    down = random_factors(mixture, ["down_proj"])
    adapters = {
        "parameters": (as_parameters(mixture, fused), merged(fused)),
        "transposed": (as_parameters(mixture, fused, transposed=True), merged(fused)),
        "transposed-down": (as_parameters(mixture, down, transposed=True), merged(down)),
        "by-expert": (by_expert(mixture, own), merged(own)),
        "two-experts": (by_expert(mixture, own, [1, 3]), merged(own, experts=[1, 3])),
        "up-alone": (by_expert(mixture, up), merged(up)),
        "stacked": (stacked(mixture, own), merged(own)),
        "shared": (stacked(mixture, shared), merged(shared)),
    }

    blend = merge(merged(fused, scale=0.7 * SCALE), mixture, shared, -0.5 * SCALE)
    blend = merge(blend, mixture, up, 2 * SCALE)
    parts = {"transposed": 0.7, "shared": -0.5, "up-alone": 2}
    check(mixture, tmp_path, adapters, [(parts, blend)])


def test_gpt_oss_as_peft_tinker_and_unsloth_save_it(tmp_path):
    def merged(factors):
        return merge(oracle.load(GPT_OSS.model), GPT_OSS, factors)

    fused, shared = random_factors(GPT_OSS, fused=True), random_factors(GPT_OSS, shared=True)
    grouped, grouped_config = as_parameters(GPT_OSS, fused, grouped=PARTS)
    raw, raw_model = stacked(GPT_OSS, shared)[0], merged(shared)
    lists, lists_model = listed(GPT_OSS, fused)[0], merged(fused)

    for name, _ in raw_model.named_modules():
        if name.endswith("_proj"):
            raw |= add_linear(raw_model, name, name.replace("self_attn", "attn"))
        if name.endswith("router"):
            lists |= add_linear(lists_model, name, f"{name}.linear")

    own = random_factors(GPT_OSS)
    adapters = {
        "parameters": (as_parameters(GPT_OSS, fused), merged(fused)),
        "transposed": (as_parameters(GPT_OSS, fused, transposed=True), merged(fused)),
        "tinker-raw": ((raw, {"target_modules": "all-linear"}), raw_model),
        "tinker-export": (by_expert(GPT_OSS, own), merged(own)),
        "unsloth": (
            (grouped, grouped_config | {"lora_B_layout": "grouped_by_expert"}),
            merged(fused),
        ),
        "unsloth-lists": ((lists, {"target_modules": r".*(_projs\.\d+|linear)"}), lists_model),
    }
    check(GPT_OSS, tmp_path, adapters)


def test_mixtral_as_peft_saves_it_under_transformers_4(tmp_path):
    """It has a router that is a module, rsLoRA, a pattern for alpha, and experts of two types."""
    factors = random_factors(MIXTRAL)
    for a, _ in factors.values():
        a[0] = a[0].astype(np.float16)
    tensors, config = by_expert(MIXTRAL, factors)
    tensors |= {k: v.astype(np.float16) for k, v in tensors.items() if "experts.0.w1.lora_A" in k}

    model = oracle.load(MIXTRAL.model)
    for key, value in factors.items():
        merge(model, MIXTRAL, {key: value}, 1 / RANK**0.5 if key[1] == "down_proj" else SCALE)
    for layer in "model.layers.0", "model.layers.1":
        tensors |= add_linear(model, f"{layer}.mlp.gate", f"{layer}.block_sparse_moe.gate")

    config |= {"use_rslora": True, "lora_alpha": ALPHA / RANK**0.5, "alpha_pattern": {"w2": 1}}
    config["target_modules"].append("block_sparse_moe.gate")
    check(MIXTRAL, tmp_path, {"older": ((tensors, config), model)})


def test_granite_as_peft_saves_it_under_transformers_4(tmp_path):
    factors = random_factors(GRANITE, fused=True)
    tensors, config = as_parameters(GRANITE, factors, transposed=True, linear=True)
    model = merge(oracle.load(GRANITE.model), GRANITE, factors)

    for layer in GRANITE.layers:
        router = f"model.layers.{layer}.block_sparse_moe.router"
        tensors |= add_linear(model, router, f"{router}.layer")
    config["target_modules"] = ["layer"]
    check(GRANITE, tmp_path, {"older": ((tensors, config), model)})


def test_tinkers_raw_file_has_all_linear_layers_but_the_router(tmp_path):
    factors = random_factors(MIXTRAL, shared=True)
    tensors, _ = stacked(MIXTRAL, factors)
    model = merge(oracle.load(MIXTRAL.model), MIXTRAL, factors)

    tensors |= add_linear(model, "lm_head", "model.unembed_tokens")
    for name, _ in model.named_modules():
        if name.endswith("_proj"):
            tensors |= add_linear(model, name, name)
    check(MIXTRAL, tmp_path, {"raw": ((tensors, {"target_modules": "all-linear"}), model)})
