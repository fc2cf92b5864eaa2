#include "plan/race.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "plan/interruption.h"

namespace sateen::detail {
namespace {

using namespace std::chrono_literals;

// Three times give a median that ignores one disturbance. Short kernels get more, within a budget.
constexpr int kMinRounds = 3;
constexpr int kMaxRounds = 15;
constexpr auto kBudget = 50ms;
// Medians of one kernel differ by about 1% from run to run.
constexpr double kMinGain = 1.02;

struct Runner {
  std::size_t position;
  std::vector<double> times = {};

  [[nodiscard]] double fastest() const { return std::ranges::min(times); }

  [[nodiscard]] double median() const {
    std::vector<double> sorted = times;
    std::ranges::sort(sorted);
    return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  }

  /// In the median, and in three rounds out of four.
  [[nodiscard]] bool clearly_beats(const Runner& other) const {
    std::size_t wins = 0;
    for (std::size_t i = 0; i < times.size(); ++i) wins += times[i] < other.times[i] ? 1 : 0;
    return median() * kMinGain < other.median() && 4 * wins >= 3 * times.size();
  }
};

/// Noise only adds time, so a runner is judged by its best. The favourite always stays.
void drop_stragglers(std::vector<Runner>& runners, int rounds) {
  const double best = std::ranges::min_element(runners, {}, &Runner::fastest)->fastest();
  const double limit = best * (rounds < kMinRounds ? 1.5 : 1.15);
  std::erase_if(runners, [limit](const Runner& runner) {
    return runner.position != 0 && runner.fastest() > limit;
  });
}

}  // namespace

RaceResult race(std::span<const Meter::Stopwatch> stopwatches) {
  std::vector<Runner> runners;
  for (std::size_t i = 0; i < stopwatches.size(); ++i) runners.push_back({i});

  const auto deadline = std::chrono::steady_clock::now() + kBudget;
  for (int round = 1; round <= kMaxRounds; ++round) {
    for (std::size_t turn = 0; turn < runners.size(); ++turn) {
      Runner& runner = runners[(turn + round) % runners.size()];
      check_for_interruption();
      runner.times.push_back(stopwatches[runner.position]());
    }
    if (round > 1) drop_stragglers(runners, round);
    const bool settled = runners.size() == 1 || std::chrono::steady_clock::now() > deadline;
    if (round >= kMinRounds && settled) break;
  }

  const Runner& favourite = runners.front();
  const Runner* winner = &favourite;
  for (const Runner& runner : runners) {
    if (runner.clearly_beats(favourite) && runner.median() < winner->median()) winner = &runner;
  }
  return {winner->position, winner->median(), favourite.median()};
}

}  // namespace sateen::detail
