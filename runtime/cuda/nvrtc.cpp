#include "runtime/cuda/nvrtc.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>

#include "ir/diagnostics.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cuda/library.h"
#include "runtime/cuda/locations.h"
#include "runtime/process/environment.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;
constexpr int kNewestMajor = 13;

int major_of(int version) { return version / 1000; }

// A driver loads no code from a newer major version, so its own comes first.
std::vector<std::string> candidate_paths(Destination destination) {
  if (std::string chosen = environment("SPARLOOM_NVRTC"); !chosen.empty()) return {std::move(chosen)};
  std::vector<std::string> paths;
  const int first = destination.driver_version > 0 ? major_of(destination.driver_version) : kNewestMajor;
  const auto add = [&](int major) {
    for (std::string& path : toolkit_paths(fmt::format("libnvrtc.so.{}", major)))
      paths.push_back(std::move(path));
    for (std::string& path : packaged_nvrtc_paths(major)) paths.push_back(std::move(path));
  };
  add(first);
  for (int major = kNewestMajor; major >= kOldestMajor; --major) {
    if (major != first) add(major);
  }
  return paths;
}

std::string not_found() {
  const std::string chosen = environment("SPARLOOM_NVRTC");
  if (!chosen.empty())
    return fmt::format("NVRTC was not found: SPARLOOM_NVRTC is '{}', which is not that library", chosen);
  return "NVRTC was not found: install the CUDA toolkit, version 12 or 13, or pip's nvidia-cuda-nvrtc-cu12, "
         "or set SPARLOOM_NVRTC to a libnvrtc.so";
}

// Changes whenever the file does. Empty if there is none.
std::string stamp_of(const std::string& path) {
  struct stat file = {};
  return stat(path.c_str(), &file) == 0 ? fmt::format("{} {} {}", path, file.st_size, file.st_mtime) : "";
}

// Nothing if the file is not NVRTC.
std::optional<Nvrtc> open_nvrtc(const std::string& path) {
  Library library({path});
  Nvrtc found;
#define SPARLOOM_BIND(name, symbol, ...) library.bind(found.api.name, #symbol);
  SPARLOOM_NVRTC_FUNCTIONS(SPARLOOM_BIND)
#undef SPARLOOM_BIND
  int major = 0;
  int minor = 0;
  int count = 0;
  if (!library.missing().empty() || found.api.version(&major, &minor) != kSuccess ||
      found.api.architecture_count(&count) != kSuccess) {
    return {};
  }
  found.version = 1000 * major + 10 * minor;
  found.architectures.resize(count);
  if (found.api.architectures(found.architectures.data()) != kSuccess) return {};
  std::ranges::sort(found.architectures);
  found.path = in_real_folder(library.path());
  found.build = stamp_of(found.path);
  return found;
}

// NVRTC opens its builtins by name alone, which fails where its folder is not on the loader's path. Gives why
// they could not be opened for it, or nothing.
std::string open_builtins(const Nvrtc& nvrtc) {
  const std::string builtins = "libnvrtc-builtins.so." + version_text(nvrtc.version);
  if (Library({fs::path(nvrtc.path).replace_filename(builtins), builtins})) return "";
  return fmt::format("NVRTC is incomplete: {} was not found beside {}", builtins, nvrtc.path);
}

class Finder {
 public:
  std::string build_for(Destination destination) {
    const ForkSafeLock lock(mutex_);
    return choice_for(destination).build;
  }

  const Nvrtc& load_for(Destination destination) {
    const ForkSafeLock lock(mutex_);
    Choice& choice = choice_for(destination);
    if (choice.loaded != nullptr) return *choice.loaded;
    const Nvrtc* remembered = open(choice.path);
    if (remembered != nullptr && open_builtins(*remembered).empty()) {
      choice.loaded = remembered;
    } else {
      choice = search(destination);
    }
    return *choice.loaded;
  }

 private:
  struct Choice {
    std::string path;
    std::string build;
    const Nvrtc* loaded = nullptr;
  };

