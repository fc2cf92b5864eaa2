// Quantised weights against float tokens.
#if defined(SATEEN_CPU_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_CODES_INL_H
#undef SATEEN_CPU_CODES_INL_H
#else
#define SATEEN_CPU_CODES_INL_H
#endif

#include <hwy/highway.h>

#include <utility>

#include "cpu/simd/code_kernels.h"
#include "cpu/simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

/// Where the lanes of a panel's vector lie, among bands that are `step` apart.
HWY_INLINE std::int64_t lanes_at(int vector, std::int64_t step) {
  return vector * kLanes / kBandRows * step + vector * kLanes % kBandRows;
}

/// Keeps the compiler from merging what made a vector with what uses it.
template <class V>
HWY_INLINE V opaque(V vector) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

/// A vector's share of one line. `value<i>()` is code i of each word, as a float.
template <QuantizedFormat kFormat>
struct Line {
  static constexpr int kBits = code_type(kFormat).bits;
  static constexpr int kCodes = 32 / kBits;

  // An implicit constructor would lack the target, which that of a NEON vector needs.
  HWY_INLINE Line() {}

  HWY_INLINE void load(const std::uint32_t* line, int lane) {
    if constexpr (kBits == 16) {
      halves = reinterpret_cast<const std::uint16_t*>(line) + lane;
    } else {
      words = hn::Load(Words(), line + lane);
    }
  }

  template <int kCode>
  [[nodiscard]] HWY_INLINE Vector value() const {
    constexpr int kShift = code_shift(kBits, kCode);
    if constexpr (kBits == 16) {
      using Element = std::conditional_t<kFormat == QuantizedFormat::float16, Float16, BFloat16>;
      return Element::load(Floats(), halves + kCode * kBandRows);
    } else if constexpr (kLooksUp) {
      // The shuffle ignores all but four bits of its index.
      const auto indices = hn::BitCast(Integers(), hn::ShiftRight<kShift>(words));
      return hn::TableLookupLanes(hn::Iota(Floats(), -8.0F),
                                  hn::IndicesFromVec(Floats(), masked(indices)));
    } else if constexpr (kFormat == QuantizedFormat::fp8) {
      return from_fp8(hn::ShiftLeft<24 - kShift>(words));
    } else {
      return from_integer<kShift % 16>(kShift < 16 ? words & word(0xFFFF)
                                                   : hn::ShiftRight<16>(words));
    }
  }

  hn::Vec<Words> words;
  const std::uint16_t* halves;

 private:
  static constexpr bool kLooksUp = kBits == 4 && HWY_TARGET == HWY_AVX3;

  /// Highway checks indices in a debug build.
  static HWY_INLINE auto masked(hn::Vec<Integers> indices) {
    return HWY_IS_DEBUG_BUILD ? indices & hn::Set(Integers(), 15) : indices;
  }

  /// The code stays where it is, in the fraction of a float whose exponent gives it unit weight. A
  /// mask and a subtraction run on more units than two shifts and a conversion.
  template <int kShift>
  static HWY_INLINE Vector from_integer(hn::Vec<Words> half) {
    // It has the bits of the exponents for shifts of 0, 4, 8 and 12.
    constexpr std::uint32_t kAnyExponent = 0x9E << 23;
    constexpr std::uint32_t kMask = (150 - kShift) << 23 | ((1 << kBits) - 1) << kShift;
    return from_bits(opaque(half | word(kAnyExponent)) & word(kMask)) -
           splat((1 << (23 - kShift)) + (1 << (kBits - 1)));
  }

  /// No float32 subnormal arises, since those are slow or flushed.
  static HWY_INLINE Vector from_fp8(hn::Vec<Words> bits) {
    const Vector x = from_bits((hn::ShiftRight<4>(bits) & word(0x07F00000)) + word(120 << 23));
    // A subnormal code has been given a leading 1 and half its scale.
    const Vector magnitude = hn::Min(x, hn::MulAdd(x, splat(2), splat(-0x1p-6F)));
    return hn::CopySignToAbs(magnitude, from_bits(bits));
  }
};

