// The epilogue of every kernel family: reads operands, applies the program and writes outputs.
//
// Each warp finishes its own accumulators and meets no other warp, so one warp's epilogue can run
// beside another's multiply loop. It holds Config::kFragments strips of 16 rows, kFragmentPitch
// rows apart, each Config::kWarpColumns wide in each of the product's parts.
//
// The exception is a transposed output, such as a sparse layer's token-major result. A warp's 16
// rows would be 32-byte pieces of it, so where they can, a warpgroup's warps put their blocks
// together: each collects 16 columns of all 64 rows, and writes whole 128-byte lines. They then
// fetch a transposed operand in the same way. To round tokens, which are columns, they take the
// slabs of two fragments in turn, and so collect a block of 128 features. In attention tokens are
// rows, and any two slabs that a warp finishes in a row are such a block.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/broadcast_operands.cuh"
#include "cuda/kernels/common/hopper.cuh"
#include "cuda/kernels/common/operations.cuh"
#include "cuda/kernels/common/slab.cuh"
#include "cuda/kernels/common/strip_reducer.cuh"
#include "cuda/kernels/conv/phased_slab.cuh"
#include "cuda/kernels/quant/rounded_slabs.cuh"
#include "cuda/kernels/sparse/sparse_block.cuh"

namespace sateen::kernels {

template <class Config, int kFragmentPitch>
class Finisher {
  static constexpr int kOutputs = Config::kOutputs;
  static constexpr int kPorts = kOutputs + Config::kOperands;
  static constexpr int kColumns = Config::kWarpColumns;
  static constexpr int kSlabColumns = slab_columns(kColumns);
  static constexpr int kSlabsAcross = kColumns / kSlabColumns;
  static constexpr int kSlabs = Config::kFragments * kSlabsAcross;
  /// Slabs of each staged port that are in flight.
  static constexpr int kDepth = Config::kStagingDepth;
  using Broadcasts = BroadcastOperands<Config, kFragmentPitch>;

  template <int kIndex>
  static constexpr Port kPort = Config::kPorts[kIndex];

  static constexpr int count(int first, int last, auto matches) {
    int found = 0;
    for (int i = first; i < last; ++i) found += matches(Config::kPorts[i]);
    return found;
  }
  static constexpr int staged_in(int first, int last) {
    return count(first, last, [](Port port) { return port.staged(); });
  }
  static constexpr bool kStagesOutputs = staged_in(0, kOutputs) > 0;
  static constexpr bool kUsesTma =
      count(0, kOutputs, [](Port port) { return port.access == Access::staged_tma; }) > 0;
  static constexpr bool kTransposes =
      Config::kGroupStores && count(0, kOutputs, [](Port port) { return port.transposed; }) > 0;
  static_assert(!kTransposes || (kFragmentPitch == 64 && kSlabColumns == 64));
  static constexpr bool kSharesOperands =
      kTransposes && count(kOutputs, kPorts, [](Port port) { return port.transposed; }) > 0;
  static constexpr bool kRounds = Config::kPorts[0].rounds();
  static constexpr bool kRoundsColumns = kRounds && kTransposes;
  static_assert(!kRounds || (kOutputs == 1 && kSlabColumns == 64 && kDepth == 2 &&
                             Config::kFragments == (kTransposes ? 2 : 1)));
  /// The first of the warpgroups' named barriers.
  static constexpr int kGroupBarrier = 3;

 public:
  /// If so, `begin` already writes to the staging.
  static constexpr bool kStagesOperands = staged_in(kOutputs, kPorts) > 0;
  static constexpr int kWarpBytes = staged_in(0, kPorts) * kDepth * slab_bytes(kColumns);

  /// `staging` is kWarpBytes of shared memory; `maps` has a tensor map for each staged_tma output.
  SATEEN_INLINE Finisher(const Arguments<Config>& args, u32 staging,
                         const TensorMap* maps = nullptr)
      : args_(args), maps_(maps), staging_(staging), warp_(kTransposes ? warp_index() : 0) {}

  /// Call before the multiply loop, which then hides the latency of the operands. Only the first
  /// `columns` of the sums count.
  SATEEN_INLINE void begin(const Position<Config>& corner, int columns = kColumns) {
    corner_ = corner;
    width_ = columns;
    static_for<kPorts, kOutputs>([&](auto port) {
      constexpr Port kThis = kPort<port>;
      if constexpr (kThis.early) broadcasts_.template fetch<port>(args_, corner_);
      if constexpr (kThis.access == Access::pairs || kThis.staged()) prefetch_rows<port>();
    });
    static_for<kDepth>([&](auto slab) { fetch_operands<slab>(); });
  }

