"""The fixtures, and comparing a worker's logits with a reference's."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from local_worker import ROOT, LocalWorker
from polylora import logits_of, pb

FIXTURES = ROOT / "tests/fixtures"
SAMPLES = Path(os.environ.get("POLYLORA_SAMPLES", ROOT.parent / "shared/samples"))
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="POLYLORA_SAMPLES is no folder")
MODELS = sorted(path.parent.name for path in FIXTURES.glob("*/model"))
QUANTIZED = FIXTURES / "quantized"
BASE = "base"
GOLDEN_POSITIONS = 4  # A prefill and three decode steps.
LONG_CONTEXTS = {"phi3-longrope": 256}  # Their golden rows are longer than their default context.


@dataclass
class Expected:
    adapter: str  # Empty for the base model.
    tokens: list
    logits: np.ndarray  # Of the last few positions.
    greedy: list = ()

    @property
    def prompt(self):
        return self.tokens[: len(self.tokens) - len(self.logits) + 1]


def golden_rows(fixture):
    """By adapter name."""
    golden = load_file(FIXTURES / fixture / "golden.safetensors")
    rows = [
        Expected(
            "" if name == BASE else name,
            golden[f"{name}.tokens"].tolist(),
            golden[f"{name}.logits"],
            golden[f"{name}.greedy"].tolist(),
        )
        for name in sorted({key.rpartition(".")[0] for key in golden})
    ]
    return {row.adapter: row for row in rows}


def start_fixture(fixture, *flags, adapters=None, kv_tokens=4096, **options):
    """A worker with the named adapters of a fixture, or with all of them."""
    folder = FIXTURES / fixture
    if adapters is None:
        adapters = sorted(path.name for path in (folder / "adapters").iterdir())
    loads = [f"--adapter={name}={folder / 'adapters' / name}" for name in adapters]
    pool = [f"--kv-tokens={kv_tokens}"] if kv_tokens else []
    return LocalWorker(folder / "model", *pool, *context_flags(fixture), *loads, *flags, **options)


def context_flags(fixture):
    """What a worker needs to take the fixture's golden rows."""
    return [f"--max-model-len={LONG_CONTEXTS[fixture]}"] if fixture in LONG_CONTEXTS else []


def relative_error(actual, expected):
    """Relative L2. It is NaN, and so fails every comparison, if either side has one."""
    assert actual.shape == expected.shape
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def next_logprobs(logits, tokens):
    """Of the token after each position but the last, for the logits of the last few positions."""
    following = tokens[len(tokens) - len(logits) + 1 :]
    return log_softmax(logits)[np.arange(len(following)), following]


def run_batch(worker, rows, handles=None):
    """Prefill, then decode, all rows in each pass. Gives [row, position, vocab]."""
    by_name = worker.handles()
    handles = handles or [by_name[row.adapter] for row in rows]
    chunks = [row.prompt for row in rows]
    positions = [0] * len(rows)
    steps = []

    for _ in rows[0].logits:
        request = [
            pb.Row(sequence_id=index, adapter_handle=handle, position=position, tokens=chunk)
            for index, (handle, position, chunk) in enumerate(
                zip(handles, positions, chunks, strict=True)
            )
        ]
        response = worker.step(request, output="OUTPUT_LOGITS")
        assert [result.message for result in response.rows] == [""] * len(rows)
        assert response.forward_passes == 1
        steps.append(logits_of(response))
        positions = [result.length for result in response.rows]
        chunks = [row.tokens[end : end + 1] for row, end in zip(rows, positions, strict=True)]

    worker.step(release_all=True)
    return np.stack(steps, axis=1)


def check_batch(worker, rows, tolerance, margin=10):
    """Assert that adapters matter and that each position matches. Gives the largest error."""
    for row, logits in zip(rows, run_batch(worker, rows, [0] * len(rows)), strict=True):
        if row.adapter:
            assert relative_error(logits, row.logits) > margin * tolerance, f"{row.adapter} is idle"

    errors = []
    for row, logits in zip(rows, run_batch(worker, rows), strict=True):
        for actual, expected in zip(logits, row.logits, strict=True):
            errors.append(relative_error(actual, expected))
            assert errors[-1] < tolerance, f"adapter {row.adapter!r}"
    return max(errors)
