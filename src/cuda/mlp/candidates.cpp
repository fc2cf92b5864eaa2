#include "cuda/mlp/candidates.h"

#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/source.h"
#include "cuda/kernels/mlp/mlp_job.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

kernels::MlpJob mlp_job(const MlpSchedule& schedule, const Mlp& p) {
  kernels::MlpJob job{};
  job.m = p.n;
  job.n = p.m;
  job.tiles = schedule.tiles;
  std::ranges::transform(p.first.operands, job.hidden_vectors, [](const Matrix& vector) {
    return kernels::MatrixView{reinterpret_cast<char*>(vector.data),
                               vector.column_stride * size_of(vector.dtype), 0};
  });
  std::ranges::copy(p.first.scalars, job.hidden_scalars);
  return job;
}

/// Those of x, the residual and the result. A cluster's Finisher needs none for the last two.
std::array<TensorMap, 3> mlp_maps(const MlpTile& tile, const Mlp& p) {
  const auto map = [&](const Matrix& matrix, std::int64_t features) {
    return make_tensor_map(matrix, p.m, features, {}, {tile.tokens, MlpTile::kBlock});
  };
  std::array<TensorMap, 3> maps{};
  maps[0] = map(p.first.a, p.first.k);
  if (tile.splits > 1) return maps;
  for (const Matrix* residual : token_operands(p)) maps[1] = map(*residual, p.n);
  maps[2] = map(p.outputs[0], p.n);
  return maps;
}

class MlpPlan final : public PlanFor<Mlp> {
 public:
  MlpPlan(const Gpu& gpu, MlpSchedule schedule) : gpu_(gpu), schedule_(std::move(schedule)) {}

  void compile_for(const Mlp& p) const override {
    const ContextScope scope(gpu_.index);
    kernel(p);
  }

  void run_on(const Mlp& p, const Context& context) const override {
    const ContextScope scope(gpu_.index);
    launch_job(kernel(p), schedule_, swapped(p.second()), mlp_job(schedule_, p),
               {.up = {&p.first.b}, .down = {&p.down}}, mlp_maps(schedule_.tile, p),
               context.stream);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    return {concat("both products and epilogues on ", schedule_.launch.grid[0], " blocks")};
  }
  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }

 private:
  const Kernel& kernel(const Mlp& p) const {
    return kernel_.get(gpu_, [&] { return mlp_source(schedule_, p); });
  }

  const Gpu& gpu_;
  MlpSchedule schedule_;
  LazyKernel kernel_;
};

}  // namespace

Source mlp_source(const MlpSchedule& schedule, const Mlp& p) {
  const std::string hidden = epilogue_members(choose_ports(swapped(p.first), {}), p.first);
  return kernel_source(schedule, p, JobType::of<kernels::MlpJob>(), p.first.a.dtype, {},
                       concat("  struct Hidden {\n", hidden, "  };\n"));
}

std::vector<Candidate> candidates_for(const Gpu& gpu, const Mlp& problem) {
  std::vector<Candidate> candidates;
  for (MlpSchedule& schedule : mlp_schedules(gpu, problem)) {
    candidates.push_back(schedule.candidate());
    candidates.back().plan = std::make_shared<const MlpPlan>(gpu, std::move(schedule));
  }
  if (candidates.empty()) throw ValueError("no kernel runs these two layers in one launch");
  return candidates;
}

}  // namespace sateen::detail::cuda
