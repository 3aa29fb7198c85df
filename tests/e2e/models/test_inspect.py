"""`polylora inspect`, on the fixtures and on third parties' real configs."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.calls import Code, assert_refusal, inspect, run_program
from support.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, respell_json
from support.golden import FIXTURES, SAMPLES, needs_samples

# Layers, query heads, KV heads, head size, context, window, tied head, end tokens.
MODEL_SAMPLES = {
    "Llama-2-7B": (32, 32, 32, 128, 4096, None, False, [2]),
    "Llama-3.1-8B": (32, 32, 8, 128, 131072, None, False, [128001]),
    "Llama-3.1-8B-Instruct": (32, 32, 8, 128, 131072, None, False, [128001, 128008, 128009]),
    "Llama-3.2-1B": (16, 32, 8, 64, 131072, None, True, [128001]),
    "Mistral-7B-Instruct-v0.3": (32, 32, 8, 128, 32768, None, False, [2]),
    "Mistral-Nemo-Instruct-2407": (40, 32, 8, 128, 131072, None, False, [2]),
    "Qwen2.5-0.5B-Instruct": (24, 14, 2, 64, 32768, None, True, [151645]),
    "Qwen3-0.6B": (28, 16, 8, 128, 40960, None, True, [151645]),
    "SmolLM2-135M": (30, 9, 3, 64, 8192, None, True, [0]),
    "TinyLlama-1.1B-Chat-v1.0": (22, 32, 4, 64, 2048, None, False, [2]),
}
SHAPE = "layers query_heads kv_heads head_size max_context sliding_window tied_head end_tokens"
REFUSED_SAMPLES = {
    "Llama-3.1-8B-bnb-4bit": "quantization_config",
    "llama3.2-3b-bdlora": "use_bdlora",
    "llama3.2-3b-kasa": "kasa_config",
    "smollm2-1.7b-mlx": "MLX",
}


def test_a_model(worker):
    report = inspect(FIXTURES / "llama/model")
    weights = (FIXTURES / "llama/model/model.safetensors").read_bytes()

    assert (report["kind"], report["family"], report["dtypes"]) == ("model", "llama", ["f32"])
    assert (report["layers"], report["head_size"], report["tokenizer_size"]) == (3, 20, 326)
    assert report["memory_bytes"] == len(weights) - 8 - int.from_bytes(weights[:8], "little")
    assert report["digest"] == worker.info().model_digest


def test_an_adapter_with_and_without_its_base(worker):
    folder = FIXTURES / "llama/adapters/b"
    alone, checked = inspect(folder), inspect(folder, f"--model={FIXTURES}/llama/model")

    for report in alone, checked:
        assert (report["ranks"], report["scales"], report["layers"]) == ([4], [2], [0, 2])
        assert report["targets"] == ["q_proj", "v_proj"]
        assert report["memory_bytes"] == 2 * 4 * (48 + 120 + 48 + 40) * 4
    assert (alone["checked_against_model"], checked["checked_against_model"]) == (False, True)
    assert int(checked["handle"]) == worker.handles()["b"]

    other = inspect(folder, f"--model={FIXTURES}/qwen3/model")
    assert_refusal(other, Code.INVALID_ARGUMENT, "another base model")


def test_every_fixture_adapter_is_accepted_without_its_base():
    folders = list(FIXTURES.glob("*/adapters/*"))
    assert len(folders) > 50
    assert [inspect(folder).get("reason") for folder in folders] == [None] * len(folders)


def test_the_plain_report():
    lines = run_program("inspect", FIXTURES / "untied/adapters/patterns").stdout.splitlines()
    fields = dict(line.split(maxsplit=1) for line in lines)

    assert (fields["ranks"], fields["accepted"]) == ("2, 4, 1, 6", "true")


def write_weights_for(config, path):
    """Tensors of the names and rank that PEFT would save for a sample config."""
    layers = config.get("layers_to_transform") or range(2)
    tensors = {}

    for target in set(config["target_modules"] or ["q_proj", "v_proj"]) - {"v_projo_proj"}:
        block = "self_attn" if len(target) == len("q_proj") else "mlp"
        modules = {"embed_tokens": ["model.embed_tokens"], "lm_head": ["lm_head"]}.get(
            target, [f"model.layers.{layer}.{block}.{target}" for layer in layers]
        )
        factor = "lora_embedding_{}" if target == "embed_tokens" else "lora_{}.weight"
        shapes = {factor.format("A"): (config["r"], 8), factor.format("B"): (8, config["r"])}
        shapes |= {"lora_magnitude_vector": 8} if config.get("use_dora") else {}

        for module in modules:
            for name, shape in shapes.items():
                tensors[f"base_model.model.{module}.{name}"] = np.ones(shape, np.float32)
    save_file(tensors, path)


@needs_samples
def test_every_sample_config_is_accepted_or_refused_for_its_reason(tmp_path):
    samples = [*SAMPLES.glob("model_configs/*.json"), *SAMPLES.glob("adapter_configs/*.json")]
    assert {*MODEL_SAMPLES, *REFUSED_SAMPLES} < {sample.stem for sample in samples}

    for sample in samples:
        report = inspect(sample)
        config = json.loads(sample.read_text())
        copy = shutil.copyfile(sample, tmp_path / ADAPTER_CONFIG)
        respell_json(copy)

        if sample.stem in REFUSED_SAMPLES:
            for result in report, inspect(copy):
                assert_refusal(result, Code.UNIMPLEMENTED, REFUSED_SAMPLES[sample.stem])
            continue

        assert inspect(copy) == report
        if sample.parent.name == "model_configs":
            assert tuple(report[name] for name in SHAPE.split()) == MODEL_SAMPLES[sample.stem]
        else:
            write_weights_for(config, tmp_path / ADAPTER_WEIGHTS)
            divisor = config["r"] ** (0.5 if config.get("use_rslora") else 1)
            assert inspect(tmp_path).get("scales") == pytest.approx(
                [config["lora_alpha"] / divisor]
            )
