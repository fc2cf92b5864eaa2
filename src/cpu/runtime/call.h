// One call: its workspace, its threads and their tasks.
#pragma once

#include <cstddef>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/epilogue/reductions.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/partition.h"
#include "cpu/runtime/threads.h"

namespace sateen::detail::cpu {

/// `make_worker(parts, epilogue, arena)` builds one thread's state, which has `run(task)`.
template <class MakeWorker>
class Call {
 public:
  /// `longest_row` bounds the rows of a tile's values.
  Call(const Kernels& kernels, const EpilogueLayout& layout, const ProblemBase& problem,
       const Partition& parts, MakeWorker make_worker, int longest_row = kTileColumns)
      : kernels_(kernels),
        layout_(layout),
        problem_(problem),
        parts_(parts),
        make_worker_(make_worker),
        longest_row_(longest_row) {
    Arena shared;
    Arena own;
    with_worker(Reductions(problem, parts_, shared), own, [](Epilogue&, auto&) {});
    shared_bytes_ = shared.used();
    thread_bytes_ = own.used();
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return start_of(parts_.threads); }

  void run() const { run_in(workspace(workspace_bytes())); }

  /// For a caller that has another use for part of the workspace.
  void run_in(std::byte* memory) const {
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
    reductions.finish(kernels_);
  }

 private:
  [[nodiscard]] std::size_t start_of(int thread) const {
    return shared_bytes_ + thread * thread_bytes_;
  }

  template <class Use>
  void with_worker(const Reductions& reductions, Arena& arena, Use use) const {
    Epilogue epilogue(kernels_, layout_, problem_, parts_, reductions, longest_row_, arena);
    auto worker = make_worker_(parts_, epilogue, arena);
    use(epilogue, worker);
  }

  const Kernels& kernels_;
  const EpilogueLayout& layout_;
  const ProblemBase& problem_;
  Partition parts_;
  MakeWorker make_worker_;
  int longest_row_;
  std::size_t shared_bytes_;
  std::size_t thread_bytes_;
};

}  // namespace sateen::detail::cpu
