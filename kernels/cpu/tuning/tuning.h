// The numbers that suit one kind of processor. Each was chosen by measuring products; none is timed at run
// time.
#pragma once

#include "cpu/cpu.h"

#if defined(__AVX512F__)
#include "cpu/tuning/avx512.h"
#elif defined(__AVX2__)
#include "cpu/tuning/avx2.h"
#elif defined(__aarch64__)
#include "cpu/tuning/neon.h"
#else
#include "cpu/tuning/baseline.h"
#endif
