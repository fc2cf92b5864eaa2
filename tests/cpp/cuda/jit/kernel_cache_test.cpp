#include "cuda/jit/kernel_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <future>
#include <random>

#include "core/files.h"
#include "cuda/product/relayout.h"
#include "support/needs_nvrtc.h"

namespace sateen::test {
namespace {

namespace fs = std::filesystem;
using namespace detail::cuda;

class KernelCache : public NeedsNvrtc {
 protected:
  KernelCache() { setenv("SATEEN_CACHE_DIR", folder.c_str(), 1); }
  ~KernelCache() override {
    unsetenv("SATEEN_CACHE_DIR");
    fs::remove_all(folder);
  }

  static std::string cubin(int architecture = 80) {
    return cubin_for(relayout_source(DType::float16, false).text, architecture);
  }
  [[nodiscard]] std::vector<fs::path> files() const {
    return {fs::directory_iterator(folder / "kernels"), {}};
  }

  fs::path folder = fs::path(testing::TempDir()) / ("sateen-cache-" + std::to_string(getpid()));
};

TEST_F(KernelCache, CompilesOnceForEachArchitecture) {
  const auto before = kernel_counts();
  const std::string first = cubin();
  EXPECT_EQ(cubin(), first);
  EXPECT_NE(cubin(90), first);
  EXPECT_EQ(kernel_counts().compiled - before.compiled, 2);
  EXPECT_EQ(kernel_counts().read_from_disk - before.read_from_disk, 1);
  EXPECT_EQ(system_info().cached_kernels, 2);
}

TEST_F(KernelCache, ReplacesADamagedEntry) {
  const std::string expected = cubin();
  const fs::path path = files().at(0);
  const std::string whole = detail::read_file(path).value_or("");
  std::vector<std::string> mutants = {"", whole.substr(0, 100), whole + '\0'};
  std::mt19937 random(1);
  // Ever nearer to the end, which is the checksum.
  for (std::size_t tail = whole.size(); tail > 0; tail /= 3) {
    char& byte = mutants.emplace_back(whole).at(whole.size() - 1 - random() % tail);
    byte = static_cast<char>(byte ^ (1 << random() % 8));
  }
  for (const std::string& damaged : mutants) {
    std::ofstream(path, std::ios::binary) << damaged;
    EXPECT_EQ(cubin(), expected);
    EXPECT_EQ(detail::read_file(path), whole);
  }
}

TEST_F(KernelCache, EightWritersLeaveOneWholeEntry) {
  std::vector<std::future<std::string>> writers(8);
  for (auto& writer : writers) writer = std::async(std::launch::async, [] { return cubin(); });
  for (auto& writer : writers) EXPECT_EQ(writer.get(), cubin());
  EXPECT_EQ(files().size(), 1);
}

TEST_F(KernelCache, AWriteThatIsCutShortLosesNothing) {
  const std::string kept = cubin();
  // At the byte that takes a file past its limit, the write fails or the system kills the process.
  const auto compile_with_little_room = [](void (*action)(int)) {
    const rlimit no_core{0, 0};
    const rlimit little_room{1000, 1000};
    setrlimit(RLIMIT_CORE, &no_core);
    setrlimit(RLIMIT_FSIZE, &little_room);
    std::signal(SIGXFSZ, action);
    _exit(cubin(90).starts_with("\177ELF") ? 0 : 1);
  };
  EXPECT_EXIT(compile_with_little_room(SIG_IGN), testing::ExitedWithCode(0), "");
  EXPECT_EQ(files().size(), 1);
  EXPECT_EXIT(compile_with_little_room(SIG_DFL), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(files().size(), 2);
  EXPECT_EQ(system_info().cached_kernels, 1);

  const auto before = kernel_counts();
  EXPECT_EQ(cubin(), kept);
  EXPECT_THAT(cubin(90), testing::StartsWith("\177ELF"));
  EXPECT_EQ(kernel_counts().compiled - before.compiled, 1);
}

TEST_F(KernelCache, WorksWhereItCannotWrite) {
  std::ofstream(folder) << "a file in the folder's place";
  EXPECT_THAT(cubin(), testing::StartsWith("\177ELF"));
}

TEST(Compiler, AnUnknownCardIsNamedWithTheRemedy) {
  const CompilerInfo compiler{12040, "libnvrtc.so.12", {70, 80, 90}};
  const auto says = [](const char* text) {
    return testing::ThrowsMessage<DeviceError>(testing::HasSubstr(text));
  };
  EXPECT_NO_THROW(check_knows(compiler, 80));
  EXPECT_THAT([&] { check_knows(compiler, 120); }, says("for sm_120; install a newer one"));
  EXPECT_THAT([&] { check_knows(compiler, 61); }, says("for sm_61; install an older one"));
}

TEST(Compiler, OneThatKnowsTheCardsAndTheirInstructionsIsPreferred) {
  const CompilerInfo oldest{12010, "", {70, 90}};
  const CompilerInfo newest{13000, "", {90, 120}};
  EXPECT_GT(fitness(oldest, std::array{70}), fitness(newest, std::array{70}));
  EXPECT_GT(fitness(newest, std::array{90}), fitness(oldest, std::array{90}));
  EXPECT_GT(fitness(oldest, std::array{90}), fitness(oldest, std::array{120}));
}

TEST(Compiler, TooNewForTheDriverNamesBothAndTheRemedy) {
  EXPECT_NO_THROW(check_compatible({13050, "libnvrtc.so.13"}, 13000));
  EXPECT_THAT(
      [] {
        check_compatible({13000, "libnvrtc.so.13"}, 12040);
      },
      testing::ThrowsMessage<DeviceError>(
          testing::ContainsRegex("NVRTC 13.0 .* too new .* CUDA 12.4; update the driver")));
}

}  // namespace
}  // namespace sateen::test
