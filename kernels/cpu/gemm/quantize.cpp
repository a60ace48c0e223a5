// float32 to and from the unsigned bytes that integer products take.
#include "cpu/cpu.h"
#include "cpu/simd.h"

using namespace ef;

namespace {

typedef unsigned char byte;
constexpr i64 TILE = 256;
constexpr float ROUNDER = 12582912.0f;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits

// Returns whether every value was finite.
bool quantize_run(byte* __restrict out, const float* in, i64 size, float step, int zero) {
  const float inverse = 1 / step;
  vfloat poison{};
  alignas(64) u32 levels[TILE];
  for (i64 first = 0; first < size; first += TILE) {
    const i64 width = lesser(TILE, size - first);
    for_each_vector(width, [&](i64 i, i64 count) {
      const vfloat x = load(in + first + i, count);
      poison = from_bits(to_bits(poison) | to_bits(x * 0.0f));
      const vuint level = to_bits(at_most(at_least(x * inverse, -zero), 255 - zero) + ROUNDER) + u32(zero);
      __builtin_memcpy(levels + i, &level, sizeof level);
    });
    for (i64 i = 0; i < width; ++i) out[first + i] = byte(levels[i]);
  }
  return sum_lanes(poison) == 0;
}

}  // namespace

EF_EXPORT(int, quantize, byte* out, const float* in, i64 size, float step, int zero, int threads) {
  int finite = 1;
  parallel_for(size, GRAIN, threads, [=, &finite](i64 begin, i64 end) {
    if (!quantize_run(out + begin, in + begin, end - begin, step, zero))
      __atomic_store_n(&finite, 0, __ATOMIC_RELAXED);
  });
  return finite;
}

// Each row gets its own (step, zero) in `grids`. The step of a row that is not finite is NaN.
EF_KERNEL(quantize_rows, byte* out, float* grids, const float* in, i64 rows, i64 width, int threads) {
  parallel_for(rows, GRAIN / width, threads, [=](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      vfloat lows{}, highs{};
      for_each_vector(width, [&](i64 i, i64 count) {
        const vfloat x = load(in + row * width + i, count);
        lows = x < lows ? x : lows;
        highs = x > highs ? x : highs;
      });
      float low = 0, high = 0;
      for (int lane = 0; lane < LANES; ++lane) {
        low = lows[lane] < low ? lows[lane] : low;
        high = highs[lane] > high ? highs[lane] : high;
      }
      const float spread = high / 255 - low / 255, step = spread > __FLT_MIN__ ? spread : __FLT_MIN__;
      const int zero = step <= __FLT_MAX__ ? int(__builtin_rintf(-low / step)) : 0;
      const bool finite = quantize_run(out + row * width, in + row * width, width, step, zero);
      grids[2 * row] = finite ? step : __builtin_nanf("");
      grids[2 * row + 1] = zero;
    }
  });
}

// In place: from products with the levels of `quantize_rows` to products with the rows themselves.
EF_KERNEL(dequantize_rows, float* out, const float* grids, const float* sums, const float* bias, i64 rows,
          i64 width, int threads) {
  parallel_for(rows, GRAIN / width, threads, [=](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      const float step = grids[2 * row], zero = grids[2 * row + 1];
      float* const values = out + row * width;
      for_each_vector(width, [=](i64 i, i64 count) {
        const vfloat product = (load(values + i, count) - load(sums + i, count) * zero) * step;
        store(values + i, bias ? product + load(bias + i, count) : product, count);
      });
    }
  });
}
