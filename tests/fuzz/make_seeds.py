"""Write the fuzzers' first inputs and their dictionary: `make_seeds.py FOLDER`."""

import itertools
import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file, save

from local_worker import ROOT
from support import expert_layouts as layouts
from support import frames
from support.conversations import HISTORIES, WEATHER
from support.golden import FIXTURES, QUANTIZED
from support.schemas import random_schema
from support.split_qkv import split_tensors
from support.templates import MESSAGES, TEMPLATES
from support.texts import hard_strings

SEPARATOR = b"\n=====\n"

# The fixtures' sizes, made small enough to fuzz quickly. Ranks stay as they are.
SMALLER = {101: 12, 40: 8, 42: 14, 52: 10, 20: 4, 10: 2, 24: 2, 96: 8, 48: 4}

LATER_FAMILIES = (
    *("granite", "gemma2", "gemma3", "phi3-longrope"),
    *("qwen3-moe", "granitemoe", "gpt-oss", "granite4", "mistral3", "qwen3_5-moe"),
)

# Whole pieces of syntax, which the parsers' sources spell only in parts.
JINJA_WORDS = {
    *("{% macro m(a, b=1) %}", "{% endmacro %}", "{{ m(a) }}", "m(m)", "(*a, **b)", "caller()"),
    *("{% call(a) m() %}", "{% endcall %}", "{% filter trim %}", "{% endfilter %}", "{% endset %}"),
    *("{% for a in ", " recursive %}", "{% endfor %}", "loop(a)", "{% raw %}", "{% endraw %}"),
    *("{% set a = ", "{% if a %}", "{% endif %}", " | safe", " | map(", "[::-1]", "{:>5}", "%5.2f"),
    *("9223372036854775807", "1e308"),
}


def compact(fields):
    return json.dumps({key: value for key, value in fields.items() if value}).encode()


def small_config(model):
    config = json.loads((model / "config.json").read_text())
    sizes = "vocab_size", "hidden_size", "intermediate_size", "head_dim"
    return config | {name: SMALLER[config[name]] for name in sizes if name in config}


def small_shapes(path):
    return {
        name: [SMALLER.get(size, size) for size in tensor.shape]
        for name, tensor in load_file(path).items()
    }


def shape_lines(shapes):
    return "".join(f"{' '.join(map(str, shape))} {key}\n" for key, shape in shapes.items()).encode()


def expert_seeds():
    """Each layout, on a mixture whose down_proj is square."""
    mixture = replace(layouts.MIXTRAL, layers=(0,), count=2, hidden=16)
    sizes = {"hidden_size": 16, "vocab_size": 12, "num_hidden_layers": 1, "num_local_experts": 2}
    model = compact(json.loads((mixture.model / "config.json").read_text()) | sizes)
    fused = layouts.random_factors(mixture, fused=True)
    router = {"base_model.model.model.layers.0.mlp.gate.lora_A.weight": (layouts.RANK, 16)}
    router["base_model.model.model.layers.0.mlp.gate.lora_B.weight"] = (2, layouts.RANK)

    for tensors, config in (
        layouts.as_parameters(mixture, fused),
        layouts.as_parameters(mixture, fused, transposed=True),
        layouts.by_expert(mixture, fused, [1]),
        layouts.stacked(mixture, layouts.random_factors(mixture, shared=True)),
    ):
        config["target_parameters"] = [*config.get("target_parameters", []), "gate.weight"]
        lines = shape_lines({name: tensor.shape for name, tensor in tensors.items()} | router)
        yield model, compact(config | {"peft_type": "LORA", "r": layouts.RANK}), lines
        yield model, b"", lines


def split_qkv_seed() -> tuple[bytes, bytes, bytes]:
    model = compact(json.loads((FIXTURES / "qwen3_5/model/config.json").read_text()))
    config = {"peft_type": "LORA", "r": layouts.RANK, "target_modules": ".*in_proj_[qv]"}
    shapes = {name: tensor.shape for name, tensor in split_tensors("qv").items()}
    return model, compact(config), shape_lines(shapes)


def adapter_seeds():
    yield from expert_seeds()
    yield split_qkv_seed()
    for name in "untied", "tied", "llama-biases", "qwen3":
        model = compact(small_config(FIXTURES / name / "model"))
        for folder in sorted((FIXTURES / name / "adapters").iterdir()):
            config = json.loads((folder / "adapter_config.json").read_text())
            lines = shape_lines(small_shapes(folder / "adapter_model.safetensors"))
            yield model, compact(config).replace(b"100", b"11"), lines
            yield model, b"", lines


