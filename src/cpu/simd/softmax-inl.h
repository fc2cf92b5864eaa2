// Attention's running softmax, between its two products.
#if defined(SATEEN_CPU_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_SOFTMAX_INL_H
#undef SATEEN_CPU_SOFTMAX_INL_H
#else
#define SATEEN_CPU_SOFTMAX_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

inline void scale_rows(Rows from, int rows, int columns, const float* factors, Rows to) {
  const Floats d;
  for (int row = 0; row < rows; ++row) {
    const float* x = from.data + row * from.stride;
    float* const y = to.data + row * to.stride;
    const Vector factor = splat(factors[row]);
    for (int i = 0; i < columns; i += kLanes) {
      store_next(hn::LoadU(d, x + i) * factor, y + i, columns - i);
    }
  }
}

enum class Masking : std::uint8_t { none, boolean, additive };

/// Turns products into scores, with minus infinity for hidden keys and up to a whole vector. Scores
/// stay in natural units: times log2(e), a mask of the lowest float would become minus infinity.
template <Masking kMasking, class Element = Float32>
struct Scores {
  using Storage = typename Element::Storage;

  /// Raises each row's `largest` to its largest score.
  static void run(const SoftmaxBlock& block, float* largest) {
    const Floats d;
    const int columns = block.columns;
    const Vector scale = splat(block.scale);
    for (int row = 0; row < block.rows; ++row) {
      float* const x = block.products.data + row * block.products.stride;
      const auto* mask =
          reinterpret_cast<const Storage*>(block.mask.data) + row * block.mask.row_stride;
      const int visible = std::min(block.visible + row, columns);
      // Two chains of maxima, as each has a latency of 4 cycles.
      Vector most = splat(largest[row]);
      Vector other = most;
      int i = 0;
      for (; i + 2 * kLanes <= visible; i += 2 * kLanes) {
        const Vector first = score(x + i, scale, load_mask(mask, i));
        const Vector second = score(x + i + kLanes, scale, load_mask(mask, i + kLanes));
        hn::Store(first, d, x + i);
        hn::Store(second, d, x + i + kLanes);
        most = hn::Max(most, first);
        other = hn::Max(other, second);
      }
      for (; i < columns; i += kLanes) {
        const Vector of_mask = i + kLanes <= columns ? load_mask(mask, i) : load_end(mask, columns);
        const Vector y = hn::IfThenElse(hn::FirstN(d, std::clamp(visible - i, 0, kLanes)),
                                        score(x + i, scale, of_mask), splat(-math::kInfinity));
        hn::Store(y, d, x + i);
        most = hn::Max(most, y);
      }
      largest[row] = hn::GetLane(hn::MaxOfLanes(d, hn::Max(most, other)));
    }
  }

  /// Searches each row backwards, and only as far as the rows after it have left in doubt.
  static int reach(const SoftmaxBlock& block) {
    const Floats d;
    int most = std::min(kLanes, block.columns);
    for (int row = block.mask.row_stride == 0 ? 0 : block.rows - 1; row >= 0; --row) {
      const auto* mask =
          reinterpret_cast<const Storage*>(block.mask.data) + row * block.mask.row_stride;
      for (int end = block.columns; end > most; end -= kLanes) {
        const Vector backwards = hn::Reverse(d, load_mask(mask, end - kLanes));
        const auto hidden = static_cast<int>(hn::FindFirstTrue(d, hn::Not(hides(backwards))));
        if (hidden >= 0) most = std::max(most, end - hidden);
      }
    }
    return most;
  }

  static HWY_INLINE hn::Mask<Floats> hides(Vector mask) {
    if constexpr (kMasking == Masking::additive) return mask == splat(-math::kInfinity);
    return hn::RebindMask(Floats(), bits_of(mask) == word(0));
  }

  static HWY_INLINE Vector score(const float* product, Vector scale, Vector mask) {
    const Vector x = hn::Load(Floats(), product);
    if constexpr (kMasking == Masking::additive) return hn::MulAdd(x, scale, mask);
    if constexpr (kMasking == Masking::none) return x * scale;
    return hn::IfThenElse(hides(mask), splat(-math::kInfinity), x * scale);
  }

  /// Of a boolean, only whether any bit is set counts.
  static HWY_INLINE Vector load_mask(const Storage* mask, int column) {
    if constexpr (kMasking == Masking::none) {
      return hn::Zero(Floats());
    } else if constexpr (std::is_same_v<Element, Boolean>) {
      return from_bits(load_words(Floats(), mask + column));
    } else {
      return Element::load(Floats(), mask + column);
    }
  }

  /// The columns after the last whole vector: the row's last vector, rotated into place.
  static HWY_INLINE Vector load_end(const Storage* mask, int columns) {
    if constexpr (kMasking == Masking::none) return hn::Zero(Floats());
    if (columns < kLanes) return load_some<Element>(mask, 1, columns);
    const auto lanes = hn::Iota(Integers(), -columns) & hn::Set(Integers(), kLanes - 1);
    return hn::TableLookupLanes(load_mask(mask, columns - kLanes),
                                hn::IndicesFromVec(Floats(), lanes));
  }
};

/// Calls `use` with the Scores that read the block's mask, which is not null.
template <class Use>
HWY_INLINE auto with_mask(const SoftmaxBlock& block, Use use) {
  const DType dtype = block.mask.dtype;
  if (dtype == DType::boolean) return use(Scores<Masking::boolean, Boolean>());
  if (block.boolean) return use(Scores<Masking::boolean, Float32>());
  if (dtype == DType::float16) return use(Scores<Masking::additive, Float16>());
  if (dtype == DType::bfloat16) return use(Scores<Masking::additive, BFloat16>());
  return use(Scores<Masking::additive, Float32>());
}

inline int mask_reach(const SoftmaxBlock& block) {
  return with_mask(block, [&](auto scores) { return scores.reach(block); });
}

inline void find_scores(const SoftmaxBlock& block, float* largest) {
  if (block.mask.data == nullptr) return Scores<Masking::none>::run(block, largest);
  with_mask(block, [&](auto scores) { scores.run(block, largest); });
}

/// Each pass covers all the rows, so that one row's work across lanes overlaps the next row's. A
/// NaN score may or may not become the largest, but its own weight and the total are NaN.
inline void softmax(const SoftmaxBlock& block) {
  const Floats d;
  RunningSoftmax& running = *block.running;
  const bool first = block.sums.data == nullptr;
  if (first) {
    // Not minus infinity, so that a row of hidden keys gets weights of zero.
    running.largest.fill(hwy::LowestValue<float>());
    running.total.fill(0);
  }
  const std::array before = running.largest;
  find_scores(block, running.largest.data());

  if (!first) {
    float factors[kTileRows];
    for (int row = 0; row < block.rows; ++row) {
      factors[row] = hn::GetLane(math::decay(splat(before[row] - running.largest[row])));
      running.total[row] *= factors[row];
    }
    scale_rows(block.sums, block.rows, block.features, factors, block.sums);
  }

  const int columns = block.columns;
  for (int row = 0; row < block.rows; ++row) {
    float* const x = block.products.data + row * block.products.stride;
    const Vector largest = splat(running.largest[row]);
    Vector sum = hn::Zero(d);
    for (int i = 0; i < columns; i += kLanes) {
      const Vector weight = math::decay(hn::Load(d, x + i) - largest);
      hn::Store(weight, d, x + i);
      sum += weight;
    }
    running.total[row] += hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
