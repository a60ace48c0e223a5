// Strided copies, flips and joins, for elements of 1, 2, 4 or 8 bytes. Source and destination do not overlap.
#include "cpu/array/copy.h"

#include "cpu/array/cast.h"
#include "cpu/strided.h"

using namespace ef;

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(+a){__VA_ARGS__})
#endif

namespace {

struct Plan {
  i64 itemsize, start;  // the source's first element
  Walk walk;
};

constexpr i64 TILE = 64;        // the side of the square that one thread transposes at a time
constexpr i64 LONG_RUN = 2048;  // bytes, from which calling memcpy pays

// Runs of at least BYTES bytes. The last move of each overlaps the one before.
template <i64 BYTES>
EF_INLINE void move_rows(char* out, i64 out_pitch, const char* in, i64 in_pitch, i64 rows, i64 bytes) {
  typedef char Chunk __attribute__((vector_size(BYTES), aligned(1), may_alias));
  for (; rows > 0; --rows, out += out_pitch, in += in_pitch) {
    *(Chunk*)out = *(const Chunk*)in;
    if (BYTES == 4 * LANES)
      for (i64 at = BYTES; at + BYTES < bytes; at += BYTES) {
        *(Chunk*)(out + at) = *(const Chunk*)(in + at);
        asm("");  // or the compiler calls memcpy
      }
    *(Chunk*)(out + bytes - BYTES) = *(const Chunk*)(in + bytes - BYTES);
  }
}

void move_rows(char* out, i64 out_pitch, const char* in, i64 in_pitch, i64 rows, i64 bytes) {
  if (bytes >= LONG_RUN)
    for (i64 row = 0; row < rows; ++row) __builtin_memcpy(out + row * out_pitch, in + row * in_pitch, bytes);
  else if (bytes >= 4 * LANES) move_rows<4 * LANES>(out, out_pitch, in, in_pitch, rows, bytes);
  else if (bytes >= 32) move_rows<32>(out, out_pitch, in, in_pitch, rows, bytes);
  else if (bytes >= 16) move_rows<16>(out, out_pitch, in, in_pitch, rows, bytes);
  else if (bytes >= 8) move_rows<8>(out, out_pitch, in, in_pitch, rows, bytes);
  else if (bytes >= 4) move_rows<4>(out, out_pitch, in, in_pitch, rows, bytes);
  else move_rows<2>(out, out_pitch, in, in_pitch, rows, bytes);
}

// Each element FEW times over. The compiler makes vectors.
template <int FEW, class T>
EF_INLINE void stutter(T* __restrict out, const T* __restrict in, i64 length) {
  for (i64 i = 0; i < length; ++i)
    for (int k = 0; k < FEW; ++k) out[i * FEW + k] = in[i];
}

template <class T>
void copy_block(void* to, i64 out_pitch, const void* from, i64 in_pitch, i64 in_stride, i64 rows,
                i64 length) {
  constexpr i64 SIZE = sizeof(T);
  T* __restrict out = static_cast<T*>(to);
  const T* __restrict in = static_cast<const T*>(from);
  if (in_stride == 1 && length > 1) {
    move_rows((char*)out, out_pitch * SIZE, (const char*)in, in_pitch * SIZE, rows, length * SIZE);
  } else if (in_stride == 0 && in_pitch == 1 && out_pitch == length && length > 1 && length <= 4) {
    if (length == 2) stutter<2>(out, in, rows);
    else if (length == 3) stutter<3>(out, in, rows);
    else stutter<4>(out, in, rows);
  } else if (length < SHORT) {
    for (i64 first = 0; first < rows; first += 4 * TILE)  // which stay in cache from one column to the next
      for (i64 i = 0; i < length; ++i)
        for (i64 row = first, end = lesser(first + 4 * TILE, rows); row < end; ++row)
          out[row * out_pitch + i] = in[row * in_pitch + i * in_stride];
  } else if (in_stride == 2) {
    for (i64 row = 0; row < rows; ++row)
      for (i64 i = 0; i < length; ++i) out[row * out_pitch + i] = in[row * in_pitch + 2 * i];
  } else {
    for (i64 row = 0; row < rows; ++row)
      copy_run(out + row * out_pitch, 1, in + row * in_pitch, in_stride, length);
  }
}

// The square that is transposed in registers.
template <class T, int SIDE>
struct Square {
  typedef T Line __attribute__((vector_size(sizeof(T) * SIDE)));

