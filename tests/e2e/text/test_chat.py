"""Which template a chat gets, and with what variables. test_templates.py has the language."""

import json
import shutil

import pytest

from local_worker import LocalWorker
from polylora import pb
from support.calls import (
    Code,
    Finish,
    detokenize,
    generate,
    load,
    prompt,
    refused,
    render,
    run_program,
)
from support.files import copy_fixture, edit_json, inline
from support.golden import FIXTURES
from support.templates import MESSAGES

HELLO = [{"role": "user", "content": "hello"}]


def with_worker(worker, template, messages=MESSAGES, **options):
    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = template
    load(worker, "chatty", files=files, replace=True)
    return render(worker, messages, "chatty", **options).text


def test_a_template_with_a_macro(worker):
    template = (
        "{% macro turn(m, end='|') %}{{ m.role | upper }}: {{ m.content }}{{ end }}{% endmacro %}"
        "{% for m in messages %}{{ turn(m) }}{% endfor %}{{ [0.5, none] }}"
    )
    assert with_worker(worker, template, HELLO) == "USER: hello|[0.5, None]"


@pytest.mark.parametrize(
    ("template", "code", "words"),
    [
        ("\n{% include 'other' %}", Code.UNIMPLEMENTED, "line 2: the tag 'include'"),
        ("{{ raise_exception('Roles must alternate') }}", Code.INVALID_ARGUMENT, "must alternate"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", Code.RESOURCE_EXHAUSTED, "deeper"),
    ],
)
def test_a_templates_failure_reaches_the_caller(worker, template, code, words):
    with refused(code, "the adapter's chat template", words):
        with_worker(worker, template)


def test_variables_and_the_generation_prompt(worker):
    template = "{{ add_generation_prompt }} {% generation %}{{ mood }}{% endgeneration %}"
    text = with_worker(worker, template, omit_generation_prompt=True, variables_json='{"mood": 3}')
    assert text == "False 3"

    with refused(Code.INVALID_ARGUMENT, "'tools'"):
        with_worker(worker, template, variables_json='{"tools": []}')
    with refused(Code.INVALID_ARGUMENT, "'messages'"):
        with_worker(worker, template, [])
    with refused(Code.FAILED_PRECONDITION, "no chat template"):
        render(worker, HELLO)


@pytest.fixture
def model(tmp_path):
    folder = copy_fixture("llama/model", tmp_path / "model")
    tokens = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    config = {
        "bos_token": next(token for token in tokens if token["id"] == 1),
        "chat_template": [
            {"name": "rag", "template": "no"},
            {"name": "default", "template": template},
        ],
        "model_max_length": 10**30,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_whose_template_it_is_and_that_bos_comes_once(model, tmp_path):
    root = tmp_path / "adapters"
    for name in "plain", "own", "broken", "linked":
        copy_fixture("llama/adapters/a", root / name)
    shutil.copy(model / "tokenizer_config.json", root / "own")
    (root / "own/chat_template.jinja").write_text("{{ bos_token }}own {{ messages[0].content }}\n")
    (root / "broken/tokenizer_config.json").write_text("{")
    (tmp_path / "secret").write_text("secret")
    (root / "linked/chat_template.jinja").symlink_to(tmp_path / "secret")

    with LocalWorker(model, "--adapter-dir", root) as worker:
        for name, text in ("", "user: hello"), ("plain", "user: hello"), ("own", "own hello"):
            tokens = render(worker, HELLO, name).tokens
            assert tokens == worker.tokenize(text)
            assert list(tokens).count(1) == 1

            chat = pb.Prompt(chat=pb.Chat(messages=HELLO), adapter=name, max_tokens=5)
            first, second = generate(worker, chat, prompt(tokens, adapter=name, max_tokens=5))
            assert first.tokens == second.tokens

        with refused(Code.INVALID_ARGUMENT, "tokenizer_config.json", "not valid JSON"):
            render(worker, HELLO, "broken")
        with refused(Code.PERMISSION_DENIED, "outside"):
            render(worker, HELLO, "linked")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_no_other_template_stands_in_for_an_empty_file(model, encoding):
    (model / "chat_template.jinja").write_text("", encoding)

    with LocalWorker(model) as worker, refused(Code.INVALID_ARGUMENT, "chat_template.jinja: empty"):
        render(worker, HELLO)

    with LocalWorker(model, "--chat-template={{ 'hi' }}") as worker:
        assert render(worker, HELLO).text == "hi"


def test_a_chat_ends_at_its_formats_end_token(model):
    chat = pb.Prompt(chat=pb.Chat(messages=HELLO), max_tokens=30)

    with LocalWorker(model) as worker:
        [whole] = generate(worker, chat)
        spellings = [detokenize(worker, [token]) for token in whole.tokens]
        end = next(at for at, text in enumerate(spellings) if text.isascii() and text.isalpha())
    edit_json(model / "tokenizer_config.json", eos_token=spellings[end])

    with LocalWorker(model) as worker:
        [cut] = generate(worker, chat)
    assert (cut.tokens, cut.last.finish) == (whole.tokens[: end + 1], Finish.FINISH_STOP)


def test_the_command_line(model):
    def answer(*arguments):
        result = run_program("generate", "--model", model, "--max-tokens=8", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert answer("--chat", "hello") == answer("user: hello") != answer("hello")
    assert answer("--system=a", "b") == answer("system: auser: b")
