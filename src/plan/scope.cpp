#include "plan/scope.h"

#include <atomic>

#include "plan/store.h"
#include "sateen/tuning.h"

namespace sateen {

detail::TuningState& detail::tuning_state() {
  thread_local TuningState state;
  return state;
}

TuningScope::TuningScope() {
  static std::atomic<std::uint64_t> scopes = 0;
  // A cached plan may rest on an entry that has since been deleted in order to tune it again.
  detail::store::refresh();
  detail::TuningState& state = detail::tuning_state();
  if (state.depth++ == 0) state.serial = ++scopes;
}

TuningScope::~TuningScope() {
  detail::TuningState& state = detail::tuning_state();
  if (state.depth > 0 && --state.depth == 0) state.serial = 0;
}

}  // namespace sateen
