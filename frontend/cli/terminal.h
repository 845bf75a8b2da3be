// Results go to standard output; reports and progress to standard error.
#pragma once

#include <chrono>
#include <string>

namespace sparloom::cli {

// Both add a last newline if there is none.
void print(std::string_view text);
// Colours the severities on a terminal.
void report(std::string_view text);

// Throws if anything printed was lost.
void finish_printing();

// A line that shows on a terminal once the work has taken a while, and is erased at the end.
class Progress {
 public:
  explicit Progress(std::string activity) : activity_(std::move(activity)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // With no total, `done` counts bytes.
  void update(int64_t done, int64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  std::string activity_;
  Clock::time_point next_ = Clock::now() + std::chrono::milliseconds(400);
  bool shown_ = false;
};

}  // namespace sparloom::cli
