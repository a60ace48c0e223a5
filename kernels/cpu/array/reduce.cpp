// The one reduction loop over float32. Short stretches accumulate in vectors of float, and those in
// double, so the error of a sum does not grow with its length.
#include "common/functors.h"
#include "cpu/strided.h"

using namespace ef;

namespace {

// `dims` holds the kept dimensions, then the reduced ones: at least one of each, none of them empty.
struct Layout {
  i64 kept, reduced;
  i64 outer;       // whether vectors run along the first kept dimension, not the first reduced one
  double divisor;  // of each result
  Dim dims[MAX_DIMS + 2];
};

constexpr i64 STRIP = 512;    // most results that an outer reduction works on at once
constexpr i64 STRETCH = 16;   // most additions into one float accumulator
constexpr i64 MAX_TASKS = 64;  // few results are split into about this many tasks, whatever the thread count

// An element, or its square, can be formed and added in double throughout, where nothing overflows.
enum Terms { FLOATS, DOUBLES, SQUARES };

template <Terms TERMS>
EF_INLINE double term(double x) { return TERMS == SQUARES ? x * x : x; }

// Folds a run of the input into one total.
template <class Op, Terms TERMS>
EF_INLINE double fold_run(double total, const float* in, i64 stride, i64 length) {
  if (TERMS != FLOATS && stride == 1 && length >= 2 * LANES) {
    double parts[2 * LANES] = {};
    for (; length >= 2 * LANES; length -= 2 * LANES, in += 2 * LANES)
      for (int k = 0; k < 2 * LANES; ++k) parts[k] += term<TERMS>(in[k]);
    for (int width = LANES; width; width /= 2)
      for (int k = 0; k < width; ++k) parts[k] += parts[k + width];
    total += parts[0];
  }
  if (TERMS != FLOATS || stride != 1) {
    for (i64 i = 0; i < length; ++i) total = Op::apply(total, term<TERMS>(in[i * stride]));
    return total;
  }
  for (i64 i = 0; i < length;) {
    const i64 stop = lesser(length, i + STRETCH * 4 * LANES);
    vfloat parts[4];
    for (vfloat& part : parts) part = splat(Op::identity());
    for (; i + 4 * LANES <= stop; i += 4 * LANES)
      for (int k = 0; k < 4; ++k) parts[k] = Op::apply(parts[k], load(in + i + k * LANES));
    vfloat all = Op::apply(Op::apply(parts[0], parts[1]), Op::apply(parts[2], parts[3]));
    for (; i < stop; i += LANES) all = Op::apply(all, load(in + i, stop - i, Op::identity()));
    total = Op::apply(total, double(fold_lanes(all, [](float a, float b) { return Op::apply(a, b); })));
  }
  return total;
}

// Folds `rows` rows, `stride` apart, into `width` totals whose inputs are `step` apart.
template <class Op, Terms TERMS>
void fold_rows(double* totals, i64 width, const float* in, i64 step, i64 stride, i64 rows) {
  if (TERMS != FLOATS || step != 1) {
    for (i64 r = 0; r < rows; ++r)
      for (i64 c = 0; c < width; ++c)
        totals[c] = Op::apply(totals[c], term<TERMS>(in[r * stride + c * step]));
    return;
  }
  alignas(64) float parts[STRIP];
  for (i64 r = 0; r < rows;) {
    const i64 stop = lesser(rows, r + STRETCH * 4);
    for (i64 c = 0; c < width; c += LANES) store(parts + c, splat(Op::identity()));
    for (; r + 4 <= stop; r += 4)
      for_each_vector(width, [&](i64 c, i64 count) {
        const auto row = [&](i64 k) { return load(in + (r + k) * stride + c, count); };
        const vfloat four = Op::apply(Op::apply(row(0), row(1)), Op::apply(row(2), row(3)));
        store(parts + c, Op::apply(load(parts + c), four));
      });
    for (; r < stop; ++r)
      for (i64 c = 0; c < width; c += LANES)
        store(parts + c, Op::apply(load(parts + c), load(in + r * stride + c, width - c)));
    for (i64 c = 0; c < width; ++c) totals[c] = Op::apply(totals[c], double(parts[c]));
  }
}

// A group is the results computed together: a strip of the first kept dimension, or a single one.
template <class Op, Terms TERMS = FLOATS>
struct Reduction {
  const Layout& layout;
  float* out;
  const float* in;
  i64 strip;
  Dim groups[MAX_DIMS + 1];
  double addend = 0;  // of each result of SQUARES, before any root
  bool root = false;
  mutable bool overflowed = false;  // or met a NaN or an infinity

  Reduction(const Layout& layout, float* out, const float* in) : layout(layout), out(out), in(in) {
    const Dim& first = layout.dims[0];
    strip = layout.outer ? lesser(first.size, STRIP) : 1;
    groups[0] = {ceil_div(first.size, strip), {first.stride[0] * strip, first.stride[1] * strip}};
    for (i64 d = 1; d < layout.kept; ++d) groups[d] = layout.dims[d];
  }

