#include "cuda/attention/candidates.h"

#include "core/support.h"
#include "cuda/attention/prologue.h"
#include "cuda/attention/source.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/arguments.h"
#include "cuda/kernels/attention/attention_job.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

using kernels::AttentionJob;

bool shares_keys(const Attention& p) {
  for (int axis = 0; axis < p.batch.size(); ++axis) {
    if (p.batch[axis] > 1 && p.k.batch_strides[axis] == 0) return true;
  }
  return false;
}

class AttentionPlan final : public PlanFor<Attention> {
 public:
  AttentionPlan(const Gpu& gpu, AttentionSchedule schedule, const Attention& p,
                std::optional<MapList> prologue = {})
      : gpu_(gpu),
        schedule_(std::move(schedule)),
        prologue_(std::move(prologue)),
        merge_(schedule_.split_bits > 0 ? merge_config(schedule_, p) : KernelConfig()),
        partial_rows_(schedule_.split_bits > 0 ? p.batch.product() * p.m << schedule_.split_bits
                                               : 0) {}

  [[nodiscard]] std::shared_ptr<const Plan> with_prologue(
      const Problem& problem, std::span<const Map> maps) const override {
    const auto& p = std::get<Attention>(problem);
    std::optional<MapList> prologue = prologue_for(gpu_, schedule_, p, maps);
    if (!prologue) return nullptr;
    return std::make_shared<const AttentionPlan>(gpu_, schedule_, p, std::move(prologue));
  }

  void compile_for(const Attention& p) const override {
    const ContextScope scope(gpu_.index);
    kernel(p);
    if (partial_rows_ > 0) merge_kernel(p);
  }

  void run_on(const Attention& p, const Context& context) const override {
    const ContextScope scope(gpu_.index);
    AttentionJob job = job_for(p);
    if (partial_rows_ == 0) return launch(kernel(p), p, job, context.stream);

    const Kernel& merge = merge_kernel(p);
    const Workspace workspace(workspace_bytes(), context);
    job.partial_sums = reinterpret_cast<float*>(workspace.data());
    job.partial_weights = job.partial_sums + partial_rows_ * schedule_.warp_columns;
    launch(kernel(p), without_epilogue(p), job, context.stream);
    launch_job(merge, merge_, p, job, {}, {}, context.stream);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    const std::string first =
        concat(schedule_.family, " attention", partial_rows_ > 0 ? "" : " and epilogue", " on ",
               schedule_.launch.grid[0], " blocks");
    if (partial_rows_ == 0) return {first};
    return {first,
            concat("merge ", 1 << schedule_.split_bits, " shares of the keys, and epilogue")};
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return partial_rows_ * (schedule_.warp_columns + 2) * sizeof(float);
  }

 private:
  const Kernel& kernel(const Attention& p) const {
    return kernel_.get(gpu_, [&] { return attention_source(schedule_, p, prologue_); });
  }
  const Kernel& merge_kernel(const Attention& p) const {
    return merge_kernel_.get(gpu_, [&] { return merge_source(merge_, p); });
  }

  [[nodiscard]] AttentionJob job_for(const Attention& p) const {
    // A wave of blocks then reads the keys and values of each entry several times over.
    constexpr int kBand = 32;
    return {{p.m, p.n},
            static_cast<int>(p.keys),
            static_cast<int>(p.depth),
            p.scale,
            static_cast<int>(ceil_div(p.m, schedule_.rows)),
            static_cast<int>(p.batch.product() / heads_together(p)),
            static_cast<int>(schedule_.units(p)),
            kBand,
            schedule_.split_bits,
            p.m <= schedule_.rows && !shares_keys(p),
            p.outputs[0].rounding ? static_cast<int>(tokens_written(p).tokens) : 0,
            fixed_token_scale(p),
            nullptr,
            nullptr};
  }

  void launch(const Kernel& kernel, const Attention& p, const AttentionJob& job,
              void* stream) const {
    const AttentionSchedule& s = schedule_;
    const bool tma = s.by_tma();
    std::array<TensorMap, 3> maps{};
    if (tma) {
      maps = {make_tensor_map(p.q, p.m, p.depth, p.batch, {s.rows, s.depth_chunk}),
              make_tensor_map(p.k, p.keys, p.depth, p.batch, {s.keys, s.depth_chunk}),
              make_tensor_map(p.v, p.keys, p.n, p.batch, {s.keys, s.value_chunk})};
    }
    launch_job(kernel, s, p, job,
               {.q = {&p.q, tma},
                .k = {&p.k, tma},
                .v = {&p.v, tma},
                .mask = {p.mask ? &*p.mask : nullptr},
                .lengths = {p.lengths ? &*p.lengths : nullptr}},
               maps, stream,
               prologue_ ? std::span(prologue_->arguments()) : std::span<const std::byte>());
  }

  const Gpu& gpu_;
  AttentionSchedule schedule_;
  std::optional<MapList> prologue_;
  KernelConfig merge_;
  /// Of the workspace; none unless the keys are split.
  std::int64_t partial_rows_;
  LazyKernel kernel_;
  LazyKernel merge_kernel_;
};

}  // namespace

std::vector<Candidate> candidates_for(const Gpu& gpu, const Attention& problem) {
  std::vector<Candidate> candidates;
  for (AttentionSchedule& schedule : attention_schedules(gpu, problem)) {
    candidates.push_back(schedule.candidate());
    candidates.back().plan =
        std::make_shared<const AttentionPlan>(gpu, std::move(schedule), problem);
  }
  return candidates;
}

}  // namespace sateen::detail::cuda
