"""Reads a step's response, with its logits as NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polylora.v1 import worker_pb2 as pb

# A worker starts a response with the headers of `logits` and of its `data`. Each is a tag and a
# length, which is a varint that is padded to five bytes.
HEADER_SIZE = 6
LENGTH_DELIMITED = 2


@dataclass(frozen=True)
class Step:
    rows: Sequence[pb.RowResult]
    logits: NDArray[np.float32] | None  # As `logits_of` gives them; a failed row's are NaN.
    forward_passes: int
    free_pages: int
    last_step_number: int = 0  # The highest that the owner has sent.
    top_tokens: NDArray[np.uint32] | None = None  # With `top_logits`: the token of each logit.


def array_of(logits: pb.Logits, data: bytes | memoryview) -> NDArray[np.float32]:
    shape = logits.rows, logits.top_count or logits.vocab
    if not logits.is_bf16:
        return np.frombuffer(data, dtype="<f4").reshape(shape)

    bits = np.frombuffer(data, dtype="<u2").astype(np.uint32)
    bits <<= 16
    bits.flags.writeable = False
    return bits.view(np.float32).reshape(shape)


def logits_of(response: pb.StepResponse) -> NDArray[np.float32]:
    """As a read-only [outputs, vocab] array, or [outputs, top_count] for the top logits.

    By default each row has one output. Logits that came in bf16 are widened, which is exact.
    """
    return array_of(response.logits, response.logits.data)


def top_tokens_of(response: pb.StepResponse) -> NDArray[np.uint32]:
    """The tokens of the top logits, as a read-only [outputs, top_count] array."""
    logits = response.logits
    return np.frombuffer(logits.top_tokens, dtype="<u4").reshape(logits.rows, logits.top_count)


def split_field(message: memoryview, number: int) -> tuple[memoryview, memoryview] | None:
    """The first field's contents and the rest, if it has this number and a padded length."""
    header = message[:HEADER_SIZE]
    continues = [byte >= 0x80 for byte in header[1:]]
    if continues != [True] * 4 + [False] or header[0] != number << 3 | LENGTH_DELIMITED:
        return None

    end = HEADER_SIZE + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1:]))
    return (message[HEADER_SIZE:end], message[end:]) if end <= len(message) else None


def parse_step(message: bytes) -> Step:
    """Leaves the logits where gRPC put them, since protobuf would copy them twice."""
    outer = split_field(memoryview(message), pb.StepResponse.LOGITS_FIELD_NUMBER)
    inner = split_field(outer[0], pb.Logits.DATA_FIELD_NUMBER) if outer else None

    logits: NDArray[np.float32] | None
    if outer and inner:
        response = pb.StepResponse.FromString(bytes(outer[1]))
        response.logits.MergeFromString(bytes(inner[1]))
        logits = array_of(response.logits, inner[0])
    else:
        response = pb.StepResponse.FromString(message)
        logits = logits_of(response) if response.HasField("logits") else None

    return Step(
        response.rows,
        logits,
        response.forward_passes,
        response.free_pages,
        response.last_step_number,
        top_tokens_of(response) if response.logits.top_count else None,
    )
