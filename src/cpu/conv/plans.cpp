#include "cpu/conv/plans.h"

#include <memory>

#include "core/support.h"
#include "cpu/block_worker.h"
#include "cpu/call.h"
#include "cpu/conv/filters.h"
#include "cpu/conv/flat.h"
#include "cpu/cost.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// The dense loop nest, with patches for the rows of a.
struct Patches {
  Blocking blocking;

  [[nodiscard]] std::string config() const { return concat("cpu-patches:", blocking.policy); }
  [[nodiscard]] double cycles(const Kernels& kernels, const Problem& problem) const {
    return cpu::cycles(kernels, flatten(problem), blocking);
  }
  static Matrix packed_filter(const Kernels& kernels, const Problem& problem) {
    return filter_panels(kernels, problem);
  }

  [[nodiscard]] auto call(const Kernels& kernels, const EpilogueLayout& layout,
                          const Problem& problem, const Problem& flat) const {
    return Call(kernels, layout, flat, partition(kernels, flat, blocking, num_threads()),
                [&](const Partition& parts, Epilogue& epilogue, Arena& arena) {
                  return BlockWorker(kernels, flat, parts, !flat.packed, epilogue, arena, &problem);
                });
  }
};

template <class Method>
class ConvPlan final : public Plan {
 public:
  ConvPlan(const Kernels& kernels, const Method& method, const Problem& problem)
      : kernels_(kernels), method_(method), epilogue_(problem.program), shape_(problem) {
    shape_.conv->layouts = nullptr;
  }

  void run(const Problem& problem, const Context& /*context*/) const override {
    Problem flat = flatten(problem);
    if (problem.packed) flat.b = method_.packed_filter(kernels_, problem);
    method_.call(kernels_, epilogue_, problem, flat).run();
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = {
        concat(method_.config(), " on ", kernels_.name,
               shape_.packed ? "" : ", laying out the weight a block at a time")};
    if (Reductions::any(shape_.program)) steps.emplace_back("combine the partial reductions");
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return method_.call(kernels_, epilogue_, shape_, flatten(shape_)).workspace_bytes();
  }

 private:
  const Kernels& kernels_;
  Method method_;
  EpilogueLayout epilogue_;
  /// Only for its sizes, types and strides: the arrays may be gone.
  Problem shape_;
};

}  // namespace

std::vector<Candidate> conv_candidates(const Kernels& kernels, const Problem& problem) {
  std::vector<Candidate> result;
  const auto add = [&]<class Method>(const Method& method) {
    result.push_back({method.config(), method.cycles(kernels, problem) / kCyclesPerMicrosecond,
                      std::make_shared<ConvPlan<Method>>(kernels, method, problem)});
  };
  for (const Blocking& blocking : l2_blockings(kernels, problem)) add(Patches{blocking});
  return result;
}

}  // namespace sateen::detail::cpu
