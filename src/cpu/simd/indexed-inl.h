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
void add_indexed(const IndexedProduct& product, int first_row) {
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

/// Shapes that do not fit are never called, and repeat one that does.
template <int... kShape>
constexpr auto indexed_loops(std::integer_sequence<int, kShape...> /*shapes*/) {
  return std::array{
      &add_indexed<HWY_MIN(kShape % kTileRows + 1, indexed_rows(kShape / kTileRows + 1)),
                   kShape / kTileRows + 1>...};
}

inline void multiply_indexed(const IndexedProduct& product) {
  static constexpr std::array kLoops =
      indexed_loops(std::make_integer_sequence<int, kIndexedVectors * kTileRows>());
  const int vectors = (product.columns + kLanes - 1) / kLanes;
  const int most = indexed_rows(vectors);
  for (int row = 0; row < product.rows; row += most) {
    kLoops[(vectors - 1) * kTileRows + HWY_MIN(most, product.rows - row) - 1](product, row);
  }
}

inline void decode_band(const Band& band, int row_bytes, std::uint32_t* offsets) {
  const Words d;
  const Band at = band;
  const std::int64_t group_bytes = std::int64_t{at.group_columns} * row_bytes;
  for (std::int64_t group = at.first_group; group < at.first_group + at.groups; ++group) {
    std::uint32_t columns = 0x03020100;
    if (at.columns != nullptr) std::memcpy(&columns, at.columns + 4 * group, sizeof columns);
    const std::uint32_t* const words = at.positions + (group >> 3) * at.width;
    const auto first = word(static_cast<std::uint32_t>(group * group_bytes));
    for (int slot = 0; slot < 2; ++slot, offsets += at.width) {
      const auto shift = static_cast<int>(group & 7) * 4 + 2 * slot;
      for (int lane = 0; lane < kBandRows; lane += kLanes) {
        const auto position = hn::ShiftRightSame(hn::LoadU(d, words + lane), shift) & word(3);
        const auto column = (word(columns) >> hn::ShiftLeft<3>(position)) & word(0xFF);
        hn::StoreU(first + column * word(row_bytes), d, offsets + lane);
      }
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
