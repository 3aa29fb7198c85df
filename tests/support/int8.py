"""The rounding of `--quantize int8`, as docs/models.md gives it."""

import numpy as np


def rounded(matrix):
    """In float32, which holds every result exactly."""
    matrix = matrix.astype(np.float32)

    for first in range(0, matrix.shape[1], 32):
        group = matrix[:, first : first + 32]
        mantissa, exponent = np.frexp(np.abs(group).max(axis=1, keepdims=True) / 127)
        scale = np.ldexp(np.ceil(mantissa * 256) / 256, exponent)  # A bf16 has 8 bits.
        group[:] = np.rint(group / np.where(scale > 0, scale, 1)) * scale
    return matrix
