"""Adapter files as people have them: each is applied as PEFT applies it, or refused by name."""

import json
import os
import re
import shutil
import threading

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

from polylora import pb
from support.calls import Code, generate, inspect, last_logits, load, prompt, refused, warnings_of
from support.files import (
    ABSENT,
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    LFS_POINTER,
    copy_fixture,
    edit_header,
    edit_json,
    edit_tensors,
    inline,
    rename_tensors,
    respell_json,
    with_length,
)
from support.golden import FIXTURES, relative_error, start_fixture
from support.web import HTTP, fetch

INVALID, UNSUPPORTED = Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
DOWN, UP = f"{QUERY}.lora_A.weight", f"{QUERY}.lora_B.weight"


def assert_refused_cleanly(worker, folder, code, *words):
    """The load fails, leaves nothing behind, and works once the files are mended."""
    with refused(code, folder.name, *words):
        load(worker, "new", path=str(folder))
    assert "new" not in worker.handles()

    shutil.rmtree(folder)
    copy_fixture("llama/adapters/b", folder)
    assert load(worker, "new", path=str(folder)).handle == worker.handles()["b"]


@pytest.fixture
def folder(scratch):
    """Rank 4, on q_proj and v_proj of layers 0 and 2."""
    return copy_fixture("llama/adapters/b", scratch)


@pytest.mark.parametrize(
    ("field", "value", "code", "word"),
    [
        ("peft_type", "ADALORA", UNSUPPORTED, "merge the adapter"),
        ("peft_type", "PREFIX_TUNING", UNSUPPORTED, "cannot be merged"),
        ("peft_type", ABSENT, UNSUPPORTED, "missing"),
        ("task_type", "SEQ_2_SEQ_LM", UNSUPPORTED, "CAUSAL_LM"),
        ("init_lora_weights", "pissa", UNSUPPORTED, "path_initial_model_for_weight_conversion"),
        ("init_lora_weights", "pissa_niter_4", UNSUPPORTED, "changes the base"),
        ("init_lora_weights", "OLoRA", UNSUPPORTED, "changes the base"),
        ("init_lora_weights", "corda", UNSUPPORTED, "changes the base"),
        ("init_lora_weights", "lora_ga", UNSUPPORTED, "changes the base"),
        ("init_lora_weights", "loftq", UNSUPPORTED, "merge"),
        ("alora_invocation_tokens", [4, 331], INVALID, "token ids below 331"),
        ("alora_invocation_tokens", [4] * 1025, INVALID, "1 to 1024"),
        ("alora_invocation_tokens", "<check>", INVALID, "a list"),
        ("invocation_string", "<|start_of_role|>check", UNSUPPORTED, "alora_invocation_tokens"),
        ("use_mora", True, UNSUPPORTED, "variant of LoRA"),
        ("layer_replication", [[0, 2], [1, 3]], UNSUPPORTED, "merge"),
        ("target_parameters", ["mlp.up_proj.weight"], UNSUPPORTED, "merge"),
        ("use_qalora", True, UNSUPPORTED, "quantised"),
        ("arrow_config", {"top_k": 2}, UNSUPPORTED, "Arrow"),
        ("enable_lora", [True, False], UNSUPPORTED, "fused"),
        ("r", 8, INVALID, "rank 4"),
        ("r", 0, INVALID, "whole number"),
        ("r", "4", INVALID, "whole number"),
        ("lora_alpha", "8", INVALID, "number"),
        ("use_rslora", "true", INVALID, "true or false"),
        ("bias", "some", INVALID, "lora_only"),
        ("use_dora", True, INVALID, "lora_magnitude_vector"),
        ("lora_bias", True, INVALID, "lora_B.bias"),
        ("rank_pattern", {"v_proj": 2}, INVALID, "v_proj"),
        ("alpha_pattern", {"(": 2}, INVALID, "no valid pattern"),
        ("alpha_pattern", {"q_proj": "2"}, INVALID, "number"),
        ("alpha_pattern", {r"(.*)*(.*)*(.*)*\d\d": 2}, INVALID, "too much work"),
        ("alpha_pattern", {"q" * 5000: 2}, INVALID, "limit"),
        ("target_modules", ["q_proj"], INVALID, "v_proj"),
        ("target_modules", ["q_proj", "k_proj", "v_proj"], INVALID, "missing"),
        ("exclude_modules", ["q_proj"], INVALID, "q_proj"),
        ("layers_to_transform", [0], INVALID, "layers.2"),
        ("modules_to_save", ["lm_head"], INVALID, "lm_head.weight"),
        ("trainable_token_indices", [4], INVALID, "missing"),
    ],
)
def test_a_field_is_refused_by_name(worker, folder, field, value, code, word):
    edit_json(folder / ADAPTER_CONFIG, **{field: value})
    assert_refused_cleanly(worker, folder, code, field, word)


