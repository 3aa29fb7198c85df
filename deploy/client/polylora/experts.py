"""Reads the experts that each token took."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from polylora.v1 import worker_pb2 as pb

Piece = pb.GenerateResponse | pb.RowResult


def routed_experts_of(pieces: Piece | Iterable[Piece]) -> NDArray[np.uint16]:
    """A read-only [tokens, layers, experts_per_token] array.

    Give a row's result, or in order all the results of one sequence or the pieces of one answer.
    """
    given = [pieces] if isinstance(pieces, Piece) else list(pieces)
    if len({piece.index for piece in given if isinstance(piece, pb.GenerateResponse)}) > 1:
        raise ValueError("the pieces are of several prompts; give those of one `index`")

    parts = [piece.routed_experts for piece in given if piece.HasField("routed_experts")]
    if not parts:
        raise ValueError("there are no routed experts; `routed_experts_start` asks for them")
    ids = np.frombuffer(b"".join(part.data for part in parts), dtype="<u2")
    return ids.reshape(-1, parts[0].layers, parts[0].experts_per_token)
