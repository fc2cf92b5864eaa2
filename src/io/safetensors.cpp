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

/// In the order of DType.
constexpr std::array<std::string_view, kElementTypes.size()> kTypeNames = {
    "F32", "F16", "BF16", "BOOL", "I32", "I64", "U8"};

std::optional<DType> type_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypeNames, name);
  return found != kTypeNames.end() ? std::optional(static_cast<DType>(found - kTypeNames.begin()))
                                   : std::nullopt;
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

/// Its offset is within the data.
Header::Entry to_entry(const std::string& name, const Json& entry, std::int64_t data_bytes) {
  const Json& type = field(entry, "dtype", name);
  const auto dtype = type.is_string() ? type_named(type.get<std::string>()) : std::nullopt;
  if (!dtype) refuse("the type of \"", name, "\" is not F32, F16, BF16, BOOL, I32, I64 or U8");
  const Dims shape = to_shape(field(entry, "shape", name), name);
  const Dims range =
      to_counts(field(entry, "data_offsets", name), concat("place of \"", name, '"'));
  const std::int64_t bytes = shape.product() * size_of(*dtype);
  if (range.size() != 2 || range[1] - range[0] != bytes || range[1] > data_bytes) {
    refuse('"', name, "\" needs ", bytes, " of the ", data_bytes,
           " bytes of data, and has offsets ", range,
           range.size() == 2 && range[1] > data_bytes ? ", as if the file were cut short" : "");
  }
  return {*dtype, shape, static_cast<std::uint64_t>(range[0])};
}

std::map<std::string, std::string> to_metadata(const Json& entry) {
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_text)) {
    refuse("its metadata is not a table of strings");
  }
  return entry.get<std::map<std::string, std::string>>();
}

std::uint64_t bytes_of(const Header::Entry& entry) {
  return entry.shape.product() * size_of(entry.dtype);
}

void check_arrays_fill(const Header& header, std::uint64_t data_bytes) {
  std::vector<std::pair<std::size_t, std::size_t>> ranges = {{data_bytes, 0}};
  for (const auto& [name, entry] : header.arrays)
    ranges.emplace_back(entry.offset, bytes_of(entry));
  std::ranges::sort(ranges);
  std::size_t end = 0;
  for (const auto& [first, size] : ranges) {
    if (first != end) refuse("its arrays overlap or leave a gap at offset ", end);
    end += size;
  }
}

std::uint64_t checked_length(std::uint64_t length, std::uint64_t file_bytes) {
  if (file_bytes < kLengthBytes || length > file_bytes - kLengthBytes) {
    refuse("it ends before a safetensors header would, so it is cut short or of another kind");
  }
  return length;
}

Header parse_header(std::string_view text, std::uint64_t file_bytes) {
  const Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) refuse("its header is not a JSON object");
  const std::uint64_t start = kLengthBytes + text.size();
  Header header;
  for (const auto& item : json.items()) {
    if (item.key() == kMetadata) {
      header.metadata = to_metadata(item.value());
    } else {
      header.arrays[item.key()] =
          to_entry(item.key(), item.value(), static_cast<std::int64_t>(file_bytes - start));
    }
  }
  check_arrays_fill(header, file_bytes - start);
  for (auto& [name, entry] : header.arrays) entry.offset += start;
  return header;
}

}  // namespace

std::string_view Contents::take_bytes(const std::string& name, DType dtype, const Dims& shape) {
  const auto entry = arrays.extract(name);
  if (entry.empty() || entry.mapped().dtype != type_name(dtype) || entry.mapped().shape != shape)
    refuse("it needs an array \"", name, "\" of ", type_name(dtype), " with shape ", shape);
  return entry.mapped().bytes;
}

std::string type_name(DType dtype) { return std::string(kTypeNames[static_cast<int>(dtype)]); }

Layout lay_out(const Contents& contents) {
  Json header = {{kMetadata, contents.metadata}};
  Layout layout;
  std::size_t end = 0;
  // Wide elements come first, so that every array is aligned.
  for (const int size : {8, 4, 2, 1}) {
    for (const auto& [name, array] : contents.arrays) {
      if (size_of(*type_named(array.dtype)) != size) continue;
      const std::size_t bytes = array.shape.product() * size;
      header[name] = {{"dtype", array.dtype},
                      {"shape", std::vector(array.shape.begin(), array.shape.end())},
                      {"data_offsets", {end, end + bytes}}};
      layout.order.push_back(name);
      end += bytes;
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

  layout.header = std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
  return layout;
}

std::string encode(const Contents& contents) {
  auto [file, order] = lay_out(contents);
  for (const std::string& name : order) file += contents.arrays.at(name).bytes;
  return file;
}

Contents decode(std::string_view file) {
  std::uint64_t length = 0;
  if (file.size() >= kLengthBytes) std::memcpy(&length, file.data(), kLengthBytes);
  length = checked_length(length, file.size());
  Header header = parse_header(file.substr(kLengthBytes, length), file.size());
  Contents contents{std::move(header.metadata), {}};
  for (const auto& [name, entry] : header.arrays) {
    contents.arrays[name] = {type_name(entry.dtype), entry.shape,
                             file.substr(entry.offset, bytes_of(entry))};
  }
  return contents;
}

Header read_header(const OpenFile& file, std::uint64_t most_bytes) {
  std::uint64_t length = 0;
  const bool has_length = file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (checked_length(length, has_length ? file.size() : 0) > most_bytes) {
    refuse("its header takes ", length, " bytes, and may take ", most_bytes);
  }
  std::string text(length, ' ');
  if (!file.read(kLengthBytes, std::as_writable_bytes(std::span(text))))
    refuse("its header cannot be read");
  return parse_header(text, file.size());
}

Dims parse_shape(const std::string& text, const std::string& owner) {
  return to_shape(Json::parse(text, nullptr, false), owner);
}

}  // namespace sateen::detail::safetensors
