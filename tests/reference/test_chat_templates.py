"""Real chat templates, against transformers. TRL's package carries the ones that models ship."""

import json
import os
from contextlib import suppress
from importlib.metadata import distribution
from itertools import groupby, product
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from local_worker import DEMO_ADAPTERS, LocalWorker, download_model
from support.calls import Code, load, refused, render
from support.conversations import CASES
from support.files import inline
from support.golden import SAMPLES, needs_samples
from support.rendering import NOW, Renderer
from support.templates import CONVERSATIONS

PACKAGED = Path(distribution("trl").locate_file("trl/chat_templates"))
MORE = os.environ.get("POLYLORA_TEMPLATES")
FAMILIES = "llama3*", "qwen2.*", "qwen2_5.*", "qwen2_5_v2.*", "qwen3.*", "qwen3_v2.*", "qwen3_tr*"
FAMILIES += "qwen3_*_2507*", "mistral.*", "mistral_v?.*", "smollm2*"
VARIABLES = [{}, {"enable_thinking": False, "date_string": "1 May 2025"}]


@pytest.fixture(scope="module")
def folder():
    return download_model()


@pytest.fixture(scope="module")
def worker(folder):
    with LocalWorker(folder, "--kv-tokens=64") as started:
        yield started


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def renderer():
    with Renderer() as started:
        yield started


def with_transformers(template, variables):
    others = {name: value for name, value in variables.items() if name != "messages"}
    [text], _ = chat_template_utils.render_jinja_template(
        [variables["messages"]], chat_template=template, **others
    )
    return text


@pytest.fixture
def compare(renderer, monkeypatch, record_property):
    """Compares a template in every case, and gives the number of cases that have a text."""
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: NOW))

    def compare_all(path):
        rendered = renderer.compare(path.read_text(), CASES, with_transformers)
        record_property("rendered", rendered)
        return rendered

    return compare_all


def test_trl_carries_templates():
    assert len(list(PACKAGED.glob("*.jinja"))) > 100


@pytest.mark.parametrize("path", sorted(PACKAGED.glob("*.jinja")), ids=lambda path: path.stem)
def test_every_template_of_trl(compare, path):
    assert compare(path) > 0


@pytest.mark.skipif(not MORE, reason="POLYLORA_TEMPLATES names no folder of templates")
@pytest.mark.parametrize("path", sorted(Path(MORE).rglob("*.jinja")) if MORE else [None], ids=str)
def test_more_templates(compare, path):
    compare(path)


def joined(turns, roles):
    return [
        {"role": role, "content": "\n\n".join(turn["content"] for turn in same)}
        for role, same in groupby(turns, lambda turn: roles.get(turn["role"], turn["role"]))
    ]


def rewritings(messages, source):
    """What the worker tries in turn: the chat, its results as the user's, and joined turns."""
    if "tool_call" in source:
        yield messages

    result = "<tool_response>\n{}\n</tool_response>"
    turns = [
        {"role": "user", "content": result.format(turn["content"])}
        if turn["role"] == "tool"
        else turn
        for turn in messages
    ]
    yield turns
    yield joined(turns, {})
    yield joined(turns, {"system": "user"})


def first_accepted(tokenizer, chats, options):
    """The first chat that transformers renders, or else the last."""
    for chat in chats:
        with suppress(jinja2.TemplateError, TypeError):
            tokenizer.apply_chat_template(chat, tokenize=False, **options)
            break
    return chat


def check_template(worker, tokenizer, template):
    """None is the model's own."""
    files = inline(DEMO_ADAPTERS / "json")
    files.chat_template = template or ""
    load(worker, "chatty", files=files, replace=True)
    rendered = 0

    for messages, variables, prompts in product(CONVERSATIONS, VARIABLES, [True, False]):
        ours = {"variables_json": json.dumps(variables), "omit_generation_prompt": not prompts}
        theirs = {"chat_template": template, "add_generation_prompt": prompts, **variables}
        chats = rewritings(messages, template or tokenizer.chat_template)
        chat = first_accepted(tokenizer, chats, theirs)
        try:
            text = tokenizer.apply_chat_template(chat, tokenize=False, **theirs)
        except (jinja2.TemplateError, TypeError) as error:
            is_its_own = type(error) is jinja2.TemplateError
            with refused(Code.INVALID_ARGUMENT, str(error) if is_its_own else ""):
                render(worker, messages, "chatty", **ours)
            continue

        response = render(worker, messages, "chatty", **ours)
        assert response.text == text
        assert response.tokens == tokenizer.apply_chat_template(chat, **theirs)["input_ids"]
        rendered += 1
    assert rendered >= 8


def test_the_models_own(worker, tokenizer):
    check_template(worker, tokenizer, None)


@pytest.mark.parametrize("family", FAMILIES)
def test_text_and_tokens_through_the_worker(worker, tokenizer, family):
    paths = sorted(PACKAGED.glob(family))
    assert paths
    for path in paths:
        check_template(worker, tokenizer, path.read_text())


@needs_samples
@pytest.mark.parametrize("name", ["llama2", "llama3.1", "mistral", "qwen2.5"])
def test_the_samples(worker, tokenizer, name):
    config = json.loads((SAMPLES / "tokenizers" / name / "tokenizer_config.json").read_text())
    check_template(worker, tokenizer, config["chat_template"])
