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

/// What it takes to make a form with so many weights for each filter and channel, if the packed
/// filter has no room for it. Maps of several sizes in turn would pay that in every call.
double eviction_cycles(const Product& problem, int form, std::int64_t weights);

}  // namespace sateen::detail::cpu
