// Compiled kernels on disk: <cache>/kernels/<key>.cubin, the cubin followed by its checksum.
#pragma once

#include <string>

#include "sateen/runtime.h"

namespace sateen::detail::cuda {

/// From the cache, or compiled and stored. A damaged entry is replaced; a cache that cannot be
/// written only costs the next process a compilation.
std::string cubin_for(const std::string& source, int architecture);

void describe_cache(SystemInfo& info);

}  // namespace sateen::detail::cuda
