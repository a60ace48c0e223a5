// The elementwise ops, each with the dtypes that it has a loop for. Half precision runs the loop of float32.
#include "common/functors.h"
#include "cpu/array/map.h"

using namespace ef;

// A functor for plain loops alone, whose result may have another type.
#define PLAIN(Name, parameters, ...)                               \
  struct Name {                                                    \
    template <class T>                                             \
    static EF_INLINE auto apply parameters { return __VA_ARGS__; } \
  }

namespace {

constexpr i64 CHEAP = GRAIN, COSTLY = GRAIN / 4;

EF_INLINE float magnitude(float x) { return __builtin_fabsf(x); }
EF_INLINE double magnitude(double x) { return __builtin_fabs(x); }

PLAIN(Eq, (T a, T b), a == b);
PLAIN(Ne, (T a, T b), a != b);
PLAIN(Lt, (T a, T b), a < b);
PLAIN(Le, (T a, T b), a <= b);
PLAIN(Gt, (T a, T b), a > b);
PLAIN(Ge, (T a, T b), a >= b);
PLAIN(IsNan, (T x), x != x);
PLAIN(IsFinite, (T x), magnitude(x) < T(__builtin_inf()));
PLAIN(IsInf, (T x), magnitude(x) == T(__builtin_inf()));
PLAIN(LogicalNot, (T x), x == 0);
PLAIN(LogicalAnd, (T a, T b), bool((a != 0) & (b != 0)));
PLAIN(LogicalOr, (T a, T b), (a | b) != 0);
PLAIN(LogicalXor, (T a, T b), (a != 0) != (b != 0));
PLAIN(BitwiseNot, (T x), T(sizeof x == 1 ? LogicalNot::apply(x) : ~x));
PLAIN(BitwiseAnd, (T a, T b), T(sizeof a == 1 ? LogicalAnd::apply(a, b) : a & b));
PLAIN(BitwiseOr, (T a, T b), T(sizeof a == 1 ? LogicalOr::apply(a, b) : a | b));
PLAIN(BitwiseXor, (T a, T b), T(sizeof a == 1 ? LogicalXor::apply(a, b) : a ^ b));
PLAIN(Square, (T x, T), x * x);
PLAIN(Cube, (T x, T), x * x * x);
PLAIN(Root, (T x, T), Sqrt::apply(x));
PLAIN(InverseRoot, (T x, T), Rsqrt::apply(x));

// The processor would trap on the least integer over -1, and on a 0 that another thread has just written.
template <bool NARROW>
EF_INLINE i64 floor_quotient(i64 a, i64 b) {
  const i64 whole = NARROW ? i32(double(i32(a)) / (i32(b) | (i32(b) == 0)))  // exact, and makes vectors
                    : u64(b) + 1 < 2 ? i64(-u64(a))
                                     : a / b;
  return whole - ((u64(whole) * b != u64(a)) & ((a ^ b) < 0));
}

PLAIN(FloorDivide, (T a, T b), floor_quotient<false>(a, b));
PLAIN(Remainder, (T a, T b), T(a - u64(floor_quotient<false>(a, b)) * b));
PLAIN(NarrowFloorDivide, (T a, T b), floor_quotient<true>(a, b));
PLAIN(NarrowRemainder, (T a, T b), T(a - u64(floor_quotient<true>(a, b)) * b));

// The type that a loop over T computes in. Sums and products of int64 wrap, as only unsigned ones may in C++.
template <class T> constexpr Type TYPE_OF = FLOAT32;
template <> constexpr Type TYPE_OF<double> = FLOAT64;
template <> constexpr Type TYPE_OF<i64> = INT64;
template <> constexpr Type TYPE_OF<u64> = INT64;
template <> constexpr Type TYPE_OF<u8> = BOOL;
template <> constexpr Type TYPE_OF<bool> = BOOL;

template <class T> struct Stored { using type = T; };
template <> struct Stored<bool> { using type = u8; };
template <int, class T> using Each = T;

// That of the output or, if that is bool, of the first input that is a tensor.
Type computed_type(const Specs& specs) {
  const Type type = specs[specs.size - 1]->type();
  if (type != BOOL) return is_half(type) ? FLOAT32 : type;
  for (i64 k = 0; k + 1 < specs.size; ++k)
    if (!specs[k]->is_number()) return specs[k]->type();
  return Type{};
}

template <class Functor, int... K>
struct Formula {
  template <class T>
  static i64 plan_for(Plan* plan, const Specs& specs, i64 grain) {
    using Result = decltype(Functor::apply(Each<K, T>{}...));
    RunLoop loop;
    if constexpr (sizeof(T) == sizeof(vfloat)) loop = vector_loop<Functor, K...>;
    else loop = plain_loop<Functor, typename Stored<Result>::type, T, K...>;
    return plan_map(plan, specs, loop, TYPE_OF<T>, TYPE_OF<Result>, grain);
  }

