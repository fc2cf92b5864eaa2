// Run-time compilation with NVRTC. It needs no GPU and no CUDA header.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sateen::detail::cuda {

struct Compiled {
  std::string cubin;
  /// With the assembler's report of registers and spills.
  std::string log;
};

struct CompilerInfo {
  /// 13000 for NVRTC 13.0.
  int version = 0;
  std::string path;
  /// Those that it compiles for, such as 90.
  std::vector<int> architectures = {};
};

/// Opens NVRTC on first use: the first that is found of those that serve the machine's cards best.
/// Throws DeviceError, with the remedy, if there is none.
const CompilerInfo& compiler();

/// Throws DeviceError, with the remedy, if the driver cannot load what this NVRTC compiles.
void check_compatible(const CompilerInfo& compiler, int driver_version);

/// The same if it does not know the card.
void check_knows(const CompilerInfo& compiler, int architecture);

/// How well it serves cards of these architectures: 0 if it knows none, and 1 at best.
double fitness(const CompilerInfo& compiler, std::span<const int> architectures);

std::vector<std::string> compiler_options(int architecture);

/// `source` may include the files of kernels/, as "cuda/kernels/common/base.cuh".
Compiled compile(const std::string& source, int architecture);

/// The files of kernels/, embedded at build time.
struct KernelFile {
  const char* name;
  const char* text;
};
const std::vector<KernelFile>& kernel_files();

}  // namespace sateen::detail::cuda
