"""Every field of the `openai` package's request and response types, and vLLM's additions."""

import json
import typing

import pytest
from openai.types import Completion, ErrorObject, Model, chat, completion_create_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from local_worker import LocalWorker
from support.files import copy_fixture
from support.golden import FIXTURES
from support.web import HTTP, events, fetch

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Hi"}]
PLAIN = {"temperature": 0, "max_tokens": 3}
BODIES = {TEXT: PLAIN | {"prompt": "Hi"}, CHAT: PLAIN | {"messages": MESSAGES}}
REQUESTS = {
    TEXT: completion_create_params.CompletionCreateParamsStreaming,
    CHAT: chat.completion_create_params.CompletionCreateParamsStreaming,
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)

# Other tests show that these are applied.
APPLIED = {
    *("model", "prompt", "messages", "n", "stream", "stream_options", "seed", "stop", "echo"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "logprobs", "top_logprobs"),
    *(
        "presence_penalty",
        "frequency_penalty",
        "logit_bias",
        "response_format",
        "structured_outputs",
    ),
}
APPLIED_TO_CHAT = APPLIED | {"tools", "tool_choice", "include_reasoning"}
APPLIED_TO_CHAT |= {"reasoning_effort", "verbosity", "documents"}

# For each other field: the values that ask for nothing, and those that ask for what we lack.
OPENAI = {
    "audio": ([], [{"format": "wav", "voice": "alloy"}]),
    "best_of": ([1], [2]),
    "function_call": (["none", "auto"], [{"name": "f"}]),
    "functions": ([[]], [[{"name": "f"}]]),
    "metadata": ([{"team": "a"}], []),
    "modalities": ([[], ["text"]], [["audio"], ["text", "audio"]]),
    "moderation": ([], [{"model": "omni-moderation-latest"}]),
    "parallel_tool_calls": ([True, False], []),
    "prediction": ([{"type": "content", "content": "a"}], []),
    "prompt_cache_key": (["a"], []),
    "prompt_cache_options": ([{}, {"mode": "explicit", "ttl": "30m"}], []),
    "prompt_cache_retention": (["in_memory", "24h"], []),
    "safety_identifier": (["a"], []),
    "service_tier": (["auto", "default", "flex", "scale", "priority", "fast"], []),
    "store": ([True, False], []),
    "suffix": ([""], ["a"]),
    "user": (["a"], []),
    "verbosity": (["medium"], ["low", "high"]),
    "web_search_options": ([], [{}]),
}
VLLM = {
    "bad_words": ([[]], [["a"]]),
    "cache_salt": (["a"], []),
    "chat_template": ([], ["a"]),
    "documents": ([[]], [[{"text": "a"}]]),
    "ec_transfer_params": ([{}], [{"a": 1}]),
    "include_reasoning": ([True], [False]),
    "kv_transfer_params": ([{}], [{"do_remote_decode": True}]),
    "length_penalty": ([1, 1.0], [2]),
    "logprob_token_ids": ([[]], [[5]]),
    "media_io_kwargs": ([{}], [{"video": {}}]),
    "mm_payload": (["tensors"], []),
    "mm_processor_kwargs": ([{}], [{"a": 1}]),
    "prompt_embeds": ([], ["a"]),
    "repetition_detection": ([], [{"max_pattern_size": 2}]),
    "request_id": (["a"], []),
    "return_mm_kwargs": ([False], []),
    "return_prompt_text": ([False], [True]),
    "return_token_ids": ([False], []),
    "return_token_offsets": ([False], [True]),
    "return_tokens_as_token_ids": ([False], [True]),
    "return_weight_versions": ([False], [True]),
    "routed_experts_prompt_start": ([0], [1]),
    "session_id": (["a"], []),
    "spaces_between_special_tokens": ([True, False], []),
    "stream_interval": ([1, 4], []),
    "thinking_token_budget": ([-1], [5]),
    "truncation_side": (["left", "right"], []),
    "use_beam_search": ([False], [True]),
    "vllm_xargs": ([{}], [{"a": 1}]),
    "watermarking": ([False], [True]),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = copy_fixture("llama/model", tmp_path_factory.mktemp("served") / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    folder = f"--adapter-dir={FIXTURES / 'llama/adapters'}"

    with LocalWorker(model, HTTP, "--kv-tokens=4096", folder) as worker:
        yield worker


def post(worker, path, **fields):
    status, text = fetch(worker, path, BODIES[path] | fields)
    return status, json.loads(text)


def rendered(worker, **fields):
    status, text = fetch(worker, "/tokenize", {"messages": MESSAGES} | fields)
    assert status == 200, text
    return json.loads(fetch(worker, "/detokenize", {"tokens": json.loads(text)["tokens"]})[1])[
        "prompt"
    ]


def words_of(kind):
    """The strings that a type lists as its values."""
    arguments = typing.get_args(kind)
    if typing.get_origin(kind) is typing.Literal:
        return set(arguments)
    return set() if typing.get_origin(kind) is list else set().union(*map(words_of, arguments))


@pytest.mark.parametrize("path", REQUESTS)
def test_each_field_and_each_listed_value_has_been_decided(path):
    for name, kind in typing.get_type_hints(REQUESTS[path]).items():
        if name not in APPLIED_TO_CHAT:
            idle, refused = OPENAI[name]
            assert all(word in idle + refused for word in words_of(kind)), name


@pytest.mark.parametrize("path", REQUESTS)
def test_a_value_asks_for_nothing_or_is_refused_by_name(served, path):
    names = typing.get_type_hints(REQUESTS[path]).keys() | VLLM.keys()
    nulls = dict.fromkeys(names - BODIES[path].keys())
    expected = post(served, path)[1]["choices"]
    assert post(served, path, **nulls)[1]["choices"] == expected

    for name in names - (APPLIED_TO_CHAT if path == CHAT else APPLIED):
        idle, refused = (OPENAI | VLLM)[name]
        for value in idle:
            status, response = post(served, path, **{name: value})
            assert status == 200, response
            assert response["choices"] == expected
        for value in refused:
            status, response = post(served, path, **{name: value})
            assert (status, response["error"]["param"]) == (400, name)
            assert response["error"]["code"] == "unsupported_parameter"


def test_a_chat_takes_the_defaults_of_what_only_completions_apply(served):
    expected = post(served, CHAT)[1]["choices"]

    for name in "add_special_tokens", "echo":
        assert post(served, CHAT, **{name: False})[1]["choices"] == expected
    assert post(served, CHAT, echo=True)[1]["error"]["param"] == "echo"

    counts = [post(served, CHAT, add_special_tokens=adds)[1]["usage"] for adds in (False, True)]
    assert counts[1]["prompt_tokens"] == counts[0]["prompt_tokens"] + 1


def test_no_reasoning_effort_turns_thinking_off_as_in_vllm(served):
    off = {"reasoning_effort": "none"}
    by_variable = post(served, CHAT, chat_template_kwargs={"enable_thinking": False})[1]

    assert rendered(served, **off) == "user: Hi;<think></think>"
    assert rendered(served, **off, chat_template_kwargs={"enable_thinking": True}) == "user: Hi;"
    assert post(served, CHAT, **off)[1]["choices"] == by_variable["choices"]


def test_each_field_of_each_kind_of_message(served):
    part = {"type": "text", "text": "a", "prompt_cache_breakpoint": {"mode": "explicit"}}
    idle = {"content": [part], "name": "n", "tool_call_id": "i", "refusal": None}
    refused = {
        "audio": {"id": "i"},
        "function_call": {"name": "f"},
        "tool_calls": [{"type": "custom"}],
    }

    for kind in typing.get_args(chat.ChatCompletionMessageParam):
        fields = typing.get_type_hints(kind)
        [role] = words_of(fields.pop("role"))
        message = {name: None if name in refused else idle[name] for name in fields}
        message["role"] = role
        shown = "system" if role == "developer" else role
        wanted = "user: <tool_response>\na\n</tool_response>;" if role == "tool" else f"{shown}: a;"
        assert rendered(served, messages=[message]) == wanted

        if type(None) in typing.get_args(fields["content"]):
            assert rendered(served, messages=[message | {"content": None}]) == f"{shown}: ;"
        for name in fields.keys() & refused.keys():
            status, response = post(served, CHAT, messages=[message | {name: refused[name]}])
            assert (status, f"'{name}" in response["error"]["message"]) == (400, True)


def test_each_kind_of_part_but_text_is_refused_by_name(served):
    for kind in typing.get_args(chat.ChatCompletionContentPartParam):
        [name] = words_of(typing.get_type_hints(kind)["type"])
        message = {"role": "user", "content": [{"type": name, name: "a"}]}
        status, response = post(served, CHAT, messages=[message])
        assert status == 200 if name == "text" else name in response["error"]["message"]


def unknown_fields(value):
    if isinstance(value, list):
        return set().union(*map(unknown_fields, value))
    if not isinstance(value, BaseModel):
        return set()
    return set(value.model_extra).union(*(unknown_fields(field) for _, field in value))


def validate(kind, response, *additions):
    """Strictly: the library's own parsing converts what it can, and lets the rest through."""
    parsed = kind.model_validate(response, strict=True)
    assert unknown_fields(parsed) == set(additions)
    return parsed


USAGE = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}


@pytest.mark.parametrize("fields", [{}, {"n": 2, "logprobs": True, "top_logprobs": 2} | USAGE])
def test_a_chat_has_the_packages_types(served, fields):
    for choice in validate(ChatCompletion, post(served, CHAT, **fields)[1]).choices:
        # OpenAI's schema requires these even when they are null, and so do stricter libraries.
        assert choice.model_fields_set >= {"logprobs", "finish_reason"}
        assert choice.message.model_fields_set >= {"content", "refusal"}
        assert not fields or choice.logprobs.model_fields_set == {"content", "refusal"}

    for chunk in events(served, CHAT, BODIES[CHAT] | fields):
        validate(ChatCompletionChunk, chunk)


@pytest.mark.parametrize("fields", [{}, {"n": 2, "logprobs": 2} | USAGE])
def test_a_completion_has_the_packages_types(served, fields):
    validate(Completion, post(served, TEXT, **fields)[1])

    for chunk in events(served, TEXT, BODIES[TEXT] | fields):
        # The package has no type for a chunk, whose reason is null until the choice's last.
        for choice in chunk["choices"]:
            choice["finish_reason"] = choice["finish_reason"] or "stop"
        validate(Completion, chunk)


def test_models_and_errors_have_the_packages_types(served):
    models = json.loads(fetch(served, "/v1/models")[1])
    assert (models["object"], len(models["data"]) > 2) == ("list", True)

    for model in *models["data"], json.loads(fetch(served, "/v1/models/a")[1]):
        validate(Model, model, "root", "parent", "max_model_len", "system_fingerprint")
    for fields in {"model": "nobody"}, {"n": 0}, {"suffix": "a"}:
        validate(ErrorObject, post(served, TEXT, **fields)[1]["error"])
