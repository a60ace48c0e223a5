// The one reduction loop. The order of its sums depends on the shapes alone.
#pragma once

#include "cuda/device.cuh"

namespace ef {

// Each output is split in `parts` of `length` terms, and part p is written p * outputs further on. A
// part goes to a block if the terms are adjacent in memory, and to a thread if the outputs are.
template <class Reduction, bool BY_BLOCK, class Index, int KEPT, int REDUCED, class Out, class In>
struct Reduce {
  Out* out;
  const In* in;
  i64 outputs, terms, parts, length;
  double divisor;
  Dims<Index, KEPT, 2> kept;  // the input's strides, then the output's
  Dims<Index, REDUCED, 1> reduced;

  EF_INLINE void run() const {
    const i64 job = BY_BLOCK ? i64(blockIdx.x) : thread_index(), part = job / outputs;
    if (part >= parts) return;
    i64 start[2];
    kept.locate(Index(job % outputs), start);
    const i64 first = part * length, count = terms - first < length ? terms - first : length;
    const auto term = [&](i64 i) {
      i64 offset[1];
      reduced.locate(Index(first + i), offset);
      return widen(in[start[0] + offset[0]]);
    };
    float x = Reduction::identity();
    if (BY_BLOCK) x = over_row<Reduction>(count, term);
    else for (i64 i = 0; i < count; ++i) x = Reduction::apply(x, term(i));
    if (!BY_BLOCK || threadIdx.x == 0) store(out[part * outputs + start[1]], x / float(divisor));
  }
};

}  // namespace ef