def http_seeds():
    sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1, "n": 2}
    penalties = {"presence_penalty": 1, "repetition_penalty": 1.5, "logit_bias": {"7": -3}}
    ending = {"max_tokens": 2, "stop": ["a", ""], "ignore_eos": True, "priority": -1}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    idle = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "best_of": 1}
    parts = [{"role": "developer", "content": [{"type": "text", "text": "é"}]}]
    chat = {"messages": [*parts, {"role": "assistant", "tool_calls": None}]}
    schema = {
        "$defs": {"a": {"type": ["string", "null"], "pattern": r"^(a|[^\d-]){2,5}$"}},
        "properties": {
            "a": {"$ref": "#/$defs/a", "maxLength": 9},
            "b": {"oneOf": [{"const": 1}, {"type": "array", "items": {"$ref": "#"}}]},
            "c": {"allOf": [{"type": "integer", "multipleOf": 2}, {"minimum": 0, "maximum": 9}]},
        },
        "required": ["a"],
    }
    function = {"name": "f", "parameters": schema}
    call = {"type": "function_call", "name": "f", "arguments": "{}", "call_id": "1"}
    custom = [
        {"type": "custom_tool_call", "name": "c", "input": "a", "call_id": "2"},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "a"},
    ]
    grammar = {"type": "grammar", "syntax": "regex", "definition": "a+"}
    inner = [{"type": "custom", "name": "c", "format": grammar}]
    hosted = [{"type": "web_search"}, {"type": "namespace", "name": "n", "tools": inner}]
    text = {"type": "text", "text": "a"}
    thought = {"type": "thinking", "thinking": "a", "signature": "a"}
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text], "is_error": True}
    turns = [
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [result]},
    ]
    anthropic = {"system": [text], "stop_sequences": ["a"], "metadata": {"user_id": "a"}}
    tools = [{"name": "f", "input_schema": schema}, {"type": "bash_20250124", "name": "bash"}]
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 9, "display": "omitted"}}
    output = {"effort": "low", "format": {"type": "json_schema", "schema": schema}}
    edits = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
    cutting = {"truncate_prompt_tokens": 6, "truncation_side": "left"}
    template = "<s>{instruction}{query}\n{document}."
    judging = {"prompt_template": template, "instruction": "é", "yes_token": "y", "no_token": "n"}

    for body in (
        {"prompt": "a", "structured_outputs": {"json": schema}},
        {"prompt": "a", "structured_outputs": {"regex": r"(?:é\w+|[\x41-\u0100]{3,})?$"}},
        chat | {"tools": [{"function": function}], "tool_choice": "required"},
        {"input": [*parts, call], "tools": [{"type": "function"} | function], "instructions": "a"},
        {
            "input": [*parts, call | {"arguments": '{"a', "namespace": "n"}, *custom],
            "tools": hosted,
        },
        chat | {"documents": [{"n": 10**30}], "reasoning_effort": "low", "guided_choice": ["a"]},
        {"input": "a", "separate_reasoning": True, "text": {"format": {"type": "json_object"}}},
        anthropic
        | {"messages": turns, "tools": tools, "tool_choice": {"type": "tool", "name": "f"}},
        thinking | {"messages": [{"role": "user", "content": "a"}], "output_config": output},
        anthropic | edits | {"messages": [{"role": "assistant", "content": [thought, text]}]},
        {
            "input": [
                {"type": "additional_tools", "tools": [{"type": "custom", "name": "f"}]},
                *parts,
            ]
        },
        {"prompt": "Hi <s>", "model": "a"} | sampling | penalties,
        {"prompt": [[5, 6], [7]], "echo": True, "logprobs": 2} | streaming | idle,
        {"prompt": ["a", "b"], "prompt_logprobs": 1, "max_tokens": 0},
        {"prompt": [5, 6], "add_special_tokens": False, "cache_salt": "a"} | ending,
        chat | {"logprobs": True, "top_logprobs": 2, "max_completion_tokens": 1} | sampling,
        chat | {"chat_template_kwargs": {"mood": [1]}, "add_generation_prompt": True},
        {"prompt": "日本", "return_token_strs": True},
        {"tokens": [1, 200, 330], "skip_special_tokens": False},
        {"input": ["One model", "日本"], "dimensions": 8, "encoding_format": "base64"} | cutting,
        {"input": [[5, 6], [7]], "model_token_ids": True, "normalize": False, "prompt_name": ""},
        chat | {"use_activation": False} | cutting,
        {"query": "a", "documents": ["b c d e f", {"text": "<s>"}], "top_n": 1} | cutting,
        {"query": "a", "documents": "b c d", "max_tokens_per_doc": 2} | judging,
    ):
        yield (json.dumps(body).encode(),)