  SATEEN_INLINE void finish(const Accumulators<Config>& sums) {
    static_for<kPorts, kOutputs>([&](auto port) {
      if constexpr (!kPort<port>.early) broadcasts_.template fetch<port>(args_, corner_);
    });
    static_for<kSlabs>([&](auto slab) {
      if constexpr (kStagesOperands) {
        wait_for_copies<kDepth - 1>();
        __syncwarp();
      }
      if (rows_left(slab) + group_row() > 0 && columns_left(slab) > 0) finish_slab<slab>(sums);
      if constexpr (kStagesOperands) __syncwarp();
      fetch_operands<slab + kDepth>();
      if constexpr ((slab + 1) % kSlabsAcross == 0) finish_strip(slab + 1 - kSlabsAcross);
    });
  }

  /// Call before the block ends: TMA may still be reading its shared memory.
  SATEEN_INLINE void drain() {
    if constexpr (kUsesTma) wait_for_stores<0>();
  }

 private:
  static constexpr int slab_fragment(int slab) {
    return kRoundsColumns ? slab % 2 : slab / kSlabsAcross;
  }
  static constexpr int slab_row(int slab) { return slab_fragment(slab) * kFragmentPitch; }
  static constexpr int slab_column(int slab) {
    return (kRoundsColumns ? slab / 2 : slab % kSlabsAcross) * kSlabColumns;
  }
  /// Where the warps work together, this one's first row among the group's.
  SATEEN_INLINE int group_row() const { return warp_ % 4 * kSlabRows; }
  SATEEN_INLINE int rows_left(int slab) const {
    return remaining(args_.m, corner_.row) - slab_row(slab);
  }
  SATEEN_INLINE int columns_left(int slab) const {
    return (width_ < kColumns ? min(remaining(args_.n, corner_.column), width_)
                              : remaining(args_.n, corner_.column)) -
           slab_column(slab);
  }

  template <int kIndex>
  SATEEN_INLINE Window window(int slab) const {
    constexpr Port kThis = kPort<kIndex>;
    const View<Config>& view = args_.ports[kIndex];
    const i64 step = kThis.access == Access::strided || kThis.transposed ? view.column_stride
                                                                         : size_of(kThis.type);
    char* const corner =
        view.entry(corner_) + corner_.row * view.row_stride + corner_.column * step;
    return {corner + slab_row(slab) * view.row_stride + slab_column(slab) * step, view.row_stride,
            step, rows_left(slab), columns_left(slab)};
  }

  template <int kIndex>
  using Reducer = StripReducer<kPort<kIndex>.combine, kPort<kIndex>.reduces_rows(),
                               kPort<kIndex>.reduces_columns()>;

  /// The partial results of the strip that `slab` is in.
  template <int kIndex>
  SATEEN_INLINE Window partials(int slab) const {
    constexpr Port kThis = kPort<kIndex>;
    const View<Config>& view = args_.ports[kIndex];
    const auto row = (corner_.row + slab_row(slab)) / (kThis.reduces_rows() ? kSlabRows : 1);
    const auto column = corner_.column / (kThis.reduces_columns() ? width_ : 1);
    return {view.entry(corner_) + row * view.row_stride + column * view.column_stride,
            view.row_stride, view.column_stride, rows_left(slab), columns_left(0)};
  }

  SATEEN_INLINE void finish_strip(int slab) const {
    static_for<kOutputs>([&](auto port) {
      if constexpr (kPort<port>.reduces()) {
        if (rows_left(slab) > 0 && columns_left(0) > 0) {
          Reducer<port>::finish(running_[port], partials<port>(slab));
        }
      }
    });
  }

  template <int kIndex>
  SATEEN_INLINE StagedSlab<kSlabColumns> buffer(int slot) const {
    constexpr int kFirst = staged_in(0, kIndex) * kDepth;
    return {staging_ + (kFirst + slot) * slab_bytes(kColumns)};
  }

  /// The buffer of the warp that collects the 16 columns from `first`.
  template <int kIndex>
  SATEEN_INLINE StagedSlab<kSlabColumns> collector(int slot, int first) const {
    return {buffer<kIndex>(slot).address + (first / 16 - warp_ % 4) * kWarpBytes};
  }
  /// What this warp collects of a slab.
  template <int kIndex>
  SATEEN_INLINE Window collected(int slab) const {
    return window<kIndex>(slab).transposed_at(-group_row(), group_row());
  }

  /// What a warp transposes alone is staged block by block.
  template <int kIndex>
  SATEEN_INLINE StagedSlab<16> transposed_block(int slab, int first) const {
    return {buffer<kIndex>(slab % kDepth).address + first * 32};
  }

