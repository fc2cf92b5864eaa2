#include "cuda/jit/kernel_cache.h"

#include <atomic>
#include <cstdio>

#include "core/files.h"
#include "core/support.h"
#include "cuda/jit/compiler.h"

namespace sateen::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDigestSize = 32;

std::atomic<std::int64_t> compiled_count;
std::atomic<std::int64_t> read_count;

/// 128-bit FNV-1a in hexadecimal. It guards against accidents; the folder is the user's own.
std::string digest(std::string_view bytes) {
  __extension__ using Wide = unsigned __int128;
  constexpr Wide kPrime = (Wide{1} << 88) | 0x13b;
  Wide hash = (Wide{0x6c62272e07bb0142} << 64) | 0x62b821756295c58d;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * kPrime;
  std::string text(kDigestSize, '0');
  for (char& digit : text) {
    digit = "0123456789abcdef"[static_cast<int>(hash >> 124)];
    hash <<= 4;
  }
  return text;
}

std::string key_of(const std::string& source, int architecture) {
  static const std::string files = [] {
    std::string all;
    for (const KernelFile& file : kernel_files()) all += concat(file.name, '\n', file.text);
    return digest(all);
  }();
  std::string identity = concat(files, ' ', compiler().version);
  for (const std::string& option : compiler_options(architecture)) identity += ' ' + option;
  return digest(identity + '\n' + source);
}

}  // namespace

std::string cubin_for(const std::string& source, int architecture) {
  const std::string key = key_of(source, architecture);
  const fs::path directory = cache_directory();
  const fs::path path = directory / "kernels" / (key + ".cubin");

  // The checksum covers the key, so an entry under another's name is refused too.
  if (const auto entry = directory.empty() ? std::nullopt : read_file(path);
      entry && entry->size() > kDigestSize) {
    std::string cubin = entry->substr(0, entry->size() - kDigestSize);
    if (entry->ends_with(digest(key + cubin))) {
      ++read_count;
      return cubin;
    }
  }

  std::string cubin = compile(source, architecture).cubin;
  ++compiled_count;
  try {
    if (!directory.empty()) replace_file(path, cubin + digest(key + cubin));
  } catch (const std::system_error& error) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      std::fprintf(stderr, "sateen: kernels are not being cached (%s); set SATEEN_CACHE_DIR\n",
                   error.what());
    }
  }
  return cubin;
}

void describe_cache(SystemInfo& info) {
  info.cache_directory = cache_directory();
  if (info.cache_directory.empty()) return;
  std::error_code error;
  for (fs::directory_iterator entry(cache_directory() / "kernels", error), end; entry != end;
       entry.increment(error)) {
    const auto bytes = entry->file_size(error);
    if (error || entry->path().extension() != ".cubin") continue;
    ++info.cached_kernels;
    info.cache_bytes += static_cast<std::int64_t>(bytes);
  }
}

}  // namespace sateen::detail::cuda

sateen::KernelCounts sateen::kernel_counts() {
  return {detail::cuda::compiled_count, detail::cuda::read_count};
}
