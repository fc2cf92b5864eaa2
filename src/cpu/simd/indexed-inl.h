// The sparse multiply loop that has the dense factor in the lanes. Each kept value is one broadcast
// and a multiply-add for each vector of the dense row that its offset leads to.
#if defined(SATEEN_CPU_INDEXED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_INDEXED_INL_H
#undef SATEEN_CPU_INDEXED_INL_H
#else
#define SATEEN_CPU_INDEXED_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

/// Rows whose sums fit in three quarters of the registers.
constexpr int indexed_rows(int vectors) { return HWY_MIN(kTileRows, kRegisters * 3 / 4 / vectors); }

template <int kRows, int kVectors>
HWY_INLINE void add_indexed(const IndexedProduct& product, int first_row) {
  const Floats d;
  const Rows out = {product.sums.data + first_row * product.sums.stride, product.sums.stride};
  // Sums continue where they stopped, so their bits do not depend on how k is cut.
  Vector sums[kRows][kVectors];
  SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
    SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[row][v] =
          product.accumulate ? hn::Load(d, out.data + row * out.stride + v * kLanes) : hn::Zero(d);
    }
  }

  const float* const values = product.values + first_row;
  const std::uint32_t* const offsets = product.offsets + first_row;
  const auto* const dense = reinterpret_cast<const std::byte*>(product.dense);
  const std::int64_t stride = product.stride;
#pragma GCC unroll 2
  for (std::int64_t i = 0, end = product.count * stride; i != end; i += stride) {
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector value = splat(values[i + row]);
      const auto* from = reinterpret_cast<const float*>(dense + offsets[i + row]);
      // Keeps the address in one register: Intel's cores split a multiply-add that has two.
      asm("" : "+r"(from));
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = hn::MulAdd(value, hn::Load(d, from + v * kLanes), sums[row][v]);
      }
    }
  }

  SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
    SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
      hn::Store(sums[row][v], d, out.data + row * out.stride + v * kLanes);
    }
  }
}

/// The rows from `first` to `end`, kRows at a time. In one loop, the next rows' loads of their sums
/// overlap the last multiply-adds.
template <int kRows, int kVectors>
void add_indexed_rows(const IndexedProduct& given, int first, int end) {
  const IndexedProduct product = given;
  for (int row = first; row < end; row += kRows) add_indexed<kRows, kVectors>(product, row);
}

/// Shapes that do not fit are never called, and repeat one that does.
template <int... kShape>
constexpr auto indexed_loops(std::integer_sequence<int, kShape...> /*shapes*/) {
  return std::array{
      &add_indexed_rows<HWY_MIN(kShape % kTileRows + 1, indexed_rows(kShape / kTileRows + 1)),
                        kShape / kTileRows + 1>...};
}

inline void multiply_indexed(const IndexedProduct& product) {
  static constexpr std::array kLoops =
      indexed_loops(std::make_integer_sequence<int, kIndexedVectors * kTileRows>());
  const int vectors = (product.columns + kLanes - 1) / kLanes;
  const int most = indexed_rows(vectors);
  const int left = product.rows % most;
  const auto* const loops = &kLoops[static_cast<std::size_t>(vectors - 1) * kTileRows];
  loops[most - 1](product, 0, product.rows - left);
  if (left > 0) loops[left - 1](product, product.rows - left, product.rows);
}

/// It also fetches the next step's values, which lie too far from these for the hardware to.
inline void decode_band(const Band& band, int row_bytes, std::uint32_t* offsets) {
  const Words d;
  const Band at = band;
  const std::int64_t value_bytes = std::int64_t{at.width} * size_of(at.dtype);
  for (std::int64_t group = at.first_group; group < at.first_group + at.groups; ++group) {
    std::uint32_t columns = 0x03020100;
    if (at.columns != nullptr) std::memcpy(&columns, at.columns + 4 * group, sizeof columns);
    // The bits of the four kept columns' offsets.
    HWY_ALIGN float four[HWY_MAX(kLanes, 4)];
    for (int lane = 0; lane < 4; lane += kLanes) {
      const auto kept = word(columns) >> hn::ShiftLeft<3>(hn::Iota(d, lane) & word(3));
      const auto column =
          word(static_cast<std::uint32_t>(group * at.group_columns)) + (kept & word(0xFF));
      hn::Store(hn::BitCast(Floats(), column * word(row_bytes)), Floats(), four + lane);
    }
    const std::uint32_t* const words = at.positions + (group >> 3) * at.width;
    __builtin_prefetch(words + 8 * at.width);
    for (int slot = 0; slot < 2; ++slot, offsets += at.width) {
      __builtin_prefetch(at.values + (2 * (group + at.groups) + slot) * value_bytes, /*write=*/0,
                         /*L2=*/2);
      const auto shift = word(static_cast<int>(group & 7) * 4 + 2 * slot);
      for (int lane = 0; lane < kBandRows; lane += kLanes) {
        hn::StoreU(hn::BitCast(d, pick(four, hn::LoadU(d, words + lane) >> shift)), d,
                   offsets + lane);
      }
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
