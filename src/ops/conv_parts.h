// Turns a convolution's Product into the simplest problems that do its work.
#pragma once

#include <vector>

#include "core/problem.h"

namespace sateen::detail {

/// Whether no tap of these results meets padding or an inserted zero.
bool reads_only_x(const ConvAxis& axis, std::int64_t results);

/// Usually one problem. Unless the back end joins them, a dilated input gives one for each phase of
/// the result, with only the taps that meet no inserted zero; the one with the most taps comes
/// first. A convolution that is a plain product becomes one.
///
/// `whole` may have no channels or an empty x. `matrix` is its weight packed for `linear`, or null.
std::vector<Product> conv_parts(Product whole, const Packed* matrix);

}  // namespace sateen::detail
