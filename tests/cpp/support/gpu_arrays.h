// Arrays that exist on both devices, and the comparison of every GPU candidate with the CPU.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <future>
#include <random>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/library.h"
#include "cuda/runtime/memory.h"
#include "sateen/sateen.h"

namespace sateen::test {

inline void copy_between_devices(void* to, const void* from, std::size_t bytes) {
  int (*function)(void*, const void*, std::size_t) = nullptr;
  detail::cuda::Symbols{dlopen("libcuda.so.1", RTLD_NOW), "libcuda", ""}(function, "cuMemcpy");
  detail::cuda::check(function(to, from, bytes), "copying");
}

/// A dense array of the values -1, 0, 1 and 2, its axes in any order.
class Mirrored {
 public:
  Mirrored(DType dtype, const Dims& shape, const Dims& strides = {})
      : view_(static_cast<void*>(nullptr), dtype, shape), host_(shape.product() * size_of(dtype)) {
    if (!strides.empty()) view_.strides = strides;
    static std::mt19937 random(1);
    constexpr std::array<std::uint32_t, 4> kFloats = {0xbf800000, 0, 0x3f800000, 0x40000000};
    constexpr std::array<std::uint32_t, 4> kHalves = {0xbc00, 0, 0x3c00, 0x4000};
    for (std::size_t at = 0; at < host_.size(); at += size_of(dtype)) {
      const std::uint32_t value = (dtype == DType::float16 ? kHalves : kFloats)[random() % 4];
      const std::uint32_t bits = dtype == DType::bfloat16 ? value >> 16 : value;
      std::memcpy(&host_[at], &bits, size_of(dtype));
    }
    device_ = detail::cuda::allocate_lasting(0, host_.size(), {});
    copy(device_.get(), host_.data());
  }

  [[nodiscard]] TensorView on(Device device) const {
    TensorView view = view_;
    view.device = device;
    view.data = device == Device::cpu() ? host_.data() : device_.get();
    return view;
  }

  void read_from_gpu() const { copy(host_.data(), device_.get()); }

  void fill_gpu_with_nan() const {
    copy(device_.get(), std::vector<char>(host_.size(), -1).data());
  }

  /// The first element in which the devices differ, or -1. The sign of a zero does not count.
  [[nodiscard]] std::int64_t first_difference() const {
    std::vector<char> got(host_.size());
    copy(got.data(), device_.get());
    const int size = size_of(view_.dtype);
    for (std::size_t at = 0; at < got.size(); at += size) {
      std::uint32_t a = 0;
      std::uint32_t b = 0;
      std::memcpy(&a, &got[at], size);
      std::memcpy(&b, &host_[at], size);
      if (a != b && (a | b) != 1U << (8 * size - 1)) return static_cast<std::int64_t>(at / size);
    }
    return -1;
  }

 private:
  void copy(void* to, const void* from) const { copy_between_devices(to, from, host_.size()); }

  TensorView view_;
  mutable std::vector<char> host_;
  std::shared_ptr<void> device_;
};

class NeedsGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const SystemInfo info = system_info(); info.gpus.empty()) {
      ASSERT_FALSE(sanitized()) << "there is nothing to sanitize: " << info.driver;
      GTEST_SKIP() << info.driver;
    }
    context_.emplace(0);
  }

  static void check_candidates(const std::vector<const Mirrored*>& outputs,
                               const std::function<void(Device, Outputs, const std::string&)>& run,
                               const std::function<Explanation(Device, Outputs)>& explain) {
    const auto on = [&outputs](Device device) {
      std::vector<TensorView> views(outputs.size());
      for (std::size_t i = 0; i < outputs.size(); ++i) views[i] = outputs[i]->on(device);
      return views;
    };
    const Device gpu = Device::cuda();
    run(Device::cpu(), on(Device::cpu()), "");
    const std::vector<std::string> configs = selected(explain(gpu, on(gpu)).candidates);
    if (configs.empty()) GTEST_SKIP() << "no candidate is selected";

    // A first pass from several threads compiles the kernels side by side. A sanitizer is too slow
    // for that, and finds them in the cache.
    std::atomic<std::size_t> next = 0;
    std::vector<std::future<void>> threads(sanitized() ? 0 : 8);
    for (auto& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        for (std::size_t i = next++; i < configs.size(); i = next++) run(gpu, on(gpu), configs[i]);
      });
    }
    for (auto& thread : threads) thread.get();

    for (const std::string& config : configs) {
      for (const Mirrored* output : outputs) output->fill_gpu_with_nan();
      run(gpu, on(gpu), config);
      for (const Mirrored* output : outputs) EXPECT_EQ(output->first_difference(), -1) << config;
    }
  }

  static bool sanitized() { return !setting("SATEEN_TEST_SANITIZED").empty(); }

  /// The candidates that scripts/sanitize leaves to this process. A shard is given as "3/8".
  static std::vector<std::string> selected(std::vector<std::string> configs) {
    const std::string prefix = setting("SATEEN_TEST_CONFIGS");
    std::erase_if(configs, [&](const std::string& config) { return !config.starts_with(prefix); });
    const std::string shard = setting("SATEEN_TEST_SHARD");
    if (shard.empty()) return configs;

    const std::size_t shards = std::max(std::stoul(shard.substr(shard.find('/') + 1)), 1UL);
    std::vector<std::string> share;
    for (std::size_t i = std::stoul(shard); i < configs.size(); i += shards) {
      share.push_back(configs[i]);
    }
    return share;
  }

 private:
  static std::string setting(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return value != nullptr ? value : "";
  }

  std::optional<detail::cuda::ContextScope> context_;
};

}  // namespace sateen::test