  // The lanes of one half of each, in turn.
  template <int HALF, int... LANE>
  static EF_INLINE Line zipped(Line a, Line b) {
    if constexpr (sizeof...(LANE) < SIDE) return zipped<HALF, LANE..., sizeof...(LANE)>(a, b);
    else return SHUFFLE(a, b, T((HALF * SIDE + LANE) / 2 + LANE % 2 * SIDE)...);
  }

  static EF_INLINE void transpose(T* out, i64 out_stride, const T* in, i64 in_stride) {
    Line a[SIDE], b[SIDE];
#pragma GCC unroll 16
    for (int i = 0; i < SIDE; ++i) __builtin_memcpy(a + i, in + i * in_stride, sizeof(Line));
    if constexpr (sizeof(Line) == 32 && sizeof(T) == 4) {  // AVX2 zips only within 16 bytes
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
    } else {
#pragma GCC unroll 4
      for (int round = 1; round < SIDE; round *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < SIDE / 2; ++i)
          b[2 * i] = zipped<0>(a[i], a[i + SIDE / 2]), b[2 * i + 1] = zipped<1>(a[i], a[i + SIDE / 2]);
#pragma GCC unroll 16
        for (int i = 0; i < SIDE; ++i) a[i] = b[i];
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < SIDE; ++i) __builtin_memcpy(out + i * out_stride, b + i, sizeof(Line));
  }

