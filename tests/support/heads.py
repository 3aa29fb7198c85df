"""The fixtures for embeddings, classifiers and rerankers. See reference/make_heads.py."""

import json

from support.golden import FIXTURES

HEADS = FIXTURES / "heads"


def golden_heads(fixture):
    """The golden values of one base, such as "causal", by adapter name and then by kind."""
    return json.loads((HEADS / fixture / "golden.json").read_text())
