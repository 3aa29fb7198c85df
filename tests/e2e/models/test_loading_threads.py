"""A model that is large enough to be read, hashed and packed by several threads."""

import numpy as np
import pytest

from local_worker import LocalWorker
from support.calls import Code, assert_refusal, inspect, last_logits
from support.files import copy_fixture, edit_json, edit_tensors
from support.golden import relative_error

WIDTH = 4096


def widen_mlp(tensors):
    for name, tensor in tensors.items():
        if ".mlp." in name:
            padding = [(0, 0), (0, WIDTH - max(tensor.shape))]
            tensors[name] = np.pad(tensor, padding if "down_proj" in name else padding[::-1])


@pytest.fixture
def wide(tmp_path):
    """Its MLPs are padded with zeros, so it computes what the "llama" fixture does."""
    folder = copy_fixture("llama/model", tmp_path / "model")
    edit_json(folder / "config.json", intermediate_size=WIDTH)
    edit_tensors(folder / "model.safetensors", widen_mlp)
    assert (folder / "model.safetensors").stat().st_size > 4 * 2**20
    return folder


def test_the_number_of_threads_changes_no_bit(wide, golden):
    results = []
    for threads in 1, 4:
        with LocalWorker(wide, f"--threads={threads}", "--kv-tokens=256") as worker:
            logits = last_logits(worker, golden[""].tokens)
            results.append((worker.info().model_digest, logits.tobytes()))

    assert results[0] == results[1]
    assert inspect(wide)["digest"] == results[0][0]
    assert relative_error(logits, golden[""].logits[-1]) < 1e-4


def test_the_first_bad_tensor_is_the_one_that_is_named(wide):
    def spoil(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][-1, -1] = np.nan
        tensors["model.layers.1.input_layernorm.weight"][0] = np.nan

    edit_tensors(wide / "model.safetensors", spoil)
    assert_refusal(inspect(wide), Code.INVALID_ARGUMENT, "layers.0.mlp.down_proj", "NaN")
