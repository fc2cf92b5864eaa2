// Integer weights against int8 tokens. Every sum of a group is exact.
#if defined(SATEEN_CPU_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_INTEGERS_INL_H
#undef SATEEN_CPU_INTEGERS_INL_H
#else
#define SATEEN_CPU_INTEGERS_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>
#include <utility>

#include "cpu/simd/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

using IntegerVector = hn::Vec<Integers>;

/// Four products of bytes in each lane: VNNI, or Arm's dot product. Highway 1.0.3 has neither.
struct Dot {
  static constexpr int kPlanes = 1;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  static constexpr bool kCompiled = true;
  static constexpr bool kSigned = false;
  static HWY_INLINE void add(IntegerVector& sum, hn::Vec<Words> weights, hn::Vec<Words> x) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(x.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(x.raw));
#endif
  }
#elif HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR
  static constexpr bool kCompiled = true;
  static constexpr bool kSigned = true;
  static HWY_INLINE void add(IntegerVector& sum, hn::Vec<Words> weights, hn::Vec<Words> x) {
    asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(x.raw));
  }
#else
  static constexpr bool kCompiled = false;
#endif

  static HWY_INLINE auto plane(hn::Vec<Words> bytes, int /*plane*/) { return bytes; }
};

/// Two products of 16-bit numbers in each lane. AVX2's product of bytes would saturate.
struct Widened {
  static constexpr int kPlanes = 2;
  static constexpr bool kCompiled = true;
  static constexpr bool kSigned = false;

  static HWY_INLINE auto plane(hn::Vec<Words> bytes, int plane) {
#if HWY_TARGET != HWY_SCALAR
    const hn::Repartition<std::uint16_t, Words> halves;
    if (plane == 1) return hn::BitCast(Words(), hn::ShiftRight<8>(hn::BitCast(halves, bytes)));
#endif
    return (plane == 0 ? bytes : hn::ShiftRight<8>(bytes)) & word(0x00FF00FF);
  }

  static HWY_INLINE void add(IntegerVector& sum, hn::Vec<Words> weights, hn::Vec<Words> x) {
#if HWY_TARGET == HWY_SCALAR
    for (const int shift : {0, 16}) {
      sum += hn::Set(Integers(), static_cast<std::int16_t>(hn::GetLane(weights) >> shift) *
                                     static_cast<std::int16_t>(hn::GetLane(x) >> shift));
    }
#else
    const hn::Repartition<std::int16_t, Integers> halves;
    IntegerVector second = hn::Zero(Integers());
    const IntegerVector first = hn::ReorderWidenMulAccumulate(
        Integers(), hn::BitCast(halves, weights), hn::BitCast(halves, x), second, second);
    sum += hn::RearrangeToOddPlusEven(first, second);
#endif
    // Or the compiler first adds a word's products to each other, and spills the sums to hold them.
    sum = opaque(sum);
  }
};

template <class Unit, int kBits, int kRows>
struct IntegerProducts {
  static constexpr int kVectors = kPanelVectors;
  /// What the instruction sees for the code 0.
  static constexpr int kOffset = kBits == 4 ? 8 : Unit::kSigned ? 0 : 128;
  using Sums = IntegerVector[kRows][kVectors];

  static void run(const CodeProduct& p) {
    for (int first = 0; first < kCodePanelRows / kLanes; first += kVectors) add_up(p, first);
  }

  static HWY_INLINE void add_up(const CodeProduct& p, int first) {
    const CodePanel& panel = p.panel;
    const std::uint32_t* line = panel.words + lanes_at(first, panel.band_words);
    const auto* const tokens = static_cast<const std::uint32_t*>(p.tokens.values);
    const std::uint32_t* x = tokens;
    const std::int64_t band_words = panel.band_words;
    const std::int64_t stride = p.tokens.stride;
    const std::int64_t lead = p.lead;
    const std::int64_t plane_words = panel.depth / 4;
    for (std::int64_t group = 0; group < panel.groups; ++group) {
      Sums sums;
      SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
        const auto total = static_cast<int>(p.tokens.totals[row * panel.groups + group]);
        SATEEN_UNROLL for (auto& sum : sums[row]) sum = hn::Set(Integers(), -kOffset * total);
      }
      for (const auto* end = tokens + panel.end_of(group) / 4; x != end; line += kBandRows) {
        SATEEN_UNROLL for (int v = 0; v * kLanes < kVectors * kLanes; v += kBandRows / kLanes) {
          __builtin_prefetch(
              reinterpret_cast<const std::byte*>(line + lanes_at(v, band_words)) + lead,
              /*write=*/0, /*L1 or L2=*/kRows < kTileRows / 2 ? 3 : 2);
        }
        SATEEN_UNROLL for (int half = 0; half < 8 / kBits; ++half, ++x) {
          SATEEN_UNROLL for (int plane = 0; plane < Unit::kPlanes; ++plane) {
            hn::Vec<Words> weights[kVectors];
            SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
              weights[v] = Unit::plane(bytes_of(line + lanes_at(v, band_words), half), plane);
            }
            step(weights, x + plane * plane_words, stride, sums);
          }
        }
      }
      scale(p, first, group, sums);
    }
  }

  static HWY_INLINE hn::Vec<Words> bytes_of(const std::uint32_t* from, int half) {
    const auto words = hn::Load(Words(), from);
    if constexpr (kBits == 4)
      return (half == 0 ? words : hn::ShiftRight<4>(words)) & word(0x0F0F0F0F);
    return Unit::kSigned ? words ^ word(0x80808080) : words;
  }

  static HWY_INLINE void step(const hn::Vec<Words> (&weights)[kVectors], const std::uint32_t* x,
                              std::int64_t stride, Sums& sums) {
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, x + row * stride, sizeof bits);
      const auto token = word(bits);
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) Unit::add(sums[row][v], weights[v], token);
    }
  }

  static HWY_INLINE void scale(const CodeProduct& p, int first, std::int64_t group, Sums& sums) {
    const Floats d;
    const CodePanel& panel = p.panel;
    const bool last = group + 1 == panel.groups;
    SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector total = splat(p.tokens.totals[row * panel.groups + group]);
      const Vector factor = splat(last ? p.tokens.scales[row] : 1);
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const std::int64_t at = lanes_at(first + v, panel.groups * kBandRows) + group * kBandRows;
        Vector sum = hn::ConvertTo(d, sums[row][v]);
        if (panel.zero_points != nullptr)
          sum = hn::NegMulAdd(hn::Load(d, panel.zero_points + at), total, sum);
        float* const to = p.sums.data + row * p.sums.stride + (first + v) * kLanes;
        const Vector before = group > 0 ? hn::Load(d, to) : hn::Zero(d);
        hn::Store(hn::MulAdd(sum, hn::Load(d, panel.scales + at), before) * factor, d, to);
      }
    }
  }
};

template <class Unit, int kBits, int... kRow>
constexpr auto integer_loops(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&IntegerProducts<Unit, kBits, kRow + 1>::run...};
}

template <class Unit, int kBits>
void multiply_integers(const CodeProduct& p) {
  static constexpr std::array kByRows =
      integer_loops<Unit, kBits>(std::make_integer_sequence<int, kTileRows>());
  kByRows[p.rows - 1](p);
}

template <class Unit>
std::array<CodeKernels::Multiply, 2> integer_kernels(bool available) {
  if constexpr (Unit::kCompiled) {
    if (available) return {&multiply_integers<Unit, 8>, &multiply_integers<Unit, 4>};
  }
  return {};
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
