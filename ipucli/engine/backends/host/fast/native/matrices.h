// Matrix products on blocks that are small enough to stay in a core's caches.
#pragma once

#include "kernels.h"

// How many columns of a product fit in the registers, of which AVX-512 has twice as many.
enum { MOST_VECTORS = FLOATS == 16 ? 4 : 2, PANEL_WIDTH = MOST_VECTORS * FLOATS };

// Element (i, j) is at values[i * down + j * across], so a transpose needs no copy.
typedef struct {
  const float *values;
  int64_t down, across;
} Matrix;

INLINE Matrix by_rows(const float *values, int64_t stride) { return (Matrix){values, stride, 1}; }

INLINE Matrix transposed(Matrix m) { return (Matrix){m.values, m.across, m.down}; }

INLINE Matrix starting_at(Matrix m, int64_t row, int64_t column) {
  return (Matrix){m.values + row * m.down + column * m.across, m.down, m.across};
}

// c = a b, or with `adds` c += a b. It is `rows` by `columns`, and `columns` is a multiple of
// FLOATS. The rows of b are contiguous, and those of c lie `stride` apart.
typedef struct {
  int64_t rows, columns, depth;
  Matrix a, b;
  float *c;
  int64_t stride;
  bool adds;
} Product;

// For a b that is in the cache already.
void multiply_block(const Product *product);

// For a b of any size and either orientation, which it copies a panel at a time.
void multiply(const Product *product);

// Copies into contiguous rows. `columns` is a multiple of FLOATS.
void pack(Matrix from, int64_t rows, int64_t columns, float *to);
