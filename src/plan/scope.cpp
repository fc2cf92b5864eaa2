#include "plan/scope.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "plan/store.h"
#include "sateen/tuning.h"

namespace sateen {
namespace {

using detail::TuningState;

/// Remembers which thread opened each scope, since a coroutine may end it in another.
class OpenScopes {
 public:
  static OpenScopes& instance() {
    // Never destroyed: other threads may still be tuning while the process exits.
    static auto& scopes = *new OpenScopes;
    return scopes;
  }

  void open(const TuningScope* scope, TuningState& opener) {
    const std::lock_guard lock(mutex_);
    openers_[scope] = &opener;
    if (opener.serial == 0) opener.serial = ++latest_serial_;
  }

  void close(const TuningScope* scope) {
    const std::lock_guard lock(mutex_);
    const auto closed = openers_.extract(scope);
    if (closed.empty()) return;
    const auto has_same_opener = [&](const auto& each) { return each.second == closed.mapped(); };
    if (std::ranges::none_of(openers_, has_same_opener)) closed.mapped()->serial = 0;
  }

  void close_all_of(TuningState& opener) {
    const std::lock_guard lock(mutex_);
    std::erase_if(openers_, [&](const auto& each) { return each.second == &opener; });
    opener.serial = 0;
  }

 private:
  std::mutex mutex_;
  std::map<const TuningScope*, TuningState*> openers_;
  std::uint64_t latest_serial_ = 0;
};

/// A scope may outlive its thread, and with it that thread's state.
struct ScopesOfThread {
  ~ScopesOfThread() { OpenScopes::instance().close_all_of(state); }
  TuningState& state = detail::tuning_state();
};

}  // namespace

detail::TuningState& detail::tuning_state() {
  thread_local TuningState state;
  return state;
}

TuningScope::TuningScope() {
  // A cached plan may rest on an entry that has since been deleted in order to tune it again.
  detail::store::refresh();
  thread_local const ScopesOfThread thread;
  OpenScopes::instance().open(this, thread.state);
}

TuningScope::~TuningScope() { OpenScopes::instance().close(this); }

}  // namespace sateen
