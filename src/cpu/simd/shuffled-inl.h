// The sparse multiply loop that has a band's rows in the lanes. A group's four dense values are
// repeated across a vector, and a shuffle by the positions gives each lane the one that it keeps.
#if defined(SATEEN_CPU_SHUFFLED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_SHUFFLED_INL_H
#undef SATEEN_CPU_SHUFFLED_INL_H
#else
#define SATEEN_CPU_SHUFFLED_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

inline constexpr int kBandVectors = kBandRows / kLanes;
/// On Zen 5, 4 dense rows by 4 vectors run 15% faster than 8 by 1. With 16 registers, or narrower
/// vectors, one band is as much as fits.
inline constexpr int kWideBands = kBandVectors == 1 ? kShuffledBands : 1;

/// Dense rows at a time: at least enough for the 8 multiply-adds that are in flight.
constexpr int shuffled_rows(int bands) { return bands > 1 ? 4 : HWY_MAX(1, 8 / kBandVectors); }

template <class Element, int kRows, int kBands>
struct ShuffledProducts {
  using Storage = typename Element::Storage;
  static constexpr int kVectors = kBands * kBandVectors;
  /// Few rows have several sums each, or every multiply-add would wait for the one before.
  static constexpr int kChains = std::bit_floor(std::clamp(8U / (kRows * kVectors), 1U, 4U));
  using Sums = Vector[kChains][kRows][kVectors];
  using Positions = hn::Vec<Words>[kVectors];

  /// Elements from one value, vector and dense row to the next.
  struct Strides {
    std::int64_t value;
    std::int64_t vector;
    std::int64_t row;
    /// From a value to one that is wanted in L2.
    std::int64_t ahead;
  };

  static void run(const ShuffledProduct& product, int first_row, int first_band) {
    const Floats d;
    Sums sums;
    SATEEN_UNROLL for (auto& chain : sums) {
      SATEEN_UNROLL for (auto& row : chain) {
        SATEEN_UNROLL for (Vector& sum : row) sum = hn::Zero(d);
      }
    }

    const Band& band = product.band;
    const Strides strides = {kBands > 1 ? kBandRows : band.width,
                             kBands > 1 ? product.band_values : kLanes, product.dense.stride,
                             ahead(product, first_row)};
    const std::int64_t word_stride = kBands > 1 ? product.band_words : kLanes;
    const auto* values =
        reinterpret_cast<const Storage*>(band.values) + first_band * product.band_values;
    const std::uint32_t* words = band.positions + first_band * product.band_words;
    const float* dense = product.dense.data + first_row * strides.row;
    for (std::int64_t left = band.groups; left > 0; left -= kWordGroups, words += strides.value) {
      Positions positions;
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        positions[v] = hn::LoadU(Words(), words + v * word_stride);
        if (v % kBandVectors == 0) __builtin_prefetch(words + v * word_stride + 2 * kBandRows);
      }
      std::int64_t groups = HWY_MIN(left, kWordGroups);
      for (; groups >= 2; groups -= 2, values += 4 * strides.value, dense += 8) {
        add_group<0>(values, positions, dense, strides, sums);
        add_group<2>(values + 2 * strides.value, positions, dense + 4, strides, sums);
      }
      if (groups == 1) add_group<0>(values, positions, dense, strides, sums);
    }

    const Rows out = product.sums;
    const bool accumulate = product.accumulate;
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        float* const to =
            out.data + (first_row + row) * out.stride + first_band * kBandRows + v * kLanes;
        Vector sum = accumulate ? hn::Load(d, to) : hn::Zero(d);
        SATEEN_UNROLL for (const auto& chain : sums) sum += chain[row][v];
        hn::Store(sum, d, to);
      }
    }
  }

  /// One pass over the bands fetches one of those that follow.
  static HWY_INLINE std::int64_t ahead(const ShuffledProduct& product, int first_row) {
    if (product.prefetched_rows < 0) return 0;
    const int pass = (product.prefetched_rows + first_row) / shuffled_rows(kBands);
    return (product.bands + pass % kBands) * product.band_values;
  }

  template <int kFirstChain>
  static HWY_INLINE void add_group(const Storage* values, Positions& positions, const float* dense,
                                   const Strides& strides, Sums& sums) {
    // A hardware prefetcher keeps too little of so few streams in flight.
    constexpr int kLead = 4096 / kBands / sizeof(Storage);
    SATEEN_UNROLL for (int slot = 0; slot < 2; ++slot) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Storage* const from = values + slot * strides.value + v * strides.vector;
        if (v % kBandVectors == 0 && slot * kBandRows * sizeof(Storage) % kCacheLine == 0) {
          __builtin_prefetch(from + kLead);
          if (v == 0 && kRows > 1) __builtin_prefetch(from + strides.ahead, /*write=*/0, /*L2=*/2);
        }
        const Vector kept = Element::load(Floats(), from);
        SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
          Vector& sum = sums[(kFirstChain + slot) % kChains][row][v];
          sum = hn::MulAdd(kept, pick(dense + row * strides.row, positions[v]), sum);
        }
        positions[v] = hn::ShiftRight<2>(positions[v]);
      }
    }
  }
};

