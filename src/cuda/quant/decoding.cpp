#include "cuda/quant/decoding.h"

#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/kernels/quant/code_job.h"
#include "cuda/product/product_plan.h"
#include "cuda/quant/code_storage.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

using kernels::TokenJob;

/// The workspace holds the weight and then the tokens, in rows of whole 16-byte pieces.
struct DecodedRows {
  explicit DecodedRows(const Product& p)
      : pitch(round_up(p.k, 8)),
        row_bytes(pitch * size_of(p.a.dtype)),
        weight_bytes(round_up(p.quantized->rows * row_bytes, 256)),
        tokens(p.quantized->activations ? p.m * p.batch.product() : 0),
        bytes(weight_bytes + round_up(tokens * row_bytes, 256)) {}

  std::int64_t pitch;
  std::int64_t row_bytes;
  std::int64_t weight_bytes;
  std::int64_t tokens;
  std::int64_t bytes;
};

void launch_rounding(const Gpu& gpu, const Kernel& kernel, const Product& p, std::byte* out,
                     void* stream) {
  const DecodedRows rows(p);
  const int size = size_of(p.a.dtype);
  TokenJob job{.x = reinterpret_cast<const char*>(p.a.data),
               .axes = 1,
               .sizes = {p.m},
               .strides = {p.a.row_stride * size},
               .column_stride = p.a.column_stride * size,
               .tokens = rows.tokens,
               .columns = p.k,
               .out = reinterpret_cast<char*>(out),
               .out_stride = rows.row_bytes,
               .scale = p.quantized->activation_scale};
  for (int axis = p.batch.size() - 1; axis >= 0; --axis) {
    job.sizes[job.axes] = p.batch[axis];
    job.strides[job.axes++] = p.a.batch_strides[axis] * size;
  }
  const auto blocks = std::min<std::int64_t>(ceil_div(rows.tokens, TokenJob::kThreads / 32),
                                             16L * gpu.multiprocessors);
  std::array<void*, 1> arguments = {&job};
  kernel.launch({{static_cast<unsigned>(blocks), 1, 1}, TokenJob::kThreads}, arguments.data(),
                stream);
}

class DecodedPlan final : public PlanFor<Product> {
 public:
  DecodedPlan(const Gpu& gpu, Schedule schedule, const Product& problem, const Product& decoded)
      : gpu_(gpu), rows_(problem), product_(gpu, std::move(schedule), decoded) {}

  void compile_for(const Product& problem) const override {
    const ContextScope scope(gpu_.index);
    decoder(problem);
    if (rows_.tokens > 0) rounder(problem);
    product_.compile_for(decoded_product(problem));
  }

  void run_on(const Product& problem, const Context& context) const override {
    const ContextScope scope(gpu_.index);
    const Workspace workspace(rows_.bytes, context);
    launch_decode(gpu_, decoder(problem), *problem.quantized, problem.b.data, workspace.data(),
                  {rows_.row_bytes, size_of(problem.a.dtype)}, context.stream);
    if (rows_.tokens > 0) {
      launch_rounding(gpu_, rounder(problem), problem, workspace.data() + rows_.weight_bytes,
                      context.stream);
    }
    product_.run_on(decoded_product(problem, workspace.data()), context);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = product_.steps();
    if (rows_.tokens > 0) steps.insert(steps.begin(), "round the tokens");
    steps.insert(steps.begin(), "write the weight as floats");
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return rows_.bytes + product_.workspace_bytes();
  }

 private:
  const Kernel& decoder(const Product& p) const {
    return decoder_.get(gpu_, [&] { return decode_source(p.quantized->format, p.a.dtype); });
  }
  const Kernel& rounder(const Product& p) const {
    return rounder_.get(
        gpu_, [&] { return round_tokens_source(p.quantized->token_format(), p.a.dtype); });
  }

  const Gpu& gpu_;
  DecodedRows rows_;
  ProductPlan product_;
  LazyKernel decoder_;
  LazyKernel rounder_;
};

}  // namespace

Source round_tokens_source(QuantizedFormat format, DType x) {
  return job_source("round_tokens", "cuda/kernels/quant/code_kernels.cuh", "TokenJob",
                    TokenJob::kThreads, concat("Code::", code_type(format).name, ", Type::", x));
}

Product decoded_product(Product p, std::byte* workspace) {
  const DecodedRows rows(p);
  const auto place = [&](Matrix& matrix, std::int64_t offset, std::int64_t count) {
    // Without an address, as when planning, the offset still gives the alignment.
    const auto address = reinterpret_cast<std::uintptr_t>(workspace) + offset;
    matrix.data = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    matrix.row_stride = count > 1 ? rows.pitch : 0;
    matrix.column_stride = p.k > 1 ? 1 : 0;
  };
  place(p.b, 0, p.quantized->rows);
  if (rows.tokens > 0) {
    place(p.a, rows.weight_bytes, p.m);
    std::int64_t stride = p.m * rows.pitch;
    for (int axis = p.batch.size() - 1; axis >= 0; stride *= p.batch[axis--])
      p.a.batch_strides[axis] = p.batch[axis] > 1 ? stride : 0;
  }
  p.quantized.reset();
  return p;
}

std::vector<Candidate> decoded_candidates(const Gpu& gpu, const Product& problem) {
  const Product decoded = decoded_product(problem);
  std::vector<Candidate> candidates;
  for (Schedule& schedule : all_schedules(gpu, decoded)) {
    Candidate& candidate = candidates.emplace_back(schedule.candidate());
    candidate.config.insert(candidate.config.find(':') + 1, "decoded-");
    candidate.microseconds += copy_microseconds(costs_of(gpu), DecodedRows(problem).bytes);
    candidate.plan =
        std::make_shared<const DecodedPlan>(gpu, std::move(schedule), problem, decoded);
  }
  return candidates;
}

}  // namespace sateen::detail::cuda
