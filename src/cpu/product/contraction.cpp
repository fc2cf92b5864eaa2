#include "cpu/product/contraction.h"

#include "cpu/product/block_worker.h"
#include "cpu/product/tiny.h"
#include "cpu/runtime/call.h"
#include "cpu/sparse/weight_worker.h"

namespace sateen::detail::cpu {
namespace {

/// Passes `use` the call, with the worker that the blocking needs.
template <class Use>
auto with_call(const Contraction& plan, const Product& problem, int max_threads, Use use) {
  const Kernels& kernels = plan.kernels;
  const auto call = [&](int longest_row, auto make_worker) {
    return use(Call(kernels, plan.epilogue, problem,
                    partition(kernels, problem, plan.blocking, max_threads), make_worker,
                    longest_row));
  };
  if (plan.blocking.family == Blocking::Family::tiny) {
    return call(kTileSize, [&](const Partition& parts, Epilogue& epilogue, Arena& arena) {
      return TinyWorker(kernels, problem, parts, epilogue, arena);
    });
  }
  if (problem.b.sparse) {
    return call(kTileColumns, [&](const Partition& parts, Epilogue& epilogue, Arena& arena) {
      return SparseWeightWorker(kernels, problem, parts, plan.blocking, epilogue, arena);
    });
  }
  const bool copies_b = plan.blocking.copies_b(kernels, problem);
  return call(kTileColumns, [&](const Partition& parts, Epilogue& epilogue, Arena& arena) {
    return BlockWorker(kernels, problem, parts, copies_b, epilogue, arena);
  });
}

}  // namespace

void Contraction::run(const Product& problem, int max_threads) const {
  with_call(*this, problem, max_threads, [](const auto& call) { call.run(); });
}

std::size_t Contraction::workspace_bytes(const Product& problem, int max_threads) const {
  return with_call(*this, problem, max_threads,
                   [](const auto& call) { return call.workspace_bytes(); });
}

}  // namespace sateen::detail::cpu
