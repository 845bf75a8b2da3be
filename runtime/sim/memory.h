// The memory of one simulated run, with every access checked.
#pragma once

#include <optional>
#include <unordered_map>

#include "runtime/sim/bytecode.h"
#include "runtime/sim/clocks.h"
#include "runtime/sim/reports.h"

namespace sparloom::sim {

// Each access is by a thread of the running block, at the instruction `at`, to that instruction's array.
class Memory {
 public:
  Memory(const Bytecode& code, const Invocation& call, const Reporter& reporter, const Clocks& clocks);

  void begin_block(int64_t block);
  void allocate_local(int thread, const Instruction& at);
  Value load(int thread, const Instruction& at, int64_t offset);
  void store(int thread, const Instruction& at, int64_t offset, Value value);
  // For a global cell.
  Value fetch_add(int thread, const Instruction& at, int64_t offset, Value amount);
  // Counts an arrival, and says whether it is the last.
  bool arrive(int thread, const Instruction& at, int64_t offset, int64_t expected);
  void require_aligned(const Instruction& at, int64_t offset) const;

  // An engine's access counts as made both when it starts and when it is awaited. Any other that meets it in
  // between is an error.
  void commit(int thread, ir::Engine engine);
  void await(int thread, ir::Engine engine, int pending);

  // The first read of a cell that nothing had written. It gave zero and the run went on, because a write
  // that nothing orders after it makes it a race instead.
  const std::optional<ir::UserError>& unwritten_read() const { return unwritten_read_; }

  // Puts global memory back as it was, and forgets all accesses.
  void undo();

 private:
  struct Slot {
    Value value;
    bool written = false;
    int32_t open_reads = 0, open_writes = 0;  // that an engine has started
  };
  struct OpenAccess {
    const Instruction* at = nullptr;
    int64_t offset = 0;
  };
  // The groups of one thread and engine, oldest first. The last is not yet committed.
  using Groups = std::vector<std::vector<OpenAccess>>;
  // A shared cell holds its value; a global one, the value before the first write.
  struct Cell : Slot {
    int64_t block = -1;  // that last used a shared cell
    CellHistory history;
  };
  static constexpr int64_t kPageCells = 64;
  using Page = std::array<Cell, kPageCells>;

  struct Array {
    ir::Space space = ir::Space::Global;
    ir::Type type = ir::Type::F32;
    bool written = false;
    ir::Interval bounds;
    void* global = nullptr;
    int64_t start = 0;
    std::vector<Cell> shared;
    std::unordered_map<int64_t, Page> pages;
  };

  Array& array_for(int thread, const Instruction& at, int64_t offset);
  Slot& slot_for(Array& array, int thread, const Instruction& at, int64_t offset);
  Slot& record(Array& array, int thread, const Instruction& at, int64_t offset);
  Groups& groups_of(int thread, ir::Engine engine) { return groups_[thread][static_cast<size_t>(engine)]; }
  Value contents(const Slot& slot, int thread, const Instruction& at, int64_t offset);
  Value update(int thread, const Instruction& at, int64_t offset, Value operand);
  int32_t number_of(const Instruction& at) const {
    return static_cast<int32_t>(&at - code_.instructions.data());
  }
  Witness witness(const Access& access) const;

  const Bytecode& code_;
  const Reporter& reporter_;
  const Clocks& clocks_;
  std::vector<Array> arrays_;
  std::vector<Slot> locals_;
  std::vector<std::array<Groups, 2>> groups_;
  int64_t block_ = 0;
  std::optional<ir::UserError> unwritten_read_;
};

}  // namespace sparloom::sim
