// Runs a schedule: relayouts if it needs them, then its kernel.
#pragma once

#include <atomic>
#include <optional>

#include "core/backend.h"
#include "cuda/relayout.h"
#include "cuda/schedule.h"

namespace sateen::detail::cuda {

class ProductPlan final : public Plan {
 public:
  ProductPlan(const Gpu& gpu, Schedule schedule, const Problem& problem);

  void run(const Problem& problem, const Context& context) const override;
  [[nodiscard]] std::vector<std::string> steps() const override;
  [[nodiscard]] std::size_t workspace_bytes() const override;

 private:
  const Kernel& kernel(const Problem& problem) const;
  void relayout(Problem& problem, std::byte* workspace, void* stream) const;

  const Gpu& gpu_;
  Schedule schedule_;
  std::array<std::unique_ptr<const Relayout>, 2> relayouts_;
  mutable std::atomic<const Kernel*> kernel_ = nullptr;
};

}  // namespace sateen::detail::cuda
