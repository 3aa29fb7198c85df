"""The command line."""

import os
from pathlib import Path

import pytest

from local_worker import PROGRAM
from polylora import pb
from support.calls import generate, run_program
from support.certificates import make_certificate
from support.golden import FIXTURES, start_fixture

MODEL = f"--model={FIXTURES}/llama/model"
SERVE = ["serve", MODEL, "--grpc=127.0.0.1:0"]
ADAPTER = f"{FIXTURES}/llama/adapters/a"


def test_generate_gives_each_prompt_its_adapter(worker):
    flags = [f"--adapter=a={ADAPTER}", "--max-tokens=9", "--temperature", "0.7", "--seed=5"]
    prompts = ["the fox", "--use", "a", "the fox", "--use=", "--", "-dog"]
    result = run_program("generate", MODEL, *flags, *prompts)

    settings = {"max_tokens": 9, "sampling": {"temperature": 0.7, "seed": 5}}
    base, adapted, dog = generate(
        worker,
        pb.Prompt(text="the fox", **settings),
        pb.Prompt(text="the fox", adapter="a", **settings),
        pb.Prompt(text="-dog", **settings),
    )
    expected = (
        f"[0: base model]\n{base.text}\n\n[1: a]\n{adapted.text}\n\n[2: base model]\n{dog.text}\n"
    )
    assert base.text != adapted.text
    assert result.returncode == 0
    assert result.stdout == expected.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.parametrize(
    ("command", "word"),
    [([], "serve"), (["serve"], "--adapter-dir"), (["generate"], "--use"), (["inspect"], "--json")],
)
def test_help(command, word):
    result = run_program(*command, "--help")

    assert result.returncode == 0
    assert word in result.stdout
    assert max(len(line) for line in result.stdout.splitlines()) <= 100


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["frobnicate"], "unknown command"),
        (["serve"], "--model is required"),
        (["serve", "--model"], "--model takes"),
        ([*SERVE, "--frob=1"], "unknown flag --frob"),
        ([*SERVE, "stray"], "unexpected argument 'stray'"),
        ([*SERVE, "--kv-token=1"], "unknown flag --kv-token; did you mean --kv-tokens?"),
        ([*SERVE, "--max_model_len=9"], "did you mean --max-model-len?"),
        ([*SERVE, "-htpp"], "did you mean --http?"),
        ([*SERVE, "--" + "x" * 5000], "unknown flag --xxx"),
        (["generate", MODEL, "--temprature=1", "x"], "did you mean --temperature?"),
        ([*SERVE, "--threads=0"], "--threads: it must be at least 1"),
        ([*SERVE, "--threads=-1"], "not a whole number"),
        ([*SERVE, "--threads=9999"], "limit of 1024"),
        ([*SERVE, "--kv-tokens=4k"], "not a whole number"),
        ([*SERVE, "--kv-tokens=1000000000"], "lower --kv-tokens"),
        ([*SERVE, "--kv-dtype=f8"], "f8"),
        ([*SERVE, "--quantize=int4"], "'int4'; use none or int8"),
        ([*SERVE, "--quantize-activations=fp8"], "'fp8'; use none or int8"),
        ([*SERVE, "--speculate=maybe"], "--speculate"),
        ([*SERVE, "--device=cpu:sse"], "'cpu:sse' is not available"),
        ([*SERVE, "--device=tpu"], "unknown device"),
        ([*SERVE, "--device=cuda"], "CUDA"),
        ([*SERVE, "--grpc=50051"], "HOST:PORT"),
        ([*SERVE, "--advertise=fd00::1"], "HOST:PORT"),
        ([*SERVE, "--controller=http://localhost:1"], "HOST:PORT"),
        # Loopback in a spelling that the guard does not trust, so the test never listens beyond it.
        ([*SERVE, "--grpc=[::ffff:127.0.0.1]:0"], "--insecure"),
        ([*SERVE, "--adapter=path-only"], "NAME"),
        ([*SERVE, "--adapter=a=/no/such/adapter"], "/no/such/adapter"),
        ([*SERVE, "--adapter=a=one", "--adapter=a=two"], "taken"),
        ([*SERVE, "--adapter-alpha=a=1"], "no --adapter has that name"),
        ([*SERVE, "--adapter-dir=/no/such/folder"], "no such folder"),
        (["generate", "--model=/no/such/model", "x"], "no such folder"),
        (["generate", f"--model={ADAPTER}", "x"], "this is an adapter"),
        (["generate", MODEL], "no prompt"),
        (["generate", MODEL, "x", "--use=a"], "must come before"),
        (["generate", MODEL, "--use=a", "x"], "no adapter named 'a'"),
    ],
)
def test_mistakes_are_named(arguments, words):
    result = run_program(*arguments)

    assert result.returncode == 1
    assert words in result.stderr
    assert result.stdout == ""


def test_threads_beyond_the_affinity_mask_are_not_started():
    pinned = ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), PROGRAM]

    with start_fixture("llama", "--threads=64", adapters=[], program=pinned) as worker:
        assert "warning using 1 of the 64 threads asked for" in worker.log
        assert len(list(Path(f"/proc/{worker.process.pid}/task").iterdir())) < 64


def test_flags_come_from_the_environment_unless_they_are_given():
    folder = FIXTURES / "llama/adapters"
    environment = {
        "POLYLORA_ADAPTER": f"a={folder / 'a'},b={folder / 'b'}",
        "POLYLORA_KV_TOKENS": "not read",
        "POLYLORA_MAX_STEP_ROWS": "7",
        "POLYLORA_ADVERTISE": "fd00::1:99",
        "POLYLORA_INSECURE": "false",
        "POLYLORA_WORKER_ID": "",
    }

    with start_fixture("llama", adapters=[], environment=environment) as worker:
        assert list(worker.handles()) == ["", "a", "b"]
        assert (worker.info().max_step_rows, worker.info().address) == (7, "[fd00::1]:99")

    for name in "POLYLORA_THREADS", "POLYLORA_INSECURE":
        result = run_program("serve", "--model=none", env={name: "many"})
        assert f"{name}: 'many'" in result.stderr


def test_secrets_as_windows_saves_them(tmp_path):
    own = make_certificate(tmp_path, "worker", make_certificate(tmp_path, "authority"))
    (tmp_path / "token").write_text("abc\n")
    flags = []

    for flag, path in [
        ("token-file", tmp_path / "token"),
        ("tls-cert", own.certificate),
        ("tls-key", own.key),
        ("tls-client-ca", own.authority),
    ]:
        (tmp_path / flag).write_text(path.read_text(), "utf-8-sig", newline="\r\n")
        flags.append(f"--{flag}={tmp_path / flag}")

    with start_fixture("llama", *flags, adapters="a", token="abc", tls=own) as worker:
        assert worker.info().adapters[0].name == "a"
