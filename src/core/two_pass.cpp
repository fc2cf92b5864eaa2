#include "core/two_pass.h"

#include <algorithm>

#include "core/support.h"

namespace sateen::detail {
namespace {

// Only the order of the candidates matters, and all of them write and read the same sums.
constexpr double kSumBytesPerMicrosecond = 3.6e6;

const Matrix* sparse_rows(const Problem& problem) {
  const auto* product = std::get_if<Product>(&problem);
  return product != nullptr && product->a.sparse ? &product->a : nullptr;
}

/// With a sparse a, the sums have a row for each of its rows, in the order of its storage.
Matrix sums_of(const Problem& problem, std::byte* sums) {
  const ProblemBase& p = base_of(problem);
  const Matrix* sparse = sparse_rows(problem);
  const std::int64_t width = p.parts * p.n;
  Matrix matrix{sums, DType::float32, p.m > 1 ? width : 0, width > 1 ? 1 : 0, p.batch};
  std::int64_t stride = p.m * width;
  for (int axis = p.batch.size() - 1; axis >= 0; stride *= p.batch[axis--]) {
    matrix.batch_strides[axis] = sparse != nullptr ? sparse->batch_strides[axis] * width : stride;
  }
  if (sparse != nullptr) matrix.row_stride = sparse->row_stride * width;
  return matrix;
}

Problem first_pass(Problem problem, std::byte* sums) {
  ProblemBase& p = base_of(problem);
  p.n *= std::exchange(p.parts, 1);
  p.program = {{{Op::product}}, {{0}}};
  p.operands.clear();
  p.scalars.clear();
  p.indices.clear();
  if (sparse_rows(problem) != nullptr) {
    auto& product = std::get<Product>(problem);
    product.m = product.a.sparse->rows;
    product.a.row_stride = product.m > 1 ? 1 : 0;
    product.batch = product.a.batch_strides = product.b.batch_strides = {};
  }
  p.outputs = {sums_of(problem, sums)};
  return problem;
}

Problem second_pass(const Problem& problem, std::byte* sums) {
  Product second;
  static_cast<ProblemBase&>(second) = base_of(problem);
  second.parts = 1;
  for (int axis = 0; axis < second.batch.size(); ++axis) second.a.batch_strides.push_back(0);
  second.b = second.a;
  for (Instruction& instruction : second.program.code) {
    if (instruction.op != Op::product) continue;
    Matrix part = sums_of(problem, sums);
    // Without an address, as when planning, the offset still gives the alignment.
    const auto address =
        reinterpret_cast<std::uintptr_t>(sums) + instruction.args[0] * second.n * sizeof(float);
    part.data = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    instruction = {Op::operand, {static_cast<std::uint16_t>(second.operands.size())}};
    second.operands.push_back(part);
  }
  return second;
}

class TwoPassPlan final : public Plan {
 public:
  TwoPassPlan(const Backend& backend, std::size_t sum_bytes, std::shared_ptr<const Plan> first,
              std::shared_ptr<const Plan> second)
      : backend_(backend),
        sum_bytes_(sum_bytes),
        first_(std::move(first)),
        second_(std::move(second)) {}

  void compile(const Problem& problem) const override {
    first_->compile(first_pass(problem, nullptr));
    second_->compile(second_pass(problem, nullptr));
  }

  void run(const Problem& problem, const Context& context) const override {
    const auto scratch = backend_.scratch(base_of(problem).device, sum_bytes_, context);
    auto* const sums = static_cast<std::byte*>(scratch.get());
    first_->run(first_pass(problem, sums), context);
    second_->run(second_pass(problem, sums), context);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = first_->steps();
    const std::vector<std::string> more = second_->steps();
    steps.insert(steps.end(), more.begin(), more.end());
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return sum_bytes_ + first_->workspace_bytes() + second_->workspace_bytes();
  }

 private:
  const Backend& backend_;
  std::size_t sum_bytes_;
  std::shared_ptr<const Plan> first_;
  std::shared_ptr<const Plan> second_;
};

}  // namespace

bool needs_two_passes(const Problem& problem) {
  if (std::holds_alternative<Product>(problem)) return false;
  const ProblemBase& p = base_of(problem);
  const auto reduces = [](const Result& result) { return result.reduction != Reduction::none; };
  const auto is_sparse = [](const Matrix& output) { return output.sparse.has_value(); };
  return p.parts > 1 || std::ranges::any_of(p.program.results, reduces) ||
         std::ranges::any_of(p.outputs, is_sparse);
}

std::vector<Candidate> two_pass_candidates(const Backend& backend, const Problem& problem) {
  const ProblemBase& p = base_of(problem);
  const std::int64_t sum_bytes = round_up(4 * p.batch.product() * p.m * p.parts * p.n, 256);
  const Candidate second = std::ranges::min(backend.candidates(second_pass(problem, nullptr)), {},
                                            &Candidate::microseconds);
  std::vector<Candidate> candidates = backend.candidates(first_pass(problem, nullptr));
  for (Candidate& first : candidates) {
    first.config.insert(first.config.find(':') + 1, "twopass-");
    first.microseconds +=
        second.microseconds + 1.5 * static_cast<double>(sum_bytes) / kSumBytesPerMicrosecond;
    first.plan = std::make_shared<const TwoPassPlan>(backend, sum_bytes, first.plan, second.plan);
  }
  return candidates;
}

}  // namespace sateen::detail
