"""The example controller with real workers. The tokens must be those of an undisturbed run."""

import json
import random
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from local_worker import BUILD, ROOT, LocalWorker
from support.calls import generate, prompt, wait_until
from support.files import copy_fixture, edit_json
from support.golden import FIXTURES

ADAPTERS = [f"--adapter={name}={FIXTURES / 'llama/adapters' / name}" for name in "ab"]
LENGTH = 1500 if BUILD.name == "build" else 500  # Some seconds' work, also under sanitizers.
JOBS = [
    {
        "tokens": random.Random(number).choices(range(300), k=5 + 70 * number),
        "adapter": ["a", "b", ""][number % 3],
        "sampling": {"temperature": 1, "top_p": 0.95, "seed": number},
        "max_tokens": LENGTH,
        "ignore_eos": number > 0,
    }
    for number in range(6)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = copy_fixture("llama/model", tmp_path_factory.mktemp("mesh") / "model")
    edit_json(folder / "config.json", max_position_embeddings=4096)
    return folder


@pytest.fixture(scope="module")
def undisturbed(model):
    with LocalWorker(model, *ADAPTERS, "--kv-tokens=32768") as worker:
        return [answer.tokens for answer in generate(worker, *(prompt(**job) for job in JOBS))]


class Scene:
    def __init__(self, model, folder, stack):
        self.model, self.folder, self.stack = model, folder, stack
        self.address = "127.0.0.1:0"
        (folder / "jobs").write_text("".join(f"{json.dumps(job)}\n" for job in JOBS))
        (folder / "journal").touch()

    def start_controller(self):
        command = [sys.executable, ROOT / "deploy/controller/controller.py", "jobs", "journal"]
        command += ["--listen", self.address, "--workers=2", "--patience=2"]
        self.controller = subprocess.Popen(
            command, cwd=self.folder, stderr=subprocess.PIPE, text=True
        )
        self.stack.enter_context(self.controller)
        self.stack.callback(self.controller.kill)

        port = next(
            found[1] for line in self.controller.stderr if (found := re.search(r"port (\d+)", line))
        )
        self.address = f"127.0.0.1:{port}"

    def start_worker(self, name, threads=1):
        flags = f"--controller={self.address}", f"--worker-id={name}", f"--threads={threads}"
        worker = LocalWorker(
            self.model, *ADAPTERS, *flags, "--kv-tokens=32768", "--drain-timeout=0.05"
        )
        self.stack.callback(worker.process.wait)
        self.stack.callback(worker.process.kill)
        return worker

    def entries(self):
        return [json.loads(line) for line in (self.folder / "journal").read_text().split("\n")[:-1]]

    def wait_for_tokens(self, *names):
        wait_until(
            lambda: all(
                sum(entry["worker"] == name for entry in self.entries()) > 30 for name in names
            )
        )

    def check(self, undisturbed):
        """Gives, for each job, the workers that it ran on."""
        assert self.controller.wait(300) == 0
        by_job = [
            [entry for entry in self.entries() if entry["job"] == job] for job in range(len(JOBS))
        ]

        assert [[entry["token"] for entry in entries] for entries in by_job] == undisturbed
        return [{entry["worker"] for entry in entries} for entries in by_job]


@pytest.fixture
def scene(model, undisturbed, tmp_path):
    """Two workers in mid-generation."""
    with ExitStack() as stack:
        scene = Scene(model, tmp_path, stack)
        scene.start_controller()
        scene.first, scene.second = scene.start_worker("first"), scene.start_worker("second", 2)
        scene.wait_for_tokens("first", "second")
        yield scene


def test_a_killed_worker(scene, undisturbed):
    scene.first.process.kill()

    assert {"first", "second"} in scene.check(undisturbed)
    wait_until(lambda: scene.second.info().live_sequences == 0)
    scene.second.stop()


def test_a_frozen_worker_whose_late_answer_is_void(scene, undisturbed):
    scene.first.process.send_signal(signal.SIGSTOP)
    assert any("lost first" in line for line in scene.controller.stderr)

    def has_moved():
        pairs = {(entry["job"], entry["worker"]) for entry in scene.entries()}
        return any((job, "first") in pairs and (job, "second") in pairs for job in range(len(JOBS)))

    wait_until(has_moved)
    scene.first.process.send_signal(signal.SIGCONT)
    scene.check(undisturbed)
    scene.first.stop()


def test_a_restarted_controller(scene, undisturbed):
    scene.controller.kill()
    scene.controller.wait()
    assert len(scene.entries()) < sum(map(len, undisturbed))
    with (scene.folder / "journal").open("a") as journal:
        journal.write('{"job": 1, "tok')

    scene.start_controller()
    scene.check(undisturbed)
    wait_until(lambda: scene.first.info().live_sequences + scene.second.info().live_sequences == 0)


def test_a_rolling_restart(scene, undisturbed):
    for old, name in (scene.first, "third"), (scene.second, "fourth"):
        scene.start_worker(name)
        old.process.terminate()
    assert [old.process.wait(60) for old in (scene.first, scene.second)] == [0, 0]

    assert any(
        names & {"first", "second"} and names & {"third", "fourth"}
        for names in scene.check(undisturbed)
    )
