#include "cuda/jit/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/library.h"
#include "sateen/runtime.h"

namespace sateen::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestVersion = 12000;
constexpr std::array kMajorVersions = {13, 12};
constexpr const char* kRemedy =
    "install it with `pip install nvidia-cuda-nvrtc` (for CUDA 12, nvidia-cuda-nvrtc-cu12) or "
    "with a CUDA toolkit, or set SATEEN_NVRTC to the path of libnvrtc.so";

struct Nvrtc {
  CompilerInfo info;
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*);
  int (*destroy)(void**);
  int (*compile)(void*, int, const char* const*);
  int (*log_size)(void*, std::size_t*);
  int (*log)(void*, char*);
  int (*cubin_size)(void*, std::size_t*);
  int (*cubin)(void*, char*);
  const char* (*error_string)(int);
};

struct Directories {
  std::mutex mutex;
  std::vector<fs::path> paths;
};

Directories& added_directories() {
  static Directories directories;
  return directories;
}

std::optional<Nvrtc> try_open(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  const Symbols find{library, path, concat("Sateen needs NVRTC 12.0 or later: ", kRemedy)};
  Nvrtc api{};
  int (*get_version)(int*, int*) = nullptr;
  find(get_version, "nvrtcVersion");
  find(api.create, "nvrtcCreateProgram");
  find(api.destroy, "nvrtcDestroyProgram");
  find(api.compile, "nvrtcCompileProgram");
  find(api.log_size, "nvrtcGetProgramLogSize");
  find(api.log, "nvrtcGetProgramLog");
  find(api.cubin_size, "nvrtcGetCUBINSize");
  find(api.cubin, "nvrtcGetCUBIN");
  find(api.error_string, "nvrtcGetErrorString");

  int major = 0;
  int minor = 0;
  get_version(&major, &minor);
  Dl_info where{};
  dladdr(reinterpret_cast<void*>(get_version), &where);
  api.info = {1000 * major + 10 * minor, where.dli_fname != nullptr ? where.dli_fname : path};
  if (api.info.version < kOldestVersion) {
    throw DeviceError(concat(path, " is NVRTC ", major, ".", minor, "; ", find.remedy));
  }
  int (*count_architectures)(int*) = nullptr;
  int (*list_architectures)(int*) = nullptr;
  find(count_architectures, "nvrtcGetNumSupportedArchs");
  find(list_architectures, "nvrtcGetSupportedArchs");
  int count = 0;
  count_architectures(&count);
  api.info.architectures.resize(count);
  list_architectures(api.info.architectures.data());
  // NVRTC opens its companion by bare name, which fails in a folder that the loader does not
  // search.
  const fs::path builtins =
      fs::path(api.info.path).replace_filename(concat("libnvrtc-builtins.so.", major, ".", minor));
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  return api;
}

/// Paths to try, those of a version that the driver can run first.
std::vector<std::string> search_paths() {
  std::vector<fs::path> directories;
  {
    const std::lock_guard lock(added_directories().mutex);
    directories = added_directories().paths;
  }
  if (const char* root = std::getenv("CONDA_PREFIX")) directories.push_back(fs::path(root) / "lib");
  directories.emplace_back();  // The loader's own search.
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable)) directories.push_back(fs::path(root) / "lib64");
  }
  directories.emplace_back("/usr/local/cuda/lib64");

  auto majors = kMajorVersions;
  try {
    const int newest = driver().version / 1000;
    std::stable_partition(majors.begin(), majors.end(),
                          [newest](int major) { return major <= newest; });
  } catch (const DeviceError&) {  // Without a driver, any version serves for compiling.
  }
  std::vector<std::string> paths;
  for (const int major : majors) {
    for (const fs::path& directory : directories) {
      paths.push_back(directory / concat("libnvrtc.so.", major));
    }
  }
  return paths;
}

