// What each way to run a convolution is expected to cost, in the cycles of cpu/cost.h.
#pragma once

#include "cpu/conv/depthwise.h"
#include "cpu/conv/winograd_form.h"
#include "cpu/product/blocking.h"

namespace sateen::detail::cpu {

double conv_cycles(const Kernels& kernels, const Product& problem, const Blocking& blocking);
double conv_cycles(const Kernels& kernels, const Product& problem, const WinogradForm& form);
/// For a problem from `across_groups`.
double conv_cycles(const Kernels& kernels, const Product& problem, const DepthwiseTile& tile);

}  // namespace sateen::detail::cpu
