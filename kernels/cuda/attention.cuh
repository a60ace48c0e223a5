// What attention does between its matrix products, a block for each row of float32 scores.
//
// A matrix of scores is that of one head of keys. Its rows are some queries, and within a query the heads
// that share those keys. Its columns are the first `width` keys.
#pragma once

#include "cuda/device.cuh"

namespace ef {

struct Attention {
  i64 key_heads, groups, queries, keys, causal, bias_strides[4];
  double scale, gain, lift;  // weights are stored times `lift`, which keeps float16 from losing the small ones
};

template <class Bias>
struct ScoreRow {
  const float* scores;
  const Bias* bias;
  const unsigned char* kept;
  float *peak, *inverse;
  i64 start, seen, first_bit;
  const Attention& problem;

  template <class Kernel>
  EF_INLINE explicit ScoreRow(const Kernel& k) : kept(k.kept), problem(k.problem) {
    const Attention& p = problem;
    const i64 matrix = blockIdx.x / k.rows, row = blockIdx.x % k.rows, query = k.first + row / p.groups;
    const i64 batch = matrix / p.key_heads, head = matrix % p.key_heads * p.groups + row % p.groups;
    const i64 plane = batch * p.key_heads * p.groups + head, *strides = p.bias_strides;
    start = blockIdx.x * k.width, scores = k.scores + start;
    bias = k.bias ? k.bias + batch * strides[0] + head * strides[1] + query * strides[2] : nullptr;
    peak = k.statistics ? k.statistics + 2 * plane * p.queries + query : nullptr;
    inverse = peak ? peak + p.queries : nullptr;
    seen = p.causal && query < k.width ? query + 1 : k.width, first_bit = plane * p.keys * p.queries + query;
  }

  EF_INLINE float score(i64 key) const {
    return scores[key] * float(problem.scale) + (bias ? widen(bias[key * problem.bias_strides[3]]) : 0.f);
  }
  // A factor, not a choice, so that NaN survives being dropped.
  EF_INLINE float keeps(i64 key) const {
    const i64 bit = first_bit + key * problem.queries;
    return !kept || kept[bit >> 3] >> (bit & 7) & 1;
  }
};

// `bias`, `kept` and `statistics` may be null. `weights` lack dropout's gain, and may be the scores.
template <class T, class Bias>
struct AttentionWeights {
  T* weights;
  const float* scores;
  const Bias* bias;
  const unsigned char* kept;
  float* statistics;
  i64 first, rows, width;
  Attention problem;

  EF_INLINE void run() const {
    const ScoreRow<Bias> row(*this);
    const float largest = over_row<Amax>(row.seen, [&](i64 i) { return row.score(i); });
    const bool blind = largest == -infinity<float>();
    const float peak = blind ? 0.f : largest;
    const float sum = over_row<Sum>(row.seen, [&](i64 i) { return exp(row.score(i) - peak); });
    const float inverse = blind ? 0.f : 1.f / sum, lifted = inverse * float(problem.lift);
    for (i64 i = threadIdx.x; i < width; i += blockDim.x)
      store(weights[row.start + i], i < row.seen ? exp(row.score(i) - peak) * lifted * row.keeps(i) : 0.f);
    if (statistics && threadIdx.x == 0) *row.peak = peak, *row.inverse = inverse;
  }
};

// The same weights again, and from their gradient that of the scores, less its factor `scale`.
template <class T, class Bias>
struct AttentionSlopes {
  T *weights, *slopes;
  const float *scores, *grads;
  const Bias* bias;
  const unsigned char* kept;
  float* statistics;
  i64 first, rows, width;
  Attention problem;

  EF_INLINE void run() const {
    const ScoreRow<Bias> row(*this);
    const float peak = *row.peak, inverse = *row.inverse;
    const auto weight = [&](i64 i) { return exp(row.score(i) - peak) * inverse; };
    const auto grad = [&](i64 i) { return grads[row.start + i] * row.keeps(i) * float(problem.gain); };
    const float mean = over_row<Sum>(row.seen, [&](i64 i) { return weight(i) * grad(i); });
    for (i64 i = threadIdx.x; i < width; i += blockDim.x) {
      const float own = i < row.seen ? weight(i) : 0.f, slope = i < row.seen ? own * (grad(i) - mean) : 0.f;
      store(weights[row.start + i], own * row.keeps(i) * float(problem.lift));
      store(slopes[row.start + i], slope);
    }
  }
};

}  // namespace ef
