"""The models and adapters that make_fixtures.py writes."""

from dataclasses import dataclass, field

import torch


@dataclass
class Adapter:
    config: dict
    dtype: torch.dtype = torch.float32
    saves_embedding: bool | str = False
    trains_embedding: bool = False


@dataclass
class Model:
    config: dict
    adapters: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16
    shard_size: str = "1GB"
    has_tokenizer: bool = False


def lora(rank, targets="all-linear", dtype=torch.bfloat16, saves_embedding=False, **fields):
    config = {"r": rank, "lora_alpha": 2 * rank, "target_modules": targets} | fields
    return Adapter(config, dtype, saves_embedding)


def shape(model_type, **fields):
    return {
        "model_type": model_type,
        "vocab_size": 101,
        "hidden_size": 40,
        "intermediate_size": 52,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | fields


PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]

QV = ["q_proj", "v_proj"]
TABLES = ["embed_tokens", "lm_head"]
NORMS = ["norm", "input_layernorm", "post_attention_layernorm"]
SHORT = {"original_max_position_embeddings": 32}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}


def rope(kind, **fields):
    block = {"rope_type": kind, "rope_theta": 300.0} | fields
    return Model(shape("llama", rope_parameters=block, num_hidden_layers=1), {"a": lora(2, QV)})


# "auto" is PEFT's default: it saves a whole embedding or head beside its LoRA.
EMBEDDING_ADAPTERS = {
    "embedding": lora(3, ["embed_tokens"], saves_embedding="auto"),
    "head": lora(3, ["lm_head"], saves_embedding="auto"),
    "tables": lora(5, [*TABLES, "k_proj"]),
    "tables-dora": lora(4, TABLES, use_dora=True),
    "trained-tables": Adapter(lora(2, ["embed_tokens"]).config, torch.bfloat16, True, True),
    "saved-embedding": lora(2, QV, modules_to_save=["embed_tokens"]),
    "saved-head": lora(2, QV, modules_to_save=["lm_head"]),
    "saved-all": lora(2, QV, torch.float16, modules_to_save=[*TABLES, *NORMS]),
    "tokens": lora(2, QV, trainable_token_indices=[100, 7, 3]),
    "tokens-each": lora(2, QV, trainable_token_indices={"embed_tokens": [7], "lm_head": [9, 5]}),
}

TYING_ADAPTERS = {
    "tying-saved": lora(2, QV, modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "tying-lora": lora(3, ["embed_tokens"], ensure_weight_tying=True),
    "tying-tokens": lora(2, QV, trainable_token_indices=[7, 8], ensure_weight_tying=True),
}

SELECTING_ADAPTERS = {
    "dora": lora(4, use_dora=True),
    "lora-bias": lora(3, [*QV, "lm_head"], lora_bias=True),
    "default-targets": lora(3, None),
    "regex": lora(3, r".*\.1\.(self_attn\.[qk]|mlp\.\w+)_proj", exclude_modules=r".*up_proj"),
    "excluded": lora(2, exclude_modules=["o_proj", "layers.0.mlp.up_proj"]),
    "whole-name": lora(
        3, ["model.layers.0.mlp.up_proj", "v_proj"], layers_to_transform=1, layers_pattern="layers"
    ),
    "saved-block": lora(2, modules_to_save=["layers.1.mlp", "input_layernorm"]),
    "patterns": lora(
        4,
        use_rslora=True,
        rank_pattern={"q_proj": 2, r"layers\.1\..*_proj": 6, "^model.layers.0.mlp.up_proj": 1},
        # Overlapping, anchored and unmatched keys, and one that is no whole part of a name.
        alpha_pattern={"v_proj": 1, r"0\.self_attn\..*": 5, "^mlp.up_proj": 99, "proj": 99},
    ),
}

BIAS_ADAPTERS = {
    "a": lora(3),
    "dora": lora(3, use_dora=True),
    "lora-bias": lora(3, lora_bias=True),
    "bias-all": lora(2, QV, bias="all", lora_bias=True),
    "bias-lora-only": lora(2, QV, bias="lora_only", use_dora=True),
    "saved-projection": lora(2, QV, modules_to_save=["k_proj"]),
}

GEMMA_NORMS = [*NORMS, "pre_feedforward_layernorm", "post_feedforward_layernorm"]
GEMMA_ADAPTERS = {
    "a": lora(3),
    "dora": lora(3, [*QV, "embed_tokens"], use_dora=True),
    "norms": lora(2, QV, modules_to_save=GEMMA_NORMS),
    **{name: EMBEDDING_ADAPTERS[name] for name in ("tables", "saved-embedding", "tokens")},
}
GEMMA_3 = shape(
    "gemma3_text",
    head_dim=12,
    num_hidden_layers=3,
    sliding_window=9,
    sliding_window_pattern=2,
    query_pre_attn_scalar=20,
    rope_local_base_freq=50.0,
    rope_theta=900.0,
    rope_scaling={"rope_type": "linear", "factor": 8.0},
)
EYE = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}

