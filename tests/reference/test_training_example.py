"""The example that trains with PEFT and samples from a worker."""

import re
import subprocess
import sys

from local_worker import ROOT
from support.golden import FIXTURES

EXAMPLE = ROOT / "deploy/demo/training.py"


def test_the_sampler_follows_the_trainer():
    command = [sys.executable, EXAMPLE, f"--model={FIXTURES / 'llama/model'}", "--rounds=3"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr

    rounds = re.findall(r"version (\w{16}) .* logprobs within (\S+)", result.stdout)
    assert len({version for version, _ in rounds}) == 3
    assert all(float(gap) < 1e-4 for _, gap in rounds)
    assert len(EXAMPLE.read_text().splitlines()) < 150
