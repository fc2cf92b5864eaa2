#include "plan/shortlist.h"

#include <algorithm>
#include <set>
#include <utility>

namespace sateen::detail {
namespace {

// Each costs up to a second to compile: 24 are two rounds on a server's cores.
constexpr std::size_t kMaxTimed = 24;
// Estimates within a family share their errors, so they compare better than those across families.
constexpr double kMaxSlowdown = 2.5;
constexpr double kMaxFamilySlowdown = 4;

}  // namespace

std::string_view family_of(const Candidate& candidate) {
  return std::string_view(candidate.config).substr(0, candidate.config.find(':'));
}

std::vector<Candidate> ranked_candidates(const Backend& backend, const Problem& problem) {
  auto candidates = backend.candidates(problem);
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(candidate.reserve, candidate.microseconds);
  });
  return candidates;
}

std::vector<Candidate> shortlist(std::span<const Candidate> ranked) {
  const double best = ranked.front().microseconds;
  std::vector<Candidate> others(ranked.begin() + 1, ranked.end());
  std::ranges::stable_sort(others, {}, &Candidate::microseconds);

  std::vector<Candidate> chosen = {ranked.front()};
  std::vector<Candidate> runners_up;
  std::set<std::string_view> families = {family_of(ranked.front())};
  for (const Candidate& candidate : others) {
    const bool leads_family = families.insert(family_of(candidate)).second;
    const double limit = best * (leads_family ? kMaxFamilySlowdown : kMaxSlowdown);
    if (candidate.microseconds <= limit) (leads_family ? chosen : runners_up).push_back(candidate);
  }
  for (Candidate& candidate : runners_up) {
    if (chosen.size() < kMaxTimed) chosen.push_back(std::move(candidate));
  }
  return chosen;
}

const Candidate* witness_for(std::span<const Candidate> shortlisted,
                             std::span<const Candidate> ranked) {
  const auto is_unrelated = [&](const Candidate& candidate) {
    return family_of(candidate) != family_of(shortlisted.front());
  };
  if (std::ranges::any_of(shortlisted, is_unrelated)) return nullptr;
  // The cost model's choice, if it has no rival, runs whatever a check would say.
  if (shortlisted.size() == 1) return nullptr;
  const auto found = std::ranges::find_if(ranked, is_unrelated);
  return found != ranked.end() ? &*found : nullptr;
}

}  // namespace sateen::detail
