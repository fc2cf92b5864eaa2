// Highway includes this file once for each target.
#include "cpu/simd/code_kernels.h"

#include "cpu/runtime/features.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/code_kernels.cpp"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "cpu/simd/codes-inl.h"
#include "cpu/simd/integers-inl.h"
#include "cpu/simd/tokens-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

template <std::size_t... kFormat>
CodeKernels code_table(std::index_sequence<kFormat...> /*formats*/) {
  return {.multiply_streamed = {&multiply_streamed<QuantizedFormat{kFormat}>...},
          .decode = {&decode<QuantizedFormat{kFormat}>...},
          .multiply_dot = integer_kernels<Dot>(has_dot_product(kLanes * sizeof(float))),
          .multiply_widened = integer_kernels<Widened>(true),
          .spread = &spread,
          .token_scale = &token_scale,
          .round_to_bytes = &round_to_bytes,
          .round_to_floats = &round_to_floats,
          .widen_bytes = &widen_bytes,
          .add_up_bytes = &add_up_bytes,
          .add_up_floats = &add_up_floats};
}

const CodeKernels* target_code_kernels() {
  static const CodeKernels table = code_table(std::make_index_sequence<kCodeTypes.size()>());
  return &table;
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sateen::detail::cpu {

HWY_EXPORT(target_code_kernels);

const CodeKernels& code_kernels() { return *HWY_DYNAMIC_DISPATCH(target_code_kernels)(); }

}  // namespace sateen::detail::cpu
#endif