LABELS = {"unsloth_training_method": "qlora", "made_by": {"tool": "x", "max_length": 10**30}}


@pytest.mark.parametrize(
    "version",
    [ABSENT, None, "0.18.1", "0.9.0", "0.21.3.dev0@UNKNOWN", "0.22.0rc1", "0.22.0", "0.22"],
)
def test_what_a_known_peft_did_not_write_is_a_label(worker, folder, version):
    edit_json(folder / ADAPTER_CONFIG, peft_version=version, **LABELS)

    assert load(worker, "labelled", path=str(folder)).handle == worker.handles()["b"]
    assert load(worker, "inline", files=inline(folder)).handle == worker.handles()["b"]
    worker.wait_for_log(f"warning .*{folder.name}.*label.*'unsloth_training_method', 'made_by'")
    for path in folder, folder / ADAPTER_CONFIG:
        assert len(warnings_of(path)) == 1


@pytest.mark.parametrize("version", ["0.22.1.dev0@0a1b", "0.23.0", "0.100.0", "1.0", "main", 1])
def test_an_unknown_field_of_a_newer_peft_is_refused(worker, folder, version):
    edit_json(folder / ADAPTER_CONFIG, peft_version=version, unset=False)
    assert load(worker, "plain", path=str(folder)).handle == worker.handles()["b"]

    edit_json(folder / ADAPTER_CONFIG, a_field_of_the_future=1)
    assert_refused_cleanly(worker, folder, UNSUPPORTED, "a_field_of_the_future", "peft_version")


@pytest.mark.parametrize("version", [ABSENT, "0.18.1"])
def test_a_field_of_peft_is_never_a_label(worker, folder, version):
    """PEFT keeps the version that it loaded when it saves an adapter again."""
    edit_json(folder / ADAPTER_CONFIG, peft_version=version, kasa_config={"beta": 1})
    assert_refused_cleanly(worker, folder, UNSUPPORTED, "kasa_config")


def test_a_field_that_is_there_twice_is_read_as_python_reads_it(worker, folder):
    config = folder / ADAPTER_CONFIG
    config.write_text(config.read_text().replace("{", '{\n"lora_alpha": 99,', 1))

    assert json.loads(config.read_text())["lora_alpha"] == 8
    assert load(worker, "twice", path=str(folder)).handle == worker.handles()["b"]
    worker.wait_for_log(f"warning .*{folder.name}.*duplicate.*lora_alpha.*line")


@pytest.mark.parametrize(
    "name",
    [
        "lora_velora_embed",
        "lora_velora_embed.default",
        "lora_monteclora_sampler.std_prior",
        "lora_monteclora_sampler.default.expert_weights_prior",
        "lora_monteclora_sampler.gaussian_var_prior",
        "lora_monteclora_sampler.expert_weights",
    ],
)
def test_what_only_training_uses_is_left_out(worker, folder, name):
    field = name.split("_")[1] + "_config"
    edit_json(folder / ADAPTER_CONFIG, **{field: {"scale": 1}})
    edit_tensors(folder / ADAPTER_WEIGHTS, put(f"{QUERY}.{name}", ones(4)))
    assert load(worker, "trained", path=str(folder)).handle == worker.handles()["b"]


def test_many_slow_patterns_are_refused(worker, folder):
    slow = {rf".*.*.*\d\d{number}": 1 for number in range(200_000)}
    edit_json(folder / ADAPTER_CONFIG, alpha_pattern=slow)
    assert_refused_cleanly(worker, folder, INVALID, "alpha_pattern", "simplify")


