// The plan of a matrix product, and the three methods that can carry one out.
#pragma once

#include "cpu/array/cast.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/strided.h"

namespace ef {

enum { OUT, LEFT, RIGHT, BIAS };

// How a convolution's window moves along one dimension.
struct Slide {
  i64 input, output, taps, stride, dilation, padding;
};

// Along a dimension counted from the last, which is 1. A convolution in one dimension has one row.
EF_INLINE Slide slide_of(const Spec& out, const Spec& in, const Spec& weight, const List<i64>& stride,
                         const List<i64>& before, const List<i64>& dilation, i64 back) {
  const i64 d = stride.size - back;
  if (d < 0) return {1, 1, 1, 1, 1, 0};
  return {in.size(2 + d), out.size(2 + d), weight.size(2 + d), stride[d], dilation[d], before[d]};
}

constexpr i64 LONGEST_SUM = 512;  // words that a tile adds with no intermediate total
constexpr i64 DEEPEST = 1 << 15;

// The length of the fewest such sums, of about equal length, that make up a depth.
EF_INLINE i64 even_sum_length(i64 words) {
  return ceil_div(ceil_div(words, ceil_div(words, LONGEST_SUM)), 32) * 32;
}

// How many threads this work repays.
EF_INLINE i64 workers_for(double work, i64 least_share) {
  return work < least_share ? 1 : work > 1e12 ? 1 << 20 : i64(work / least_share);
}

// Where the left factor's rows are the windows of channels-last images. Its depth is then in the order of the
// weight's elements, of which the steps are given.
struct Windows {
  Slide down, across;
  i64 channels, channel_step, tap_step;  // no channels: it is a plain matrix
};

struct Operands {
  char* out;
  const char *left, *right, *bias;
  const u16* scales;     // of a right factor that is stored in groups
  const Ending* ending;  // if there is one, it has the bias
};

struct Product {
  void (*run)(const Product&, const Operands&, float* scratch, int threads);
  i64 workers, worker_floats;  // the most threads that it can use, and the scratch memory of each
  // The operands' strides along the three dimensions of one product. The output's columns are adjacent.
  Dim rows, columns, depth;
  Type type;
  i64 bits;      // of the right factor's codes, or 0; the strides of codes count weights, not bytes
  bool turned;   // the factors have changed places
  bool swapped;  // a blocked product packs the left one
  bool paired;   // it multiplies bfloat16 two at a time
  bool convolves;
  bool rivalled;  // oneDNN would take it
  bool in_order;  // a blocked product adds up every sum as paneled.cpp does
  bool blocked;
  Windows windows;
  Walk walk;  // over the batch

  // The operands of the product at these offsets in the batch.
  EF_INLINE Operands at(const Operands& first, const i64* offsets) const {
    const i64 size = bytes_of(type);
    return {first.out + offsets[OUT] * size, first.left + offsets[LEFT] * size,
            first.right + offsets[RIGHT] * size, first.bias ? first.bias + offsets[BIAS] * size : nullptr,
            first.scales, first.ending};
  }

  // The depth in words: floats, or pairs of bfloat16.
  EF_INLINE i64 words() const { return paired ? ceil_div(depth.size, 2) : depth.size; }

  // Whether a factor has its words adjacent, and in the form in which they are multiplied.
  EF_INLINE bool is_ready(int side) const {
    return depth.stride[side] == 1 && type == (paired ? BFLOAT16 : FLOAT32) && !(side == RIGHT && bits);
  }
};

// Scratch memory from its first whole cache line on. Plans leave SLACK floats for that.
// A worker that needs no more than ON_STACK is given none.
constexpr i64 SLACK = 16, ON_STACK = 6 << 10;

// Shares the batch out. Calls body(operands, part, parts, scratch) for each part of each product; whole
// products go to one worker where that leaves none idle for long.
template <class Body>
EF_INLINE void for_each_part(const Product& p, const Operands& first, float* scratch, int threads,
                             Body body) {
  const i64 workers = lesser(threads, p.workers), batch = p.walk.count();
  const i64 parts = batch % workers == 0 || batch >= 4 * workers ? 1 : workers, tasks = batch * parts;
  parallel_for(workers, 1, threads, [&](i64 worker, i64 last) {
    alignas(64) float stack[ON_STACK];
    float* const own =
        !scratch ? stack : scratch + -u64(scratch) % 64 / sizeof(float) + worker * p.worker_floats;
    for (i64 task = tasks * worker / workers; task < tasks * last / workers; ++task)
      body(p.at(first, Cursor<4>(p.walk.dims, p.walk.rank, task / parts).offset), task % parts, parts, own);
  });
}

inline namespace EF_ISA {

// Each completes the plan, or leaves it as it was and declines.
bool plan_small(Product& product);
bool plan_streamed(Product& product);
bool plan_blocked(Product& product);

// Adds the bias to some rows of sums, or gives them their ending, and rounds them into the output from
// (row, column) on.
void deliver(const Product& product, const Operands& at, float* sums, i64 pitch, i64 row, i64 rows,
             i64 column, i64 columns);

}  // namespace EF_ISA
}  // namespace ef
