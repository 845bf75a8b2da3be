#include "frontend/driver/compile/warnings.h"

#include <cstdio>

#include "runtime/process/fork.h"

namespace sparloom::driver {

void Warnings::add(const ir::Note& warning) {
  queue({warning.span.line, warning.message},
        [&] { return ir::render("warning", warning.span, warning.message); });
}

void Warnings::add_report(const std::string& report) {
  queue({0, report}, [&] { return report; });
}

void Warnings::queue(std::pair<int, std::string> key, const std::function<std::string()>& make_report) {
  const runtime::ForkSafeLock lock(mutex_);
  if (!seen_.insert(std::move(key)).second) return;
  queued_.push_back(make_report());
  has_queued_.store(true, std::memory_order_release);
}

void Warnings::add_all(const std::vector<ir::Note>& warnings) {
  for (const ir::Note& warning : warnings) add(warning);
}

void Warnings::deliver_queued() {
  while (true) {
    std::string report;
    {
      const runtime::ForkSafeLock lock(mutex_);
      if (queued_.empty()) return;
      report = std::move(queued_.front());
      queued_.pop_front();
      has_queued_.store(!queued_.empty(), std::memory_order_release);
    }
    if (callback_) {
      callback_(report);
    } else {
      std::fprintf(stderr, "%s\n", report.c_str());
    }
  }
}

Warnings::Callback without_repeats(const Warnings::Callback& callback) {
  return [all = std::make_shared<Warnings>(callback)](const std::string& report) {
    all->add_report(report);
    all->deliver();
  };
}

}  // namespace sparloom::driver
