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

#include "cpu/kernels.h"
#include "cpu/simd/elements-inl.h"
#include "cpu/simd/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

inline constexpr int kBandVectors = kBandRows / kLanes;
/// Dense rows at a time: enough for the 8 multiply-adds that are in flight.
inline constexpr int kShuffledRows = HWY_MAX(1, 8 / kBandVectors);

/// For each lane, the one of four floats that the low two bits of its position name.
HWY_INLINE Vector pick(const float* four, hn::Vec<Words> positions) {
#if HWY_TARGET == HWY_SCALAR
  return splat(four[hn::GetLane(positions) & 3]);
#else
  const Vector repeated = hn::LoadDup128(Floats(), four);
  // Highway has no shuffle that stays within 128 bits and ignores the rest of its index.
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_permutevar_ps(0xFFFF, repeated.raw, positions.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Vector{_mm256_permutevar_ps(repeated.raw, positions.raw)};
#else
  return hn::TableLookupLanes(repeated, hn::IndicesFromVec(Floats(), positions & word(3)));
#endif
#endif
}

template <class Element, int kRows>
struct ShuffledProducts {
  using Storage = typename Element::Storage;
  /// Few rows have several sums each, or every multiply-add would wait for the one before.
  static constexpr int kChains = std::bit_floor(std::clamp(8U / (kRows * kBandVectors), 1U, 4U));
  using Sums = Vector[kChains][kRows][kBandVectors];
  using Positions = hn::Vec<Words>[kBandVectors];

  static void run(const ShuffledProduct& product, int first_row) {
    const Floats d;
    Sums sums;
    SATEEN_UNROLL for (auto& chain : sums) {
      SATEEN_UNROLL for (auto& row : chain) {
        SATEEN_UNROLL for (Vector& sum : row) sum = hn::Zero(d);
      }
    }

    const Band& band = product.band;
    const std::int64_t width = band.width;
    const std::int64_t stride = product.dense.stride;
    const auto* values = reinterpret_cast<const Storage*>(band.values);
    const std::uint32_t* words = band.positions;
    const float* dense = product.dense.data + first_row * stride;
    for (std::int64_t left = band.groups; left > 0; left -= kWordGroups, words += width) {
      Positions positions;
      SATEEN_UNROLL for (int v = 0; v < kBandVectors; ++v) {
        positions[v] = hn::LoadU(Words(), words + v * kLanes);
      }
      __builtin_prefetch(words + 4 * kBandRows);
      std::int64_t groups = HWY_MIN(left, kWordGroups);
      for (; groups >= 2; groups -= 2, values += 4 * width, dense += 8) {
        add_group<0>(values, width, positions, dense, stride, sums);
        add_group<2>(values + 2 * width, width, positions, dense + 4, stride, sums);
      }
      if (groups == 1) add_group<0>(values, width, positions, dense, stride, sums);
    }

    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      SATEEN_UNROLL for (int v = 0; v < kBandVectors; ++v) {
        float* const to = product.sums.data + (first_row + row) * product.sums.stride + v * kLanes;
        Vector sum = product.accumulate ? hn::Load(d, to) : hn::Zero(d);
        SATEEN_UNROLL for (const auto& chain : sums) sum += chain[row][v];
        hn::Store(sum, d, to);
      }
    }
  }

  template <int kFirstChain>
  static HWY_INLINE void add_group(const Storage* values, std::int64_t width, Positions& positions,
                                   const float* dense, std::int64_t stride, Sums& sums) {
    // The values are one stream, of which a hardware prefetcher keeps too little in flight.
    constexpr int kLead = 2048 / sizeof(Storage);
    __builtin_prefetch(values + kLead);
    if (sizeof(Storage) == 4) __builtin_prefetch(values + kLead + kBandRows);
    SATEEN_UNROLL for (int slot = 0; slot < 2; ++slot) {
      SATEEN_UNROLL for (int v = 0; v < kBandVectors; ++v) {
        const Vector kept = Element::load(Floats(), values + slot * width + v * kLanes);
        SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
          Vector& sum = sums[(kFirstChain + slot) % kChains][row][v];
          sum = hn::MulAdd(kept, pick(dense + row * stride, positions[v]), sum);
        }
        positions[v] = hn::ShiftRight<2>(positions[v]);
      }
    }
  }
};

template <class Element, int... kRow>
constexpr auto shuffled_loops(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&ShuffledProducts<Element, kRow + 1>::run...};
}

inline void multiply_shuffled(const ShuffledProduct& product) {
  constexpr std::make_integer_sequence<int, kShuffledRows> kRows;
  static constexpr std::array kByType = {shuffled_loops<Float32>(kRows),
                                         shuffled_loops<Float16>(kRows),
                                         shuffled_loops<BFloat16>(kRows)};
  const auto& loops = kByType[static_cast<int>(product.band.dtype)];
  for (int row = 0; row < product.rows; row += kShuffledRows) {
    loops[HWY_MIN(kShuffledRows, product.rows - row) - 1](product, row);
  }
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
  const std::int64_t groups = band.groups;
  const int m = band.group_columns;
  const std::uint8_t* const columns = band.columns;
  for (int row = 0; row < rows; ++row) {
    const float* source = from.data + row * from.stride;
    float* const target = to.data + row * to.stride;
#if HWY_TARGET != HWY_SCALAR
    if (m <= kLanes) {
      const Floats d;
      for (std::int64_t i = 0; i < 4 * groups; i += 4, source += m) {
        const auto indices = hn::IndicesFromVec(d, load_words(d, columns + i));
        store_four(d, hn::TableLookupLanes(hn::LoadU(d, source), indices), target + i);
      }
      continue;
    }
#endif
    for (std::int64_t i = 0; i < 4 * groups; i += 4, source += m) {
      SATEEN_UNROLL for (int j = 0; j < 4; ++j) target[i + j] = source[columns[i + j]];
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
