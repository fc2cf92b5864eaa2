#include "cpu/cost/constants.h"

#include "cpu/backend.h"
#include "cpu/runtime/meter.h"

namespace sateen::detail::cpu {
namespace {

constexpr auto kCostTables = std::to_array<CostTable<Costs>>({
#include "cpu/cost/tables.inc"
});

std::string processor_kin() {
#ifdef __x86_64__
  return concat(__builtin_cpu_is("amd") ? "AMD " : "Intel ", instruction_set());
#else
  return instruction_set();
#endif
}

}  // namespace

const Costs& costs() {
  static const Costs fitted = nearest<Costs>(kCostTables, processor_name(), processor_kin());
  return unless_on_trial(fitted);
}

CostsInUse costs_in_use() { return CostsInUse::of(processor_name(), processor_kin(), costs()); }

}  // namespace sateen::detail::cpu
