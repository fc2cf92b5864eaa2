// The kernels that hold maps.
#pragma once

#include <span>
#include <vector>

#include "cuda/kernels/map/map_part.h"
#include "cuda/map/map_code.h"

namespace sateen::detail::cuda {

/// Maps as one argument of a kernel: a generated struct of the same name.
class MapList {
 public:
  void add(const MapCode& code, kernels::MapPart part);

  /// The source that must precede any use of the struct.
  [[nodiscard]] std::string definition() const;
  [[nodiscard]] const std::vector<std::byte>& arguments() const { return arguments_; }

 private:
  int count_ = 0;
  std::string configs_;
  std::string members_;
  std::string visits_;
  std::vector<std::byte> arguments_;
};

struct GeneratedMap {
  Source source;
  std::vector<std::byte> arguments;
  Launch launch;
  /// The neighbours that a thread of the first map takes.
  int width = 1;
};

/// Each map has its own blocks of one kernel, or of more if the arguments would not fit in one.
std::vector<GeneratedMap> generate_maps(const Gpu& gpu, std::span<const Map> maps);

}  // namespace sateen::detail::cuda
