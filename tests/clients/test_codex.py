"""Codex CLI runs a tool loop, with a scripted model behind its provider's base URL.

Codex cannot send the fields that script the model, so a relay adds them. The relay is also Codex's
proxy for every other host, and lets nothing through to those.
"""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from local_worker import LocalWorker
from support.files import copy_fixture, edit_json
from support.scripts import PLAIN, TEMPLATES, scripted
from support.web import HTTP, fetch

codex_cli_bin = pytest.importorskip("codex_cli_bin", reason="Codex CLI is not installed")

# Beside the provider, this only turns off what would contact OpenAI or GitHub.
CONFIG = """
model_provider = "polylora"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, apps = false }}

[model_providers.polylora]
name = "polylora"
base_url = "{url}/v1"
env_key = "POLYLORA_TOKEN"
"""
COMMAND = "echo $((6 * 7))"

# A model with one of OpenAI's names gets other tools, and calls the shell from JavaScript.
PROGRAM = f"text((await tools.exec_command({json.dumps({'cmd': COMMAND})})).output)"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Codex's prompt is long, and a sliding window makes it quick."""
    model = copy_fixture("llama/model", tmp_path_factory.mktemp("long") / "model")
    family = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    edit_json(model / "config.json", **family, sliding_window=32, max_position_embeddings=2**18)
    (model / "chat_template.jinja").write_text(PLAIN)

    with LocalWorker(model, HTTP, f"--kv-tokens={2**18}") as worker:
        yield worker


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.path != "/v1/responses":
            return self.do_CONNECT()

        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = self.server.scripts[min(len(self.server.bodies), len(self.server.scripts) - 1)]
        self.server.bodies.append(body)
        status, text = fetch(self.server.worker, self.path, body | script)

        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_CONNECT(self):
        self.server.strays.append(self.path)
        self.send_error(403)

    do_GET = do_CONNECT


@contextmanager
def relay_to(worker, *answers):
    """The model says each of the answers in one turn."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.worker, server.bodies, server.strays = worker, [], []
        server.scripts = [scripted(worker, TEMPLATES["hermes"], answer) for answer in answers]
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_codex(relay, folder, *flags):
    """The items that Codex reports as completed."""
    url = f"http://127.0.0.1:{relay.server_port}"
    for name in "codex", "project":
        (folder / name).mkdir()
    (folder / "codex/config.toml").write_text(CONFIG.format(url=url))

    environment = {"PATH": os.defpath, "HOME": folder, "CODEX_HOME": folder / "codex"}
    environment |= dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], url)
    environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "POLYLORA_TOKEN": "-"}
    result = subprocess.run(
        [codex_cli_bin.bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", *flags],
        input="What is six times seven?",
        cwd=folder / "project",
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert (result.returncode, relay.strays) == (0, []), result.stdout + result.stderr
    events = [json.loads(line) for line in result.stdout.splitlines()]
    return {e["item"]["type"]: e["item"] for e in events if e["type"] == "item.completed"}


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize(
    ("flags", "first_answer"),
    [
        (["--model=pirate"], call("exec_command", cmd=COMMAND)),
        ([], call("functions__exec", input=PROGRAM)),
    ],
    ids=["an adapter's name", "the default model's name"],
)
def test_a_tool_loop(served, tmp_path, flags, first_answer):
    with relay_to(served, first_answer, "It is 42.") as relay:
        items = run_codex(relay, tmp_path, *flags)

    _, second = relay.bodies
    assert items["command_execution"]["aggregated_output"] == "42\n"
    assert "42" in json.dumps(second["input"][-1]["output"])
    assert items["agent_message"]["text"] == "It is 42."
