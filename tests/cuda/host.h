// Runs a kernel's source on the host. Each thread of a block is a coroutine that yields at barriers.
#include <ucontext.h>

#define __CUDACC_RTC__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

extern "C" float sqrtf(float);
extern "C" double sqrt(double);
extern "C" float fmaf(float, float, float);
extern "C" double sin(double), cos(double), tan(double), pow(double, double), fmod(double, double);
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float from_half_bits(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
inline unsigned short to_half_bits(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

constexpr unsigned MOST_THREADS = 256;
typedef void* Place[5];
static Place scheduler, places[MOST_THREADS];
static bool yields, finished[MOST_THREADS];
static unsigned barriers[MOST_THREADS];

[[gnu::noinline]] static void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] static void swap(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

inline void __syncthreads() { yields = true, ++barriers[threadIdx.x], swap(places[threadIdx.x], scheduler); }

// Every shuffle in kernels/cuda/ is reached by the whole block.
inline float __shfl_xor_sync(unsigned, float x, int mask) {
  static float lanes[2][MOST_THREADS];
  float* const values = lanes[barriers[threadIdx.x] % 2];
  values[threadIdx.x] = x;
  __syncthreads();
  return values[threadIdx.x ^ mask];
}

// One thread runs at a time.
template <class T>
T atomicAdd(T* place, T x) { const T before = *place; return *place += x, before; }
template <class T>
T atomicMax(T* place, T x) { const T before = *place; return *place = x > before ? x : before, before; }
template <class T>
T atomicCAS(T* place, T expected, T x) { const T before = *place; return *place = before == expected ? x : before, before; }

static void (*body)();

static void serve() {
  for (;; finished[threadIdx.x] = true) swap(places[threadIdx.x], scheduler), body();
}

// False if the threads of a block did not all reach the same barriers.
static bool run_grid(unsigned blocks, unsigned threads) {
  static char stacks[MOST_THREADS][1 << 15];
  static unsigned started;
  for (; started < threads; ++started) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[started], context.uc_stack.ss_size = sizeof stacks[0];
    makecontext(&context, serve, 0);
    threadIdx.x = started;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
  }
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned t = 0; t < threads; ++t) finished[t] = false, barriers[t] = 0;
    do {
      yields = false;
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
        if (!finished[threadIdx.x]) swap(scheduler, places[threadIdx.x]);
    } while (yields);
    for (unsigned t = 0; t < threads; ++t)
      if (barriers[t] != barriers[0]) return false;
  }
  return true;
}
