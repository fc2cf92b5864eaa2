#include "cpu/rowwise/candidates.h"

#include <algorithm>
#include <memory>

#include "core/support.h"
#include "cpu/product/cost.h"
#include "cpu/rowwise/norm_worker.h"
#include "cpu/rowwise/pool_worker.h"
#include "cpu/runtime/call.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// A task is some whole entries, or some rows of one.
Partition in_rows(const ProblemBase& problem, const Demand& demand) {
  const Batch batch = Batch::sharing(problem, [](int /*axis*/) { return false; });
  const std::int64_t entries = batch.groups();
  // Rows that are long enough to go one by one still reach every thread.
  const std::int64_t height = ceil_div(problem.m, ceil_div(demand.tasks(), entries));
  const Cut rows(problem.m, height, height < kTileRows ? 1 : kTileRows);
  const Cut whole(1, 1, 1);
  Partition parts{demand.threads, batch, rows,
                  whole,          whole, {Cut(entries, entries / demand.tasks(), 1), whole, rows}};
  parts.threads = static_cast<int>(std::min<std::int64_t>(parts.threads, parts.tasks()));
  return parts;
}

/// For a kind whose rows do not depend on each other.
template <class Worker>
class RowwisePlan final : public PlanFor<typename Worker::Kind> {
 public:
  using Kind = typename Worker::Kind;

  RowwisePlan(const Kernels& kernels, const Kind& problem)
      : kernels_(kernels), layout_(problem.program), shape_(problem) {}

  void run_on(const Kind& problem, const Context& /*context*/) const override {
    call(problem).run();
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    return {concat(Worker::kConfig, " on ", kernels_.name)};
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return call(shape_).workspace_bytes();
  }

 private:
  struct Runner {
    void run(std::int64_t task) {
      const Grid<Range> ranges = parts.ranges(task);
      for (std::int64_t entry = ranges[kGroups].begin; entry < ranges[kGroups].end; ++entry) {
        worker.run(entry, ranges[kRows]);
      }
    }
    const Partition& parts;
    Worker worker;
  };

  [[nodiscard]] auto call(const Kind& problem) const {
    const Demand demand(Worker::cycles(kernels_, problem), num_threads());
    return Call(kernels_, layout_, problem, in_rows(problem, demand),
                [this, &problem](const Partition& parts, Epilogue& epilogue, Arena& arena) {
                  return Runner{parts, Worker(kernels_, problem, parts.batch, epilogue, arena)};
                });
  }

  const Kernels& kernels_;
  EpilogueLayout layout_;
  /// Only for its sizes, types and strides: the arrays may be gone.
  Kind shape_;
};

template <class Worker>
std::vector<Candidate> only_candidate(const Kernels& target, const typename Worker::Kind& problem) {
  return {{Worker::kConfig, Worker::cycles(target, problem) / kCyclesPerMicrosecond,
           std::make_shared<RowwisePlan<Worker>>(target, problem)}};
}

}  // namespace

std::vector<Candidate> candidates_for(const Kernels& target, const Normalization& problem) {
  return only_candidate<NormWorker>(target, problem);
}

std::vector<Candidate> candidates_for(const Kernels& target, const Pooling& problem) {
  return only_candidate<PoolWorker>(target, problem);
}

}  // namespace sateen::detail::cpu
