"""Digests and handles are equal in every release. If this fails, mend the code and not the file.

released_digests.json has what `polylora inspect` printed for each fixture at commit cea96bb.
"""

import json
from pathlib import Path

import pytest

from support.calls import inspect
from support.golden import FIXTURES

RELEASED = json.loads(Path(__file__).with_name("released_digests.json").read_text())


@pytest.mark.parametrize("fixture", RELEASED)
def test_a_model_and_its_adapters_keep_their_digests_and_handles(fixture):
    model = FIXTURES / fixture / "model"
    assert inspect(model)["digest"] == RELEASED[fixture]["model"]

    for name, digest in RELEASED[fixture]["adapters"].items():
        report = inspect(FIXTURES / fixture / "adapters" / name, f"--model={model}")
        assert (report["digest"], int(report["handle"])) == (digest, int(digest[:16], 16)), name
