"""What users install, from a clone of the last commit. The clone is gone before anything runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from local_worker import ROOT
from support.golden import FIXTURES, check_batch, golden_rows, start_fixture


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
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        folder / "python",
        clone / "deploy/client",
    )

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


def test_the_python_client(installed):
    with start_fixture("llama", adapters=[]) as worker:
        script = (
            "from polylora import Client, pb, __file__ as path\n"
            f"step = Client('{worker.address}').step([pb.Row(tokens=[5])], logits=True)\n"
            "print(path, step.logits.shape)"
        )
        output = run(sys.executable, "-c", script, env={"PYTHONPATH": str(installed / "python")})

    assert output == f"{installed}/python/polylora/__init__.py (1, 331)\n"
    assert (installed / "python/polylora/py.typed").exists()
    assert (installed / "python/polylora/v1/worker_pb2.pyi").exists()
