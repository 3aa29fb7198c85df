"""Write tests/fixtures/quantized with each format's own library: `./dev fixtures --quantized`.

A library quantises a small random model and saves it. The saved tensors are then unpacked by that
library in float32, and transformers and PEFT give the golden logits of those weights.
"""

import copy
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from reference.catalogue import (
    GEMMA_4_SMALL,
    GPT_OSS,
    GPT_OSS_ADAPTERS,
    QV,
    QWEN_3_5_MOE,
    Model,
    lora,
    shape,
)
from reference.make_fixtures import golden_row, make_adapter, make_model
from reference.random_models import make_tokenizer, seed_from
from support.files import edit_json
from support.golden import BASE, QUANTIZED

WEIGHTS = "model.safetensors"
UNQUANTIZED = "lm_head", "in_proj_a", "in_proj_b", "shared_expert_gate"
VOCAB_SIZE = 272
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
LLAMA = shape("llama", vocab_size=VOCAB_SIZE, tie_word_embeddings=True, **SIZES)
GEMMA_4 = GEMMA_4_SMALL | {
    "intermediate_size": 32,
    "hidden_size_per_layer_input": 32,
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    "num_kv_shared_layers": 1,
}
ADAPTERS = {"a": lora(2), "dora": lora(1, use_dora=True)}