/// Each group's sums are taken with the bare codes, and scaled once.
template <QuantizedFormat kFormat, int kRows, int kChains>
struct StreamedProducts {
  using Codes = Line<kFormat>;
  /// With 16 registers, only two rows have room for four.
  static constexpr int kVectors = kRegisters == 32 || kRows <= 2 ? 4 : 2;
  using Sums = Vector[kRows * kChains][kVectors];

  static void run(const CodeProduct& p) {
    for (int first = 0; first < kCodePanelRows / kLanes; first += kVectors) add_up(p, first);
  }

  static HWY_INLINE void add_up(const CodeProduct& p, int first) {
    const CodePanel& panel = p.panel;
    const std::uint32_t* line = panel.words + first * kLanes / kBandRows * panel.band_words;
    const int lane = first * kLanes % kBandRows;
    const auto* x = static_cast<const float*>(p.tokens.values);
    for (std::int64_t group = 0, k = 0; group < panel.groups; ++group) {
      Sums sums;
      SATEEN_UNROLL for (auto& row : sums) {
        SATEEN_UNROLL for (Vector& sum : row) sum = hn::Zero(Floats());
      }
      for (const std::int64_t end = panel.end_of(group); k < end; k += Codes::kCodes) {
        Codes codes[kVectors];
        SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
          const std::uint32_t* own = line + v * kLanes / kBandRows * panel.band_words;
          if (v * kLanes % kBandRows == 0) request(own, p.lead);
          codes[v].load(own, lane + v * kLanes % kBandRows);
        }
        steps(codes, x + k, p.tokens.stride, sums,
              std::make_integer_sequence<int, Codes::kCodes>());
        line += kBandRows;
      }
      scale(p, first, group, sums);
    }
  }

  template <int... kCode>
  static HWY_INLINE void steps(const Codes (&codes)[kVectors], const float* x, std::int64_t stride,
                               Sums& sums, std::integer_sequence<int, kCode...> /*codes*/) {
    // In the order of their bits, so that half a word is done with before the other is needed.
    (step < Codes::kBits == 4 ? kCode / 2 + kCode % 2 * 4 : kCode,
     kCode % kChains > (codes, x, stride, sums), ...);
  }

  template <int kCode, int kChain>
  static HWY_INLINE void step(const Codes (&codes)[kVectors], const float* x, std::int64_t stride,
                              Sums& sums) {
    SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vector weight = codes[v].template value<kCode>();
      SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
        Vector& sum = sums[row + kChain][v];
        sum = hn::MulAdd(splat(x[row * stride + kCode]), weight, sum);
      }
    }
  }

  static HWY_INLINE void scale(const CodeProduct& p, int first, std::int64_t group, Sums& sums) {
    const Floats d;
    const CodePanel& panel = p.panel;
    SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const std::int64_t at = lanes_at(first + v, panel.groups * kBandRows) + group * kBandRows;
      SATEEN_UNROLL for (int row = 0; row < kRows; ++row) {
        Vector sum = kChains == 2 ? sums[0][v] + sums[kChains - 1][v] : sums[row][v];
        if (panel.zero_points != nullptr) {
          sum = hn::NegMulAdd(hn::Load(d, panel.zero_points + at),
                              splat(p.tokens.totals[row * panel.groups + group]), sum);
        }
        float* const to = p.sums.data + row * p.sums.stride + (first + v) * kLanes;
        const Vector before = group > 0 ? hn::Load(d, to) : hn::Zero(d);
        hn::Store(hn::MulAdd(sum, hn::Load(d, panel.scales + at), before), d, to);
      }
    }
  }

  static HWY_INLINE void request(const std::uint32_t* line, std::int64_t lead) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(line) + lead, /*write=*/0, /*L1=*/3);
  }
};

template <QuantizedFormat kFormat>
void multiply_streamed(const CodeProduct& p) {
  static constexpr std::array kByRows = {
      &StreamedProducts<kFormat, 1, kRegisters / 16>::run, &StreamedProducts<kFormat, 1, 1>::run,
      &StreamedProducts<kFormat, 2, 1>::run, &StreamedProducts<kFormat, 3, 1>::run,
      &StreamedProducts<kFormat, 4, 1>::run};
  static_assert(kByRows.size() == kStreamedTokens + 1);
  kByRows[p.lone ? 0 : p.rows](p);
}

