// Winograd's F(4, 3): four outputs of a filter of three, from six products in place of twelve.
// See Lavin and Gray (2016), "Fast Algorithms for Convolutional Neural Networks".
//
// The polynomials are evaluated at 0, A, -A, B, -B and infinity. These points round several times
// less than the usual 1 and 2. Each transform has its transpose, for the backward pass.
#pragma once

#include "kernels.h"

#define A 0.625f
#define B 1.5f
#define AA (A * A)
#define BB (B * B)
// One over each point's Lagrange denominator.
#define SCALE_0 (1 / (AA * BB))
#define SCALE_A (1 / (2 * AA * (AA - BB)))
#define SCALE_B (1 / (2 * BB * (BB - AA)))

typedef void Transform(const Vector *from, Vector *to);

INLINE void points_from_pixels(const Vector *x, Vector *p) {
  Vector even_a = x[4] - BB * x[2], odd_a = x[3] - BB * x[1];
  Vector even_b = x[4] - AA * x[2], odd_b = x[3] - AA * x[1];
  p[0] = AA * BB * x[0] + (x[4] - (AA + BB) * x[2]);
  p[1] = even_a + A * odd_a;
  p[2] = even_a - A * odd_a;
  p[3] = even_b + B * odd_b;
  p[4] = even_b - B * odd_b;
  p[5] = AA * BB * x[1] + (x[5] - (AA + BB) * x[3]);
}

INLINE void pixels_from_points(const Vector *p, Vector *x) {
  Vector even_a = p[1] + p[2], odd_a = A * (p[1] - p[2]);
  Vector even_b = p[3] + p[4], odd_b = B * (p[3] - p[4]);
  x[0] = AA * BB * p[0];
  x[1] = AA * BB * p[5] - BB * odd_a - AA * odd_b;
  x[2] = -(AA + BB) * p[0] - BB * even_a - AA * even_b;
  x[3] = odd_a + odd_b - (AA + BB) * p[5];
  x[4] = p[0] + even_a + even_b;
  x[5] = p[5];
}

INLINE void points_from_taps(const Vector *w, Vector *p) {
  Vector even_a = SCALE_A * (w[0] + AA * w[2]), even_b = SCALE_B * (w[0] + BB * w[2]);
  p[0] = SCALE_0 * w[0];
  p[1] = even_a + SCALE_A * A * w[1];
  p[2] = even_a - SCALE_A * A * w[1];
  p[3] = even_b + SCALE_B * B * w[1];
  p[4] = even_b - SCALE_B * B * w[1];
  p[5] = w[2];
}

INLINE void taps_from_points(const Vector *p, Vector *w) {
  Vector even_a = SCALE_A * (p[1] + p[2]), even_b = SCALE_B * (p[3] + p[4]);
  w[0] = SCALE_0 * p[0] + even_a + even_b;
  w[1] = SCALE_A * A * (p[1] - p[2]) + SCALE_B * B * (p[3] - p[4]);
  w[2] = p[5] + AA * even_a + BB * even_b;
}

INLINE void outputs_from_points(const Vector *p, Vector *y) {
  Vector even_a = p[1] + p[2], odd_a = p[1] - p[2], even_b = p[3] + p[4], odd_b = p[3] - p[4];
  y[0] = p[0] + even_a + even_b;
  y[1] = A * odd_a + B * odd_b;
  y[2] = AA * even_a + BB * even_b;
  y[3] = p[5] + A * AA * odd_a + B * BB * odd_b;
}

INLINE void points_from_outputs(const Vector *y, Vector *p) {
  Vector even_a = y[0] + AA * y[2], odd_a = y[1] + AA * y[3];
  Vector even_b = y[0] + BB * y[2], odd_b = y[1] + BB * y[3];
  p[0] = y[0];
  p[1] = even_a + A * odd_a;
  p[2] = even_a - A * odd_a;
  p[3] = even_b + B * odd_b;
  p[4] = even_b - B * odd_b;
  p[5] = y[3];
}

#undef A
#undef B

// One vector of channels in a square of pixels. The columns from `start` up to `stop` exist.
typedef struct {
  float *rows[6];
  int64_t step;
  int start, stop;
} Square;

// Transforms the columns of a square, and then its rows. The 36 points lie `plane` apart.
INLINE void to_points(Transform transform, int side, const Square *square, int64_t channel,
                      float *points, int64_t plane) {
  Vector half[6][6], from[6], to[6];
  UNROLLED for (int j = 0; j < side; j++) {
    if (j >= square->start && j < square->stop) {
      UNROLLED for (int i = 0; i < side; i++) {
        from[i] = AT(square->rows[i] + j * square->step + channel);
      }
      transform(from, to);
      UNROLLED for (int i = 0; i < 6; i++) half[i][j] = to[i];
    } else {
      UNROLLED for (int i = 0; i < 6; i++) half[i][j] = (Vector){0};
    }
  }
  for (int i = 0; i < 6; i++) {
    transform(half[i], to);
    UNROLLED for (int j = 0; j < 6; j++, points += plane) AT(points) = to[j];
  }
}

INLINE void from_points(Transform transform, int side, const Square *square, int64_t channel,
                        const float *points, int64_t plane, bool adds) {
  Vector half[6][6], from[6], to[6];
  for (int i = 0; i < 6; i++) {
    UNROLLED for (int j = 0; j < 6; j++, points += plane) from[j] = AT(points);
    transform(from, half[i]);
  }
  for (int j = square->start; j < square->stop; j++) {
    UNROLLED for (int i = 0; i < 6; i++) from[i] = half[i][j];
    transform(from, to);
    UNROLLED for (int i = 0; i < side; i++) {
      float *place = square->rows[i] + j * square->step + channel;
      if (adds) to[i] += AT(place);
      AT(place) = to[i];
    }
  }
}
