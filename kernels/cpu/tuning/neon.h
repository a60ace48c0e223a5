// 32 registers of 4 floats, and 512 KB or more of L2 cache for each core. Not measured: the tiles are the largest
// that the registers hold.
#pragma once

namespace ef::tuning {

constexpr int PANEL_ROWS = 8;                     // of a tile that is two vectors wide
constexpr int BLOCK_ROWS = 6, BLOCK_VECTORS = 4;  // the tile of a blocked product
constexpr i64 BLOCK_BYTES = 256 << 10;            // of its packed factor
constexpr int STREAMS = 4, STREAMED_ROWS = 4;     // the tile of a streamed product
constexpr i64 MOST_DOTS = 12, MOST_LINES = 8;     // the rows that are streamed, in each orientation
// Beside oneDNN: with the left factor transposed; and the fewest rows, with the right one as `matmul` has it.
constexpr bool BEATS_TRANSPOSED = true;
constexpr i64 FEWEST_TURNED = 24;

}  // namespace ef::tuning
