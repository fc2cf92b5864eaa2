// The two multiply loops. Each keeps one tile of sums in registers for its whole depth.
#if defined(SATEEN_CPU_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_MULTIPLY_INL_H
#undef SATEEN_CPU_MULTIPLY_INL_H
#else
#define SATEEN_CPU_MULTIPLY_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

// Half of what a step along k reads, so that two tiles can fetch what the next two will read.
inline constexpr int kPrefetchLines = (kTileColumns * 2 + kCacheLine - 1) / kCacheLine;

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Each step along k adds the outer product of a column of a and a row of b.
template <class Element, int kRows, int kVectors>
struct OuterProducts {
  static void run(const TileProduct& tile) {
    const Floats d;
    Vector sums[kRows][kVectors];
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::Zero(d);
    }

    const auto* b = reinterpret_cast<const typename Element::Storage*>(tile.b.data);
    const std::int64_t b_stride = tile.b.row_stride;
    const std::int64_t a_stride = tile.a_stride;
    const float* a = tile.a;
    const float* const end = a + tile.depth;
    const Prefetch prefetch = tile.prefetch;
    for (const Prefetch::Range* range = prefetch.begin; range != prefetch.end; ++range) {
      for (std::int64_t byte = 0; byte < range->bytes && a != end; byte += prefetch.step) {
        SATEEN_UNROLL for (int line = 0; line < kPrefetchLines; ++line) {
          prefetch_to_l2(range->data + byte + line * kCacheLine);
        }
        step(a++, a_stride, b, sums);
        b += b_stride;
      }
    }
    for (; a != end; b += b_stride) step(a++, a_stride, b, sums);

    float* const out = tile.sums;
    const bool accumulate = tile.accumulate;
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        float* const to = out + row * kTileColumns + v * kLanes;
        hn::Store(accumulate ? sums[row][v] + hn::Load(d, to) : sums[row][v], d, to);
      }
    }
  }

  static HWY_INLINE void step(const float* a, std::int64_t a_stride,
                              const typename Element::Storage* b, Vector (&sums)[kRows][kVectors]) {
    Vector weights[kVectors];
    SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
      weights[v] = Element::load(Floats(), b + v * kLanes);
    }
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector x = splat(a[row * a_stride]);
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = hn::MulAdd(x, weights[v], sums[row][v]);
      }
    }
  }
};

/// Each sum is an inner product with k along the lanes, so b needs no transposition. Adding up the
/// lanes makes it slower than OuterProducts, except for so few rows that reading b is the work.
template <class Element, int kRows>
struct InnerProducts {
  using Storage = typename Element::Storage;
  static constexpr int kColumns = kTileVectors;

  static void run(const TileProduct& tile) {
    if (!tile.accumulate) {
      for (int i = 0; i < kRows * kTileColumns; i += kLanes) {
        hn::Store(hn::Zero(Floats()), Floats(), tile.sums + i);
      }
    }
    for (int column = 0; column < tile.columns; column += kColumns) add_columns(tile, column);
  }

  static HWY_INLINE void add_columns(const TileProduct& tile, int first) {
    const Floats d;
    const Storage* b[kColumns];
    Vector sums[kRows][kColumns];
    SATEEN_UNROLL for (int c = 0; c < kColumns; ++c) {
      // Past the edge, repeat the last column.
      const int column = HWY_MIN(first + c, tile.columns - 1);
      b[c] = reinterpret_cast<const Storage*>(tile.b.data) + column * tile.b.column_stride;
      SATEEN_UNROLL for (int row = 0; row < kRows; ++row) sums[row][c] = hn::Zero(d);
    }

    std::int64_t k = 0;
    // The next columns start on other pages, where the hardware would not look in time.
    const std::int64_t ahead =
        first + 2 * kColumns <= tile.columns ? kColumns * tile.b.column_stride : 0;
    for (; k + kLanes <= tile.depth; k += kLanes) {
      SATEEN_UNROLL for (const Storage* column : b) prefetch_to_l2(column + ahead + k);
      step<true>(tile, b, k, sums);
    }
    if (k < tile.depth) step<false>(tile, b, k, sums);

    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      SATEEN_UNROLL for (int c = 0; c < kColumns; ++c) {
        tile.sums[row * kTileColumns + first + c] += hn::GetLane(hn::SumOfLanes(d, sums[row][c]));
      }
    }
  }

  template <bool kWhole>
  static HWY_INLINE void step(const TileProduct& tile, const Storage* const (&b)[kColumns],
                              std::int64_t k, Vector (&sums)[kRows][kColumns]) {
    Vector weights[kColumns];
    SATEEN_UNROLL for (int c = 0; c < kColumns; ++c) {
      weights[c] = load<Element, kWhole>(b[c] + k, tile.depth - k);
    }
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector a = load<Float32, kWhole>(tile.a + row * tile.a_stride + k, tile.depth - k);
      SATEEN_UNROLL for (int c = 0; c < kColumns; ++c) {
        sums[row][c] = hn::MulAdd(a, weights[c], sums[row][c]);
      }
    }
  }

  template <class Source, bool kWhole>
  static HWY_INLINE Vector load(const typename Source::Storage* from, std::int64_t remaining) {
    return kWhole ? Source::load(Floats(), from) : load_some<Source>(from, 1, lanes_for(remaining));
  }
};

// A tile on an edge has a loop of its own size, so it costs no more than it holds.

template <class Element, int... kShape>
constexpr auto outer_loops(std::integer_sequence<int, kShape...> /*shapes*/) {
  return std::array{
      &OuterProducts<Element, kShape / kTileVectors + 1, kShape % kTileVectors + 1>::run...};
}

template <class Element, int... kRow>
constexpr auto inner_loops(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&InnerProducts<Element, kRow + 1>::run...};
}

inline void multiply_outer(const TileProduct& tile) {
  constexpr std::make_integer_sequence<int, kTileRows * kTileVectors> kShapes;
  static constexpr std::array kByType = {
      outer_loops<Float32>(kShapes), outer_loops<Float16>(kShapes), outer_loops<BFloat16>(kShapes)};
  const int shape = (tile.rows - 1) * kTileVectors + (tile.columns - 1) / kLanes;
  kByType[static_cast<int>(tile.b.dtype)][shape](tile);
}

inline void multiply_inner(const TileProduct& tile) {
  constexpr std::make_integer_sequence<int, kTileRows> kRows;
  static constexpr std::array kByType = {inner_loops<Float32>(kRows), inner_loops<Float16>(kRows),
                                         inner_loops<BFloat16>(kRows)};
  kByType[static_cast<int>(tile.b.dtype)][tile.rows - 1](tile);
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
