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
// That is the only statement of its signature: Python reads it from the library, as it does the structs,
// enums and constants below. All other functions must be EF_INLINE, static, or in an unnamed namespace or
// that of EF_ISA, or the linker would merge their copies. A kernel checks no shapes, and its result does not
// depend on `threads`.
#pragma once

#include "common/scalar.h"
#include "cpu/entry.h"

#define EF_PASTE(kind, name, isa) ef_##kind##_##name##_##isa
#define EF_SYMBOL(type, kind, name, isa) \
  extern "C" __attribute__((visibility("default"))) const ef::type EF_PASTE(kind, name, isa)

// On a line of its own, in a file whose loops gain nothing from wider vectors: one copy serves every processor.
#define EF_BASELINE_ONLY

// For a kernel that returns an integer.
#define EF_EXPORT(type, name, ...)                                                                       \
  static type kernel_##name(__VA_ARGS__);                                                                \
  EF_SYMBOL(Entry, entry, name, EF_ISA) = {ef::Signature<kernel_##name>::call,                           \
                                           ef::Signature<kernel_##name>::KINDS};                         \
  static type kernel_##name(__VA_ARGS__)
#define EF_KERNEL(name, ...) EF_EXPORT(void, name, __VA_ARGS__)

// For `library.constant("NAME")`.
#define EF_CONSTANT(name, value) EF_EXPORT(i64, name, void) { return value; }

// A struct's fields: each an i64, a double, an enum, or another struct that its family exports.
#define EF_FIELDS(...) \
  __VA_ARGS__          \
  static constexpr const char* FIELDS = #__VA_ARGS__;

// For `library.record("family", "Struct")(field=value, ...)`.
#define EF_RECORD(family, Struct) \
  EF_SYMBOL(Declaration, type, family##_##Struct, EF_ISA) = {Struct::FIELDS, sizeof(Struct)};

// Python names a member in lower case.
#define EF_ENUM(family, Enum, ...)   \
  enum Enum : i64 { __VA_ARGS__ };   \
  EF_SYMBOL(Declaration, type, family##_##Enum, EF_ISA) = {#__VA_ARGS__, sizeof(Enum)};

namespace ef {

using u8 = unsigned char;
using u16 = unsigned short;

// The fewest elements of cheap arithmetic that repay waking another thread.
constexpr i64 GRAIN = 16384;

EF_INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
EF_INLINE i64 greater(i64 a, i64 b) { return a > b ? a : b; }
EF_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

namespace team {  // see team.cpp

using Job = void (*)(const void* context, i64 member, i64 size);
void run(int threads, Job job, const void* context);

// Waits until each member of a team of two or more has come this far.
void meet();

}  // namespace team

// Calls body(member, size) on each member of a team of at most `threads`.
template <class Body>
EF_INLINE void on_team(int threads, const Body& body) {
  team::run(threads, [](const void* own, i64 member, i64 size) { (*static_cast<const Body*>(own))(member, size); },
            &body);
}

// Splits [0, size) evenly into at most `threads` ranges of at least `grain`, and calls body(begin, end).
template <class Body>
static void parallel_for(i64 size, i64 grain, int threads, Body body) {
  // Out of line, so that the serial and the threaded call run the same instructions. The copy lets the
  // compiler keep what was captured by value in registers across stores.
  const auto run = [&body](i64 begin, i64 end) __attribute__((noinline)) {
    Body local = body;
    local(begin, end);
  };
  const i64 wanted = lesser(threads, size / greater(grain, 1));
  if (wanted > 1) {
    // Always the whole team: GNU OpenMP ends the threads that a smaller one leaves out.
    on_team(threads, [=](i64 part, i64 members) {
      const i64 parts = lesser(wanted, members);
      if (part < parts) run(size * part / parts, size * (part + 1) / parts);
    });
  } else if (size > 0) {
    run(0, size);
  }
}

}  // namespace ef
