// Copies between strided blocks of any type and rows of float32. They lay out weights, widen
// activations, read operands and write results.
#if defined(SATEEN_CPU_COPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_COPY_INL_H
#undef SATEEN_CPU_COPY_INL_H
#else
#define SATEEN_CPU_COPY_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR

/// Four elements from each of several places `stride` apart, one for each 128 bits of the result.
template <class Element, class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const typename Element::Storage* from, std::int64_t stride) {
  constexpr int kQuads = hn::MaxLanes(D()) / 4;
  if constexpr (kQuads == 1) {
    return Element::load(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads<Element>(half, from + kQuads / 2 * stride, stride),
                       load_quads<Element>(half, from, stride));
  }
}

/// Transposes the 4 by 4 matrix in each 128 bits, and writes the four rows.
HWY_INLINE void store_transposed(const Vector (&columns)[4], Rows to) {
  const Floats d;
  const Vector even_low = hn::InterleaveLower(d, columns[0], columns[2]);
  const Vector even_high = hn::InterleaveUpper(d, columns[0], columns[2]);
  const Vector odd_low = hn::InterleaveLower(d, columns[1], columns[3]);
  const Vector odd_high = hn::InterleaveUpper(d, columns[1], columns[3]);
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to.data);
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to.data + to.stride);
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to.data + 2 * to.stride);
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to.data + 3 * to.stride);
}

/// Copies 4 * kGroups rows of one vector of contiguous columns. The loads do the part of the
/// transposition that crosses 128-bit lanes, which leaves two shuffles a vector.
template <class Element, int kGroups>
HWY_INLINE void transpose(const typename Element::Storage* from, std::int64_t stride, Rows to) {
  Vector columns[kGroups][4];
  for (int column = 0; column < 4; ++column) {
    for (int group = 0; group < kGroups; ++group) {
      columns[group][column] =
          load_quads<Element>(Floats(), from + column * stride + 4 * group, 4 * stride);
    }
  }
  for (int group = 0; group < kGroups; ++group) {
    store_transposed(columns[group], {to.data + 4 * group * to.stride, to.stride});
  }
}

/// Copies whole vectors of contiguous columns, at least 4 rows long, and returns how many columns.
template <class Element>
std::int64_t load_columns(const typename Element::Storage* from, std::int64_t stride,
                          std::int64_t rows, std::int64_t columns, Rows to) {
  std::int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes, from += kLanes * stride) {
    std::int64_t row = 0;
    // Columns that are a multiple of 4 KB apart evict each other from L1, so take whole vectors.
    for (; row + kLanes <= rows; row += kLanes) {
      transpose<Element, kLanes / 4>(from + row, stride,
                                     {to.data + row * to.stride + column, to.stride});
    }
    for (; row < rows; row += 4) {
      const std::int64_t first = HWY_MIN(row, rows - 4);
      transpose<Element, 1>(from + first, stride,
                            {to.data + first * to.stride + column, to.stride});
    }
  }
  return column;
}

/// Writes contiguous columns, at least 4 rows long, 4 by 4 elements at a time. Returns how many.
template <class Element>
std::int64_t store_columns(Rows from, std::int64_t rows, std::int64_t columns,
                           typename Element::Storage* to, std::int64_t stride) {
  using Storage = typename Element::Storage;
  const Floats d;
  std::int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes, to += kLanes * stride) {
    for (std::int64_t row = 0; row < rows; row += 8) {
      // Columns may evict each other from L1, so each gets both its pieces at once.
      const std::int64_t first[2] = {HWY_MIN(row, rows - 4), HWY_MIN(row + 4, rows - 4)};
      HWY_ALIGN Storage rounded[2][4][kLanes];
      for (int piece = 0; piece < 2; ++piece) {
        Vector block[4];
        for (int i = 0; i < 4; ++i) {
          block[i] = hn::LoadU(d, from.data + (first[piece] + i) * from.stride + column);
        }
        HWY_ALIGN float quads[4][kLanes];
        store_transposed(block, {quads[0], kLanes});
        for (int i = 0; i < 4; ++i) Element::store(hn::Load(d, quads[i]), rounded[piece][i]);
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int piece = 0; piece < 2; ++piece) {
          std::memcpy(to + lane * stride + first[piece], &rounded[piece][lane % 4][lane / 4 * 4],
                      4 * sizeof(Storage));
        }
      }
    }
  }
  return column;
}

#endif

template <class Element>
void load_elements(const Strided& from, std::int64_t rows, std::int64_t columns, Rows to) {
  const Floats d;
  const auto* data = reinterpret_cast<const typename Element::Storage*>(from.data);
  const std::int64_t row_stride = from.row_stride;
  const std::int64_t stride = from.column_stride;
  std::int64_t transposed = 0;
#if HWY_TARGET != HWY_SCALAR
  if (row_stride == 1 && rows >= 4) {
    transposed = load_columns<Element>(data, stride, rows, columns, to);
  }
#endif
  for (std::int64_t row = 0; row < rows && transposed < columns; ++row) {
    const auto* source = data + row * row_stride;
    float* target = to.data + row * to.stride;
    std::int64_t column = transposed;
    if (stride == 1) {
      for (; column + kLanes <= columns; column += kLanes) {
        hn::StoreU(Element::load(d, source + column), d, target + column);
      }
    } else if (stride == 0) {
      const Vector x = splat(hn::GetLane(load_some<Element>(source, 0, 1)));
      for (; column + kLanes <= columns; column += kLanes) hn::StoreU(x, d, target + column);
    }
    for (; column < columns; column += kLanes) {
      const int count = lanes_for(columns - column);
      hn::StoreU(load_some<Element>(source + column * stride, stride, count), d, target + column);
    }
  }
}

template <class Element>
void store_elements(Rows from, std::int64_t rows, std::int64_t columns, const Strided& to) {
  const Floats d;
  auto* data = reinterpret_cast<typename Element::Storage*>(to.data);
  const std::int64_t row_stride = to.row_stride;
  const std::int64_t stride = to.column_stride;
  std::int64_t transposed = 0;
#if HWY_TARGET != HWY_SCALAR
  if (row_stride == 1 && rows >= 4) {
    transposed = store_columns<Element>(from, rows, columns, data, stride);
  }
#endif
  for (std::int64_t row = 0; row < rows && transposed < columns; ++row) {
    const float* source = from.data + row * from.stride;
    auto* target = data + row * row_stride;
    std::int64_t column = transposed;
    if (stride == 1) {
      for (; column + kLanes <= columns; column += kLanes) {
        Element::store(hn::LoadU(d, source + column), target + column);
      }
    }
    for (; column < columns; column += kLanes) {
      const int count = lanes_for(columns - column);
      store_some<Element>(hn::LoadU(d, source + column), target + column * stride, stride, count);
    }
  }
}

inline void load_block(const Strided& from, std::int64_t rows, std::int64_t columns, Rows to) {
  static constexpr std::array kByType = {&load_elements<Float32>, &load_elements<Float16>,
                                         &load_elements<BFloat16>, &load_elements<Boolean>};
  kByType[static_cast<int>(from.dtype)](from, rows, columns, to);
}

inline void store_block(Rows from, std::int64_t rows, std::int64_t columns, const Strided& to) {
  static constexpr std::array kByType = {&store_elements<Float32>, &store_elements<Float16>,
                                         &store_elements<BFloat16>};
  kByType[static_cast<int>(to.dtype)](from, rows, columns, to);
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
