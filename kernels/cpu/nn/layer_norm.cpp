// Layer and RMS normalisation of contiguous float32 rows. A row stays in the cache between its passes.
// Layer norm centres it on its rounded mean and then on the `rest`, so a large mean costs no precision and a
// constant row gives 0.
#include "cpu/array/folds.h"
#include "cpu/array/reduce.h"
#include "cpu/nn/normalization.h"

using namespace ef;

namespace {

// Each pass runs over several short rows before the next begins, so that none waits for its own sums.
constexpr i64 MOST_ROWS = 8;
EF_INLINE i64 rows_at_once(i64 width) { return greater(lesser(2048 / width, MOST_ROWS), 1); }

// The sums along a row of the K terms that add(sums, i, lanes) adds. Stretches of it are summed in float.
template <int K, class Add>
EF_INLINE __attribute__((flatten)) void add_up(double (&totals)[K][MOST_ROWS], i64 r, i64 width, Add add) {
  constexpr int WAYS = K < 3 ? 4 : 2;  // independent sums hide the latency of an addition
  constexpr i64 LONGEST = 64 * WAYS * LANES;
  if (width <= 16 * LANES) {
    vfloat sums[K] = {};
    for_each_vector(width, [&](i64 i, i64 lanes) { add(sums, i, lanes); });
    for (int k = 0; k < K; ++k) totals[k][r] = sum_lanes(sums[k]);
    return;
  }
  for (int k = 0; k < K; ++k) totals[k][r] = 0;
  for (i64 i = 0; i < width;) {
    const i64 stop = lesser(i + LONGEST, width);
    vfloat sums[WAYS][K] = {};
    for (; i + WAYS * LANES <= stop; i += WAYS * LANES)
      for (int way = 0; way < WAYS; ++way) add(sums[way], i + way * LANES, i64(LANES));
    for_each_vector(stop - i, [&](i64 j, i64 lanes) { add(sums[0], i + j, lanes); });
    for (int k = 0; k < K; ++k) {
      for (int way = 1; way < WAYS; ++way) sums[0][k] += sums[way][k];
      totals[k][r] += sum_lanes(sums[0][k]);
    }
    i = stop;
  }
}

}  // namespace

// `weight` and `bias` may be null, and `out` may be `in`.
EF_EXPORT(int, layer_norm, float* out, float* mean, float* variance, const float* in, const float* weight,
          const float* bias, i64 rows, i64 width, double eps, int threads) {
  const double share = 1. / width;
  const i64 batch = rows_at_once(width);
  parallel_for(rows, ceil_div(GRAIN, width + 4 * LANES), threads, [=](i64 begin, i64 end) {
    for (; begin < end; begin += batch) {
      const i64 count = lesser(batch, end - begin);
      double rough[1][MOST_ROWS], moments[2][MOST_ROWS];
      float centres[MOST_ROWS], rests[MOST_ROWS], scales[MOST_ROWS];
      for (i64 r = 0; r < count; ++r) {
        const float* x = in + (begin + r) * width;
        add_up(rough, r, width, [=](vfloat* sums, i64 i, i64 lanes) { sums[0] += load(x + i, lanes); });
      }
      for (i64 r = 0; r < count; ++r) {
        const float *x = in + (begin + r) * width, centre = centres[r] = rough[0][r] * share;
        add_up(moments, r, width, [=](vfloat* sums, i64 i, i64 lanes) {
          const vfloat d = load(x + i, lanes, centre) - centre;
          sums[0] += d, sums[1] += d * d;
        });
      }
      for (i64 r = 0; r < count; ++r) {
        const double rest = moments[0][r] * share;
        const float spread = at_least(moments[1][r] * share - rest * rest, 0);
        rests[r] = rest, scales[r] = 1 / sqrt(float(spread + eps));
        mean[begin + r] = centres[r] + rests[r];
        variance[begin + r] = is_moderate(spread + eps) ? spread : UNWRITTEN;
      }
      for (i64 r = 0; r < count; ++r) {
        if (variance[begin + r] == UNWRITTEN) continue;
        const float *x = in + (begin + r) * width, centre = centres[r], rest = rests[r], scale = scales[r];
        float* y = out + (begin + r) * width;
        for_each_vector(width, [=](i64 i, i64 lanes) {
          vfloat value = (load(x + i, lanes) - centre - rest) * scale;
          if (weight) value *= load(weight + i, lanes);
          store(y + i, bias ? value + load(bias + i, lanes) : value, lanes);
        });
      }
    }
  });
  return any_unwritten(variance, rows);
}

