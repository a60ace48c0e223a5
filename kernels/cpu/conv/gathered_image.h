// The image that a gathered convolution reads: in place, or from a channels-last stage that has its padding.
#pragma once

#include "cpu/gemm/gathered.h"
#include "cpu/gemm/product.h"

namespace ef {
namespace {

constexpr i64 LEAST_SHARE = 1 << 18;  // multiply-adds that repay waking a thread
// A stage may be this many times the size of a convolution's two images, or else this many elements.
constexpr double MOST_GROWTH = 16, SMALL_STAGE = 1 << 18;

EF_INLINE i64 whole(i64 size, i64 unit) { return ceil_div(size, unit) * unit; }

// Hands out scratch memory in whole cache lines. Given none, it only counts the bytes.
struct Room {
  char* start;
  i64 bytes = 0;

  template <class T>
  EF_INLINE void take(T*& array, i64 count) {
    array = start ? reinterpret_cast<T*>(start + -u64(start) % LINE + bytes) : nullptr;
    bytes += whole(count * sizeof(T), LINE);
  }
};

// A convolution in three dimensions, of which the first ones may have one position.
struct Geometry {
  Slide slides[3];
  i64 batch, groups, taps;

  EF_INLINE Geometry(const Spec& in, const Spec& weight, const Spec& out, const List<i64>& stride,
                     const List<i64>& before, const List<i64>& dilation)
      : batch(in.size(0)), groups(in.size(1) / weight.size(1)), taps(1) {
    for (int d = 0; d < 3; ++d)
      slides[d] = slide_of(out, in, weight, stride, before, dilation, 3 - d), taps *= slides[d].taps;
  }

  // Calls body(tap, its index along each dimension).
  template <class Body>
  EF_INLINE void each_tap(Body body) const {
    i64 tap = 0, at[3];
    for (at[0] = 0; at[0] < slides[0].taps; ++at[0])
      for (at[1] = 0; at[1] < slides[1].taps; ++at[1])
        for (at[2] = 0; at[2] < slides[2].taps; ++at[2]) body(tap++, at);
  }
};

// A place among a batch of grids.
struct Pixel {
  i64 image, at[3];

  EF_INLINE Pixel(i64 index, const i64 (&sizes)[3]) {
    for (int d = 2; d >= 0; index /= sizes[d--]) at[d] = index % sizes[d];
    image = index;
  }

  EF_INLINE void advance(const i64 (&sizes)[3]) {
    for (int d = 2; d >= 0; at[d--] = 0)
      if (++at[d] < sizes[d]) return;
    ++image;
  }
};

struct Steps {
  i64 image, channel, along[3];

  static EF_INLINE Steps of(const Spec& spec, i64 unit) {
    Steps steps{spec.stride(0) * unit, (spec.size(1) > 1 ? spec.stride(1) : 1) * unit};
    for (i64 back = 1; back <= spec.rank() - 2; ++back)
      steps.along[3 - back] = spec.stride_from_end(back) * unit;
    return steps;
  }

  EF_INLINE i64 to(i64 index, const i64 (&at)[3]) const {
    return index * image + at[0] * along[0] + at[1] * along[1] + at[2] * along[2];
  }
};

struct Image {
  Type type, read_type;
  i64 batch, channels, sizes[3];
  i64 before[3], reach[3];  // the padding before each dimension, and the positions that are read with it
  Steps given, read;        // in bytes
  i64 stage_bytes;

  // Completes the description from `before` and `reach`. False if the padding would dwarf the job.
  bool describe(const Spec& spec, const Spec& other, Type as) {
    type = spec.type(), read_type = as, batch = spec.size(0), channels = spec.size(1);
    read = given = Steps::of(spec, bytes_of(type)), stage_bytes = 0;
    const i64 size = bytes_of(as), per_word = 4 / size;
    bool staged = as != type || channels % per_word || (per_word > 1 && given.channel != size);
    double elements = double(batch) * channels;
    for (int d = 0; d < 3; ++d) {
      sizes[d] = 3 - d <= spec.rank() - 2 ? spec.size_from_end(3 - d) : 1;
      staged |= before[d] || reach[d] > sizes[d], elements *= reach[d];
    }
    if (!staged) return true;
    if (elements > SMALL_STAGE && elements > MOST_GROWTH * (double(spec.count()) + other.count()))
      return false;
    const i64 pixel = whole(channels * size, 4);
    read.channel = size, read.image = pixel % (8 * LINE) ? pixel : pixel + LINE;  // in different cache sets
    for (int d = 2; d >= 0; --d) read.along[d] = read.image, read.image *= reach[d];
    stage_bytes = batch * read.image;
    return true;
  }

  EF_INLINE i64 lines() const { return stage_bytes ? batch * reach[0] * reach[1] : 0; }

  // Copies one line of the stage, between elements that are `zero`.
  void stage(char* to, const char* from, i64 line, i32 zero) const {
    const i64 size = bytes_of(type), pitch = read.along[2] / read.channel;
    const i64 first = lesser(before[2], reach[2]), width = lesser(sizes[2], reach[2] - first);
    const Pixel pixel(line, {reach[0], reach[1], 1});
    const i64 at[3] = {pixel.at[0] - before[0], pixel.at[1] - before[1], 0};
    const bool inside = u64(at[0]) < u64(sizes[0]) && u64(at[1]) < u64(sizes[1]);
    if (zero) converter(read_type, INT32)(to, 1, &zero, 0, reach[2] * pitch);
    else __builtin_memset(to, 0, read.along[1]);
    if (!inside) return;
    const Convert convert = converter(read_type, type);
    to += first * read.along[2], from += given.to(pixel.image, at);
    if (given.channel == size && given.along[2] == channels * size && pitch == channels)
      convert(to, 1, from, 1, width * channels);
    else if (channels < LANES)
      for (i64 c = 0; c < channels; ++c)
        convert(to + c * read.channel, pitch, from + c * given.channel, given.along[2] / size, width);
    else
      for (i64 x = 0; x < width; ++x)
        convert(to + x * read.along[2], 1, from + x * given.along[2], given.channel / size, channels);
  }

  // For the input of a convolution: what its windows cover.
  EF_INLINE void cover(const Geometry& g) {
    for (int d = 0; d < 3; ++d) {
      const Slide& s = g.slides[d];
      before[d] = s.padding, reach[d] = (s.output - 1) * s.stride + (s.taps - 1) * s.dilation + 1;
    }
  }
};

// Calls body(worker, workers) once for each of at most so many.
template <class Body>
EF_INLINE void for_each_worker(i64 most, int threads, Body body) {
  const i64 workers = lesser(most, threads);
  parallel_for(workers, 1, threads, [&](i64 worker, i64 end) {
    for (; worker < end; ++worker) body(worker, workers);
  });
}

}  // namespace
}  // namespace ef
