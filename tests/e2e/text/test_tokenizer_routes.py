"""vLLM's /tokenize, /detokenize and /tokenizer_info, against the `tokenizers` library."""

import json

import pytest
from tokenizers import Tokenizer

from local_worker import LocalWorker
from support.calls import load, render
from support.files import copy_fixture, inline
from support.golden import FIXTURES, SAMPLES, needs_samples, start_fixture
from support.texts import hard_strings
from support.web import HTTP, fetch

TEMPLATE = "{{ bos_token }}{{ messages[0].content }}{{ mood }}{{ add_generation_prompt }}"
CONFIG = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "tokenizer_class": "GPT2Tokenizer"}
MESSAGES = [{"role": "user", "content": "Grüße"}]
TOKENIZER = Tokenizer.from_file(str(FIXTURES / "llama/model/tokenizer.json"))


@pytest.fixture
def model(tmp_path):
    folder = copy_fixture("llama/model", tmp_path / "model")
    (folder / "tokenizer_config.json").write_text(json.dumps(CONFIG))
    return folder


def ask(worker, path, body=None):
    status, text = fetch(worker, path, body)
    assert status == 200, text
    return json.loads(text)


@pytest.mark.parametrize(
    "path",
    [
        FIXTURES / "llama/model/tokenizer.json",
        pytest.param(SAMPLES / "tokenizers/llama2/tokenizer.json", marks=needs_samples),
    ],
    ids=["byte-level", "llama2"],
)
def test_text_goes_there_and_back_with_its_special_tokens(model, path):
    (model / "tokenizer.json").write_bytes(path.read_bytes())
    tokenizer = Tokenizer.from_file(str(path))

    with LocalWorker(model, HTTP) as worker:
        for number, text in enumerate(["", *hard_strings(60, ["<s>", "</s>"])]):
            fields = {} if number % 2 else {"add_special_tokens": False}
            expected = tokenizer.encode(text, **fields)

            assert ask(
                worker, "/tokenize", {"prompt": text, "return_token_strs": True} | fields
            ) == {
                "count": len(expected.ids),
                "max_model_len": 256,
                "tokens": expected.ids,
                "token_strs": [tokenizer.id_to_token(token) for token in expected.ids],
            }
            for fields in {}, {"skip_special_tokens": True}:
                decoded = ask(worker, "/detokenize", {"tokens": expected.ids} | fields)
                assert decoded == {"prompt": tokenizer.decode(expected.ids, bool(fields))}


def test_a_chat_takes_the_template_of_the_model_that_it_names(model):
    (model / "chat_template.jinja").write_text(TEMPLATE)
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = "own"
    options = {"chat_template_kwargs": {"mood": "!"}, "add_generation_prompt": False}

    with LocalWorker(model, HTTP) as worker:
        load(worker, "a", files=files)
        for fields, text in [
            ({}, "<s>GrüßeTrue"),
            (options, "<s>Grüße!False"),
            ({"model": "a"}, "own"),
            ({"model": "a", "add_special_tokens": True}, "<s>own"),
        ]:
            answer = ask(worker, "/tokenize", {"messages": MESSAGES} | fields)
            assert answer["tokens"] == TOKENIZER.encode(text, add_special_tokens=False).ids
            assert answer["token_strs"] is None
        assert ask(worker, "/tokenizer_info")["chat_template"] == TEMPLATE


def test_a_model_without_a_template_still_has_its_special_tokens(model):
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = "{{ bos_token }}hi{{ eos_token }}"

    with LocalWorker(model, HTTP) as worker:
        expected = CONFIG | {"eos_token": "</s>", "model_max_length": 256}
        expected["unk_token"] = "<|endoftext|>"  # transformers' default for the class.
        assert ask(worker, "/tokenizer_info") == expected

        load(worker, "a", files=files)
        assert render(worker, MESSAGES, "a").text == "<s>hi</s>"


def test_errors_name_their_cause():
    with start_fixture("llama", HTTP, adapters=[]) as worker:
        for path, body, status, name, words in [
            ("/tokenize", {"prompt": [5]}, 400, "prompt", "a string"),
            ("/tokenize", {"prompt": "a", "model": "nobody"}, 404, None, "nobody"),
            ("/tokenize", {"prompt": "a", "messages": MESSAGES}, 400, "prompt", "leave it out"),
            ("/tokenize", {"messages": MESSAGES, "chat_template": "a"}, 400, "chat_template", ""),
            ("/tokenize", {"messages": MESSAGES}, 400, None, "no chat template"),
            ("/detokenize", {"tokens": [-1]}, 400, "tokens", "token ids"),
            ("/detokenize", {"tokens": [331]}, 400, None, "outside the vocabulary"),
            ("/detokenize", {"tokens": [], "model": "nobody"}, 404, None, "nobody"),
        ]:
            actual, text = fetch(worker, path, body)
            error = json.loads(text)["error"]
            assert (actual, error["param"]) == (status, name)
            assert words in error["message"]

    with start_fixture("llama-f16", HTTP, adapters=[]) as worker:
        for path, body in ("/tokenize", {"prompt": "a"}), ("/tokenizer_info", None):
            status, text = fetch(worker, path, body)
            assert (status, "no tokenizer.json" in text) == (400, True)


@pytest.mark.parametrize("name", ["reasoning", "thinking", "reasoning_content"])
def test_a_template_finds_reasoning_under_transformers_names_and_no_nulls(model, name):
    template = "--chat-template={{ messages[0].reasoning_content }}, {{ messages[0].thinking }}"
    template += "{{ messages[0].name }}"
    message = {"role": "assistant", "content": "", "name": None, "thinking": None} | {name: "hm"}

    with LocalWorker(model, HTTP, template) as worker:
        tokens = ask(worker, "/tokenize", {"messages": [message]})["tokens"]
    assert TOKENIZER.decode(tokens) == "hm, hm"


def test_the_deepest_json_fits_a_connections_stack(model):
    nested = "[" * 2046 + "]" * 2046
    chat = '{"messages": [{"role": "user", "content": ""}], "chat_template_kwargs": {"x": %s}}'

    with LocalWorker(model, HTTP, "--chat-template={{ x | tojson }}") as worker:
        for path, body, word in [
            ("/tokenize", chat % nested, "deep"),
            ("/v1/completions", f'{{"prompt": "a", "stop": {nested}}}', "'stop'"),
        ]:
            status, text = fetch(worker, path, body.encode())
            assert (status, word in text) == (400, True), text
