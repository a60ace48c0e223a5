// The one reduction loop. What it folds, and into what, is a `Fold`: see folds.h.
#include "cpu/array/folds.h"
#include "cpu/array/reduce.h"
#include "cpu/strided.h"

using namespace ef;

namespace {

// The walk has the kept dimensions, then the reduced ones: at least one of each, none of them empty.
struct Plan {
  void (*run)(const Plan&, void* out, const void* in, int threads);
  Finish finish;
  i64 kept;
  bool outer;  // whether vectors run along the first kept dimension, not the first reduced one
  Walk walk;
};

constexpr i64 MAX_TASKS = 64;  // few results are split into about this many tasks, whatever the thread count

// Beyond this many elements NumPy's loops are as quick as all but those of float32 sums and extremes.
constexpr i64 MOST_FOR_PLAIN_LOOPS = 16384;

// A group is the results computed together: a strip of the first kept dimension, or a single one.
template <class Fold>
struct Reduction {
  using In = typename Fold::In;
  using Out = typename Fold::Out;
  using Total = typename Fold::Total;

  const Plan& plan;
  Out* out;
  const In* in;
  const Dim *kept, *reduced;
  i64 strip;
  Dim groups[MAX_DIMS + 1];
  mutable bool overflowed = false;  // or met a NaN or an infinity

  Reduction(const Plan& plan, void* out, const void* in)
      : plan(plan), out(static_cast<Out*>(out)), in(static_cast<const In*>(in)), kept(plan.walk.dims),
        reduced(kept + plan.kept), strip(plan.outer ? lesser(kept->size, STRIP) : 1) {
    groups[0] = {plan.outer ? ceil_div(kept->size, STRIP) : kept->size,
                 {kept->stride[0] * strip, kept->stride[1] * strip}};
    for (i64 d = 1; d < plan.kept; ++d) groups[d] = kept[d];
  }

  EF_INLINE i64 reduced_rank() const { return plan.walk.rank - plan.kept; }
  EF_INLINE i64 width(const Cursor<2>& group) const {
    return lesser(strip, kept->size - group.index[0] * strip);
  }

  // The totals of one group over positions [begin, end) of the reduced dimensions.
  __attribute__((flatten)) void fold(Total* totals, const Cursor<2>& group, i64 begin, i64 end) const {
    const i64 count = width(group), stride = reduced->stride[1];
    for (i64 c = 0; c < count; ++c) totals[c] = Fold::identity();
    i64 position = begin;
    for_each_run<2>(reduced, reduced_rank(), begin, end, [&](const i64* offsets, i64 length) {
      const In* run = in + group.offset[1] + offsets[1];
      if (plan.outer) Fold::rows(totals, count, run, kept->stride[1], stride, length, position);
      else *totals = Fold::run(*totals, run, stride, length, position);
      position += length;
    });
  }

  void finish(const Total* totals, Out* results, i64 count) const {
    const Finish how = plan.finish;
    const i64 stride = kept->stride[0];
    int unbounded = 0;
    for (i64 c = 0; c < count; ++c) results[c * stride] = Fold::result(totals[c], how);
    if constexpr (Fold::MAY_OVERFLOW)
      for (i64 c = 0; c < count; ++c) unbounded |= totals[c] - totals[c] != 0;
    if (unbounded) __atomic_store_n(&overflowed, true, __ATOMIC_RELAXED);
  }

  // Results [begin, end), of one run each. Short runs take no longer than finding the next group would.
  __attribute__((flatten)) void fold_runs(i64 begin, i64 end) const {
    const i64 step = kept->stride[1], stride = reduced->stride[1], length = reduced->size;
    Total totals[STRIP];
    for_each_run<2>(kept, plan.kept, begin, end, [&](const i64* offsets, i64 results) {
      for (i64 done = 0; done < results; done += STRIP) {
        const i64 count = lesser(STRIP, results - done);
        const In* first = in + offsets[1] + done * step;
        i64 c = 0;
        if constexpr (Fold::HAS_SHORT_RUNS)
          for (; stride == 1 && length <= SHORT_RUN && c + LANES <= count; c += LANES)
            Fold::short_runs(totals + c, first + c * step, step, length);
        for (; c < count; ++c) totals[c] = Fold::run(Fold::identity(), first + c * step, stride, length, 0);
        finish(totals, out + offsets[0] + done * kept->stride[0], count);
      }
    });
  }

