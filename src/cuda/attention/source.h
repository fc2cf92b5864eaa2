// The sources of the attention kernels.
#pragma once

#include "cuda/attention/schedule.h"
#include "cuda/map/map_source.h"

namespace sateen::detail::cuda {

Source attention_source(const AttentionSchedule& schedule, const Attention& problem,
                        const std::optional<MapList>& prologue = {});

/// The second launch of a schedule that splits the keys.
KernelConfig merge_config(const AttentionSchedule& schedule, const Attention& problem);
Source merge_source(const KernelConfig& config, const Attention& problem);

}  // namespace sateen::detail::cuda
