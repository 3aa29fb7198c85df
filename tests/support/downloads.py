"""One model on a hub of our own, and checks of what a worker has fetched from it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import (
    hf_hub_download,
    scan_cache_dir,
)

from support.calls import (
    run_program,
)
from support.golden import FIXTURES
from support.hub import etag_of, start_hub

MODEL = "some-one/tiny"
WEIGHTS = "model.safetensors"
VARIABLES = """HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN
    HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN"""
CLUTTER = {"README.md": b"a", "pytorch_model.bin": b"b", "consolidated.safetensors": b"c"}
CLUTTER |= {
    "original/model.safetensors": b"d",
    "original/config.json": b"e",
    "metal/model.bin": b"f",
}


def files_of(fixture):
    folder = FIXTURES / fixture
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


FILES = files_of("llama/model")
SIZE = len(FILES[WEIGHTS])


@contextmanager
def hub_with_a_model(tmp_path, monkeypatch):
    """Points workers and huggingface_hub at a hub that has MODEL, and at an empty cache."""
    for variable in VARIABLES.split():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)

    with start_hub() as started:
        monkeypatch.setenv("HF_ENDPOINT", started.url)
        started.commit = started.publish(MODEL, FILES | CLUTTER)
        started.cache = tmp_path / "hub"
        started.repository = started.cache / "models--some-one--tiny"
        started.partial = (
            started.repository / f"blobs/{etag_of(WEIGHTS, FILES[WEIGHTS])}.incomplete"
        )
        yield started


def run(*flags, model=MODEL):
    return run_program("generate", f"--model={model}", "--max-tokens=1", *flags, "a")


def assert_fails(result, *words):
    assert result.returncode == 1
    assert all(word in result.stderr for word in words), result.stderr


def assert_is_cached(hub):
    """By huggingface_hub's own reading of the cache."""
    for name, content in FILES.items():
        path = hf_hub_download(MODEL, name, cache_dir=hub.cache, local_files_only=True)
        assert Path(path).read_bytes() == content
    assert scan_cache_dir(hub.cache).warnings == []
    assert not hub.partial.exists()


def starts_of(hub):
    return [each.start for each in hub.requests if each.is_to_store]


def download_with_huggingface_hub(repository, *names):
    """In a process of its own, since the library reads its variables as it is imported."""
    lines = [f"hf_hub_download({repository!r}, {name!r})" for name in names]
    script = "\n".join(["from huggingface_hub import hf_hub_download", *lines])
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
