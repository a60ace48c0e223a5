// Matrix products, and convolutions as products: describes each, and chooses its method.
// Nothing is prepared for a shape but its plan, so a new one costs little.
#include "cpu/gemm/tile.h"
#include "cpu/gemm/weights.h"

using namespace ef;

namespace {

// A stride, counting from the last dimension. Where there is only one element, it counts as adjacent.
EF_INLINE i64 step(const Spec& factor, i64 back) {
  return factor.size_from_end(back) > 1 ? factor.stride_from_end(back) : 1;
}

void start(Product& p, const Spec& out, bool rivalled) {
  p.rivalled = rivalled;
  p.worker_floats = p.workers = p.bits = p.walk.rank = 0;
  p.type = out.type(), p.in_order = p.blocked = p.convolves = p.turned = p.swapped = p.paired = false, p.windows = {};
}

void swap_factors(Dim& dim) {
  const i64 left = dim.stride[LEFT];
  dim.stride[LEFT] = dim.stride[RIGHT], dim.stride[RIGHT] = left;
}

// A column is the transpose of a row, so the factors change places.
void turn(Product& p) {
  p.columns = p.rows, p.rows = {1, {}}, p.turned = true;
  swap_factors(p.columns), swap_factors(p.depth);
  for (i64 d = 0; d < p.walk.rank; ++d) swap_factors(p.walk.dims[d]);
}

// For a plan whose walk has all of the output's dimensions but its columns. `rounded`: float32 factors may be
// rounded to bfloat16.
i64 choose(Product& p, bool rounded) {
  if (!computes_in_float(p.type) || !p.depth.size) return 0;
  p.walk.merge();
  p.rows = {1, {}};
  if (!p.walk.dims[0].stride[RIGHT]) p.rows = p.walk.take_innermost();
  const bool plain = !p.windows.channels;
  if (plain && !p.bits && p.columns.size == 1 && p.rows.size > 1) turn(p);
  if (p.columns.size == 1) p.columns.stride[BIAS] = 0;
  if (p.columns.stride[BIAS] > 1) return 0;
  if (plain && (plan_small(p) || plan_streamed(p))) return bytes_used(&p);
  p.paired = plain && !p.bits && (p.type == BFLOAT16 || (p.type == FLOAT32 && rounded)) && multiplies_pairs();
  return plan_blocked(p) ? bytes_used(&p) : 0;
}

// All dimensions of a linear map's input but the last. The weight has `rank` dimensions.
void add_rows(Product& p, const Spec& out, const Spec& in, const Spec* bias, i64 rank) {
  for (i64 back = rank, own = 2; back <= out.rank(); ++back, ++own)
    p.walk.add(
        {out.size_from_end(back),
         {out.stride_from_end(back), in.stride_from_end(own), 0, bias ? bias->stride_from_end(back) : 0}});
}

}  // namespace

void ef::EF_ISA::deliver(const Product& p, const Operands& at, float* sums, i64 pitch, i64 row,
                         i64 rows, i64 column, i64 columns) {
  const i64 out_pitch = p.rows.stride[OUT], down = p.rows.stride[BIAS], across = p.columns.stride[BIAS];
  if (at.ending) {
    const i64 start = (at.out - static_cast<char*>(at.ending->out)) / bytes_of(p.type);
    return at.ending->finish_rows(sums, pitch, rows, columns, start + row * out_pitch + column, out_pitch, column);
  }
  with_element(p.type, [&](auto element) {
    using T = decltype(element);
    T* out = reinterpret_cast<T*>(at.out) + row * out_pitch + column;
    const T* const first =
        at.bias ? reinterpret_cast<const T*>(at.bias) + row * down + column * across : nullptr;
    for (i64 each = 0; each < rows; ++each, out += out_pitch) {
      const float* const own = sums + each * pitch;
      const T* const bias = first ? first + each * down : nullptr;
      const vfloat common = splat(bias ? read(*bias) : -0.f);
      for_each_vector(columns, [=](i64 i, i64 count) {
        store(out + i, load(own + i, count) + (bias && across ? load(bias + i, count) : common), count);
      });
    }
  });
}

EF_PLANNER(matmul, Product* plan, int rounded, int rivalled, const Spec* out, const Spec* left, const Spec* right) {
  const i64 has_rows = left->rank() > 1, has_columns = right->rank() > 1;
  start(*plan, *out, rivalled);
  plan->depth = {left->size_from_end(1), {0, step(*left, 1), step(*right, 1 + has_columns)}};
  plan->columns = {has_columns ? right->size_from_end(1) : 1, {1, 0, step(*right, 1)}};
  if (has_rows) plan->walk.add({left->size_from_end(2), {plan->columns.size, left->stride_from_end(2)}});
  for (i64 back = 1 + has_rows + has_columns, own = 3; back <= out->rank(); ++back, ++own)
    plan->walk.add({out->size_from_end(back),
                    {out->stride_from_end(back), left->stride_from_end(own), right->stride_from_end(own)}});
  return choose(*plan, rounded);
}

