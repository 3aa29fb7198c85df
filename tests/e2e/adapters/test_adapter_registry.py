"""Names, handles, and where a request may load from."""

import hashlib
import json
import os
import struct

import numpy as np
import pytest
from safetensors.numpy import save

from polylora import pb
from support.calls import Code, last_logits, load, refused, unload
from support.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, copy_fixture, edit_json, inline
from support.golden import FIXTURES, relative_error, start_fixture

ADAPTERS = FIXTURES / "llama/adapters"


def test_how_a_handle_is_derived(worker):
    """Handles are equal in every release. If this fails, mend the code and not the test."""
    modules = {
        "model.layers.0.mlp.down_proj": (104, 48),
        "model.layers.2.self_attn.q_proj": (48, 120),
        "model.layers.2.self_attn.k_proj": (48, 40),
    }
    tensors = {}
    digest = hashlib.sha256(b"polylora adapter 1\0")

    for module, (inputs, outputs) in modules.items():
        for factor, shape in ("A", (2, inputs)), ("B", (outputs, 2)):
            name = f"{module}.lora_{factor}.weight"
            values = (np.arange(shape[0] * shape[1]).reshape(shape) % 7 / 64).astype("<f2")
            tensors[f"base_model.model.{name}"] = values
            digest.update(
                name.encode() + b"\0f16\0" + struct.pack("<QQ", *shape) + values.tobytes()
            )
        digest.update(struct.pack("<f", 3 / 2))

    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "target_modules": list(modules)}
    files = pb.AdapterFiles(config_json=json.dumps(config).encode(), safetensors=save(tensors))
    adapter = load(worker, "golden", files=files)

    assert adapter.digest == digest.hexdigest()
    assert adapter.handle == int(adapter.digest[:16], 16) == 0x5C2C77DA06FCD700
    assert (adapter.name, adapter.max_rank, adapter.resident) == ("golden", 2, True)
    assert adapter in worker.info().adapters


def test_the_handle_follows_content_alone(worker, scratch):
    folder = copy_fixture("llama/adapters/a", scratch)
    edit_json(folder / ADAPTER_CONFIG, lora_dropout=0.5, base_model_name_or_path="C:\\other")
    handle = worker.handles()["a"]

    assert load(worker, "absolute", path=str(folder)).handle == handle
    assert load(worker, "relative", path=folder.name, pin=True).handle == handle
    assert load(worker, "file", path=str(folder / ADAPTER_WEIGHTS)).handle == handle
    assert load(worker, "inline", files=inline(folder)).handle == handle
    assert load(worker, "a", files=inline(folder)).handle == handle

    edit_json(folder / ADAPTER_CONFIG, lora_alpha=17)
    assert load(worker, "other alpha", path=str(folder)).handle != handle


def test_a_bare_file_takes_alpha_from_the_request(worker, scratch):
    weights = (ADAPTERS / "a" / ADAPTER_WEIGHTS).read_bytes()
    bare = scratch.with_suffix(".safetensors")
    bare.write_bytes(weights)

    assert load(worker, "path", path=str(bare), alpha=16).handle == worker.handles()["a"]
    assert load(worker, "rank", path=str(bare), alpha_is_rank=True).handle != worker.handles()["a"]
    files = pb.AdapterFiles(safetensors=weights)
    assert load(worker, "eight", files=files, alpha=8).handle == worker.handles()["rank"]
    with refused(Code.INVALID_ARGUMENT, "alpha"):
        load(worker, "nan", path=str(bare), alpha=float("nan"))


def test_replacing_and_unloading(worker, golden):
    old = load(worker, "name", files=inline(ADAPTERS / "half")).handle
    load(worker, "twin", files=inline(ADAPTERS / "half"))
    with refused(Code.ALREADY_EXISTS, "replace"):
        load(worker, "name", files=inline(ADAPTERS / "rank-1"))
    assert worker.handles()["name"] == old

    new = load(worker, "name", files=inline(ADAPTERS / "rank-1"), replace=True).handle
    for handle, row in (old, golden["half"]), (new, golden["rank-1"]):
        assert relative_error(last_logits(worker, row.prompt, handle), row.logits[0]) < 1e-4

    unload(worker, "twin")
    result = worker.step([pb.Row(adapter_handle=old, tokens=[4])]).rows[0]
    assert result.code == Code.NOT_FOUND.value[0]
    with refused(Code.NOT_FOUND, "twin"):
        unload(worker, "twin")


@pytest.mark.parametrize("name", ["", "x" * 513, "a\0b"])
def test_bad_names(worker, name):
    with refused(Code.INVALID_ARGUMENT, "name"):
        load(worker, name, files=inline(ADAPTERS / "b"))


def test_a_name_stays_text_in_the_log(worker):
    name = 'é "%s%n"\n2026 info forged\x1b[2J'
    assert load(worker, name, files=inline(ADAPTERS / "b")).name == name
    worker.wait_for_log(r'%s%n"\\x0a2026 info forged\\x1b')


def test_an_inline_adapter_may_exceed_grpcs_default_limit(worker):
    files = inline(ADAPTERS / "b")
    files.config_json += b" " * 6_000_000
    assert load(worker, "large", files=files).handle == worker.handles()["b"]


def test_paths_stay_inside_the_adapter_folders(worker, adapter_dir, scratch, tmp_path):
    outside = copy_fixture("llama/adapters/b", tmp_path / "outside")
    sibling = copy_fixture("llama/adapters/b", adapter_dir.with_name(adapter_dir.name + "-more"))
    scratch.mkdir()
    (scratch / "folder-link").symlink_to(outside)
    (scratch / "broken-link").symlink_to(tmp_path / "nothing")
    (scratch / "file-links").mkdir()
    for name in ADAPTER_CONFIG, ADAPTER_WEIGHTS:
        (scratch / "file-links" / name).symlink_to(outside / name)

    for path in [
        outside,
        sibling,
        tmp_path / "nothing",
        os.path.relpath(outside, adapter_dir),
        scratch / "folder-link",
        scratch / "folder-link/nothing",
        scratch / "broken-link",
        scratch / "file-links",
    ]:
        with refused(Code.PERMISSION_DENIED, "--adapter-dir"):
            load(worker, "escape", path=str(path))
    with refused(Code.NOT_FOUND, "nothing"):
        load(worker, "missing", path="nothing/here")
    with refused(Code.INVALID_ARGUMENT, "path"):
        load(worker, "no source")


def test_no_adapter_dir_means_no_paths():
    with start_fixture("llama", adapters=[]) as worker:  # noqa: SIM117
        with refused(Code.PERMISSION_DENIED, "no --adapter-dir"):
            load(worker, "a", path=str(ADAPTERS / "a"))


def test_a_cache_snapshot_may_link_to_its_blobs(tmp_path):
    blobs = copy_fixture("llama/adapters/b", tmp_path / "models--some--adapter/blobs")
    snapshot = blobs.parent / "snapshots/abc"
    snapshot.mkdir(parents=True)
    for name in ADAPTER_CONFIG, ADAPTER_WEIGHTS:
        (snapshot / name).symlink_to(f"../../blobs/{name}")

    flags = ["--adapter-dir", FIXTURES, "--adapter-dir", snapshot.parent]
    with start_fixture("llama", *flags, adapters=["b"]) as worker:
        assert load(worker, "cached", path="abc").handle == worker.handles()["b"]
