#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <set>

#include "frontend/backend/backend.h"

namespace sparloom::driver {

// Takes one kernel's warnings to the user, each distinct one once. Thread-safe.
class Warnings final : public runtime::WarningSink {
 public:
  using Callback = std::function<void(const std::string& report)>;

  // With no callback they go to standard error.
  explicit Warnings(Callback callback) : callback_(std::move(callback)) {}

  // These only queue, so they may be called on any thread and in the middle of a run.
  void add(const ir::Note& warning) override;
  void add_report(const std::string& report);
  void add_all(const std::vector<ir::Note>& warnings);

  // Hands over what is queued. Call it on the user's thread, with no lock held. If the callback throws, the
  // rest wait for the next call.
  void deliver() {
    if (has_queued_.load(std::memory_order_acquire)) deliver_queued();
  }

 private:
  void queue(std::pair<int, std::string> key, const std::function<std::string()>& make_report);
  void deliver_queued();

  Callback callback_;
  std::mutex mutex_;
  std::set<std::pair<int, std::string>> seen_;  // by line and message
  std::deque<std::string> queued_;
  std::atomic<bool> has_queued_ = false;
};

// For several kernels that stand for one, and mostly have the same warnings: the user hears each once.
Warnings::Callback without_repeats(const Warnings::Callback& callback);

}  // namespace sparloom::driver