  template <int kIndex>
  SATEEN_INLINE void prefetch_rows() const {
    constexpr int kSize = size_of(kPort<kIndex>.type);
    const int row = lane_index() % kSlabRows;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      if (slab_column(slab) > 0) continue;
      const Window strip = window<kIndex>(slab);
      if constexpr (kPort<kIndex>.transposed && kTransposes) {
        const Window lines = collected<kIndex>(slab);
#pragma unroll
        for (int two_slabs = 0; two_slabs < kColumns; two_slabs += 2 * kSlabColumns) {
          const int line = two_slabs + lane_index() / kSlabRows * kSlabColumns + row;
          if (line < min(lines.rows, kColumns) && lines.columns > 0)
            prefetch_line(lines.data + line * lines.row_stride);
        }
      } else if constexpr (kPort<kIndex>.transposed) {
        for (int column = lane_index(); column < min(strip.columns, kColumns); column += 32) {
          if (strip.rows > 0) prefetch_line(strip.data + column * strip.column_stride);
        }
      } else {
#pragma unroll
        for (int pair_of_lines = 0; pair_of_lines < kColumns * kSize; pair_of_lines += 256) {
          const int offset = pair_of_lines + lane_index() / kSlabRows * 128;
          if (row < strip.rows && offset / kSize < min(strip.columns, kColumns)) {
            prefetch_line(strip.data + row * strip.row_stride + offset);
          }
        }
      }
    }
  }

  /// Past the last slab it commits an empty group, which keeps the count of pending groups even.
  template <int kSlab>
  SATEEN_INLINE void fetch_operands() const {
    static_for<kPorts, kOutputs>([&](auto port) {
      if constexpr (kPort<port>.staged() && kSlab < kSlabs) {
        if constexpr (kPort<port>.transposed && kTransposes) {
          buffer<port>(kSlab % kDepth).fetch(collected<port>(kSlab));
        } else if constexpr (kPort<port>.transposed) {
#pragma unroll
          for (int first = 0; first < kSlabColumns; first += 16) {
            transposed_block<port>(kSlab, first).fetch(window<port>(kSlab).transposed_at(0, first));
          }
        } else {
          buffer<port>(kSlab % kDepth).fetch(window<port>(kSlab));
        }
      }
    });
    if constexpr (kStagesOperands) commit_copies();
  }

