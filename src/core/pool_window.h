// What both back ends' max pooling is told.
#pragma once

#include <array>

namespace sateen::detail::glue {

/// Each pair is height, then width.
struct PoolWindow {
  std::array<int, 2> size;
  std::array<int, 2> stride;
  std::array<int, 2> padding;
};

}  // namespace sateen::detail::glue
