// Instructions that only some processors of an instruction set have. Each is asked for once, at run time.
#pragma once

#include "cpu/cpu.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ef {
namespace {

#if defined(__x86_64__)

struct Leaf {
  u32 a, b, c, d;
};
inline Leaf extended_features(u32 subleaf) {
  Leaf leaf{7, 0, subleaf, 0};
  // Volatile, or GCC may run it ahead of a test, at each call. In a virtual machine it takes microseconds.
  asm volatile("cpuid" : "+a"(leaf.a), "=b"(leaf.b), "+c"(leaf.c), "=d"(leaf.d));
  return leaf;
}

#elif defined(__aarch64__)

// The instructions of later architectures are written as numbers, since assemblers differ on how to allow them.
asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set ef_v\\n, \\n\n"
    ".endr");
constexpr u32 BFDOT = 0x6e40fc00, SDOT = 0x4e809400, USDOT = 0x4e809c00;

template <u32 INSTRUCTION>
EF_INLINE vfloat add_dots(vfloat sum, vfloat a, vfloat b) {
  asm(".inst (%c3 << 16) + %c4 + ef_%0 + (ef_%1 << 5) + (ef_%2 << 16)"
      : "+w"(sum)
      : "w"(a), "w"(b), "n"(INSTRUCTION >> 16), "n"(INSTRUCTION & 0xffff));
  return sum;
}

// By its name on macOS, or its bit in Linux's first or second word of capabilities.
inline bool has_feature([[maybe_unused]] const char* name, [[maybe_unused]] int word, [[maybe_unused]] int bit) {
#if defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present;
#elif defined(__linux__)
  return getauxval(word == 1 ? AT_HWCAP : AT_HWCAP2) >> bit & 1;
#else
  return false;
#endif
}

#endif

struct Features {
  bool bfloat16_dots;    // of pairs, into float32
  bool byte_dots;        // of four signed bytes, into 32 bits
  bool mixed_byte_dots;  // of four unsigned bytes with four signed ones
  bool matrix_unit;      // Intel's AMX, which only oneDNN uses
};

// Those that this copy of the kernels can use.
inline const Features& features() {
  static const Features found = [] {
    Features has{};
#if defined(__AVX512F__)
    const Leaf first = extended_features(0);
    has.bfloat16_dots = first.a >= 1 && extended_features(1).a >> 5 & 1;
    has.mixed_byte_dots = first.c >> 11 & 1;
    has.matrix_unit = first.d >> 22 & 1;
#elif defined(__aarch64__)
    has.bfloat16_dots = has_feature("hw.optional.arm.FEAT_BF16", 2, 14);
    has.byte_dots = has_feature("hw.optional.arm.FEAT_DotProd", 1, 20);
    has.mixed_byte_dots = has_feature("hw.optional.arm.FEAT_I8MM", 2, 13);
#endif
    return has;
  }();
  return found;
}

}  // namespace
}  // namespace ef
