// Norms and pooling against their definitions in float64, on every GPU candidate.
#include "support/gpu_cases.h"
#include "support/rowwise_cases.h"

namespace sateen::test {
namespace {

class GpuRowwise : public GpuCases {};
INSTANTIATE_TEST_SUITE_P(, GpuRowwise, GpuCases::shares());

constexpr auto kMake = [](Random& random, const auto& spec) { return make_case(random, spec); };

TEST_P(GpuRowwise, Norms) {
  check_listed(norm_specs, kMake);
  check_drawn(random_norm_spec, 32, kMake);
}

TEST_P(GpuRowwise, Pooling) {
  check_listed(pool_specs, kMake);
  check_drawn(random_pool_spec, 24, kMake);
}

}  // namespace
}  // namespace sateen::test
