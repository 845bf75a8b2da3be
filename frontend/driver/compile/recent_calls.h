// What the latest direct calls worked out from their arguments. A loop mostly repeats them with other arrays.
#pragma once

#include <algorithm>
#include <list>
#include <mutex>

#include "frontend/driver/call/call_key.h"
#include "runtime/launch/launcher.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {

struct Compiled;

// Thread-safe, because an entry is taken out while it is in use.
template <class Value>
class RecentCalls {
 public:
  struct Entry {
    CallKey key;
    std::optional<Value> value;
  };
  // A list of one entry, so that the entry keeps its address as it is taken and given back.
  using Loan = std::list<Entry>;

  // The value is empty if no recent call had this key. A loan that is not given back, as after an exception,
  // is forgotten.
  Loan take(CallKey key) {
    Loan loan;
    const runtime::ForkSafeLock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found != entries_.end()) {
      loan.splice(loan.begin(), entries_, found);
    } else {
      loan.push_back({std::move(key), std::nullopt});
    }
    return loan;
  }

  void give_back(Loan loan) {
    const runtime::ForkSafeLock lock(mutex_);
    entries_.splice(entries_.begin(), loan);
    if (entries_.size() > kMostEntries) entries_.pop_back();
  }

 private:
  static constexpr size_t kMostEntries = 16;

  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
};

// What a direct call keeps for the next with the same key. Between calls its addresses are stale, and it
// holds no memory for workspaces. It must not be copied or moved, since `workspaces` points into `resources`.
struct PreparedCall {
  Binding binding;
  const Compiled* compiled = nullptr;  // null if each call needs a plan of its own
  runtime::Resources resources;
  runtime::WorkspaceBlock workspaces;
  std::optional<runtime::Launcher> launcher;
};

}  // namespace sparloom::driver
