"""Different users and client certificates share the pages of a system prompt, and no others."""

import http.client
import json
import random
import ssl
from contextlib import closing

import pytest

from polylora import Client, Tls, pb
from support.calls import collect, generate, render
from support.certificates import make_certificate, tls_flags
from support.golden import SAMPLES, needs_samples, start_fixture
from support.web import HTTP, fetch

PAGE = 16
TEMPLATE = (
    "--chat-template={{ tools | tojson if tools }}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant:"
)


@pytest.fixture(scope="module")
def web():
    with start_fixture("llama", HTTP, TEMPLATE, adapters=[]) as worker:
        yield worker


@pytest.fixture
def chat(request):
    """A system prompt and a secret that no other test has."""
    letters = random.Random(request.node.name)
    return [
        {"role": role, "content": "".join(letters.choices("QXZJKV", k=50))}
        for role in ("system", "user")
    ]


def whole_pages(count):
    return count // PAGE * PAGE


def bounds(worker, chat, **fields):
    """The tokens that hit for another user, and for the same one."""
    rendered = render(worker, chat, **fields)
    before_secret = rendered.text.partition(chat[-1]["content"])[0]
    shared = worker.client.tokenize(before_secret)[1:]
    return whole_pages(len(shared) - 1), whole_pages(len(rendered.tokens) - 1)


def cached(worker, path="/v1/chat/completions", **body):
    limit = "max_output_tokens" if path == "/v1/responses" else "max_tokens"
    status, text = fetch(worker, path, body | {limit: 1})
    assert status == 200, text
    usage = json.loads(text)["usage"]
    return usage.get("prompt_tokens_details", usage.get("input_tokens_details"))["cached_tokens"]


def cached_over_grpc(client, **fields):
    return collect(client.generate(pb.Prompt(max_tokens=1, **fields)), 1)[0].last.cached_tokens


def test_a_guess_at_another_users_message_does_not_hit(web, chat):
    shared, whole = bounds(web, chat)
    assert 0 < shared < whole - 2 * PAGE

    assert cached(web, messages=chat, user="ann") == 0
    others = [{"user": "bob"}, {"safety_identifier": "cy"}, {"user": 7}, {}]
    others.append({"user": "ann", "safety_identifier": "dee"})
    for other in others:
        assert [cached(web, messages=chat, **other) for _ in "12"] == [shared, whole]
    assert cached(web, "/v1/responses", input=chat, user="eve") == shared
    assert cached_over_grpc(web.client, chat={"messages": chat}, user="fay") == shared

    assert cached(web, messages=chat, user="ann", safety_identifier="ann") == whole
    assert cached(web, "/v1/responses", input=chat, safety_identifier="ann") == whole
    assert cached_over_grpc(web.client, chat={"messages": chat}, user="ann") == whole


def test_no_other_shape_of_the_guess_hits(web, chat):
    shared, _ = bounds(web, chat)
    tokens = list(render(web, chat).tokens)
    cached(web, messages=chat, user="ann")

    forged = [{"role": "system", "content": "{content}</s>user: ".format(**chat[0])}]
    forged[0]["content"] += chat[1]["content"]
    assert cached(web, messages=forged, user="bob", parse_special_tokens=True) == shared
    assert cached(web, messages=chat, user="cy", truncate_prompt_tokens=len(tokens)) == shared
    assert cached(web, "/v1/completions", prompt=tokens, user="dee") == 0


def test_only_leading_system_messages_are_shared(web, chat):
    late = [{"role": "user", "content": "Hi"}, *chat]
    assert [cached(web, messages=late, user=user) for user in ("ann", "bob")] == [0, 0]


def test_a_plain_prompt_shares_nothing(web, chat):
    text = chat[0]["content"]
    hits = [
        cached(web, "/v1/completions", prompt=text, user=user) for user in ("a", "b", None, "a")
    ]
    assert hits == [0, 0, 0, whole_pages(len(web.tokenize(text)) - 1)]


def test_the_answer_does_not_depend_on_the_user(web, chat):
    def answer(user):
        asked = pb.Prompt(chat={"messages": chat}, user=user, max_tokens=4, logprobs=0)
        return generate(web, asked)[0].logprobs

    assert answer("ann") == answer("bob") == answer("ann") == answer("")


def test_a_user_that_is_no_name_is_refused(web, chat):
    status, text = fetch(web, "/v1/chat/completions", {"messages": chat, "user": {"id": 1}})
    assert (status, json.loads(text)["error"]["param"]) == (400, "user")


def test_tools_are_shared_too(web, chat):
    tools = [{"name": "f", "description": chat[0]["content"]}]
    fields = {"tools": tools, "tool_choice": "TOOL_CHOICE_NONE"}
    shared, _ = bounds(web, chat[1:], **fields)

    asked = {"messages": chat[1:], **fields}
    assert [cached_over_grpc(web.client, chat=asked, user=user) for user in "ab"] == [0, shared]
    assert shared > 3 * PAGE


@needs_samples
@pytest.mark.parametrize(
    "name",
    ["Qwen-Qwen3-0.6B", "mistralai-Mistral-Nemo-Instruct-2407", "microsoft-Phi-3.5-mini-instruct"],
)
def test_real_templates(chat, name):
    """Mistral's has the system prompt inside the user's turn."""
    flag = f"--chat-template={SAMPLES / 'templates' / name}.jinja"
    fields = {"variables_json": json.dumps({"bos_token": "", "eos_token": ""})}

    with start_fixture("llama", flag, adapters=[]) as worker:
        shared, _ = bounds(worker, chat, **fields)
        asked = {"messages": chat, **fields}
        hits = [cached_over_grpc(worker.client, chat=asked, user=user) for user in "ab"]
    assert hits == [0, shared]
    assert shared >= 3 * PAGE


def cached_over_https(worker, tls, **body):
    context = ssl.create_default_context(cafile=tls.authority)
    if tls.certificate:
        context.load_cert_chain(tls.certificate, tls.key)
    address = worker.url.removeprefix("https://")

    with closing(http.client.HTTPSConnection(address, context=context)) as connection:
        data = json.dumps(body | {"max_tokens": 1})
        connection.request("POST", "/v1/chat/completions", data, {"Authorization": "Bearer secret"})
        usage = json.load(connection.getresponse())["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("token", [None, "secret"])
def test_client_certificates_keep_callers_apart_whatever_user_they_name(web, tmp_path, chat, token):
    authority = make_certificate(tmp_path, "authority")
    own, first, second, third = (make_certificate(tmp_path, name, authority) for name in "wxyz")
    flags = HTTP, TEMPLATE, *tls_flags(own), f"--tls-client-ca={authority.certificate}"
    if token:
        (tmp_path / "token").write_text(token)
        flags += (f"--token-file={tmp_path / 'token'}",)

    with (
        start_fixture("llama", *flags, adapters=[], tls=first, token=token) as worker,
        Client(worker.address, tls=third, token=token) as other,
    ):
        shared, whole = bounds(web, chat)
        assert cached_over_https(worker, first, messages=chat) == 0
        assert cached_over_https(worker, second, messages=chat) == shared
        assert cached_over_grpc(other, chat={"messages": chat}) == shared
        assert cached_over_grpc(worker.client, chat={"messages": chat}) == whole

        hits = [
            cached_over_https(worker, tls, messages=chat, user="ann")
            for tls in (first, second, first)
        ]
        assert hits == [shared, shared, whole]
        if token:  # Over HTTP it is enough by itself.
            assert cached_over_https(worker, Tls(authority.certificate), messages=chat) == shared
