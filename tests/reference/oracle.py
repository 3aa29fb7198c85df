"""The independent reference: transformers and PEFT in float32, one row at a time."""

import torch
from peft import PeftModel
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
)


def auto_class(config: PreTrainedConfig) -> type:
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def load(model_folder, adapter_folder=None):
    config = AutoConfig.from_pretrained(model_folder)
    model = auto_class(config).from_pretrained(model_folder, dtype=torch.float32)
    if adapter_folder is not None:
        model = PeftModel.from_pretrained(model, str(adapter_folder))
    return model.eval()


@torch.no_grad()
def logits(model, tokens):
    """[len(tokens), vocab], with no cache."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float().numpy()


@torch.no_grad()
def routing_margin(model: torch.nn.Module, tokens: list[int], positions: int) -> float:
    """The least lead of a chosen expert's logit over another's, in the last few positions."""
    config = model.config.get_text_config()
    is_gemma = getattr(config, "enable_moe_block", False)
    chosen = config.top_k_experts if is_gemma else getattr(config, "num_experts_per_tok", 0)
    if not chosen:
        return float("inf")

    output = model(torch.tensor([tokens]), use_cache=False, output_router_logits=True)
    ranked = torch.stack(output.router_logits)[:, -positions:].sort(descending=True).values
    ranked = ranked.log() if is_gemma else ranked  # Gemma 4 records probabilities.
    return float((ranked[..., chosen - 1] - ranked[..., chosen]).min())


def greedy(model, tokens, count):
    """The next `count` likeliest tokens, whether or not one is an end token."""
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(logits(model, tokens)[-1].argmax()))
    return tokens[-count:]


def answer(model, tokens, most):
    """Greedy, by transformers' own loop, up to and with an end token."""
    ids = torch.tensor([tokens])
    options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "max_new_tokens": most}
    return model.generate(input_ids=ids, **options)[0, len(tokens) :].tolist()
