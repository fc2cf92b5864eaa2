// The multiply loops for stacks of small matrices. Vectors are only as wide as the matrices need.
#if defined(SATEEN_CPU_STACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_STACKED_INL_H
#undef SATEEN_CPU_STACKED_INL_H
#else
#define SATEEN_CPU_STACKED_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <utility>

#include "core/support.h"
#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

/// Two units with a latency of 4 cycles have 8 multiply-adds in flight.
inline constexpr int kStackedRows = 8;

/// Requests a list of ranges in a given number of equal steps.
class Fetcher {
 public:
  Fetcher(const Prefetch& list, int steps) : next_(list.range), last_(list.end) {
    std::int64_t bytes = 0;
    for (const Prefetch::Range* range = next_; range != last_; ++range) bytes += range->bytes;
    lines_ = ceil_div(bytes, std::int64_t{steps} * kCacheLine);
  }

  HWY_INLINE void step() {
    if (left_.bytes <= 0) {
      if (next_ == last_) return;
      left_ = *next_++;
    }
    for (std::int64_t line = 0; line < lines_; ++line, left_.data += kCacheLine) {
      __builtin_prefetch(left_.data, /*write=*/0, /*L2=*/2);
    }
    left_.bytes -= lines_ * kCacheLine;
  }

 private:
  const Prefetch::Range* next_;
  const Prefetch::Range* last_;
  Prefetch::Range left_ = {};
  std::int64_t lines_;
};

/// Outer products on kRows rows by one vector at a time. A row's last vector spills into the next
/// row, so it is stored first, and rows and entries in order.
template <int kWidth, int kRows>
void stacked_outer(const StackedProduct& product) {
  const hn::CappedTag<float, kWidth> d;
  constexpr int kStep = hn::MaxLanes(d);
  const auto [entries, rows, columns, depth, a, b, out, prefetch] = product;
  Fetcher fetcher(prefetch, entries * static_cast<int>(ceil_div(rows, kRows)));
  for (int entry = 0; entry < entries; ++entry) {
    for (int next = 0; next < rows; next += kRows) {
      fetcher.step();
      const int first = HWY_MIN(next, rows - kRows);
      for (int column = (columns - 1) & -kStep; column >= 0; column -= kStep) {
        const float* x = a.data + entry * a.entry_stride + first * a.row_stride;
        const float* y = b.data + entry * b.entry_stride + column;
        hn::Vec<decltype(d)> sums[kRows];
        SATEEN_UNROLL for (int row = 0; row < kRows; ++row) sums[row] = hn::Zero(d);
        for (int k = 0; k < depth; ++k, x += a.column_stride, y += b.row_stride) {
          const auto weights = hn::LoadU(d, y);
          SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
            sums[row] = hn::MulAdd(hn::Set(d, x[row * a.row_stride]), weights, sums[row]);
          }
        }
        float* to = out + (entry * rows + first) * columns + column;
        SATEEN_UNROLL for (int row = 0; row < kRows; ++row, to += columns) {
          hn::StoreU(sums[row], d, to);
        }
      }
    }
  }
}

/// Inner products at least kWidth long. The last vector ends with k, and overlaps the one before.
template <int kWidth>
void stacked_inner(const StackedProduct& product) {
  const hn::CappedTag<float, kWidth> d;
  constexpr int kStep = hn::MaxLanes(d);
  auto [entries, rows, columns, depth, a, b, out, prefetch] = product;
  const int last = depth - kStep;
  const auto repeated = hn::FirstN(d, -depth & (kStep - 1));
  for (int entry = 0; entry < entries; ++entry) {
    const float* y = b.data + entry * b.entry_stride;
    for (int row = 0; row < rows; ++row) {
      const float* x = a.data + entry * a.entry_stride + row * a.row_stride;
      auto sum = hn::IfThenZeroElse(repeated, hn::LoadU(d, x + last) * hn::LoadU(d, y + last));
      for (int k = 0; k < last; k += kStep) {
        sum = hn::MulAdd(hn::LoadU(d, x + k), hn::LoadU(d, y + k), sum);
      }
      *out++ = hn::GetLane(hn::SumOfLanes(d, sum));
    }
  }
}

template <int kWidth, int... kRow>
constexpr auto stacked_loops(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&stacked_outer<HWY_MIN(kWidth, kLanes), kRow + 1>...};
}

inline void multiply_stacked(const StackedProduct& product) {
  if (product.columns == 1) {
    if (product.depth >= 16) return stacked_inner<16>(product);
    if (product.depth >= 8) return stacked_inner<8>(product);
    return product.depth >= 4 ? stacked_inner<4>(product) : stacked_inner<1>(product);
  }
  constexpr std::make_integer_sequence<int, kStackedRows> kRows;
  static constexpr std::array kByWidth = {stacked_loops<4>(kRows), stacked_loops<8>(kRows),
                                          stacked_loops<16>(kRows)};
  const auto height = ceil_div(product.rows, ceil_div(product.rows, kStackedRows));
  kByWidth[stacked_lanes(product.columns, kLanes) / 8][height - 1](product);
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
