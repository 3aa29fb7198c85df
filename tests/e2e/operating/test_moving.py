"""What those who come from vLLM bring: its flags, and variables by the wrong name."""

import json
import re

import jinja2
import pytest

from local_worker import ROOT
from support.calls import Code, Finish, generate, prompt, refused, render, run_program
from support.files import copy_fixture
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, fetch

MODEL = f"--model={FIXTURES}/llama/model"
TEMPLATE = "{% for each in messages %}{{ each.role }}: {{ each.content }}\n{% endfor %}über"
HELLO = [{"role": "user", "content": "hello"}]
RENDERED = jinja2.Template(TEMPLATE).render(messages=HELLO)


def warnings_of(environment, command="serve"):
    log = run_program(command, env=environment).stderr

    assert "--model is required" in log
    return re.findall(r"warning (.*)", log)


@pytest.mark.parametrize(
    ("arguments", "ours"),
    [
        (["--port", "8000"], "--http HOST:PORT"),
        (["--lora-modules", "a=one", "b=two"], "--adapter NAME=PATH"),
        (["--api-key=s3cret"], "POLYLORA_TOKEN"),
        (["--api_key", "s3cret"], "--token-file"),
        (["-tp", "2"], "one device"),
        (["--no-enable-prefix-caching"], "--prefix-cache off"),
        (["--enable-lora"], "leave it out"),
        (["Qwen/Qwen3-0.6B"], "after --model"),
    ],
)
def test_vllms_flags_name_ours(arguments, ours):
    result = run_program("serve", *arguments)

    assert result.returncode == 1
    assert ours in result.stderr
    assert "s3cret" not in result.stderr


@pytest.mark.unsanitized
def test_the_page_and_the_program_give_the_same_advice():
    page = (ROOT / "docs/moving-from-vllm.md").read_text()
    rows = re.findall(r"^\| (`--.*?) \| (.*) \|$", page, re.MULTILINE)
    usage = run_program("serve", "--help").stdout
    assert len(rows) > 15

    for theirs, ours in rows:
        wanted = re.findall(r"`(--[\w-]+)", ours)
        assert all(f"  {flag} " in usage for flag in wanted)

        for flag in re.findall(r"`(--[\w-]+)", theirs):
            if f"  {flag} " not in usage:
                advice = run_program("serve", flag).stderr.partition("; ")[2]
                assert not advice.startswith(("see --help", "did you mean")), flag
                assert not wanted or wanted[0] in advice, flag


def test_variables_that_nothing_reads_are_named_but_not_their_values():
    advice = {
        "POLYLORA_KV_TOKEN": "did you mean POLYLORA_KV_TOKENS?",
        "polylora_threads": "did you mean POLYLORA_THREADS?",
        "POLYLORA_TLS-CERT": "did you mean POLYLORA_TLS_CERT?",
        "POLYLORA_TOKNE": "POLYLORA_TOKEN",
        "POLYLORA_PORT": "POLYLORA_HTTP",
        "POLYLORA_API_KEY": "POLYLORA_TOKEN",
        "POLYLORA_TEMPERATURE": "each request",
        "POLYLORA_COLOUR": "see --help",
        "VLLM_API_KEY": "POLYLORA_TOKEN",
    }

    with start_fixture("llama", adapters=[], environment=dict.fromkeys(advice, "s3cret")) as worker:
        for name, words in advice.items():
            assert words in worker.wait_for_log(f"warning {name} is ignored; (.*)", 0)[1]
        assert "s3cret" not in worker.log


def test_the_variables_of_kubernetes_and_of_our_scripts_are_no_mistakes():
    environment = dict.fromkeys(["POLYLORA_BUILD", "POLYLORA_STRICT", "POLYLORA_TOKEN"], "1")
    for service in "POLYLORA", "POLYLORA_EPP", "POLYLORA_CONTROLLER":
        environment |= {
            f"{service}_SERVICE_HOST": "10.0.0.11",
            f"{service}_SERVICE_PORT": "50051",
            f"{service}_SERVICE_PORT_GRPC": "50051",
            f"{service}_PORT": "tcp://10.0.0.11:50051",
            f"{service}_PORT_50051_TCP": "tcp://10.0.0.11:50051",
            f"{service}_PORT_50051_TCP_PROTO": "tcp",
            f"{service}_PORT_50051_TCP_PORT": "50051",
            f"{service}_PORT_50051_TCP_ADDR": "10.0.0.11",
        }

    assert warnings_of(environment) == []


