// A small convolution in one or two dimensions, of an input with any strides into a dense output.
// The weight, as it lies, multiplies the windows of one strip of output pixels at a time.
#include "cpu/gemm/panels.h"
#include "cpu/spec.h"

using namespace ef;

namespace {

constexpr i64 MOST_WORK = 1 << 18;     // multiply-adds, with those of idle lanes
constexpr i64 MOST_FLOATS = 1 << 14;   // of scratch memory
constexpr i64 PITCH = STRIP + LANES;  // so that a whole vector may be stored at any column of a strip

struct Axis {
  i64 input, output, kernel, stride, padding, dilation, input_stride;

  EF_INLINE i64 padded() const { return (output - 1) * stride + (kernel - 1) * dilation + 1; }
  EF_INLINE i64 read() const { return lesser(input, padded() - padding); }
};

struct Plan {
  i64 batch, channels, out_channels, batch_stride, channel_stride;
  Axis rows, columns;
  bool channels_last;  // of the output

  EF_INLINE i64 pixels() const { return rows.output * columns.output; }
  EF_INLINE i64 depth() const { return channels * rows.kernel * columns.kernel; }
  EF_INLINE i64 plane() const { return rows.padded() * columns.padded(); }
  EF_INLINE i64 image_floats() const { return channels * plane() + LANES; }
  EF_INLINE i64 floats() const { return image_floats() + depth() * PITCH + out_channels * STRIP + LANES; }
};

// Writes the inside of the padded image.
void surround(const Plan p, float* image, const float* in) {
  const i64 width = p.columns.read(), step = p.columns.input_stride;
  for (i64 c = 0; c < p.channels && width > 0; ++c)
    for (i64 y = 0; y < p.rows.read(); ++y) {
      float* to = image + c * p.plane() + (y + p.rows.padding) * p.columns.padded() + p.columns.padding;
      const float* from = in + c * p.channel_stride + y * p.rows.input_stride;
      if (step == 1)
        for_each_vector(width, [=](i64 x, i64 count) { store(to + x, load(from + x, count), count); });
      else for (i64 x = 0; x < width; ++x) to[x] = from[x * step];
    }
}

// The windows of up to LANES pixels of one row become columns of `windows`. Those after them are spoilt.
EF_INLINE void unfold(const Plan& p, float* windows, const float* corner, i64 count) {
  const i64 down = p.rows.dilation * p.columns.padded(), step = p.columns.stride;
  for (i64 c = 0; c < p.channels; ++c, corner += p.plane())
    for (i64 y = 0; y < p.rows.kernel; ++y)
      for (i64 x = 0; x < p.columns.kernel; ++x, windows += PITCH) {
        const float* from = corner + y * down + x * p.columns.dilation;
        if (step == 1) store(windows, load(from));
        else for (i64 i = 0; i < count; ++i) windows[i] = from[i * step];
      }
}

// One result, less its bias, with the padding left out.
float unpadded_sum(const Plan& p, const float* in, const float* filter, i64 pixel) {
  const auto place = [](const Axis& axis, i64 at, i64 tap) {
    return at * axis.stride + tap * axis.dilation - axis.padding;
  };
  float sum = 0;
  for (i64 c = 0; c < p.channels; ++c, in += p.channel_stride)
    for (i64 row = 0; row < p.rows.kernel; ++row)
      for (i64 column = 0; column < p.columns.kernel; ++column, ++filter) {
        const i64 y = place(p.rows, pixel / p.columns.output, row);
        const i64 x = place(p.columns, pixel % p.columns.output, column);
        if (u64(y) < u64(p.rows.input) && u64(x) < u64(p.columns.input))
          sum += *filter * in[y * p.rows.input_stride + x * p.columns.input_stride];
      }
  return sum;
}

}  // namespace

// `padding` is that before each dimension.
EF_PLANNER(small_convolution, Plan* plan, const Spec* out, const Spec* in, const Spec* weight,
           const List<i64>* stride, const List<i64>* padding, const List<i64>* dilation) {
  if (out->count() > MOST_WORK || weight->count() > MOST_WORK) return 0;
  const auto axis = [=](i64 d) {
    if (d < 0) return Axis{1, 1, 1, 1, 0, 1, 0};
    return Axis{in->size(2 + d), out->size(2 + d), weight->size(2 + d), (*stride)[d],
                (*padding)[d],   (*dilation)[d],   in->stride(2 + d)};
  };
  const Plan p = *plan = {in->size(0), in->size(1), out->size(1), in->stride(0), in->stride(1),
                          axis(stride->size - 2), axis(stride->size - 1), out->stride(1) == 1};
  const i64 lanes = p.batch * whole_strips(p.pixels());
  const i64 copies = p.columns.stride > 1 ? 2 * LANES : 4;  // what unfolding costs, in output channels
  if (lanes * p.depth() * (p.out_channels + copies) > MOST_WORK || p.plane() > MOST_FLOATS) return 0;
  return p.floats() <= MOST_FLOATS ? sizeof p : 0;
}

EF_EXPORT(i64, small_convolution_scratch_size, const Plan* plan) { return plan->floats(); }

// The weight is contiguous, and the bias may be null.
EF_KERNEL(small_convolution, const Plan* plan, float* scratch, float* out, const float* in,
          const float* weight, const float* bias) {
  const Plan p = *plan;
  const i64 pixels = p.pixels(), depth = p.depth(), width = p.columns.output;
  float *windows = scratch + -u64(scratch) % sizeof(vfloat) / sizeof(float), *tile = windows + depth * PITCH;
  float* image = tile + p.out_channels * STRIP;
  __builtin_memset(image, 0, p.image_floats() * sizeof(float));
  if (pixels < STRIP) __builtin_memset(windows, 0, depth * PITCH * sizeof(float));
  for (i64 n = 0; n < p.batch; ++n, out += p.out_channels * pixels) {
    surround(p, image, in + n * p.batch_stride);
    for (i64 first = 0, y = 0, x = 0; first < pixels; first += STRIP) {
      const i64 count = lesser(STRIP, pixels - first);
      for (i64 done = 0; done < count;) {
        const i64 length = lesser(lesser(count - done, width - x), LANES);
        unfold(p, windows + done, image + y * p.rows.stride * p.columns.padded() + x * p.columns.stride,
               length);
        done += length;
        if ((x += length) == width) x = 0, ++y;
      }
      multiply<false>({tile, STRIP}, {weight, depth}, {windows, PITCH}, p.out_channels, depth, false);
      for (i64 k = 0; k < p.out_channels; ++k) {
        float *sums = tile + k * STRIP, *to = p.channels_last ? sums : out + k * pixels + first;
        // A weight that is not finite must not meet the padding's zeros.
        if (const vfloat both = load(sums) + load(sums + LANES); any(both != both))
          for (i64 i = 0; i < count; ++i)
            if (sums[i] != sums[i])
              sums[i] = unpadded_sum(p, in + n * p.batch_stride, weight + k * depth, first + i);
        for_each_vector(
            count, [=](i64 i, i64 lanes) { store(to + i, load(sums + i) + (bias ? bias[k] : 0.f), lanes); });
      }
      if (p.channels_last)
        transpose({out + first * p.out_channels, p.out_channels}, {tile, STRIP}, p.out_channels, count);
    }
  }
}