PHI_ADAPTERS = {
    "a": lora(3),
    "dora": lora(3, use_dora=True),
    "lora-bias": lora(2, ["gate_up_proj"], lora_bias=True),
    "llamas-targets": lora(3, PROJECTIONS),  # PEFT finds two of them.
    "saved": lora(2, ["qkv_proj"], modules_to_save=["gate_up_proj"]),
}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + pair / 10 for pair in range(6)],
    "long_factor": [1.5 + pair for pair in range(6)],
}

ATTENTION_ADAPTERS = {"attention": lora(3, PROJECTIONS[:4])}
PARAMETERS = ["experts.gate_up_proj", "experts.down_proj"]

# PEFT rewrites the first one's targets as parameters, and doubles the rank of gate_up_proj.
QWEN_MOE_ADAPTERS = {
    "all-linear": lora(2),
    "down": lora(3, [], target_parameters=["layers.2.mlp.experts.down_proj"], lora_alpha=18),
}
MIXTRAL_ADAPTERS = {
    "rewritten": lora(2, ["w1", "w3", "w2"], use_rslora=True),
    "saved-router": lora(2, [], target_parameters=PARAMETERS[:1], modules_to_save=["gate"]),
}
GRANITE_MOE_ADAPTERS = {
    "patterns": lora(
        3,
        QV,
        target_parameters=[*reversed(PARAMETERS), "router.weight"],
        layers_to_transform=[1],  # PEFT does not apply this to parameters.
        rank_pattern={"down_proj": 5, r"router\.weight": 2},
        alpha_pattern={r"0\..*gate_up_proj": 2},
    ),
    "square": lora(2, None, target_parameters=PARAMETERS[:1]),
}
EXPERTS = {"hidden_size": 48, "intermediate_size": 16, "num_experts_per_tok": 2}
GRANITE_SCALES = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.5,
}

MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 300.0,
    "factor": 32.0,
    "original_max_position_embeddings": 8,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}
THREE_AXES = {"rope_type": "default", "mrope_section": [2, 2, 2], "mrope_interleaved": True}
QWEN_EYE = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 40,
    "num_position_embeddings": 4,
    "deepstack_visual_indexes": [0],
}

GEMMA_4 = shape(
    "gemma4_text",
    hidden_size=32,
    intermediate_size=20,
    head_dim=8,
    global_head_dim=24,
    sliding_window=9,
    layer_types=["sliding_attention", "full_attention"],
    final_logit_softcapping=4.0,
    rope_parameters={
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 900.0,
            "partial_rotary_factor": 0.25,
        },
    },
)
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}

# Layers 3 and 4 read the keys and values of layers 2 and 1.
GEMMA_4_SMALL = GEMMA_4 | {
    "num_hidden_layers": 5,
    "layer_types": [
        f"{kind}_attention" for kind in ["sliding", "full", "sliding", "sliding", "full"]
    ],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 14,
    "vocab_size_per_layer_input": 103,
    "use_bidirectional_attention": "vision",
}
GEMMA_4_EYE = EYE | {
    "num_key_value_heads": 1,
    "head_dim": 8,
    "patch_size": 2,
    "position_embedding_size": 4,
}
GEMMA_4_ADAPTERS = {
    "all-linear": lora(2),
    "tables": lora(
        2,
        r".*language_model\.(embed_tokens.*|per_layer_model_projection)",
        use_dora=True,
        modules_to_save=["per_layer_projection_norm", "post_per_layer_input_norm"],
    ),
}
EXPERT_NORMS = [
    "pre_feedforward_layernorm_2",
    "post_feedforward_layernorm_1",
    "post_feedforward_layernorm_2",
]

