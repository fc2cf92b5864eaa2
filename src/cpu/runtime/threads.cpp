#include "cpu/runtime/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <exception>
#include <utility>
#include <vector>

#include "core/support.h"
#include "cpu/runtime/quota.h"
#include "sateen/runtime.h"

namespace sateen {
namespace {

// Above any machine's cores. OpenMP ends the process when it cannot start a thread.
constexpr int kMaxThreads = 1024;

std::atomic<int> chosen_threads = 0;

#ifndef KMP_VERSION_MAJOR
// GCC's OpenMP, unlike LLVM's, would wait in a forked child for threads that only the parent has.
// They are ended first, and each process starts its own when it next needs them.
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif

}  // namespace

void set_num_threads(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    throw ValueError(detail::concat("set_num_threads: got ", threads, "; give a count from 1 to ",
                                    kMaxThreads, ", or 0 to follow OpenMP"));
  }
  chosen_threads.store(threads, std::memory_order_relaxed);
}

int num_threads() {
  const int threads = chosen_threads.load(std::memory_order_relaxed);
  // Threads beyond a quota use it up sooner, and then all of them wait for the next period.
  static const std::optional<int> quota =
      std::getenv("OMP_NUM_THREADS") != nullptr ? std::nullopt : detail::cpu::core_quota();
  return threads > 0 ? threads : std::min(omp_get_max_threads(), quota.value_or(INT_MAX));
}

namespace detail::cpu {
namespace {

/// The threads of `in_one_region`. The first posts jobs, and the others join those that are still
/// open when they come. So a thread that has lost its core delays nobody.
class Team {
 public:
  using Job = std::function<void(int thread)>;

  void run(const Job& job) {
    post(&job);
    job(0);
    for (unsigned state = state_ &= ~kOpen; state % kJob != 0; state = state_) await_change(state);
  }
  void dismiss() {
    dismissed_ = true;
    post(nullptr);
  }

  void serve(int thread) {
    for (unsigned served = 0;;) {
      unsigned state = state_;
      if ((state & kOpen) == 0 || (state / kJob == served && !dismissed_)) {
        await_change(state);
      } else if (state_.compare_exchange_weak(state, state + kMember)) {
        if (job_ == nullptr) return;
        served = state / kJob;
        (*job_)(thread);
        if ((state_ -= kMember) % kJob == 0) state_.notify_all();
      }
    }
  }

 private:
  /// The state is the job's number, the threads that are in it, and whether more may join.
  static constexpr unsigned kOpen = 1;
  static constexpr unsigned kMember = 2;
  static constexpr unsigned kJob = 1 << 12;

  void post(const Job* job) {
    job_ = job;
    state_ += kJob + kOpen;
    state_.notify_all();
  }

  /// It spins for several times as long as a sleeper takes to wake, and then gives up its core.
  void await_change(unsigned old) const {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
    while (state_ == old && std::chrono::steady_clock::now() < end) {
    }
    state_.wait(old);
  }

  const Job* job_ = nullptr;
  std::atomic<unsigned> state_ = 0;
  /// The jobs' numbers wrap, and the last must not be taken for one that was served.
  std::atomic<bool> dismissed_ = false;
};

/// Set on the first thread of a team, except while that runs a job.
thread_local Team* led_team = nullptr;

}  // namespace

void in_one_region(const std::function<void()>& body) {
  Team team;
  std::exception_ptr failure;
#pragma omp parallel num_threads(num_threads())
  if (const int thread = omp_get_thread_num(); thread > 0) {
    team.serve(thread);
  } else {
    led_team = &team;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    led_team = nullptr;
    team.dismiss();
  }
  if (failure) std::rethrow_exception(failure);
}

std::optional<std::int64_t> Tasks::take() {
  for (; finished_runs_ < runs_.size(); ++finished_runs_) {
    Run& run = runs_[(thread_ + finished_runs_) % runs_.size()];
    // Reading first keeps a finished run's cache line shared.
    if (run.next.load(std::memory_order_relaxed) >= run.end) continue;
    const std::int64_t task = run.next.fetch_add(1, std::memory_order_relaxed);
    if (task < run.end) return task;
  }
  return std::nullopt;
}

void in_parallel(int threads, std::int64_t tasks, const std::function<void(Tasks&)>& work) {
  if (threads == 1) {
    Tasks::Run all{0, tasks};
    Tasks mine({&all, 1}, 0);
    work(mine);
    return;
  }

  std::vector<Tasks::Run> runs(threads);
  std::int64_t first = 0;
  for (int thread = 0; thread < threads; ++thread) {
    runs[thread].next.store(first, std::memory_order_relaxed);
    first += tasks / threads + (thread < tasks % threads ? 1 : 0);
    runs[thread].end = first;
  }

  // Otherwise a caller that flushes subnormals to zero would get bits that depend on which thread
  // took which task.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::exception_ptr failure;
  std::atomic_flag failed;
  const auto job = [&](int thread) {
    if (thread >= threads) return;
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    try {
      Tasks mine(runs, thread);
      work(mine);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
    std::fesetenv(&own);
  };
  if (Team* const team = std::exchange(led_team, nullptr)) {
    team->run(std::ref(job));
    led_team = team;
  } else {
    // The team is always of full size: GCC's OpenMP ends the threads that a smaller one leaves out,
    // and the next layer would have to start them again.
#pragma omp parallel num_threads(std::max(threads, num_threads()))
    job(omp_get_thread_num());
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace detail::cpu
}  // namespace sateen