def model_seeds():
    for name in "tied", "qwen3", "rope-yarn-tuned", "rope-llama3", "rope-linear", "qwen2":
        folder = FIXTURES / name / "model"
        shapes = small_shapes(folder / "model.safetensors")
        weights = save({key: np.ones(shape, np.float16) for key, shape in shapes.items()})
        index = b'{"weight_map": {"a": "shard"}}'
        yield compact(small_config(folder)), b'{"eos_token_id": [1, 2]}', index, weights

    # These cannot be made smaller without their libraries.
    for folder in [*sorted(QUANTIZED.iterdir()), *(FIXTURES / name for name in LATER_FAMILIES)]:
        config = compact(json.loads((folder / "model/config.json").read_text()))
        weights = (folder / "model/model.safetensors").read_bytes()
        yield config, b"{}", b'{"weight_map": {"a": "shard"}}', weights


def pattern_seeds():
    for pattern, text in (
        (r"^(?:é\w+|[\x41-\u0100\d-]{3,})?$", "éa"),
        (r"^(?!\.)(?=.{1,40}$)(?<name>[^\s@]+?)@(a|b\.){1,20}(?<!-)$", "a@b.a"),
        (r"\b\p{Lu}\P{gc=N}\B\cJ\0\u{1F600}\uD83D\uDE00[^]{}]", "Ab"),
        (r"\A(?P<x>ab){17,30}\Z", "ababab"),
    ):
        yield pattern.encode(), text.encode()


def safetensors_seeds():
    for dtype in np.float32, np.float16, np.int8:
        yield (save({"a": np.ones((2, 3), dtype), "b": np.ones(2, dtype)}, {"format": "pt"}),)


def schema_seeds():
    for seed in range(60):
        yield compact(random_schema(Random(seed))), b'{"a":[1,"b",{"type":null}],"b":-2.5e1}'


def tokenizer_seeds():
    byte_level = json.loads((FIXTURES / "llama/model/tokenizer.json").read_text())
    vocab = ["<unk>", "<s>", "▁", "a", "b", "ab", "▁ab", "Ġ", "<0xC3>", "<0xA9>", "<0x0A>"]
    byte_level["model"] |= {
        "vocab": {token: index for index, token in enumerate(vocab)},
        "merges": ["a b", ["▁", "ab"]],
    }
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    pieces = byte_level | {
        "model": byte_level["model"] | {"byte_fallback": True, "unk_token": "<unk>"},
        "added_tokens": [{"content": "b a", "lstrip": True, "rstrip": True, "single_word": True}],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, replace]},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    split = {"type": "Split", "pattern": {"Regex": r"\s+|[^\s]b*"}, "behavior": "Isolated"}

    for tokenizer in byte_level, pieces, pieces | {"pre_tokenizer": split, "normalizer": None}:
        yield compact(tokenizer), "ab <s> b a é\n12 abab日".encode()

    # An adapter's seven files, of which the empty ones are absent, and then a text.
    own = compact(json.loads((FIXTURES / "llama/model/tokenizer.json").read_text()))
    declared = {"added_tokens_decoder": {"0": {"content": "<x>", "rstrip": True}}}
    named = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<y>", "extra_special_tokens": ["ab"]}
    ends = compact({"eos_token_id": [2, 5]})
    for tokenizer in own, b"":
        for config in declared | named, named:
            older = compact({"pad_token": {"content": "<z>"}}), compact({"<w>": 326})
            yield tokenizer, compact(config), *older, b"{{ 1 }}", ends, ends, b"<x> ab<y><z><w>"


