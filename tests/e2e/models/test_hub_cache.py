"""The Hugging Face cache. huggingface_hub itself says where it is, and writes its shared blobs."""

import hashlib
import os
import pwd
import runpy
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from support.calls import Code, assert_refusal, inspect, load, refused
from support.files import ADAPTER_WEIGHTS
from support.golden import FIXTURES, start_fixture

NAME = "some-one/tiny"
COMMIT = "0123456789abcdef" * 2 + "01234567"
VARIABLES = "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HOME XDG_CACHE_HOME TRANSFORMERS_CACHE"


def download(cache, name, fixture):
    """Lays a fixture out as a download does, with its weights in the shared store."""
    repository = cache / f"models--{name.replace('/', '--')}"
    snapshot = repository / "snapshots" / COMMIT
    for folder in snapshot, repository / "blobs", repository / "refs":
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)

    for file in (FIXTURES / fixture).iterdir():
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = shutil.copyfile(file, repository / "blobs" / digest[:40])
        (snapshot / file.name).symlink_to(os.path.relpath(blob, snapshot))
        if file.suffix == ".safetensors":
            assert publish_blob_to_shared_store(
                blob_path=blob, xet_hash=digest, cache_dir=cache, expected_size=file.stat().st_size
            )
    return snapshot


def relink(link, target):
    link.unlink()
    link.symlink_to(target)


@pytest.fixture
def home(tmp_path, monkeypatch):
    for variable in VARIABLES.split():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def repository(home):
    return download(home / ".cache/huggingface/hub", NAME, "untied/model").parent.parent


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"HF_HOME": "~"},
        {"HF_HOME": "~/my models"},
        {"HF_HOME": "$HOME/a/${DISK}1/$DISK.2", "DISK": "d *"},
        {"HF_HOME": "$DATA/hf", "DATA": "~/data"},
        {"HF_HOME": "$OUTER", "OUTER": "$HOME/inner"},
        {"HF_HOME": "$NOT_SET/${NOR_THIS}/$/${/a~/$(true)"},
        {"XDG_CACHE_HOME": "~/xdg"},
        {"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "relative"},
        {"HF_HOME": "~/a", "HUGGINGFACE_HUB_CACHE": "$HF_HOME/b"},
        {"HUGGINGFACE_HUB_CACHE": "~/b", "HF_HUB_CACHE": "~/c/"},
    ],
)
def test_the_cache_is_where_huggingface_hub_puts_it(home, monkeypatch, variables):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    cache = Path(runpy.run_path(constants.__file__)["HF_HUB_CACHE"]).expanduser().absolute()
    assert cache.is_relative_to(home)

    download(cache, NAME, "untied/model")
    assert inspect(NAME) == inspect(FIXTURES / "untied/model")


def test_a_home_may_come_from_the_list_of_users(home, monkeypatch):
    user = pwd.getpwuid(os.getuid())
    monkeypatch.delenv("HOME")

    for tilde in "~", f"~{user.pw_name}":
        monkeypatch.setenv("HF_HUB_CACHE", f"{tilde}/no-such-cache")
        assert_refusal(
            inspect(NAME), Code.NOT_FOUND, str(Path(tilde, "no-such-cache").expanduser())
        )


def test_the_variable_of_older_transformers_is_named(home, monkeypatch):
    monkeypatch.setenv("TRANSFORMERS_CACHE", str(home))
    assert_refusal(inspect(NAME), Code.NOT_FOUND, "TRANSFORMERS_CACHE", "set HF_HUB_CACHE")


@pytest.mark.parametrize("text", [f"{COMMIT}\n", f"\ufeff{COMMIT}\r\n", f"\n {COMMIT}\t"])
def test_a_reference_may_be_written_by_hand(repository, text):
    (repository / "refs/main").write_bytes(text.encode())
    assert inspect(NAME)["accepted"]


@pytest.mark.parametrize(
    ("contents", "code", "word"),
    [
        (b"", Code.INVALID_ARGUMENT, "empty"),
        (b"\r\n", Code.INVALID_ARGUMENT, "empty"),
        (bytes(40), Code.INVALID_ARGUMENT, "damaged"),
        (b"../..", Code.INVALID_ARGUMENT, "damaged"),
        (COMMIT.encode("utf-16"), Code.INVALID_ARGUMENT, "UTF-16"),
        (b"f" * 40, Code.NOT_FOUND, "snapshots/ffff"),
        (None, Code.NOT_FOUND, "another revision"),
    ],
)
def test_a_bad_reference_is_named(repository, contents, code, word):
    reference = repository / "refs/main"
    reference.unlink()
    if contents is not None:
        reference.write_bytes(contents)
    assert_refusal(inspect(NAME), code, "refs/main", word)


def test_a_repository_is_not_its_snapshot(repository):
    assert_refusal(inspect(repository), Code.INVALID_ARGUMENT, "its snapshots")
    as_base = inspect(FIXTURES / "untied/adapters/dora", f"--model={repository}")
    assert_refusal(as_base, Code.INVALID_ARGUMENT, "its snapshots")


def test_a_repository_that_was_copied_without_the_shared_blobs(repository):
    shutil.rmtree(repository.parent / "blobs")
    assert_refusal(inspect(NAME), Code.NOT_FOUND, "model.safetensors", "a link to a file")


@pytest.mark.parametrize("levels", range(4))
def test_an_adapter_may_link_to_a_shared_blob(tmp_path, levels):
    """The --adapter-dir is the snapshot, or any folder from there up to the cache."""
    snapshot = download(tmp_path / "hub", NAME, "llama/adapters/b")
    root = [snapshot, *snapshot.parents][levels]
    assert (snapshot / ADAPTER_WEIGHTS).resolve().parent.parent == tmp_path / "hub/blobs"

    with start_fixture("llama", "--adapter-dir", root, adapters=["b"]) as worker:
        for path in snapshot, snapshot.relative_to(root), snapshot / ADAPTER_WEIGHTS:
            assert load(worker, "cached", path=str(path)).handle == worker.handles()["b"]


def test_the_shared_blobs_are_no_way_out(tmp_path):
    cache = tmp_path / "hub"
    snapshot = download(cache, NAME, "llama/adapters/b")
    weights = snapshot / ADAPTER_WEIGHTS
    own_blob = Path(os.path.normpath(snapshot / weights.readlink()))
    shared = weights.resolve()
    private = download(cache, "other/private", "llama/adapters/a") / ADAPTER_WEIGHTS
    elsewhere = download(tmp_path / "other-hub", NAME, "llama/adapters/b") / ADAPTER_WEIGHTS
    stray = shutil.copyfile(shared, cache / "blobs/stray")

    with start_fixture("llama", "--adapter-dir", snapshot.parent, adapters=[]) as worker:

        def assert_denied(path):
            with refused(Code.PERMISSION_DENIED, "--adapter-dir"):
                load(worker, "escape", path=str(path))

        for path in shared, own_blob, private.parent, f"../../blobs/{shared.parent.name}":
            assert_denied(path)

        for target in elsewhere.resolve(), stray, f"{shared}.refs", tmp_path / "nothing":
            relink(own_blob, target)
            assert_denied(COMMIT)

        for target in private, private.resolve(), private.parent / private.readlink():
            relink(weights, target)
            assert_denied(COMMIT)