  template <int kSlab>
  SATEEN_INLINE void finish_slab(const Accumulators<Config>& sums) {
    if constexpr (kUsesTma) wait_for_stores<kDepth - 1>();
    if constexpr (kSharesOperands || (kTransposes && kDepth == 1) ||
                  (kRoundsColumns && kSlab % 2 == 0))
      named_barrier_sync(kGroupBarrier + warp_ / 4, 128);
    if constexpr (kStagesOutputs) __syncwarp();
#pragma unroll
    for (int first = 0; first < kSlabColumns; first += 16) {
      Block blocks[kPorts];
      static_for<kPorts, kOutputs>(
          [&](auto port) { read_block<port>(blocks[port], kSlab, first); });
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float values[kPorts];
#pragma unroll
        for (int port = kOutputs; port < kPorts; ++port) values[port] = blocks[port][i];
        float product[Config::kParts];
#pragma unroll
        for (int part = 0; part < Config::kParts; ++part) {
          const int column = part * kColumns + slab_column(kSlab) + first;
          product[part] = sums[slab_fragment(kSlab)][column / 2 + i];
        }
        Config::apply(product, values + kOutputs, args_.scalars, values);
#pragma unroll
        for (int port = 0; port < kOutputs; ++port) blocks[port][i] = values[port];
      }
      static_for<kOutputs>([&](auto port) { write_block<port>(blocks[port], kSlab, first); });
    }
    if constexpr (kRounds) {
      // A block may span two units of attention.
      output_slot_ = 1 - (kSlabs % 2 == 0 ? kSlab % 2 : output_slot_);
      if (output_slot_ == 0) flush_tokens(kSlab);
    } else if constexpr (kStagesOutputs) {
      flush_outputs(kSlab);
    }
  }

  template <int kIndex>
  SATEEN_INLINE void read_block(Block& values, int slab, int first) const {
    constexpr Port kThis = kPort<kIndex>;
    if constexpr (Broadcasts::holds(kThis)) {
      broadcasts_.template read<kIndex>(values, args_.ports[kIndex], corner_, slab_fragment(slab),
                                        slab_column(slab) + first);
    } else if constexpr (kThis.transposed && kTransposes) {
      collector<kIndex>(slab % kDepth, first).template load<kThis.type, true>(values, group_row());
    } else if constexpr (kThis.transposed) {
      transposed_block<kIndex>(slab, first).template load<kThis.type, true>(values, 0);
    } else if constexpr (kThis.staged()) {
      buffer<kIndex>(slab % kDepth).template load<kThis.type>(values, first);
    } else {
      DirectBlock<kThis.type, kThis.access == Access::pairs>::load(values, window<kIndex>(slab),
                                                                   first);
    }
  }

  template <int kIndex>
  SATEEN_INLINE void write_block(Block& values, int slab, int first) {
    constexpr Port kThis = kPort<kIndex>;
    if constexpr (kThis.reduces()) {
      Reducer<kIndex>::add(running_[kIndex], partials<kIndex>(slab), slab_column(slab) + first,
                           values);
    } else if constexpr (kThis.access == Access::sparse) {
      const View<Config>& view = args_.ports[kIndex];
      const i64 row = view.batch_offset(corner_) + (corner_.row + slab_row(slab)) * view.row_stride;
      const int rows = first < columns_left(slab) ? rows_left(slab) : 0;
      store_sparse_block<kThis.type>(view.data, args_.n, row, view.row_stride,
                                     corner_.column + slab_column(slab) + first, rows,
                                     columns_left(slab) - first, values);
    } else if constexpr (kThis.transposed && !kTransposes) {
      transposed_block<kIndex>(output_slot_, first).template store<kThis.type, true>(0, values);
    } else if constexpr (kThis.transposed) {
      collector<kIndex>(output_slot_, first).template store<kThis.type, true>(group_row(), values);
    } else if constexpr (kThis.staged()) {
      buffer<kIndex>(output_slot_).template store<kThis.type>(first, values);
    } else {
      DirectBlock<kThis.type, kThis.access == Access::pairs>::store(window<kIndex>(slab), first,
                                                                    values);
    }
  }

  SATEEN_INLINE void flush_tokens(int slab) const {
    if constexpr (kRoundsColumns) {
      named_barrier_sync(kGroupBarrier + warp_ / 4, 128);
      flush_rounded<kPort<0>.type>(args_, {args_.n, args_.m}, buffer<0>(0).address,
                                   corner_.row - group_row(),
                                   corner_.column + slab_column(slab) + group_row(), args_.n);
    } else {
      __syncwarp();
      const u32 features = args_.ports[0].row_stride / 2;
      const u32 block = args_.ports[0].batch_offset(corner_) / 2 + slab_column(slab) - kSlabColumns;
      const int first = block / features;
      flush_rounded<kPort<0>.type>(args_, {args_.all_tokens, features}, buffer<0>(0).address,
                                   block % features, first + corner_.row, first + args_.m);
    }
  }

  SATEEN_INLINE void flush_outputs(int slab) {
    if constexpr (kUsesTma) fence_async_proxy();
    if constexpr (kTransposes) {
      // Once past the barrier, the others write to this warp's other slot.
      if constexpr (kUsesTma && kDepth > 1) wait_for_stores<0>();
      named_barrier_sync(kGroupBarrier + warp_ / 4, 128);
    }
    __syncwarp();
    static_for<kOutputs>([&](auto port) {
      constexpr Port kThis = kPort<port>;
      const auto staged = buffer<port>(output_slot_);
      const Window own = window<port>(slab);
      const Window to = kThis.transposed ? collected<port>(slab) : own;
      if constexpr (kThis.transposed && !kTransposes) {
#pragma unroll
        for (int first = 0; first < kSlabColumns; first += 16) {
          transposed_block<port>(output_slot_, first).flush_vectors(own.transposed_at(0, first));
        }
      } else if constexpr (kThis.access == Access::staged_vectors) {
        staged.flush_vectors(to);
      }
      if constexpr (kThis.access == Access::staged_elements) staged.flush_elements(to);
      if constexpr (kThis.access == Access::staged_phases)
        flush_phases(args_, staged, corner_.row + slab_row(slab),
                     corner_.column + slab_column(slab));
      if constexpr (kThis.access == Access::staged_tma) {
        const int row = corner_.row + slab_row(slab);
        const int column = corner_.column + slab_column(slab);
        const int batch = args_.ports[port].batch_offset(corner_);
        const Box at = kThis.transposed ? Box{row - group_row(), column + group_row(), batch}
                                        : Box{column, row, batch};
        if (elect_one()) tma_store(maps_[port], at, staged.address);
      }
    });
    if constexpr (kUsesTma) commit_stores();
    if constexpr (kUsesTma || kTransposes)
      output_slot_ = output_slot_ + 1 == kDepth ? 0 : output_slot_ + 1;
  }

  const Arguments<Config>& args_;
  const TensorMap* maps_;
  u32 staging_;
  int warp_;
  int width_ = kColumns;
  int output_slot_ = 0;
  Position<Config> corner_;
  Broadcasts broadcasts_;
  /// Only those of reductions are used, and so take registers.
  float running_[kOutputs][2];
};

}  // namespace sateen::kernels
