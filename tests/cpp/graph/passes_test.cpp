// Each pass alone: what it leaves of a graph, and that the results stay.
#include "graph/passes/passes.h"

#include <gtest/gtest.h>

#include "graph/model/operators.h"
#include "graph/schedule/arena.h"
#include "graph/schedule/evaluate.h"
#include "graph/stored_weight.h"
#include "support/models.h"

namespace sateen::detail::graph {
namespace {

class Pass : public testing::Test {
 protected:
  Value input(const Dims& shape) {
    inputs_.push_back(test::normal_array(random_, shape));
    return b_.add(op::Input{static_cast<int>(inputs_.size()) - 1}, DType::float32, shape);
  }
  Value weight(const Dims& shape) { return b_.literal(test::normal_array(random_, shape)); }
  static Value mean(Value x) {
    return reduce(x, with(x.shape(), x.rank() - 1, 1), Combine::sum, x.dtype(), true);
  }

  /// The work that is left, without views and constants; a layer with an epilogue has a "+".
  std::string after(const std::function<Graph(const Graph&)>& pass, Value result) {
    const Graph before = b_.graph().extract({result.id});
    latest_ = pass(before);
    const Array expected = results(before);
    const Array actual = results(latest_);
    EXPECT_EQ(actual.shape, expected.shape);
    for (std::int64_t i = 0; i < expected.shape.product(); ++i) {
      if (std::abs(actual.number(i) - expected.number(i)) <= 1e-5) continue;
      ADD_FAILURE() << "element " << i << " is " << actual.number(i) << ", not "
                    << expected.number(i);
      break;
    }
    std::string names;
    for (const Node& node : latest_.nodes) {
      if (node.constant || node.is_view() || node.is<op::Input>()) continue;
      names += concat(names.empty() ? "" : " ", node.name(), node.fused ? "+" : "");
    }
    return names;
  }

  Builder b_;
  Graph latest_;

 private:
  Array results(Graph graph) const {
    for (Node& node : graph.nodes) {
      if (const auto* own = node.as<op::Input>()) node.operation = op::Literal{inputs_[own->index]};
    }
    return evaluate(graph, graph.outputs[0]);
  }

