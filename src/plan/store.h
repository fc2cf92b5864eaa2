// The tuning store: a file that processes share, and this process's copy of it. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/backend.h"
#include "plan/store_format.h"
#include "plan/warnings.h"

namespace sateen::detail::store {

/// Grows whenever `find` may have a new answer. It touches neither a lock nor the file.
std::uint64_t revision();

/// Finds the file anew from the environment, and reads it if it has changed. So do all below.
void refresh();

/// The last entry for the problem that names one of its candidates.
std::optional<TuningEntry> find(const Problem& problem, std::span<const Candidate> candidates,
                                Warnings& warnings);

/// If the file cannot be written, the entry serves this process and is saved with the next one.
void add(TuningEntry entry, Warnings& warnings);

struct Summary {
  /// Empty if there is neither a cache folder nor a named file.
  std::string path;
  std::size_t entries = 0;
  std::size_t damaged = 0;
  /// Entries that only this process has.
  std::size_t unsaved = 0;
  /// Why the whole file is ignored; empty if it is not.
  std::string fault;
};
Summary summary();

}  // namespace sateen::detail::store
