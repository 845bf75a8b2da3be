#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sparloom::runtime {

// A 128-bit digest of everything that decides some compiled code.
class CacheKey {
 public:
  // `kind` is a short lower-case word, such as "cuda". The parts are told apart by their lengths.
  CacheKey(std::string_view kind, std::initializer_list<std::string_view> parts);

  // "kind-digest", which is also the entry's file name.
  const std::string& name() const { return name_; }

 private:
  std::string name_;
};

struct CacheEntry {
  std::string name;
  std::string label;  // what its writer called it
  int64_t bytes = 0;
};

// Bytes kept in a folder, for any number of threads and processes. It is only ever a shortcut: a damaged
// entry is a miss, and a folder that cannot be written stores nothing.
class DiskCache {
 public:
  static constexpr int64_t kDefaultLimit = int64_t{256} << 20;

  // An empty folder turns the cache off.
  explicit DiskCache(std::string folder, int64_t limit_bytes = kDefaultLimit);
  // SPARLOOM_CACHE_DIR, else $XDG_CACHE_HOME/sparloom, else ~/.cache/sparloom.
  // SPARLOOM_CACHE_MB sets the limit, and 0 turns the cache off.
  static DiskCache from_environment();

  std::optional<std::string> read(const CacheKey& key) const;
  // Past the limit, this drops the entries that were used longest ago.
  void write(const CacheKey& key, std::string_view label, std::string_view bytes) const;

  // The most recently used come first.
  std::vector<CacheEntry> list() const;
  // Removes the cache's own files and no others. Returns how many, or throws a UserError if one stays.
  int64_t clear() const;

  const std::string& folder() const { return folder_; }
  int64_t limit_bytes() const { return limit_bytes_; }

 private:
  std::string folder_;
  int64_t limit_bytes_;
};

}  // namespace sparloom::runtime
