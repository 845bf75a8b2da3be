#include "bench/cpu/contest.h"

#include <fmt/format.h>
#include <sparloom/tools.h>

namespace bench {

Planned planned(const Setting& setting, const sl::Program& program, std::vector<sl::Argument> arguments,
                const std::vector<std::string>& constants) {
  std::shared_ptr<sl::Plan> plan;
  const double seconds = seconds_of([&] {
    const sl::Kernel kernel = sl::compile(program, sl::Target::cpu(), {.threads = setting.threads});
    plan = std::make_shared<sl::Plan>(kernel.plan(arguments, {.constant = constants, .tune = setting.tune}));
  });
  std::erase_if(arguments,
                [&](const sl::Argument& given) { return std::ranges::count(constants, given.name) > 0; });
  return {[plan, arguments] { plan->run(arguments); }, 1e3 * seconds,
          1e3 * sl::tools::set_up_times(*plan).plan, static_cast<double>(plan->memory_bytes())};
}

std::string title(const Setting& setting, std::string_view workload) {
  return fmt::format("{}; {} thread{}; milliseconds", workload, setting.threads,
                     setting.threads == 1 ? "" : "s");
}

}  // namespace bench