@pytest.mark.parametrize(
    "fields",
    [{"init_lora_weights": start} for start in (False, None, "gaussian", "eva", "orthogonal")]
    + [
        {"task_type": None, "fan_in_fan_out": None, "use_dora": None, "rank_pattern": None},
        {"r": 4.0, "lora_alpha": 4, "use_rslora": True},
        {"lora_alpha": 1, "alpha_pattern": {"._proj": 8.0}},
        {"bias": "all", "ensure_weight_tying": True, "modules_to_save": ["score"]},
        {"target_modules": ["v_proj", "q_proj", "q_proj", "v_projo_proj"]},
        {"revision": "unsloth", "eva_config": {"rho": 2}, "merge_weights": True, "new": False},
    ],
)
def test_an_equivalent_config_is_the_same_adapter(worker, folder, fields):
    edit_json(folder / ADAPTER_CONFIG, **fields)
    assert load(worker, "same", path=str(folder)).handle == worker.handles()["b"]


def test_a_trainers_whole_folder_saved_on_windows(worker, scratch):
    folder = copy_fixture("llama/adapters/b", scratch / "my adaptér (final) 100%")
    respell_json(folder / ADAPTER_CONFIG)
    copy_fixture("llama/adapters/a", folder / "checkpoint-10")
    for name in "config.json", "tokenizer.json":
        shutil.copy(FIXTURES / "llama/model" / name, folder)
    for name in "training_args.bin", "optimizer.pt", "adapter_model.bin", "README.md":
        (folder / name).write_bytes(b"\x80\x02")
    (folder / "added_tokens.json").write_text('{"</s>": 2}')

    assert load(worker, "whole", path=str(folder)).handle == worker.handles()["b"]
    assert inspect(folder)["kind"] == "adapter"
    with refused(INVALID, ADAPTER_CONFIG, folder.name):
        load(worker, "parent", path=str(scratch))


def as_raw_state_dict(name):
    name = re.sub(r"(lora_\w+|trainable_tokens_delta)", r"\1.mine", name)
    name = name.replace("vector.mine", "vector.mine.weight")
    return re.sub(r"(norm|lm_head|embed_tokens)\.weight", r"\1.modules_to_save.mine.weight", name)


@pytest.mark.parametrize("adapter", ["dora", "lora-bias", "tables", "saved-all", "tokens"])
@pytest.mark.parametrize(
    "rename",
    [
        as_raw_state_dict,
        lambda name: name.removeprefix("base_model.model."),
        lambda name: "module._orig_mod." + name,
        lambda name: re.sub(r"(\d\.)", r"\1_fsdp_wrapped_module._checkpoint_wrapped_module.", name),
    ],
)
def test_other_spellings_of_keys_are_the_same_adapter(tmp_path, adapter, rename):
    base = f"--model={FIXTURES}/untied/model"
    copy = copy_fixture(f"untied/adapters/{adapter}", tmp_path / "copy")
    digest = inspect(copy, base)["digest"]

    rename_tensors(copy / ADAPTER_WEIGHTS, rename)
    assert inspect(copy, base).get("digest") == digest


def test_older_peft_saved_every_norm_for_the_word_norm(tmp_path):
    base = f"--model={FIXTURES}/qwen3/model"
    copy = copy_fixture("qwen3/adapters/norms", tmp_path / "copy")
    digest = inspect(copy, base)["digest"]

    edit_json(copy / ADAPTER_CONFIG, modules_to_save=["norm"])
    rename_tensors(copy / ADAPTER_WEIGHTS, as_raw_state_dict)
    assert inspect(copy, base).get("digest") == digest


def test_mixed_types_in_one_file(worker, golden, scratch):
    weights = copy_fixture("llama/adapters/half", scratch) / ADAPTER_WEIGHTS
    edit_tensors(weights, lambda tensors: tensors.update({UP: tensors[UP].astype(np.float32)}))

    logits = last_logits(worker, golden["half"].prompt, load(worker, "m", path=str(scratch)).handle)
    assert relative_error(logits, golden["half"].logits[0]) < 1e-4


def test_an_unchanged_embedding_takes_no_memory(worker, folder):
    name = "model.embed_tokens.weight"
    table = load_file(FIXTURES / "llama/model/model.safetensors")[name]
    size = load(worker, "plain", path=str(folder)).size_bytes

    edit_tensors(folder / ADAPTER_WEIGHTS, lambda tensors: tensors.update({name: table}))
    assert load(worker, "with table", path=str(folder)).size_bytes == size


