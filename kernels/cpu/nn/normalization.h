// What the normalisation kernels share.
#pragma once

#include "cpu/cpu.h"

namespace ef {

// Whether float32 has the range to normalise by this variance plus eps, and to differentiate that.
// A kernel leaves the rest unwritten and returns true, and its caller redoes it in double.
EF_INLINE bool is_moderate(double padded) { return (padded > 0x1p-50) & (padded < 0x1p50); }

EF_INLINE bool all_moderate(const float* variance, i64 count, double eps) {
  int all = true;
  for (i64 i = 0; i < count; ++i) all &= is_moderate(variance[i] + eps);
  return all;
}

constexpr float UNWRITTEN = -1;  // as the variance of what is left to the caller

EF_INLINE bool any_unwritten(const float* variance, i64 count) {
  int any = false;
  for (i64 i = 0; i < count; ++i) any |= variance[i] == UNWRITTEN;
  return any;
}

EF_INLINE float inverse_deviation(float variance, double eps) { return 1 / sqrt(variance + eps); }

}  // namespace ef
