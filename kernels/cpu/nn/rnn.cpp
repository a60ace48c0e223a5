// The time loop of one recurrent layer in one direction, forward and backward.
//
// A step multiplies a few rows by a weight that never changes, so the weight is packed once, into panels
// of PANEL hidden units. A thread keeps the same panels for the whole sequence, and they stay in its cache.
// Matrices are dense and row-major, with a row for each sequence at each step, step after step.
#include "cpu/nn/cells.h"
#include "cpu/gemm/tile.h"
#include "cpu/nn/rnn_steps.h"

using namespace ef;

namespace {

constexpr int PANEL_VECTORS = 2, PANEL = PANEL_VECTORS * LANES;
constexpr int TILE_ROWS = 6;               // of sums in registers
constexpr int CHUNK_ROWS = 48;             // of sums on the stack
constexpr i64 CHUNK_DEPTH = 4096 / PANEL;  // of a panel in the first-level cache
constexpr i64 THREAD_WORK = 65536;         // multiplications between barriers that repay another thread
constexpr i64 SMALL_WEIGHT = 65536;        // elements that every thread can keep in its cache

// One thread's sequences and panels. Threads that divide the panels must meet at every step.
struct Share {
  i64 row_begin, row_end, panel_begin, panel_end;
  bool meets;

  void meet() const {
    if (meets) team::meet();
  }

