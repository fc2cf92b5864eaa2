// An engine on the GPU beside the same on the CPU.
#include <gmock/gmock.h>

#include "support/decoding_step.h"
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

/// The results of a step at each position in turn.
std::vector<float> decode(Device device) {
  std::mt19937 random(3);
  const auto cache = normal_array(random, {8, 200});
  const Engine engine = detail::graph::Runtime::make(
      std::string(kDecodingStep), {{"keys", cache.view()}, {"values", cache.view()}}, {}, {device});
  std::vector<float> results(7UL * 1000);
  for (std::int64_t position = 0; position < 7; ++position) {
    const auto qkv = normal_array(random, {7, 200});
    const std::vector<TensorView> inputs = {qkv.view(), {&position, DType::int64, {1}}};
    const std::vector<TensorView> outputs = {{&results[1000 * position], DType::float32, {5, 200}}};
    engine.run(inputs, outputs);
  }
  return results;
}

TEST_F(GpuEngine, MapsThatShareALaunch) {
  EXPECT_THAT(decode(Device::cuda()),
              testing::Pointwise(testing::FloatNear(1e-5), decode(Device::cpu())));
}

TEST_F(GpuEngine, RefusesAnIndexOutsideItsAxis) {
  const Engine gpu = small_engine(std::string(kSmallModel), Device::cuda());
  EXPECT_THAT([&] { run_small(gpu, 2, 1 << 30); },
              testing::ThrowsMessage<ValueError>(testing::HasSubstr("outside its axis")));
}

}  // namespace
}  // namespace sateen::test
