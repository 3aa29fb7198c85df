"""The experts that each token took, against the choices of transformers' routers, live."""

import base64
import io
import json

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
from support.golden import FIXTURES, golden_rows, start_fixture
from support.web import HTTP, fetch

MIXTURES = ["granitemoe", "mixtral", "qwen3-moe"]


@torch.no_grad()
def chosen_experts(model, tokens):
    """[len(tokens), layers, chosen], with the largest logit first, and zeros for a dense layer."""
    config = model.config.get_text_config()
    dense = getattr(config, "mlp_only_layers", [])
    layers = [layer for layer in range(config.num_hidden_layers) if layer not in dense]
    output = model(torch.tensor([tokens]), use_cache=False, output_router_logits=True)

    chosen = np.zeros((len(tokens), config.num_hidden_layers, config.num_experts_per_tok), int)
    for layer, logits in zip(layers, output.router_logits, strict=True):
        chosen[:, layer] = logits.topk(config.num_experts_per_tok).indices
    return chosen


@pytest.fixture(scope="module", params=MIXTURES)
def mixture(request):
    """A fixture's name, and each of its rows with the reference for its adapter."""
    folder = FIXTURES / request.param
    return request.param, [
        (row, oracle.load(folder / "model", folder / "adapters" / name if name else None))
        for name, row in golden_rows(request.param).items()
    ]


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_adapter_in_one_batch(mixture, program):
    name, cases = mixture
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
