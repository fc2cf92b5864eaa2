#include "plan/store.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "core/files.h"
#include "core/support.h"
#include "plan/devices.h"

namespace sateen::detail::store {
namespace {

namespace fs = std::filesystem;

std::atomic<std::uint64_t> current_revision = 0;

/// A missing file is an empty store.
std::string read_text(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!fs::exists(status)) return {};
  if (!fs::is_regular_file(status)) throw UnusableStore("it is not a regular file");
  if (auto text = read_file(path)) return std::move(*text);
  throw UnusableStore("it cannot be read");
}

class StoreFile {
 public:
  explicit StoreFile(fs::path path) : path_(std::move(path)) {}

  void reload_if_changed() {
    const FileStamp stamp = stamp_of(path_);
    if (stamp && stamp == stamp_) return;
    stamp_ = stamp;
    const bool had_entries = !contents_.entries.empty();
    try {
      std::string text = read_text(path_);
      if (text == text_ && fault_.empty()) return;
      contents_ = parse_store(text);
      text_ = std::move(text);
      fault_.clear();
    } catch (const UnusableStore& error) {
      contents_ = {};
      fault_ = error.what();
    }
    devices_.clear();
    for (const TuningEntry& entry : contents_.entries) devices_.insert(entry.key.device);
    if (had_entries || !contents_.entries.empty()) ++current_revision;
  }

  std::optional<TuningEntry> find(const Problem& problem, std::span<const Candidate> candidates,
                                  Warnings& warnings) {
    warn_of_faults(base_of(problem).device, warnings);
    if (contents_.entries.empty() && unsaved_.empty()) return std::nullopt;
    const TuningKey key = tuning_key(problem);
    for (const auto* entries : {&unsaved_, &contents_.entries}) {
      for (auto entry = entries->rbegin(); entry != entries->rend(); ++entry) {
        if (entry->key != key) continue;
        if (std::ranges::count(candidates, entry->config, &Candidate::config) > 0) return *entry;
        warn_of_entry(concat("the config \"", entry->config, "\" does not exist for ", key.problem),
                      warnings);
      }
    }
    return std::nullopt;
  }

  void add(TuningEntry entry, Warnings& warnings) {
    unsaved_.push_back(std::move(entry));
    ++current_revision;
    try {
      if (fault_.empty()) save();
    } catch (const std::runtime_error& error) {
      if (std::exchange(warned_of_saving_, true)) return;
      warnings.push_back(concat("the tuning store ", path_.string(), " cannot be saved (",
                                error.what(), "), so new choices last only for this process; ",
                                "set SATEEN_TUNING_FILE to a file that can be written"));
    }
  }

  [[nodiscard]] Summary summary() const {
    return {path_, contents_.entries.size(), contents_.damaged.size(), unsaved_.size(), fault_};
  }

 private:
  void save() {
    if (path_.empty()) throw UnusableStore("there is no cache folder");
    const fs::path target = destination_of(path_);
    // Renaming would replace a file that its owner has write-protected.
    if (access(target.c_str(), W_OK) != 0 && errno != ENOENT) {
      throw std::system_error(errno, std::generic_category());
    }
    const FileLock lock(target);
    remove_partial_files(target);
    replace_file(target, extend_store(read_text(target), unsaved_));
    unsaved_.clear();
  }

  void warn_of_faults(Device in_use, Warnings& warnings) {
    if (!fault_.empty() && !std::exchange(warned_of_file_, true)) {
      warnings.push_back(concat("the tuning store ", path_.string(),
                                " is neither used nor changed, because ", fault_,
                                "; mend or remove it, or name another in SATEEN_TUNING_FILE"));
    }
    if (!contents_.damaged.empty()) {
      warn_of_entry(concat("entry ", contents_.damaged.front(),
                           " lacks a device, problem, epilogue or config string"),
                    warnings);
    }
    for (const std::string& device : devices_) {
      if (!is_foreign(device, in_use)) continue;
      warn_of_entry(concat("this machine has no device \"", device, "\""), warnings);
    }
  }

  void warn_of_entry(const std::string& reason, Warnings& warnings) {
    if (std::exchange(warned_of_entries_, true)) return;
    warnings.push_back(concat("the tuning store ", path_.string(),
                              " has entries that are ignored, and left in the file: ", reason));
  }

  fs::path path_;
  FileStamp stamp_;
  std::string text_;
  std::string fault_;
  StoreContents contents_;
  std::set<std::string> devices_;
  std::vector<TuningEntry> unsaved_;
  bool warned_of_file_ = false;
  bool warned_of_entries_ = false;
  bool warned_of_saving_ = false;
};

fs::path location() {
  if (fs::path named = path_from_environment("SATEEN_TUNING_FILE"); !named.empty()) return named;
  const fs::path folder = cache_directory();
  return folder.empty() ? folder : folder / "tuning.json";
}

/// The file that the environment names now, up to date and held by this thread alone.
class CurrentFile {
 public:
  CurrentFile() {
    // Never destroyed: other threads may still be planning while the process exits.
    static auto& files = *new std::map<fs::path, StoreFile>;
    const fs::path path = location();
    StoreFile* named = &files.try_emplace(path, path).first->second;
    if (std::exchange(file_, named) != named) ++current_revision;
    file_->reload_if_changed();
  }

  StoreFile* operator->() const { return file_; }

 private:
  static inline std::mutex mutex_;
  static inline StoreFile* file_ = nullptr;
  std::lock_guard<std::mutex> lock_{mutex_};
};

}  // namespace

std::uint64_t revision() { return current_revision.load(); }

void refresh() { const CurrentFile file; }

std::optional<TuningEntry> find(const Problem& problem, std::span<const Candidate> candidates,
                                Warnings& warnings) {
  return CurrentFile()->find(problem, candidates, warnings);
}

void add(TuningEntry entry, Warnings& warnings) { CurrentFile()->add(std::move(entry), warnings); }

Summary summary() { return CurrentFile()->summary(); }

}  // namespace sateen::detail::store