// `weight_parts` and `bias_parts` get a row for each `block` rows: those rows' share of the gradient.
// They are null where their gradient is, and `grad_in` and `weight` may be null too.
EF_EXPORT(int, layer_norm_backward, float* grad_in, float* grad_weight, float* grad_bias, const float* grad,
          const float* in, const float* weight, const float* mean, const float* variance, i64 rows, i64 width,
          i64 block, float* weight_parts, float* bias_parts, double eps, int threads) {
  if (!all_moderate(variance, rows, eps)) return true;
  const double share = 1. / width;
  const i64 batch = rows_at_once(width), grain = ceil_div(GRAIN, block * (width + 4 * LANES));
  parallel_for(ceil_div(rows, block), grain, threads, [=](i64 begin, i64 end) {
    const i64 bytes = (end - begin) * width * sizeof(float);
    if (weight_parts) __builtin_memset(weight_parts + begin * width, 0, bytes);
    if (bias_parts) __builtin_memset(bias_parts + begin * width, 0, bytes);
    const auto weighted = [=](const float* g, i64 i, i64 lanes) {
      return weight ? load(g + i, lanes) * load(weight + i, lanes) : load(g + i, lanes);
    };
    for (i64 part = begin; part < end; ++part)
      for (i64 first = part * block, stop = lesser(first + block, rows); first < stop;) {
        const i64 count = lesser(batch, stop - first);
        double totals[3][MOST_ROWS];
        float scales[MOST_ROWS];
        for (i64 r = 0; r < count; ++r) {
          const float *x = in + (first + r) * width, *g = grad + (first + r) * width;
          const float centre = mean[first + r];
          add_up(totals, r, width, [=](vfloat* sums, i64 i, i64 lanes) {
            const vfloat d = load(x + i, lanes, centre) - centre, term = weighted(g, i, lanes);
            sums[0] += d, sums[1] += term, sums[2] += term * d;
          });
          scales[r] = 1 / sqrt(float(variance[first + r] + eps));
        }
        for (i64 r = 0; r < count; ++r, ++first) {
          const float *x = in + first * width, *g = grad + first * width, centre = mean[first];
          const float rest = totals[0][r] * share, shift = totals[1][r] * share, scale = scales[r];
          const float slope = (totals[2][r] * share - double(rest) * shift) * scale;
          for_each_vector(width, [=](i64 i, i64 lanes) {
            const vfloat given = load(g + i, lanes), normal = (load(x + i, lanes) - centre - rest) * scale;
            const vfloat result = (weighted(g, i, lanes) - shift - normal * slope) * scale;
            const i64 at = part * width + i;
            if (weight_parts)
              store(weight_parts + at, load(weight_parts + at, lanes) + given * normal, lanes);
            if (bias_parts) store(bias_parts + at, load(bias_parts + at, lanes) + given, lanes);
            if (grad_in) store(grad_in + first * width + i, result, lanes);
          });
        }
      }
  });
  if (grad_weight) add_up_columns(grad_weight, weight_parts, ceil_div(rows, block), width, threads);
  if (grad_bias) add_up_columns(grad_bias, bias_parts, ceil_div(rows, block), width, threads);
  return false;
}

// The squares are added in double, which has the range. `weight` may be null; `out` may be `in`.
EF_KERNEL(rms_norm, float* out, float* roots, const float* in, const float* weight, i64 rows, i64 width,
          double eps, int threads) {
  const i64 batch = rows_at_once(width);
  parallel_for(rows, ceil_div(GRAIN, width + 4 * LANES), threads, [=](i64 begin, i64 end) {
    for (; begin < end; begin += batch) {
      const i64 stop = lesser(begin + batch, end);
      for (i64 r = begin; r < stop; ++r)
        roots[r] =
            Finish{double(width), eps, true}.in_full(Plain<Squares>::run(0, in + r * width, 1, width, 0));
      for (i64 r = begin; r < stop; ++r)
        for_each_vector(width, [=, root = roots[r]](i64 i, i64 lanes) {
          const vfloat normal = load(in + r * width + i, lanes) / root;
          store(out + r * width + i, weight ? normal * load(weight + i, lanes) : normal, lanes);
        });
    }
  });
}

// As `layer_norm_backward`.
EF_KERNEL(rms_norm_backward, float* grad_in, float* grad_weight, const float* grad, const float* in,
          const float* weight, const float* roots, i64 rows, i64 width, i64 block, float* parts,
          int threads) {
  const i64 blocks = ceil_div(rows, block);
  parallel_for(blocks, ceil_div(GRAIN, block * (width + 4 * LANES)), threads, [=](i64 begin, i64 end) {
    if (parts) __builtin_memset(parts + begin * width, 0, (end - begin) * width * sizeof(float));
    for (i64 r = begin * block; r < lesser(end * block, rows); ++r) {
      const float *x = in + r * width, *g = grad + r * width, root = roots[r];
      float* part = parts ? parts + r / block * width : nullptr;
      const auto weighted = [=](i64 i, i64 lanes) {
        return weight ? load(g + i, lanes) * load(weight + i, lanes) : load(g + i, lanes);
      };
      double total[1][MOST_ROWS];
      add_up(total, 0, width, [=](vfloat* sums, i64 i, i64 lanes) {
        const vfloat normal = load(x + i, lanes) / root;
        sums[0] += weighted(i, lanes) * normal;
        if (part) store(part + i, load(part + i, lanes) + load(g + i, lanes) * normal, lanes);
      });
      const float slope = total[0][0] / width;
      for_each_vector(grad_in ? width : 0, [=](i64 i, i64 lanes) {
        store(grad_in + r * width + i, (weighted(i, lanes) - load(x + i, lanes) / root * slope) / root,
              lanes);
      });
    }
  });
  if (grad_weight) add_up_columns(grad_weight, parts, blocks, width, threads);
}
