// Compiles a kernel with NVRTC, which needs no GPU, and reads the assembler's report.
#pragma once

#include <gmock/gmock.h>

#include "cuda/jit/compiler.h"
#include "cuda/jit/kernel.h"
#include "support/needs_nvrtc.h"

namespace sateen::test {

class CompilesCleanly : public NeedsNvrtc {
 protected:
  static void expect_clean(const detail::cuda::Source& source, int architecture) {
    using testing::HasSubstr;
    using testing::Not;
    const std::string log = detail::cuda::compile(source.text, architecture).log;
    EXPECT_THAT(log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores")) << source.text;
    // Serialised wgmma and an ignored setmaxnreg are reported in these words.
    EXPECT_THAT(log, Not(HasSubstr("Performance Loss"))) << source.text;
    EXPECT_THAT(log, Not(HasSubstr("warning"))) << source.text;
  }
};

}  // namespace sateen::test
