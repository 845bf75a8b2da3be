#include "runtime/cuda/compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <new>

#include "ir/diagnostics.h"
#include "ir/tiles.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cuda {
namespace {

constexpr std::array<const char*, 2> kOptions = {"--std=c++17", "--disable-warnings"};
// Earlier versions crash on line information for some calls of a function that is not inlined.
constexpr int kFirstWithSafeLineInfo = 12020;
constexpr int kFirstWithMinimalHeader = 12040;
constexpr int kFirstWithOwnCache = 12090;

// Keeps the host's locale, on this thread, from changing how literals are read.
class PlainLocale {
 public:
  PlainLocale() : plain_(newlocale(LC_ALL_MASK, "C", nullptr)), outer_(uselocale(plain_)) {}
  PlainLocale(const PlainLocale&) = delete;
  PlainLocale& operator=(const PlainLocale&) = delete;
  ~PlainLocale() {
    uselocale(outer_);
    freelocale(plain_);
  }

 private:
  locale_t plain_, outer_;
};

class Program {
 public:
  Program(const Nvrtc& nvrtc, const Compilation& compilation) : api_(nvrtc.api), version_(nvrtc.version) {
    require_nvrtc(api_.create(&handle_, compilation.source.c_str(), (compilation.name + ".cu").c_str(), 0,
                              nullptr, nullptr));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { api_.destroy(&handle_); }

  // `kind` is "sm" for a CUBIN, or "compute" for PTX. `is_exact` allows what only that architecture has.
  const Program& compile(std::string_view kind, int architecture, bool is_exact = true) const {
    const std::string target = fmt::format("--gpu-architecture={}_{}{}", kind, architecture,
                                           is_exact && architecture == ir::kWithWarpgroups ? "a" : "");
    std::vector<const char*> options(kOptions.begin(), kOptions.end());
    options.push_back(target.c_str());
    if (version_ >= kFirstWithSafeLineInfo) options.push_back("--generate-line-info");
    // Reading the declarations for textures and the device's runtime is a quarter of a small kernel's time.
    if (version_ >= kFirstWithMinimalHeader) options.push_back("--minimal");
    // It would store each kernel a second time, out of the reach of our settings.
    if (version_ >= kFirstWithOwnCache) options.push_back("--no-cache");
    const PlainLocale locale;
    const Status status = api_.compile(handle_, static_cast<int>(options.size()), options.data());
    if (status == kNvrtcOutOfMemory) throw std::bad_alloc();
    if (status != kSuccess)
      throw ir::InternalError("NVRTC refused a generated kernel:\n" + text(api_.log_size, api_.log));
    return *this;
  }

  std::string cubin() const { return bytes(api_.cubin_size, api_.cubin); }
  std::string ptx() const { return text(api_.ptx_size, api_.ptx); }

 private:
  using Measure = Status (*)(Handle, size_t*);
  using Read = Status (*)(Handle, char*);

  static void require_nvrtc(Status status) {
    if (status == kNvrtcOutOfMemory) throw std::bad_alloc();
    if (status != kSuccess) throw ir::InternalError(fmt::format("NVRTC failed with status {}", status));
  }

  std::string bytes(Measure measure, Read read) const {
    size_t size = 0;
    require_nvrtc(measure(handle_, &size));
    std::string result(size, '\0');
    require_nvrtc(read(handle_, result.data()));
    return result;
  }

  std::string text(Measure measure, Read read) const {
    std::string result = bytes(measure, read);
    return result.erase(result.find_last_not_of('\0') + 1);
  }

  ForkGuard guard_;
  const NvrtcApi& api_;
  int version_;
  Handle handle_ = nullptr;
};

}  // namespace

std::string compiler_obstacle(Destination destination) {
  try {
    nvrtc_build_for(destination);
    return "";
  } catch (const ir::UserError& error) {
    if (error.kind != ir::ErrorKind::Unavailable) throw;
    return error.message;
  }
}

std::string compile_ptx(const Compilation& compilation) {
  const Nvrtc& nvrtc = nvrtc_for(compilation.destination);
  // The newest architecture that NVRTC knows and that this GPU can run.
  const int nearest =
      *std::prev(std::ranges::upper_bound(nvrtc.architectures, compilation.destination.architecture));
  return Program(nvrtc, compilation)
      .compile("compute", nearest, nearest == compilation.destination.architecture)
      .ptx();
}

std::string compile_image(const Compilation& compilation) {
  const Nvrtc& nvrtc = nvrtc_for(compilation.destination);
  const int architecture = compilation.destination.architecture;
  if (!nvrtc.knows(architecture)) return compile_ptx(compilation);
  return Program(nvrtc, compilation).compile("sm", architecture).cubin();
}

CacheKey key_of(const Compilation& compilation, std::string_view build) {
  std::string options = std::to_string(compilation.destination.architecture);
  for (const char* option : kOptions) options += option;
  return {"cuda", {build, options, compilation.name, compilation.source}};
}

CacheKey key_of(const Compilation& compilation) {
  return key_of(compilation, nvrtc_build_for(compilation.destination));
}

std::string cached_image(const Compilation& compilation, const DiskCache& cache) {
  if (std::optional<std::string> image = cache.read(key_of(compilation))) return std::move(*image);
  std::string image = compile_image(compilation);
  cache.write(key_of(compilation, nvrtc_for(compilation.destination).build), compilation.name, image);
  return image;
}

}  // namespace sparloom::runtime::cuda
