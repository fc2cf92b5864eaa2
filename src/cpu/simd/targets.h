// Chooses Highway's targets. It must precede Highway's own headers.
#pragma once

// Every other target either adds nothing for float32 or has vectors of unknown size, which cannot
// form an array of accumulators. The bit after HWY_NEON is NEON without AES, where Highway has it.
#define HWY_DISABLED_TARGETS \
  ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | (HWY_NEON << 1) | HWY_EMU128 | HWY_SCALAR)
