#include "cpu/backend.h"

#include <memory>
#include <vector>

#include "core/support.h"
#include "cpu/conv/filters.h"
#include "cpu/conv/plans.h"
#include "cpu/epilogue/reductions.h"
#include "cpu/product/blocking.h"
#include "cpu/product/contraction.h"
#include "cpu/product/cost.h"
#include "cpu/product/weights.h"
#include "cpu/simd/kernels.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

class CpuPlan final : public Plan {
 public:
  CpuPlan(const Kernels& kernels, const Blocking& blocking, const Problem& problem)
      : contraction_{kernels, blocking, EpilogueLayout(problem.program)}, shape_(problem) {}

  void run(const Problem& problem, const Context& /*context*/) const override {
    if (contraction_.blocking.transposed)
      return contraction_.run(transpose(problem), num_threads());
    contraction_.run(problem, num_threads());
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    const Blocking& blocking = contraction_.blocking;
    const Kernels& kernels = contraction_.kernels;
    const char* copied = blocking.transposed ? ", laying out the rows a block at a time"
                                             : ", laying out the weight a block at a time";
    std::vector<std::string> steps = {concat(blocking.config(), " on ", kernels.name,
                                             blocking.copies_b(kernels, shape_) ? copied : "")};
    if (Reductions::any(shape_.program)) steps.emplace_back("combine the partial reductions");
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return contraction_.workspace_bytes(shape_, num_threads());
  }

 private:
  Contraction contraction_;
  /// As the blocking sees it, and only for its sizes, types and strides: the arrays may be gone.
  Problem shape_;
};

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem) const override {
    const Kernels& target = kernels();
    if (problem.conv) return conv_candidates(target, problem);
    std::vector<Candidate> result;
    for (const Blocking& blocking : blockings(target, problem)) {
      const Problem shape = blocking.transposed ? transpose(problem) : problem;
      result.push_back({blocking.config(), cycles(target, shape, blocking) / kCyclesPerMicrosecond,
                        std::make_shared<CpuPlan>(target, blocking, shape), blocking.long_shot});
    }
    return result;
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