# As in the real model, the down projections are square. The gates and ups often reach the limit.
GPT_OSS = shape(
    "gpt_oss",
    hidden_size=32,
    intermediate_size=32,
    head_dim=12,
    sliding_window=9,
    num_local_experts=4,
    num_experts_per_tok=2,
    swiglu_limit=1.25,
    rope_parameters={"rope_type": "yarn", "rope_theta": 300.0, "factor": 8.0, "truncate": False}
    | SHORT,
)
GPT_OSS_ADAPTERS = {
    "all": lora(2, target_parameters=[*PARAMETERS, "router.weight"]),
    "saved-router": lora(
        2, QV, target_parameters=[f"1.mlp.{PARAMETERS[0]}"], modules_to_save=["router"]
    ),
}

# Each value head's keys are shared with another. RoPE turns a quarter of a head, by default.
QWEN_3_5 = shape(
    "qwen3_5_text",
    hidden_size=32,
    intermediate_size=20,
    num_hidden_layers=3,
    layer_types=["linear_attention", "full_attention", "linear_attention"],
    head_dim=16,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=32,
    linear_value_head_dim=16,
    max_position_embeddings=2048,
    rope_parameters=THREE_AXES | {"mrope_section": [1, 1, 0], "rope_theta": 300.0},
)
QWEN_3_5_MOE = QWEN_3_5 | {
    "model_type": "qwen3_5_moe_text",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 20,
}
del QWEN_3_5_MOE["intermediate_size"]

