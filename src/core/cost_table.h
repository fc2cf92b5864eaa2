// The constants of a back end's cost model, which differ from device to device.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/support.h"
#include "sateen/error.h"

namespace sateen::detail {

/// `Costs` is a struct of doubles.
template <class Costs>
struct CostTable {
  std::string_view device;
  /// Devices of one kin have the same cores: "sm_90", "AMD AVX-512".
  std::string_view kin;
  Costs costs;
};

/// The device's own constants, else those of its kin, else the first table's.
template <class Costs>
const Costs& nearest(std::span<const CostTable<Costs>> tables, std::string_view device,
                     std::string_view kin) {
  auto found = std::ranges::find(tables, device, &CostTable<Costs>::device);
  if (found == tables.end()) found = std::ranges::find(tables, kin, &CostTable<Costs>::kin);
  return found == tables.end() ? tables.front().costs : found->costs;
}

/// What a fit starts from: the device's names, and the constants that it uses now, in their order.
struct CostsInUse {
  std::string device;
  std::string kin;
  std::vector<double> constants;

  template <class Costs>
  static CostsInUse of(std::string device, std::string kin, const Costs& costs) {
    const auto values = std::bit_cast<std::array<double, sizeof(Costs) / sizeof(double)>>(costs);
    return {std::move(device), std::move(kin), {values.begin(), values.end()}};
  }
};

/// Constants that a fit tries out on the calls that one thread explains.
struct CostTrial {
  std::vector<double> constants;
  /// For each problem that was explained, its configs and their estimates, the favourite first.
  std::vector<std::vector<std::pair<std::string, double>>> rankings = {};
};

inline thread_local CostTrial* cost_trial = nullptr;

/// `fitted`, except in a trial.
template <class Costs>
const Costs& unless_on_trial(const Costs& fitted) {
  if (cost_trial == nullptr) return fitted;
  std::array<double, sizeof(Costs) / sizeof(double)> values{};
  if (cost_trial->constants.size() != values.size()) {
    throw ValueError(concat("the cost model has ", values.size(), " constants, and the trial ",
                            cost_trial->constants.size()));
  }
  std::ranges::copy(cost_trial->constants, values.begin());
  thread_local Costs tried;
  tried = std::bit_cast<Costs>(values);
  return tried;
}

}  // namespace sateen::detail
