// An engine's constants and state on its device.
#pragma once

#include "core/executor.h"
#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

/// A constant is made once, whichever schedules and engines use it, and lasts as long as any of
/// them does.
class DeviceResidents final : public Residents {
 public:
  explicit DeviceResidents(Executor& executor) : executor_(executor) {}

  [[nodiscard]] bool folds() const override { return true; }
  /// It is complete on return.
  std::shared_ptr<const Resident> get(const Graph& graph, Id id, Form form) override;

  /// Drops the states whose first values are no longer among the weights, and all dead entries.
  void keep_only(const Weights& weights);
  [[nodiscard]] std::size_t bytes() const;

  /// For uploading and packing.
  void* stream = nullptr;

 private:
  Resident upload(const Array& array);
  Resident make(const Graph& graph, Id id, Form form);
  std::shared_ptr<const Resident> shared(const Graph& graph, Id id, Form form);

  Executor& executor_;
  std::map<std::pair<Fingerprint, Form>, std::weak_ptr<const Resident>> constants_;
  std::map<std::shared_ptr<const StoredWeight>, std::shared_ptr<const Resident>> states_;
};

}  // namespace sateen::detail::graph
