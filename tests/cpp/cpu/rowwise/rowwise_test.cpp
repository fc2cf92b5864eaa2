// Norms and pooling against their definitions in float64, on every CPU plan.
#include "support/cpu_cases.h"
#include "support/rowwise_cases.h"

namespace sateen::detail::cpu::testing {
namespace {

TEST(CpuNorm, ListedCases) { check_listed(test::norm_specs); }
TEST(CpuNorm, RandomCases) { check_drawn(test::random_norm_spec, 300); }

TEST(CpuPool, ListedCases) { check_listed(test::pool_specs); }
TEST(CpuPool, RandomCases) { check_drawn(test::random_pool_spec, 200); }

}  // namespace
}  // namespace sateen::detail::cpu::testing
