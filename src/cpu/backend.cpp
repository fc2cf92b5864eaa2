#include "cpu/backend.h"

#include "core/two_pass.h"
#include "cpu/attention/candidates.h"
#include "cpu/conv/filters.h"
#include "cpu/product/candidates.h"
#include "cpu/product/weights.h"
#include "cpu/rowwise/candidates.h"
#include "cpu/runtime/memory.h"

namespace sateen::detail::cpu {
namespace {

std::vector<Candidate> candidates_for(const Kernels& /*kernels*/, const Mlp& /*problem*/) {
  throw ValueError("the CPU runs an MLP as two products");
}

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem) const override {
    if (needs_two_passes(problem)) return two_pass_candidates(*this, problem);
    return std::visit([](const auto& kind) { return candidates_for(kernels(), kind); }, problem);
  }

  [[nodiscard]] std::shared_ptr<void> scratch(Device /*device*/, std::size_t bytes,
                                              const Context& /*context*/) const override {
    return allocate(bytes);
  }

  [[nodiscard]] Packed pack(const TensorView& weight, const Context& /*context*/) const override {
    return pack_weight(kernels(), weight);
  }

  void pack_filter(Packed& packed, const TensorView& weight,
                   const Context& /*context*/) const override {
    copy_filter(packed, weight);
  }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

std::string instruction_set() { return kernels().name; }

}  // namespace sateen::detail::cpu
