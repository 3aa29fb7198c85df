"""Making the tiny random model say what a test wants, through tokens of an adapter's own."""

import json
import uuid

from tokenizers import AddedToken, Tokenizer

from local_worker import LocalWorker
from polylora import pb
from support.calls import load
from support.files import copy_fixture, edit_json, inline
from support.golden import FIXTURES
from support.token_folders import BASE_TOKENIZER, FIRST_SPARE
from support.web import HTTP, fetch

END = 2
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"


def template(calls, tools="{{ tools | tojson }}"):
    """`calls` writes a message's `m.tool_calls`."""
    return (
        f"{{% if tools %}}{tools}{{% endif %}}"
        "{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }}{{ m.content }}"
        f"{{% if m.tool_calls %}}{calls}{{% endif %}}"
        "{{ m.tool_call_id }};{% endfor %}{{ tail }}"
    )


EACH = "{% for c in m.tool_calls %}"
TEMPLATES = {
    "hermes": template(
        EACH + "<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}",
    ),
    "llama3_json": template(
        EACH + '{"name": "{{ c.function.name }}", "parameters": '
        "{{ c.function.arguments | tojson }}}{% endfor %}",
        tools="{{ tools | tojson(indent=1) }}",
    ),
    "mistral": template(
        "[TOOL_CALLS] {{ m.tool_calls | map(attribute='function') | list | tojson }}"
    ),
    "mistral_args": template(
        EACH + "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
        "{% endfor %}"
    ),
}


class Special(str):
    """A piece of a script that is a special token."""


def start_roomy(folder, *flags, **options):
    """The "llama" fixture with a context that has room for tools, and a template that has none."""
    model = copy_fixture("llama/model", folder / "model")
    edit_json(model / "config.json", max_position_embeddings=4096)
    (model / "chat_template.jinja").write_text(PLAIN)
    return LocalWorker(model, HTTP, "--kv-tokens=32768", "--threads=1", *flags, **options)


def add_adapter(worker, chat_template, *pieces):
    """Each piece is a token, from FIRST_SPARE on. Gives the adapter's name."""
    tokenizer = Tokenizer.from_file(str(BASE_TOKENIZER))
    for piece in pieces:
        token = AddedToken(str(piece), normalized=False, special=isinstance(piece, Special))
        assert tokenizer.add_tokens([token]) == 1

    files = inline(FIXTURES / "llama/adapters/a")
    files.chat_template = chat_template
    files.text_files.append(
        pb.NamedFile(name="tokenizer.json", contents=tokenizer.to_str().encode())
    )
    return load(worker, uuid.uuid4().hex, files=files).name


def scripted(worker, chat_template, *pieces):
    """The fields of a request whose answer is these pieces in turn, wherever they are allowed.

    Each has a lower bias than the one before, and the penalty takes away the bias of one that has
    come. The end token is next. Where none is allowed, the model goes its own way.
    """
    tokens = [*range(FIRST_SPARE, FIRST_SPARE + len(pieces)), END]
    return {
        "model": add_adapter(worker, chat_template, *pieces),
        "logit_bias": {token: 100 - 15 * place for place, token in enumerate(tokens)},
        "repetition_penalty": 1e6,
        "temperature": 0,
    }


def refusal(worker, path, body):
    status, text = fetch(worker, path, body)
    assert status == 400, text
    return json.loads(text)["error"]
