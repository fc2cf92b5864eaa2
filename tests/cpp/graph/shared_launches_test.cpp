// Which maps of a schedule share a launch.
#include "graph/schedule/shared_launches.h"

#include <gmock/gmock.h>

#include "support/decoding_step.h"

namespace sateen::test {
namespace {

namespace graph = detail::graph;
using testing::ElementsAre;

class SharedLaunches : public testing::Test {
 protected:
  SharedLaunches() {
    schedule_.device = Device::cuda();
    schedule_.buffers.resize(32, {64});
  }

  detail::Map& add_map(int from, int to) {
    graph::Step& step = schedule_.steps.emplace_back();
    for (const int buffer : {from, to}) step.places.emplace_back().buffer = buffer;
    auto& map = std::get<detail::Map>(step.work);
    map.extents = {16};
    return map;
  }

  /// The count of steps in each launch.
  std::vector<int> launches() {
    graph::share_launches(schedule_);
    std::vector<int> counts;
    for (const graph::Step& step : schedule_.steps) {
      if (!step.joins_previous) counts.push_back(0);
      ++counts.back();
    }
    return counts;
  }

  graph::Schedule schedule_;
};

TEST_F(SharedLaunches, RotaryEmbeddingAndBothAppendsJoinAttention) {
  schedule_ = decoding_schedule();
  // The first step makes the rolls' indices, which an engine would fold.
  EXPECT_THAT(launches(), ElementsAre(1, 4));
  EXPECT_EQ(schedule_.steps.back().operation, "attention");
}

TEST_F(SharedLaunches, AttentionJoinsOnlyMapsThatFeedIt) {
  const auto add_attention = [this](int q, int mask) {
    graph::Step& step = schedule_.steps.emplace_back();
    step.operation = "attention";
    step.work = graph::Step::MakeDraft();
    for (const int buffer : {q, 20, 21, mask, 22}) step.places.emplace_back().buffer = buffer;
  };
  add_map(0, 1);
  add_attention(2, 1);
  add_map(0, 3);
  add_map(0, 4);
  add_attention(4, 3);
  add_attention(4, 3);
  add_map(0, 5);
  EXPECT_THAT(launches(), ElementsAre(1, 1, 3, 1, 1));
}

TEST_F(SharedLaunches, EightAtMost) {
  for (int i = 1; i <= 10; ++i) add_map(0, i);
  EXPECT_THAT(launches(), ElementsAre(8, 2));
  schedule_.device = Device::cpu();
  for (graph::Step& step : schedule_.steps) step.joins_previous = false;
  EXPECT_EQ(launches().size(), 10U);
}

TEST_F(SharedLaunches, NoMapTouchesAnothersResult) {
  add_map(0, 1);
  add_map(0, 2);
  add_map(1, 3);  // reads a result
  add_map(4, 1);  // overwrites an input
  add_map(5, 1);  // overwrites a result
  EXPECT_THAT(launches(), ElementsAre(2, 1, 1, 1));
}

TEST_F(SharedLaunches, AStateMayOverlapAWeight) {
  const auto memory = std::make_shared<std::array<std::byte, 256>>();
  for (const auto& [buffer, start] : {std::pair{0, 0}, {1, 64}, {2, 63}}) {
    schedule_.buffers[buffer].resident =
        std::make_shared<const graph::Resident>(graph::Resident{{memory, memory->data() + start}});
  }
  add_map(0, 4);
  add_map(5, 1);
  add_map(6, 7).extents = {1 << 20};
  add_map(0, 8);
  add_map(5, 2);
  EXPECT_THAT(launches(), ElementsAre(2, 1, 1, 1));
}

TEST_F(SharedLaunches, AReductionRunsAlone) {
  add_map(0, 1);
  add_map(0, 2).combine = detail::Combine::sum;
  add_map(0, 3);
  EXPECT_THAT(launches(), ElementsAre(1, 1, 1));
}

}  // namespace
}  // namespace sateen::test
