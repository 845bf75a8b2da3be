#include "runtime/cache/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <system_error>

#include "ir/diagnostics.h"
#include "runtime/process/environment.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace sparloom::runtime {
namespace {

constexpr std::array<char, 8> kMagic = {'s', 'p', 'a', 'r', 'l', 'o', 'o', 'm'};
constexpr uint32_t kFormatVersion = 1;
constexpr size_t kDigestLength = 32;
constexpr size_t kLongestLabel = 256;
constexpr std::string_view kDraftSuffix = ".draft-XXXXXX";

// An entry is this, its label, then its bytes.
struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t label_size = 0;
  uint64_t checksum = 0;

  bool is_known() const {
    return magic == kMagic && version == kFormatVersion && label_size <= kLongestLabel;
  }
};

// Covers the name too, so an entry copied over another is a miss.
uint64_t checksum_of(const CacheKey& key, uint32_t label_size, std::string_view rest) {
  return XXH3_64bits_withSeed(rest.data(), rest.size(),
                              XXH3_64bits(key.name().data(), key.name().size()) + label_size);
}

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  explicit File(const std::string& path) : File(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  bool read(void* target, size_t size) const {
    return ::read(descriptor_, target, size) == static_cast<ssize_t>(size);
  }
  bool write(const void* source, size_t size) const {
    return ::write(descriptor_, source, size) == static_cast<ssize_t>(size);
  }

 private:
  int descriptor_;
};

// An entry, or a draft of one. The folder may hold other things too.
bool is_own_file(std::string_view name) {
  const size_t dash = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz");
  if (dash == 0 || dash == std::string_view::npos || name[dash] != '-') return false;
  const size_t end = std::min(name.find_first_not_of("0123456789abcdef", dash + 1), name.size());
  return end == dash + 1 + kDigestLength && (end == name.size() || name.substr(end).starts_with(".draft-"));
}

struct StoredFile {
  std::string name;
  int64_t bytes = 0;
  std::pair<int64_t, int64_t> last_use;
};

// The most recently used come first.
std::vector<StoredFile> own_files(const std::string& folder) {
  std::vector<StoredFile> files;
  const auto close_folder = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close_folder)> directory(opendir(folder.c_str()));
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    struct stat status = {};
    if (is_own_file(entry->d_name) && fstatat(dirfd(directory.get()), entry->d_name, &status, 0) == 0 &&
        S_ISREG(status.st_mode)) {
      files.push_back({entry->d_name, status.st_size, {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
    }
  }
  std::ranges::sort(files, std::greater(), &StoredFile::last_use);
  return files;
}

void make_private_folders(const std::string& folder) {
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    mkdir(folder.substr(0, end).c_str(), S_IRWXU);
  }
}

void trim(const std::string& folder, int64_t limit) {
  int64_t total = 0;
  for (const StoredFile& file : own_files(folder)) {
    total += file.bytes;
    if (total > limit) unlink((folder + "/" + file.name).c_str());
  }
}

std::string label_of(const std::string& path) {
  const File file(path);
  Header header;
  if (!file.read(&header, sizeof header) || !header.is_known()) return "";
  std::string label(header.label_size, ' ');
  if (!file.read(label.data(), label.size())) return "";
  std::ranges::replace_if(label, [](unsigned char c) { return c < ' '; }, '?');
  return label;
}

std::string default_folder() {
  if (std::string folder = environment("SPARLOOM_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string caches = environment("XDG_CACHE_HOME"); caches.starts_with('/'))
    return caches + "/sparloom";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/sparloom";
}

}  // namespace

CacheKey::CacheKey(std::string_view kind, std::initializer_list<std::string_view> parts) {
  std::string text = fmt::format("{};", kFormatVersion);
  for (const std::string_view part : parts) text.append(fmt::format("{}:", part.size())).append(part);
  const XXH128_hash_t digest = XXH3_128bits(text.data(), text.size());
  name_ = fmt::format("{}-{:016x}{:016x}", kind, digest.high64, digest.low64);
}

DiskCache::DiskCache(std::string folder, int64_t limit_bytes)
    : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

DiskCache DiskCache::from_environment() {
  const std::string text = environment("SPARLOOM_CACHE_MB");
  if (text.empty()) return DiskCache(default_folder());
  uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw ir::UserError(
        ir::ErrorKind::Argument, {},
        fmt::format("SPARLOOM_CACHE_MB is '{}', but must be a whole number of megabytes", text));
  }
  return DiskCache(megabytes == 0 ? "" : default_folder(), int64_t{megabytes} << 20);
}

std::optional<std::string> DiskCache::read(const CacheKey& key) const {
  if (folder_.empty()) return std::nullopt;
  const File file(folder_ + "/" + key.name());
  struct stat status = {};
  if (fstat(file.descriptor(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  // An entry is code that will run, so another user's is not trusted.
  if (status.st_uid != geteuid() && status.st_uid != 0) return std::nullopt;
  Header header;
  if (status.st_size < static_cast<int64_t>(sizeof header) || status.st_size > limit_bytes_)
    return std::nullopt;
  std::string rest(status.st_size - sizeof header, '\0');
  if (!file.read(&header, sizeof header) || !header.is_known() || !file.read(rest.data(), rest.size()) ||
      header.checksum != checksum_of(key, header.label_size, rest)) {
    return std::nullopt;
  }
  futimens(file.descriptor(), nullptr);
  return rest.erase(0, header.label_size);
}

void DiskCache::write(const CacheKey& key, std::string_view label, std::string_view bytes) const {
  if (folder_.empty()) return;
  label = label.substr(0, kLongestLabel);
  const std::string rest = std::string(label).append(bytes);
  if (static_cast<int64_t>(sizeof(Header) + rest.size()) > limit_bytes_) return;
  Header header{.label_size = static_cast<uint32_t>(label.size())};
  header.checksum = checksum_of(key, header.label_size, rest);

  make_private_folders(folder_);
  const std::string path = folder_ + "/" + key.name();
  std::string draft = path + std::string(kDraftSuffix);
  const File file(mkostemp(draft.data(), O_CLOEXEC));
  if (file.descriptor() < 0) return;
  if (!file.write(&header, sizeof header) || !file.write(rest.data(), rest.size()) ||
      rename(draft.c_str(), path.c_str()) != 0) {
    unlink(draft.c_str());
  }
  // Listing a full folder is slow. With the checksum as a random number, it happens about once for each 32nd
  // of the limit that is written.
  if (header.checksum % (limit_bytes_ / 32 + 1) <= sizeof header + rest.size()) trim(folder_, limit_bytes_);
}

std::vector<CacheEntry> DiskCache::list() const {
  std::vector<CacheEntry> entries;
  for (const StoredFile& file : own_files(folder_)) {
    entries.push_back({file.name, label_of(folder_ + "/" + file.name), file.bytes});
  }
  return entries;
}

int64_t DiskCache::clear() const {
  int64_t count = 0;
  for (const StoredFile& file : own_files(folder_)) {
    const std::string path = folder_ + "/" + file.name;
    if (unlink(path.c_str()) == 0) {
      ++count;
    } else if (errno != ENOENT) {
      throw ir::UserError(ir::ErrorKind::Data, {},
                          fmt::format("cannot remove {}: {}", path, std::generic_category().message(errno)));
    }
  }
  return count;
}

}  // namespace sparloom::runtime
