// Divides maps among the blocks of attention, for kernels/attention/prologue.cuh.
#pragma once

#include <optional>

#include "cuda/attention/schedule.h"
#include "cuda/map/map_source.h"

namespace sateen::detail::cuda {

/// Into how many equal runs the places of a map can be cut, so that each serves as many
/// neighbouring batch entries, and no entry reads what another's run writes. It is at least 1.
std::int64_t prologue_shares(const Map& map, std::int64_t places, const Attention& problem);

/// Empty where the maps would be faster in a launch of their own. None may reduce.
std::optional<MapList> prologue_for(const Gpu& gpu, const AttentionSchedule& schedule,
                                    const Attention& problem, std::span<const Map> maps);

}  // namespace sateen::detail::cuda
