// Epilogues on sums that lie in memory. An activation is the loop of its elementwise op.
#include "cpu/gemm/epilogue.h"

#include "cpu/array/map.h"

using namespace ef;

namespace {

constexpr int VECTORS = 4;  // that share the tests of what there is to do

// Calls body(values, row, column, lanes) with the vectors of some rows.
template <class Body>
EF_INLINE __attribute__((flatten)) void for_each_few(const float* sums, i64 pitch, i64 rows, i64 columns,
                                                     Body body) {
  for (i64 row = 0; row < rows; ++row, sums += pitch) {
    i64 at = 0;
    for (; at + VECTORS * LANES <= columns; at += VECTORS * LANES) {
      vfloat values[1][VECTORS];
      for (int v = 0; v < VECTORS; ++v) values[0][v] = load(sums + at + v * LANES);
      body(values, row, at, LANES);
    }
    for_each_vector(columns - at, [&](i64 more, i64 lanes) {
      vfloat values[1][1] = {{load(sums + at + more, lanes)}};
      body(values, row, at + more, lanes);
    });
  }
}

template <class T, int COUNT>
EF_INLINE void store_all(T* to, const vfloat (&values)[1][COUNT], i64 lanes) {
  for (int v = 0; v < COUNT; ++v) store(to + v * LANES, values[0][v], lanes);
}

}  // namespace

void ef::EF_ISA::Ending::activate(float* sums, i64 pitch, i64 rows, i64 columns) const {
  alignas(64) float numbers[2][BLOCK];
  for (i64 at = 0; at < BLOCK; ++at) numbers[0][at] = first, numbers[1][at] = second;
  if (pitch == columns) columns *= rows, rows = 1;
  for (i64 row = 0; row < rows; ++row, sums += pitch) {
    const Source sources[] = {{sums, -1, 0}, {numbers[0], 0, 0}, {numbers[1], 0, 0}};
    reinterpret_cast<RunLoop>(loop)(sums, sources, columns);
  }
}

void ef::EF_ISA::Ending::finish_rows(float* sums, i64 sums_pitch, i64 rows, i64 columns, i64 offset,
                                     i64 pitch, i64 column) const {
  const Ending own = *this;
  with_element(type, [&](auto element) {
    using T = decltype(element);
    T* const to = static_cast<T*>(out) + offset;
    for_each_few(sums, sums_pitch, rows, columns, [&](auto& values, i64 row, i64 at, i64 lanes) {
      own.apply<T, 1>(values, offset + row * pitch + at, 0, column + at, lanes);
      if (own.loop) store_all(sums + row * sums_pitch + at, values, lanes);
      else store_all(to + row * pitch + at, values, lanes);
    });
    if (!loop) return;
    activate(sums, sums_pitch, rows, columns);
    if (static_cast<void*>(to) == sums) return;
    for_each_few(sums, sums_pitch, rows, columns, [&](auto& values, i64 row, i64 at, i64 lanes) {
      store_all(to + row * pitch + at, values, lanes);
    });
  });
}

// `activation` is the plan of an elementwise op on float32, or null.
EF_PLANNER(epilogue, Epilogue* plan, const Spec* out, const MapPlan* activation, i64 bounds, int multiplies) {
  if (!computes_in_float(out->type())) return 0;
  if (activation && (activation->loops.computed != FLOAT32 || activation->loops.result != FLOAT32)) return 0;
  const auto loop = activation ? reinterpret_cast<void (*)()>(activation->loops.usual) : nullptr;
  *plan = {out->type(), loop, Bounds(bounds), multiplies};
  return sizeof *plan;
}
