// The plans that run an MLP in one launch.
#pragma once

#include "cuda/mlp/schedule.h"

namespace sateen::detail::cuda {

std::vector<Candidate> candidates_for(const Gpu& gpu, const Mlp& problem);

Source mlp_source(const MlpSchedule& schedule, const Mlp& problem);

}  // namespace sateen::detail::cuda