// The weight is a matrix or a vector, and the bias may be null.
EF_PLANNER(linear, Product* plan, int rounded, int rivalled, const Spec* out, const Spec* in, const Spec* weight,
           const Spec* bias, int in_order) {
  start(*plan, *out, rivalled);
  plan->in_order = in_order;
  plan->depth = {in->size_from_end(1), {0, step(*in, 1), step(*weight, 1)}};
  plan->columns = {weight->size_from_end(2), {1, 0, step(*weight, 2), bias ? bias->stride_from_end(1) : 0}};
  add_rows(*plan, *out, *in, bias, weight->rank());
  return choose(*plan, rounded);
}

// The same with a weight that is stored in groups, with its codes and its scales contiguous.
EF_PLANNER(grouped_linear, Product* plan, int bits, const Spec* out, const Spec* in, const Spec* bias) {
  const i64 depth = in->size_from_end(1);
  start(*plan, *out, false);
  plan->bits = bits, plan->depth = {depth, {0, step(*in, 1), 1}};
  plan->columns = {out->size_from_end(1), {1, 0, ceil_div(depth, GROUP) * GROUP, bias ? bias->stride(0) : 0}};
  add_rows(*plan, *out, *in, bias, 2);
  return choose(*plan, false);
}

// The outer product of the last dimensions, summed over the others.
EF_PLANNER(summed_outer, Product* plan, int rounded, int rivalled, const Spec* out, const Spec* left, const Spec* right) {
  Walk& walk = plan->walk;
  start(*plan, *out, rivalled);
  for (i64 back = 2; back <= greater(left->rank(), right->rank()); ++back) {
    if (left->size_from_end(back) != right->size_from_end(back)) return 0;
    walk.add({left->size_from_end(back), {0, left->stride_from_end(back), right->stride_from_end(back)}});
  }
  walk.merge();
  if (walk.rank > 1) return 0;
  plan->depth = walk.dims[0];
  plan->columns = {out->size(1), {1, 0, step(*right, 1)}};
  walk.rank = 0;
  walk.add({out->size(0), {out->size(1), left->stride_from_end(1)}});
  return choose(*plan, rounded);
}

// In one or two dimensions, with no groups. The input and the output are channels-last, the weight is that or
// contiguous, and the bias is contiguous.
EF_PLANNER(convolution, Product* plan, const Spec* out, const Spec* in, const Spec* weight,
           const List<i64>* stride, const List<i64>* before, const List<i64>* dilation) {
  const Slide down = slide_of(*out, *in, *weight, *stride, *before, *dilation, 2);
  const Slide across = slide_of(*out, *in, *weight, *stride, *before, *dilation, 1);
  const i64 channels = in->size(1), taps = down.taps * across.taps, depth = channels * taps;
  const auto stays = [](const Slide& s) { return s.input == s.output && s.stride == 1 && !s.padding; };
  start(*plan, *out, true);  // by conv/gathered.cpp, if not by oneDNN
  plan->convolves = true;
  if (taps > 1 || !stays(down) || !stays(across))
    plan->windows = weight->stride(1) == 1 ? Windows{down, across, channels, 1, channels}
                                           : Windows{down, across, channels, taps, 1};
  plan->depth = {depth, {0, 1, 1}};
  plan->columns = {out->size(1), {1, 0, depth, 1}};
  plan->walk.add({out->count() / out->size(1), {out->size(1), channels}});
  return choose(*plan, false);
}

// Whether paneled.cpp would give the same bits, from a packed weight that is no larger.
EF_EXPORT(int, product_suits_panels, const Product* p) {
  return p->blocked && (p->paired ? p->type == BFLOAT16 && p->depth.size % 2 == 0 : p->type == FLOAT32);
}
EF_EXPORT(i64, product_workers, const Product* p) { return p->workers; }
EF_EXPORT(i64, product_worker_bytes, const Product* p) {
  return p->worker_floats > ON_STACK ? sizeof(float) * (p->worker_floats + SLACK) : 0;
}

EF_KERNEL(product, const Product* plan, float* scratch, char* out, const char* left, const char* right,
          const char* bias, const u16* scales, int threads) {
  plan->run(*plan, {out, plan->turned ? right : left, plan->turned ? left : right, bias, scales, nullptr},
            scratch, threads);
}

// Of a plan with no bias, and more than one column.
EF_KERNEL(finished_product, const Product* plan, float* scratch, const char* left, const char* right,
          EF_ENDING_PARAMETERS, int threads) {
  const Ending ending = EF_ENDING;
  plan->run(*plan, {static_cast<char*>(out), left, right, nullptr, nullptr, &ending}, scratch, threads);
}