def template_seeds():
    for template in TEMPLATES:
        yield json.dumps({"messages": MESSAGES}).encode(), template.encode()

    walk = (
        "{% macro walk(v, depth=0) %}{% if v is mapping %}{% for k, x in v | dictsort %}{{ k }}"
        "{{ walk(x, depth + 1) | indent(depth) }}{% endfor %}{% else %}{{ v }}{% endif %}"
        "{% endmacro %}{% for v in tools + messages %}{{ walk(v) }}{% endfor %}"
    )
    yield compact({"messages": HISTORIES[-1], "tools": [WEATHER]}), walk.encode()
    yield b"{}", b"{% macro m(n) %}{{ m(n + 1) }}{% endmacro %}{{ m(0) }}"


def text_seeds():
    for text in hard_strings(40, []):
        yield text[-2:].encode(), text.encode()


def relay_seeds():
    call = frames.opening(1, "Step")
    request = frames.frame(frames.DATA, 0, 1, frames.prefix(300) + bytes(200))
    rest = frames.frame(frames.DATA, frames.END_STREAM, 1, bytes(100) + frames.prefix(7))
    split = frames.frame(frames.HEADERS, 0, 3, b"a")
    split += frames.frame(frames.CONTINUATION, frames.END_HEADERS, 3, b"b")
    reset = frames.frame(frames.RST_STREAM, 0, 1, bytes(4))
    reply = frames.frame(frames.DATA, 0, 1, bytes(1100))
    status = frames.frame(frames.HEADERS, frames.END_HEADERS | frames.END_STREAM, 1, b"c")

    for client in call + request + rest, call + split + request + reset:
        for server in reply, reply + status, reset, b"0123456789abcdef 00000001":
            yield frames.greeting() + client, server


def reply_seeds():
    call = '{"name": "go", "arguments": {"path": "a", "n": 1}}'
    xml = "<function=go>\n<parameter=path>\na\n</parameter>\n<parameter=any>\n[1]\n</parameter>\n"
    texts = (  # These are in the order of the table of formats.
        f"<tool_call>\n{call}\n</tool_call>",
        f"<tool_call>\n{xml}</function>\n</tool_call>",
        f"functools[{call}, {call}]",
        f"<|tool_call|>[{call}]",
        '<|tool_call>call:go{any:[{a:1}],path:<|"|>a<|"|>}<tool_call|>',
        '[TOOL_CALLS]go[ARGS]{"path": "a"}[TOOL_CALLS]go_on[CALL_ID]a1[ARGS]{}',
        f"[TOOL_CALLS] [{call}]",
        '{"parameters": {"path": "a"}, "type": "function", "name": "go"}',
    )
    for number, text in enumerate(texts):
        for answer in text, f" <think>é{text}</think>\n\n", f"<think>{text}</think>So {text}":
            yield (bytes([number, number % 4 * 2]) + answer.encode(),)

    messages = (
        "<|channel|>analysis<|message|>é",
        "<|channel|>commentary<|message|>So",
        "<|channel|>final <|constrain|>JSON<|message|>{}",
        "<|channel|>commentary?<|channel|>analysis to=python code<|message|>1",
        '<|channel|>commentary to=functions.go <|constrain|>json<|message|>{"path": "a"}',
        " to=functions.go_on<|channel|>analysis json<|message|>{}",
    )
    for first, second in itertools.pairwise(messages):
        spelled = f"{first}<|end|><|start|>assistant{second}".encode()
        yield (bytes([len(texts), 0]) + spelled,)
        yield (bytes([len(texts), 1]) + spelled.replace(b"<|", b"\xff<|"),)  # Special tokens.


def main(corpus):
    for seeds in (
        adapter_seeds,
        http_seeds,
        model_seeds,
        pattern_seeds,
        relay_seeds,
        reply_seeds,
        safetensors_seeds,
        schema_seeds,
        template_seeds,
        text_seeds,
        tokenizer_seeds,
    ):
        folder = corpus / seeds.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for number, files in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes(SEPARATOR.join(files))

    folders = ["loader", "worker/http", "worker/text"]
    parsers = sorted(path for folder in folders for path in ROOT.glob(f"{folder}/**/*.c"))
    source = "".join(path.read_text() for path in parsers)
    words = {*re.findall(r'"([\w.]{2,40})"', source), "null", "true", "false", "[]", "{}", "1e30"}
    words |= JINJA_WORDS
    (corpus / "words").write_text("".join(f'"{word}"\n' for word in sorted(words)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
