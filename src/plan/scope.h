// What a thread's TuningScopes amount to.
#pragma once

#include <atomic>
#include <cstdint>

namespace sateen::detail {

struct TuningState {
  /// Tells the outermost scope from every other in the process; 0 outside one. Another thread may
  /// end the scope.
  std::atomic<std::uint64_t> serial = 0;
  /// The TuningEntry::gain behind the latest call; 0 if it is unknown.
  double latest_gain = 0;
};

/// The calling thread's.
TuningState& tuning_state();

}  // namespace sateen::detail
