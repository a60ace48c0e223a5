// The elementwise ops that also take integers or bool; table.h explains a row.
#include "cpu/array/whole_functors.h"

using namespace ef;

namespace ef {
namespace {

// In place of vfloat, for a functor that changes only the sign bit: bfloat16 then needs no rounding.
template <u32 CLEARED, u32 FLIPPED> struct OnSignBit {};

template <class Functor, u32 CLEARED, u32 FLIPPED, i64 GRAIN_OF>
struct Row<Functor, OnSignBit<CLEARED, FLIPPED>, GRAIN_OF, 0> {
  static void of_bfloat16(void* out, const Source* in, i64 length) {
    constexpr u32 SIGNS = 0x80008000u;
    const Source source = *in;
    const u32 repeated = source.bits | source.bits >> 16;
    for (i64 i = 0; i < length; i += 2 * LANES) {
      const vuint pairs = pairs_of(source, i, length - i) | repeated;
      const vuint results = (pairs & ~(CLEARED * SIGNS)) ^ (FLIPPED * SIGNS);
      if (length - i >= 2 * LANES) __builtin_memcpy(static_cast<u16*>(out) + i, &results, sizeof results);
      else store_halves(static_cast<u16*>(out) + i, results, length - i);
    }
  }

  static constexpr Loops loops() {
    Loops loops = Row<Functor, vfloat, GRAIN_OF, 0>::loops();
    if (!KEPT_SMALL) loops.of_bfloat16 = of_bfloat16;
    return loops;
  }
};

}  // namespace
}  // namespace ef

#define REALS vfloat, vdouble
#define WRAPPING u8, u32, u64
#define ORDERED u8, i32, i64
#define SIGNED(Functor) By<Functor, i32>, By<Functor, i64>

ELEMENTWISE(neg, Neg, 1, CHEAP, OnSignBit<0, 1>, vdouble, u32, u64)
ELEMENTWISE(abs, Abs, 1, CHEAP, OnSignBit<1, 0>, vdouble, SIGNED(WholeAbs))
ELEMENTWISE(sign, Sign, 1, CHEAP, REALS, SIGNED(WholeSign))
ELEMENTWISE(relu, Relu, 1, CHEAP, REALS, SIGNED(WholeRelu))
ELEMENTWISE(round, Whole<0>, 1, CHEAP, REALS, SIGNED(SetConstant))
ELEMENTWISE(floor, Whole<1>, 1, CHEAP, REALS, SIGNED(SetConstant))
ELEMENTWISE(ceil, Whole<2>, 1, CHEAP, REALS, SIGNED(SetConstant))
ELEMENTWISE(trunc, Whole<3>, 1, CHEAP, REALS, SIGNED(SetConstant))
ELEMENTWISE(add, Add, 2, CHEAP, REALS, WRAPPING, By<LogicalOr, bool>)
ELEMENTWISE(sub, Sub, 2, CHEAP, REALS, WRAPPING)
ELEMENTWISE(mul, Mul, 2, CHEAP, REALS, WRAPPING, By<LogicalAnd, bool>)
ELEMENTWISE(add_scaled, AddScaled, 3, CHEAP, REALS, u32, u64)
ELEMENTWISE(addcmul, Addcmul, 4, CHEAP, REALS, u64)
ELEMENTWISE(heaviside, Heaviside, 2, CHEAP, REALS, i64)
ELEMENTWISE(fmax, Fmax, 2, CHEAP, REALS, By<Maximum, i32>, By<Maximum, i64>)
ELEMENTWISE(fmin, Fmin, 2, CHEAP, REALS, By<Minimum, i32>, By<Minimum, i64>)
ELEMENTWISE(maximum, Maximum, 2, CHEAP, REALS, ORDERED, By<LogicalOr, bool>)
ELEMENTWISE(minimum, Minimum, 2, CHEAP, REALS, ORDERED, By<LogicalAnd, bool>)
ELEMENTWISE(clamp_between, ClampBetween, 3, CHEAP, REALS, ORDERED)
ELEMENTWISE(select_where, Select, 3, CHEAP, REALS, ORDERED, bool)
ELEMENTWISE(floor_divide, FloorDivide, 2, COSTLY, REALS, By<ByDoubles<Quotient<true>>, vlong>)
ELEMENTWISE(trunc_divide, TruncDivide, 2, COSTLY, REALS, By<ByDoubles<Quotient<false>>, vlong>)
ELEMENTWISE(remainder, Remainder, 2, COSTLY, REALS, By<ByDoubles<Rest<true>>, vlong>)
ELEMENTWISE(fmod, Fmod, 2, COSTLY, REALS, By<ByDoubles<Rest<false>>, vlong>)
ELEMENTWISE(gcd, ByDoubles<CommonDivisor>, 2, COSTLY, vlong)
ELEMENTWISE(lcm, CommonMultiple, 2, COSTLY, vlong)
ELEMENTWISE(pow, Pow, 2, COSTLY, REALS, By<WholePow, vlong>)

