#include "cpu/contraction.h"

#include "cpu/block_worker.h"
#include "cpu/memory.h"
#include "cpu/partition.h"
#include "cpu/reductions.h"
#include "cpu/sparse/weight_worker.h"
#include "cpu/threads.h"
#include "cpu/tiny.h"

namespace sateen::detail::cpu {
namespace {

class Call {
 public:
  Call(const Contraction& plan, const Problem& problem, int max_threads)
      : plan_(plan),
        problem_(problem),
        parts_(partition(plan.kernels, problem, plan.blocking, max_threads)) {
    Arena shared;
    Arena own;
    with_worker(Reductions(problem, parts_, shared), own, [](Epilogue&, auto&) {});
    shared_bytes_ = shared.used();
    thread_bytes_ = own.used();
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return start_of(parts_.threads); }

  void run() const {
    std::byte* memory = workspace(workspace_bytes());
    Arena shared(memory);
    const Reductions reductions(problem_, parts_, shared);
    reductions.start();
    in_parallel(parts_.threads, parts_.tasks(), [&](Tasks& tasks) {
      Arena own(memory + start_of(tasks.thread()));
      with_worker(reductions, own, [&](Epilogue& epilogue, auto& worker) {
        while (const auto task = tasks.take()) {
          epilogue.start(*task);
          worker.run(*task);
        }
      });
    });
    reductions.finish(plan_.kernels);
  }

 private:
  [[nodiscard]] std::size_t start_of(int thread) const {
    return shared_bytes_ + thread * thread_bytes_;
  }

  /// Builds one thread's state in the arena.
  template <class Use>
  void with_worker(const Reductions& reductions, Arena& arena, Use use) const {
    const Kernels& kernels = plan_.kernels;
    const bool tiny = plan_.blocking.family == Blocking::Family::tiny;
    Epilogue epilogue(kernels, plan_.epilogue, problem_, parts_, reductions,
                      tiny ? kTileSize : kTileColumns, arena);
    if (tiny) {
      TinyWorker worker(kernels, problem_, parts_, epilogue, arena);
      use(epilogue, worker);
    } else if (problem_.b.sparse) {
      SparseWeightWorker worker(kernels, problem_, parts_, plan_.blocking, epilogue, arena);
      use(epilogue, worker);
    } else {
      const bool copies_b = plan_.blocking.copies_b(kernels, problem_);
      BlockWorker worker(kernels, problem_, parts_, copies_b, epilogue, arena);
      use(epilogue, worker);
    }
  }

  const Contraction& plan_;
  const Problem& problem_;
  Partition parts_;
  std::size_t shared_bytes_;
  std::size_t thread_bytes_;
};

}  // namespace

void Contraction::run(const Problem& problem, int max_threads) const {
  Call(*this, problem, max_threads).run();
}

std::size_t Contraction::workspace_bytes(const Problem& problem, int max_threads) const {
  return Call(*this, problem, max_threads).workspace_bytes();
}

}  // namespace sateen::detail::cpu