template <class Element, int kBands, int... kRow>
constexpr auto shuffled_loops(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&ShuffledProducts<Element, kRow + 1, kBands>::run...};
}

template <int kBands>
void multiply_bands(const ShuffledProduct& product) {
  constexpr int kMost = shuffled_rows(kBands);
  constexpr std::make_integer_sequence<int, kMost> kRows;
  static constexpr std::array kByType = {shuffled_loops<Float32, kBands>(kRows),
                                         shuffled_loops<Float16, kBands>(kRows),
                                         shuffled_loops<BFloat16, kBands>(kRows)};
  const auto& loops = kByType[static_cast<int>(product.band.dtype)];
  for (int band = 0; band < product.bands; band += kBands) {
    for (int row = 0; row < product.rows; row += kMost) {
      loops[HWY_MIN(kMost, product.rows - row) - 1](product, row, band);
    }
  }
}

inline void multiply_shuffled(const ShuffledProduct& product) {
  if (product.bands == kWideBands) return multiply_bands<kWideBands>(product);
  multiply_bands<1>(product);
}

#if HWY_TARGET != HWY_SCALAR
template <class D>
HWY_INLINE void store_four(D d, hn::Vec<D> x, float* to) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(x, d, to);
  } else {
    store_four(hn::Half<D>(), hn::LowerHalf(hn::Half<D>(), x), to);
  }
}
#endif

inline void gather_columns(const Band& band, Rows from, int rows, Rows to) {
  const int m = band.group_columns;
  const std::uint8_t* columns = band.columns;
  const std::uint8_t* const end = columns + 4 * band.groups;
#if HWY_TARGET != HWY_SCALAR
  // Four groups then lie within two vectors, and fill a third.
  for (const Floats d; kLanes == 16 && m <= 8 && end - columns >= kLanes; columns += kLanes) {
    const Words w;
    const auto places = load_words(d, columns) + hn::ShiftRight<2>(hn::Iota(w, 0)) * hn::Set(w, m);
    const auto indices = hn::IndicesFromVec(d, places & hn::Set(w, kLanes - 1));
    const auto in_first = hn::RebindMask(d, hn::Lt(places, hn::Set(w, kLanes)));
    for (int row = 0; row < rows; ++row) {
      const float* const groups = from.data + row * from.stride;
      const Vector first = hn::TableLookupLanes(hn::LoadU(d, groups), indices);
      const Vector second = hn::TableLookupLanes(hn::LoadU(d, groups + kLanes), indices);
      hn::StoreU(hn::IfThenElse(in_first, first, second), d, to.data + row * to.stride);
    }
    from.data += std::int64_t{4} * m;
    to.data += kLanes;
  }
  for (const Floats d; m <= kLanes && columns != end; columns += 4, from.data += m, to.data += 4) {
    const auto indices = hn::IndicesFromVec(d, load_words(d, columns));
    for (int row = 0; row < rows; ++row) {
      const Vector group = hn::LoadU(d, from.data + row * from.stride);
      store_four(d, hn::TableLookupLanes(group, indices), to.data + row * to.stride);
    }
  }
#endif
  for (; columns != end; columns += 4, from.data += m, to.data += 4) {
    const int kept[4] = {columns[0], columns[1], columns[2], columns[3]};
    for (int row = 0; row < rows; ++row) {
      SATEEN_UNROLL for (int i = 0; i < 4; ++i) {
        to.data[row * to.stride + i] = from.data[row * from.stride + kept[i]];
      }
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
