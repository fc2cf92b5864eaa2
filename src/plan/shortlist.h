// What the cost model's estimates say about a problem's candidates.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/backend.h"

namespace sateen::detail {

/// "wgmma" for "wgmma:128x256".
std::string_view family_of(const Candidate& candidate);

/// The cost model's choice first, and the reserves last.
std::vector<Candidate> ranked_candidates(const Backend& backend, const Problem& problem);

/// Those worth timing, the cost model's choice first.
std::vector<Candidate> shortlist(std::span<const Candidate> ranked);

/// A further candidate to check the shortlist's results against; null if the shortlist has two
/// families already, or there is none to add.
const Candidate* witness_for(std::span<const Candidate> shortlisted,
                             std::span<const Candidate> ranked);

}  // namespace sateen::detail
