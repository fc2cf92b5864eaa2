// Finds the fastest of several stopwatches, in spite of noise.
#pragma once

#include <cstddef>
#include <span>

#include "core/meter.h"

namespace sateen::detail {

struct RaceResult {
  std::size_t winner = 0;
  /// Medians, of the winner and of the favourite.
  double microseconds = 0;
  double favourite_microseconds = 0;
};

/// The first is the favourite: it wins unless another is faster by more than noise. They run in
/// turns, so that a drifting clock or a busy neighbour slows all alike.
RaceResult race(std::span<const Meter::Stopwatch> stopwatches);

}  // namespace sateen::detail
