// Process-wide settings, and what the library finds on this machine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sateen/error.h"

namespace sateen {

/// Sets the threads of CPU calls; 0 restores the default, which follows OpenMP.
SATEEN_API void set_num_threads(int threads);
SATEEN_API int num_threads();

/// `tf32` lets a GPU with tensor cores round float32 inputs to 11 significant bits. CPUs ignore it.
enum class Float32Precision : std::uint8_t { ieee, tf32 };
SATEEN_API void set_float32_precision(Float32Precision precision);
SATEEN_API Float32Precision float32_precision();

/// Adds a folder in which to look for libnvrtc, ahead of the system's. The environment variable
/// SATEEN_NVRTC, the path of the library itself, overrides every search.
SATEEN_API void add_nvrtc_directory(const std::string& directory);

struct GpuInfo {
  std::string name;
  /// 90 for compute capability 9.0.
  int architecture = 0;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
};

struct SystemInfo {
  std::string version;
  /// The SIMD target of the CPU kernels, such as "AVX2".
  std::string instruction_set;
  int threads = 0;
  std::vector<GpuInfo> gpus;
  /// The CUDA version that the driver supports, such as "13.0"; else why there is none.
  std::string driver;
  /// NVRTC's version and path; else why it cannot be used.
  std::string compiler;
  /// Whether there is a GPU, a driver and a compiler that fit each other.
  bool gpu_usable = false;
  std::string cache_directory;
  std::int64_t cached_kernels = 0;
  std::int64_t cache_bytes = 0;
};

/// Never throws for a missing driver or compiler: the fields say what is wrong.
SATEEN_API SystemInfo system_info();

/// Counts for this process.
struct KernelCounts {
  std::int64_t compiled = 0;
  std::int64_t read_from_disk = 0;
};
SATEEN_API KernelCounts kernel_counts();

}  // namespace sateen
