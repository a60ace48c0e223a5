// Greedy suppression. Each box meets the survivors so far, a vector at a time, until one covers it.
#include "cpu/nn/pack.h"

using namespace ef;

namespace {

template <class Real>
void suppress(u8* out, const Real* boxes, const u8* restarts, Real* kept, i64 count, Real threshold) {
  using P = Pack<Real>;
  using V = typename P::V;
  const auto most = [](V a, V b) { return a > b ? a : b; };
  const auto least = [](V a, V b) { return a < b ? a : b; };
  for (i64 at = 0, survivors = 0; at < count; ++at, boxes += 4) {
    if (restarts && restarts[at]) survivors = 0;
    // `kept` has a row for each edge, and one for areas. The box takes the next column, and may stay.
    for (int edge = 0; edge < 4; ++edge) kept[edge * count + survivors] = boxes[edge];
    const Real area = kept[4 * count + survivors] = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1]);
    bool covered = false;
    for (i64 i = 0; i < survivors && !covered; i += P::N) {
      const i64 left = survivors - i;
      const auto row = [=](int which) { return P::get(kept + which * count + i, left); };
      const auto common = [=](int low) {
        return most(least(row(low + 2), P::all(boxes[low + 2])) - most(row(low), P::all(boxes[low])), V{});
      };
      const V shared = common(0) * common(1);
      const auto over = (shared / (row(4) + area - shared) > threshold) &
                        (P::lanes() < typename P::Index(lesser(left, P::N)));
      covered = P::total(over ? P::all(1) : V{}) > 0;
    }
    survivors += out[at] = !covered;
  }
}

}  // namespace

EF_KERNEL(surviving_boxes, const Spec* spec, u8* out, const void* boxes, const u8* restarts, void* kept,
          double threshold) {
  with_real(spec->type(), [&](auto real) {
    using Real = decltype(real);
    suppress(out, (const Real*)boxes, restarts, (Real*)kept, spec->size(0), Real(threshold));
  });
}
