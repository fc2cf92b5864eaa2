// Vectors of float32, and how each element type is read into one and written from one.
#if defined(SATEEN_CPU_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_ELEMENTS_INL_H
#undef SATEEN_CPU_ELEMENTS_INL_H
#else
#define SATEEN_CPU_ELEMENTS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "sateen/tensor.h"

// Arrays of vectors stay in registers only if the loops over them are unrolled first.
#define SATEEN_UNROLL _Pragma("GCC unroll 21")

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
// 6 x 4 sums, 4 vectors of b and one of a take 29 of 32 registers; 6 x 2 take 15 of 16. Either
// covers the 8 multiply-adds that two units with a latency of 4 cycles have in flight.
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int kPanelColumns = kPanelVectors * kLanes;

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE hn::Vec<Words> word(std::uint32_t value) { return hn::Set(Words(), value); }
HWY_INLINE hn::Vec<Words> bits_of(Vector x) { return hn::BitCast(Words(), x); }
HWY_INLINE Vector from_bits(hn::Vec<Words> bits) { return hn::BitCast(Floats(), bits); }

/// Reads unsigned elements into the low bits of 32-bit lanes.
template <class D, class T>
HWY_INLINE auto load_words(D /*floats*/, const T* from) {
  return hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), hn::LoadU(hn::Rebind<T, D>(), from));
}

/// Writes lanes that are below 65536.
HWY_INLINE void store_halves(hn::Vec<Words> bits, std::uint16_t* to) {
  const hn::Rebind<std::uint16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(Integers(), bits)), halves, to);
}

struct Float32 {
  using Storage = float;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Storage* from) {
    return hn::LoadU(d, from);
  }
  static HWY_INLINE void store(Vector x, Storage* to) { hn::StoreU(x, Floats(), to); }
};

struct BFloat16 {
  using Storage = std::uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Storage* from) {
    return hn::BitCast(d, hn::ShiftLeft<16>(load_words(d, from)));
  }

  // Highway 1.0.3 truncates.
  static HWY_INLINE void store(Vector x, Storage* to) {
    const auto bits = bits_of(x);
    const auto rounded = bits + word(0x7FFF) + (hn::ShiftRight<16>(bits) & word(1));
    const auto is_nan = hn::RebindMask(Words(), hn::IsNaN(x));
    store_halves(hn::ShiftRight<16>(hn::IfThenElse(is_nan, bits | word(0x400000), rounded)), to);
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)

struct Float16 {
  using Storage = std::uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Storage* from) {
    const auto bits = hn::LoadU(hn::Rebind<Storage, D>(), from);
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
  }

  static HWY_INLINE void store(Vector x, Storage* to) {
    const hn::Rebind<Storage, Floats> halves;
    const auto rounded = hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), x);
    hn::StoreU(hn::BitCast(halves, rounded), halves, to);
  }
};

#else

// Without a conversion instruction, Highway 1.0.3 truncates and loses infinities and NaN.
struct Float16 {
  using Storage = std::uint16_t;
  /// The difference between the two exponent biases, in float32's exponent field.
  static constexpr std::uint32_t kRebias = (127 - 15) << 23;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Storage* from) {
    const hn::RebindToUnsigned<D> words;
    const auto bits = load_words(d, from);
    const auto sign = hn::ShiftLeft<31>(hn::ShiftRight<15>(bits));
    const auto magnitude = hn::ShiftLeft<13>(bits & hn::Set(words, 0x7FFF));
    auto x = hn::BitCast(d, magnitude + hn::Set(words, kRebias));
    // A subnormal has been given a leading 1 and half its scale.
    const auto least_normal = hn::Set(d, 0x1p-14f);
    x = hn::IfThenElse(x < least_normal, x + x - least_normal, x);
    const auto not_finite = hn::BitCast(d, magnitude | hn::Set(words, 0x7F800000));
    x = hn::IfThenElse(x < hn::Set(d, 0x1p16f), x, not_finite);
    return hn::Or(x, hn::BitCast(d, sign));
  }

  static HWY_INLINE void store(Vector x, Storage* to) {
    const Vector magnitude = hn::Abs(x);
    const auto bits = bits_of(magnitude);
    const auto odd = hn::ShiftRight<13>(bits) & word(1);
    Vector half = from_bits(hn::ShiftRight<13>(bits - word(kRebias) + word(0xFFF) + odd));
    // The last place of 0.5 is that of a subnormal, so this addition does the rounding.
    const Vector subnormal = from_bits(bits_of(magnitude + splat(0.5f)) - bits_of(splat(0.5f)));
    half = hn::IfThenElse(magnitude < splat(0x1p-14f), subnormal, half);
    half = hn::IfThenElse(magnitude < splat(0x1p16f), half, from_bits(word(0x7C00)));
    half = hn::IfThenElse(hn::IsNaN(x), from_bits(word(0x7E00)), half);
    store_halves(bits_of(half) | hn::ShiftLeft<15>(hn::ShiftRight<31>(bits_of(x))), to);
  }
};

