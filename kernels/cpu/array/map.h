// The one elementwise loop. The output may be exactly one of the inputs.
#pragma once

#include "cpu/array/cast.h"
#include "cpu/strided.h"

namespace ef {
namespace {

constexpr int MAX_INPUTS = 4;
constexpr i64 STAGE = 256;  // elements of an operand that pass through a buffer at once

// The elements in one step of a loop: a whole vector of results.
constexpr i64 BLOCK = 16, BLOCK_OF_BYTES = 64;

// A run of one input. The block from element i on is at data[i & mask], so a mask of 0 repeats one block.
struct Source {
  const void* data;
  i64 mask;

  template <class T>
  EF_INLINE const T* at(i64 i) const { return static_cast<const T*>(data) + (i & mask); }
};

// All that is compiled for a functor and a dtype: its loop over a run of adjacent outputs.
using RunLoop = void (*)(void* out, const Source* in, i64 length);

template <class Functor, int... K>
void vector_loop(void* out, const Source* in, i64 length) {
  const Source sources[] = {in[K]...};
  for_each_vector(length, [&](i64 i, i64 count) {
    // Idle lanes hold 1, which no functor is slow on.
    const vfloat result = Functor::apply(load(sources[K].template at<float>(i), count, 1.f)...);
    store(static_cast<float*>(out) + i, result, count);
  });
}

template <i64 SIZE, class Functor, class T, int... K, class Result>
EF_INLINE void plain_blocks(Result* results, const Source* sources, i64& i, i64 length) {
  for (; i + SIZE <= length; i += SIZE) {
#pragma omp simd
    for (i64 lane = 0; lane < SIZE; ++lane)
      results[i + lane] = Functor::apply(sources[K].template at<T>(i)[lane]...);
  }
}

// For a formula so simple that the compiler makes the vectors.
template <class Functor, class Result, class T, int... K>
void plain_loop(void* out, const Source* in, i64 length) {
  const Source sources[] = {in[K]...};
  Result* results = static_cast<Result*>(out);
  i64 i = 0;
  if constexpr (sizeof(Result) == 1)
    plain_blocks<BLOCK_OF_BYTES, Functor, T, K...>(results, sources, i, length);
  plain_blocks<BLOCK, Functor, T, K...>(results, sources, i, length);
#pragma GCC unroll 1
  for (; i < length; ++i) results[i] = Functor::apply(*sources[K].template at<T>(i)...);
}

// How one operand reaches the loop.
struct Port {
  Convert convert;  // null if it is read or written where it lies
  i64 itemsize;
  bool is_number;
  bool is_fixed;  // it is one element throughout
  bool is_splat;  // it is one float32 along each run, which is too common to call `convert` for
};

struct Plan {
  RunLoop loop;
  i64 inputs, grain, block;
  Type computed;
  bool is_staged;  // some operand passes through a buffer
  Port ports[1 + MAX_INPUTS];
  Walk walk;
};

// `specs` are the inputs and then the output. The loop computes in one type, and gives `result`.
// A number comes as a double if the type is floating, and else as an int64.
inline i64 plan_map(Plan* plan, const Specs& specs, RunLoop loop, Type computed, Type result, i64 grain) {
  const Spec* operands[1 + MAX_INPUTS] = {specs[specs.size - 1]};
  for (i64 k = 1; k < specs.size; ++k) operands[k] = specs[k - 1];
  Walk& walk = plan->walk;
  walk.cover(operands, specs.size), walk.sort(0), walk.merge(), walk.put_longer_first();
  plan->loop = loop, plan->inputs = specs.size - 1, plan->grain = grain, plan->computed = computed;
  plan->block = result == BOOL ? BLOCK_OF_BYTES : BLOCK, plan->is_staged = false;
  for (i64 k = 0; k < specs.size; ++k) {
    const bool is_number = operands[k]->is_number();
    const Type stored = !is_number ? operands[k]->type() : is_floating(computed) ? FLOAT64 : INT64;
    const i64 stride = walk.dims[0].stride[k];
    bool is_fixed = k > 0;
    for (i64 d = 0; d < walk.rank; ++d) is_fixed &= is_number || !walk.dims[d].stride[k];
    const bool is_splat = !stride && stored == FLOAT32 && computed == FLOAT32 && result != BOOL;
    Port& port = plan->ports[k] = {nullptr, bytes_of(stored), is_number, is_fixed, is_splat};
    if (!is_fixed && stride == 1 && stored == (k ? computed : result)) continue;
    if (!(port.convert = k ? converter(computed, stored) : converter(stored, result))) return 0;
    plan->is_staged |= !is_fixed && stride != 0;
  }
  return bytes_used(plan);
}

template <int N>
void map_range(const Plan& plan, RunLoop loop, const Operand* operands, i64 begin, i64 end) {
  alignas(64) u64 staged[N][STAGE];
  Port ports[N];
  Source sources[N];
  const i64* stride = plan.walk.dims[0].stride;
  for (int k = 0; k < N; ++k) {
    ports[k] = plan.ports[k];
    sources[k] = {staged[k], ports[k].is_fixed || !stride[k] ? 0 : -1};
    if (ports[k].is_fixed)
      ports[k].convert(staged[k], 1, ports[k].is_number ? operands + k : operands[k].data, 0, plan.block);
  }
  for_each_run<N>(plan.walk.dims, plan.walk.rank, begin, end, [&](const i64* offsets, i64 length) {
    const i64 step = plan.is_staged ? STAGE : length;
    for (i64 done = 0; done < length; done += step) {
      const i64 count = lesser(step, length - done);
      const auto place = [&](int k) {
        return static_cast<char*>(operands[k].data) + (offsets[k] + done * stride[k]) * ports[k].itemsize;
      };
#pragma GCC unroll 4
      for (int k = 1; k < N; ++k) {
        if (!ports[k].convert) sources[k].data = place(k);
        else if (ports[k].is_fixed) continue;
        else if (ports[k].is_splat) store((float*)staged[k], splat(*(const float*)place(k)));
        else ports[k].convert(staged[k], 1, place(k), stride[k], stride[k] ? count : plan.block);
      }
      loop(ports[0].convert ? static_cast<void*>(staged[0]) : place(0), sources + 1, count);
      if (ports[0].convert) ports[0].convert(place(0), stride[0], staged[0], 1, count);
    }
  });
}

// `operands` are the output and then the inputs.
inline void map(const Plan& plan, RunLoop loop, const Operand* operands, int threads) {
  constexpr decltype(&map_range<2>) RANGES[] = {map_range<2>, map_range<3>, map_range<4>, map_range<5>};
  const auto range = RANGES[plan.inputs - 1];
  const i64 count = plan.walk.count();
  if (threads == 1) return range(plan, loop, operands, 0, count);
  // Threads part between whole vectors, so each element meets the same instructions however many run.
  const auto snap = [&](i64 position) { return position - position % plan.walk.dims[0].size % plan.block; };
  parallel_for(count, plan.grain, threads,
               [&](i64 begin, i64 end) { range(plan, loop, operands, snap(begin), snap(end)); });
}

}  // namespace
}  // namespace ef
