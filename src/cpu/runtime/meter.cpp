#include "cpu/runtime/meter.h"

#include <chrono>
#include <cstring>
#include <fstream>

#include "core/support.h"
#include "cpu/backend.h"
#include "cpu/runtime/memory.h"

namespace sateen::detail::cpu {
namespace {

class CpuMeter final : public Meter {
 public:
  std::byte* allocate(std::size_t bytes) override {
    return static_cast<std::byte*>(blocks_.emplace_back(cpu::allocate(bytes)).get());
  }

  // Each thread keeps a workspace of its own.
  void reserve_workspace(std::size_t /*bytes*/) override {}
  [[nodiscard]] std::size_t cache_bytes() const override { return 0; }

  void fill(std::byte* data, std::uint8_t value, std::size_t bytes) override {
    std::memset(data, value, bytes);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void read(std::byte* host, const std::byte* from, std::size_t bytes) override {
    std::memcpy(host, from, bytes);
  }
  void run(const Plan& plan, const Problem& problem) override { plan.run(problem, {}); }

  Stopwatch stopwatch(const Plan& plan, std::span<const Problem> calls) override {
    return [&plan, calls] {
      using Clock = std::chrono::steady_clock;
      // A packed filter keeps few layouts, so the other candidates may have displaced this one's.
      const auto* product = std::get_if<Product>(calls.data());
      if (product != nullptr && product->conv && product->packed) plan.run(calls.front(), {});
      const auto start = Clock::now();
      for (const Problem& call : calls) plan.run(call, {});
      const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
      return elapsed.count() / static_cast<double>(calls.size());
    };
  }

 private:
  std::vector<std::shared_ptr<void>> blocks_;
};

std::string model() {
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    // Arm's kernels give a part number instead of a name.
    if (!line.starts_with("model name") && !line.starts_with("CPU part")) continue;
    const std::size_t first = line.find_first_not_of(": ", line.find(':'));
    if (first != std::string::npos) return line.substr(first);
  }
  return "unknown model";
}

}  // namespace

std::unique_ptr<Meter> open_meter() { return std::make_unique<CpuMeter>(); }

std::string processor_name() {
  static const std::string name = model();
  return concat(name, " (", instruction_set(), ")");
}

}  // namespace sateen::detail::cpu
