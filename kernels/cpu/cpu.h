// What every CPU kernel includes. setup.py compiles each .cpp file once for each instruction set, and
// `library.function("scale")` in eagerflow/_backends/native picks the best copy of:
//
//   EF_KERNEL(scale, float* out, const float* in, i64 size, float factor, int threads) {
//     parallel_for(size, GRAIN, threads, [=](i64 begin, i64 end) {
//       for_each_vector(end - begin, [=](i64 i, i64 count) {
//         store(out + begin + i, load(in + begin + i, count) * factor, count);
//       });
//     });
//   }
//
// That is the only statement of its signature: Python reads it from the library. EF_EXPORT is for a kernel
// that returns an integer. All other functions must be EF_INLINE, static or in an unnamed namespace, or the linker would merge
// their copies. A kernel checks nothing, and its result does not depend on `threads`.
#pragma once

#include "common/scalar.h"
#include "cpu/entry.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#define EF_PASTE(name, isa) ef_entry_##name##_##isa
#define EF_SYMBOL(name, isa) EF_PASTE(name, isa)
#define EF_EXPORT(type, name, ...)                                                                   \
  static type kernel_##name(__VA_ARGS__);                                                            \
  extern "C" __attribute__((visibility("default"))) const ef::Entry EF_SYMBOL(name, EF_ISA) = {      \
      ef::Signature<kernel_##name>::call, ef::Signature<kernel_##name>::KINDS};                      \
  static type kernel_##name(__VA_ARGS__)
#define EF_KERNEL(name, ...) EF_EXPORT(void, name, __VA_ARGS__)

namespace ef {

// The fewest elements of cheap arithmetic that repay waking another thread.
constexpr i64 GRAIN = 16384;

EF_INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
EF_INLINE i64 greater(i64 a, i64 b) { return a > b ? a : b; }
EF_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// Splits [0, size) evenly into at most `threads` ranges of at least `grain`, and calls body(begin, end).
template <class Body>
static void parallel_for(i64 size, [[maybe_unused]] i64 grain, [[maybe_unused]] int threads, Body body) {
  // Out of line, so that the serial and the threaded call run the same instructions. The copy lets the
  // compiler keep what was captured by value in registers across stores.
  const auto run = [&body](i64 begin, i64 end) __attribute__((noinline)) {
    Body local = body;
    local(begin, end);
  };
#ifdef _OPENMP
  const i64 wanted = lesser(threads, size / greater(grain, 1));
  if (wanted > 1) {
    // Always the whole team: GNU OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
    {
      const i64 parts = lesser(wanted, omp_get_num_threads()), part = omp_get_thread_num();
      if (part < parts) run(size * part / parts, size * (part + 1) / parts);
    }
    return;
  }
#endif
  if (size > 0) run(0, size);
}

}  // namespace ef
