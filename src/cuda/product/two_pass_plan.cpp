#include "cuda/product/two_pass_plan.h"

#include "core/support.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

/// The sums have one row for each row of a: in the order of its storage if it is sparse.
Matrix sums_of(const Problem& p, std::byte* sums) {
  const std::int64_t width = p.parts * p.n;
  Matrix matrix{sums, DType::float32, p.m > 1 ? width : 0, width > 1 ? 1 : 0, p.batch};
  std::int64_t stride = p.m * width;
  for (int axis = p.batch.size() - 1; axis >= 0; stride *= p.batch[axis--]) {
    matrix.batch_strides[axis] = p.a.sparse ? p.a.batch_strides[axis] * width : stride;
  }
  if (p.a.sparse) matrix.row_stride = p.a.row_stride * width;
  return matrix;
}

}  // namespace

Problem first_pass(const Problem& p, std::byte* sums) {
  Problem first;
  first.device = p.device;
  first.m = p.m;
  first.n = p.parts * p.n;
  first.k = p.k;
  first.batch = p.batch;
  first.a = p.a;
  first.b = p.b;
  first.packed = p.packed;
  first.program = {{{Op::product}}, {{0}}};
  if (p.a.sparse) {
    first.m = p.a.sparse->rows;
    first.a.row_stride = first.m > 1 ? 1 : 0;
    first.batch = first.a.batch_strides = first.b.batch_strides = {};
  }
  first.outputs = {sums_of(first, sums)};
  return first;
}

Problem second_pass(const Problem& p, std::byte* sums) {
  Problem second = p;
  second.k = 0;
  second.parts = 1;
  second.packed = false;
  second.a = second.b = {.dtype = DType::float32, .batch_strides = p.batch};
  for (int axis = 0; axis < p.batch.size(); ++axis)
    second.a.batch_strides[axis] = second.b.batch_strides[axis] = 0;
  for (Instruction& instruction : second.program.code) {
    if (instruction.op != Op::product) continue;
    Matrix part = sums_of(p, sums);
    // Without an address, as when planning, the offset still gives the alignment.
    const auto address =
        reinterpret_cast<std::uintptr_t>(sums) + instruction.args[0] * p.n * sizeof(float);
    part.data = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    instruction = {Op::operand, {static_cast<std::uint16_t>(second.operands.size())}};
    second.operands.push_back(part);
  }
  return second;
}

TwoPassPlan::TwoPassPlan(const Gpu& gpu, const Problem& p, std::shared_ptr<const Plan> first,
                         std::shared_ptr<const Plan> second)
    : gpu_(gpu),
      sum_bytes_(round_up(4 * p.batch.product() * p.m * p.parts * p.n, 256)),
      first_(std::move(first)),
      second_(std::move(second)) {}

void TwoPassPlan::prepare(const Problem& problem) const {
  first_->prepare(first_pass(problem, nullptr));
  second_->prepare(second_pass(problem, nullptr));
}

void TwoPassPlan::run(const Problem& problem, const Context& context) const {
  const ContextScope scope(gpu_.index);
  const Workspace sums(sum_bytes_, context);
  first_->run(first_pass(problem, sums.data()), context);
  second_->run(second_pass(problem, sums.data()), context);
}

std::vector<std::string> TwoPassPlan::steps() const {
  std::vector<std::string> steps = first_->steps();
  const std::vector<std::string> more = second_->steps();
  steps.insert(steps.end(), more.begin(), more.end());
  return steps;
}

std::size_t TwoPassPlan::workspace_bytes() const {
  return sum_bytes_ + first_->workspace_bytes() + second_->workspace_bytes();
}

}  // namespace sateen::detail::cuda
