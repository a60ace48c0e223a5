// The one elementwise loop over float32. The output may be exactly one of the inputs.
#include "common/functors.h"
#include "cpu/strided.h"

using namespace ef;

namespace {

using Layout = ElementwiseLayout;

// A run of one input. Element i is at data[i & mask], so a mask of 0 repeats one vector.
struct Source {
  const float* data;
  i64 mask;
};

// All that is compiled for each functor: its loop over a run of adjacent outputs.
using RunLoop = void (*)(float* out, const Source* in, i64 length);

template <class Functor, int... K>
void run_loop(float* out, const Source* in, i64 length) {
  const Source sources[] = {in[K]...};
  for_each_vector(length, [&](i64 i, i64 count) {
    // Idle lanes hold 1, which no functor is slow on.
    store(out + i, Functor::apply(load(sources[K].data + (i & sources[K].mask), count, 1.f)...), count);
  });
}

// Operands that are neither adjacent nor repeated pass through buffers of this many elements.
constexpr i64 STAGE = 256;

template <int INPUTS>
EF_INLINE void map_run(RunLoop loop, float* const* data, const i64* stride, i64 length) {
  alignas(64) float staged[INPUTS + 1][STAGE];
  Source sources[INPUTS];
  for (int k = 1; k <= INPUTS; ++k) {
    if (stride[k] == 1) {
      sources[k - 1] = {data[k], -1};
    } else if (stride[k] == 0) {
      store(staged[k], splat(*data[k]));
      sources[k - 1] = {staged[k], 0};
    } else {
      for (i64 i = 0; i < length; ++i) staged[k][i] = data[k][i * stride[k]];
      sources[k - 1] = {staged[k], -1};
    }
  }
  if (stride[0] == 1) return loop(data[0], sources, length);
  loop(staged[0], sources, length);
  for (i64 i = 0; i < length; ++i) data[0][i * stride[0]] = staged[0][i];
}

// A mask is an array of bools. It is staged as floats, so that one loop serves it too.
EF_INLINE void stage_mask(float* staged, const unsigned char* mask, i64 stride, i64 length) {
  if (stride == 1)
    for (i64 i = 0; i < length; ++i) staged[i] = mask[i];
  else
    for (i64 i = 0; i < (stride ? length : 1); ++i) staged[i] = mask[i * stride];
}

// If MASKED, the first input is a mask.
template <int INPUTS, bool MASKED = false>
void map(RunLoop loop, i64 grain, const Layout& layout, const Operand* operands, int threads) {
  constexpr int N = INPUTS + 1;
  const i64* stride = layout.dims[0].stride;
  float numbers[N];
  float* base[N];
  i64 steps[N];
  bool direct = stride[0] == 1 && !MASKED;
  for (int k = 0; k < N; ++k) {
    const bool scalar = layout.scalars >> k & 1;
    if (scalar) numbers[k] = float(operands[k].number);
    base[k] = scalar ? &numbers[k] : operands[k].data;
    steps[k] = MASKED && k == 1 ? stride[k] != 0 : stride[k];
    direct &= stride[k] == 0 || stride[k] == 1;
  }
  // Threads part between whole vectors, so each element meets the same instructions however many run.
  const auto snap = [&](i64 position) { return position - position % layout.dims[0].size % LANES; };
  parallel_for(element_count(layout.dims, layout.rank), grain, threads, [&](i64 begin, i64 end) {
    for_each_run<N>(layout.dims, layout.rank, snap(begin), snap(end), [&](const i64* offsets, i64 length) {
      const i64 step = direct ? length : STAGE;
      for (i64 done = 0; done < length; done += step) {
        alignas(64) float mask[MASKED ? STAGE : 1];
        float* data[N];
        for (int k = 0; k < N; ++k)
          data[k] = MASKED && k == 1 ? mask : base[k] + offsets[k] + done * stride[k];
        const i64 count = lesser(step, length - done);
        if (MASKED)
          stage_mask(mask, (unsigned char*)base[1] + offsets[1] + done * stride[1], stride[1], count);
        map_run<INPUTS>(loop, data, steps, count);
      }
    });
  });
}

constexpr i64 CHEAP = GRAIN, COSTLY = GRAIN / 4;

template <class Functor, int... K>
EF_INLINE void launch(i64 grain, const Layout& layout, const Operand* operands, int threads) {
  map<sizeof...(K)>(run_loop<Functor, K...>, grain, layout, operands, threads);
}

}  // namespace

