"""Chats with tools, and the prompts that a worker makes of them."""

import json

from support.golden import SAMPLES
from support.web import fetch

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
VARIABLES = {"bos_token": "<s>", "eos_token": "</s>"}

SAMPLE_FILES = {
    "smollm3": "HuggingFaceTB-SmolLM3-3B",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3_coder": "Qwen3-Coder",
    "qwen3_5": "Qwen3.5-4B",
    "gemma2": "google-gemma-2-2b-it",
    "gemma4": "google-gemma-4-31B-it",
    "granite3": "ibm-granite-granite-3.3-2B-Instruct",
    "granite4": "ibm-granite-granite-4.0",
    "llama3": "meta-llama-Llama-3.1-8B-Instruct",
    "phi3": "microsoft-Phi-3.5-mini-instruct",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "nemo": "mistralai-Mistral-Nemo-Instruct-2407",
    "gpt_oss": "openai-gpt-oss-120b",
}


def sample(name):
    return (SAMPLES / "templates" / f"{SAMPLE_FILES[name]}.jinja").read_text()


def function(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    described = {"name": name, "description": f"Runs {name}.", "parameters": schema}
    return {"type": "function", "function": described}


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(id, arguments, name="read_file"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, content=""):
    return says("assistant", content, tool_calls=list(calls))


def result(id, content):
    return says("tool", content, tool_call_id=id)


TOOLS = [function("read_file", path={"type": "string"}), function("get_time")]


def post(worker, path, body):
    status, text = fetch(worker, path, body)
    assert status == 200, text
    return json.loads(text)


def tokens_of(worker, model, messages, **fields):
    body = {"model": model, "messages": messages, "chat_template_kwargs": VARIABLES} | fields
    return post(worker, "/tokenize", body)["tokens"]


def prompt_of(worker, model, messages, **fields):
    tokens = tokens_of(worker, model, messages, **fields)
    return post(worker, "/detokenize", {"model": model, "tokens": tokens})["prompt"]


def in_order(text, *words):
    """Whether the text has each of the words after the one before."""
    for word in words:
        _, found, text = text.partition(word)
        if not found:
            return False
    return True
