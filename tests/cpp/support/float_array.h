// A contiguous float32 array, for small tests of the public interface.
#pragma once

#include <utility>
#include <vector>

#include "sateen/tensor.h"

namespace sateen::test {

struct FloatArray {
  FloatArray(const Dims& shape, std::vector<float> given)
      : values(std::move(given)), view(values.data(), DType::float32, shape) {}
  /// Full of -1, to show what has not been written.
  explicit FloatArray(const Dims& shape)
      : FloatArray(shape, std::vector<float>(shape.product(), -1)) {}
  FloatArray(const FloatArray&) = delete;
  FloatArray& operator=(const FloatArray&) = delete;

  std::vector<float> values;
  TensorView view;
};

}  // namespace sateen::test
