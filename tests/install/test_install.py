"""What users install, from a clone of the last commit. The clone is gone before anything runs."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from local_worker import DEMO_MODEL, ROOT, LocalWorker
from polylora import pb
from support.golden import FIXTURES, check_batch, golden_rows, relative_error, start_fixture

PIP = [sys.executable, "-m", "pip"]
OUTSIDE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **options):
    result = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    clone = folder / "clone"
    run("git", "clone", ROOT, clone)

    run("dpkg-deb", "--extract", run(clone / "dev", "package").strip(), folder / "package")
    run(
        "meson",
        "setup",
        "build",
        f"--prefix={folder / 'prefix'}",
        "-Dtests=false",
        "-Dcuda=disabled",
        *(["--werror"] if os.environ.get("POLYLORA_STRICT") else []),  # As `./dev` builds.
        cwd=clone,
    )
    run("meson", "install", "-C", "build", cwd=clone)
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder / "python", clone / "deploy/client")

    shutil.rmtree(clone)
    return folder


@pytest.fixture(params=["package/usr", "prefix"])
def prefix(installed, request):
    return installed / request.param


def test_the_program_serves_a_mixed_batch(prefix):
    rows = golden_rows("llama")

    with start_fixture("llama", adapters="ab", program=[prefix / "bin/polylora"]) as worker:
        check_batch(worker, [rows["a"], rows["b"], rows[""]], 1e-4)
    run("protoc", f"-I{prefix / 'include'}", "-o", os.devnull, "polylora/v1/worker.proto")


def test_the_package_fetches_a_real_model_and_serves_it(installed, tmp_path):
    program = [installed / "package/usr/bin/polylora"]
    bare = {"HF_HUB_CACHE": str(tmp_path), "PATH": ""}

    with LocalWorker(DEMO_MODEL, "--kv-tokens=256", program=program, environment=bare) as worker:
        question = pb.Prompt(text="The capital of France is", max_tokens=4)
        assert "Paris" in "".join(piece.text for piece in worker.client.generate(question))
        assert "downloading" in worker.log


def test_the_package_has_grammars_and_a_build_without_xgrammar_refuses_only_them(
    installed, tmp_path
):
    (tmp_path / "grammar").write_text('root ::= "yes"')
    generate = ["generate", f"--model={FIXTURES}/llama/model"]
    with_grammar = [*generate, f"--grammar={tmp_path / 'grammar'}", "Hi"]

    assert run(installed / "package/usr/bin/polylora", *with_grammar) == "yes\n"
    assert (
        "Apache" in (installed / "package/usr/share/doc/polylora/xgrammar-licenses.txt").read_text()
    )

    without = installed / "prefix/bin/polylora"
    assert run(without, *generate, "--regex=yes", "Hi") == "yes\n"
    refusal = subprocess.run([without, *with_grammar], capture_output=True, text=True).stderr
    assert "'--grammar': it needs XGrammar" in refusal


def test_a_c_program_built_with_pkg_config_does_too(installed, prefix, tmp_path):
    [description] = prefix.rglob("polylora.pc")
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(description.parent),
        "PKG_CONFIG_SYSROOT_DIR": str(prefix.parent) if prefix.name == "usr" else "",
        "LD_LIBRARY_PATH": str(description.parent.parent),
    }
    flags = run("pkg-config", "--cflags", "--libs", "polylora", env=environment).split()
    run(
        "cc",
        "-Wall",
        "-Werror",
        Path(__file__).with_name("host.c"),
        *flags,
        "-o",
        tmp_path / "host",
    )

    rows = golden_rows("llama")
    files = FIXTURES / "llama/model", FIXTURES / "llama/adapters/a"
    for index, row in enumerate([rows["a"], rows[""]]):
        chosen = run(tmp_path / "host", *files, *row.tokens, env=environment).split()
        assert int(chosen[index]) == row.greedy[0]


class Environment:
    """A new virtual environment, with the given packages."""

    def __init__(self, folder, *requirements):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.python = folder / "bin/python"
        self.install(*requirements)

    def pip(self, *arguments):
        return run(*PIP, "--python", self.python, *arguments, env=OUTSIDE)

    def install(self, *requirements):
        self.pip("install", "--no-compile", "--only-binary=:all:", *requirements)

    def versions(self):
        return set(self.pip("freeze").splitlines())


def oldest_requirements():
    project = tomllib.loads((ROOT / "deploy/client/pyproject.toml").read_text())["project"]
    floors = dict(each.split(">=") for each in project["dependencies"] if ";" not in each)

    if sys.version_info >= (3, 13):
        floors["numpy"] = "2.1.0"  # Its first for that Python.
    return [f"{name}=={version}" for name, version in floors.items()]


@pytest.mark.parametrize(
    "present",
    [oldest_requirements(), ["grpcio-tools==1.78.0", "grpcio==1.78.0"], ["grpcio", "protobuf"]],
    ids=["oldest", "grpcio-tools", "newest"],
)
def test_the_python_client_works_with_what_is_there_and_changes_none_of_it(
    installed, tmp_path, present
):
    environment = Environment(tmp_path, *present)
    before = environment.versions()
    environment.install(*(installed / "python").glob("*.whl"))
    assert before < environment.versions()
    environment.pip("check")

    row = golden_rows("llama")["a"]
    with (
        start_fixture("llama", adapters=[]) as leaving,
        start_fixture("llama", adapters="a") as ready,
    ):
        leaving.step([pb.Row(tokens=[5])])
        leaving.process.terminate()
        leaving.wait_for_log("draining")

        script = [environment.python, "-Werror", Path(__file__).with_name("use_client.py")]
        found = json.loads(run(*script, leaving.address, ready.address, *row.tokens, env=OUTSIDE))

    assert found["stepped"] == row.greedy[0]
    assert found["generated"] == row.greedy[:3]
    assert relative_error(np.array(found["logits"]), row.logits[-1]) < 1e-4

    package = Path(found["folder"])
    assert package.is_relative_to(tmp_path)
    assert (package / "py.typed").exists()
    assert (package / "v1/worker_pb2.pyi").exists()
