#include "plan/store_format.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/support.h"

namespace sateen::detail {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;
// A store nests three deep. Copying and printing recurse, so they need a bound.
constexpr int kMaxDepth = 64;

Json parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxDepth) throw UnusableStore("it is nested too deeply");
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    // The message starts with a code in brackets, and may end with much of the file.
    const std::string_view what = error.what();
    throw UnusableStore(concat("it is not valid JSON: ", what.substr(what.find(' ') + 1, 160)));
  }
}

Json parse_document(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) {
    return {{"format", kFormat}, {"entries", Json::array()}};
  }
  Json document = parse_json(text);
  if (!document.contains("format") || !document["format"].is_number()) {
    throw UnusableStore("it has no \"format\" number");
  }
  if (document["format"] != kFormat) {
    throw UnusableStore(concat("it has format ", document["format"].dump(),
                               ", and this version of Sateen reads format ", kFormat));
  }
  if (!document["entries"].is_array()) throw UnusableStore("it has no list of \"entries\"");
  return document;
}

std::optional<TuningEntry> read_entry(const Json& entry) {
  for (const char* field : {"device", "problem", "epilogue", "config"}) {
    if (!entry.contains(field) || !entry[field].is_string()) return std::nullopt;
  }
  const auto text = [&](const char* field) { return entry[field].get<std::string>(); };
  const auto time = [&](const char* field) {
    return entry.contains(field) && entry[field].is_number() ? entry[field].get<double>() : 0;
  };
  return TuningEntry{{text("device"), text("problem"), text("epilogue")},
                     text("config"),
                     time("microseconds"),
                     time("untuned_microseconds")};
}

Json write_entry(const TuningEntry& entry) {
  const auto rounded = [](double time) { return std::round(time * 100) / 100; };
  return {{"device", entry.key.device},
          {"problem", entry.key.problem},
          {"epilogue", entry.key.epilogue},
          {"config", entry.config},
          {"microseconds", rounded(entry.microseconds)},
          {"untuned_microseconds", rounded(entry.untuned_microseconds)}};
}

}  // namespace

StoreContents parse_store(std::string_view text) {
  const Json document = parse_document(text);
  StoreContents contents;
  std::size_t position = 0;
  for (const Json& item : document["entries"]) {
    ++position;
    if (auto entry = read_entry(item)) {
      contents.entries.push_back(std::move(*entry));
    } else {
      contents.damaged.push_back(position);
    }
  }
  return contents;
}

std::string extend_store(std::string_view text, std::span<const TuningEntry> entries) {
  Json document = parse_document(text);
  Json& items = document["entries"];
  for (const TuningEntry& entry : entries) {
    const auto repeats = [&](const Json& item) {
      const auto other = read_entry(item);
      return other && other->key == entry.key && other->config == entry.config;
    };
    if (std::none_of(items.begin(), items.end(), repeats)) items.push_back(write_entry(entry));
  }
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace sateen::detail
