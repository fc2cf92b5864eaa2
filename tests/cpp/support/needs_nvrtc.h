#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "cuda/jit/compiler.h"
#include "sateen/error.h"

namespace sateen::test {

/// Skips visibly without NVRTC, except in CI, which must compile the kernels.
class NeedsNvrtc : public testing::Test {
 protected:
  void SetUp() override {
    try {
      detail::cuda::compiler();
    } catch (const DeviceError& error) {
      if (std::getenv("CI") != nullptr) FAIL() << error.what();
      GTEST_SKIP() << error.what();
    }
  }
};

}  // namespace sateen::test
