"""Random weights and a small tokenizer, for the scripts that write fixtures."""

import zlib

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CORPUS = [
    "One model serves many adapters, and every row of a batch picks its own.",
    "The quick brown fox jumps over the lazy dog; it's the 12th time that they've met.",
    "naïve café, 日本語のテキスト, привет мир, 🙂🙂",
]


def make_tokenizer(vocab_size, corpus=CORPUS):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def seed_from(name):
    torch.manual_seed(zlib.crc32(name.encode()))


@torch.no_grad()
def randomize(model):
    norm_mean = 0 if model.config.model_type.startswith(("gemma", "qwen3_5")) else 1  # They add 1.
    for name, parameter in model.named_parameters():
        # Far larger than the library's own start, so that attention is sharp and faults show.
        parameter.normal_(norm_mean if "norm" in name else 0, 2 if "sinks" in name else 0.2)

    if model.config.model_type.startswith("gemma4"):
        randomize_factors(model)
    for name, module in model.named_modules():
        if name.endswith("linear_attn"):
            randomize_delta_net(module)


def randomize_delta_net(net: torch.nn.Module) -> None:
    """As after training, the first head remembers for hundreds of tokens and the last for none."""
    heads = len(net.A_log)
    net.A_log.copy_(torch.linspace(-3.5, 3, heads))
    net.dt_bias.copy_(torch.linspace(-4, 2, heads))
    net.in_proj_b.weight.mul_(2)
    net.conv1d.weight.mul_(2)
    net.norm.weight.add_(1)
    net.out_proj.weight.mul_(0.2)

    # A head that forgets gives the sign of q·k, which 16 bits cannot tell if the two are unrelated.
    for weight in net.in_proj_qkv.weight, net.conv1d.weight:
        queries, keys = weight[: 2 * net.key_dim].chunk(2)
        keys.mul_(0.5).add_(queries)


def randomize_factors(model: torch.nn.Module) -> None:
    """Gemma 4 multiplies by these as they are, so each is kept far from both 0 and 1."""
    for name, tensor in model.state_dict().items():
        if name.endswith("router.scale"):
            tensor.uniform_(2, 9)
        elif name.endswith("per_expert_scale"):
            tensor.uniform_(0.3, 3)
        elif name.endswith("k_norm.weight"):
            # Nothing else scales the scores, and large ones would magnify float32's own rounding.
            tensor.uniform_(0.3, 0.8).mul_(2 / len(tensor) ** 0.5)
        elif "norm" in name or name.endswith("layer_scalar"):
            tensor.uniform_(0.3, 0.8)


@torch.no_grad()
def perturb(model):
    """Stands in for training: it moves every trainable weight."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(torch.randn_like(parameter) * 0.1)