def load_with_linear_experts(source: Path, dtype: torch.dtype | str = "auto") -> PreTrainedModel:
    """Quantisers take only linear layers, so each expert gets its own. This model cannot run."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype)

    for block in [module for module in model.modules() if hasattr(module, "experts")]:
        gates, ups = block.experts.gate_up_proj.chunk(2, dim=1)
        stacks = {"gate_proj": gates, "up_proj": ups, "down_proj": block.experts.down_proj}
        block.experts = torch.nn.ModuleList(torch.nn.Module() for _ in gates)

        for name, stack in stacks.items():
            for expert, weight in zip(block.experts, stack, strict=True):
                linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
                linear.weight = torch.nn.Parameter(weight.clone())
                expert.add_module(name, linear)
    return model


def projections_of(model):
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and not name.endswith(UNQUANTIZED)
    }


def tensors_of(folder, module):
    """As they were saved, but with the scales in float32."""
    return {
        name.removeprefix(f"{module}."): tensor.float()
        if "scale" in name and tensor.is_floating_point()
        else tensor
        for name, tensor in load_file(folder / WEIGHTS).items()
        if name.startswith(f"{module}.") and not name.endswith(".bias")
    }


def save_with_config(model, tensors, folder, quantization):
    model.config.quantization_config = quantization
    model.config.save_pretrained(folder)
    tensors.pop("lm_head.weight", None)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / WEIGHTS)


def extremes_of(weight, arguments):
    """The least and the greatest weight that each scale has to cover."""
    rows, columns = {
        "tensor": weight.shape,
        "channel": (1, weight.shape[1]),
        "group": (1, arguments.group_size),
        "block": arguments.block_structure,
    }[arguments.strategy]
    blocks = weight.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    return blocks.amin((1, 3)), blocks.amax((1, 3))


@torch.no_grad()
def by_compressed_tensors(source, folder, groups, **settings):
    from compressed_tensors import ModelCompressor
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    model = load_with_linear_experts(source)
    config_groups = {f"group_{number}": group for number, group in enumerate(groups)}
    apply_quantization_config(
        model, QuantizationConfig(config_groups=config_groups, ignore=["lm_head"], **settings)
    )
    modules = {
        name: module
        for name, module in projections_of(model).items()
        if hasattr(module, "weight_scale")
    }

    for module in modules.values():
        arguments = module.quantization_scheme.weights
        scale, zero = calculate_qparams(*extremes_of(module.weight, arguments), arguments)
        module.weight_scale.copy_(scale.view_as(module.weight_scale))
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.copy_(zero.view_as(module.weight_zero_point))

    for name, parameter in model.named_parameters():
        if name.endswith((".k_scale", ".v_scale")):
            parameter.fill_(0.05)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)

    def unpack(name, scheme):
        unpacker = BaseCompressor.get_value_from_registry(scheme.format)
        return unpacker.decompress(tensors_of(folder, name), scheme)["weight"].float()

    return {name: unpack(name, module.quantization_scheme) for name, module in modules.items()}


def by_transformers_fp8(source, folder, block):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    model = load_with_linear_experts(source)
    quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(weight_block_size=block))
    tensors = model.state_dict()

    for name in projections_of(model):
        tensors |= Fp8Quantize(quantizer).convert({f"{name}.weight": tensors[f"{name}.weight"]})
    save_with_config(model, tensors, folder, quantizer.quantization_config.to_dict())

    return {
        name: Fp8Dequantize(quantizer).convert(tensors_of(folder, name))["weight"]
        for name in projections_of(model)
    }


@torch.no_grad()
def by_autoawq(source, folder, group_size):
    """Its search for the best scales needs an older transformers, and changes no layout."""
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer
    from awq.utils.packing_utils import dequantize_gemm

    model = load_with_linear_experts(source)
    settings = SimpleNamespace(group_size=group_size, zero_point=True, w_bit=4)
    projections = projections_of(model)

    for name, module in projections.items():
        module.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(
            settings, module.weight
        )
        model.set_submodule(
            name, WQLinear_GEMM.from_linear(module, 4, group_size, False, scales.T, zeros.T)
        )
    save_with_config(
        model, model.state_dict(), folder, AwqConfig(q_group_size=group_size).to_transformers_dict()
    )

    return {
        name: dequantize_gemm(**tensors_of(folder, name), bits=4, group_size=group_size).T
        for name in projections
    }


# With fewer than three processors, GPTQModel fails to make its own pools of threads.
@mock.patch("os.cpu_count", mock.Mock(return_value=4))
@torch.no_grad()
def by_gptqmodel(source, folder, **settings):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=make_tokenizer(VOCAB_SIZE), eos_token="</s>", pad_token="<unk>"
    )
    tokenizer.save_pretrained(source)
    texts = [
        {"input_ids": row.tolist(), "attention_mask": [1] * len(row)}
        for row in torch.randint(3, VOCAB_SIZE, (8, 64))
    ]

    config = QuantizeConfig(device="cpu", offload_to_disk=False, **settings)
    model = GPTQModel.load(str(source), config, dtype=torch.float16)
    backend = {"awq": BACKEND.AWQ_TORCH, "fp8": BACKEND.FP8_TORCH}.get(
        settings.get("method"), BACKEND.TORCH
    )
    model.quantize(texts, backend=backend)
    saved = source.parent / "saved"
    model.save(str(saved))

    folder.mkdir(parents=True)
    shutil.copy(next(saved.glob("*.safetensors")), folder / WEIGHTS)
    fields = json.loads((saved / "config.json").read_text())
    del fields["quantization_config"]["meta"]  # It has the paths and versions of this run.
    (folder / "config.json").write_text(json.dumps(fields, indent=2) + "\n")

    loaded = GPTQModel.load(str(saved), backend=backend, device="cpu", dtype=torch.float16).model
    unpacked = {}
    for name, module in loaded.named_modules():
        if hasattr(module, "qweight"):
            module.scales = module.scales.float()
            unpacked[name] = unpack_qweight(module).T
        elif hasattr(module, "weight_scale_inv"):
            module.weight_scale_inv = tensors_of(folder, name)["weight_scale_inv"]
            unpacked[name] = module.dequantize_weight(dtype=torch.float32).T
    return unpacked


def unpack_qweight(module):
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    if "awq" not in type(module).__name__.lower():
        return module.dequantize_weight()
    return dequantize_gemm(
        module.qweight, module.qzeros, module.scales, module.bits, module.group_size
    )


# ModelOpt still decorates a function with torch.jit.script, which PyTorch has dropped.
@mock.patch("torch.jit.script", lambda function: function, create=True)
@torch.no_grad()
def by_modelopt(source, folder, recipe):
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight

    model = AutoModelForCausalLM.from_pretrained(source)
    names = list(projections_of(model))
    texts = torch.randint(3, VOCAB_SIZE, (8, 64))
    config = copy.deepcopy(getattr(quantization, recipe))
    config["quant_cfg"] += quantization.FP8_KV_CFG["quant_cfg"]

    quantization.quantize(model, config, lambda calibrated: calibrated(texts))
    export_hf_checkpoint(model, export_dir=folder)

    def unpack(tensors):
        scale = tensors["weight_scale"].reshape(-1, 1)
        return from_quantized_weight(tensors["weight"], scale, "fp8", torch.float32)

    return {name: unpack(tensors_of(folder, name)) for name in names}


def gpt_oss_in_mxfp4(source, folder, unpacked):
    """Its quantiser needs a GPU, so the codes are random, and transformers unpacks them."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    plain = load_file(source / WEIGHTS)
    packed = dict(plain)

    for name in [name for name in plain if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = packed.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        scales[:, 5, 0] = 0
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales)

    for target, tensors in (folder, packed), (unpacked, plain):
        shutil.copytree(source, target)
        save_file(tensors, target / WEIGHTS)

    left_out = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    edit_json(
        folder / "config.json",
        quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": left_out},
    )


