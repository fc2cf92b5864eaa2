#include "cuda/cost/constants.h"

namespace sateen::detail::cuda {
namespace {

constexpr auto kCostTables = std::to_array<CostTable<Costs>>({
#include "cuda/cost/tables.inc"
});

std::string kin_of(const Gpu& gpu) { return "sm_" + std::to_string(gpu.architecture); }

}  // namespace

const Costs& costs_of(const Gpu& gpu) {
  return unless_on_trial(nearest<Costs>(kCostTables, gpu.name, kin_of(gpu)));
}

CostsInUse costs_in_use(const Gpu& gpu) {
  return CostsInUse::of(gpu.name, kin_of(gpu), costs_of(gpu));
}

}  // namespace sateen::detail::cuda
