// Which rows and keys a unit of attention covers.
#pragma once

#include "cuda/kernels/attention/attention_job.h"
#include "cuda/kernels/common/arguments.cuh"

namespace sateen::kernels {

/// Blocks of Config::kKeys keys are aligned to the end of the valid keys, and the first may start
/// before key 0. So no block reaches past the length, which only the device knows, while TMA fills
/// what lies before the array with zeros. Padding also cannot change the order of any sum.
template <class Config>
struct Unit {
  static constexpr int kRows = Config::kRows;
  static constexpr int kKeys = Config::kKeys;

  SATEEN_INLINE Unit(const Arguments<Config>& args, u32 unit, int head = 0) {
    share = Config::kSplit ? unit & ((1 << args.split_bits) - 1) : 0;
    const u32 tile = find_tile(args, unit, entry);
    entry = entry * Config::kHeads + head;
    at = locate_entry(args, entry);
    at.row = tile * kRows;

    length = args.keys;
    if constexpr (Config::kLengths) {
      length = min(max(*reinterpret_cast<const int*>(args.lengths.entry(at)), 0), length);
    }
    blocks = Config::kWholeRow ? 1 : u32(length + kKeys - 1) / kKeys;
    first_key = length - blocks * kKeys;
    if constexpr (Config::kWholeRow) return;

    if constexpr (Config::kCausal) {
      const int seen = length - max(int(args.m) - at.row - kRows, 0);
      blocks = seen > 0 ? u32(seen - first_key + kKeys - 1) / kKeys : 0;
    }
    if constexpr (Config::kSplit) {
      const int skipped = i64{blocks} * share >> args.split_bits;
      blocks = int(i64{blocks} * (share + 1) >> args.split_bits) - skipped;
      first_key += skipped * kKeys;
    }
    // One block of keys that do not exist spares every loop the case of none.
    if (blocks == 0) first_key = -kKeys;
    blocks = max(blocks, 1);
  }

  /// It reads no memory.
  static SATEEN_INLINE u32 entry_of(const Arguments<Config>& args, u32 unit) {
    u32 entry;
    find_tile(args, unit, entry);
    return entry;
  }

  Position<Config> at;
  u32 entry;
  int share;
  int length;
  int first_key;
  int blocks;

 private:
  /// Causal tiles take longer the further down they are. Bands go up and down in turn, so that
  /// neighbouring units take about as long as each other, and the last band ends with the shortest.
  static SATEEN_INLINE u32 find_tile(const Arguments<Config>& args, u32 unit, u32& entry) {
    const u32 place = Config::kSplit ? unit >> args.split_bits : unit;
    const u32 tiles = args.tiles;
    entry = place / tiles;
    if constexpr (!Config::kCausal) {
      const u32 tile = place - entry * tiles;
      entry = in_order<u32>(args, entry, args.entries);
      return tile;
    }

    const u32 band = entry / args.band;
    const u32 first = band * args.band;
    const u32 width = min(args.band, args.entries - first);
    const u32 tile = (place - first * tiles) / width;
    entry = first + (place - first * tiles) % width;
    return (u32(args.entries - 1) / args.band - band) % 2 == 0 ? tiles - 1 - tile : tile;
  }
};

}  // namespace sateen::kernels
