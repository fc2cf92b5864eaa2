// Runs a convolution: the copies of x and of the filter that its kernel needs, then that kernel.
#pragma once

#include "cuda/conv/arrangement.h"
#include "cuda/product/product_plan.h"

namespace sateen::detail::cuda {

class ConvPlan final : public PlanFor<Product> {
 public:
  /// `schedule` is for `arranged`, the arrangement's result.
  ConvPlan(const Gpu& gpu, std::shared_ptr<const Arrangement> arrangement, Schedule schedule,
           const Product& arranged);

  void compile_for(const Product& problem) const override;
  void run_on(const Product& problem, const Context& context) const override;
  [[nodiscard]] std::vector<std::string> steps() const override;
  [[nodiscard]] std::size_t workspace_bytes() const override;

 private:
  const Gpu& gpu_;
  std::shared_ptr<const Arrangement> arrangement_;
  /// Set if each call copies the filter, since it is not packed.
  bool copies_filter_;
  ProductPlan product_;
};

}  // namespace sateen::detail::cuda
