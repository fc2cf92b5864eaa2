#include "graph/engine/engine_file.h"

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>
#include <system_error>

#include "core/files.h"
#include "graph/builder.h"
#include "ops/sparse_array.h"
#include "sparse/file.h"
#include "sparse/pattern.h"

namespace sateen::detail::graph {
namespace {

constexpr const char* kVersionKey = "sateen.engine";
constexpr const char* kVersion = "1";
constexpr const char* kGraphKey = "sateen.graph";
constexpr const char* kChecksumsKey = "sateen.checksums";
constexpr const char* kShapeSuffix = ".used_as";
/// By Pruning::Shape.
constexpr std::array<std::string_view, 3> kShapeNames = {"matrix", "transposed", "filter"};

Checksum listed_checksum(const nlohmann::json& table, const std::string& name) {
  const auto found = table.find(name);
  const auto checksum =
      found != table.end() && found->is_string() ? parse_checksum(*found) : std::nullopt;
  if (!checksum) reject("it has no checksum for \"", name, '"');
  return *checksum;
}

Pruning::Shape shape_in_model(const std::map<std::string, std::string>& metadata,
                              const std::string& name, const Dims& shape) {
  const auto entry = metadata.find(name + kShapeSuffix);
  if (entry == metadata.end()) return Pruning::Shape::matrix;
  const auto* const found = std::ranges::find(kShapeNames, entry->second);
  if (found == kShapeNames.end() || shape.size() != 2)
    reject("its entry \"", entry->first, "\" is not valid");
  return static_cast<Pruning::Shape>(found - kShapeNames.begin());
}

/// Takes each sparse weight's arrays out of `weights`, and puts the weight in.
void expand_sparse(const std::map<std::string, std::string>& metadata, Weights& weights) {
  std::shared_ptr<OpenFile> spill;
  for (const auto& [key, pattern] : metadata) {
    if (!key.ends_with(kPatternSuffix)) continue;
    const std::string name = key.substr(0, key.size() - kPatternSuffix.size());
    safetensors::Contents contents{{*metadata.find(key)}, {}};
    if (const auto shape = metadata.find(name + ".shape"); shape != metadata.end())
      contents.metadata.insert(*shape);
    std::vector<Array> held;
    for (const char* part : {".values", ".positions", ".columns"}) {
      const auto entry = weights.extract(name + part);
      if (entry.empty()) continue;
      const Array& array = held.emplace_back(entry.mapped()->read());
      contents.arrays[entry.key()] = {safetensors::type_name(array.dtype), array.shape,
                                      array.bytes()};
    }
    const PortableTensor tensor = take_tensor(contents, name, pattern);
    check_shape(tensor.shape);
    const Array dense = Array::empty(tensor.matrix.dtype, tensor.shape);
    lay_out(tensor, Device::cpu(), {}).to_dense(dense.view());
    if (!spill) spill = OpenFile::temporary();
    const Pruning pruning{tensor.matrix.form.pattern, shape_in_model(metadata, name, tensor.shape)};
    weights[name] = std::make_shared<const StoredWeight>(name, dense, pruning, spill);
  }
}

}  // namespace

void write_engine(const std::filesystem::path& path, const Description& model,
                  const Weights& weights) {
  safetensors::Contents contents{{{kVersionKey, kVersion}, {kGraphKey, model.text}}, {}};
  std::list<PortableTensor> compressed;
  for (const auto& [name, weight] : weights) {
    const std::optional<Pruning>& pruning = weight->pruning();
    if (!pruning) continue;
    if (pruning->shape != Pruning::Shape::matrix)
      contents.metadata[name + kShapeSuffix] = kShapeNames[static_cast<int>(pruning->shape)];
    const SparseTensor tensor =
        sparse::from_dense(weight->read().view(), pattern_name(pruning->pattern));
    add_tensor(contents, name, compressed.emplace_back(read_back(tensor, {})));
  }
  nlohmann::json checksums = nlohmann::json::object();
  for (const auto& [name, array] : contents.arrays)
    checksums[name] = to_text(checksum_of(array.bytes));
  for (const auto& [name, weight] : weights) {
    if (weight->pruning()) continue;
    if (checksums.contains(name) || name == "__metadata__")
      reject("a weight cannot be named \"", name, '"');
    contents.arrays[name] = {safetensors::type_name(weight->dtype()), weight->shape(), {}};
    checksums[name] = to_text(weight->checksum());
  }
  contents.metadata[kChecksumsKey] =
      nlohmann::json{{"graph", to_text(checksum_of(model.text))}, {"arrays", checksums}}.dump();

  // One dense weight at a time is in memory.
  const safetensors::Layout layout = safetensors::lay_out(contents);
  try {
    replace_file(destination_of(path), [&](const WriteBytes& write) {
      write(layout.header);
      for (const std::string& name : layout.order) {
        const auto dense = weights.find(name);
        dense != weights.end() ? write(dense->second->read().bytes())
                               : write(contents.arrays[name].bytes);
      }
    });
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "Engine.save: cannot write " + path.string());
  }
}

std::pair<Description, Weights> read_engine(const std::filesystem::path& path) {
  const std::shared_ptr<const OpenFile> file = OpenFile::open(path, "Engine.load");
  safetensors::Header header = safetensors::read_header(*file, 2 * kMaxDescriptionBytes);
  auto& metadata = header.metadata;
  if (!metadata.contains(kVersionKey))
    reject("it is a safetensors file, but holds no engine; see `sateen build`");
  if (metadata[kVersionKey] != kVersion) {
    reject("it has format ", metadata[kVersionKey], ", and this version of Sateen reads ", kVersion,
           "; upgrade Sateen");
  }
  const auto checksums = nlohmann::json::parse(metadata[kChecksumsKey], nullptr, false);
  if (listed_checksum(checksums, "graph") != checksum_of(metadata[kGraphKey]) ||
      !checksums.contains("arrays")) {
    reject("its graph is damaged");
  }
  Description model = Description::parse(std::move(metadata[kGraphKey]));

  Weights weights;
  for (const auto& [name, entry] : header.arrays) {
    check_shape(entry.shape);
    weights[name] = std::make_shared<const StoredWeight>(
        name, entry.dtype, entry.shape, StoredWeight::InFile{file, entry.offset},
        listed_checksum(checksums["arrays"], name));
  }
  expand_sparse(metadata, weights);
  return {std::move(model), std::move(weights)};
}

}  // namespace sateen::detail::graph
