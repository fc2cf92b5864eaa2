// Highway includes this file once for each target, and with it everything under simd/.
#include "cpu/simd/kernels.h"

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/kernels.cpp"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "cpu/simd/copy-inl.h"
#include "cpu/simd/depthwise-inl.h"
#include "cpu/simd/indexed-inl.h"
#include "cpu/simd/multiply-inl.h"
#include "cpu/simd/operations-inl.h"
#include "cpu/simd/reduce-inl.h"
#include "cpu/simd/rowwise-inl.h"
#include "cpu/simd/shuffled-inl.h"
#include "cpu/simd/softmax-inl.h"
#include "cpu/simd/stacked-inl.h"
#include "cpu/simd/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

const Kernels* target_kernels() {
#define SATEEN_MAP(name, arity, ...) &map<arity, operations::name>,
  static const Kernels table = {
      .name = HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET),
      .lanes = kLanes,
      .panel_columns = kPanelColumns,
      .prefetch_bytes = kPrefetchLines * kCacheLine,
      .masks_memory = kMasksMemory<Float32>,
      .multiply_outer = &multiply_outer,
      .multiply_tall = &multiply_tall,
      .multiply_inner = &multiply_inner,
      .multiply_gathered = &multiply_gathered,
      .multiply_stacked = &multiply_stacked,
      .multiply_indexed = &multiply_indexed,
      .multiply_shuffled = &multiply_shuffled,
      .multiply_depthwise = &multiply_depthwise,
      .multiply_row = &multiply_row,
      .line_transforms = line_transforms(std::make_integer_sequence<int, kWinogradSizes>()),
      .decode_band = &decode_band,
      .gather_columns = &gather_columns,
      .load = &load_block,
      .store = &store_block,
      .count = &count,
      .greatest = &greatest,
      .add_deviations = &add_deviations<false>,
      .add_squared_deviations = &add_deviations<true>,
      .normalize = &normalize,
      .mask_reach = &mask_reach,
      .softmax = &softmax,
      .scale_rows = &scale_rows,
      .operations = {nullptr, nullptr, nullptr, nullptr, SATEEN_OPERATIONS(SATEEN_MAP)},
      .reductions = {nullptr, &Reduce<Reduction::sum>::run, &Reduce<Reduction::max>::run,
                     &Reduce<Reduction::min>::run}};
#undef SATEEN_MAP
  return &table;
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sateen::detail::cpu {

HWY_EXPORT(target_kernels);

const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(target_kernels)(); }

}  // namespace sateen::detail::cpu
#endif