  template <class... T>
  static i64 plan(Plan* plan, const Specs& specs, i64 grain) {
    const Type type = computed_type(specs);
    i64 used = 0;
    ((used = type == TYPE_OF<T> ? plan_for<T>(plan, specs, grain) : used), ...);
    return used;
  }
};

template <class Functor>
RunLoop power_loop(Type type) {
  return type == FLOAT32 ? vector_loop<Functor, 0, 1> : plain_loop<Functor, double, double, 0, 1>;
}

}  // namespace

#define INPUTS_1 0
#define INPUTS_2 0, 1
#define INPUTS_3 0, 1, 2
#define INPUTS_4 0, 1, 2, 3
#define ELEMENTWISE(name, Functor, inputs, grain, ...)                                \
  EF_PLANNER(name, Plan* plan, const Specs* specs) {                                  \
    return Formula<Functor, INPUTS_##inputs>::plan<__VA_ARGS__>(plan, *specs, grain); \
  }

ELEMENTWISE(neg, Neg, 1, CHEAP, vfloat, double, u64)
ELEMENTWISE(abs, Abs, 1, CHEAP, vfloat)
ELEMENTWISE(exp, Exp, 1, COSTLY, vfloat)
ELEMENTWISE(log, Log, 1, COSTLY, vfloat)
ELEMENTWISE(log1p, Log1P, 1, COSTLY, vfloat)
ELEMENTWISE(sqrt, Sqrt, 1, CHEAP, vfloat)
ELEMENTWISE(rsqrt, Rsqrt, 1, CHEAP, vfloat)
ELEMENTWISE(reciprocal, Reciprocal, 1, CHEAP, vfloat)
ELEMENTWISE(erf, Erf, 1, COSTLY, vfloat)
ELEMENTWISE(erfinv, Erfinv, 1, COSTLY, vfloat)
ELEMENTWISE(sign, Sign, 1, CHEAP, vfloat)
ELEMENTWISE(round, Round, 1, CHEAP, vfloat)
ELEMENTWISE(floor, Floor, 1, CHEAP, vfloat)
ELEMENTWISE(ceil, Ceil, 1, CHEAP, vfloat)
ELEMENTWISE(trunc, Trunc, 1, CHEAP, vfloat)
ELEMENTWISE(add, Add, 2, CHEAP, vfloat, double, u64)
ELEMENTWISE(sub, Sub, 2, CHEAP, vfloat, double, u64)
ELEMENTWISE(mul, Mul, 2, CHEAP, vfloat, double, u64)
ELEMENTWISE(div, Div, 2, CHEAP, vfloat, double)
ELEMENTWISE(maximum, Maximum, 2, CHEAP, vfloat, double, i64)
ELEMENTWISE(minimum, Minimum, 2, CHEAP, vfloat, double, i64)
ELEMENTWISE(add_scaled, AddScaled, 3, CHEAP, vfloat, double, u64)
ELEMENTWISE(weighted, Weighted, 2, CHEAP, vfloat)
ELEMENTWISE(lerp, Lerp, 3, CHEAP, vfloat)
ELEMENTWISE(clamp_between, ClampBetween, 3, CHEAP, vfloat, double, i64)
ELEMENTWISE(tanh, Tanh, 1, COSTLY, vfloat)
ELEMENTWISE(tanh_backward, TanhBackward, 2, CHEAP, vfloat)
ELEMENTWISE(sigmoid, Sigmoid, 1, COSTLY, vfloat)
ELEMENTWISE(sigmoid_backward, SigmoidBackward, 2, CHEAP, vfloat)
ELEMENTWISE(relu, Relu, 1, CHEAP, vfloat)
ELEMENTWISE(relu_backward, ReluBackward, 2, CHEAP, vfloat)
ELEMENTWISE(leaky_relu, LeakyRelu, 2, CHEAP, vfloat)
ELEMENTWISE(leaky_relu_backward, LeakyReluBackward, 3, CHEAP, vfloat)
ELEMENTWISE(hardtanh_backward, HardtanhBackward, 4, CHEAP, vfloat)
ELEMENTWISE(hardsigmoid, Hardsigmoid, 1, CHEAP, vfloat)
ELEMENTWISE(hardsigmoid_backward, HardsigmoidBackward, 2, CHEAP, vfloat)
ELEMENTWISE(hardswish, Hardswish, 1, CHEAP, vfloat)
ELEMENTWISE(hardswish_backward, HardswishBackward, 2, CHEAP, vfloat)
ELEMENTWISE(elu, Elu, 2, COSTLY, vfloat)
ELEMENTWISE(elu_backward, EluBackward, 3, COSTLY, vfloat)
ELEMENTWISE(softplus, Softplus, 3, COSTLY, vfloat)
ELEMENTWISE(softplus_backward, SoftplusBackward, 4, COSTLY, vfloat)
ELEMENTWISE(gelu, Gelu, 1, COSTLY, vfloat)
ELEMENTWISE(gelu_backward, GeluBackward, 2, COSTLY, vfloat)
ELEMENTWISE(gelu_tanh, GeluTanh, 1, COSTLY, vfloat)
ELEMENTWISE(gelu_tanh_backward, GeluTanhBackward, 2, COSTLY, vfloat)
ELEMENTWISE(silu, Silu, 1, COSTLY, vfloat)
ELEMENTWISE(silu_backward, SiluBackward, 2, COSTLY, vfloat)
ELEMENTWISE(mish, Mish, 1, COSTLY, vfloat)
ELEMENTWISE(mish_backward, MishBackward, 2, COSTLY, vfloat)
ELEMENTWISE(binary_cross_entropy, BinaryCrossEntropy, 2, COSTLY, vfloat)
ELEMENTWISE(select_where, Select, 3, CHEAP, vfloat, double, i64, u8)
ELEMENTWISE(pow, Square, 2, CHEAP, vfloat, double)
ELEMENTWISE(remainder, Remainder, 2, COSTLY, i64)
ELEMENTWISE(floor_divide, FloorDivide, 2, COSTLY, i64)
ELEMENTWISE(eq, Eq, 2, CHEAP, float, double, i64)
ELEMENTWISE(ne, Ne, 2, CHEAP, float, double, i64)
ELEMENTWISE(lt, Lt, 2, CHEAP, float, double, i64)
ELEMENTWISE(le, Le, 2, CHEAP, float, double, i64)
ELEMENTWISE(gt, Gt, 2, CHEAP, float, double, i64)
ELEMENTWISE(ge, Ge, 2, CHEAP, float, double, i64)
ELEMENTWISE(isnan, IsNan, 1, CHEAP, float, double)
ELEMENTWISE(isfinite, IsFinite, 1, CHEAP, float, double)
ELEMENTWISE(isinf, IsInf, 1, CHEAP, float, double)
ELEMENTWISE(logical_not, LogicalNot, 1, CHEAP, u8)
ELEMENTWISE(logical_and, LogicalAnd, 2, CHEAP, u8)
ELEMENTWISE(logical_or, LogicalOr, 2, CHEAP, u8)
ELEMENTWISE(logical_xor, LogicalXor, 2, CHEAP, u8)
ELEMENTWISE(bitwise_not, BitwiseNot, 1, CHEAP, u8, i64)
ELEMENTWISE(bitwise_and, BitwiseAnd, 2, CHEAP, u8, i64)
ELEMENTWISE(bitwise_or, BitwiseOr, 2, CHEAP, u8, i64)
ELEMENTWISE(bitwise_xor, BitwiseXor, 2, CHEAP, u8, i64)

