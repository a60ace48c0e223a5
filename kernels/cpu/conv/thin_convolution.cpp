// The input gradient of a convolution with few input channels, on channels-last data. Vectors over those
// channels would be mostly empty, so each output pixel's whole window is made by one matrix product, and
// then added to the image.
#include "cpu/gemm/panels.h"

using namespace ef;

namespace {

constexpr i64 BAND = 32;    // rows of the image in one task
constexpr i64 PIXELS = 48;  // of the output in one product

struct Problem {
  EF_FIELDS(i64 batch, height, width, channels, out_height, out_width, out_channels;
            i64 rows, columns, row_step, column_step, top, left;   // of a window
            i64 out_stride, in_stride, row_stride, column_stride;  // of the weight
            i64 workers;)

  EF_INLINE i64 line() const { return columns * channels; }
  EF_INLINE i64 window() const { return whole_strips(rows * line()); }
};

// As [output channel][row][column][input channel], padded to whole strips.
void pack(const Problem& p, float* packed, const float* weight) {
  __builtin_memset(packed, 0, p.out_channels * p.window() * sizeof(float));
  for (i64 k = 0; k < p.out_channels; ++k) {
    float* to = packed + k * p.window();
    for (i64 row = 0; row < p.rows; ++row)
      for (i64 column = 0; column < p.columns; ++column)
        for (i64 c = 0; c < p.channels; ++c)
          *to++ = weight[k * p.out_stride + c * p.in_stride + row * p.row_stride + column * p.column_stride];
  }
}

// Adds one row of the windows of `count` output pixels, from `first` on, to a row of the image.
EF_INLINE void add_lines(const Problem& p, float* row, Source lines, i64 first, i64 count) {
  // Neighbours are taken apart, since a load that overlaps a recent store would wait for it.
  const i64 apart = ceil_div(p.line() + LANES, p.column_step * p.channels);
  for (i64 phase = 0; phase < lesser(apart, count); ++phase)
    for (i64 x = phase; x < count; x += apart) {
      const i64 start = ((first + x) * p.column_step - p.left) * p.channels, skipped = greater(-start, 0);
      const i64 length = lesser(p.line(), p.width * p.channels - start) - skipped;
      if (length <= 0) continue;
      float* to = row + start + skipped;
      const float* from = lines[x] + skipped;
      for_each_vector(length, [=](i64 i, i64 n) { store(to + i, load(to + i, n) + load(from + i, n), n); });
    }
}

void fill_band(const Problem p, float* image, const float* grad, const float* packed, float* products,
               i64 begin) {
  const i64 end = lesser(begin + BAND, p.height), pitch = p.width * p.channels, window = p.window();
  __builtin_memset(image + begin * pitch, 0, (end - begin) * pitch * sizeof(float));
  const i64 first_y = ceil_div(greater(begin + p.top - p.rows + 1, 0), p.row_step);
  for (i64 y = first_y; y < p.out_height && y * p.row_step - p.top < end; ++y)
    for (i64 x = 0; x < p.out_width; x += PIXELS) {
      const i64 count = lesser(PIXELS, p.out_width - x), corner = y * p.row_step - p.top;
      const Source pixels{grad + (y * p.out_width + x) * p.out_channels, p.out_channels};
      for (i64 strip = 0; strip < window; strip += STRIP)
        multiply<false>({products + strip, window}, pixels, {packed + strip, window}, count, p.out_channels,
                        false);
      for (i64 row = greater(corner, begin); row < lesser(corner + p.rows, end); ++row)
        add_lines(p, image + row * pitch, {products + (row - corner) * p.line(), window}, x, count);
    }
}

}  // namespace

EF_RECORD(thin_convolution, Problem)

EF_EXPORT(i64, thin_convolution_scratch_size, const Problem* p) {
  return (p->out_channels + p->workers * PIXELS) * p->window();
}

EF_KERNEL(thin_convolution_backward, const Problem* problem, float* scratch, float* image, const float* grad,
          const float* weight, int threads) {
  const Problem p = *problem;
  const i64 bands = ceil_div(p.height, BAND), tasks = p.batch * bands;
  pack(p, scratch, weight);
  parallel_for(p.workers, 1, threads, [=](i64 worker, i64 end) {
    float* products = scratch + (p.out_channels + worker * PIXELS) * p.window();
    for (i64 task = tasks * worker / p.workers; task < tasks * end / p.workers; ++task)
      fill_band(p, image + task / bands * p.height * p.width * p.channels,
                grad + task / bands * p.out_height * p.out_width * p.out_channels, scratch, products,
                task % bands * BAND);
  });
}
