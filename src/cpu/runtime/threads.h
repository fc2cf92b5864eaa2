// Spreads numbered tasks over OpenMP's threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

namespace sateen::detail::cpu {

/// The tasks of one thread. It first takes its own run of consecutive tasks, which share data and
/// come to the same core on every call, and then what is left of the other threads' runs. So every
/// task is taken once, however slow a core is and however few threads OpenMP grants.
class Tasks {
 public:
  struct alignas(128) Run {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  Tasks(std::span<Run> runs, int thread) : runs_(runs), thread_(thread) {}

  /// Below the `threads` of in_parallel.
  [[nodiscard]] int thread() const { return thread_; }
  std::optional<std::int64_t> take();

 private:
  std::span<Run> runs_;
  int thread_;
  std::size_t finished_runs_ = 0;
};

/// Calls `work` once on each of at most `threads` threads, which share the tasks 0 to `tasks` - 1.
/// Each runs in the caller's floating-point mode. If any of them throws, one of the exceptions is
/// rethrown after all have returned.
void in_parallel(int threads, std::int64_t tasks, const std::function<void(Tasks&)>& work);

/// Calls `body` on this thread inside one parallel region, whose other threads serve its calls of
/// `in_parallel`. They stay awake between those, whatever OpenMP's wait policy is.
void in_one_region(const std::function<void()>& body);

}  // namespace sateen::detail::cpu
