#include "graph/schedule/rounded_tokens.h"

#include <algorithm>

#include "graph/schedule/steps.h"
#include "plan/devices.h"

namespace sateen::detail::graph {
namespace {

bool rounds_its_tokens(const Step& step) {
  const auto* codes = step.weight && step.weight->weight
                          ? std::get_if<QuantizedTensor>(&*step.weight->weight)
                          : nullptr;
  return codes != nullptr && codes->quantization().activations;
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
    keeps_floats =
        keeps_floats || !reads ||
        std::ranges::count_if(user->places, is_result) > static_cast<int>(places_of_x(*user));
  }
  const auto written = readers.empty() ? std::nullopt : problem_of(writer, schedule.device);
  if (!written) return;

  const Backend& backend = backend_for(schedule.device);
  const TokenShape shape = tokens_written(base_of(*written));
  // What a reader asks for, if it can also take `given`.
  const auto wanted_by = [&](const Step* reader, std::optional<TokenRounding> given) {
    auto read = problem_of(*reader, schedule.device);
    auto* product = read ? std::get_if<Product>(&*read) : nullptr;
    if (product == nullptr || product->m != shape.tokens || product->k != shape.features)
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
  }
  amend(writer, {&codes, keeps_floats ? 1U : 0U},
        [rounding](Problem& problem, std::span<const TensorView> more) {
          ProblemBase& p = base_of(problem);
          for (const TensorView& view : more) {
            Matrix output = p.outputs[0];
            output.data = static_cast<std::byte*>(view.data);
            output.value = Matrix::kConstant;
            p.outputs.push_back(output);
            p.program.results.push_back(p.program.results[0]);
          }
          p.outputs.back().rounding = rounding;
        });
  for (Step* reader : readers) {
    for (std::size_t i = 0; i < places_of_x(*reader); ++i) reader->places[i].buffer = codes.buffer;
    amend(*reader, {},
          [rounding](Problem& problem, auto) { std::get<Product>(problem).a.rounding = rounding; });
  }
}

}  // namespace

void round_tokens_where_written(Schedule& schedule) {
  const auto users = users_of_buffers(schedule);
  for (Step& step : schedule.steps) {
    const int buffer = step.places.back().buffer;
    if (users[buffer].front() != &step || schedule.buffers[buffer].resident) continue;
    hand_over(schedule, step, {users[buffer].begin() + 1, users[buffer].end()});
  }
}

}  // namespace sateen::detail::graph
