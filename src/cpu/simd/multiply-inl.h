// The two multiply loops. Each keeps 6 rows of a few vectors of sums in registers for all of k.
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

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

// Half of what a step along k reads, so that two tiles can fetch what the next two will read.
inline constexpr int kPrefetchLines = (kPanelColumns * 2 + kCacheLine - 1) / kCacheLine;

/// Walks along the columns of a tile's a.
template <class Source, int kRows>
struct Columns {
  HWY_INLINE Columns(Rows a, std::int64_t depth) : at(a.data), end(at + depth), stride(a.stride) {}
  HWY_INLINE float operator[](int row) const { return at[row * stride]; }

  const float* at;
  const float* end;
  std::int64_t stride;
};

template <int kRows>
struct Columns<GatheredRows, kRows> {
  HWY_INLINE Columns(GatheredRows a, std::int64_t depth) : at(a.offsets), end(at + depth) {
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = a.rows[row];
  }
  HWY_INLINE float operator[](int row) const { return rows[row][*at]; }

  const std::int64_t* at;
  const std::int64_t* end;
  const float* rows[kRows];
};

/// Each step along k adds the outer product of a column of a and a row of b.
template <class Element, class Source, int kRows, int kVectors>
struct OuterProducts {
  static constexpr int kLast = kVectors - 1;

  /// Does one panel of the tile, and advances `prefetch`.
  static void run(const TileProduct& tile, Source source, int panel, const void* weights,
                  std::int64_t b_stride, Prefetch& prefetch) {
    const Floats d;
    Vector sums[kRows][kVectors];
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::Zero(d);
    }

    const auto* b = static_cast<const typename Element::Storage*>(weights);
    Columns<Source, kRows> a(source, tile.depth);
    for (const int lead = tile.lead; lead != 0 && a.at != a.end; b += b_stride) {
      constexpr int kBytes = kVectors * kLanes * sizeof(*b);
      SATEEN_UNROLL for (int byte = 0; byte < kBytes; byte += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(b) + lead + byte, /*write=*/0,
                           /*L2=*/2);
      }
      step(a, b, sums);
    }
    for (; prefetch.range != prefetch.end; ++prefetch.range, prefetch.done = 0) {
      const auto [data, bytes] = *prefetch.range;
      const std::int64_t pace = prefetch.step;
      std::int64_t byte = prefetch.done;
      for (; byte < bytes && a.at != a.end; byte += pace, b += b_stride) {
        SATEEN_UNROLL for (int line = 0; line < kPrefetchLines; ++line) {
          __builtin_prefetch(data + byte + line * kCacheLine, /*write=*/0, /*L2=*/2);
        }
        step(a, b, sums);
      }
      prefetch.done = byte;
      if (a.at == a.end) break;
    }
    for (; a.at != a.end; b += b_stride) step(a, b, sums);

    Rows out = tile.sums;
    int last_lanes = kLanes;
    if (tile.accumulate) add(out, panel, last_lanes, sums);
    if (const Finish* finish = tile.finish) {
      last_lanes = tile.columns - panel * kPanelColumns - kLast * kLanes;
      for (int i = 0; i < finish->count; ++i) add(finish->addends[i], panel, last_lanes, sums);
      if (finish->relu) {
        SATEEN_UNROLL for (auto& row : sums) {
          SATEEN_UNROLL for (Vector& sum : row) sum = operations::relu(sum);
        }
      }
      out = finish->out;
    }
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      float* const to = out.data + row * out.stride + panel * kPanelColumns;
      SATEEN_UNROLL for (int v = 0; v < kLast; ++v) hn::StoreU(sums[row][v], d, to + v * kLanes);
      store_masked(sums[row][kLast], to + kLast * kLanes, last_lanes);
    }
  }

  static HWY_INLINE void add(Rows addend, int panel, int last_lanes,
                             Vector (&sums)[kRows][kVectors]) {
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      const float* from = addend.data + row * addend.stride + panel * kPanelColumns;
      SATEEN_UNROLL for (int v = 0; v < kLast; ++v) {
        sums[row][v] += hn::LoadU(Floats(), from + v * kLanes);
      }
      sums[row][kLast] += load_masked(from + kLast * kLanes, last_lanes);
    }
  }

  static HWY_INLINE void step(Columns<Source, kRows>& a, const typename Element::Storage* b,
                              Vector (&sums)[kRows][kVectors]) {
    Vector weights[kVectors];
    SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
      weights[v] = Element::load(Floats(), b + v * kLanes);
    }
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector x = splat(a[row]);
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = hn::MulAdd(x, weights[v], sums[row][v]);
      }
    }
    ++a.at;
  }
};

/// Adds the lanes of each vector to its element of `out`, for the first `count` of them.
HWY_INLINE void add_lane_sums(const Vector (&sums)[kPanelVectors], int count, float* out) {
  const Floats d;
#if HWY_TARGET == HWY_AVX3
  // Together the four take 16 instructions, and apart 32: twice the multiply-adds of k = 64.
  if (count >= 4) {
    const auto halves = [&](Vector low, Vector high) HWY_ATTR {
      const Vector x = hn::ConcatLowerLower(d, high, low) + hn::ConcatUpperUpper(d, high, low);
      return x + hn::SwapAdjacentBlocks(x);
    };
    Vector x = hn::OddEvenBlocks(halves(sums[1], sums[3]), halves(sums[0], sums[2]));
    x += hn::Shuffle1032(x);
    x += hn::Shuffle2301(x);
    x = hn::TableLookupLanes(x, hn::IndicesFromVec(d, hn::ShiftLeft<2>(hn::Iota(Integers(), 0)) &
                                                          hn::Set(Integers(), kLanes - 1)));
    const hn::Full128<float> quad;
    return hn::StoreU(hn::LoadU(quad, out) + hn::LowerHalf(hn::LowerHalf(x)), quad, out);
  }
#endif
  SATEEN_UNROLL for (int c = 0; c < kPanelVectors; ++c) {
    if (c < count) out[c] += hn::GetLane(hn::SumOfLanes(d, sums[c]));
  }
}

