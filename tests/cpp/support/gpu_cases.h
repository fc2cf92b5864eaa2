// Runs cases on every GPU candidate. Each array is an allocation of its exact size, so that
// compute-sanitizer sees a stray access.
#pragma once

#include "ops/prepared.h"
#include "support/cases.h"
#include "support/gpu_arrays.h"

namespace sateen::test {

/// Most of the time goes to compiling, so the cases are dealt out among tests that run side by
/// side.
class GpuCases : public NeedsGpu, public testing::WithParamInterface<int> {
 public:
  static auto shares() { return testing::Range(0, kShares); }

 protected:
  /// `specs_of(dtype)` lists some specs. The two 16-bit types share their code, and take turns.
  static void check_listed(auto specs_of, auto make) {
    const std::size_t count = specs_of(DType::float32).size();
    for (std::size_t i = GetParam(); i < count; i += kShares) {
      for (const DType dtype :
           {i / 2 % 2 == 0 ? DType::bfloat16 : DType::float16, DType::float32}) {
        Random random(i);
        check(random, specs_of(dtype)[i], make);
      }
    }
  }

  /// `random_spec(random)` draws one.
  static void check_drawn(auto random_spec, int trials, auto make) {
    for (int trial = GetParam(); trial < trials; trial += kShares) {
      Random random(trial);
      check(random, random_spec(random), make);
    }
  }

 private:
  static constexpr int kShares = 8;

  /// Each candidate must agree with the reference, and give the same bits again.
  static void check(Random& random, const auto& spec, auto make) {
    SCOPED_TRACE(describe(spec));
    const Case c = make(random, spec);
    std::vector<std::shared_ptr<void>> copies;
    std::vector<TensorView> views;
    for (const Array& array : c.arrays) {
      const std::vector<std::byte> memory = array.memory();
      copies.push_back(detail::cuda::allocate_lasting(0, memory.size(), {}));
      copy_between_devices(copies.back().get(), memory.data(), memory.size());
      views.push_back(array.view_in(copies.back().get(), Device::cuda()));
    }

    const std::vector<std::byte> before = c.arrays[c.output].memory();
    const auto run = [&](const std::string& config) {
      std::vector<std::byte> after(before.size());
      copy_between_devices(copies[c.output].get(), before.data(), before.size());
      detail::Prepared(c.draft(views), config).run({});
      copy_between_devices(after.data(), copies[c.output].get(), after.size());
      return after;
    };
    for (const std::string& config : selected(detail::explain(c.draft(views), {}).candidates)) {
      const std::vector<std::byte> first = run(config);
      c.arrays[c.output].restore(first);
      EXPECT_TRUE(c.agrees()) << config;
      EXPECT_TRUE(sanitized() || run(config) == first) << config << " gave other bits";
    }
  }
};

}  // namespace sateen::test
