// For a sparse product whose epilogue the sparse tensor cores' layout cannot serve: chunks, which
// would need different gathers; a sparse result from a sparse weight, whose sums are transposed; or
// sparse rows that do not fold. The plain product goes to the workspace in float32, so it is still
// rounded once, and a second launch applies the epilogue.
#pragma once

#include "core/backend.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

/// Each pass of a problem, with the workspace at `sums`.
Problem first_pass(const Problem& problem, std::byte* sums);
Problem second_pass(const Problem& problem, std::byte* sums);

class TwoPassPlan final : public Plan {
 public:
  TwoPassPlan(const Gpu& gpu, const Problem& problem, std::shared_ptr<const Plan> first,
              std::shared_ptr<const Plan> second);

  void prepare(const Problem& problem) const override;
  void run(const Problem& problem, const Context& context) const override;
  [[nodiscard]] std::vector<std::string> steps() const override;
  [[nodiscard]] std::size_t workspace_bytes() const override;

 private:
  const Gpu& gpu_;
  std::size_t sum_bytes_;
  std::shared_ptr<const Plan> first_;
  std::shared_ptr<const Plan> second_;
};

}  // namespace sateen::detail::cuda