  EF_INLINE i64 width(const Cursor<2>& group) const {
    return lesser(strip, layout.dims[0].size - group.index[0] * strip);
  }

  // The totals of one group over positions [begin, end) of the reduced dimensions.
  void fold(double* totals, const Cursor<2>& group, i64 begin, i64 end) const {
    const Dim* reduced = layout.dims + layout.kept;
    const i64 count = width(group), step = layout.dims[0].stride[1], stride = reduced->stride[1];
    for (i64 c = 0; c < count; ++c) totals[c] = Op::identity();
    for_each_run<2>(reduced, layout.reduced, begin, end, [&](const i64* offsets, i64 length) {
      const float* run = in + group.offset[1] + offsets[1];
      if (layout.outer) fold_rows<Op, TERMS>(totals, count, run, step, stride, length);
      else *totals = fold_run<Op, TERMS>(*totals, run, stride, length);
    });
  }

  EF_INLINE void finish(const double* totals, const Cursor<2>& group) const {
    float* results = out + group.offset[0];
    const i64 count = width(group), stride = layout.dims[0].stride[0];
    int unbounded = 0;
    for (i64 c = 0; c < count; ++c) {
      double result = layout.divisor == 1 ? totals[c] : totals[c] / layout.divisor;
      if (TERMS == SQUARES) result = root ? sqrt(result + addend) : result + addend;
      results[c * stride] = result, unbounded |= totals[c] - totals[c] != 0;
    }
    if (unbounded) __atomic_store_n(&overflowed, true, __ATOMIC_RELAXED);
  }

  void run(int threads) const {
    const i64 count = element_count(groups, layout.kept);
    const i64 length = element_count(layout.dims + layout.kept, layout.reduced);
    const i64 chunks = lesser(MAX_TASKS / count, lesser(length * strip / GRAIN, length / (STRETCH * 4)));
    const i64 bytes = count * chunks * strip * sizeof(double);
    double* partial = chunks > 1 ? static_cast<double*>(__builtin_malloc(bytes)) : nullptr;
    if (!partial) {
      return parallel_for(count, ceil_div(GRAIN, length * strip), threads, [&](i64 begin, i64 end) {
        double totals[STRIP];
        for (Cursor<2> group(groups, layout.kept, begin); begin < end; ++begin, group.advance()) {
          fold(totals, group, 0, length);
          finish(totals, group);
        }
      });
    }
    parallel_for(count * chunks, 1, threads, [&](i64 begin, i64 end) {
      for (i64 task = begin; task < end; ++task) {
        const i64 chunk = task / count;
        const Cursor<2> group(groups, layout.kept, task % count);
        fold(partial + task * strip, group, length * chunk / chunks, length * (chunk + 1) / chunks);
      }
    });
    Cursor<2> group(groups, layout.kept, 0);
    for (i64 g = 0; g < count; ++g, group.advance()) {
      double* totals = partial + g * strip;
      for (i64 chunk = 1; chunk < chunks; ++chunk)
        for (i64 c = 0; c < width(group); ++c)
          totals[c] = Op::apply(totals[c], totals[chunk * count * strip + c]);
      finish(totals, group);
    }
    __builtin_free(partial);
  }
};

void add_up(const Layout& layout, float* out, const float* in, int threads) {
  const Reduction<Sum> quick(layout, out, in);
  quick.run(threads);
  if (quick.overflowed) Reduction<Sum, DOUBLES>(layout, out, in).run(threads);
}

}  // namespace

#define REDUCTION(name, Op)                                                         \
  EF_KERNEL(name, const Layout* layout, float* out, const float* in, int threads) { \
    Reduction<Op>(*layout, out, in).run(threads);                                   \
  }

REDUCTION(amax, Amax)
REDUCTION(amin, Amin)

EF_KERNEL(sum, const Layout* layout, float* out, const float* in, int threads) {
  add_up(*layout, out, in, threads);
}

EF_KERNEL(square_sum, const Layout* layout, float* out, const float* in, double addend, int root,
          int threads) {
  Reduction<Sum, SQUARES> reduction(*layout, out, in);
  reduction.addend = addend, reduction.root = root;
  reduction.run(threads);
}

// out[c] = the sum over r of matrix[r, c], both contiguous.
EF_KERNEL(colwise_sum, float* out, const float* matrix, i64 rows, i64 columns, int threads) {
  if (rows == 0 || columns == 0) {
    for (i64 c = 0; c < columns; ++c) out[c] = ColwiseSum::identity();
    return;
  }
  Layout layout;
  layout.kept = layout.reduced = 1;
  layout.outer = columns > 1;
  layout.divisor = 1;
  layout.dims[0] = {columns, {1, 1}};
  layout.dims[1] = {rows, {0, columns}};
  add_up(layout, out, matrix, threads);
}
