"""The experts that each token took, against the choices of transformers' routers, live."""

import base64
import io
import json
import re

import numpy as np
import pytest
import torch

from local_worker import LocalWorker
from polylora import pb, routed_experts_of
from reference import oracle
from reference.catalogue import Model, shape
from reference.make_fixtures import make_model
from reference.random_models import seed_from
from support.calls import prompt
from support.cuda import PROGRAMS
from support.golden import FIXTURES, MODELS, golden_rows, start_fixture
from support.web import HTTP, fetch

MIXTURES = [
    name
    for name in MODELS
    if re.search(
        r'"num_(local_)?experts": [1-9]', (FIXTURES / name / "model/config.json").read_text()
    )
]

# Emulation is slow. In turn, these have a dense layer, an adapted router and a shared expert.
CASES = [
    pytest.param(name, *program.values, id=f"{name}-{program.id}", marks=program.marks)
    for name in MIXTURES
    for program in PROGRAMS
    if program.id != "emulated" or name in ("qwen3-moe", "granitemoe", "gemma4-moe")
]


@torch.no_grad()
def chosen_experts(model, tokens):
    """[len(tokens), layers, chosen], with the largest logit first, and zeros for a dense layer."""
    config = model.config.get_text_config()
    dense = getattr(config, "mlp_only_layers", [])
    step = getattr(config, "decoder_sparse_step", 1)
    layers = [at for at in range(step - 1, config.num_hidden_layers, step) if at not in dense]
    output = model(torch.tensor([tokens]), use_cache=False, output_router_logits=True)

    count = getattr(config, "top_k_experts", None) or config.num_experts_per_tok
    chosen = np.zeros((len(tokens), config.num_hidden_layers, count), int)
    for layer, logits in zip(layers, output.router_logits, strict=True):
        chosen[:, layer] = logits.topk(count).indices
    return chosen


@pytest.mark.parametrize(("name", "program"), CASES)
def test_every_adapter_in_one_batch(name, program):
    folder = FIXTURES / name
    cases = [
        (row, oracle.load(folder / "model", folder / "adapters" / adapter if adapter else None))
        for adapter, row in golden_rows(name).items()
    ]
    options = {"max_tokens": 4, "ignore_eos": True, "routed_experts_start": 0}

    with start_fixture(name, "--kv-dtype=f32", program=program) as worker:
        handles = worker.handles()
        step = worker.client.step(
            pb.Row(
                sequence_id=index,
                adapter_handle=handles[row.adapter],
                tokens=row.tokens,
                routed_experts_start=0,
            )
            for index, (row, _) in enumerate(cases)
        )
        prompts = [prompt(row.tokens[:5], adapter=row.adapter, **options) for row, _ in cases]
        pieces = list(worker.client.generate(*prompts))

    base = next(model for row, model in cases if not row.adapter)
    for index, (row, model) in enumerate(cases):
        expected = chosen_experts(model, row.tokens)
        assert np.array_equal(routed_experts_of(step.rows[index]), expected), row.adapter
        if row.adapter in ("saved-router", "patterns"):  # These change the router itself.
            assert not np.array_equal(expected[:, 0], chosen_experts(base, row.tokens)[:, 0])

        own = [piece for piece in pieces if piece.index == index]
        tokens = row.tokens[:5] + [token for piece in own for token in piece.tokens]
        assert np.array_equal(routed_experts_of(own), chosen_experts(model, tokens[:-1]))


@pytest.mark.parametrize(("count", "dtype"), [(256, np.uint8), (300, np.uint16)])
def test_an_id_takes_two_bytes_only_where_it_must(tmp_path, count, dtype):
    sizes = {"hidden_size": 32, "moe_intermediate_size": 16, "vocab_size": 331}
    config = shape("qwen3_moe", num_experts=count, num_experts_per_tok=8, **sizes)
    seed_from("many experts")
    make_model(Model(config, {}, has_tokenizer=True), tmp_path)
    body = {"prompt": list(range(5, 45)), "max_tokens": 1, "return_routed_experts": True}

    with LocalWorker(tmp_path, HTTP, "--kv-dtype=f32", "--kv-tokens=256") as worker:
        response = json.loads(fetch(worker, "/v1/completions", body)[1])

    expected = chosen_experts(oracle.load(tmp_path), body["prompt"])
    of_vllm = np.load(io.BytesIO(base64.b64decode(response["choices"][0]["routed_experts"])))
    of_sglang = np.frombuffer(base64.b64decode(response["sglext"]["routed_experts"]), np.int32)
    assert expected.max() > count - 20
    assert of_vllm.dtype == dtype
    assert np.array_equal(of_vllm, expected)
    assert np.array_equal(of_sglang, expected.ravel())