Nvrtc open_nvrtc() {
  if (const char* forced = std::getenv("SATEEN_NVRTC"); forced != nullptr && *forced != '\0') {
    if (auto api = try_open(forced)) return *api;
    throw DeviceError(concat("NVRTC cannot be loaded from SATEEN_NVRTC=", forced,
                             "; set it to the path of libnvrtc.so, or unset it"));
  }
  const std::vector<int> cards = gpu_architectures();
  // What the driver cannot load is worse than anything else.
  const auto merit = [&](const Nvrtc& api) {
    const bool loads = cards.empty() || api.info.version / 1000 <= driver().version / 1000;
    return loads ? fitness(api.info, cards) : -1;
  };
  std::optional<Nvrtc> best;
  for (const std::string& path : search_paths()) {
    const std::optional<Nvrtc> api = try_open(path);
    if (api && (!best || merit(*api) > merit(*best))) best = api;
    if (best && merit(*best) == 1) break;
  }
  if (best) return *best;
  throw DeviceError(concat("NVRTC, which compiles the GPU kernels, was not found; ", kRemedy));
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = open_nvrtc();
  return api;
}

}  // namespace

const CompilerInfo& compiler() { return nvrtc().info; }

void check_compatible(const CompilerInfo& compiler, int driver_version) {
  // A driver loads cubins from any minor version of its own major version, and from older ones.
  if (compiler.version / 1000 <= driver_version / 1000) return;
  throw DeviceError(concat("NVRTC ", version_string(compiler.version), " (", compiler.path,
                           ") is too new for the driver, which supports CUDA ",
                           version_string(driver_version), "; update the driver, or install NVRTC ",
                           driver_version / 1000, ".x and set SATEEN_NVRTC to its libnvrtc.so"));
}

void check_knows(const CompilerInfo& compiler, int architecture) {
  const std::vector<int>& known = compiler.architectures;
  if (std::ranges::count(known, architecture) > 0) return;
  const bool too_old = !known.empty() && architecture < std::ranges::min(known);
  throw DeviceError(
      concat("NVRTC ", version_string(compiler.version), " (", compiler.path,
             ") cannot compile for sm_", architecture, "; install ",
             too_old ? "an older one with `pip install nvidia-cuda-nvrtc-cu12`"
                     : "a newer one with `pip install --upgrade nvidia-cuda-nvrtc` (for CUDA 12, "
                       "nvidia-cuda-nvrtc-cu12)",
             ", or set SATEEN_NVRTC to the path of such a libnvrtc.so"));
}

double fitness(const CompilerInfo& compiler, std::span<const int> architectures) {
  if (architectures.empty()) return 1;
  double sum = 0;
  for (const int architecture : architectures) {
    if (std::ranges::count(compiler.architectures, architecture) == 0) continue;
    sum += architecture == 90 && compiler.version < kFirstCompilerForHopper ? 0.5 : 1;
  }
  return sum / static_cast<double>(architectures.size());
}

std::vector<std::string> compiler_options(int architecture) {
  return {concat("--gpu-architecture=sm_", architecture, architecture == 90 ? "a" : ""),
          "--std=c++20", "--device-as-default-execution-space", "--ptxas-options=-v"};
}

Compiled compile(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  check_knows(api.info, architecture);
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelFile& file : kernel_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  void* program = nullptr;
  int status = api.create(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                          texts.data(), names.data());
  if (status != 0) throw DeviceError(concat("NVRTC did not start: ", api.error_string(status)));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, api.destroy);

  const auto options = compiler_options(architecture);
  std::vector<const char*> arguments(options.size());
  std::ranges::transform(options, arguments.begin(), [](auto& option) { return option.c_str(); });
  status = api.compile(program, static_cast<int>(arguments.size()), arguments.data());

  const auto fetch = [program](auto get_size, auto get) {
    std::size_t size = 0;
    std::string bytes(get_size(program, &size) == 0 ? size : 0, '\0');
    if (!bytes.empty()) get(program, bytes.data());
    return bytes;
  };
  Compiled compiled{{}, fetch(api.log_size, api.log)};
  std::erase(compiled.log, '\0');
  if (status != 0) {
    throw DeviceError(concat("NVRTC ", version_string(api.info.version),
                             " could not compile a kernel for sm_", architecture, ": ",
                             api.error_string(status), "\n", compiled.log));
  }
  compiled.cubin = fetch(api.cubin_size, api.cubin);
  return compiled;
}

}  // namespace sateen::detail::cuda

void sateen::add_nvrtc_directory(const std::string& directory) {
  auto& directories = detail::cuda::added_directories();
  const std::lock_guard lock(directories.mutex);
  directories.paths.emplace_back(directory);
}
