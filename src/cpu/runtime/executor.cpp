#include "cpu/runtime/executor.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <new>

#include "cpu/map/map_plan.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"

namespace sateen::detail::cpu {
namespace {

class CpuExecutor final : public Executor {
 public:
  [[nodiscard]] Device device() const override { return Device::cpu(); }

  void in_turn(void* stream, const Work& work) override { work(stream); }
  void out_of_turn(void* stream, const Work& work) override { work(stream); }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    // The system may grant more than it has, and then kill the process that touches it.
    static const auto installed =
        static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    if (bytes > installed) throw std::bad_alloc();
    return cpu::allocate(bytes);
  }

  void copy(void* to, Device /*to_device*/, const void* from, Device /*from_device*/,
            std::size_t bytes, void* /*stream*/) override {
    std::memcpy(to, from, bytes);
  }

  void wait(void* /*stream*/) override {}
  std::int32_t* fault() override { return &fault_; }
  std::unique_ptr<MapPlan> plan(std::vector<Map> maps) override {
    return plan_map(std::move(maps.front()));
  }

  Work record(Work work) override {
    return [work = std::move(work)](void* stream) { in_one_region([&] { work(stream); }); };
  }

  double time(const Work& work, void* stream) override {
    std::array<double, 3> times = {};
    in_one_region([&] {
      for (double& each : times) {
        const auto start = std::chrono::steady_clock::now();
        work(stream);
        each = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                   .count();
      }
    });
    std::ranges::sort(times);
    return times[1];
  }

 private:
  std::int32_t fault_ = 0;
};

}  // namespace

std::unique_ptr<Executor> open_executor() { return std::make_unique<CpuExecutor>(); }

}  // namespace sateen::detail::cpu
