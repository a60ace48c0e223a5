// Optimizer steps on float32 parameters, ROWS of them in a pair of launches.
#pragma once

#include "cuda/device.cuh"
#include "common/updates.h"

namespace ef {

constexpr int ROWS = 48, FUNCTOR_BYTES = 64, SHARE = 8 * THREADS;

// A row is a parameter, its counters, its buffers, then its gradient. A thread prepares each row's functor.
template <class Update, int WIDTH>
struct PrepareUpdates {
  static_assert(sizeof(Update) <= FUNCTOR_BYTES, "the workspace is too small");
  Update* functors;
  i64 count;
  float* rows[ROWS][WIDTH];
  typename Update::Options options;

  EF_INLINE void run() const {
    if (thread_index() < count) functors[thread_index()].prepare(options, rows[thread_index()] + 1);
  }
};

// A block updates SHARE elements. Row r has the blocks before ends[r].
template <class Update, int WIDTH>
struct ApplyUpdates {
  const Update* functors;
  float* rows[ROWS][WIDTH];
  i64 sizes[ROWS], ends[ROWS];

  EF_INLINE void run() const {
    constexpr int FIRST = 1 + Update::COUNTERS, N = WIDTH - FIRST - 1;
    int r = 0;
    while (blockIdx.x >= ends[r]) ++r;
    const Update update = functors[r];
    float* const* row = rows[r];
    const i64 begin = (blockIdx.x - (r ? ends[r - 1] : 0)) * SHARE;
    for (i64 i = begin + threadIdx.x; i < begin + SHARE && i < sizes[r]; i += THREADS) {
      float param, state[3] = {};
      const auto read = [&] {
        param = row[0][i];
        for (int k = 0; k < N; ++k) state[k] = row[FIRST + k][i];
      };
      read();
      const float grad = row[WIDTH - 1][i];
      const u32 strain = shows_underflow(update) ? step<N, true>(update, param, grad, state)
                                                 : step<N, false>(update, param, grad, state);
      if (strain & SIGN_BIT) read(), wide_step<N>(update, param, grad, state);
      row[0][i] = param;
      for (int k = 0; k < N; ++k) row[FIRST + k][i] = state[k];
    }
  }
};

}  // namespace ef