  // Loading NVRTC takes longer than all else that a warm process does, so the cache remembers what the search
  // finds, under all that steers it. A later process takes that very file, whichever copy its host has loaded
  // under the same name, and so finds the code that was compiled before.
  static CacheKey key_of_search(Destination destination) {
    std::string candidates;
    for (const std::string& path : candidate_paths(destination))
      candidates += path + ' ' + stamp_of(path) + '\n';
    return {"nvrtc",
            {candidates, environment("LD_LIBRARY_PATH"), stamp_of("/etc/ld.so.cache"),
             fmt::format("{} {}", destination.architecture, destination.driver_version)}};
  }

  Choice& choice_for(Destination destination) {
    if (const auto found = choices_.find(destination); found != choices_.end()) return found->second;
    const std::string path = DiskCache::from_environment().read(key_of_search(destination)).value_or("");
    Choice choice = {path, stamp_of(path)};
    if (choice.build.empty()) choice = search(destination);
    return choices_[destination] = std::move(choice);
  }

  Choice search(Destination destination) {
    const Nvrtc* best = nullptr;
    std::vector<std::string> obstacles;
    for (const std::string& path : candidate_paths(destination)) {
      const Nvrtc* nvrtc = open(path);
      if (nvrtc == nullptr) continue;
      std::string obstacle = nvrtc->obstacle_to(destination);
      if (obstacle.empty()) obstacle = open_builtins(*nvrtc);
      if (!obstacle.empty()) {
        if (std::ranges::count(obstacles, obstacle) == 0) obstacles.push_back(obstacle);
        continue;
      }
      if (best == nullptr || nvrtc->knows(destination.architecture)) best = nvrtc;
      if (best->knows(destination.architecture)) break;
    }
    if (best == nullptr) refuse(obstacles);
    DiskCache::from_environment().write(key_of_search(destination), "the path of NVRTC", best->path);
    return {best->path, best->build, best};
  }

  [[noreturn]] static void refuse(const std::vector<std::string>& obstacles) {
    std::string report;
    for (const std::string& obstacle : obstacles) report += obstacle + "; ";
    throw ir::UserError(
        ir::ErrorKind::Unavailable, {},
        report.empty() ? not_found() : report + "install another NVRTC, or set SPARLOOM_NVRTC to one");
  }

  const Nvrtc* open(const std::string& path) {
    if (const auto found = opened_.find(path); found != opened_.end()) return &found->second;
    std::optional<Nvrtc> nvrtc = open_nvrtc(path);
    return nvrtc ? &opened_.emplace(path, std::move(*nvrtc)).first->second : nullptr;
  }

  std::mutex mutex_;
  std::map<std::string, Nvrtc> opened_;
  std::map<Destination, Choice> choices_;
};

Finder make_finder() { return {}; }

}  // namespace

std::string Nvrtc::name() const { return "NVRTC " + version_text(version); }

bool Nvrtc::knows(int architecture) const { return std::ranges::binary_search(architectures, architecture); }

std::string Nvrtc::obstacle_to(Destination destination) const {
  if (architectures.empty() || destination.architecture < architectures.front()) {
    return fmt::format("{} is too new to compile for sm_{}", name(), destination.architecture);
  }
  if (destination.driver_version == 0) return "";
  const std::string driver = version_text(destination.driver_version);
  if (major_of(version) > major_of(destination.driver_version)) {
    return fmt::format("{} is too new for the driver, which has CUDA {}", name(), driver);
  }
  // Machine code loads throughout a major version, but a driver cannot read PTX that is newer than itself.
  if (!knows(destination.architecture) && version > destination.driver_version) {
    return fmt::format("{} lacks sm_{}, and its PTX is too new for the driver, which has CUDA {}", name(),
                       destination.architecture, driver);
  }
  return "";
}

const Nvrtc& nvrtc_for(Destination destination) { return made_once<make_finder>().load_for(destination); }

std::string nvrtc_build_for(Destination destination) {
  return made_once<make_finder>().build_for(destination);
}

}  // namespace sparloom::runtime::cuda
