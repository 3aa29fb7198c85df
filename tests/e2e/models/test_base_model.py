"""An adapter that names another base model is refused. One that names a copy is not."""

import pytest

from local_worker import LocalWorker
from support.calls import Code, generate, inspect, load, prompt, refused, run_program
from support.files import ADAPTER_CONFIG, copy_fixture, edit_json, inline
from support.web import HTTP, fetch

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
SNAPSHOT = "snapshots/0e9e39f249a16976918f6564b8830bc894c8967b"


def make_model(tmp_path, name, **fields):
    """A hub name goes where the cache has it. A name with "./" before it is a folder."""
    path = name if name.startswith("./") else f"models--{name.replace('/', '--')}/{SNAPSHOT}"
    model = copy_fixture("llama/model", tmp_path / "store" / path)
    edit_json(model / "config.json", **fields)
    return model


def make_adapter(tmp_path, base):
    adapter = copy_fixture("llama/adapters/b", tmp_path / "adapter")
    edit_json(adapter / ADAPTER_CONFIG, base_model_name_or_path=base)
    return adapter


def verdict(model, adapter):
    report = inspect(adapter, f"--model={model}")
    assert report["accepted"] == (report["base_model_matches"] is not False)
    return report["base_model_matches"]


SAME = [
    (LLAMA, LLAMA),
    (LLAMA, "meta-llama/Meta-Llama-3.1-8B-Instruct"),
    (LLAMA, "NousResearch/Meta-Llama-3.1-8B-Instruct"),
    (LLAMA, "unsloth/meta-llama-3.1-8b-instruct-unsloth-bnb-4bit"),
    (LLAMA, "hugging-quants/Meta-Llama-3.1-8B-Instruct-AWQ-INT4"),
    (LLAMA, "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16"),
    (LLAMA, "mlx-community/Llama-3.1-8B-Instruct-4bit"),
    (LLAMA, f"/root/hub/models--meta-llama--Llama-3.1-8B-Instruct/{SNAPSHOT}/"),
    (LLAMA, "D:\\models\\llama3.1_8b_instruct"),
    (LLAMA, "models/meta-llama_Llama-3.1-8B-Instruct"),
    (LLAMA, "../llama-8b-it/v2"),
    ("./Llama-3.1-8B-Instruct-copy", LLAMA),
    ("./HuggingFaceTB_SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M"),
    ("./llama-3-8b-base", "meta-llama/Meta-Llama-3-8B"),
    ("./qwen2_5-1_5b", "Qwen/Qwen2.5-1.5B"),
    ("Qwen/Qwen2.5-0.5B-Instruct", "/modelscope/hub/Qwen/Qwen2___5-0___5B-Instruct"),
    ("Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen2.5-7B-Instruct-GPTQ-Int4"),
    ("meta-llama/Llama-2-7b-chat-hf", "TheBloke/Llama-2-7B-Chat-fp16"),
    ("mistralai/Mistral-7B-v0.1", "unsloth/mistral-7b-bnb-4bit"),
    ("TinyLlama/TinyLlama-1.1B-Chat-v1.0", "unsloth/tinyllama-chat-bnb-4bit"),
]
OTHER = [
    (LLAMA, "meta-llama/Llama-3.1-8B"),
    (LLAMA, "meta-llama/Meta-Llama-3-8B-Instruct"),
    (LLAMA, "unsloth/meta-llama-3.1-8b-bnb-4bit"),
    (LLAMA, "deepseek-ai/DeepSeek-R1-Distill-Llama-8B"),
    (LLAMA, f"/root/hub/models--meta-llama--Llama-3.1-8B/{SNAPSHOT}"),
    (LLAMA, "/runs/llama-3.1-8b-instruct-sql/checkpoint-500"),
    ("./SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"),
    ("./Qwen2.5-Coder-7B", "/models/Qwen2.5-7B"),
    ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM-135M"),
    ("Qwen/Qwen3-0.6B", "Qwen/Qwen3-0.6B-Base"),
    ("Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen2.5-7B-Instruct-1M"),
    ("mistralai/Mistral-7B-Instruct-v0.1", "mistralai/Mistral-7B-Instruct-v0.2"),
    ("meta-llama/Llama-2-7b-hf", "huggyllama/llama-7b"),
    ("acme/tiny-one", "acme/tiny-two"),
]
UNTOLD = [
    *((LLAMA, base) for base in (None, "", 7, "/mnt/models", "models/base", "./llama", "x" * 5000)),
    ("./model", LLAMA),
    ("./llama-3-8b-runs/merged", LLAMA),
]


@pytest.mark.parametrize(
    ("model", "base", "expected"),
    [
        pytest.param(*pair, expected, id=f"{expected}{number}")
        for expected, pairs in ((True, SAME), (False, OTHER), (None, UNTOLD))
        for number, pair in enumerate(pairs)
    ],
)
def test_names(tmp_path, model, base, expected):
    assert verdict(make_model(tmp_path, model), make_adapter(tmp_path, base)) is expected


@pytest.mark.parametrize(
    ("model", "saved_name", "expected"),
    [
        ("./model", LLAMA, True),
        ("./support-8b", LLAMA, True),
        ("./model", "meta-llama/Llama-3.1-8B", False),
        ("acme/Tuned-8B", LLAMA, False),
    ],
)
def test_a_folder_also_goes_by_the_name_in_its_config(tmp_path, model, saved_name, expected):
    model = make_model(tmp_path, model, _name_or_path=saved_name)
    assert verdict(model, make_adapter(tmp_path, LLAMA)) is expected


@pytest.mark.parametrize(("link", "folder"), [("Llama-3.1-8B", "x"), ("current", "Llama-3.1-8B")])
def test_a_link_and_its_target_both_give_a_name(tmp_path, link, folder):
    (tmp_path / link).symlink_to(make_model(tmp_path, f"./{folder}"))
    assert verdict(tmp_path / link, make_adapter(tmp_path, LLAMA)) is False


def test_a_worker_refuses_unless_the_load_insists(tmp_path):
    adapter = make_adapter(tmp_path, "acme/Other%s%n\n2026 info forged\x1b")
    body = {"lora_name": "sent", "lora_path": "adapter"}

    with LocalWorker(make_model(tmp_path, LLAMA), HTTP, f"--adapter-dir={tmp_path}") as worker:
        with refused(Code.INVALID_ARGUMENT, LLAMA, "--allow-other-base", "'allow_other_base'"):
            load(worker, "sent", files=inline(adapter))
        with refused(Code.INVALID_ARGUMENT, "acme/Other"):
            generate(worker, prompt([5], adapter="adapter"))
        assert fetch(worker, "/v1/load_lora_adapter", body)[0] == 400

        assert fetch(worker, "/v1/load_lora_adapter", body | {"allow_other_base": True})[0] == 200
        worker.client.load_adapter("adapter", "adapter", allow_other_base=True)
        assert generate(worker, prompt([5], adapter="adapter", max_tokens=1))[0].tokens

    assert rf"'acme/Other%s%n\x0a2026 info forged\x1b', but the model is '{LLAMA}'" in worker.log


def test_the_operator_may_insist(tmp_path):
    model, adapter = make_model(tmp_path, LLAMA), make_adapter(tmp_path, "meta-llama/Llama-3.1-8B")
    command = "generate", f"--model={model}", f"--adapter=a={adapter}", "--max-tokens=1", "Hi"

    assert "--allow-other-base" in run_program(*command).stderr
    assert run_program(*command, "--allow-other-base").returncode == 0
    assert inspect(adapter, f"--model={model}", "--allow-other-base")["accepted"]
