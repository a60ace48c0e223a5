// Strided copy and fill, for elements of 1, 2, 4 or 8 bytes. Source and destination do not overlap.
#include "common/functors.h"
#include "cpu/strided.h"

using namespace ef;

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Line{__VA_ARGS__})
#endif

namespace {

struct Layout {
  i64 rank, itemsize;
  Dim dims[MAX_DIMS];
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
void copy_transposed(const Layout& layout, T* out, const T* in, int threads) {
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
EF_INLINE void copy_run(T* __restrict out, i64 out_stride, const T* __restrict in, i64 in_stride,
                        i64 length) {
  if (out_stride == 1 && in_stride == 1) {
    __builtin_memcpy(out, in, length * sizeof(T));
  } else if (out_stride == 1 && in_stride == 0) {
    for (i64 i = 0; i < length; ++i) out[i] = SetConstant::apply(*in);
  } else {
    for (i64 i = 0; i < length; ++i) out[i * out_stride] = in[i * in_stride];
  }
}

template <class T>
void copy(const Layout& layout, void* destination, const void* source, int threads) {
  T* out = static_cast<T*>(destination);
  const T* in = static_cast<const T*>(source);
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

}  // namespace

// With source strides of 0 this is a fill, by SetConstant, from the one element at `in`.
EF_KERNEL(copy, const Layout* layout, void* out, const void* in, int threads) {
  switch (layout->itemsize) {
    case 1: return copy<unsigned char>(*layout, out, in, threads);
    case 2: return copy<unsigned short>(*layout, out, in, threads);
    case 4: return copy<u32>(*layout, out, in, threads);
    case 8: return copy<u64>(*layout, out, in, threads);
  }
}

// Sets `size` adjacent float32 elements.
EF_KERNEL(set_constant, float* out, i64 size, float value, int threads) {
  Layout layout;
  layout.rank = 1;
  layout.dims[0] = {size, {1, 0}};
  const u32 bits = to_bits(value);
  copy<u32>(layout, out, &bits, threads);
}