  std::mt19937 random_{5};
  std::vector<Array> inputs_;
};

TEST_F(Pass, RecognizesActivations) {
  const Value x = input({4, 40});
  const auto with_erf = [&](double factor) { return x * 0.5 * (apply(Op::erf, {x * factor}) + 1); };
  EXPECT_EQ(after(recognize_activations, with_erf(M_SQRT1_2)), "gelu");
  EXPECT_EQ(after(recognize_activations, with_erf(0.7)).find("gelu"), std::string::npos);
  EXPECT_EQ(after(recognize_activations, apply(Op::sigmoid, {x}) * x), "silu");
}

TEST_F(Pass, RecognizesNorms) {
  const Value x = input({3, 50});
  const Value centred = x - mean(x);
  EXPECT_EQ(after(recognize_norms, centred / apply(Op::sqrt, {mean(centred * centred) + 1e-5})),
            "layer_norm");
  EXPECT_EQ(after(recognize_norms, x * apply(Op::rsqrt, {mean(x * x) + 1e-6})), "rms_norm");
  EXPECT_EQ(after(recognize_norms, centred * apply(Op::rsqrt, {mean(x * x)})).find("norm"),
            std::string::npos);
}

TEST_F(Pass, RecognizesAttentionWithMasksInTwoGroupings) {
  const Value q = input({6, 2, 5, 8});
  const Value scores = layer(op::Matmul{}, {q, permute(input(q.shape()), {0, 1, 3, 2})}) * 0.3 +
                       weight({1, 2, 5, 5});
  const Value masked =
      reshape(reshape(scores, {2, 3, 2, 5, 5}) + weight({3, 1, 5, 5}), scores.shape());
  EXPECT_EQ(after(recognize_attention, layer(op::Matmul{}, {softmax(masked, 3), input(q.shape())})),
            "attention");
  EXPECT_EQ(
      after(recognize_attention, layer(op::Matmul{}, {softmax(masked, 2), q})).find("attention"),
      std::string::npos);
}

TEST_F(Pass, AttentionTakesScalesAndRepeatedHeads) {
  const auto repeated = [&] {
    return reshape(expand(input({1, 2, 1, 7, 8}), {1, 2, 3, 7, 8}), {1, 6, 7, 8});
  };
  const Value q = permute(input({1, 4, 6, 8}) * 0.25, {0, 2, 1, 3});
  EXPECT_EQ(after(simplify_attention, layer(op::Attention{false, 1}, {q, repeated(), repeated()})),
            "attention");
  EXPECT_EQ(latest_.input(latest_.outputs[0], 1).shape, (Dims{1, 2, 7, 8}));
}

TEST_F(Pass, DropsAMaskThatHidesNothing) {
  const Value q = input({2, 2, 5, 8});
  const Value mask = apply(Op::less, {weight({2, 1, 1, 5}), b_.number(100)});
  EXPECT_EQ(after(simplify_masks, layer(op::Attention{false, 1}, {q, q, q, mask})), "attention");
  EXPECT_EQ(latest_[latest_.outputs[0]].inputs.size(), 3);
}

TEST_F(Pass, GivesKeyLengthsToLongAttentionThatIsNotCausal) {
  for (const auto& [keys, causal, inputs] :
       {std::tuple{200, false, 5}, {200, true, 4}, {100, false, 4}}) {
    const Value k = input({3, 2, keys, 8});
    const Value mask = apply(Op::less, {input({3, 1, 1, keys}), b_.number(-2)});
    after(simplify_masks, layer(op::Attention{causal, 1}, {input({3, 2, 4, 8}), k, k, mask}));
    EXPECT_EQ(latest_[latest_.outputs[0]].inputs.size(), inputs);
  }
}

TEST(BorrowedWeight, IsCurrentUntilAnElementThatWasReadChanges) {
  std::vector<float> values(std::size_t{64} * 64, 1);
  const TensorView view(values.data(), DType::float32, {64, 64});
  const StoredWeight weight({.view = view, .axes = {0, 1}}, std::nullopt);
  values[70] = 2;
  EXPECT_TRUE(weight.is_current());
  EXPECT_EQ(weight.read().number(70), 2);
  EXPECT_TRUE(weight.is_current());
  values[71] = 2;
  EXPECT_FALSE(weight.is_current());
}

TEST_F(Pass, FoldsAScaleAndShiftUnlessTheProductIsUsedAgain) {
  const Value y = layer(op::Conv{}, {input({1, 8, 5, 5}), weight({40, 8, 3, 3}), weight({40})});
  const Value normalized = y * weight({40, 1, 1}) + weight({40, 1, 1});
  EXPECT_EQ(after(fold_affine, normalized), "conv");
  EXPECT_EQ(after(fold_affine, normalized + y), "conv multiply add add");
}

TEST_F(Pass, MergesAGatedLayerIntoOneKernel) {
  const Value x = input({5, 16});
  const Value gated = apply(Op::silu, {layer(op::Linear{}, {x, weight({24, 16})})}) *
                      layer(op::Linear{}, {x, weight({24, 16}), weight({24})});
  const std::string merged = after(merge_linears, gated);
  EXPECT_EQ(merged, "linear silu multiply");
  EXPECT_EQ(after([](const Graph& graph) { return fuse_epilogues(merge_linears(graph)); }, gated),
            "linear+");
}

TEST_F(Pass, NestsGrowingConcatenations) {
  const Values pieces = {input({2, 30}), input({2, 10}), input({2, 20})};
  const Value two = concatenate({pieces[0], pieces[1]}, 1);
  after(nest_concatenations, concatenate(pieces, 1) * mean(two));
  for (const Node& node : latest_.nodes) EXPECT_LE(node.inputs.size(), 2);
}

TEST_F(Pass, RulesOutWinogradBeforeARoot) {
  const Value y = layer(op::Conv{}, {input({1, 8, 5, 5}), weight({8, 8, 3, 3})});
  const auto algorithm = [&](Value result) {
    after([](const Graph& graph) { return keep_convolutions_exact(graph, false); }, result);
    return std::ranges::find_if(latest_.nodes, &Node::is_layer)->as<op::Conv>()->conv.algorithm;
  };
  EXPECT_EQ(algorithm(apply(Op::sqrt, {y * y + 1})), ConvAlgorithm::gemm);
  EXPECT_EQ(algorithm(apply(Op::relu, {y})), ConvAlgorithm::automatic);
}

TEST_F(Pass, FusesThroughViewsAndInnerComparisons) {
  const Value y = layer(op::Conv{}, {input({2, 8, 4, 4}), weight({16, 8, 2, 2})});
  const Value tokens = permute(reshape(y, {2, 16, 9}), {0, 2, 1}) + weight({9, 16});
  EXPECT_EQ(after(fuse_epilogues, apply(Op::gelu, {tokens}) * tokens + input(tokens.shape())),
            "conv+");
  EXPECT_EQ(after(fuse_epilogues, where(less(tokens, 0.1), tokens, b_.number(2))), "conv+");
  EXPECT_EQ(after(fuse_epilogues, less(tokens, 0.1)), "conv+ less");
}

TEST(ArenaPlanning, BlocksThatLiveTogetherLieApart) {
  std::mt19937 random(6);
  std::vector<Lifetime> blocks(400);
  for (int i = 0; i < 400; ++i)
    blocks[i] = {random() % 99999, i, i + 1 + static_cast<int>(random() % 4)};
  const ArenaPlan plan = plan_arena(blocks);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    for (std::size_t j = i + 1; j < blocks.size() && blocks[j].first <= blocks[i].last; ++j) {
      EXPECT_TRUE(plan.offsets[i] + blocks[i].bytes <= plan.offsets[j] ||
                  plan.offsets[j] + blocks[j].bytes <= plan.offsets[i]);
    }
  }
  EXPECT_LE(plan.bytes, plan.live_bytes * 13 / 10);
}

}  // namespace
}  // namespace sateen::detail::graph
