// The generated source of a product's kernel.
#pragma once

#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

Source product_source(const Schedule& schedule, const Product& problem);

}  // namespace sateen::detail::cuda
