// Compiles a model's maps with NVRTC, which needs no GPU.
#include <set>

#include "cuda/map/map_source.h"
#include "support/compiles_cleanly.h"
#include "support/decoding_step.h"
#include "support/models.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

namespace graph = detail::graph;

using MapCompile = CompilesCleanly;

std::set<std::string> map_sources(const detail::cuda::Gpu& gpu, DType dtype, std::int64_t batch) {
  std::string text(kSmallModel);
  text.replace(text.find("float32"), 7, to_string(dtype));
  const graph::Schedule schedule = pretended_schedule(
      text, dtype,
      {{"filter", {8, 8, 3, 3}}, {"table", {10, 16}}, {"pruned", {32, 16}}, {"cache", {10, 32}}},
      {{{batch, 8, 6, 6}}, {{batch, 3}}});
  std::set<std::string> sources;
  for (const graph::Step& step : schedule.steps) {
    if (const auto* map = std::get_if<detail::Map>(&step.work))
      sources.insert(generate_maps(gpu, {map, 1}).front().source.text);
  }
  return sources;
}

TEST_F(MapCompile, EveryMapOfAModel) {
  for (const std::string& text : map_sources(kHopper, DType::bfloat16, 2))
    expect_clean({"", text}, 90);
}

TEST_F(MapCompile, MapsThatShareALaunch) {
  std::vector<detail::Map> maps = decoding_maps();
  unsigned blocks = 0;
  for (const detail::Map& map : maps)
    blocks += generate_maps(kHopper, {&map, 1}).front().launch.grid[0];
  const auto together = generate_maps(kHopper, maps);
  ASSERT_EQ(together.size(), 1U);
  EXPECT_EQ(together[0].launch.grid[0], blocks);
  expect_clean(together[0].source, 90);

  maps.resize(60, maps[1]);
  const auto divided = generate_maps(kHopper, maps);
  EXPECT_GT(divided.size(), 1U);
  for (const auto& kernel : divided) EXPECT_LE(kernel.arguments.size(), 4096U);
}

TEST(MapSource, HoldsNoSize) {
  EXPECT_EQ(map_sources(kHopper, DType::float16, 3), map_sources(kHopper, DType::float16, 5));
}

}  // namespace
}  // namespace sateen::test
