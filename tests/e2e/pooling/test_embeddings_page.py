"""Runs the examples of docs/embeddings.md, with the fixtures in place of its models."""

import json
import re

import pytest

from local_worker import ROOT
from support.heads import HEADS
from support.pooling import post, start_heads

pytestmark = pytest.mark.unsanitized

PAGE = (ROOT / "docs/embeddings.md").read_text()
ADAPTERS = {"guard": "named-labels", "ranker": "one-label"}


def test_the_examples_run(monkeypatch, capsys):
    [model] = re.findall(r"serve --model (\S+)", PAGE)
    programs = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    requests = re.findall(r"^curl http://127.0.0.1:8000(\S+) -d '(.*)'$", PAGE, re.MULTILINE)
    flags = [f"--adapter={name}={HEADS}/causal/adapters/{path}" for name, path in ADAPTERS.items()]
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with start_heads("causal", f"--served-model-name={model}", *flags, adapters=[]) as worker:
        for program in programs:
            local = program.replace("http://127.0.0.1:8000", worker.url)
            exec(local.replace("127.0.0.1:50051", worker.address), {})
        replies = [post(worker, path, **json.loads(body)) for path, body in requests]

    assert [reply["model"] for reply in replies] == list(ADAPTERS)
    assert len(capsys.readouterr().out.splitlines()) == len(programs) == 2
