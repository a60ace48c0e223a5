// A sparse linear map along each of several dimensions, a thread for each element of the result.
#pragma once

#include "cuda/device.cuh"

namespace ef {

template <class T, class Real, class Index, int RANK, int AXES>
struct Resample {
  T* out;
  const T* in;
  // The taps of position p are those from starts[p] to starts[p + 1].
  struct { const i64 *starts, *offsets; const Real* weights; } axes[AXES];
  i64 size;
  Dims<Index, RANK, AXES + 2> dims;  // of the position along each axis, the input and the output

  template <int AXIS>
  EF_INLINE Real total(const i64* at, i64 offset) const {
    if constexpr (AXIS == AXES) {
      return widen(in[offset]);
    } else {
      const auto& axis = axes[AXIS];
      Real sum = 0;
      for (i64 tap = axis.starts[at[AXIS]], end = axis.starts[at[AXIS] + 1]; tap < end; ++tap)
        sum += axis.weights[tap] * total<AXIS + 1>(at, offset + axis.offsets[tap]);
      return sum;
    }
  }

  EF_INLINE void run() const {
    if (thread_index() >= size) return;
    i64 at[AXES + 2];
    dims.locate(Index(thread_index()), at);
    store(out[at[AXES + 1]], total<0>(at, at[AXES]));
  }
};

}  // namespace ef
