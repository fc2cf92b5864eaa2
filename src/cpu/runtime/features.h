// Instructions that Highway's targets do not imply.
#pragma once

#include <cstddef>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace sateen::detail::cpu {

/// Whether vectors of this size, which the processor has, take a dot product of four bytes.
inline bool has_dot_product([[maybe_unused]] std::size_t vector_bytes) {
#if defined(__x86_64__)
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  if (__get_cpuid_count(7, vector_bytes == 64 ? 0 : 1, &a, &b, &c, &d) == 0) return false;
  return (vector_bytes == 64 ? c & bit_AVX512VNNI : a & bit_AVXVNNI) != 0;
#elif defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace sateen::detail::cpu