#endif

struct Boolean {
  using Storage = std::uint8_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Storage* from) {
    const auto bytes = hn::BitCast(hn::RebindToSigned<D>(), load_words(d, from));
    return hn::Min(hn::ConvertTo(d, bytes), hn::Set(d, 1.0f));
  }
};

/// Whether one instruction moves part of a vector, and leaves the rest of memory untouched.
template <class Element>
inline constexpr bool kMasksMemory = HWY_TARGET == HWY_AVX3&& std::is_same_v<Element, Float32>;

/// Reads up to a vector of elements that lie `stride` apart. The other lanes are zero.
template <class Element>
HWY_INLINE Vector load_some(const typename Element::Storage* from, std::int64_t stride, int count) {
  if constexpr (kMasksMemory<Element>) {
    if (stride == 1) return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
  }
  typename Element::Storage lanes[kLanes] = {};
  for (int lane = 0; lane < count; ++lane) lanes[lane] = from[lane * stride];
  return Element::load(Floats(), lanes);
}

/// Writes the first `count` lanes, `stride` apart.
template <class Element>
HWY_INLINE void store_some(Vector x, typename Element::Storage* to, std::int64_t stride,
                           int count) {
  if constexpr (kMasksMemory<Element>) {
    if (stride == 1) return hn::BlendedStore(x, hn::FirstN(Floats(), count), Floats(), to);
  }
  typename Element::Storage lanes[kLanes];
  Element::store(x, lanes);
  for (int lane = 0; lane < count; ++lane) to[lane * stride] = lanes[lane];
}

/// How many lanes of the next vector are in use when `remaining` elements are left.
HWY_INLINE int lanes_for(std::int64_t remaining) {
  return remaining < kLanes ? static_cast<int>(remaining) : kLanes;
}

/// Reads up to a vector of the `remaining` floats. The other lanes are zero.
HWY_INLINE Vector load_next(const float* from, std::int64_t remaining) {
  if (HWY_LIKELY(remaining >= kLanes)) return hn::LoadU(Floats(), from);
  return load_some<Float32>(from, 1, static_cast<int>(remaining));
}

HWY_INLINE void store_next(Vector x, float* to, std::int64_t remaining) {
  if (HWY_LIKELY(remaining >= kLanes)) return hn::StoreU(x, Floats(), to);
  store_some<Float32>(x, to, 1, static_cast<int>(remaining));
}

/// The same where a part of a vector costs no more than all of it, and elsewhere all of it.
HWY_INLINE Vector load_masked(const float* from, [[maybe_unused]] std::int64_t remaining) {
  if constexpr (kMasksMemory<Float32>) return load_some<Float32>(from, 1, lanes_for(remaining));
  return hn::LoadU(Floats(), from);
}

HWY_INLINE void store_masked(Vector x, float* to, [[maybe_unused]] std::int64_t remaining) {
  if constexpr (kMasksMemory<Float32>) return store_some<Float32>(x, to, 1, lanes_for(remaining));
  hn::StoreU(x, Floats(), to);
}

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

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
