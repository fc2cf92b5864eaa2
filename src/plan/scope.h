// What a thread's TuningScopes amount to.
#pragma once

#include <cstdint>

namespace sateen::detail {

struct TuningState {
  int depth = 0;
  /// Tells the outermost scope from every other in the process; 0 outside one.
  std::uint64_t serial = 0;
  /// The TuningEntry::gain behind the latest call; 0 if it is unknown.
  double latest_gain = 0;
};

/// The calling thread's.
TuningState& tuning_state();

}  // namespace sateen::detail
