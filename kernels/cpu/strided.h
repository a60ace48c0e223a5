// Walking several strided operands in step. The planner has sorted and merged the dimensions.
#pragma once

#include "cpu/cpu.h"

namespace ef {

constexpr int MAX_OPERANDS = 5;
constexpr int MAX_DIMS = 64;

// One dimension. Arrays of them run from the innermost out. Strides count elements; operand 0 is the output.
struct Dim {
  i64 size, stride[MAX_OPERANDS];
};

// What `loops.elementwise_layout` packs.
struct ElementwiseLayout {
  i64 rank;
  i64 scalars;  // bit k is set if operand k is a number, whose strides are all 0
  Dim dims[MAX_DIMS];
};

EF_INLINE i64 element_count(const Dim* dims, i64 rank) {
  i64 count = 1;
  for (i64 d = 0; d < rank; ++d) count *= dims[d].size;
  return count;
}

// The offsets of the first N operands at one position, counted with the innermost dimension fastest.
template <int N>
struct Cursor {
  const Dim* dims;
  i64 rank, offset[N] = {}, index[MAX_DIMS];

  EF_INLINE Cursor(const Dim* dims, i64 rank, i64 position) : dims(dims), rank(rank) {
    for (i64 d = 0; d < rank; ++d) {
      index[d] = position ? position % dims[d].size : 0;
      position = position ? position / dims[d].size : 0;
      move(d, index[d]);
    }
  }

  EF_INLINE void advance() {
    for (i64 d = 0; d < rank; ++d) {
      if (++index[d] < dims[d].size) return move(d, 1);
      index[d] = 0;
      move(d, 1 - dims[d].size);
    }
  }

  EF_INLINE void move(i64 d, i64 steps) {
    for (int k = 0; k < N; ++k) offset[k] += steps * dims[d].stride[k];
  }
};

// Covers positions [begin, end) with runs along dims[0], calling body(offsets, length) for each.
template <int N, class Body>
EF_INLINE void for_each_run(const Dim* dims, i64 rank, i64 begin, i64 end, Body body) {
  const Dim inner = dims[0];
  Cursor<N> row(dims + 1, rank - 1, begin ? begin / inner.size : 0);
  for (i64 column = begin ? begin % inner.size : 0; begin < end; column = 0, row.advance()) {
    i64 offsets[N];
    for (int k = 0; k < N; ++k) offsets[k] = row.offset[k] + column * inner.stride[k];
    const i64 length = lesser(inner.size - column, end - begin);
    body(offsets, length);
    begin += length;
  }
}

}  // namespace ef