def test_generate_puts_up_with_a_workers_variables():
    flags = re.findall(r"^  --([\w-]+)", run_program("serve", "--help").stdout, re.MULTILINE)
    environment = {"POLYLORA_" + flag.upper().replace("-", "_"): "" for flag in flags}

    assert warnings_of(environment | {"POLYLORA_DEVISE": "cpu"}, "generate") == [
        "POLYLORA_DEVISE is ignored; did you mean POLYLORA_DEVICE?"
    ]
    assert warnings_of(environment) == []


def test_max_model_len_ends_answers_and_refuses_prompts(golden):
    row = golden[""]
    length = len(row.tokens) + 3

    with start_fixture("llama", HTTP, f"--max-model-len={length}", adapters=[]) as worker:
        [answer] = generate(worker, prompt(row.tokens, ignore_eos=True))
        assert (answer.tokens, answer.last.finish) == (row.greedy[:3], Finish.FINISH_LENGTH)
        assert worker.info().max_context == length
        assert json.loads(fetch(worker, "/tokenize", {"prompt": "a"})[1])["max_model_len"] == length

        with refused(Code.OUT_OF_RANGE, str(length)):
            generate(worker, prompt([5] * length))


# The numbers are those of vLLM's help.
@pytest.mark.parametrize(
    ("text", "tokens"),
    [("257", 257), ("1k", 1000), ("1K", 1024), ("25.6k", 25600), ("1m", 10**6), ("2M", 2**21)],
)
def test_a_length_is_spelt_as_in_vllm_and_cannot_exceed_the_models(text, tokens):
    result = run_program("generate", MODEL, "--max-model-len", text, "x")

    assert f"a context of {tokens} tokens is more than the model's own" in result.stderr


@pytest.mark.parametrize("text", ["auto", "-1", "0.256k"])
def test_the_models_own_length(text):
    with start_fixture("llama", "--max-model-len", text, adapters=[]) as worker:
        assert worker.info().max_context == 256


@pytest.mark.parametrize("text", ["0", "-2", "1.5", "1.5K", "4kb", "k", "1e2", "nan", "9" * 30, ""])
def test_what_is_no_length(text):
    assert "is not a length" in run_program("serve", f"--max-model-len={text}").stderr


@pytest.mark.parametrize(
    "saved", [None, TEMPLATE + "\n", "\ufeff" + TEMPLATE.replace("\n", "\r\n") + "\r\n"]
)
def test_a_chat_template_is_a_file_or_the_text_and_an_adapters_own_wins(tmp_path, saved):
    copy_fixture("llama/adapters/a", tmp_path / "own")
    (tmp_path / "own/chat_template.jinja").write_text("{{ messages[0].content }}!")
    file = tmp_path / "template.jinja"
    file.write_bytes((saved or "").encode())
    flags = f"--chat-template={file if saved else TEMPLATE}", f"--adapter=own={tmp_path / 'own'}"

    with start_fixture("llama", *flags, adapters="b") as worker:
        texts = [render(worker, HELLO, adapter).text for adapter in ("", "b", "own")]
        assert texts == [RENDERED, RENDERED, "hello!"]
        assert "warning" not in worker.log


def test_generate_takes_a_chat_template_in_place_of_the_models(tmp_path):
    copy_fixture("llama/model", tmp_path / "model")
    (tmp_path / "model/chat_template.jinja").write_text("{{ raise_exception('the old one') }}")
    flags = f"--model={tmp_path / 'model'}", "--max-tokens=5", "--chat", "hello"

    assert "the old one" in run_program("generate", *flags).stderr
    assert run_program("generate", *flags, "--chat-template", TEMPLATE).returncode == 0


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("${HOME}.jinja", None, "No such file"),
        ("empty.jinja", b"", "no Jinja"),
        ("notes.txt", b"Be brief.", "no Jinja"),
        ("latin.jinja", TEMPLATE.encode("latin-1"), "UTF-8"),
        ("wide.jinja", TEMPLATE.encode("utf-16"), "UTF-8"),
        ("chat_template.json", json.dumps({"chat_template": TEMPLATE}).encode(), "JSON"),
    ],
)
def test_a_file_that_is_no_template_is_refused(tmp_path, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    result = run_program("generate", MODEL, f"--chat-template={tmp_path / name}", "x")

    assert result.returncode == 1
    assert re.search(f"--chat-template: .*{re.escape(name)}: .*{words}", result.stderr)


def test_a_broken_template_shows_at_start_up():
    with start_fixture("llama", "--chat-template=\n{% if %}", adapters=[]) as worker:
        assert re.search("warning --chat-template fails.*line 2", worker.log)