def weights(targets="Linear", inputs=None, **arguments):
    return {"targets": [targets], "weights": arguments, "input_activations": inputs}


def compressed(*groups, **settings):
    return partial(by_compressed_tensors, groups=groups, **settings)


INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
FP8 = {"type": "float", "num_bits": 8}
BY_TOKEN = {"num_bits": 8, "strategy": "token", "dynamic": True}
BF16 = Model(LLAMA)
F16 = Model(LLAMA, dtype=torch.float16)
MIXTURE = LLAMA | {
    "model_type": "qwen3_moe",
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
BF16_MIXTURE = Model(MIXTURE, {"a": lora(2, QV)})
F16_MIXTURE = Model(MIXTURE, {"a": lora(2, QV)}, torch.float16)

# A folder with several schemes has one for each of these.
QKV, OUTPUT, GATE_UP, DOWN = (
    f"re:.*[.]{name}_proj" for name in ("[qkv]", "o", "(gate|up)", "down")
)

FORMATS = {
    "fp8": (BF16, partial(by_transformers_fp8, block=(16, 32))),
    "compressed-fp8": (
        BF16,
        compressed(
            weights(QKV, BY_TOKEN | FP8, strategy="channel", **FP8),
            weights(OUTPUT, FP8 | {"strategy": "tensor"}, strategy="tensor", **FP8),
            weights(DOWN, BY_TOKEN | FP8, strategy="block", block_structure=[32, 64], **FP8),
        ),
    ),
    "compressed-int8": (
        BF16,
        compressed(
            weights(QKV, BY_TOKEN, num_bits=8, strategy="channel"),
            weights(OUTPUT, BY_TOKEN, num_bits=8, strategy="channel", symmetric=False),
            weights(GATE_UP, num_bits=8, strategy="group", group_size=32),
            weights(DOWN, num_bits=8, strategy="group", group_size=64, symmetric=False),
        ),
    ),
    "compressed-int4": (
        BF16,
        compressed(
            weights(QKV, **INT4),
            weights(OUTPUT, num_bits=4, strategy="channel"),
            weights(GATE_UP, symmetric=False, **INT4),
            weights(DOWN, symmetric=False, **INT4 | {"group_size": 64}),
        ),
    ),
    "compressed-mxfp4": (
        BF16,
        compressed(weights(type="float", scale_dtype=torch.uint8, zp_dtype=torch.uint8, **INT4)),
    ),
    "compressed-phi3": (
        Model(LLAMA | {"model_type": "phi3", "pad_token_id": 0}),
        compressed(weights(**INT4)),
    ),
    "compressed-gemma4": (Model(GEMMA_4), compressed(weights(**INT4))),
    "awq": (
        Model(LLAMA | {"model_type": "qwen2"}, dtype=torch.float16),
        partial(by_autoawq, group_size=32),
    ),
    "gptq-act-order": (F16, partial(by_gptqmodel, bits=4, group_size=32, desc_act=True, sym=True)),
    "gptq-8": (
        F16,
        partial(
            by_gptqmodel, bits=8, group_size=-1, desc_act=False, act_group_aware=False, sym=False
        ),
    ),
    "gptq-v2": (
        F16,
        partial(by_gptqmodel, bits=4, group_size=64, desc_act=True, sym=False, format="gptq_v2"),
    ),
    "gptq-excluding": (
        F16,
        partial(by_gptqmodel, bits=4, group_size=32, dynamic={r"-:.*\.(k|up)_proj": {}}),
    ),
    "awq-symmetric": (
        Model(LLAMA | {"num_key_value_heads": 4}, dtype=torch.float16),  # It takes 64 rows at once.
        partial(by_gptqmodel, method="awq", bits=4, group_size=32),
    ),
    "fp8-inverse": (F16, partial(by_gptqmodel, method="fp8", bits=8)),
    "modelopt": (BF16, partial(by_modelopt, recipe="FP8_DEFAULT_CFG")),
    "modelopt-rows": (BF16, partial(by_modelopt, recipe="FP8_PER_CHANNEL_PER_TOKEN_CFG")),
    "compressed-kv": (BF16, compressed(kv_cache_scheme=FP8 | {"strategy": "tensor"})),
    "experts-fp8": (BF16_MIXTURE, partial(by_transformers_fp8, block=(16, 32))),
    # The three stacks differ, and the ups are not quantised at all.
    "experts-mixed": (
        BF16_MIXTURE,
        compressed(
            weights("re:.*[.]gate_proj", **INT4), weights(DOWN, num_bits=8, strategy="channel")
        ),
    ),
    "experts-awq": (F16_MIXTURE, partial(by_autoawq, group_size=32)),
    "qwen3_5-fp8": (
        Model(
            QWEN_3_5_MOE
            | {
                "shared_expert_intermediate_size": 32,
                "moe_intermediate_size": 32,
                "tie_word_embeddings": True,
            },
            {"dora": lora(1, r".*_attn\..*proj.*", use_dora=True)},
        ),
        partial(by_transformers_fp8, block=(16, 32)),
    ),
    "experts-mxfp4": (
        Model(
            GPT_OSS | {"hidden_size": 96, "num_hidden_layers": 1}, {"all": GPT_OSS_ADAPTERS["all"]}
        ),
        gpt_oss_in_mxfp4,
    ),
}


@torch.no_grad()
def save_unpacked(source, quantized, unpacked, folder):
    model = load_with_linear_experts(source, torch.float32)

    # AWQ moves scales into the norms.
    norms = {name: each for name, each in load_file(quantized / WEIGHTS).items() if "norm" in name}
    model.load_state_dict(norms, strict=False)

    for name, weight in unpacked.items():
        own = model.get_submodule(name).weight
        assert weight.dtype == torch.float32
        assert 0 < (weight - own).norm() < 0.25 * own.norm(), f"{name} is no rounding of its source"
        own.copy_(weight)
    model.save_pretrained(folder)


def make_fixture(name, scratch):
    spec, quantize = FORMATS[name]
    folder, source, unpacked = QUANTIZED / name, scratch / "source", scratch / "unpacked"

    shutil.rmtree(folder, ignore_errors=True)
    seed_from(name)
    make_model(spec, source)
    if quantize is gpt_oss_in_mxfp4:
        quantize(source, folder / "model", unpacked)
    else:
        save_unpacked(source, folder / "model", quantize(source, folder / "model"), unpacked)

    golden = golden_row(BASE, unpacked, None, 37)
    for adapter, adapter_spec in (spec.adapters or ADAPTERS).items():
        make_adapter(adapter_spec, unpacked, folder / "adapters" / adapter)
        golden |= golden_row(adapter, unpacked, folder / "adapters" / adapter, 21)
    save_arrays(golden, folder / "golden.safetensors")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or FORMATS:
        with tempfile.TemporaryDirectory() as temporary:
            make_fixture(chosen, Path(temporary))
