#include "io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/support.h"

namespace sateen::detail::safetensors {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr const char* kMetadata = "__metadata__";
constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw ValueError(concat(parts...));
}

/// 0 for a type that Sateen does not write.
int element_bytes(const std::string& dtype) {
  if (dtype == "F32") return 4;
  if (dtype == "F16" || dtype == "BF16") return 2;
  return dtype == "U8" ? 1 : 0;
}

Dims to_counts(const Json& list, const std::string& what) {
  const auto is_count = [](const Json& each) {
    return each.is_number_unsigned() && each.get<double>() <= kMaxArrayExtent;
  };
  if (!list.is_array() || list.size() > kMaxRank ||
      !std::all_of(list.begin(), list.end(), is_count)) {
    refuse("the ", what, " is not a short list of counts");
  }
  Dims counts;
  for (const Json& each : list) counts.push_back(each.get<std::int64_t>());
  return counts;
}

Dims to_shape(const Json& list, const std::string& owner) {
  const Dims shape = to_counts(list, concat("shape of \"", owner, '"'));
  double elements = 1;
  for (const std::int64_t size : shape) elements *= std::max(static_cast<double>(size), 1.0);
  if (elements > kMaxArrayExtent)
    refuse('"', owner, "\" has shape ", shape, ", which is too large");
  return shape;
}

const Json& field(const Json& entry, const char* key, const std::string& name) {
  if (!entry.contains(key)) refuse('"', name, "\" has no ", key);
  return entry.at(key);
}

Array to_array(const std::string& name, const Json& entry, std::string_view data) {
  const Json& dtype = field(entry, "dtype", name);
  const int size = dtype.is_string() ? element_bytes(dtype.get<std::string>()) : 0;
  if (size == 0) refuse("the type of \"", name, "\" is not F32, F16, BF16 or U8");
  const Dims shape = to_shape(field(entry, "shape", name), name);
  const Dims range =
      to_counts(field(entry, "data_offsets", name), concat("place of \"", name, '"'));
  const std::int64_t bytes = shape.product() * size;
  if (range.size() != 2 || range[1] - range[0] != bytes || range[1] > std::ssize(data)) {
    refuse('"', name, "\" needs ", bytes, " of the ", data.size(),
           " bytes of data, and has offsets ", range);
  }
  return {dtype.get<std::string>(), shape, data.substr(range[0], bytes)};
}

std::map<std::string, std::string> to_metadata(const Json& entry) {
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_text)) {
    refuse("its metadata is not a table of strings");
  }
  return entry.get<std::map<std::string, std::string>>();
}

void check_arrays_fill(const Contents& contents, std::string_view data) {
  std::vector<std::pair<std::size_t, std::size_t>> ranges = {{data.size(), 0}};
  for (const auto& [name, array] : contents.arrays) {
    ranges.emplace_back(array.bytes.data() - data.data(), array.bytes.size());
  }
  std::ranges::sort(ranges);
  std::size_t end = 0;
  for (const auto& [first, size] : ranges) {
    if (first != end) refuse("its arrays overlap or leave a gap at offset ", end);
    end += size;
  }
}

}  // namespace

std::string encode(const Contents& contents) {
  Json header = {{kMetadata, contents.metadata}};
  std::vector<std::string_view> parts;
  std::size_t end = 0;
  // Wide elements come first, so that every array is aligned.
  for (const int size : {4, 2, 1}) {
    for (const auto& [name, array] : contents.arrays) {
      if (element_bytes(array.dtype) != size) continue;
      header[name] = {{"dtype", array.dtype},
                      {"shape", std::vector(array.shape.begin(), array.shape.end())},
                      {"data_offsets", {end, end + array.bytes.size()}}};
      parts.push_back(array.bytes);
      end += array.bytes.size();
    }
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    refuse("save: a name is not UTF-8; rename the tensor");
  }
  const std::uint64_t length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');

  std::string file(reinterpret_cast<const char*>(&length), kLengthBytes);
  file.reserve(kLengthBytes + length + end);
  file += text;
  for (const std::string_view part : parts) file += part;
  return file;
}

Contents decode(std::string_view file) {
  std::uint64_t length = 0;
  if (file.size() >= kLengthBytes) std::memcpy(&length, file.data(), kLengthBytes);
  if (file.size() < kLengthBytes || length > file.size() - kLengthBytes) {
    refuse("it ends before a safetensors header would");
  }
  const Json header = Json::parse(file.substr(kLengthBytes, length), nullptr, false);
  if (!header.is_object()) refuse("its header is not a JSON object");

  const std::string_view data = file.substr(kLengthBytes + length);
  Contents contents;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadata) {
      contents.metadata = to_metadata(item.value());
    } else {
      contents.arrays[item.key()] = to_array(item.key(), item.value(), data);
    }
  }
  check_arrays_fill(contents, data);
  return contents;
}

Dims parse_shape(const std::string& text, const std::string& owner) {
  return to_shape(Json::parse(text, nullptr, false), owner);
}

}  // namespace sateen::detail::safetensors
