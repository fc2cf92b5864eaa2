// Lets a host program end a long tuning, as for Ctrl-C.
#pragma once

#include <atomic>
#include <exception>

namespace sateen::detail {

/// If set, the tuning thread calls it between runs of candidates. What it throws ends the call,
/// before any output is written.
inline std::atomic<void (*)()> interruption_check = nullptr;

/// It is no std::exception, so it passes the handlers of a candidate's own failures.
struct Interruption {
  std::exception_ptr cause;
};

inline void check_for_interruption() {
  try {
    if (const auto check = interruption_check.load()) check();
  } catch (...) {
    throw Interruption{std::current_exception()};
  }
}

}  // namespace sateen::detail
