// The tuner's judgement, on candidates whose results and times are scripted.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/support.h"
#include "plan/agreement.h"
#include "plan/devices.h"
#include "plan/race.h"
#include "plan/scratch.h"
#include "plan/shortlist.h"
#include "plan/tuner.h"

namespace sateen::detail {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

enum class Flaw { none, last_column, skips_last_row, does_not_compile };

struct ScriptedPlan final : PlanFor<Product> {
  ScriptedPlan(double microseconds, Flaw flaw) : microseconds(microseconds), flaw(flaw) {}

  void compile_for(const Product& /*problem*/) const override {
    if (flaw == Flaw::does_not_compile) throw DeviceError("no such instruction");
  }
  void run_on(const Product& p, const Context& /*context*/) const override {
    const Matrix& out = p.outputs[0];
    for (std::int64_t i = 0; i < p.m - (flaw == Flaw::skips_last_row ? 1 : 0); ++i) {
      float* row = reinterpret_cast<float*>(out.data) + i * out.row_stride;
      for (std::int64_t j = 0; j < p.n; ++j) row[j] = static_cast<float>(i + j);
      if (flaw == Flaw::last_column) row[p.n - 1] *= 1.01F;
    }
  }
  [[nodiscard]] std::vector<std::string> steps() const override { return {}; }
  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }

  double microseconds;
  Flaw flaw;
};

struct ScriptedDevice final : Backend, Meter {
  void offer(const char* config, double estimate, double microseconds, Flaw flaw = Flaw::none) {
    offered.push_back({config, estimate, std::make_shared<ScriptedPlan>(microseconds, flaw)});
  }
  [[nodiscard]] std::vector<Candidate> candidates(const Problem&) const override { return offered; }
  [[nodiscard]] std::shared_ptr<void> scratch(Device, std::size_t, const Context&) const override {
    return {};
  }
  void pack_filter(Packed& /*packed*/, const TensorView& /*weight*/,
                   const Context& /*context*/) const override {}
  [[nodiscard]] Packed pack(const TensorView&, const Context&) const override { return {}; }

  std::byte* allocate(std::size_t bytes) override {
    if (bytes > free_bytes) throw std::runtime_error("out of memory");
    free_bytes -= bytes;
    return host->allocate(bytes);
  }
  void reserve_workspace(std::size_t) override {}
  [[nodiscard]] std::size_t cache_bytes() const override { return cache; }
  void fill(std::byte* to, std::uint8_t value, std::size_t n) override { host->fill(to, value, n); }
  void copy(std::byte* to, const std::byte* from, std::size_t n) override {
    host->copy(to, from, n);
  }
  void read(std::byte* to, const std::byte* from, std::size_t n) override {
    host->read(to, from, n);
  }
  void run(const Plan& plan, const Problem& problem) override { host->run(plan, problem); }
  Stopwatch stopwatch(const Plan& plan, std::span<const Problem>) override {
    return [&plan] { return static_cast<const ScriptedPlan&>(plan).microseconds; };
  }

  std::vector<Candidate> offered;
  std::unique_ptr<Meter> host = open_meter(Device::cpu(), {});
  std::size_t free_bytes = 1 << 22;
  std::size_t cache = 0;
};

class Tuning : public testing::Test {
 protected:
  // The output has no memory, so a run that reached it would crash.
  Tuning() {
    problem.m = 300;
    problem.n = 700;
    problem.k = 64;
    problem.program = {{Instruction{}}, {Result{}}};
    problem.outputs = {{nullptr, DType::float32, problem.n, 1}};
  }

  std::string winner() {
    const auto entry = tune(device, problem, device, warnings);
    return entry ? entry->config : "none";
  }

  Product problem;
  ScriptedDevice device;
  Warnings warnings;
};

TEST_F(Tuning, TheFastestWinsThoughItIsAReserve) {
  device.offer("a:1", 10, 10);
  device.offer("a:2", 11, 9);
  device.offer("a:3", 12, 8);
  device.offered.back().reserve = true;
  EXPECT_EQ(winner(), "a:3");
  EXPECT_THAT(warnings, ElementsAre());
}

TEST_F(Tuning, TheCostModelsChoiceSurvivesATinyGain) {
  device.offer("a:1", 10, 10);
  device.offer("a:2", 11, 9.9);
  EXPECT_EQ(winner(), "a:1");
}