// Inputs that the op lacks are null.
EF_KERNEL(map, const Plan* plan, Operand out, Operand a, Operand b, Operand c, Operand d, int threads) {
  const Operand operands[] = {out, a, b, c, d};
  map(*plan, plan->loop, operands, threads);
}

// Returns true, having written nothing, unless the exponent is one of the usual numbers.
EF_EXPORT(int, power, const Plan* plan, Operand out, Operand base, Operand exponent, int threads) {
  const RunLoop loop = exponent.real == 2      ? plan->loop
                       : exponent.real == 3    ? power_loop<Cube>(plan->computed)
                       : exponent.real == 0.5  ? power_loop<Root>(plan->computed)
                       : exponent.real == -0.5 ? power_loop<InverseRoot>(plan->computed)
                                               : nullptr;
  const Operand operands[] = {out, base, exponent};
  if (loop) map(*plan, loop, operands, threads);
  return !loop;
}

// Of int64. Returns true, having written nothing, if a divisor is 0.
EF_EXPORT(int, divide, const Plan* plan, Operand out, Operand dividend, Operand divisor, int threads) {
  const Walk& walk = plan->walk;
  const Operand operands[] = {out, dividend, divisor};
  u64 zeros = 0, sizes = 0;
  for_each_run<3>(walk.dims, walk.rank, 0, walk.count(), [&](const i64* offsets, i64 length) {
    for (int k = 1; k < 3; ++k) {
      const Port port = plan->ports[k];
      const i64* run = port.is_number ? &operands[k].whole : static_cast<i64*>(operands[k].data) + offsets[k];
      const i64 step = walk.dims[0].stride[k];
      u64 zero = 0, size = 0;
      for (i64 i = 0; i < (step ? length : 1); ++i)
        zero |= !run[i * step], size |= run[i * step] + (u64(1) << 30);
      zeros |= k == 2 ? zero : 0, sizes |= size;
    }
  });
  const bool floors = plan->loop == plain_loop<FloorDivide, i64, i64, 0, 1>;
  const RunLoop narrow =
      floors ? plain_loop<NarrowFloorDivide, i64, i64, 0, 1> : plain_loop<NarrowRemainder, i64, i64, 0, 1>;
  if (!zeros) map(*plan, sizes >> 31 ? plan->loop : narrow, operands, threads);
  return zeros;
}

// out[r, c] = matrix[r, c] + row[c], all contiguous; `out` may be `matrix`.
EF_KERNEL(rowwise_add, float* out, const float* matrix, const float* row, i64 rows, i64 columns,
          int threads) {
  parallel_for(rows, ceil_div(CHEAP, greater(columns, 1)), threads, [=](i64 begin, i64 end) {
    for (i64 at = begin * columns; at < end * columns; at += columns)
      for_each_vector(columns, [=](i64 i, i64 count) {
        store(out + at + i, RowwiseAdd::apply(load(matrix + at + i, count), load(row + i, count)), count);
      });
  });
}