  void run(int threads) const {
    const i64 count = element_count(groups, plan.kept), length = element_count(reduced, reduced_rank());
    const i64 most = lesser(length * strip / GRAIN, length / (STRETCH * 4));
    const i64 chunks = most > 1 ? lesser(MAX_TASKS / count, most) : 1;
    Total* partial =
        chunks > 1 ? static_cast<Total*>(__builtin_malloc(count * chunks * strip * sizeof(Total))) : nullptr;
    if (!partial) {
      return parallel_for(count, ceil_div(GRAIN, length * strip), threads, [&](i64 begin, i64 end) {
        if (!plan.outer && reduced_rank() == 1) return fold_runs(begin, end);
        Total totals[STRIP];
        for (Cursor<2> group(groups, plan.kept, begin); begin < end; ++begin, group.advance()) {
          fold(totals, group, 0, length);
          finish(totals, out + group.offset[0], width(group));
        }
      });
    }
    parallel_for(count * chunks, 1, threads, [&](i64 begin, i64 end) {
      for (i64 task = begin; task < end; ++task) {
        const i64 chunk = task / count;
        const Cursor<2> group(groups, plan.kept, task % count);
        fold(partial + task * strip, group, length * chunk / chunks, length * (chunk + 1) / chunks);
      }
    });
    Cursor<2> group(groups, plan.kept, 0);
    for (i64 g = 0; g < count; ++g, group.advance()) {
      Total* totals = partial + g * strip;
      for (i64 chunk = 1; chunk < chunks; ++chunk)
        for (i64 c = 0; c < width(group); ++c)
          totals[c] = Fold::join(totals[c], totals[chunk * count * strip + c]);
      finish(totals, out + group.offset[0], width(group));
    }
    __builtin_free(partial);
  }
};

template <class Fold>
void reduce(const Plan& plan, void* out, const void* in, int threads) {
  Reduction<Fold>(plan, out, in).run(threads);
}

// In double throughout, nothing overflows.
void add_up(const Plan& plan, void* out, const void* in, int threads) {
  const Reduction<InVectors<Sum>> quick(plan, out, in);
  quick.run(threads);
  if (quick.overflowed) reduce<Plain<Adding<float, float, double>>>(plan, out, in, threads);
}

using Run = decltype(Plan::run);

template <class Terms>
constexpr Run plain = reduce<Plain<Terms>>;

// The result has the reduced dimensions, which are sorted, or lacks them.
// Positions are counted in the order of the input's memory.
i64 plan_reduction(Plan* plan, Run run, const Spec& out, const Spec& in, const List<i64>& dims,
                   Finish finish) {
  if (!run) return 0;
  Walk& walk = plan->walk;
  u64 is_reduced = 0;
  for (const i64 dim : dims) is_reduced |= u64(1) << dim;
  walk.rank = 0;
  for (i64 dim = in.rank() - 1, own = out.rank() - 1; dim >= 0; --dim) {
    if (!(is_reduced >> dim & 1)) walk.add({in.size(dim), {out.stride(own--), in.stride(dim)}});
    else if (out.rank() == in.rank()) --own;
  }
  const bool many = walk.rank;
  walk.sort(1), walk.merge();
  const i64 kept = plan->kept = walk.rank;
  for (i64 at = dims.size - 1; at >= 0; --at) walk.add({in.size(dims[at]), {0, in.stride(dims[at])}});
  walk.sort(1, kept), walk.merge(kept);
  const Dim &across = walk.dims[0], &along = walk.dims[kept];
  const bool closer = 0 < across.stride[1] && across.stride[1] < along.stride[1];
  plan->outer = many && (closer || (along.size < 2 * SHORT && across.size >= 2 * SHORT));
  plan->run = run, plan->finish = finish;
  return bytes_used(plan);
}

Run for_sum(Type type, bool few) {
  if (type == FLOAT32) return add_up;
  return !few              ? nullptr
         : type == FLOAT64 ? plain<Adding<double, double, double>>
         : type == INT64   ? plain<Adding<u64, u64, u64>>
         : type == BOOL    ? plain<Counting>
                           : nullptr;
}

template <class Op, bool LARGEST>
Run for_extreme(Type type, bool few) {
  if (type == FLOAT32) return reduce<InVectors<Op>>;
  return few && type == INT64 ? plain<WholeExtreme<LARGEST>> : nullptr;
}

}  // namespace

// `run` is the loop, or null, for an input's `type` and for whether it has `few` elements.
#define REDUCTION(name, run)                                                                            \
  EF_PLANNER(name, Plan* plan, const Spec* out, const Spec* in, const List<i64>* dims, double divisor,  \
             double addend, int root) {                                                                 \
    const Type type = in->type();                                                                       \
    [[maybe_unused]] const bool few = in->count() <= MOST_FOR_PLAIN_LOOPS;                              \
    return plan_reduction(plan, run, *out, *in, *dims, {divisor, addend, root != 0});                   \
  }

REDUCTION(sum, for_sum(type, few))
REDUCTION(amax, (for_extreme<Amax, true>(type, few)))
REDUCTION(amin, (for_extreme<Amin, false>(type, few)))
REDUCTION(square_sum, type == FLOAT32 ? plain<Squares> : nullptr)
REDUCTION(variance, type == FLOAT32 ? reduce<Variance> : nullptr)
REDUCTION(prod, few && type == FLOAT32 ? plain<Multiplying> : nullptr)
REDUCTION(any, few && type == BOOL ? plain<Finding<true>> : nullptr)
REDUCTION(all, few && type == BOOL ? plain<Finding<false>> : nullptr)
REDUCTION(argmax, few && type == FLOAT32 ? (reduce<Locating<Amax, true>>) : nullptr)
REDUCTION(argmin, few && type == FLOAT32 ? (reduce<Locating<Amin, false>>) : nullptr)

EF_KERNEL(reduce, const Plan* plan, void* out, const void* in, int threads) {
  plan->run(*plan, out, in, threads);
}

void ef::EF_ISA::add_up_columns(float* out, const float* matrix, i64 rows, i64 columns, int threads) {
  Plan plan;
  plan.finish = {1, 0, false}, plan.kept = 1, plan.outer = columns > 1, plan.walk.rank = 2;
  plan.walk.dims[0] = {columns, {1, 1}};
  plan.walk.dims[1] = {rows, {0, columns}};
  add_up(plan, out, matrix, threads);
}

// out[c] = the sum over r of matrix[r, c], both contiguous.
EF_KERNEL(colwise_sum, float* out, const float* matrix, i64 rows, i64 columns, int threads) {
  if (rows && columns) return add_up_columns(out, matrix, rows, columns, threads);
  for (i64 c = 0; c < columns; ++c) out[c] = ColwiseSum::identity();
}
