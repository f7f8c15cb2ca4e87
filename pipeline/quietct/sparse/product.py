"""A small matrix product whose every row is summed in the same order.

BLAS rounds a row differently according to where it falls in the batch, and one rounding can
change a chosen atom. With this product a signal's code depends on that signal alone.
"""

import numpy as np
from numba.core import codegen, config

from quietct.dtypes import Floats
from quietct.jit import kernel
from quietct.sparse.lanes import filled, load, store

# What numba compiles for: this processor, unless NUMBA_CPU_FEATURES says otherwise.
FEATURES = getattr(config, "CPU_FEATURES", None) or codegen.get_host_cpu_features()
# Four rows of this many sums fill half of the processor's vector registers.
STRIP = 64 if "+avx512f" in FEATURES else 16


@kernel
def multiply(rows: Floats, matrix: Floats, out: Floats) -> None:
    """Set `out[:len(rows)]` to `rows[:, :len(matrix)] @ matrix`, whose width is whole blocks."""
    depth, width = matrix.shape
    last = len(rows) - 1
    for x in range(0, width, STRIP):
        for a in range(0, len(rows), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a = sum_b = sum_c = sum_d = filled(0, STRIP)
            for k in range(depth):
                strip = load(matrix, (k, x), STRIP)
                sum_a += strip * rows[a, k]
                sum_b += strip * rows[b, k]
                sum_c += strip * rows[c, k]
                sum_d += strip * rows[d, k]
            store(out, (a, x), sum_a)
            store(out, (b, x), sum_b)
            store(out, (c, x), sum_c)
            store(out, (d, x), sum_d)


def product(rows: Floats, matrix: Floats) -> Floats:
    """`multiply` into a new array."""
    out = np.empty((len(rows), matrix.shape[1]), np.float32)
    multiply(rows, matrix, out)
    return out
