// Times all the passes on a kernel with bound loops, in each barrier mode. That bounds the barrier pass.
#include <algorithm>
#include <chrono>

#include "bench/common/table.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"

namespace {

namespace sl = sparloom;

double median_milliseconds(const sl::Program& program, sl::Barriers barriers) {
  const sl::Kernel kernel = sl::compile(program, sl::Target::cuda(), {.barriers = barriers});
  std::vector<double> times(51);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    sl::tools::Variant::direct(kernel);
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int count, char** arguments) {
  std::vector<std::string> paths(arguments + 1, arguments + count);
  if (paths.empty()) paths = {SPARLOOM_EXAMPLES "/ge_spmm.loom", SPARLOOM_EXAMPLES "/ge_spmm_scheduled.loom"};
  bench::Table table("Milliseconds in all passes", {{"auto"}, {"block"}, {"manual"}});
  for (const std::string& path : paths) {
    table.add_row(path.substr(path.rfind('/') + 1), [&] {
      const sl::Program program = sl::load(path);
      return std::vector<bench::Cell>{median_milliseconds(program, sl::Barriers::automatic),
                                      median_milliseconds(program, sl::Barriers::block),
                                      median_milliseconds(program, sl::Barriers::manual)};
    });
  }
  return table.finish() > 0 ? 1 : 0;
}