#define PREDICATE(name, Functor, inputs, ...) \
  ELEMENTWISE(name, Comparing<Functor>, inputs, CHEAP, float, double, __VA_ARGS__)

PREDICATE(eq, Eq, 2, ORDERED, bool)
PREDICATE(ne, Ne, 2, ORDERED, By<LogicalXor, bool>)
PREDICATE(lt, Lt, 2, ORDERED, bool)
PREDICATE(le, Le, 2, ORDERED, bool)
PREDICATE(gt, Gt, 2, ORDERED, bool)
PREDICATE(ge, Ge, 2, ORDERED, bool)
PREDICATE(isnan, IsNan, 1, SIGNED(Never))
PREDICATE(isinf, IsInf, 1, SIGNED(Never))
PREDICATE(isfinite, IsFinite, 1, SIGNED(Always))
PREDICATE(signbit, SignBit, 1, SIGNED(IsNegative))
PREDICATE(logical_not, LogicalNot, 1, ORDERED, bool)
PREDICATE(logical_and, LogicalAnd, 2, ORDERED, bool)
PREDICATE(logical_or, LogicalOr, 2, ORDERED, bool)
PREDICATE(logical_xor, LogicalXor, 2, ORDERED, bool)

ELEMENTWISE(isclose, IsClose, 4, CHEAP, float, double)
ELEMENTWISE(from_parts, Paired, 2, CHEAP, float, double)

ELEMENTWISE(bitwise_not, BitwiseNot, 1, CHEAP, WRAPPING, By<LogicalNot, bool>)
ELEMENTWISE(bitwise_and, BitwiseAnd, 2, CHEAP, WRAPPING, By<LogicalAnd, bool>)
ELEMENTWISE(bitwise_or, BitwiseOr, 2, CHEAP, WRAPPING, By<LogicalOr, bool>)
ELEMENTWISE(bitwise_xor, BitwiseXor, 2, CHEAP, WRAPPING, By<LogicalXor, bool>)
ELEMENTWISE(bitwise_left_shift, LeftShift, 2, CHEAP, u32, u64)
ELEMENTWISE(bitwise_right_shift, RightShift, 2, CHEAP, i32, i64)

namespace {

EF_FUNCTOR(Square, (T x, T), x * x);
EF_FUNCTOR(Cube, (T x, T), x * x * x);
EF_FUNCTOR(Root, (T x, T), sqrt(x));
EF_FUNCTOR(InverseRoot, (T x, T), Rsqrt::apply(x));
EF_FUNCTOR(Inverse, (T x, T), 1.f / x);
EF_FUNCTOR(First, (T x, T), x);

template <class Functor>
RunLoop power_loop(const MapPlan& plan) {
  const auto& loops = Formula<Functor, CHEAP, 0, 1>::template LOOPS<REALS>;
  return loops[plan.loops.computed == FLOAT64].over(plan.element);
}

}  // namespace

ELEMENTWISE(square, Square, 2, CHEAP, REALS)

// Of real numbers, by the plan of `pow` or, if the exponent is one of the usual numbers, by that of `square`.
EF_KERNEL(power, const MapPlan* general, const MapPlan* plan, Operand out, Operand base, Operand exponent,
          int threads) {
  const RunLoop loop = exponent.real == 2      ? plan->loop
                       : exponent.real == 3    ? power_loop<Cube>(*plan)
                       : exponent.real == 0.5  ? power_loop<Root>(*plan)
                       : exponent.real == -0.5 ? power_loop<InverseRoot>(*plan)
                       : exponent.real == -1   ? power_loop<Inverse>(*plan)
                       : exponent.real == 1    ? power_loop<First>(*plan)
                                               : nullptr;
  const Operand operands[] = {out, base, exponent};
  map(loop ? *plan : *general, loop ? loop : general->loop, operands, threads);
}
