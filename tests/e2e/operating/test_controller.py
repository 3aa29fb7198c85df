"""The example controller when things go wrong around it: a message, and never a wrong answer."""

import importlib
import json
import re
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from local_worker import ROOT, LocalWorker
from support.calls import generate, load, prompt, wait_until
from support.golden import FIXTURES

MODEL = FIXTURES / "llama/model"
ADAPTERS = FIXTURES / "llama/adapters"
JOBS = [
    {
        "tokens": [5 + number, 40, 41 + number],
        "sampling": {"temperature": 1, "seed": number},
        "max_tokens": 12,
        "ignore_eos": True,
    }
    for number in range(3)
]


@pytest.fixture(scope="module")
def reference():
    flags = [f"--adapter={name}={ADAPTERS / name}" for name in "ab"]
    with LocalWorker(MODEL, *flags) as worker:
        yield lambda jobs: [
            answer.tokens for answer in generate(worker, *(prompt(**job) for job in jobs))
        ]


class Scene:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.journal, self.log = folder / "journal", ""
        self.address = "127.0.0.1:0"

    def write_jobs(self, jobs):
        (self.folder / "jobs").write_text("".join(f"{json.dumps(job)}\n" for job in jobs))

    def start(self, *flags, file_size=resource.RLIM_INFINITY):
        command = [
            sys.executable,
            "-B",
            ROOT / "deploy/controller/controller.py",
            "jobs",
            "journal",
        ]
        self.controller = subprocess.Popen(
            [*command, "--listen", self.address, *flags],
            cwd=self.folder,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.stack.enter_context(self.controller)
        self.stack.callback(self.controller.kill)
        resource.prlimit(self.controller.pid, resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        resource.prlimit(self.controller.pid, resource.RLIMIT_CPU, (60, 60))
        resource.prlimit(self.controller.pid, resource.RLIMIT_FSIZE, (file_size, file_size))
        self.log = ""

    def wait_for_log(self, pattern):
        while not (found := re.search(pattern, self.log)):
            line = self.controller.stderr.readline()
            assert line, self.log
            self.log += line
        return found

    def start_worker(self, *flags):
        self.address = "127.0.0.1:" + self.wait_for_log(r"port (\d+)")[1]
        return self.stack.enter_context(LocalWorker(MODEL, f"--controller={self.address}", *flags))

    def finish(self):
        code = self.controller.wait(60)
        self.log += self.controller.stderr.read()
        assert "Traceback" not in self.log
        return code

    def refusal(self):
        """The message of a start that fails and leaves the journal alone."""
        before = self.journal.read_bytes()
        self.start()
        assert (self.finish(), self.journal.read_bytes()) == (1, before)
        return self.log

    def entries(self):
        return [json.loads(line) for line in self.journal.read_text().split("\n")[:-1]]

    def answers(self, count):
        entries = self.entries()
        return [[each["token"] for each in entries if each["job"] == job] for job in range(count)]


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as stack:
        scene = Scene(tmp_path, stack)
        scene.journal.touch()
        scene.write_jobs(JOBS)
        yield scene


@pytest.fixture
def modules(monkeypatch):
    """For the many bad files, which would take a process each."""
    monkeypatch.syspath_prepend(ROOT / "deploy/controller")
    return importlib.import_module("jobs"), importlib.import_module("journal")


def test_a_full_disk_and_then_edited_jobs(scene, reference):
    scene.start(file_size=1000)
    scene.start_worker()
    assert scene.finish() == 1
    assert "cannot write to journal: File too large" in scene.log
    assert all(0 < len(answer) < 12 for answer in scene.answers(3))

    scene.write_jobs([JOBS[0] | {"tokens": [9]}, *JOBS[1:]])
    assert "job 0, on line 1 of the jobs, has changed" in scene.refusal()

    # Another layout is no edit, and neither is a job at the end.
    jobs = [dict(reversed(job.items())) for job in JOBS] + [JOBS[0] | {"tokens": [9]}]
    scene.write_jobs(jobs)
    scene.start()
    assert scene.finish() == 0
    assert scene.answers(4) == reference(jobs)


def test_a_released_journal_opens_whole(scene, reference):
    scene.start()
    scene.start_worker()
    assert scene.finish() == 0

    # The first release wrote these fields, in this order. One job has failed, and one is done.
    names = "job", "token", "last", "worker", "identity"
    entries = [{name: entry[name] for name in names} for entry in scene.entries()]
    kept = [each for each in entries if each["job"] == 0]
    kept += [each for each in entries if each["job"] == 1][:5]
    kept.append({"job": 3, "error": "token 9999 is outside the vocabulary", "last": True})
    old = "".join(f"{json.dumps(entry)}\n" for entry in kept)
    scene.journal.write_text(old + '{"job": 1, "tok')

    scene.write_jobs([*JOBS, {"tokens": [9999]}])
    scene.start()
    assert scene.finish() == 0
    assert scene.journal.read_text().startswith(old)
    assert scene.answers(3) == reference(JOBS)
    assert "does not say what 2 of its jobs asked for" in scene.log
    assert "1 of them failed" in scene.log


def test_every_edit_of_a_begun_job_shows(scene, modules):
    jobs, journal = modules

    def reopen():
        return journal.Journal(scene.journal, jobs.read_jobs(scene.folder / "jobs"))

    first = reopen()
    for job in first.jobs[:2]:
        first.add(job, token=7, last=False, worker="w", identity="i")
    with pytest.raises(jobs.Fault, match="another controller"):
        reopen()
    first.file.close()

    edits = [{"adapter": "a"}, {"max_tokens": 13}, {"ignore_eos": False}, {"sampling": {"seed": 1}}]
    cases = [([JOBS[0], JOBS[1] | edit], "job 1, on line 2") for edit in edits]
    cases += [(JOBS[1:], "job 0, on line 1"), (JOBS[:1], "there are only 1")]
    for edited, words in cases:
        scene.write_jobs(edited)
        with pytest.raises(jobs.Fault, match=words):
            reopen()

    scene.write_jobs([*JOBS[:2], {"tokens": [1]}])
    for damage in b"{}\n", b"\0\0\n", b'{"job": 0, "token": "7", "last": false}\n', b"notes":
        scene.journal.write_bytes(damage)
        with pytest.raises(jobs.Fault, match="journal, line 1: this is not"):
            reopen()
        assert scene.journal.read_bytes() == damage


def test_a_bad_line_is_named(scene, modules, caplog):
    jobs, _ = modules
    path = scene.folder / "jobs"
    cases = {
        b'{"tokens": [1, 2': "not JSON",
        b"[1]": "JSON object",
        b"[" * 100000: "too deeply",
        b'{"tokens": [1], "adapter": "\xe9"}': "not UTF-8",
        b'{"prompt": "Hello"}': "'tokens'",
        b'{"tokens": []}': "'tokens'",
        b'{"tokens": [-1]}': "'tokens'",
        b'{"tokens": [1.5, NaN]}': "'tokens'",
        b'{"tokens": [1], "adapter": 3}': "'adapter'",
        b'{"tokens": [1], "max_tokens": 0}': "'max_tokens'",
        b'{"tokens": [1], "max_tokens": "8"}': "'max_tokens'",
        b'{"tokens": [1], "ignore_eos": "false"}': "'ignore_eos'",
        b'{"tokens": [1], "sampling": {"heat": 1}}': "'sampling'.*heat",
        b'{"tokens": [1], "sampling": [1]}': "'sampling'",
    }
    for line, words in cases.items():
        path.write_bytes(b'{"tokens": [1]}\n\n' + line)
        with pytest.raises(jobs.Fault, match=f"jobs, line 3: .*{words}"):
            jobs.read_jobs(path)
    assert "jobs, line 3: 'sampling'" in scene.refusal()

    path.write_text('\ufeff{"tokens": [1], "adapter": null, "max_token": "\u2028"}\r\n', "utf-8")
    assert [(job.prompt, job.adapter) for job in jobs.read_jobs(path)] == [([1], "")]
    assert "no field 'max_token'" in caplog.text


def test_jobs_say_why_they_wait_for_an_adapter(scene, reference):
    adapters = scene.folder / "adapters"
    shutil.copytree(ADAPTERS / "a", adapters / "a")
    jobs = [JOBS[0], JOBS[1] | {"adapter": "a"}]
    scene.write_jobs(jobs)

    scene.start("--patience=2")
    worker = scene.start_worker(f"--adapter-dir={adapters}")
    scene.wait_for_log("1 of the jobs, which wait: the adapter 'a' is not loaded")
    wait_until(lambda: len(scene.answers(1)[0]) == 12)

    load(worker, "a", path=str(adapters / "a"))
    assert scene.finish() == 0
    assert scene.answers(2) == reference(jobs)


def test_an_adapter_that_no_worker_can_read_again(scene, reference):
    """The names are not their paths, so they stay loaded when the files go."""
    for name in "ab":
        shutil.copytree(ADAPTERS / name, scene.folder / "runs" / name)
    flags = [f"--adapter-dir={scene.folder}"]
    with LocalWorker(MODEL, *flags) as sizer:
        size = max(load(sizer, name, path=f"runs/{name}").size_bytes for name in "ab")
    flags.append(f"--adapter-memory={(size + 99) / 2**20}")
    jobs = [JOBS[0] | {"adapter": "a"}]
    scene.write_jobs(jobs)

    # Each has evicted a. The controller is stopped so that no job starts before a's files are gone.
    scene.start("--workers=2", "--patience=2")
    workers = [scene.start_worker(*flags) for _ in range(2)]
    scene.controller.kill()
    scene.controller.wait()
    for worker in workers:
        for name in "ab":
            load(worker, name, path=f"runs/{name}")
    (scene.folder / "runs/a").rename(scene.folder / "away")

    scene.start("--workers=2", "--patience=2")
    scene.wait_for_log("which wait: a row of the adapter 'a' was refused: .* cannot read it again")
    for worker in workers:
        worker.wait_for_log("cannot be read again")
    assert scene.entries() == []

    (scene.folder / "away").rename(scene.folder / "runs/a")
    assert scene.finish() == 0
    assert scene.answers(1) == reference(jobs)
