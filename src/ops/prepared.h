// A call in two steps. Preparing it checks, lowers, folds and plans; running it only starts work.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/backend.h"
#include "ops/call.h"

namespace sateen::detail {

/// It holds no array, so the packed and sparse weights must outlive it. Threads may share it.
class Prepared {
 public:
  /// `config` must suit the first part, and is used for each other part that it suits.
  Prepared(Draft draft, const std::string& config);

  /// Of the arrays that it was prepared for, numbered as in Draft.
  [[nodiscard]] std::span<void* const> addresses() const { return draft_.addresses; }

  /// Does what the first run would otherwise do slowly. It touches no array.
  void compile() const;
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// As Plan::with_prologue, so it runs only on the arrays that it was prepared for.
  [[nodiscard]] std::optional<Prepared> with_prologue(std::span<const Map> maps) const;

  /// Runs on the arrays that it was prepared for.
  void run(const Context& context) const;

  /// Runs on other arrays with the same shapes, strides and types, which must overlap no more than
  /// the call allows. Plans depend on alignment, so each address must equal the prepared one modulo
  /// 16, or it throws ValueError. The entries of packed and sparse weights are ignored.
  void run(std::span<void* const> pointers, const Context& context) const;

 private:
  Draft draft_;
  std::vector<std::shared_ptr<const Plan>> plans_;
};

/// A single operation: both steps at once.
inline void run(Draft draft, const Options& options) {
  Prepared(std::move(draft), options.config).run(options.context);
}

Explanation explain(const Draft& draft, const Options& options);

}  // namespace sateen::detail