/// Each sum is an inner product with k along the lanes, so b needs no transposition. Adding up the
/// lanes makes it slower than OuterProducts, except for so few rows that reading b is the work.
template <class Element, int kRows>
struct InnerProducts {
  using Storage = typename Element::Storage;
  static constexpr int kColumns = kPanelVectors;

  static void run(const TileProduct& tile) {
    for (int row = 0; row < kRows && !tile.accumulate; ++row) {
      for (int column = 0; column < tile.columns; column += kLanes) {
        hn::Store(hn::Zero(Floats()), Floats(), tile.sums.data + row * tile.sums.stride + column);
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
      b[c] =
          reinterpret_cast<const Storage*>(tile.b.first.data) + column * tile.b.first.column_stride;
      SATEEN_UNROLL for (int row = 0; row < kRows; ++row) sums[row][c] = hn::Zero(d);
    }

    std::int64_t k = 0;
    for (; k + kLanes <= tile.depth; k += kLanes) step<true>(tile, b, k, sums);
    if (k < tile.depth) step<false>(tile, b, k, sums);

    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      add_lane_sums(sums[row], tile.columns - first,
                    tile.sums.data + row * tile.sums.stride + first);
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
      const Vector a = load<Float32, kWhole>(tile.a.data + row * tile.a.stride + k, tile.depth - k);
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

// A panel on an edge has a loop of its own size, so it costs no more than it holds.

template <class Element, class Source = Rows, int... kShape>
constexpr auto outer_loops(std::integer_sequence<int, kShape...> /*shapes*/) {
  return std::array{&OuterProducts<Element, Source, kShape / kPanelVectors + 1,
                                   kShape % kPanelVectors + 1>::run...};
}

template <class Element, int... kRow>
constexpr auto inner_loops(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&InnerProducts<Element, kRow + 1>::run...};
}

/// A position in `outer_loops`.
HWY_INLINE int shape_of(const TileProduct& tile, int panel) {
  const int columns = HWY_MIN(tile.columns - panel * kPanelColumns, kPanelColumns);
  return (tile.rows - 1) * kPanelVectors + (columns - 1) / kLanes;
}

/// It advances `prefetch`.
inline void multiply_panels(const TileProduct& tile, Prefetch& prefetch) {
  constexpr std::make_integer_sequence<int, kTileRows * kPanelVectors> kShapes;
  static constexpr std::array kByType = {
      outer_loops<Float32>(kShapes), outer_loops<Float16>(kShapes), outer_loops<BFloat16>(kShapes)};
  for (int panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
    const int columns = HWY_MIN(tile.columns - panel * kPanelColumns, kPanelColumns);
    const int shape = shape_of(tile, panel);
    if (tile.b.edge != nullptr && columns % kLanes != 0) {
      kByType[static_cast<int>(DType::float32)][shape](tile, tile.a, panel, tile.b.edge,
                                                       kPanelColumns, prefetch);
    } else {
      const Strided& b = tile.b.first;
      kByType[static_cast<int>(b.dtype)][shape](tile, tile.a, panel, b.data + panel * tile.b.step,
                                                b.row_stride, prefetch);
    }
  }
}

inline void multiply_outer(const TileProduct& tile) {
  Prefetch prefetch = tile.prefetch;
  multiply_panels(tile, prefetch);
}

inline void multiply_tall(const TileProduct& tile) {
  Prefetch prefetch = tile.prefetch;
  TileProduct strip = tile;
  Finish finish = tile.finish != nullptr ? *tile.finish : Finish{};
  if (tile.finish != nullptr) strip.finish = &finish;
  for (int left = tile.rows; left > 0; left -= strip.rows) {
    // The last two strips are even, because one row alone would wait for its own sums.
    strip.rows = left > kTileRows && left < 2 * kTileRows ? left / 2 : HWY_MIN(left, kTileRows);
    multiply_panels(strip, prefetch);
    for (Rows* rows : {&strip.a, &strip.sums}) rows->data += strip.rows * rows->stride;
    finish.skip(strip.rows);
  }
}

inline void multiply_gathered(const TileProduct& tile, GatheredRows a) {
  static constexpr std::array kByShape = outer_loops<Float32, GatheredRows>(
      std::make_integer_sequence<int, kTileRows * kPanelVectors>());
  Prefetch prefetch = tile.prefetch;
  for (int panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
    kByShape[shape_of(tile, panel)](tile, a, panel, tile.b.first.data + panel * tile.b.step,
                                    tile.b.first.row_stride, prefetch);
  }
}

inline void multiply_inner(const TileProduct& tile) {
  constexpr std::make_integer_sequence<int, kTileRows> kRows;
  static constexpr std::array kByType = {inner_loops<Float32>(kRows), inner_loops<Float16>(kRows),
                                         inner_loops<BFloat16>(kRows)};
  kByType[static_cast<int>(tile.b.first.dtype)][tile.rows - 1](tile);
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
