#include "runtime/cuda/faults.h"

#include <fmt/format.h>

namespace sparloom::runtime::cuda {
namespace {

constexpr size_t kSlotsAtOnce = 1024;
// A launch may still be running when its slot and its messages are given up. So both wait in a queue.
constexpr size_t kRestingSlots = 512;
constexpr size_t kRestingLaunches = 64;

void zero_now(const Context& context, Address memory, size_t bytes) {
  const Current api(context);
  const OutsideCapture outside(driver());
  const Owned stream = make_stream();
  require(api->fill_bytes(memory, 0, bytes, stream.get()), "clear memory");
  context.synchronize(stream.get());
}

}  // namespace

int64_t FaultBoard::enroll(std::vector<ir::Expr> checks) {
  const std::lock_guard lock(mutex_);
  keep_spare_slots();  // so that a first run need not allocate
  checks_.emplace(++last_launch_, std::move(checks));
  return last_launch_;
}

void FaultBoard::withdraw(int64_t launch) {
  const std::lock_guard lock(mutex_);
  withdrawn_.push_back(launch);
  if (withdrawn_.size() <= kRestingLaunches) return;
  checks_.erase(withdrawn_.front());
  withdrawn_.pop_front();
}

void FaultBoard::keep_spare_slots() {
  if (spare_.size() > kRestingSlots) return;
  const Current api(*context_);
  const OutsideCapture outside(driver());
  const Address claims =
      address_of(memory_.emplace_back(context_->allocate(kSlotsAtOnce * sizeof(unsigned))).get());
  zero_now(*context_, claims, kSlotsAtOnce * sizeof(unsigned));
  void* host = nullptr;
  require(api->allocate_host(&host, kSlotsAtOnce * sizeof(FaultReport), kHostDeviceMapped),
          "allocate pinned memory");
  memory_.emplace_back(host, [context = context_](void* memory) {
    context->clean_up([&](const DriverApi& usable) { usable.release_host(memory); });
  });
  Address mapped = 0;
  require(api->mapped_address(&mapped, host, 0), "map pinned memory");
  for (size_t i = 0; i < kSlotsAtOnce; ++i) {
    spare_.push_front({std::construct_at(static_cast<FaultReport*>(host) + i),
                       {claims + i * sizeof(unsigned), mapped + i * sizeof(FaultReport)}});
  }
}

FaultSlot FaultBoard::take_slot() {
  const std::lock_guard lock(mutex_);
  keep_spare_slots();
  const FaultSlot slot = spare_.front();
  if (slot.report->launch != 0) {
    zero_now(*context_, slot.parameter.claimed, sizeof(unsigned));
    slot.report->launch = 0;
  }
  spare_.pop_front();
  return slot;
}

void FaultBoard::return_slot(const FaultSlot& slot) {
  const std::lock_guard lock(mutex_);
  spare_.push_back(slot);
}

ir::UserError FaultBoard::error_of(const FaultReport& report) const {
  const auto found = checks_.find(report.launch);
  if (found != checks_.end()) return ir::fault_error(found->second.at(report.site), report.fault);
  return {ir::ErrorKind::Data,
          {},
          fmt::format("a kernel that has since been dropped met the value {}, outside {}..{}",
                      report.fault.value, report.fault.begin, report.fault.end)};
}

void FaultBoard::throw_report(const FaultSlot& slot, Handle stream) {
  const std::lock_guard lock(mutex_);
  if (slot.report->launch == 0) return;
  const Current api(*context_);
  // Freeing the slot must not become part of a graph, so the report waits for a later call.
  if (context_->is_capturing(stream)) return;
  const ir::UserError error = error_of(*slot.report);
  slot.report->launch = 0;
  const OutsideCapture outside(driver());
  const bool is_idle = api->query_stream(stream) == kSuccess;
  require(api->fill_bytes(slot.parameter.claimed, 0, sizeof(unsigned), stream), "clear memory");
  // After a check, the next run may be on any stream.
  if (is_idle) context_->synchronize(stream);
  throw ir::UserError(error);
}

FaultMailbox::~FaultMailbox() {
  if (board_ && driver_if_usable() != nullptr) board_->return_slot(slot_);
}

FaultParameter FaultMailbox::parameter(const std::shared_ptr<FaultBoard>& board, int64_t launch) {
  if (!has_slot_.load(std::memory_order_acquire)) {
    driver();  // a forked child gets its error before it can meet a lock that its parent held
    const std::lock_guard lock(mutex_);
    if (!board_) {
      slot_ = board->take_slot();
      board_ = board;
      has_slot_.store(true, std::memory_order_release);
    }
  }
  if (board != board_) throw ir::InternalError("one fault channel serves two CUDA contexts");
  return {slot_.parameter.claimed, slot_.parameter.report, launch};
}

void FaultMailbox::throw_if_faulted(Handle stream) {
  if (!has_slot_.load(std::memory_order_acquire)) return;
  driver();  // a forked child does not have the pinned memory
  if (slot_.report->launch.load(std::memory_order_acquire) != 0) board_->throw_report(slot_, stream);
}

}  // namespace sparloom::runtime::cuda