  // Calls body(step, panel, first, count). Turning round at each step starts on what is still cached.
  template <class Body>
  EF_INLINE void for_each_chunk(const Step& step, Body body) const {
    const i64 end = lesser(row_end, step.size);
    for (i64 index = panel_begin; index < panel_end; ++index)
      for (i64 row = row_begin; row < end; row += CHUNK_ROWS)
        body(step, step.odd ? panel_begin + panel_end - 1 - index : index, row,
             lesser(CHUNK_ROWS, end - row));
  }
};

template <class Body>
void share_out(const Shape& shape, int gates, int threads, Body body) {
  const auto run = [&body](const Share& share) __attribute__((noinline)) { body(share); };
  const i64 panels = ceil_div(shape.hidden, PANEL);
  const i64 weight = gates * shape.hidden * shape.hidden;
  const i64 most_row_parts = lesser(shape.batch / 4, weight * shape.rows / THREAD_WORK);
  const i64 most_panel_parts = lesser(panels, weight * shape.batch / THREAD_WORK);
  if (threads > 1 && greater(most_row_parts, most_panel_parts) > 1) {
    return on_team(threads, [&](i64 member, i64 team) {
      const bool by_rows_alone = weight <= SMALL_WEIGHT && most_row_parts >= team;
      const i64 panel_parts = by_rows_alone ? 1 : greater(lesser(team, most_panel_parts), 1);
      const i64 row_parts = greater(lesser(team / panel_parts, most_row_parts), 1);
      const i64 down = member / panel_parts, across = member % panel_parts;
      // A spare thread gets no rows, but still comes to the barriers.
      run({shape.batch * down / row_parts, down < row_parts ? shape.batch * (down + 1) / row_parts : 0,
           panels * across / panel_parts, panels * (across + 1) / panel_parts, panel_parts > 1});
    });
  }
  run({0, shape.batch, 0, panels, false});
}

using Sums = vfloat[PANEL_VECTORS];

// Adds rows[r][begin:end] times the same rows of a panel to sums[r], in CHAINS independent partial sums.
template <int ROWS, int CHAINS = 1>
void add_tile(Sums* sums, const float* const* rows, const float* panel, i64 begin, i64 end) {
  Tile<ROWS, PANEL_VECTORS> partial[CHAINS];
  const auto add_term = [&](int chain, i64 k) __attribute__((always_inline)) {
    __builtin_prefetch(panel + (k + 24) * PANEL);
    partial[chain].add([&](int row) { return splat(rows[row][k]); },
                       [&](int v) { return load(panel + k * PANEL + v * LANES); });
  };
  i64 k = begin;
#pragma GCC unroll 2
  for (; k + CHAINS <= end; k += CHAINS)
#pragma GCC unroll 4
    for (int chain = 0; chain < CHAINS; ++chain) add_term(chain, k + chain);
  if (CHAINS > 1)
    for (; k < end; ++k) add_term(0, k);
#pragma GCC unroll 4
  for (int chain = 0; chain < CHAINS; ++chain)
    partial[chain].each([&](int row, int v, vfloat sum) { sums[row][v] += sum; });
}

// Adds `count` rows times a panel to `sums`. The order of additions depends on `batch`, not on `count`.
void add_product(Sums* sums, const float* const* rows, i64 count, const float* panel, i64 depth, i64 batch) {
  static constexpr decltype(&add_tile<1>) TILES[TILE_ROWS] = {add_tile<1>, add_tile<2>, add_tile<3>,
                                                              add_tile<4>, add_tile<5>, add_tile<6>};
  if (batch == 1) return add_tile<1, 4>(sums, rows, panel, 0, depth);
  const int tiles = ceil_div(count, TILE_ROWS), height = count / tiles, taller = count % tiles;
  for (i64 k = 0; k < depth; k += CHUNK_DEPTH)
    for (int tile = 0, row = 0; tile < tiles; row += height + (tile++ < taller))
      TILES[height + (tile < taller) - 1](sums + row, rows + row, panel, k, lesser(k + CHUNK_DEPTH, depth));
}

// `out` has a row for each row of `input`; `last_h` and `last_c` have one for each sequence.
template <class Cell>
void forward(const Shape& shape, const i64* sizes, const float* input, const float* panels, const float* bias,
             const float* h0, const float* c0, float* out, float* last_h, float* last_c, float* saved,
             int threads) {
  constexpr int GATES = Cell::GATES, SAVED = Cell::SAVED;
  const i64 hidden = shape.hidden;

  const auto advance = [=](const Step& step, i64 panel, i64 first, i64 count) {
    const i64 unit = panel * PANEL, width = lesser(PANEL, hidden - unit);
    const float* old_h[CHUNK_ROWS];
    for (i64 r = 0, b = first; r < count; ++r, ++b)
      old_h[r] = b < step.carried ? out + (step.earlier + b) * hidden : h0 + b * hidden;
    Sums sums[GATES][CHUNK_ROWS];
    for (int gate = 0; gate < GATES; ++gate) {
      Sums start = {};
      if (bias)
        for_each_vector(width,
                        [&](i64 i, i64 n) { start[i / LANES] = load(bias + gate * hidden + unit + i, n); });
      for (i64 r = 0, row = step.first + first; r < count; ++r, ++row) {
        __builtin_memcpy(sums[gate][r], start, sizeof start);
        // The cell will touch lines too far apart for the processor to foresee.
        __builtin_prefetch(input + (row * GATES + gate) * hidden + unit, 0, 2);
        if (gate == 0) __builtin_prefetch(out + row * hidden + unit, 1, 2);
        for (int slot = gate; saved && slot < SAVED; slot += GATES)
          __builtin_prefetch(saved + (row * SAVED + slot) * hidden + unit, 1, 2);
      }
      add_product(sums[gate], old_h, count, panels + (panel * GATES + gate) * hidden * PANEL, hidden,
                  shape.batch);
    }
    for (i64 r = 0, b = first; r < count; ++r, ++b)
      for_each_vector(width, [&](i64 i, i64 n) {
        const i64 row = step.first + b, j = unit + i;
        vfloat terms[GATES], recurrent[GATES], kept[SAVED + 1], h = load(old_h[r] + j, n), c{};
        for (int gate = 0; gate < GATES; ++gate) {
          terms[gate] = load(input + (row * GATES + gate) * hidden + j, n);
          recurrent[gate] = sums[gate][r][i / LANES];
        }
        if (Cell::HAS_MEMORY) c = load((b < step.carried ? last_c : c0) + b * hidden + j, n);
        Cell::forward(terms, recurrent, h, c, kept);
        store(out + row * hidden + j, h, n);
        if (b >= step.continuing) store(last_h + b * hidden + j, h, n);
        if (Cell::HAS_MEMORY) store(last_c + b * hidden + j, c, n);
        if (saved)
          for (int slot = 0; slot < SAVED; ++slot)
            store(saved + (row * SAVED + slot) * hidden + j, kept[slot], n);
      });
  };

  share_out(shape, GATES, threads, [&](const Share& share) {
    for_each_step(shape, sizes, false, [&](const Step& step) {
      if (step.carried) share.meet();
      share.for_each_chunk(step, advance);
    });
  });
}

// `grad`, `last_dh` and `last_dc` are the gradients of the three results, or null for zeros.
// `dh` and `dc` carry the state's gradient, and end as that of the first state.
// `old_h` gets the h that each row started from: the weight's gradient is then one product.
template <class Cell>
void backward(const Shape& shape, const i64* sizes, const float* grad, const float* last_dh,
              const float* last_dc, const float* out, const float* saved, const float* panels,
              const float* h0, float* dinput, float* distinct, float* old_h, float* dh, float* dc,
              int threads) {
  constexpr int GATES = Cell::GATES, SAVED = Cell::SAVED;
  const i64 hidden = shape.hidden;
  float* const drecurrent = Cell::DISTINCT_TERMS ? distinct : dinput;

  const auto through_cell = [=](const Step& step, i64 b, i64 unit, i64 width) {
    const i64 row = step.first + b;
    const float* const earlier = b < step.carried ? out + (step.earlier + b) * hidden : h0 + b * hidden;
    const bool last = b >= step.continuing;
    const float *const later_dh = last ? last_dh : dh, *const later_dc = last ? last_dc : dc;
    for_each_vector(width, [=](i64 i, i64 n) {
      const i64 j = unit + i, state = b * hidden + j, own = row * hidden + j;
      vfloat kept[SAVED + 1], dterms[GATES], dothers[GATES], h_grad{}, c_grad{};
      if (grad) h_grad = load(grad + own, n);
      if (later_dh) h_grad += load(later_dh + state, n);
      if (Cell::HAS_MEMORY && later_dc) c_grad = load(later_dc + state, n);
      for (int slot = 0; slot < SAVED; ++slot)
        kept[slot] = load(saved + (row * SAVED + slot) * hidden + j, n);
      const vfloat h = load(earlier + j, n);
      Cell::backward(kept, h, load(out + own, n), h_grad, c_grad, dterms, dothers);
      store(old_h + own, h, n);
      store(dh + state, h_grad, n);
      if (Cell::HAS_MEMORY) store(dc + state, c_grad, n);
      for (int gate = 0; gate < GATES; ++gate) {
        store(dinput + (row * GATES + gate) * hidden + j, dterms[gate], n);
        if (Cell::DISTINCT_TERMS) store(drecurrent + (row * GATES + gate) * hidden + j, dothers[gate], n);
      }
    });
  };

  const auto through_weight = [=](const Step& step, i64 panel, i64 first, i64 count) {
    const i64 unit = panel * PANEL, depth = GATES * hidden;
    const float* rows[CHUNK_ROWS];
    for (i64 r = 0; r < count; ++r) rows[r] = drecurrent + (step.first + first + r) * depth;
    Sums sums[CHUNK_ROWS];
    __builtin_memset(sums, 0, count * sizeof(Sums));
    add_product(sums, rows, count, panels + panel * depth * PANEL, depth, shape.batch);
    for (i64 r = 0; r < count; ++r) {
      float* const target = dh + (first + r) * hidden + unit;
      for_each_vector(lesser(PANEL, hidden - unit),
                      [&](i64 i, i64 n) { store(target + i, load(target + i, n) + sums[r][i / LANES], n); });
    }
  };

  share_out(shape, GATES, threads, [&](const Share& share) {
    const i64 unit = share.panel_begin * PANEL, width = lesser(share.panel_end * PANEL, hidden) - unit;
    for_each_step(shape, sizes, true, [&](const Step& step) {
      for (i64 b = share.row_begin; b < lesser(share.row_end, step.size); ++b)
        through_cell(step, b, unit, width);
      share.meet();
      share.for_each_chunk(step, through_weight);
    });
  });
}

}  // namespace

