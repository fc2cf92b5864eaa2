// Compiles a model's maps with NVRTC, which needs no GPU.
#include <set>

#include "cuda/map/map_source.h"
#include "graph/model/specialize.h"
#include "graph/passes/passes.h"
#include "support/compiles_cleanly.h"
#include "support/models.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

namespace graph = detail::graph;

using MapCompile = CompilesCleanly;

/// No address is read.
struct NoResidents final : graph::Residents {
  [[nodiscard]] bool folds() const override { return false; }
  std::shared_ptr<const graph::Resident> get(const graph::Graph&, graph::Id, Form) override {
    return nullptr;
  }
};

std::set<std::string> map_sources(const detail::cuda::Gpu& gpu, DType dtype, std::int64_t batch) {
  std::string text(kSmallModel);
  text.replace(text.find("float32"), 7, to_string(dtype));
  graph::Weights weights;
  for (const auto& [name, shape] : {std::pair{"filter", Dims{8, 8, 3, 3}},
                                    {"table", {10, 16}},
                                    {"pruned", {32, 16}},
                                    {"cache", {10, 32}}}) {
    weights[name] = std::make_shared<graph::StoredWeight>(
        name, dtype, shape, graph::StoredWeight::InFile{}, detail::Checksum{});
  }
  const graph::Signature signature = {{{batch, 8, 6, 6}}, {{batch, 3}}};
  NoResidents residents;
  const graph::Graph model =
      graph::optimize(specialize(graph::Description::parse(text), weights, signature), false);
  std::set<std::string> sources;
  for (const graph::Step& step : make_schedule(model, kGpu, residents).steps) {
    if (const auto* map = std::get_if<detail::Map>(&step.work))
      sources.insert(generate_map(gpu, *map).source.text);
  }
  return sources;
}

TEST_F(MapCompile, EveryMapOfAModel) {
  for (const std::string& text : map_sources(kHopper, DType::bfloat16, 2))
    expect_clean({"", text}, 90);
}

TEST(MapSource, HoldsNoSize) {
  EXPECT_EQ(map_sources(kHopper, DType::float16, 3), map_sources(kHopper, DType::float16, 5));
}

}  // namespace
}  // namespace sateen::test
