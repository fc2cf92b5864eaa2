#include "cuda/sparse/recoding.h"

#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/kernels/sparse/recode_job.h"
#include "cuda/product/product_plan.h"
#include "cuda/runtime/layout.h"
#include "cuda/runtime/memory.h"
#include "cuda/sparse/sparse_storage.h"

namespace sateen::detail::cuda {
namespace {

using kernels::RecodeJob;
using kernels::Runs;
using kernels::SparseLayout;

/// Past this M, a gather of even 16 rows does less work.
constexpr int kWidestRecoded = 16;
/// The kernel counts its threads in 32 bits.
constexpr std::int64_t kMostElements = std::int64_t{1} << 33;

class RecodedPlan final : public PlanFor<Product> {
 public:
  RecodedPlan(const Gpu& gpu, const Recoding& recoding, Schedule schedule, const Product& recoded)
      : gpu_(gpu), recoding_(recoding), product_(gpu, std::move(schedule), recoded) {}

  void compile_for(const Product& problem) const override {
    const ContextScope scope(gpu_.index);
    recoder();
    product_.compile_for(recoding_.apply(problem));
  }

  void run_on(const Product& problem, const Context& context) const override {
    const ContextScope scope(gpu_.index);
    const Workspace workspace(recoding_.bytes(), context);
    recoding_.launch(recoder(), problem, workspace.data(), context.stream);
    product_.run_on(recoding_.apply(problem, workspace.data()), context);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = product_.steps();
    steps.insert(steps.begin(), recoding_.step());
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return recoding_.bytes() + product_.workspace_bytes();
  }

 private:
  const Kernel& recoder() const {
    return recoder_.get(gpu_, [this] { return recoding_.source(); });
  }

