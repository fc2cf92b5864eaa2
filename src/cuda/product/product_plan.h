// Runs a schedule: relayouts if it needs them, its kernel, then the end of each reduction.
#pragma once

#include <optional>

#include "core/backend.h"
#include "cuda/product/reduction.h"
#include "cuda/product/relayout.h"
#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

class ProductPlan final : public PlanFor<Product> {
 public:
  ProductPlan(const Gpu& gpu, Schedule schedule, const Product& problem);

  void compile_for(const Product& problem) const override;
  void run_on(const Product& problem, const Context& context) const override;
  [[nodiscard]] std::vector<std::string> steps() const override;
  [[nodiscard]] std::size_t workspace_bytes() const override;

 private:
  const Kernel& kernel(const Product& problem) const;
  /// Returns the rest of the workspace.
  std::byte* relayout(Product& problem, std::byte* workspace, void* stream) const;

  const Gpu& gpu_;
  Schedule schedule_;
  std::array<std::unique_ptr<const Relayout>, 2> relayouts_;
  std::vector<PartialResults> reductions_;
  LazyKernel kernel_;
};

}  // namespace sateen::detail::cuda
