#include "cuda/backend.h"

#include "core/support.h"
#include "core/two_pass.h"
#include "cuda/attention/candidates.h"
#include "cuda/conv/conv_plan.h"
#include "cuda/conv/packed_filter.h"
#include "cuda/conv/phases.h"
#include "cuda/conv/routes.h"
#include "cuda/cost/cost.h"
#include "cuda/mlp/candidates.h"
#include "cuda/mlp/cost.h"
#include "cuda/product/product_plan.h"
#include "cuda/quant/candidates.h"
#include "cuda/quant/handover.h"
#include "cuda/quant/route.h"
#include "cuda/rowwise/candidates.h"
#include "cuda/runtime/layout.h"
#include "cuda/runtime/memory.h"
#include "cuda/sparse/recoding.h"

namespace sateen::detail::cuda {
namespace {

std::vector<Candidate> one_pass(const Gpu& device, const Product& problem) {
  std::vector<Candidate> candidates;
  for (Schedule& schedule : all_schedules(device, problem)) {
    candidates.push_back(schedule.candidate());
    candidates.back().plan =
        std::make_shared<const ProductPlan>(device, std::move(schedule), problem);
  }
  return candidates;
}

std::vector<Candidate> convolutions(const Gpu& device, const Product& problem) {
  std::vector<Candidate> candidates;
  for (auto& [arrangement, arranged, schedules] : conv_routes(device, problem)) {
    for (Schedule& schedule : schedules) {
      candidates.push_back(schedule.candidate());
      candidates.back().plan =
          std::make_shared<const ConvPlan>(device, arrangement, std::move(schedule), arranged);
    }
  }
  if (candidates.empty()) throw ValueError("the convolution has more tiles than a launch can have");
  return candidates;
}

std::vector<Candidate> candidates_for(const Gpu& device, const Product& problem) {
  if (problem.conv) return convolutions(device, problem);
  if (problem.quantized) return quantized_candidates(device, problem);
  std::vector<Candidate> candidates = one_pass(device, problem);
  std::ranges::move(recoded_candidates(device, problem), std::back_inserter(candidates));
  if (!(problem.a.sparse || problem.b.sparse) || fits_sparse_cores(problem)) return candidates;
  // The sparse tensor cores cannot serve chunks, which would need different gathers; a sparse
  // result from a sparse weight, whose sums are transposed; or sparse rows that do not fold.
  for (Candidate& candidate : two_pass_candidates(backend(), problem)) {
    if (!candidate.config.starts_with("fma")) candidates.push_back(std::move(candidate));
  }
  return candidates;
}

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem) const override {
    if (needs_two_passes(problem)) return two_pass_candidates(*this, problem);
    const Gpu& device = gpu(base_of(problem).device.index);
    return std::visit([&device](const auto& kind) { return candidates_for(device, kind); },
                      problem);
  }

  [[nodiscard]] bool can_normalize(const Product& problem) const override {
    const Gpu& device = gpu(problem.device.index);
    return fits_token_norm(problem) &&
           !(problem.quantized ? cell_schedules(device, problem) : all_schedules(device, problem))
                .empty();
  }

  [[nodiscard]] std::optional<TokenRounding> rounding_for(const Product& reader) const override {
    return cuda::rounding_for(gpu(reader.device.index), reader);
  }

  [[nodiscard]] std::optional<TokenRounding> rounding_by(const Problem& writer,
                                                         TokenRounding wanted,
                                                         bool keeps_floats) const override {
    return cuda::rounding_by(gpu(base_of(writer).device.index), writer, wanted, keeps_floats);
  }

  [[nodiscard]] bool joins_phases(const Product& problem) const override {
    return can_join_phases(gpu(problem.device.index), problem);
  }

  [[nodiscard]] bool fuses(const Mlp& problem) const override {
    return prefers_one_launch(gpu(problem.device.index), problem);
  }

  [[nodiscard]] std::shared_ptr<void> scratch(Device device, std::size_t bytes,
                                              const Context& context) const override {
    struct Held {
      ContextScope scope;
      Workspace memory;
    };
    const std::shared_ptr<Held> held(new Held{ContextScope(device.index), {bytes, context}});
    return {held, held->memory.data()};
  }

  /// A packed weight is an ordinary matrix with aligned rows, which every kernel reads directly.
  [[nodiscard]] Packed pack(const TensorView& weight, const Context& context) const override {
    const Gpu& device = gpu(weight.device.index);
    Packed packed{weight.device, weight.shape[0], weight.shape[1], {.dtype = weight.dtype}, 0, {}};
    if (packed.n == 0 || packed.k == 0) return packed;

    const Matrix source{static_cast<std::byte*>(weight.data), weight.dtype,
                        packed.n > 1 ? weight.strides[0] : 0, packed.k > 1 ? weight.strides[1] : 0};
    const Relayout relayout(source, packed.n, packed.k, {}, false);
    const ContextScope scope(device.index);
    packed.bytes = relayout.bytes();
    packed.storage = allocate_lasting(device.index, packed.bytes, context);
    packed.matrix = relayout.copy_at(static_cast<std::byte*>(packed.storage.get()));
    const auto job = relayout.job(source.data, packed.matrix.data);
    launch_relayout(device, weight.dtype, {&job, 1}, context.stream);
    seal_constant(device, context.stream);
    return packed;
  }

  [[nodiscard]] bool has_packed_layout(const Matrix& weight, std::int64_t k) const override {
    return weight.row_stride == k && has_whole_pieces(weight, k);
  }

  void pack_filter(Packed& packed, const TensorView& weight,
                   const Context& context) const override {
    cuda::pack_filter(gpu(weight.device.index), packed, weight, context);
  }
};

}  // namespace

const Backend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