  const Gpu& gpu_;
  Recoding recoding_;
  ProductPlan product_;
  LazyKernel recoder_;
};

}  // namespace

std::vector<Recoding> Recoding::all_for(const Gpu& gpu, const Product& p) {
  if (!gpu.has_wgmma() || !p.b.sparse || !fits_sparse_cores(p) || p.b.dtype == DType::float32)
    return {};
  const int m = p.b.sparse->pattern.m;
  if (m == 4 || m > kWidestRecoded || p.k == 0 || p.k >= 1 << 28 || p.n > kMostElements / p.k)
    return {};
  if (!Runs{m}.pads()) return {Recoding(p, false)};
  if (!p.batch.empty() || !has_whole_pieces(p.a, p.k) || p.m > kMostElements / (p.k + 64))
    return {Recoding(p, true)};
  return {Recoding(p, true), Recoding(p, false)};
}

Recoding::Recoding(const Product& p, bool dense) : m_(p.b.sparse->pattern.m), dense_(dense) {
  const SparseForm& form = *p.b.sparse;
  const Runs runs{m_};
  if (dense) {
    columns_ = round_up(round_up(form.groups(), SparseLayout::kStepGroups) * m_, 64);
    weight_bytes_ = 2 * padded_rows(form) * columns_;
    return;
  }
  columns_ =
      round_up(runs.pads() ? 4 * ceil_div(form.groups(), runs.groups()) * runs.period() : p.k, 64);
  weight_bytes_ = storage_bytes({{}, form.rows, columns_}, p.b.dtype);
  if (runs.pads()) x_bytes_ = round_up(2 * p.m * columns_, 256);
}

Product Recoding::apply(Product p, std::byte* workspace) const {
  // Without an address, as when planning, the offset still gives the alignment.
  const auto x = reinterpret_cast<std::uintptr_t>(workspace) + weight_bytes_;
  if (x_bytes_ > 0) {
    p.a.data = reinterpret_cast<std::byte*>(x);  // NOLINT(performance-no-int-to-ptr)
    p.a.row_stride = p.m > 1 ? columns_ : 0;
    p.k = columns_;
  }
  p.b.data = workspace;
  if (dense_) {
    p.b.sparse.reset();
    p.b.row_stride = p.n > 1 ? columns_ : 0;
    p.b.column_stride = p.k > 1 ? 1 : 0;
  } else {
    p.b.sparse = {{}, p.b.sparse->rows, p.k, weight_bytes_, false};
  }
  return p;
}

std::vector<Schedule> Recoding::schedules(const Gpu& gpu, const Product& problem) const {
  std::vector<Schedule> schedules = all_schedules(gpu, apply(problem));
  // The pass only pays where the product fills the card with large tiles.
  std::erase_if(schedules, [](const Schedule& s) {
    return s.family != "wgmma" || s.reserve || s.splits > 1 || s.blocks_per_multiprocessor > 1 ||
           (s.warp_columns < 128 && !s.holds);
  });
  const std::size_t read = problem.b.sparse->bytes + x_bytes_;
  for (Schedule& schedule : schedules) {
    schedule.variant.insert(0, dense_ ? "asdense-" : "as2of4-");
    // The dense pass writes parts of cache lines.
    schedule.microseconds =
        (dense_ ? 1 : kTimeWithZeros) * schedule.microseconds +
        (dense_ ? 1.4 : 1) * copy_microseconds(costs_of(gpu), (read + bytes()) / 2);
  }
  return schedules;
}

Source Recoding::source() const {
  return job_source("recode", "cuda/kernels/sparse/recode_kernel.cuh", "RecodeJob",
                    RecodeJob::kThreads, concat(m_, dense_ ? ", true" : ", false"));
}

void Recoding::launch(const Kernel& kernel, const Product& p, std::byte* workspace,
                      void* stream) const {
  const SparseForm& form = *p.b.sparse;
  RecodeJob job{.weight = reinterpret_cast<const char*>(p.b.data),
                .layout = sparse_layout(form, p.b.dtype),
                .constant = form.constant ? 1 : 0,
                .bands = padded_rows(form) / SparseLayout::kCellRows,
                .recoded = reinterpret_cast<char*>(workspace),
                .width = dense_ ? 2 * columns_ : columns_ / 64,
                .weight_blocks = 0,
                .x = reinterpret_cast<const char*>(p.a.data),
                .padded_x = reinterpret_cast<char*>(workspace + weight_bytes_),
                .x_pitch = 2 * p.a.row_stride,
                .tokens = p.m,
                .k = p.k};
  const std::int64_t warps = job.bands * ceil_div(columns_ / 16, Runs{m_}.period());
  job.weight_blocks =
      dense_ ? job.bands * job.layout.steps : ceil_div(32 * warps, RecodeJob::kThreads);
  const std::int64_t x_threads =
      x_bytes_ > 0 ? ceil_div(p.m, RecodeJob::kTokensPerThread) * (columns_ / 8) : 0;
  const std::int64_t blocks = job.weight_blocks + ceil_div(x_threads, RecodeJob::kThreads);
  std::array<void*, 1> arguments = {&job};
  kernel.launch({{static_cast<unsigned>(blocks), 1, 1},
                 RecodeJob::kThreads,
                 dense_ ? SparseLayout::kCellRows * RecodeJob::dense_pitch(m_) : 0},
                arguments.data(), stream);
}

std::string Recoding::step() const {
  if (dense_) return "write the weight as a dense one";
  return x_bytes_ > 0 ? "write the weight as 2:4, and pad x alike" : "write the weight as 2:4";
}

std::vector<Candidate> recoded_candidates(const Gpu& gpu, const Product& problem) {
  std::vector<Candidate> candidates;
  for (const Recoding& recoding : Recoding::all_for(gpu, problem)) {
    const Product recoded = recoding.apply(problem);
    for (Schedule& schedule : recoding.schedules(gpu, problem)) {
      candidates.push_back(schedule.candidate());
      candidates.back().plan =
          std::make_shared<const RecodedPlan>(gpu, recoding, std::move(schedule), recoded);
    }
  }
  return candidates;
}

}  // namespace sateen::detail::cuda
