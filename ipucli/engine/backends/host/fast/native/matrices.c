#include "matrices.h"

// A panel of b is 16 KiB, or 32 with AVX-512, so as to fit a first-level cache.
enum { PANEL_DEPTH = 2048 / FLOATS };

// The part of c that fits in registers. `rows` and `vectors` are constants where this is inlined.
INLINE void multiply_registers(const Product *p, int64_t row, int64_t column, int rows,
                               int vectors) {
  const int64_t down = p->a.down, across = p->a.across, next = p->b.down, stride = p->stride;
  const float *a = p->a.values + row * down, *b = p->b.values + column;
  float *c = p->c + row * stride + column;
  Vector sums[6][MOST_VECTORS] = {0};
  for (int64_t left = p->depth; left; left--, a += across, b += next) {
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += a[i * down] * AT(b + j * FLOATS);
    }
  }
  const bool adds = p->adds;
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++) {
      float *place = c + i * stride + j * FLOATS;
      if (adds) sums[i][j] += AT(place);
      AT(place) = sums[i][j];
    }
  }
}

// Fewer than four rows leave the multipliers waiting, so eight are taken as four and four.
INLINE void multiply_columns(const Product *p, int64_t column, int vectors) {
  int64_t row = 0;
  for (; p->rows - row >= 6 && p->rows - row != 8; row += 6) {
    multiply_registers(p, row, column, 6, vectors);
  }
  for (; p->rows - row >= 4; row += 4) multiply_registers(p, row, column, 4, vectors);
  for (; row < p->rows; row++) multiply_registers(p, row, column, 1, vectors);
}

void multiply_block(const Product *p) {
  int64_t column = 0;
  for (; p->columns - column >= PANEL_WIDTH; column += PANEL_WIDTH) {
    multiply_columns(p, column, MOST_VECTORS);
  }
  for (; p->columns - column >= 2 * FLOATS; column += 2 * FLOATS) multiply_columns(p, column, 2);
  if (column < p->columns) multiply_columns(p, column, 1);
}

void multiply(const Product *p) {
  _Alignas(64) float panel[PANEL_DEPTH * PANEL_WIDTH];
  const int64_t step = even_part(p->depth, PANEL_DEPTH);
  for (int64_t done = 0; done < p->depth; done += step) {
    for (int64_t column = 0; column < p->columns; column += PANEL_WIDTH) {
      int64_t depth = smaller(step, p->depth - done);
      int64_t columns = smaller(PANEL_WIDTH, p->columns - column);
      pack(starting_at(p->b, done, column), depth, columns, panel);
      multiply_block(&(Product){p->rows, columns, depth, starting_at(p->a, 0, done),
                                by_rows(panel, columns), p->c + column, p->stride,
                                p->adds || done});
    }
  }
}

INLINE void transpose_four(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
  Four a = *(Four *)from, b = *(Four *)(from + from_stride);
  Four c = *(Four *)(from + 2 * from_stride), d = *(Four *)(from + 3 * from_stride);
  Four ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
  Four cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
  *(Four *)to = (Four){ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
  *(Four *)(to + to_stride) = (Four){ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
  *(Four *)(to + 2 * to_stride) = (Four){ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
  *(Four *)(to + 3 * to_stride) = (Four){ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
}

void pack(Matrix from, int64_t rows, int64_t columns, float *to) {
  if (from.across == 1) {
    for (int64_t i = 0; i < rows; i++) {
      const float *row = from.values + i * from.down;
      for (int64_t j = 0; j < columns; j += FLOATS) {
        __builtin_prefetch(row + columns + j, 0, 2);  // The next panel lies beside this one.
        AT(to + i * columns + j) = AT(row + j);
      }
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += 4) {
    const float *column = from.values + j * from.across;
    int64_t i = 0;
    for (; i + 4 <= rows; i += 4)
      transpose_four(column + i, from.across, to + i * columns + j, columns);
    for (; i < rows; i++) {
      for (int k = 0; k < 4; k++) to[i * columns + j + k] = column[k * from.across + i];
    }
  }
}
