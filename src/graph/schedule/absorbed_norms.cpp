#include "graph/schedule/absorbed_norms.h"

#include <algorithm>

#include "graph/schedule/layer_calls.h"
#include "graph/schedule/steps.h"
#include "graph/shapes.h"
#include "plan/devices.h"
#include "plan/shortlist.h"

namespace sateen::detail::graph {
namespace {

/// Empty unless the epilogue is at most a rounding, a product with a vector and a sum with one.
std::optional<TokenNorm> as_token_norm(const Normalization& p) {
  TokenNorm norm{p.centred, p.epsilon};
  const std::vector<Instruction>& code = p.program.code;
  std::size_t value = p.program.results[0].instruction;
  const auto peel = [&](Op op, std::optional<Matrix>& vector) {
    for (int side = 0; side < 2 && !vector && code[value].op == op; ++side) {
      const Instruction& leaf = code[code[value].args[side]];
      if (leaf.op != Op::operand || p.operands[leaf.args[0]].row_stride != 0) continue;
      vector = p.operands[leaf.args[0]];
      value = code[value].args[1 - side];
    }
  };
  peel(Op::add, norm.bias);
  peel(Op::multiply, norm.weight);
  norm.rounds_first =
      code[value].op == (p.x.dtype == DType::float16 ? Op::as_float16 : Op::as_bfloat16);
  if (norm.rounds_first) value = code[value].args[0];
  const bool plain = code[value].op == Op::product && p.parts == 1 && p.batch.empty() &&
                     p.x.dtype == p.outputs[0].dtype;
  return plain ? std::optional(norm) : std::nullopt;
}

/// Makes a copy of `reader` that reads the norm's input.
Step with_norm(Step reader, const Step& step, const TokenNorm& norm, Device device) {
  for (std::size_t i = 0; i < places_of_x(reader); ++i)
    reader.places[i].buffer = step.places[0].buffer;
  reader.places[0].offset = step.places[0].offset;
  const std::vector<TensorView> pretended = pretend_views(step.places, device);
  std::vector<Place> vectors;
  for (const auto& vector : {norm.weight, norm.bias}) {
    if (!vector) continue;
    const auto found =
        std::ranges::find(pretended, static_cast<void*>(vector->data), &TensorView::data);
    vectors.push_back(step.places.at(found - pretended.begin()));
  }
  amend(reader, vectors, [norm](Problem& problem, std::span<const TensorView> views) {
    TokenNorm& own = std::get<Product>(problem).norm.emplace(norm);
    for (Matrix* vector : {own.weight ? &*own.weight : nullptr, own.bias ? &*own.bias : nullptr}) {
      if (vector == nullptr) continue;
      vector->data = static_cast<std::byte*>(views.front().data);
      vector->value = Matrix::kConstant;
      views = views.subspan(1);
    }
  });
  reader.fused.insert(reader.fused.begin(), step.operation);
  reader.absorbed.push_back(step.origin);
  reader.absorbed.insert(reader.absorbed.end(), step.absorbed.begin(), step.absorbed.end());
  return reader;
}

/// Returns whether the `readers`, which are all that use its result, have taken over the step.
bool absorb(const Schedule& schedule, const Step& step, std::span<Step* const> readers) {
  const Place& x = step.places[0];
  const Place& result = step.places.back();
  const auto is_result = [&](const Place& place) { return place.buffer == result.buffer; };
  // A state may change before the readers run.
  if (readers.empty() || std::ranges::any_of(schedule.outputs, is_result) ||
      !is_row_major(x.shape, x.strides) || !is_row_major(result.shape, result.strides) ||
      schedule.buffers[x.buffer].resident)
    return false;
  const auto problem = problem_of(step, schedule.device);
  const auto* whole = problem ? std::get_if<Normalization>(&*problem) : nullptr;
  const auto norm = whole != nullptr ? as_token_norm(*whole) : std::nullopt;
  if (!norm) return false;

  const Backend& backend = backend_for(schedule.device);
  const auto estimate = [&](const Problem& each) {
    return ranked_candidates(backend, each).front().microseconds;
  };
  double gain = 0;
  std::vector<Step> changed;
  for (const Step* reader : readers) {
    const Place& read = reader->places[0];
    const auto before = problem_of(*reader, schedule.device);
    const auto* product = before ? std::get_if<Product>(&*before) : nullptr;
    if (product == nullptr || reader->operation != "linear" || !is_result(read) ||
        read.offset != result.offset || !is_row_major(read.shape, read.strides) ||
        product->m != whole->m || product->k != whole->n ||
        std::ranges::count_if(reader->places, is_result) != static_cast<int>(places_of_x(*reader)))
      return false;
    changed.push_back(with_norm(*reader, step, *norm, schedule.device));
    const auto after = problem_of(changed.back(), schedule.device);
    if (!after || !backend.can_normalize(std::get<Product>(*after))) return false;
    gain += estimate(*before) - estimate(*after);
  }
  if (gain + estimate(*problem) <= 0) return false;
  for (std::size_t i = 0; i < readers.size(); ++i) *readers[i] = std::move(changed[i]);
  return true;
}

}  // namespace

void absorb_norms(Schedule& schedule) {
  if (schedule.device == Device::cpu()) return;
  const auto users = users_of_buffers(schedule);
  for (Step& step : schedule.steps) {
    const std::vector<Step*>& of_result = users[step.places.back().buffer];
    if (step.operation.ends_with("_norm") && of_result.front() == &step &&
        absorb(schedule, step, std::span(of_result).subspan(1)))
      step.places.clear();
  }
  std::erase_if(schedule.steps, [](const Step& step) { return step.places.empty(); });
}

}  // namespace sateen::detail::graph
