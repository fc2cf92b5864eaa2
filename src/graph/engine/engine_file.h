// The engine file. docs/engine-file.md specifies it.
#pragma once

#include <filesystem>

#include "graph/model/description.h"
#include "graph/stored_weight.h"

namespace sateen::detail::graph {

void write_engine(const std::filesystem::path& path, const Description& model,
                  const Weights& weights);

/// Dense weights stay in the file, and are checked when they are read. Throws std::system_error, or
/// ValueError with the cause alone.
std::pair<Description, Weights> read_engine(const std::filesystem::path& path);

}  // namespace sateen::detail::graph