def put(name, value):
    return lambda tensors: tensors.update({name: value})


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (dict.clear, INVALID, ["no tensors", "ZeRO-3"]),
        (put(DOWN, ones(0)), INVALID, [DOWN, "empty"]),
        (lambda tensors: tensors.pop(UP), INVALID, [UP, "missing"]),
        (put(UP, ones(120, 4) * np.nan), INVALID, [UP, "NaN"]),
        (put(DOWN, ones(4, 48, dtype=np.float16) * np.inf), INVALID, [DOWN, "infinite"]),
        (put(DOWN, ones(4, 64)), INVALID, ["q_proj.lora_A", "another base model"]),
        (put(UP, ones(120, 5)), INVALID, ["q_proj.lora_B", "[120, 4]"]),
        (put(DOWN, ones(257, 48)), UNSUPPORTED, ["rank 257", "256"]),
        (put(DOWN, ones(4, 48, dtype=np.int8)), UNSUPPORTED, [DOWN, "I8"]),
        (put(DOWN, ones(4, 48, 1)), INVALID, [DOWN, "shape"]),
        (put(DOWN.replace(".0.", ".3."), ones(4, 48)), INVALID, ["layers.3", "another base"]),
        (put(DOWN.replace(".0.", ".00."), ones(4, 48)), UNSUPPORTED, ["layers.00"]),
        (put(DOWN.replace("_A.", "_A.default."), ones(4, 48)), INVALID, ["twice"]),
        (put(DOWN.replace("l.model.l", "l.language_model.l"), ones(4)), UNSUPPORTED, ["multim"]),
        (put("other." + DOWN, ones(4, 48)), UNSUPPORTED, ["other." + DOWN]),
        (put("base_model.model.score.weight", ones(2, 48)), INVALID, ["modules_to_save"]),
        (put(f"{QUERY}.lora_E", ones(4, 1)), UNSUPPORTED, ["AdaLoRA"]),
        (put(f"{QUERY}.lora_magnitude_vector", ones(120)), INVALID, ["use_dora"]),
        (put(f"{QUERY}.base_layer.bias", ones(120)), INVALID, ["bias", "no place"]),
        (put("base_model.model.lm_head.weight", ones(333, 48)), UNSUPPORTED, ["333", "resized"]),
    ],
)
def test_a_tensor_is_refused_by_name(worker, folder, change, code, words):
    edit_tensors(folder / ADAPTER_WEIGHTS, change)
    assert_refused_cleanly(worker, folder, code, ADAPTER_WEIGHTS, *words)


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def replace_with(data):
    return lambda path: path.write_bytes(data)


def change_entry(**fields):
    return lambda path: edit_header(path, lambda header: header[UP].update(fields))


def many_tensors(path):
    entry = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    path.write_bytes(with_length(json.dumps(dict.fromkeys(range(65537), entry)).encode()))


def become_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("name", "change", "code", "word"),
    [
        (ADAPTER_CONFIG, os.unlink, INVALID, "has no"),
        (ADAPTER_CONFIG, replace_with(b""), INVALID, "empty"),
        (ADAPTER_CONFIG, replace_with(b"[]"), INVALID, "object"),
        (ADAPTER_CONFIG, rewrite(lambda data: data[:-9]), INVALID, "line"),
        (ADAPTER_CONFIG, replace_with(b'{"r": "\xff"}'), INVALID, "UTF-8"),
        (ADAPTER_CONFIG, rewrite(lambda data: data.decode().encode("utf-16")), INVALID, "UTF-16"),
        (ADAPTER_CONFIG, replace_with(b'{"r": ' + b"[" * 100_000), INVALID, "depth"),
        (ADAPTER_CONFIG, lambda path: os.truncate(path, 2**25), INVALID, "limit of 16 MiB"),
        (ADAPTER_CONFIG, become_a_pipe, INVALID, "regular file"),
        (ADAPTER_WEIGHTS, os.unlink, INVALID, "has no"),
        (ADAPTER_WEIGHTS, replace_with(b""), INVALID, "too short"),
        (ADAPTER_WEIGHTS, replace_with(bytes(100)), INVALID, "unfinished"),
        (ADAPTER_WEIGHTS, replace_with(LFS_POINTER), INVALID, "git lfs pull"),
        (ADAPTER_WEIGHTS, replace_with(b"PK\3\4" + bytes(99)), UNSUPPORTED, "pickle"),
        (ADAPTER_WEIGHTS, rewrite(lambda data: data[:99]), INVALID, "truncated"),
        (ADAPTER_WEIGHTS, rewrite(lambda data: data[:-1]), INVALID, "truncated"),
        (ADAPTER_WEIGHTS, rewrite(lambda data: data + b"x"), INVALID, "follow"),
        (ADAPTER_WEIGHTS, rewrite(lambda data: b"\xff" * 8 + data[8:]), INVALID, "16 MiB"),
        (ADAPTER_WEIGHTS, change_entry(data_offsets=[0, 1920]), INVALID, "overlaps"),
        (ADAPTER_WEIGHTS, change_entry(data_offsets=[9, 1]), INVALID, "data_offsets"),
        (ADAPTER_WEIGHTS, change_entry(shape=[2**31, 2**31]), INVALID, "does not fit"),
        (ADAPTER_WEIGHTS, many_tensors, INVALID, "65536"),
    ],
)
def test_a_broken_file_is_refused(worker, folder, name, change, code, word):
    change(folder / name)
    assert_refused_cleanly(worker, folder, code, name, word)


