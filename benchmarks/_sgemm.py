"""Multiplies large fp32 matrices for ever, and prints a line for each product.

The product is oneDNN's, which on some CPUs is twice as fast as NumPy's.
"""

from __future__ import annotations

SIDE = 2048
FLOPS_PER_LINE = 2 * SIDE**3

if __name__ == "__main__":
    from ipucli.engine.compat import tf

    matrix = tf.ones((SIDE, SIDE))
    while True:
        print(float((matrix @ matrix)[0, 0]))
