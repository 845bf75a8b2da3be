// Any text must give a user error, or go through the checker, the passes and the CUDA generator.
// It must also have a gradient that can be read back, or a refusal.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "sparloom/sparloom.h"
#include "sparloom/tools.h"

namespace sl = sparloom;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const sl::Program program = sl::parse({reinterpret_cast<const char*>(data), size});
    // The passes are slow under a sanitizer, so the text's length picks one of the four variants.
    const bool on_gpu = size % 2 == 0;
    const sl::Kernel kernel = sl::compile(program, on_gpu ? sl::Target::cuda() : sl::Target::cpu());
    const auto variant =
        size % 4 < 2 ? sl::tools::Variant::direct(kernel) : sl::tools::Variant::planned(kernel, {});
    variant.explain();
    if (on_gpu) variant.source();
    std::vector<std::string> floats;
    for (const sl::Parameter& parameter : kernel.parameters()) {
      if (parameter.role == sl::Parameter::Role::input && parameter.type >= sl::f16 &&
          parameter.type <= sl::f64 && parameter.kind != sl::Parameter::Kind::pattern)
        floats.push_back(parameter.name);
    }
    sl::gradient(program, floats);
  } catch (const sl::Error& error) {
    // Its later lines quote the kernel, which may say anything.
    const std::string_view report(error.what(), std::strcspn(error.what(), "\n"));
    const bool is_unwritten =
        report.find("error: the gradient cannot be written") != std::string_view::npos &&
        report.find("limit") == std::string_view::npos;
    if (error.kind() != sl::Error::Kind::internal && !is_unwritten) return 0;
    std::fprintf(stderr, "%s\n", error.what());
    std::abort();
  }
  return 0;
}
