// Runs a schedule: relayouts if it needs them, its kernel, then the end of each reduction.
#pragma once

#include <atomic>
#include <optional>

#include "core/backend.h"
#include "cuda/product/reduction.h"
#include "cuda/product/relayout.h"
#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

class ProductPlan final : public Plan {
 public:
  ProductPlan(const Gpu& gpu, Schedule schedule, const Problem& problem);

  void prepare(const Problem& problem) const override;
  void run(const Problem& problem, const Context& context) const override;
  [[nodiscard]] std::vector<std::string> steps() const override;
  [[nodiscard]] std::size_t workspace_bytes() const override;

 private:
  const Kernel& kernel(const Problem& problem) const;
  /// Returns the rest of the workspace.
  std::byte* relayout(Problem& problem, std::byte* workspace, void* stream) const;

  const Gpu& gpu_;
  Schedule schedule_;
  std::array<std::unique_ptr<const Relayout>, 2> relayouts_;
  std::vector<PartialResults> reductions_;
  mutable std::atomic<const Kernel*> kernel_ = nullptr;
};

}  // namespace sateen::detail::cuda
