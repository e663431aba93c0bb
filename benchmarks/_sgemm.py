"""Prints the machine's best FLOP/s for a large fp32 matrix product.

The product is oneDNN's, which on some CPUs is twice as fast as NumPy's.
"""

from __future__ import annotations

import time

from ipucli.engine.compat import tf

SIDE, TRIES = 2048, 40


def peak_flops() -> float:
    matrix, seconds = tf.ones((SIDE, SIDE)), []
    for _ in range(TRIES):
        began = time.perf_counter()
        (matrix @ matrix).numpy()
        seconds.append(time.perf_counter() - began)
    return 2 * SIDE**3 / min(seconds)


if __name__ == "__main__":
    print(peak_flops())