  // Going down a whole cache line of the source before moving across reads each line once, even when
  // the strides are powers of two. The last squares overlap their neighbours instead of being partial.
  static void cover(T* out, i64 out_stride, const T* in, i64 in_stride, i64 rows, i64 columns) {
    constexpr i64 BAND = 64 / sizeof(T);
    for (i64 band = 0; band < rows; band += BAND)
      for (i64 column = 0; column < columns; column += SIDE)
        for (i64 row = band; row < lesser(band + BAND, rows); row += SIDE) {
          const i64 r = lesser(row, rows - SIDE), c = lesser(column, columns - SIDE);
          transpose(out + r * out_stride + c, out_stride, in + c * in_stride + r, in_stride);
        }
  }
};

// Between FEW planes and their elements in turn, as with the colours of an image. The compiler makes vectors.
template <int FEW, class T>
EF_INLINE void weave(T* __restrict out, const T* __restrict in, i64 stride, i64 length, bool apart) {
  if (apart) {
    EF_INDEPENDENT
    for (i64 i = 0; i < length; ++i)
      for (int k = 0; k < FEW; ++k) out[k * stride + i] = in[i * FEW + k];
  } else {
    for (i64 i = 0; i < length; ++i)
      for (int k = 0; k < FEW; ++k) out[i * FEW + k] = in[k * stride + i];
  }
}

// out[r * out_stride + c] = in[c * in_stride + r]
template <class T>
void transpose_tile(T* out, i64 out_stride, const T* in, i64 in_stride, i64 rows, i64 columns) {
  constexpr int SIDE = sizeof(T) == 8 ? LANES / 2 : sizeof(T) == 4 && LANES >= 8 ? 8 : 16 / sizeof(T);
  const bool apart = rows < columns;
  const i64 few = lesser(rows, columns), length = greater(rows, columns);
  // Rows that share a set of the cache would lose their lines between two half writes.
  if constexpr (LANES == 16 && sizeof(T) == 4)
    if (few >= 16 && out_stride % 128 == 0)
      return Square<T, 16>::cover(out, out_stride, in, in_stride, rows, columns);
  if (few >= SIDE) {
    Square<T, SIDE>::cover(out, out_stride, in, in_stride, rows, columns);
  } else if (few <= 4 && few == (apart ? in_stride : out_stride)) {
    const i64 stride = apart ? out_stride : in_stride;
    if (few == 2) weave<2>(out, in, stride, length, apart);
    else if (few == 3) weave<3>(out, in, stride, length, apart);
    else weave<4>(out, in, stride, length, apart);
  } else if (apart) {
    copy_block<T>(out, out_stride, in, 1, in_stride, rows, columns);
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
  // A thin tile is longer. The last of each direction takes the remainder too, so that none is a sliver.
  const i64 wide = rows <= SHORT ? 16 * TILE : TILE, high = columns <= SHORT ? 16 * TILE : TILE;
  const i64 across = greater(columns / wide, 1), down = greater(rows / high, 1);
  Dim tiles[MAX_DIMS];
  tiles[0] = {across, {wide, wide * in_stride}};
  tiles[1] = {down, {high * out_stride, high}};
  for (i64 d = 2; d < layout.rank; ++d) tiles[d] = layout.dims[d];
  const i64 grain = ceil_div(GRAIN, lesser(columns, wide) * lesser(rows, high));
  parallel_for(element_count(tiles, layout.rank), grain, threads, [&](i64 begin, i64 end) {
    for (Cursor<2> tile(tiles, layout.rank, begin); begin < end; ++begin, tile.advance()) {
      const i64 width = tile.index[0] + 1 < across ? wide : columns - tile.index[0] * wide;
      const i64 height = tile.index[1] + 1 < down ? high : rows - tile.index[1] * high;
      transpose_tile(out + tile.offset[0], out_stride, in + tile.offset[1], in_stride, height, width);
    }
  });
}

template <class T>
void copy(const Walk& layout, T* out, const T* in, int threads) {
  const i64 length = layout.dims[0].size, out_stride = layout.dims[0].stride[0];
  const i64 in_stride = layout.dims[0].stride[1], grain = GRAIN * 8 / sizeof(T);
  if (layout.rank > 1 && out_stride == 1 && in_stride > 1 && layout.dims[1].stride[1] == 1)
    return copy_transposed(layout, out, in, threads);
  if (layout.rank > 1 && out_stride == 1 && length * i64(sizeof(T)) < LONG_RUN) {
    const Dim* rows = layout.dims + 1;
    const i64 count = element_count(rows, layout.rank - 1);
    return parallel_for(count, grain / length, threads, [=, &layout](i64 begin, i64 end) {
      for_each_run<2>(rows, layout.rank - 1, begin, end, [=](const i64* offsets, i64 height) {
        copy_block<T>(out + offsets[0], rows->stride[0], in + offsets[1], rows->stride[1], in_stride, height,
                      length);
      });
    });
  }
  parallel_for(layout.count(), grain, threads, [=, &layout](i64 begin, i64 end) {
    for_each_run<2>(layout.dims, layout.rank, begin, end, [=](const i64* offsets, i64 length) {
      if (out_stride == 1) copy_block<T>(out + offsets[0], 0, in + offsets[1], 0, in_stride, 1, length);
      else for (i64 i = 0; i < length; ++i) out[offsets[0] + i * out_stride] = in[offsets[1] + i * in_stride];
    });
  });
}

void copy(const Plan& plan, void* out, const void* in, int threads) {
  with_bits(plan.itemsize, [&](auto bits) {
    using T = decltype(bits);
    copy(plan.walk, static_cast<T*>(out), static_cast<const T*>(in) + plan.start, threads);
  });
}

void convert(Walk& layout, char* out, Type to, const char* in, Type from, int threads) {
  layout.put_longer_first();
  const Convert loop = converter(to, from);
  const i64* stride = layout.dims[0].stride;
  parallel_for(layout.count(), 2 * GRAIN, threads, [&](i64 begin, i64 end) {
    for_each_run<2>(layout.dims, layout.rank, begin, end, [&](const i64* offsets, i64 length) {
      loop(out + offsets[0] * bytes_of(to), stride[0], in + offsets[1] * bytes_of(from), stride[1], length);
    });
  });
}

void arrange(Walk& walk) {
  walk.sort(0), walk.merge();
  if (walk.dims[0].stride[0] != 1) return walk.put_longer_first();
  if (walk.dims[0].stride[1] <= 1) return;
  i64 adjacent = 0;
  while (adjacent < walk.rank && walk.dims[adjacent].stride[1] != 1) ++adjacent;
  if (adjacent == walk.rank) return;
  for (; adjacent > 1; --adjacent) walk.swap(adjacent, adjacent - 1);  // where the blocked transpose looks
}

template <int FEW, class T>
EF_INLINE void interleave(T* __restrict out, char* const* pieces, i64 begin, i64 end) {
  const T* in[FEW];
  for (int k = 0; k < FEW; ++k) in[k] = reinterpret_cast<const T*>(pieces[k]);
  for (i64 i = begin; i < end; ++i)
    for (int k = 0; k < FEW; ++k) out[i * FEW + k] = in[k][i];
}

// The pieces of a join, and then the result. Pieces that lack the dimension are stacked.
struct Join {
  i64 dim;
  const Specs& specs;
  const List<char*>& arrays;

  EF_INLINE const Spec& whole() const { return *specs[specs.size - 1]; }
  EF_INLINE bool stacks(const Spec& piece) const { return piece.rank() < whole().rank(); }
  EF_INLINE i64 length(const Spec& piece) const {
    return !piece.count() ? 0 : stacks(piece) ? 1 : piece.size(dim);
  }

  // Whether the result is the elements of two to four dense pieces, in turn.
  bool alternates() const {
    const Spec& result = whole();
    const i64 few = specs.size - 1;
    if (few < 2 || few > 4 || result.stride(dim) != 1 || result.size(dim) != few) return false;
    for (i64 n = 0; n < few; ++n) {
      const Spec& piece = *specs[n];
      if (piece.type() != result.type() || length(piece) != 1) return false;
      for (i64 d = 0; d < piece.rank(); ++d)
        if (piece.size(d) > 1 && piece.stride(d) * few != result.stride(d + (stacks(piece) && d >= dim)))
          return false;
    }
    return true;
  }

  void alternate(int threads) const {
    const i64 few = specs.size - 1, itemsize = bytes_of(whole().type());
    parallel_for(whole().count() / few, 8 * GRAIN / (few * itemsize), threads, [&](i64 begin, i64 end) {
      with_bits(itemsize, [&](auto bits) {
        auto* out = reinterpret_cast<decltype(bits)*>(arrays[few]);
        if (few == 2) interleave<2>(out, arrays.begin(), begin, end);
        else if (few == 3) interleave<3>(out, arrays.begin(), begin, end);
        else interleave<4>(out, arrays.begin(), begin, end);
      });
    });
  }

  // What lies from `begin` to `end` along the result's dimension `cut`.
  void place(i64 cut, i64 begin, i64 end, int threads) const {
    const Spec& result = whole();
    Plan plan;
    plan.itemsize = bytes_of(result.type()), plan.start = 0;
    for (i64 n = 0, start = 0, next; n + 1 < specs.size; ++n, start = next) {
      const Spec& piece = *specs[n];
      next = start + length(piece);
      const i64 shift = cut == dim ? start : 0;
      const i64 first = greater(begin, shift) - shift, stop = (cut == dim ? lesser(end, next) : end) - shift;
      if (next == start || first >= stop) continue;
      const char* in = arrays[n];
      plan.walk.rank = 0;
      for (i64 d = piece.rank() - 1; d >= 0; --d) {
        const i64 joined = d + (stacks(piece) && d >= dim);
        if (joined == cut) in += first * piece.stride(d) * bytes_of(piece.type());
        plan.walk.add(
            {joined == cut ? stop - first : piece.size(d), {result.stride(joined), piece.stride(d)}});
      }
      arrange(plan.walk);
      char* out = arrays[specs.size - 1];
      out += (start * result.stride(dim) + first * result.stride(cut)) * plan.itemsize;
      if (piece.type() == result.type()) copy(plan, out, in, threads);
      else convert(plan.walk, out, result.type(), in, piece.type(), threads);
    }
  }
};

}  // namespace

BlockCopy ef::EF_ISA::block_copier(i64 itemsize) {
  return with_bits(itemsize, [](auto bits) -> BlockCopy { return copy_block<decltype(bits)>; });
}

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

// Arranging a piece takes a few nanoseconds, so it is left to each call, and a new shape costs nothing.
EF_KERNEL(join, i64 dim, const Specs* specs, const List<char*>* arrays, int threads) {
  const Join join{dim, *specs, *arrays};
  if (join.alternates()) return join.alternate(threads);
  const Spec& whole = join.whole();
  i64 outer = dim;
  for (i64 d = 0; d < whole.rank(); ++d)
    if (whole.size(d) > 1 && whole.stride(d) > whole.stride(outer)) outer = d;
  const i64 size = whole.size(outer), slice = whole.count() / size * bytes_of(whole.type());
  if (size < 4 * threads && slice * size >= 16 * GRAIN * specs->size)
    return join.place(outer, 0, size, threads);
  // Where pieces alternate within cache lines, all of them fill one band before the next.
  const i64 turn = whole.size(dim) * whole.stride(dim) * bytes_of(whole.type()) / (specs->size - 1);
  const i64 band =
      outer != dim && turn < 256 ? greater(2 * GRAIN / slice, 32 * turn * specs->size / slice + 1) : size;
  parallel_for(size, ceil_div(8 * GRAIN, slice), threads, [&](i64 begin, i64 end) {
    for (; begin < end; begin += band) join.place(outer, begin, lesser(begin + band, end), 1);
  });
}

// Whether `join` can make the one dtype of the other.
EF_EXPORT(i64, joins, const Spec* whole, const Spec* piece) {
  return converter(whole->type(), piece->type()) != nullptr;
}

// `in` may be `out`. Copies into contiguous matrices, and clears them beyond a diagonal: on its left if
// `upper` is kept.
EF_KERNEL(triangle, const Plan* plan, char* out, const void* in, i64 rows, i64 columns, i64 diagonal,
          int upper, int threads) {
  const bool in_order = plan->walk.rank == 1 && plan->walk.dims[0].stride[1] == 1;
  if (!in_order && out != in) copy(*plan, out, in, threads);
  const i64 itemsize = plan->itemsize, pitch = columns * itemsize;
  parallel_for(plan->walk.count() / columns, ceil_div(8 * GRAIN, pitch), threads, [=](i64 begin, i64 end) {
    for (i64 row = begin % rows; begin < end; ++begin, row = row + 1 < rows ? row + 1 : 0) {
      const i64 edge = greater(lesser(row + diagonal + !upper, columns), 0) * itemsize;
      __builtin_memset(out + begin * pitch + (upper ? 0 : edge), 0, upper ? edge : pitch - edge);
      const i64 kept = begin * pitch + (upper ? edge : 0);
      if (in_order && out != in)
        __builtin_memcpy(out + kept, (const char*)in + kept, upper ? pitch - edge : edge);
    }
  });
}

// `bytes` of zeros, with a copy that starts `offset` elements in.
EF_KERNEL(among_zeros, const Plan* plan, char* out, const void* in, i64 bytes, i64 offset, int threads) {
  parallel_for(bytes, 16 * GRAIN, threads,
               [=](i64 begin, i64 end) { __builtin_memset(out + begin, 0, end - begin); });
  copy(*plan, out + offset * plan->itemsize, in, threads);
}
