#include "cpu/quant/candidates.h"

#include <cmath>

#include "cpu/product/cost.h"
#include "cpu/quant/code_worker.h"
#include "cpu/runtime/call.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// In the order of CodeLoop.
constexpr std::array kLoopConfigs = {"cpu-codes:streamed", "cpu-codes:decoded", "cpu-codes:dot",
                                     "cpu-codes:widened"};

/// The tokens that stay in the cache together.
std::int64_t block_rows(const Product& problem, CodeLoop loop) {
  // Decoding an element costs as much as a dozen tokens' products, so it takes many, even from L3.
  constexpr std::int64_t kMost = 43 * kTileRows;
  const std::int64_t bytes = loop == CodeLoop::decoded ? 8 << 20 : l2_bytes() / 2;
  return std::clamp<std::int64_t>(bytes / token_bytes(loop) / problem.k, kTileRows, kMost);
}

double code_cycles(const Kernels& kernels, const Product& problem, CodeLoop loop) {
  // For each vector of elements, in the order of QuantizedFormat.
  constexpr std::array kDecoding = {0.9, 1.8, 0.7, 0.5, 0.5};
  const QuantizedForm& form = *problem.quantized;
  const double entries = real(problem.batch.product());
  const double m = real(problem.m) * entries;
  const double n = real(problem.parts * round_up(problem.n, kCodePanelRows));
  const double blocks = std::ceil(m / real(block_rows(problem, loop)));
  const double decoding = kDecoding[static_cast<int>(form.format)];
  double vector = m / (loop == CodeLoop::dot ? 8 : loop == CodeLoop::widened ? 4 : 2);
  if (loop == CodeLoop::streamed) {
    const double strips = entries * real(ceil_div(problem.m, kStreamedTokens));
    // FP8's decoding needs the units that multiply.
    const bool hidden = has_fast_shuffles(kernels) && form.format != QuantizedFormat::fp8;
    vector = hidden ? overlapped(vector, strips * decoding) : vector + strips * decoding;
  }
  if (loop == CodeLoop::decoded) vector += blocks * (decoding + 6);
  const double work =
      (n * vector + 4 * m) * real(problem.k) / kernels.lanes + m * n * (scattered(problem) + 0.1);
  return overlapped(work, blocks * static_cast<double>(form.bytes) / 10);
}

Partition in_token_blocks(const Product& problem, CodeLoop loop, const Demand& demand) {
  const Batch batch = Batch::sharing_b(problem);
  const std::int64_t m = problem.m * batch.shared();
  // Threads that share rows each prepare them, and those that share columns each read the weight.
  const std::int64_t least_rows = loop == CodeLoop::decoded ? 128 : 48;
  std::int64_t blocks = ceil_div(m, block_rows(problem, loop));
  if (m / demand.threads >= least_rows) blocks = round_up(blocks, demand.threads);
  const Cut rows(m, round_up(ceil_div(m, blocks), kTileRows), kTileRows);
  const std::int64_t width = ceil_div(problem.n, ceil_div(demand.tasks(), rows.parts()));
  const bool plenty = problem.n / kTileColumns * rows.parts() >= demand.tasks(2);
  const std::int64_t unit = plenty ? kTileColumns : kCodePanelRows;
  const Cut columns(problem.n, round_up(width, unit), unit);
  const Cut whole(1, 1, 1);
  return {demand.threads,
          batch,
          rows,
          columns,
          whole,
          {whole, columns.one_by_one(), rows.one_by_one()},
          true};
}

class CodePlan final : public PlanFor<Product> {
 public:
  CodePlan(const Kernels& kernels, CodeLoop loop, const Product& problem)
      : kernels_(kernels),
        code_kernels_(code_kernels()),
        loop_(loop),
        layout_(problem.program),
        shape_(problem) {}

  void run_on(const Product& problem, const Context& /*context*/) const override;

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = {
        concat(kLoopConfigs[static_cast<int>(loop_)], " on ", kernels_.name,
               shape_.quantized->activations ? ", rounding the tokens a block at a time" : "")};
    if (Reductions::any(shape_.program)) steps.emplace_back("combine the partial reductions");
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override;

 private:
  [[nodiscard]] auto call(const Product& problem) const {
    const auto cut = [&](const Demand& demand) { return in_token_blocks(problem, loop_, demand); };
    return Call(
        kernels_, layout_, problem,
        share_out(problem, code_cycles(kernels_, problem, loop_), num_threads(), std::cref(cut)),
        [this, &problem](const Partition& parts, Epilogue& epilogue, Arena& arena) {
          return CodeWorker(kernels_, code_kernels_, problem, parts, loop_, epilogue, arena);
        });
  }

  const Kernels& kernels_;
  const CodeKernels& code_kernels_;
  CodeLoop loop_;
  EpilogueLayout layout_;
  /// Only for its sizes, types and strides: the arrays may be gone.
  Product shape_;
};

void CodePlan::run_on(const Product& problem, const Context& /*context*/) const {
  call(problem).run();
}

std::size_t CodePlan::workspace_bytes() const { return call(shape_).workspace_bytes(); }

}  // namespace

std::vector<Candidate> quantized_candidates(const Kernels& kernels, const Product& problem) {
  const QuantizedForm& form = *problem.quantized;
  std::vector<CodeLoop> loops = {CodeLoop::streamed, CodeLoop::decoded};
  if (form.activations && form.type().integer && form.group_size <= kLongestIntegerGroup) {
    loops = {CodeLoop::widened};
    if (code_kernels().multiply_dot[0] != nullptr) loops.push_back(CodeLoop::dot);
  }
  std::vector<Candidate> candidates;
  for (const CodeLoop loop : loops) {
    candidates.push_back({kLoopConfigs[static_cast<int>(loop)],
                          code_cycles(kernels, problem, loop) / kCyclesPerMicrosecond,
                          std::make_shared<CodePlan>(kernels, loop, problem)});
  }
  return candidates;
}

}  // namespace sateen::detail::cpu
