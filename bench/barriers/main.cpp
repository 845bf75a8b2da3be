// Times all the passes on a kernel with bound loops, in each barrier mode. That bounds the barrier pass.
#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "bench/common/table.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"

namespace {

namespace sl = sparloom;

double median_milliseconds(const sl::Program& program, sl::Barriers barriers) {
  const sl::Kernel kernel = sl::compile(program, sl::Target::cuda(), {.barriers = barriers});
  std::vector<double> times(51);
  for (double& time : times) {
    const std::clock_t start = std::clock();
    sl::tools::Variant::direct(kernel);
    time = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int count, char** arguments) {
  setenv("SPARLOOM_CACHE_MB", "0", 1);
  std::vector<std::string> paths(arguments + 1, arguments + count);
  if (paths.empty()) paths = {SPARLOOM_EXAMPLES "/ge_spmm.loom", SPARLOOM_EXAMPLES "/ge_spmm_scheduled.loom"};
  bench::Table table("Milliseconds of processor time in all passes", {{"auto"}, {"block"}, {"manual"}});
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
