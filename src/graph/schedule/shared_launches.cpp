#include "graph/schedule/shared_launches.h"

#include <algorithm>

#include "ops/overlap.h"

namespace sateen::detail::graph {
namespace {

/// A larger map takes longer than its launch, so sharing would only keep more memory alive.
constexpr std::int64_t kMostPoints = 1 << 18;
constexpr std::size_t kMostMaps = 8;

bool can_share(const Step& step) {
  const auto* map = std::get_if<Map>(&step.work);
  return map != nullptr && map->combine == Combine::none && map->extents.product() <= kMostPoints;
}

/// Borrowed weights and states may be views of one array.
bool overlap(const Buffer& a, const Buffer& b) {
  if (!a.resident || !b.resident) return &a == &b;
  const auto bytes = [](const Buffer& each) {
    return TensorView(each.resident->storage.get(), DType::uint8,
                      {static_cast<std::int64_t>(each.bytes)});
  };
  return detail::overlap(bytes(a), bytes(b));
}

bool touches_result(const Schedule& schedule, const Step& step, const Step& writer) {
  const Buffer& result = schedule.buffers[writer.places.back().buffer];
  return std::ranges::any_of(step.places, [&](const Place& place) {
    return overlap(schedule.buffers[place.buffer], result);
  });
}

bool feeds_attention(const Step& writer, const Step& step) {
  constexpr std::size_t kQueriesKeysAndValues = 3;
  return step.operation == "attention" && can_share(writer) &&
         std::ranges::count(std::span(step.places).first(kQueriesKeysAndValues),
                            writer.places.back().buffer, &Place::buffer) > 0;
}

}  // namespace

void share_launches(Schedule& schedule) {
  if (schedule.device == Device::cpu()) return;
  std::vector<const Step*> launch;
  for (Step& step : schedule.steps) {
    const auto is_independent = [&](const Step* other) {
      return can_share(*other) && !touches_result(schedule, step, *other) &&
             !touches_result(schedule, *other, step);
    };
    const auto feeds = [&](const Step* other) { return feeds_attention(*other, step); };
    step.joins_previous = can_share(step) ? !launch.empty() && launch.size() < kMostMaps &&
                                                std::ranges::all_of(launch, is_independent)
                                          : std::ranges::any_of(launch, feeds);
    if (!step.joins_previous || !can_share(step)) launch.clear();
    launch.push_back(&step);
  }
}

}  // namespace sateen::detail::graph