TEST_F(Tuning, FlawedCandidatesAreDroppedWithAWarning) {
  device.offer("a:edge", 10, 1, Flaw::last_column);
  device.offer("a:short", 11, 1, Flaw::skips_last_row);
  device.offer("a:broken", 12, 1, Flaw::does_not_compile);
  device.offer("a:right", 13, 10);
  device.offer("b:witness", 1000, 1);
  EXPECT_EQ(winner(), "a:right");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("a:edge: its result differs"), HasSubstr("a:short"),
                                    HasSubstr("a:broken: no such instruction")));
}

TEST_F(Tuning, NothingWinsWithoutConfirmation) {
  device.offer("a:1", 10, 10);
  device.offer("b:1", 11, 1, Flaw::last_column);
  EXPECT_EQ(winner(), "none");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no other candidate confirms")));
}

TEST_F(Tuning, LackOfMemoryLeavesTheChoiceToTheCostModel) {
  device.offer("a:1", 10, 10);
  device.free_bytes = 1000;
  EXPECT_EQ(winner(), "none");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("the cost model chooses: out of memory")));
}

TEST_F(Tuning, ScratchClosesWideGapsAndKeepsDirectionAndAlignment) {
  alignas(16) std::array<float, 2> memory{};
  problem.outputs = {{reinterpret_cast<std::byte*>(&memory[1]), DType::float32, -(1 << 30) - 3, 1}};
  const Matrix scratch = base_of(with_scratch_outputs(problem, device)).outputs[0];
  EXPECT_EQ(scratch.row_stride, -703);
  EXPECT_EQ(scratch.column_stride, 1);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(scratch.data) % 16, 4U);
}

TEST_F(Tuning, CallsRotateOverAsManyCopiesOfTheWeightAsFit) {
  std::vector<float> weight(problem.n * problem.k, 3);
  const std::size_t bytes = weight.size() * sizeof(float);
  problem.b = {reinterpret_cast<std::byte*>(weight.data()), DType::float32, problem.k, 1};
  device.cache = 100 * bytes;
  device.free_bytes = 2 * bytes + 1000;
  std::vector<Product> calls;
  for (const Problem& call : rotating_calls(problem, 4, device))
    calls.push_back(std::get<Product>(call));
  EXPECT_NE(calls[1].b.data, calls[0].b.data);
  EXPECT_EQ(calls[3].b.data, calls[0].b.data);
  EXPECT_EQ(std::memcmp(calls[2].b.data, weight.data(), bytes), 0);
}

TEST_F(Tuning, OnlyAnEpilogueWithAStepMayFlipAFewElements) {
  Samples first = {std::vector<float>(1000, 1)};
  first[0][0] = std::numeric_limits<float>::quiet_NaN();
  first[0][1] = std::numeric_limits<float>::infinity();
  Samples second = first;
  second[0][2] = std::nextafter(1.0F, 2.0F);
  EXPECT_TRUE(agree(problem, first, second));
  second[0][3] = 0;
  EXPECT_FALSE(agree(problem, first, second));
  problem.program.code.push_back({Op::less});
  EXPECT_TRUE(agree(problem, first, second));
  std::fill_n(second[0].begin() + 4, 50, 0);
  EXPECT_FALSE(agree(problem, first, second));
}

TEST(Shortlist, IsBoundedAndKeepsTheBestOfEachPlausibleFamily) {
  std::vector<Candidate> ranked;
  for (int i = 0; i < 80; ++i) ranked.push_back({concat("a:", i), 10 + 0.1 * i, nullptr});
  ranked.insert(ranked.end(), {{"b:1", 35, nullptr}, {"b:2", 36, nullptr}, {"c:1", 45, nullptr}});
  const auto chosen = shortlist(ranked);
  const auto has = [&](const char* name) {
    return std::ranges::count(chosen, name, &Candidate::config) == 1;
  };
  EXPECT_EQ(chosen.size(), 24U);
  EXPECT_EQ(chosen.front().config, "a:0");
  EXPECT_TRUE(has("b:1"));
  EXPECT_FALSE(has("b:2") || has("c:1"));
}

TEST(Race, OneLuckyOrUnluckyTurnDecidesNothing) {
  const auto once_then = [](double first, double later) {
    return [next = first, later]() mutable { return std::exchange(next, later); };
  };
  const std::vector<Meter::Stopwatch> lucky = {once_then(10, 10), once_then(9, 10.5)};
  EXPECT_EQ(race(lucky).winner, 0U);
  const std::vector<Meter::Stopwatch> unlucky = {once_then(10, 10), once_then(100, 8)};
  EXPECT_EQ(race(unlucky).winner, 1U);
}

}  // namespace
}  // namespace sateen::detail
