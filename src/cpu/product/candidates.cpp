#include "cpu/product/candidates.h"

#include <memory>
#include <vector>

#include "core/support.h"
#include "cpu/conv/plans.h"
#include "cpu/epilogue/reductions.h"
#include "cpu/product/blocking.h"
#include "cpu/product/contraction.h"
#include "cpu/product/cost.h"
#include "cpu/quant/candidates.h"
#include "cpu/simd/kernels.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

class ProductPlan final : public PlanFor<Product> {
 public:
  ProductPlan(const Kernels& kernels, const Blocking& blocking, const Product& problem)
      : contraction_{kernels, blocking, EpilogueLayout(problem.program)}, shape_(problem) {}

  void run_on(const Product& problem, const Context& /*context*/) const override {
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
  Product shape_;
};

}  // namespace

std::vector<Candidate> candidates_for(const Kernels& target, const Product& problem) {
  if (problem.conv) return conv_candidates(target, problem);
  if (problem.quantized) return quantized_candidates(target, problem);
  std::vector<Candidate> result;
  for (const Blocking& blocking : blockings(target, problem)) {
    const Product shape = blocking.transposed ? transpose(problem) : problem;
    result.push_back({blocking.config(), cycles(target, shape, blocking) / kCyclesPerMicrosecond,
                      std::make_shared<ProductPlan>(target, blocking, shape), blocking.long_shot});
  }
  return result;
}

}  // namespace sateen::detail::cpu
