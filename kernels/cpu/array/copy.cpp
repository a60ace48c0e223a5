// Strided copies, flips and joins, for elements of 1, 2, 4 or 8 bytes. Source and destination do not overlap.
#include "cpu/strided.h"

using namespace ef;

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Line{__VA_ARGS__})
#endif

namespace {

struct Plan {
  i64 itemsize, start;  // the source's first element
  Walk walk;
};

constexpr i64 SIDE = LANES >= 8 ? 8 : 4;  // of the square that is transposed in registers
constexpr i64 TILE = 64;                  // of the square that one thread transposes at a time
typedef u32 Line __attribute__((vector_size(4 * SIDE), aligned(4), may_alias));

EF_INLINE void transpose_square(u32* out, i64 out_stride, const u32* in, i64 in_stride) {
  Line a[SIDE], b[SIDE];
  for (int i = 0; i < SIDE; ++i) a[i] = *(const Line*)(in + i * in_stride);
#ifdef __AVX2__
  for (int i = 0; i < 8; i += 2) {
    b[i] = SHUFFLE(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = SHUFFLE(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < 8; i += 2) {
    const int from = i / 4 * 4 + i / 2 % 2;
    a[i] = SHUFFLE(b[from], b[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[i + 1] = SHUFFLE(b[from], b[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < 4; ++i) {
    b[i] = SHUFFLE(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    b[i + 4] = SHUFFLE(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
#else
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 2; ++i) {
      b[2 * i] = SHUFFLE(a[i], a[i + 2], 0, 4, 1, 5);
      b[2 * i + 1] = SHUFFLE(a[i], a[i + 2], 2, 6, 3, 7);
    }
    for (int i = 0; i < 4; ++i) a[i] = b[i];
  }
#endif
  for (int i = 0; i < SIDE; ++i) *(Line*)(out + i * out_stride) = b[i];
}

// out[r * out_stride + c] = in[c * in_stride + r]
template <class T>
void transpose_tile(T* out, i64 out_stride, const T* in, i64 in_stride, i64 rows, i64 columns) {
  if constexpr (sizeof(T) == 4) {
    if (rows >= SIDE && columns >= SIDE) {
      // Going down a whole cache line of the source before moving across reads each line once, even when
      // the strides are powers of two. The last squares overlap their neighbours instead of being partial.
      constexpr i64 BAND = 16;
      for (i64 band = 0; band < rows; band += BAND)
        for (i64 column = 0; column < columns; column += SIDE)
          for (i64 row = band; row < lesser(band + BAND, rows); row += SIDE) {
            const i64 r = lesser(row, rows - SIDE), c = lesser(column, columns - SIDE);
            transpose_square(out + r * out_stride + c, out_stride, in + c * in_stride + r, in_stride);
          }
      return;
    }
  }
  if (columns >= rows) {
    for (i64 r = 0; r < rows; ++r)
      for (i64 c = 0; c < columns; ++c) out[r * out_stride + c] = in[c * in_stride + r];
  } else {
    for (i64 c = 0; c < columns; ++c)
      for (i64 r = 0; r < rows; ++r) out[r * out_stride + c] = in[c * in_stride + r];
  }
}

// The destination is adjacent along dims[0], and the source along dims[1].
template <class T>
void copy_transposed(const Walk& layout, T* out, const T* in, int threads) {
  const i64 columns = layout.dims[0].size, rows = layout.dims[1].size;
  const i64 in_stride = layout.dims[0].stride[1], out_stride = layout.dims[1].stride[0];
  // The last tile of each direction takes the remainder too, so that none is a sliver.
  const i64 across = greater(columns / TILE, 1), down = greater(rows / TILE, 1);
  Dim tiles[MAX_DIMS];
  tiles[0] = {across, {TILE, TILE * in_stride}};
  tiles[1] = {down, {TILE * out_stride, TILE}};
  for (i64 d = 2; d < layout.rank; ++d) tiles[d] = layout.dims[d];
  const i64 grain = ceil_div(GRAIN, lesser(columns, TILE) * lesser(rows, TILE));
  parallel_for(element_count(tiles, layout.rank), grain, threads, [&](i64 begin, i64 end) {
    for (Cursor<2> tile(tiles, layout.rank, begin); begin < end; ++begin, tile.advance()) {
      const i64 width = tile.index[0] + 1 < across ? TILE : columns - tile.index[0] * TILE;
      const i64 height = tile.index[1] + 1 < down ? TILE : rows - tile.index[1] * TILE;
      transpose_tile(out + tile.offset[0], out_stride, in + tile.offset[1], in_stride, height, width);
    }
  });
}

template <class T>
void copy(const Walk& layout, T* out, const T* in, int threads) {
  const i64 out_stride = layout.dims[0].stride[0], in_stride = layout.dims[0].stride[1];
  if (layout.rank > 1 && out_stride == 1 && in_stride > 1 && layout.dims[1].stride[1] == 1)
    return copy_transposed(layout, out, in, threads);
  const i64 grain = GRAIN * 8 / sizeof(T);
  parallel_for(element_count(layout.dims, layout.rank), grain, threads, [=, &layout](i64 begin, i64 end) {
    for_each_run<2>(layout.dims, layout.rank, begin, end, [=](const i64* offsets, i64 length) {
      copy_run(out + offsets[0], out_stride, in + offsets[1], in_stride, length);
    });
  });
}

void copy(const Plan& plan, void* out, const void* in, int threads) {
  with_bits(plan.itemsize, [&](auto bits) {
    using T = decltype(bits);
    copy(plan.walk, static_cast<T*>(out), static_cast<const T*>(in) + plan.start, threads);
  });
}

void arrange(Walk& walk) {
  walk.sort(0), walk.merge();
  i64 adjacent = 0;
  while (adjacent < walk.rank && walk.dims[adjacent].stride[1] != 1) ++adjacent;
  if (adjacent == walk.rank || walk.dims[0].stride[0] != 1 || walk.dims[0].stride[1] <= 1)
    return walk.put_longer_first();
  for (; adjacent > 1; --adjacent) walk.swap(adjacent, adjacent - 1);  // where the blocked transpose looks
}

}  // namespace

// The source is broadcast, and read backwards along the `flipped` dimensions.
EF_PLANNER(copy, Plan* plan, const Spec* out, const Spec* in, const List<i64>* flipped) {
  plan->itemsize = bytes_of(out->type()), plan->start = 0, plan->walk.rank = 0;
  if (plan->itemsize > 8) return 0;
  for (i64 back = 1; back <= out->rank(); ++back) {
    Dim dim{out->size_from_end(back), {out->stride_from_end(back), in->stride_from_end(back)}};
    for (const i64 each : *flipped)
      if (each == out->rank() - back) plan->start += (dim.size - 1) * dim.stride[1], dim.stride[1] *= -1;
    plan->walk.add(dim);
  }
  arrange(plan->walk);
  return bytes_used(plan);
}

EF_KERNEL(copy, const Plan* plan, void* out, const void* in, int threads) { copy(*plan, out, in, threads); }

// `specs` and `arrays` have the pieces and then the result. Pieces that lack the dimension are stacked.
// Arranging one takes a few nanoseconds, so it is left to each call, and a new shape costs nothing.
EF_KERNEL(join, i64 dim, const Specs* specs, const List<char*>* arrays, int threads) {
  const i64 count = specs->size - 1;
  const Spec& whole = *(*specs)[count];
  char* out = (*arrays)[count];
  Plan plan;
  plan.itemsize = bytes_of(whole.type()), plan.start = 0;
  for (i64 n = 0; n < count; ++n) {
    const Spec& piece = *(*specs)[n];
    const bool stacked = piece.rank() < whole.rank();
    plan.walk.rank = 0;
    for (i64 d = piece.rank() - 1; d >= 0; --d)
      plan.walk.add({piece.size(d), {whole.stride(d + (stacked && d >= dim)), piece.stride(d)}});
    arrange(plan.walk);
    copy(plan, out, (*arrays)[n], threads);
    out += (stacked ? 1 : piece.size(dim)) * whole.stride(dim) * plan.itemsize;
  }
}

// Copies into contiguous matrices, and clears them beyond a diagonal: on its left if `upper` is kept.
EF_KERNEL(triangle, const Plan* plan, char* out, const void* in, i64 rows, i64 columns, i64 diagonal,
          int upper, int threads) {
  copy(*plan, out, in, threads);
  const i64 itemsize = plan->itemsize, pitch = columns * itemsize;
  parallel_for(plan->walk.count() / columns, ceil_div(8 * GRAIN, pitch), threads, [=](i64 begin, i64 end) {
    for (i64 row = begin % rows; begin < end; ++begin, row = row + 1 < rows ? row + 1 : 0) {
      const i64 edge = greater(lesser(row + diagonal + !upper, columns), 0) * itemsize;
      __builtin_memset(out + begin * pitch + (upper ? 0 : edge), 0, upper ? edge : pitch - edge);
    }
  });
}
