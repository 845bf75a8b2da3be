#include "runtime/cuda/locations.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "runtime/process/environment.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cuda {
namespace {

namespace fs = std::filesystem;

struct AddedFolders {
  std::mutex mutex;
  std::vector<fs::path> folders;
};

AddedFolders no_folders() { return {}; }

std::vector<fs::path> added_folders() {
  AddedFolders& added = made_once<no_folders>();
  const ForkSafeLock lock(added.mutex);
  return added.folders;
}

// The folder of Python packages that this library was installed under, or an empty path.
fs::path own_package_folder() {
  Dl_info library = {};
  if (dladdr(reinterpret_cast<void*>(&own_package_folder), &library) == 0) return {};
  for (fs::path folder = library.dli_fname; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "site-packages" || folder.filename() == "dist-packages") return folder;
  }
  return {};
}

// An environment's lib/python*/site-packages.
std::vector<fs::path> package_folders_under(const fs::path& prefix) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(prefix / "lib", error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with("python"))
      folders.push_back(entry->path() / "site-packages");
  }
  std::ranges::sort(folders);
  return folders;
}

}  // namespace

std::vector<std::string> toolkit_paths(const std::string& file) {
  std::vector<std::string> paths = {file};
  for (const std::string& root :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (root.empty()) continue;
    for (const char* folder : {"/lib64/", "/lib/"})
      paths.push_back(std::string(root).append(folder).append(file));
  }
  return paths;
}

std::vector<std::string> packaged_nvrtc_paths(int major) {
  std::vector<std::string> paths;
  const auto look_in = [&](const fs::path& folder) {
    std::error_code error;
    const std::string path = in_real_folder(folder / fmt::format("libnvrtc.so.{}", major));
    if (fs::exists(path, error) && std::ranges::count(paths, path) == 0) paths.push_back(path);
  };
  const auto look_among_packages = [&](const fs::path& folder) {
    look_in(folder / "nvidia/cuda_nvrtc/lib");
    look_in(folder / fmt::format("nvidia/cu{}/lib", major));
  };
  std::ranges::for_each(added_folders(), look_among_packages);
  if (const fs::path own = own_package_folder(); !own.empty()) look_among_packages(own);
  for (const std::string& prefix : {environment("VIRTUAL_ENV"), environment("CONDA_PREFIX")}) {
    if (prefix.empty()) continue;
    std::ranges::for_each(package_folders_under(prefix), look_among_packages);
    look_in(fs::path(prefix) / "lib");
  }
  return paths;
}

std::string in_real_folder(const std::string& path) {
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(path, error).parent_path(), error);
  return error ? "" : (folder / fs::path(path).filename()).string();
}

void add_package_folder(const std::string& folder) {
  AddedFolders& added = made_once<no_folders>();
  const ForkSafeLock lock(added.mutex);
  if (std::ranges::count(added.folders, fs::path(folder)) == 0) added.folders.emplace_back(folder);
}

}  // namespace sparloom::runtime::cuda
