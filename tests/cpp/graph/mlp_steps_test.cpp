// Which steps of a schedule become an MLP, for a Hopper card that is not there.
#include "graph/schedule/mlp_steps.h"

#include <gmock/gmock.h>

#include "cuda/mlp/cost.h"
#include "graph/schedule/layer_calls.h"
#include "graph/schedule/steps.h"
#include "graph/shapes.h"
#include "support/mlp_problems.h"

namespace sateen::test {
namespace {

namespace graph = detail::graph;
using graph::Place;
using testing::ElementsAre;

class HopperPlanner final : public detail::Backend {
 public:
  [[nodiscard]] bool fuses(const detail::Mlp& problem) const override {
    return detail::cuda::prefers_one_launch(kHopper, problem);
  }

  [[nodiscard]] std::vector<detail::Candidate> candidates(const detail::Problem&) const override {
    return {};
  }
  [[nodiscard]] std::shared_ptr<void> scratch(Device, std::size_t, const Context&) const override {
    return {};
  }
  [[nodiscard]] detail::Packed pack(const TensorView&, const Context&) const override { return {}; }
  void pack_filter(detail::Packed&, const TensorView&, const Context&) const override {}
};

class MlpSteps : public testing::Test {
 protected:
  static constexpr DType kType = DType::bfloat16;

  MlpSteps() { schedule_.device = kGpu; }

  Place array(const Dims& shape) {
    schedule_.buffers.push_back({static_cast<std::size_t>(2 * shape.product())});
    return {static_cast<int>(schedule_.buffers.size()) - 1, 0, kType, shape,
            graph::row_major(shape)};
  }

  /// A layer with a bias, whose origin is its step's number.
  Place linear(const Place& x, std::int64_t features, detail::Pattern pattern = {}) {
    const Dims shape = {features, x.shape.back()};
    const Weight weight = fake_sparse(kType, shape[0], shape[1], pattern);
    const graph::Node node{graph::op::Linear{}, kType, linear_shape(x.shape, shape), {0, 0, 0}};
    graph::Step& step = add_step("linear", {x,
                                            {x.buffer, 0, kType, shape, graph::row_major(shape)},
                                            array({features}),
                                            array(node.shape)});
    step.work = graph::layer_call(node, weight);
    step.weight = std::make_shared<const graph::Resident>(graph::Resident{{}, 0, weight});
    return step.places.back();
  }

  graph::Step& add_step(std::string_view operation, std::vector<Place> places) {
    graph::Step& step = schedule_.steps.emplace_back();
    step.origin = static_cast<int>(schedule_.steps.size()) - 1;
    step.operation = operation;
    step.places = std::move(places);
    return step;
  }

  std::vector<std::string_view> operations_after_fusing() {
    graph::fuse_mlps(schedule_, HopperPlanner());
    std::vector<std::string_view> operations;
    for (const graph::Step& step : schedule_.steps) operations.push_back(step.operation);
    return operations;
  }

  graph::Schedule schedule_;
  const Place x_ = array({64, 197, 192});
};

TEST_F(MlpSteps, TheHiddenLayerHasNoPlaceAndBothWeightsStay) {
  const Place hidden = linear(x_, 768);
  const Place y = linear(hidden, 192);
  const std::weak_ptr first = schedule_.steps[0].weight;
  const std::weak_ptr second = schedule_.steps[1].weight;
  ASSERT_THAT(operations_after_fusing(), ElementsAre("mlp"));

  const graph::Step& step = schedule_.steps[0];
  EXPECT_EQ(std::ranges::count(step.places, hidden.buffer, &Place::buffer), 0);
  EXPECT_EQ(step.origin, 0);
  EXPECT_THAT(step.absorbed, ElementsAre(1));
  EXPECT_FALSE(first.expired() || second.expired());

  ASSERT_EQ(step.places.back().buffer, y.buffer);
  const std::vector<TensorView> views = graph::pretend_views(step.places, kGpu);
  const detail::Draft draft = std::get<graph::Step::MakeDraft>(step.work)(views);
  const auto& mlp = std::get<detail::Mlp>(draft.parts[0]);
  const std::vector arrays = {&mlp.first.a, &mlp.first.operands[0], &mlp.operands[0],
                              &mlp.outputs[0]};
  const std::vector expected = {views[0].data, views[2].data, views[3].data, views[4].data};
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    EXPECT_EQ(arrays[i]->data, expected[i]);
    EXPECT_EQ(draft.addresses[arrays[i]->value], expected[i]);
  }
}

TEST_F(MlpSteps, ALayerJoinsOnlyOnePair) {
  linear(linear(linear(linear(linear(x_, 384), 192), 384), 192), 192);
  EXPECT_THAT(operations_after_fusing(), ElementsAre("mlp", "mlp", "linear"));
}

TEST_F(MlpSteps, StepsBetweenTheLayersGoFirst) {
  const Place hidden = linear(x_, 768);
  add_step("map", {x_, array(x_.shape)});
  linear(hidden, 192);
  EXPECT_THAT(operations_after_fusing(), ElementsAre("map", "mlp"));
}

TEST_F(MlpSteps, NotAcrossAWriteToX) {
  const Place hidden = linear(x_, 768);
  add_step("scatter", {array(x_.shape), x_});
  linear(hidden, 192);
  EXPECT_THAT(operations_after_fusing(), ElementsAre("linear", "scatter", "linear"));
}

TEST_F(MlpSteps, NotIfAnotherStepReadsTheHiddenLayer) {
  const Place hidden = linear(x_, 768);
  linear(hidden, 192);
  add_step("map", {hidden, array(hidden.shape)});
  EXPECT_THAT(operations_after_fusing(), ElementsAre("linear", "linear", "map"));
}

TEST_F(MlpSteps, NotIfTheHiddenLayerIsAnOutput) {
  schedule_.outputs = {linear(x_, 768)};
  linear(schedule_.outputs[0], 192);
  EXPECT_THAT(operations_after_fusing(), ElementsAre("linear", "linear"));
}

TEST_F(MlpSteps, NotIfTheSecondReadsItInAnotherShape) {
  Place hidden = linear(x_, 768);
  hidden.shape = {64, 2 * 197, 384};
  hidden.strides = graph::row_major(hidden.shape);
  linear(hidden, 192);
  EXPECT_THAT(operations_after_fusing(), ElementsAre("linear", "linear"));
}

TEST_F(MlpSteps, NotIfTheFirstNormalisesItsTokens) {
  linear(linear(x_, 768), 192);
  graph::amend(schedule_.steps[0], {}, [](detail::Problem& problem, auto) {
    std::get<detail::Product>(problem).norm = detail::TokenNorm{};
  });
  EXPECT_THAT(operations_after_fusing(), ElementsAre("linear", "linear"));
}

TEST_F(MlpSteps, NotIfTheBackendDeclines) {
  linear(linear(x_, 768), 192, {64, 8});
  EXPECT_THAT(operations_after_fusing(), ElementsAre("linear", "linear"));
}

}  // namespace
}  // namespace sateen::test
