// Walking several strided operands in step. A planner sorts and merges the dimensions first.
#pragma once

#include "cpu/spec.h"

namespace ef {

constexpr int MAX_OPERANDS = 7;
constexpr int MAX_DIMS = 64;
constexpr i64 SHORT = 4;  // a loop along fewer elements than this costs more to start than to run

// One dimension. Arrays of them run from the innermost out. Strides count elements; operand 0 is the output.
struct Dim {
  i64 size, stride[MAX_OPERANDS];
};

EF_INLINE i64 element_count(const Dim* dims, i64 rank) {
  i64 count = 1;
  for (i64 d = 0; d < rank; ++d) count *= dims[d].size;
  return count;
}

// The last member of a plan, which is kept only as far as its dimensions reach.
struct Walk {
  i64 rank;
  Dim dims[MAX_DIMS + 2];

  EF_INLINE i64 count() const { return element_count(dims, rank); }
  EF_INLINE void add(const Dim& dim) {
    if (dim.size != 1) dims[rank++] = dim;
  }

  // Every operand, broadcast to the shape of the first.
  EF_INLINE void cover(const Spec* const* operands, int count) {
    rank = 0;
    for (i64 back = 1; back <= operands[0]->rank(); ++back) {
      Dim dim{operands[0]->size_from_end(back), {}};
      for (int k = 0; k < count; ++k) dim.stride[k] = operands[k]->stride_from_end(back);
      add(dim);
    }
  }

  // Orders the dimensions from `first` on as they lie in the memory of one operand, with its repeats last.
  EF_INLINE void sort(int leader, i64 first = 0) {
    const auto key = [=](const Dim& dim) { return u64(__builtin_llabs(dim.stride[leader])) - 1; };
    for (i64 d = first + 1; d < rank; ++d)
      for (i64 at = d; at > first && key(dims[at]) < key(dims[at - 1]); --at) swap(at, at - 1);
  }

  // Leaves the fewest dimensions from `first` on that give the same order, and at least one.
  EF_INLINE void merge(i64 first = 0) {
    if (rank == first) dims[rank++] = {1, {1, 1, 1, 1, 1, 1, 1}};
    i64 last = first;
    for (i64 d = first + 1; d < rank; ++d) {
      bool follows = true;
      for (int k = 0; k < MAX_OPERANDS; ++k)
        follows &= dims[d].stride[k] == dims[last].stride[k] * dims[last].size;
      if (follows) dims[last].size *= dims[d].size;
      else dims[++last] = dims[d];
    }
    rank = last + 1;
  }

  EF_INLINE Dim take_innermost() {
    const Dim taken = dims[0];
    for (i64 d = 1; d < rank; ++d) dims[d - 1] = dims[d];
    --rank, merge();
    return taken;
  }

  EF_INLINE void put_longer_first() {
    if (rank > 1 && dims[0].size < SHORT && dims[1].size >= SHORT * SHORT) swap(0, 1);
  }

  EF_INLINE void swap(i64 a, i64 b) {
    const Dim first = dims[a];
    dims[a] = dims[b], dims[b] = first;
  }
};

// What a planner returns for a plan that ends in its `walk`.
template <class Plan>
EF_INLINE i64 bytes_used(const Plan* plan) {
  static_assert(sizeof(Plan) <= PLAN_ROOM);
  return reinterpret_cast<const char*>(plan->walk.dims + plan->walk.rank) -
         reinterpret_cast<const char*>(plan);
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

// Calls body(T{}) with the unsigned integer of this many bytes: 1, 2, 4 or 8.
template <class Body>
EF_INLINE auto with_bits(i64 bytes, Body body) {
  return bytes == 4 ? body(u32{}) : bytes == 8 ? body(u64{}) : bytes == 2 ? body(u16{}) : body(u8{});
}

// Source and destination do not overlap.
template <class T>
EF_INLINE void copy_run(T* __restrict out, i64 out_stride, const T* __restrict in, i64 in_stride,
                        i64 length) {
  if (out_stride == 1 && in_stride == 1) {
    __builtin_memcpy(out, in, length * sizeof(T));
  } else if (out_stride == 1 && in_stride == 0) {
    for (i64 i = 0; i < length; ++i) out[i] = *in;
  } else if (out_stride == 1 && in_stride == -1) {
    for (i64 i = 0; i < length; ++i) out[i] = in[-i];
  } else {
#pragma GCC unroll 4
    for (i64 i = 0; i < length; ++i) out[i * out_stride] = in[i * in_stride];
  }
}

}  // namespace ef
