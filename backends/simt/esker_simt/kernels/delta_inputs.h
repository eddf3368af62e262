// What the gated delta rule makes of a token's inputs. A team of lanes reads each token.
#pragma once
#include "common.h"

#define TEAM 8
#define OWN_QUADS (HEAD / 4 / TEAM)

typedef struct ALIGNED(8) {
  float v[2];
} Pair;

// Lane l of a team has the quads l, l + TEAM, ... of a vector.
typedef struct {
  Floats quad[OWN_QUADS];
} Share;

DEV Share load_share(GLOBAL const float* vector) {
  Share own;
  UNROLL for (int q = 0; q < OWN_QUADS; q++) own.quad[q] =
      load4(vector + 4 * (q * TEAM + TID % TEAM));
  return own;
}

// Of a team's vector, and never zero.
DEV float squared_length(Share own) {
  float squares = 0.0f;
  UNROLL for (int q = 0; q < OWN_QUADS; q++) squares = dot4(own.quad[q], own.quad[q], squares);
  return lane_sum(squares, TEAM) + 1e-6f;
}

DEV float decay_of(float rate, float step) {
  return EXP(rate * (step > 20.0f ? step : LOG1P(EXP(step))));
}