EF_RECORD(rnn, Shape)
EF_CONSTANT(RNN_PANEL, PANEL)

// Writes `weight`, a square for each gate, as (panel, gate, depth, PANEL) with zeros past the last unit.
// The forward product runs along each square's rows, and so wants it `transposed`.
EF_KERNEL(rnn_pack, float* panels, const float* weight, i64 gates, i64 hidden, int transposed, int threads) {
  parallel_for(ceil_div(hidden, PANEL) * gates, GRAIN / (hidden * PANEL), threads, [=](i64 begin, i64 end) {
    for (i64 index = begin; index < end; ++index) {
      const i64 unit = index / gates * PANEL, width = lesser(PANEL, hidden - unit);
      const float* const square = weight + index % gates * hidden * hidden;
      float* const panel = panels + index * hidden * PANEL;
      if (width < PANEL) __builtin_memset(panel, 0, hidden * PANEL * sizeof(float));
      if (transposed) {
        for (i64 start = 0; start < hidden; start += 64)
          for (i64 j = 0; j < width; ++j)
            for (i64 k = start; k < lesser(start + 64, hidden); ++k)
              panel[k * PANEL + j] = square[(unit + j) * hidden + k];
      } else {
        for (i64 k = 0; k < hidden; ++k)
          for_each_vector(width, [=](i64 j, i64 n) {
            store(panel + k * PANEL + j, load(square + k * hidden + unit + j, n));
          });
      }
    }
  });
}

#define EF_RECURRENCE(name, Cell)                                                                          \
  EF_KERNEL(name, const Shape* shape, const i64* sizes, const float* input, const float* panels,           \
            const float* bias, const float* h0, const float* c0, float* out, float* last_h, float* last_c, \
            float* saved, int threads) {                                                                   \
    forward<Cell>(*shape, sizes, input, panels, bias, h0, c0, out, last_h, last_c, saved, threads);        \
  }                                                                                                        \
  EF_KERNEL(name##_backward, const Shape* shape, const i64* sizes, const float* grad,                      \
            const float* last_dh, const float* last_dc, const float* out, const float* saved,              \
            const float* panels, const float* h0, float* dinput, float* distinct, float* old_h, float* dh, \
            float* dc, int threads) {                                                                      \
    backward<Cell>(*shape, sizes, grad, last_dh, last_dc, out, saved, panels, h0, dinput, distinct, old_h, \
                   dh, dc, threads);                                                                       \
  }

EF_RECURRENCE(rnn_tanh, TanhCell)
EF_RECURRENCE(rnn_relu, ReluCell)
EF_RECURRENCE(gru, GruCell)
EF_RECURRENCE(lstm, LstmCell)
