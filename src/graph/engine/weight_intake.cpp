#include "graph/engine/weight_intake.h"

#include "graph/builder.h"
#include "graph/schedule/evaluate.h"
#include "ops/checks.h"
#include "sparse/pattern.h"

namespace sateen::detail::graph {
namespace {

std::shared_ptr<const StoredWeight> stored_copy(const std::string& name, const TensorView& view,
                                                DType dtype, std::optional<Pruning> pruning,
                                                const std::shared_ptr<OpenFile>& spill,
                                                void* stream) {
  check_view("engine", name, view);
  check_shape(view.shape);
  Array array = copy_to_host(pruning ? pruning->as_matrix(view) : view, stream);
  if (dtype != array.dtype) {
    Builder builder;
    const auto given = std::make_shared<const StoredWeight>(name, array, std::nullopt, nullptr);
    const Value converted = cast(builder.add(op::Weight{given}, array.dtype, array.shape), dtype);
    array = evaluate(builder.graph(), converted.id);
  }
  try {
    if (pruning) sparse::from_dense(array.view(), pattern_name(pruning->pattern));
  } catch (const std::invalid_argument& fault) {
    reject(name, " must have the zeros of ", pattern_name(pruning->pattern), " (", fault.what(),
           ")");
  }
  return std::make_shared<const StoredWeight>(name, std::move(array), pruning, spill);
}

}  // namespace

Weights take_weights(const std::map<std::string, TensorView>& arrays,
                     const std::map<std::string, Pruning>& pruned, void* stream) {
  const std::shared_ptr<OpenFile> spill = OpenFile::temporary();
  Weights weights;
  for (const auto& [name, view] : arrays) {
    const auto found = pruned.find(name);
    const auto pruning = found != pruned.end() ? std::optional(found->second) : std::nullopt;
    weights[name] = stored_copy(name, view, view.dtype, pruning, spill, stream);
  }
  return weights;
}

Weights replace_weights(const Description& model, Weights weights,
                        const std::map<std::string, TensorView>& arrays, void* stream) {
  const std::shared_ptr<OpenFile> spill = OpenFile::temporary();
  std::map<std::string, std::string> given_as;
  for (const auto& [given, view] : arrays) {
    const std::string& name = model.aliases.contains(given) ? model.aliases.at(given) : given;
    if (!weights.contains(name)) {
      if (model.unused.contains(given)) continue;
      reject("the model has no weight \"", given, '"');
    }
    const std::shared_ptr<const StoredWeight> old = weights[name];
    const Dims shape = old->pruning() ? old->pruning()->shape_in_model(old->shape()) : old->shape();
    if (view.shape != shape) reject(given, " has shape ", view.shape, ", and must have ", shape);
    if (view.dtype != old->dtype() && !(is_floating(view.dtype) && is_floating(old->dtype()))) {
      reject<TypeError>(given, " is ", view.dtype, ", and must be ", old->dtype());
    }
    weights[name] = stored_copy(name, view, old->dtype(), old->pruning(), spill, stream);
    if (!given_as.emplace(name, given).second && weights[name]->checksum() != old->checksum()) {
      reject(given, " and ", given_as[name],
             " are one tied weight, and were given different values");
    }
  }
  return weights;
}

}  // namespace sateen::detail::graph
