// The time of an MLP in one launch, and whether that beats two.
#pragma once

#include "cuda/mlp/schedule.h"

namespace sateen::detail::cuda {

double estimate_microseconds(const Gpu& gpu, const Mlp& problem, const MlpTile& tile,
                             int stage_cells);

/// See Backend::fuses.
bool prefers_one_launch(const Gpu& gpu, const Mlp& problem);

}  // namespace sateen::detail::cuda
