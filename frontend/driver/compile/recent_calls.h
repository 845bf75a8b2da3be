// What the latest direct calls worked out from their arguments. A loop mostly repeats them with other arrays.
#pragma once

#include <algorithm>
#include <list>
#include <mutex>

#include "frontend/driver/call/call_key.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {

struct Compiled;

// Thread-safe, because an entry is taken out while it is in use.
template <class Value>
class RecentCalls {
 public:
  // One entry. It stays at one address.
  using Loan = std::list<std::pair<CallKey, std::optional<Value>>>;

  // The value is empty if no recent call had this key.
  Loan take(CallKey key) {
    Loan loan;
    const runtime::ForkSafeLock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Loan::value_type::first);
    if (found != entries_.end()) {
      loan.splice(loan.begin(), entries_, found);
    } else {
      loan.emplace_back(std::move(key), std::nullopt);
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
  Loan entries_;  // the latest first
};

// A direct call that lacks only its workspaces.
struct PreparedCall {
  Binding binding;
  const Compiled* compiled = nullptr;
  runtime::Resources resources;
  runtime::WorkspaceBlock workspaces;
  std::optional<runtime::Launcher> launcher;
};

}  // namespace sparloom::driver
