// An engine on the GPU beside the same on the CPU.
#include <gmock/gmock.h>

#include "support/gpu_arrays.h"
#include "support/models.h"

namespace sateen::test {
namespace {

using GpuEngine = NeedsGpu;

TEST_F(GpuEngine, AgreesWithTheCpuStepByStepAndAsAGraph) {
  const Engine cpu = small_engine();
  const Engine gpu = small_engine(std::string(kSmallModel), Device::cuda());
  for (const std::int64_t batch : {2, 2, 2, 1, 5, 2, 2}) {
    EXPECT_THAT(run_small(gpu, batch, batch),
                testing::Pointwise(testing::DoubleNear(1e-5), run_small(cpu, batch, batch)));
  }
}

TEST_F(GpuEngine, RefusesAnIndexOutsideItsAxis) {
  const Engine gpu = small_engine(std::string(kSmallModel), Device::cuda());
  EXPECT_THAT([&] { run_small(gpu, 2, 1 << 30); },
              testing::ThrowsMessage<ValueError>(testing::HasSubstr("outside its axis")));
}

}  // namespace
}  // namespace sateen::test
