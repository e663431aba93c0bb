// e to the power of a whole vector, which the C library would take one value at a time.
#pragma once

#include "kernels.h"

// For x up to 0, to within fp32's rounding. It gives 0 below -87, and keeps NaN.
INLINE Vector exponential(Vector x) {
  // Adding this rounds to a whole number n, and leaves the exponent of 2^n in the lowest bits.
  const float rounder = 0x1.8p23f + 127;
  const Vector rounded = x * 1.44269504f + rounder, n = rounded - rounder;
  const Vector rest = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two parts.
  Vector series = rest * (1 / 5040.0f) + 1 / 720.0f;
  series = (series * rest + 1 / 120.0f) * rest + 1 / 24.0f;
  series = (series * rest + 1 / 6.0f) * rest + 0.5f;
  series = (series * rest + 1) * rest + 1;
  typedef uint32_t Unsigned __attribute__((vector_size(4 * FLOATS)));
  return only_where(~(x < -87), series * (Vector)((Unsigned)rounded << 23));
}
