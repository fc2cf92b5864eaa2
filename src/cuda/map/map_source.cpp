#include "cuda/map/map_source.h"

#include <algorithm>
#include <utility>

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

constexpr std::size_t kMostArgumentBytes = 4096;

GeneratedMap kernel_of(std::span<const MapCode> parts) {
  MapList list;
  Launch launch = parts[0].launch;
  launch.grid[0] = 0;
  for (const MapCode& part : parts) {
    list.add(part, {.count = part.launch.grid[0]});
    launch.grid[0] += part.launch.grid[0];
  }
  return {{"sateen_map",
           concat(list.definition(), "extern \"C\" __global__ void __launch_bounds__(",
                  parts[0].most_threads,
                  ")\nsateen_map(const __grid_constant__ MapList maps) { run_maps(maps); }\n")},
          list.arguments(),
          launch,
          parts[0].width};
}

}  // namespace

void MapList::add(const MapCode& code, kernels::MapPart part) {
  const int i = count_++;
  configs_ += concat("struct Config", i, " {\n", code.config, "};\n\n");
  members_ += concat("  Config", i, "::Arguments map", i, ";\n  MapPart part", i, ";\n");
  visits_ += concat("    visit(MapKernel<Config", i, ">(), map", i, ", part", i, ");\n");
  std::ranges::copy(code.arguments, std::back_inserter(arguments_));
  std::ranges::copy(std::as_bytes(std::span(&part, 1)), std::back_inserter(arguments_));
}

std::string MapList::definition() const {
  return concat(
      "#include \"cuda/kernels/map/map_kernel.cuh\"\nusing namespace sateen::kernels;\n\n",
      configs_, "struct MapList {\n", members_,
      "  SATEEN_INLINE void for_each(auto visit) const {\n", visits_,
      "  }\n};\nstatic_assert(sizeof(MapList) == ", arguments_.size(), ");\n\n");
}

std::vector<GeneratedMap> generate_maps(const Gpu& gpu, std::span<const Map> maps) {
  std::vector<GeneratedMap> kernels;
  std::vector<MapCode> parts;
  std::size_t bytes = 0;
  for (const Map& map : maps) {
    MapCode code = map_code(gpu, map);
    const std::size_t own = code.arguments.size() + sizeof(kernels::MapPart);
    if (!parts.empty() && bytes + own > kMostArgumentBytes) {
      kernels.push_back(kernel_of(std::exchange(parts, {})));
      bytes = 0;
    }
    parts.push_back(std::move(code));
    bytes += own;
  }
  kernels.push_back(kernel_of(parts));
  return kernels;
}

}  // namespace sateen::detail::cuda
