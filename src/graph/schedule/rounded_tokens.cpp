#include "graph/schedule/rounded_tokens.h"

#include <algorithm>

#include "graph/schedule/layer_calls.h"
#include "plan/devices.h"

namespace sateen::detail::graph {
namespace {

/// A product's x, and the stand-in for its weight, which has x's buffer.
constexpr std::size_t kFactorPlaces = 2;

bool rounds_its_tokens(const Step& step) {
  const auto* codes = step.weight && step.weight->weight
                          ? std::get_if<QuantizedTensor>(&*step.weight->weight)
                          : nullptr;
  return codes != nullptr && codes->quantization().activations;
}

/// Empty unless the step is a single problem.
std::optional<Problem> problem_of(const Step& step, Device device) {
  const auto* make = std::get_if<Step::MakeDraft>(&step.work);
  if (make == nullptr) return std::nullopt;
  Draft draft = (*make)(pretend_views(step.places, device));
  if (draft.empty || draft.parts.size() != 1) return std::nullopt;
  return std::move(draft.parts[0]);
}

/// `change(problem)` is applied to each draft of the step.
void amend(Step& step, auto change) {
  step.work = [make = std::get<Step::MakeDraft>(step.work), change](auto views) {
    Draft draft = make(views);
    change(draft.parts[0]);
    return draft;
  };
}

/// The codes go to one more place, which comes just before the result's.
void add_rounded_output(Step& step, const Place& codes, TokenRounding rounding) {
  step.places.insert(step.places.end() - 1, codes);
  step.work = [make = std::get<Step::MakeDraft>(step.work),
               rounding](std::span<const TensorView> all) {
    std::vector<TensorView> views(all.begin(), all.end());
    views.erase(views.end() - 2);
    Draft draft = make(views);
    ProblemBase& problem = base_of(draft.parts[0]);
    Matrix output = problem.outputs[0];
    output.data = static_cast<std::byte*>(all[all.size() - 2].data);
    output.value = Matrix::kConstant;
    output.rounding = rounding;
    problem.outputs.push_back(output);
    problem.program.results.push_back(problem.program.results[0]);
    return draft;
  };
}

/// `users` are the other steps that have a place in the buffer which `writer` writes.
void hand_over(Schedule& schedule, Step& writer, const std::vector<Step*>& users) {
  const Place result = writer.places.back();
  const auto is_result = [&](const Place& place) { return place.buffer == result.buffer; };
  std::vector<Step*> readers;
  bool keeps_floats = std::ranges::any_of(schedule.outputs, is_result);
  for (Step* user : users) {
    if (is_result(user->places.back())) return;
    const Place& x = user->places[0];
    const bool reads = rounds_its_tokens(*user) && is_result(x) && x.offset == result.offset;
    if (reads) readers.push_back(user);
    keeps_floats = keeps_floats || !reads ||
                   std::any_of(user->places.begin() + kFactorPlaces, user->places.end(), is_result);
  }
  const auto written = readers.empty() ? std::nullopt : problem_of(writer, schedule.device);
  if (!written) return;

  const Backend& backend = backend_for(schedule.device);
  // What a reader asks for, if it can also take `given`.
  const auto wanted_by = [&](const Step* reader, std::optional<TokenRounding> given) {
    auto read = problem_of(*reader, schedule.device);
    auto* product = read ? std::get_if<Product>(&*read) : nullptr;
    if (product == nullptr || product->m != base_of(*written).m ||
        product->k != base_of(*written).n)
      return std::optional<TokenRounding>();
    product->a.rounding = given;
    return backend.rounding_for(*product);
  };
  const auto wanted = wanted_by(readers[0], std::nullopt);
  const auto rounding =
      wanted ? backend.rounding_by(*written, *wanted, keeps_floats) : std::nullopt;
  const auto agrees = [&](const Step* reader) { return wanted_by(reader, rounding) == wanted; };
  if (!rounding || !std::ranges::all_of(readers, agrees)) return;

  writer.fused.emplace_back("quantize");
  Place codes = result;
  if (keeps_floats) {
    codes.buffer = static_cast<int>(schedule.buffers.size());
    schedule.buffers.push_back({schedule.buffers[result.buffer].bytes});
    add_rounded_output(writer, codes, *rounding);
  } else {
    amend(writer,
          [rounding](Problem& problem) { base_of(problem).outputs[0].rounding = rounding; });
  }
  for (Step* reader : readers) {
    for (std::size_t i = 0; i < kFactorPlaces; ++i) reader->places[i].buffer = codes.buffer;
    amend(*reader,
          [rounding](Problem& problem) { std::get<Product>(problem).a.rounding = rounding; });
  }
}

}  // namespace

void round_tokens_where_written(Schedule& schedule) {
  std::vector<std::vector<Step*>> users(schedule.buffers.size());
  for (Step& step : schedule.steps) {
    for (const Place& place : step.places) {
      std::vector<Step*>& of_buffer = users[place.buffer];
      if (of_buffer.empty() || of_buffer.back() != &step) of_buffer.push_back(&step);
    }
  }
  for (Step& step : schedule.steps) {
    const int buffer = step.places.back().buffer;
    if (users[buffer].front() != &step || schedule.buffers[buffer].resident) continue;
    hand_over(schedule, step, {users[buffer].begin() + 1, users[buffer].end()});
  }
}

}  // namespace sateen::detail::graph