template <QuantizedFormat kFormat, int... kCode>
HWY_INLINE void decode_line(const Line<kFormat>& codes, Vector scale, Vector zero_point, float* to,
                            std::integer_sequence<int, kCode...> /*codes*/) {
  (hn::Store((codes.template value<kCode>() - zero_point) * scale, Floats(),
             to + kCode * kPanelColumns),
   ...);
}

template <QuantizedFormat kFormat>
void decode(const CodePanel& panel, std::int64_t first, std::int64_t depth, float* to) {
  constexpr int kCodes = Line<kFormat>::kCodes;
  const Floats d;
  for (std::int64_t k = first; k < first + depth;) {
    const std::int64_t group = HWY_MIN(k / panel.group_size, panel.groups - 1);
    // So few columns at a time that what is written stays in L1 until its lines are whole.
    const std::int64_t end = HWY_MIN(HWY_MIN(panel.end_of(group), first + depth), k + 64);
    for (int v = 0; v < kCodePanelRows / kLanes; ++v) {
      const std::int64_t at = lanes_at(v, panel.groups * kBandRows) + group * kBandRows;
      const Vector scale = hn::Load(d, panel.scales + at);
      const Vector zero_point =
          panel.zero_points != nullptr ? hn::Load(d, panel.zero_points + at) : hn::Zero(d);
      const std::uint32_t* band = panel.words + v * kLanes / kBandRows * panel.band_words;
      float* const own =
          to + v / kPanelVectors * depth * kPanelColumns + v % kPanelVectors * kLanes;
      for (std::int64_t column = k; column < end; column += kCodes) {
        Line<kFormat> codes;
        codes.load(band + column / kCodes * kBandRows, v * kLanes % kBandRows);
        decode_line(codes, scale, zero_point, own + (column - first) * kPanelColumns,
                    std::make_integer_sequence<int, kCodes>());
      }
    }
    k = end;
  }
}

template <int kBits>
HWY_INLINE void spread_unit(std::uint32_t zero, const std::uint32_t* kept,
                            const std::uint32_t* positions, std::uint32_t* to) {
  constexpr int kCodes = 32 / kBits;
  const Words d;
  const auto places = hn::Load(d, positions);
  SATEEN_UNROLL for (int line = 0; line < kCodeDepthUnit / kCodes; ++line) {
    auto dense = word(zero);
    SATEEN_UNROLL for (int i = line * kCodes / 2; i < (line + 1) * kCodes / 2; ++i) {
      const auto source = hn::Load(d, kept + i / kCodes * kBandRows) ^ word(zero);
      const auto code =
          hn::ShiftRightSame(source, code_shift(kBits, i % kCodes)) & word((1 << kBits) - 1);
      const auto place = hn::ShiftLeft<3>(hn::ShiftRightSame(places, 2 * i) & word(3));
      dense ^= hn::ShiftLeftSame(code << place, code_shift(kBits, i / 2 * 4 % kCodes));
    }
    hn::Store(dense, d, to + line * kBandRows);
  }
}

inline void spread(QuantizedFormat format, const std::uint32_t* kept,
                   const std::uint32_t* positions, std::int64_t units, std::uint32_t* to) {
  // A unit has as many lines as a code has bits.
  const int bits = code_type(format).bits;
  for (std::int64_t unit = 0; unit < units; ++unit) {
    for (int lane = 0; lane < kBandRows; lane += kLanes) {
      const std::uint32_t* from = kept + unit * bits / 2 * kBandRows + lane;
      const std::uint32_t* places = positions + unit * kBandRows + lane;
      std::uint32_t* const dense = to + unit * bits * kBandRows + lane;
      bits == 4 ? spread_unit<4>(zero_word(format), from, places, dense)
                : spread_unit<8>(zero_word(format), from, places, dense);
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
