// The tuning store as text: JSON of format 1.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "plan/tuning_key.h"

namespace sateen::detail {

struct TuningEntry {
  TuningKey key;
  std::string config;
  /// The times of this config and of the cost model's; 0 if unknown. They decide nothing.
  double microseconds = 0;
  double untuned_microseconds = 0;

  /// How many times faster than the cost model's choice it ran; 0 if unknown.
  [[nodiscard]] double gain() const {
    return microseconds > 0 ? untuned_microseconds / microseconds : 0;
  }
};

struct StoreContents {
  std::vector<TuningEntry> entries;
  /// The positions, from 1, of the entries that lack a field.
  std::vector<std::size_t> damaged;
};

/// The file as a whole cannot be used. The message says why.
class UnusableStore : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A blank text is an empty store. Throws UnusableStore.
StoreContents parse_store(std::string_view text);

/// The store with more entries at its end, and all that it held, understood or not. An entry is
/// not added twice. Throws UnusableStore.
std::string extend_store(std::string_view text, std::span<const TuningEntry> entries);

}  // namespace sateen::detail