#define INPUTS_1 0
#define INPUTS_2 0, 1
#define INPUTS_3 0, 1, 2
#define INPUTS_4 0, 1, 2, 3
#define OPERANDS_1(each) each out, each a
#define OPERANDS_2(each) OPERANDS_1(each), each b
#define OPERANDS_3(each) OPERANDS_2(each), each c
#define OPERANDS_4(each) OPERANDS_3(each), each d
#define ELEMENTWISE(name, Functor, inputs, grain)                                  \
  EF_KERNEL(name, const Layout* layout, OPERANDS_##inputs(Operand), int threads) { \
    const Operand operands[] = {OPERANDS_##inputs()};                              \
    launch<Functor, INPUTS_##inputs>(grain, *layout, operands, threads);           \
  }

ELEMENTWISE(neg, Neg, 1, CHEAP)
ELEMENTWISE(abs, Abs, 1, CHEAP)
ELEMENTWISE(exp, Exp, 1, COSTLY)
ELEMENTWISE(log, Log, 1, COSTLY)
ELEMENTWISE(log1p, Log1P, 1, COSTLY)
ELEMENTWISE(sqrt, Sqrt, 1, CHEAP)
ELEMENTWISE(rsqrt, Rsqrt, 1, CHEAP)
ELEMENTWISE(reciprocal, Reciprocal, 1, CHEAP)
ELEMENTWISE(erf, Erf, 1, COSTLY)
ELEMENTWISE(sign, Sign, 1, CHEAP)
ELEMENTWISE(add, Add, 2, CHEAP)
ELEMENTWISE(sub, Sub, 2, CHEAP)
ELEMENTWISE(mul, Mul, 2, CHEAP)
ELEMENTWISE(div, Div, 2, CHEAP)
ELEMENTWISE(maximum, Maximum, 2, CHEAP)
ELEMENTWISE(minimum, Minimum, 2, CHEAP)
ELEMENTWISE(add_scaled, AddScaled, 3, CHEAP)
ELEMENTWISE(weighted, Weighted, 2, CHEAP)
ELEMENTWISE(lerp, Lerp, 3, CHEAP)
ELEMENTWISE(clamp_between, ClampBetween, 3, CHEAP)
ELEMENTWISE(tanh, Tanh, 1, COSTLY)
ELEMENTWISE(tanh_backward, TanhBackward, 2, CHEAP)
ELEMENTWISE(sigmoid, Sigmoid, 1, COSTLY)
ELEMENTWISE(sigmoid_backward, SigmoidBackward, 2, CHEAP)
ELEMENTWISE(relu, Relu, 1, CHEAP)
ELEMENTWISE(relu_backward, ReluBackward, 2, CHEAP)
ELEMENTWISE(leaky_relu, LeakyRelu, 2, CHEAP)
ELEMENTWISE(leaky_relu_backward, LeakyReluBackward, 3, CHEAP)
ELEMENTWISE(hardtanh_backward, HardtanhBackward, 4, CHEAP)
ELEMENTWISE(hardsigmoid, Hardsigmoid, 1, CHEAP)
ELEMENTWISE(hardsigmoid_backward, HardsigmoidBackward, 2, CHEAP)
ELEMENTWISE(hardswish, Hardswish, 1, CHEAP)
ELEMENTWISE(hardswish_backward, HardswishBackward, 2, CHEAP)
ELEMENTWISE(elu, Elu, 2, COSTLY)
ELEMENTWISE(elu_backward, EluBackward, 3, COSTLY)
ELEMENTWISE(softplus, Softplus, 3, COSTLY)
ELEMENTWISE(softplus_backward, SoftplusBackward, 4, COSTLY)
ELEMENTWISE(gelu, Gelu, 1, COSTLY)
ELEMENTWISE(gelu_backward, GeluBackward, 2, COSTLY)
ELEMENTWISE(gelu_tanh, GeluTanh, 1, COSTLY)
ELEMENTWISE(gelu_tanh_backward, GeluTanhBackward, 2, COSTLY)
ELEMENTWISE(silu, Silu, 1, COSTLY)
ELEMENTWISE(silu_backward, SiluBackward, 2, COSTLY)
ELEMENTWISE(mish, Mish, 1, COSTLY)
ELEMENTWISE(mish_backward, MishBackward, 2, COSTLY)
ELEMENTWISE(binary_cross_entropy, BinaryCrossEntropy, 2, COSTLY)

EF_KERNEL(select_where, const Layout* layout, OPERANDS_3(Operand), int threads) {
  const Operand operands[] = {OPERANDS_3()};
  map<3, true>(run_loop<Select, INPUTS_3>, CHEAP, *layout, operands, threads);
}

// out[r, c] = matrix[r, c] + row[c], all contiguous; `out` may be `matrix`.
EF_KERNEL(rowwise_add, float* out, float* matrix, float* row, i64 rows, i64 columns, int threads) {
  Layout layout;
  layout.rank = 2;
  layout.scalars = 0;
  layout.dims[0] = {columns, {1, 1, 1}};
  layout.dims[1] = {rows, {columns, columns, 0}};
  const Operand operands[] = {{out}, {matrix}, {row}};
  launch<RowwiseAdd, INPUTS_2>(CHEAP, layout, operands, threads);
}