def test_a_pickled_adapter_is_refused(worker, folder):
    (folder / ADAPTER_WEIGHTS).rename(folder / "adapter_model.bin")
    assert_refused_cleanly(worker, folder, UNSUPPORTED, "adapter_model.bin", "safe_serialization")


def test_a_bare_file_needs_its_alpha_stated(worker, folder):
    with refused(INVALID, "lora_alpha"):
        load(worker, "both", files=inline(folder), alpha=3)

    bare = (folder / ADAPTER_WEIGHTS).rename(folder / "lone.safetensors")
    for source in {"path": str(bare)}, {"files": pb.AdapterFiles(safetensors=bare.read_bytes())}:
        with refused(INVALID, "--adapter-alpha", "'alpha'", "--alpha-is-rank", "'alpha_is_rank'"):
            load(worker, "bare", **source)
    assert not inspect(bare)["accepted"]
    assert inspect(bare, "--alpha-is-rank")["scales"] == [1]

    by_rank = load(worker, "by rank", path=str(bare), alpha_is_rank=True)
    assert by_rank.handle == load(worker, "by number", path=str(bare), alpha=4).handle


def test_one_flag_serves_a_folder_of_bare_files(tmp_path):
    for name in "a", "b":
        weights = FIXTURES / "llama/adapters" / name / ADAPTER_WEIGHTS
        shutil.copy(weights, tmp_path / f"{name}.safetensors")
    flags = f"--adapter-dir={tmp_path}", "--alpha-is-rank", HTTP

    with start_fixture("llama", *flags, adapters=["b"]) as worker:
        for name in "a.safetensors", "b.safetensors":
            generate(worker, prompt([5], adapter=name, max_tokens=1))
            [adapter] = [each for each in worker.info().adapters if each.name == name]
            assert (
                load(worker, name[0] * 2, path=name, alpha=adapter.max_rank).digest
                == adapter.digest
            )

        body = {"lora_name": "stated", "lora_path": "b.safetensors", "alpha": 8}
        assert fetch(worker, "/v1/load_lora_adapter", body)[0] == 200
        assert worker.handles()["stated"] == worker.handles()["b"]
        with refused(Code.FAILED_PRECONDITION, "restart"):
            load(worker, "b.safetensors", path="b.safetensors", alpha=8, replace=True)


def test_a_file_that_is_rewritten_during_and_after_loading(worker, golden, scratch):
    weights = copy_fixture("llama/adapters/rank-256", scratch) / ADAPTER_WEIGHTS
    data, row = weights.read_bytes(), golden["rank-256"]
    handle = load(worker, "first", path=str(scratch)).handle
    done = threading.Event()

    def keep_rewriting():
        while not done.is_set():
            weights.write_bytes(data)

    writer = threading.Thread(target=keep_rewriting)
    writer.start()
    outcomes = set()
    try:
        for _ in range(300):
            try:
                outcomes.add(load(worker, "again", path=str(scratch)).handle)
            except grpc.RpcError as error:
                outcomes.add(error.code())
    finally:
        done.set()
        writer.join()

    assert outcomes <= {handle, INVALID}
    weights.write_bytes(b"")
    assert relative_error(last_logits(worker, row.prompt, handle), row.logits[0]) < 1e-4