MODELS = {
    "llama": Model(
        shape(
            "llama",
            vocab_size=331,
            hidden_size=48,
            intermediate_size=104,
            num_hidden_layers=3,
            num_attention_heads=6,
            head_dim=20,
            rope_theta=5000.0,
        ),
        {
            "a": lora(8, dtype=torch.float32),
            "b": lora(4, ["q_proj", "v_proj"], torch.float32, layers_to_transform=[0, 2]),
            "half": lora(3, dtype=torch.float16, lora_alpha=5),
            **{f"rank-{rank}": lora(rank, ["k_proj"], lora_alpha=rank) for rank in (1, 14, 17, 64)},
            "rank-256": lora(256, ["v_proj"], lora_alpha=64, layers_to_transform=[1]),
            "rslora": lora(6, ["q_proj", "up_proj"], use_rslora=True, lora_alpha=4),
            **{name: lora(2, [name], layers_to_transform=[0, 2]) for name in PROJECTIONS},
        },
        torch.float32,
        has_tokenizer=True,
    ),
    "llama-tied-sharded": Model(
        shape("llama", tie_word_embeddings=True, num_key_value_heads=1),
        {"a": lora(16), "b": lora(5, ["o_proj", "down_proj"])},
        shard_size="16KB",
    ),
    "llama-f16": Model(
        shape("llama", num_key_value_heads=4, rms_norm_eps=1e-2),
        {"a": lora(4), "b": lora(2, ["up_proj"], torch.float32)},
        torch.float16,
    ),
    "untied": Model(shape("llama"), EMBEDDING_ADAPTERS | SELECTING_ADAPTERS),
    "tied": Model(shape("llama", tie_word_embeddings=True), EMBEDDING_ADAPTERS | TYING_ADAPTERS),
    "llama-biases": Model(shape("llama", attention_bias=True, mlp_bias=True), BIAS_ADAPTERS),
    "rope-linear": rope("linear", factor=4.0),
    "rope-dynamic": rope("dynamic", factor=4.0),
    "rope-llama3": rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **SHORT),
    "rope-yarn": rope("yarn", factor=8.0, **SHORT),
    "rope-yarn-tuned": rope(
        "yarn", factor=8.0, beta_fast=4.0, truncate=False, mscale=2.0, mscale_all_dim=0.5, **SHORT
    ),
    # The head sizes that CUDA attends to on tensor cores.
    "heads-64": Model(
        shape("llama", hidden_size=32, head_dim=64),
        {"a": lora(16), "b": lora(3, QV, torch.float32)},
    ),
    "heads-128": Model(
        shape(
            "mistral",
            hidden_size=32,
            head_dim=128,
            num_attention_heads=2,
            num_key_value_heads=1,
            sliding_window=21,
        ),
        {"a": lora(8), "dora": lora(2, QV, use_dora=True)},
    ),
    "mistral": Model(shape("mistral", sliding_window=19, head_dim=16), {"a": lora(3)}),
    "qwen2": Model(
        shape("qwen2", hidden_size=42, num_attention_heads=7, num_key_value_heads=1, **QWEN_WINDOW),
        BIAS_ADAPTERS,
    ),
    "qwen3": Model(
        shape("qwen3", head_dim=24, tie_word_embeddings=True),
        {"a": lora(3), "norms": lora(2, QV, modules_to_save=[*NORMS, "q_norm", "k_norm"])},
    ),
    "granite": Model(
        shape("granite", mlp_bias=True, **GRANITE_SCALES),
        {name: GEMMA_ADAPTERS[name] for name in ("a", "dora", "tables", "tokens")},
    ),
    "gemma2": Model(
        shape(
            "gemma2",
            head_dim=12,
            sliding_window=9,
            query_pre_attn_scalar=7,
            attn_logit_softcapping=3.0,
            final_logit_softcapping=4.0,
        ),
        GEMMA_ADAPTERS,
    ),
    "gemma3-text": Model(GEMMA_3, GEMMA_ADAPTERS),
    "gemma3": Model(
        {
            "model_type": "gemma3",
            "text_config": GEMMA_3,
            "vision_config": EYE | {"image_size": 8, "patch_size": 4},
            "mm_tokens_per_image": 4,
        },
        {"a": lora(3, QV), "regex": lora(2, r".*language_model\..*\.(o|up)_proj")},
    ),
    "heads-256": Model(
        shape(
            "gemma2",
            hidden_size=16,
            num_attention_heads=2,
            num_key_value_heads=1,
            sliding_window=21,
            query_pre_attn_scalar=64,
            attn_logit_softcapping=3.0,
        ),
        {"a": lora(4)},
    ),
    "phi3": Model(shape("phi3", pad_token_id=0, sliding_window=19), PHI_ADAPTERS),
    "smollm3": Model(
        shape("smollm3", pad_token_id=0, num_hidden_layers=5), {"a": lora(3), "b": lora(2, QV)}
    ),
    # Its middle layer is dense, and its experts' weights are not renormalised.
    "qwen3-moe": Model(
        shape(
            "qwen3_moe",
            hidden_size=48,
            num_hidden_layers=3,
            num_experts=5,
            num_experts_per_tok=3,
            moe_intermediate_size=16,
            mlp_only_layers=[1],
        ),
        ATTENTION_ADAPTERS | QWEN_MOE_ADAPTERS,
    ),
    "mixtral": Model(
        shape("mixtral", num_local_experts=4, sliding_window=19, **EXPERTS),
        ATTENTION_ADAPTERS | MIXTRAL_ADAPTERS,
    ),
    # As in granite-3.1-1b-a400m, an expert's gate and up together are a square matrix.
    "granitemoe": Model(
        shape("granitemoe", num_local_experts=6, tie_word_embeddings=True, **GRANITE_SCALES)
        | EXPERTS
        | {"hidden_size": 32},
        ATTENTION_ADAPTERS | GRANITE_MOE_ADAPTERS,
    ),
    "granite4": Model(
        shape(
            "granitemoehybrid",
            layer_types=["attention"] * 2,
            position_embedding_type="rope",
            shared_intermediate_size=28,
            num_local_experts=0,
            num_experts_per_tok=0,
            mamba_n_heads=4,
            tie_word_embeddings=True,
            **GRANITE_SCALES,
        ),
        {"a": lora(3), "mlp": lora(2, ["input_linear", "output_linear"], use_dora=True)},
    ),
    # Ministral 3 is published inside this family. Its queries grow at every eighth position here.
    "mistral3": Model(
        {
            "model_type": "mistral3",
            "text_config": shape(
                "ministral3", hidden_size=32, head_dim=16, rope_parameters=MINISTRAL_ROPE
            ),
            "vision_config": EYE | {"model_type": "pixtral", "image_size": 8, "patch_size": 4},
        },
        {"a": lora(3, QV)},
    ),
    "qwen3-vl": Model(
        {
            "model_type": "qwen3_vl",
            "text_config": shape("qwen3_vl_text", head_dim=12, rope_parameters=THREE_AXES),
            "vision_config": QWEN_EYE,
        },
        {"a": lora(3, [*QV, "down_proj", "qkv"])},
    ),
    # Like E2B and E4B, it has embeddings for each layer, and layers that share keys and values.
    "gemma4": Model(
        {"model_type": "gemma4", "text_config": GEMMA_4_SMALL, "vision_config": GEMMA_4_EYE},
        GEMMA_4_ADAPTERS,
    ),
    # Like the 12B and the 31B, its full layer takes its keys for values.
    "gemma4-dense": Model(
        GEMMA_4 | KEYS_AS_VALUES | {"model_type": "gemma4_unified_text"},
        {"a": lora(2, PROJECTIONS[:4])},
    ),
    "gemma4-moe": Model(
        GEMMA_4
        | KEYS_AS_VALUES
        | {"hidden_size_per_layer_input": 0, "enable_moe_block": True}
        | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
        {
            "all": lora(2, target_parameters=PARAMETERS),
            "norms": lora(2, ["router.proj"], modules_to_save=EXPERT_NORMS),
        },
    ),
    # Its first layer is dense, and wider than the other's shared expert.
    "qwen2-moe": Model(
        shape(
            "qwen2_moe",
            hidden_size=32,
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=16,
            shared_expert_intermediate_size=20,
            decoder_sparse_step=2,
            **QWEN_WINDOW,
        ),
        {
            "all-linear": lora(2),
            "shared": lora(
                3, ["shared_expert_gate"], use_dora=True, modules_to_save=["shared_expert"]
            ),
        },
    ),
    "granite-shared": Model(
        shape("granitemoeshared", num_local_experts=3, shared_intermediate_size=28)
        | GRANITE_SCALES
        | EXPERTS,
        {"all": lora(2, ["input_linear", "output_linear"], target_parameters=PARAMETERS)},
    ),
    "qwen3-vl-moe": Model(
        {
            "model_type": "qwen3_vl_moe",
            "text_config": shape("qwen3_vl_moe_text", head_dim=12, rope_parameters=THREE_AXES)
            | EXPERTS
            | {"num_hidden_layers": 1, "num_experts": 3, "moe_intermediate_size": 16},
            "vision_config": QWEN_EYE | {"out_hidden_size": 48},
        },
        {"a": lora(2, QV, target_parameters=PARAMETERS)},
    ),
    "qwen3_5": Model(
        {
            "model_type": "qwen3_5",
            "text_config": QWEN_3_5,
            "vision_config": QWEN_EYE | {"out_hidden_size": 32},
            "tie_word_embeddings": True,
        },
        {
            "a": lora(2),
            "b": lora(3, ["in_proj_qkv", "in_proj_a", "out_proj", "q_proj"]),
            "dora": lora(2, r".*\.(q_proj|in_proj_\w+|out_proj)", use_dora=True),
            "saved": lora(2, QV, modules_to_save=["linear_attn.norm", "q_norm", "in_proj_b"]),
        },
    ),
    "qwen3_5-moe": Model(QWEN_3_5_MOE, {"all": lora(2, target_parameters=PARAMETERS)}),
    "gpt-oss": Model(GPT_OSS, GPT_OSS_ADAPTERS),
    # Every row of the tests is longer than its original context.
    "phi3-longrope": Model(
        shape(
            "phi3",
            pad_token_id=0,
            hidden_size=64,
            num_hidden_layers=1,
            tie_word_embeddings=True,
            partial_rotary_factor=0.75,
            original_max_position_embeddings=16,
            rope_scaling=LONGROPE,
        ),
        {"a": lora(3)},
    ),
}
