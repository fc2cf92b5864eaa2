#include "plan/tuner.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "core/support.h"
#include "plan/agreement.h"
#include "plan/interruption.h"
#include "plan/race.h"
#include "plan/scratch.h"
#include "plan/shortlist.h"

namespace sateen::detail {
namespace {

// Ten launches in a row hide the cost of starting and stopping the clock, and so does a long one.
constexpr double kMaxCallsPerTurn = 10;
constexpr double kTurnMicroseconds = 400;

struct Entrant {
  Candidate candidate;
  /// False for one that only vouches for the others' results.
  bool timed = true;
  Samples samples = {};
  /// Why it is out; empty while it is not.
  std::string fault = {};

  template <class Step>
  void attempt(const Step& step) {
    if (!fault.empty()) return;
    try {
      step(*candidate.plan);
    } catch (const DeviceError& error) {
      fault = error.what();
    }
  }
};

/// The plans are made for `trial`; the estimates, and what is valid, are the real problem's.
std::vector<Entrant> choose_entrants(const Backend& backend, const Problem& problem,
                                     const Problem& trial) {
  const std::vector<Candidate> for_trial = backend.candidates(trial);
  std::vector<Candidate> ranked;
  for (Candidate& candidate : ranked_candidates(backend, problem)) {
    const auto twin = std::ranges::find(for_trial, candidate.config, &Candidate::config);
    if (twin == for_trial.end()) continue;
    candidate.plan = twin->plan;
    ranked.push_back(std::move(candidate));
  }
  if (ranked.empty()) throw std::runtime_error("no candidate can write to scratch memory");

  const std::vector<Candidate> shortlisted = shortlist(ranked);
  std::vector<Entrant> entrants;
  for (const Candidate& candidate : shortlisted) entrants.push_back({candidate});
  if (const Candidate* witness = witness_for(shortlisted, ranked)) {
    entrants.push_back({*witness, false});
  }
  return entrants;
}

void compile_in_parallel(std::vector<Entrant>& entrants, const Problem& trial) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < entrants.size(); i = next++) {
      entrants[i].attempt([&](const Plan& plan) { plan.compile(trial); });
    }
  };
  const auto threads = std::min<std::size_t>(std::thread::hardware_concurrency(), entrants.size());
  std::vector<std::future<void>> others;
  for (std::size_t i = 1; i < threads; ++i) others.push_back(std::async(std::launch::async, work));
  work();
  for (auto& other : others) other.get();
}

/// The first entrant whose result another confirms. One of another family counts first, as it
/// shares less code.
const Entrant* find_reference(const std::vector<Entrant>& entrants, const Problem& trial) {
  for (const bool related : {false, true}) {
    for (auto first = entrants.begin(); first != entrants.end(); ++first) {
      const auto confirms = [&](const Entrant& second) {
        return second.fault.empty() &&
               (family_of(first->candidate) == family_of(second.candidate)) == related &&
               agree(trial, first->samples, second.samples);
      };
      if (first->fault.empty() && std::any_of(first + 1, entrants.end(), confirms)) return &*first;
    }
  }
  return nullptr;
}

void check_results(std::vector<Entrant>& entrants, const Problem& trial, Sampler sampler) {
  for (Entrant& entrant : entrants) {
    check_for_interruption();
    entrant.attempt([&](const Plan& plan) { entrant.samples = sampler.sample(plan); });
  }
  if (entrants.size() == 1) return;
  const Entrant* reference = find_reference(entrants, trial);
  for (Entrant& entrant : entrants) {
    if (!entrant.fault.empty() || &entrant == reference) continue;
    if (reference == nullptr) {
      entrant.fault = "no other candidate confirms its result";
    } else if (!agree(trial, reference->samples, entrant.samples)) {
      entrant.fault = "its result differs from that of " + reference->candidate.config;
    }
  }
}

void drop_failures(std::vector<Entrant>& entrants, const TuningKey& key, Warnings& warnings) {
  Warnings failures;
  for (const Entrant& entrant : entrants) {
    if (!entrant.fault.empty()) failures.push_back(entrant.candidate.config + ": " + entrant.fault);
  }
  std::erase_if(entrants, [](const Entrant& each) { return !each.timed || !each.fault.empty(); });
  if (entrants.empty()) throw std::runtime_error(failures.front());
  for (const std::string& failure : failures) {
    warnings.push_back(concat("tuning ", key.problem, " has dropped ", failure));
  }
}

RaceResult time_entrants(const std::vector<Entrant>& entrants, const Problem& trial, Meter& meter) {
  const double once = meter.stopwatch(*entrants.front().candidate.plan, {&trial, 1})();
  const auto count = static_cast<int>(std::clamp(kTurnMicroseconds / once, 1.0, kMaxCallsPerTurn));
  const std::vector<Problem> calls = rotating_calls(trial, count, meter);
  std::vector<Meter::Stopwatch> stopwatches;
  for (const Entrant& entrant : entrants) {
    check_for_interruption();
    stopwatches.push_back(meter.stopwatch(*entrant.candidate.plan, calls));
  }
  return race(stopwatches);
}

}  // namespace

std::optional<TuningEntry> tune(const Backend& backend, const Problem& problem, Meter& meter,
                                Warnings& warnings) {
  const TuningKey key = tuning_key(problem);
  try {
    Problem trial = with_scratch_outputs(problem, meter);
    // The losers' layouts of a packed filter would otherwise stay as long as it does.
    std::unique_ptr<FilterLayouts> layouts;
    if (auto* product = std::get_if<Product>(&trial); product && product->conv && product->packed) {
      layouts = product->conv->layouts->blank();
      product->conv->layouts = layouts.get();
      product->conv->held = {};
    }
    std::vector<Entrant> entrants = choose_entrants(backend, problem, trial);
    std::size_t workspace = 0;
    for (const Entrant& entrant : entrants) {
      workspace = std::max(workspace, entrant.candidate.plan->workspace_bytes());
    }
    meter.reserve_workspace(workspace);
    compile_in_parallel(entrants, trial);
    check_results(entrants, trial, Sampler(problem, trial, meter));
    drop_failures(entrants, key, warnings);
    const RaceResult result = time_entrants(entrants, trial, meter);
    return TuningEntry{key, entrants[result.winner].candidate.config, result.microseconds,
                       result.favourite_microseconds};
  } catch (const Interruption& interruption) {
    std::rethrow_exception(interruption.cause);
  } catch (const std::exception& error) {  // The caller's allocator may throw any kind.
    warnings.push_back(
        concat("cannot tune ", key.problem, ", so the cost model chooses: ", error.what()));
    return std::nullopt;
  }
}

}  // namespace sateen::detail
