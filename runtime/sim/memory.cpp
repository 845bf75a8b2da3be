#include "runtime/sim/memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace sparloom::sim {
namespace {

AccessKind kind_of(const Instruction& instruction) {
  if (instruction.opcode == Opcode::Load) return AccessKind::Read;
  return instruction.flag ? AccessKind::Atomic : AccessKind::Write;
}

}  // namespace

Memory::Memory(const Bytecode& code, const Invocation& call, const Reporter& reporter, const Clocks& clocks)
    : code_(code), reporter_(reporter), clocks_(clocks), locals_(code.local_cells * code.threads()) {
  for (const ArrayLayout& layout : code.arrays) {
    Array array{layout.buffer->space, layout.buffer->type, layout.written, {0, layout.count - 1}};
    array.start = layout.start;
    if (array.space == ir::Space::Shared) array.shared.resize(layout.count);
    if (array.space == ir::Space::Global) {
      array.global = std::bit_cast<void*>(call.arguments[arrays_.size()]);
      array.bounds = call.bounds[arrays_.size()];
    }
    arrays_.push_back(std::move(array));
  }
}

void Memory::begin_block(int64_t block) {
  block_ = block;
  groups_.assign(code_.threads(), {Groups(1), Groups(1)});
}

void Memory::commit(int thread, ir::Engine engine) { groups_of(thread, engine).emplace_back(); }

void Memory::await(int thread, ir::Engine engine, int pending) {
  Groups& groups = groups_of(thread, engine);
  for (; std::ssize(groups) > pending + 1; groups.erase(groups.begin())) {
    for (const auto& [at, offset] : groups.front()) {
      Slot& slot = record(arrays_[at->array], thread, *at, offset);
      --(at->opcode == Opcode::Load ? slot.open_reads : slot.open_writes);
    }
  }
}

Witness Memory::witness(const Access& access) const {
  constexpr std::array<std::string_view, 3> kVerbs = {"reads", "writes", "atomically updates"};
  return {{access.block, access.thread},
          code_.sites[access.instruction].span,
          kVerbs[static_cast<size_t>(kind_of(code_.instructions[access.instruction]))]};
}

Memory::Array& Memory::array_for(int thread, const Instruction& at, int64_t offset) {
  Array& array = arrays_[at.array];
  if (offset < array.bounds.low || offset > array.bounds.high) {
    throw reporter_.out_of_bounds(code_.arrays[at.array].buffer, offset, array.bounds,
                                  witness(clocks_.now(thread, number_of(at))));
  }
  return array;
}

// Also records the access, and throws if it races.
Memory::Slot& Memory::slot_for(Array& array, int thread, const Instruction& at, int64_t offset) {
  Slot& slot = record(array, thread, at, offset);
  const bool reads = at.opcode == Opcode::Load;
  const bool adds_in_turn = at.engine == ir::Engine::Products && !reads;
  if ((slot.open_writes > 0 && !adds_in_turn) || (slot.open_reads > 0 && !reads))
    throw reporter_.unawaited(code_.arrays[at.array].buffer, offset,
                              witness(clocks_.now(thread, number_of(at))));
  if (at.engine) {
    ++(reads ? slot.open_reads : slot.open_writes);
    groups_of(thread, *at.engine).back().push_back({&at, offset});
  }
  return slot;
}

Memory::Slot& Memory::record(Array& array, int thread, const Instruction& at, int64_t offset) {
  if (array.space == ir::Space::Local) return locals_[thread * code_.local_cells + array.start + offset];
  const int64_t place = offset - array.bounds.low;
  const bool shared = array.space == ir::Space::Shared;
  Cell& cell = shared ? array.shared[place] : array.pages[place / kPageCells][place % kPageCells];
  if (shared && cell.block != block_) cell = {{}, block_};
  Access access = clocks_.now(thread, number_of(at));
  access.op = static_cast<ir::StoreOp>(at.op);
  if (const Access* other = cell.history.add(access, kind_of(at), clocks_)) {
    unwritten_read_.reset();
    throw reporter_.race(code_.arrays[at.array].buffer, offset, witness(*other), witness(access));
  }
  return cell;
}

Value Memory::contents(const Slot& slot, int thread, const Instruction& at, int64_t offset) {
  if (!slot.written && !unwritten_read_) {
    unwritten_read_ = reporter_.unwritten(code_.arrays[at.array].buffer, offset,
                                          witness(clocks_.now(thread, number_of(at))));
  }
  return slot.value;
}

void Memory::allocate_local(int thread, const Instruction& at) {
  const ArrayLayout& layout = code_.arrays[at.array];
  // What an engine has started on the earlier local stays open, unless that was another block's.
  const bool is_idle =
      std::ranges::all_of(groups_of(thread, ir::Engine::Products), &Groups::value_type::empty);
  for (Slot& slot : std::span(locals_).subspan(thread * code_.local_cells + layout.start, layout.count))
    slot = {{}, at.flag, is_idle ? 0 : slot.open_reads, is_idle ? 0 : slot.open_writes};
}

Value Memory::load(int thread, const Instruction& at, int64_t offset) {
  Array& array = array_for(thread, at, offset);
  if (array.space != ir::Space::Global)
    return contents(slot_for(array, thread, at, offset), thread, at, offset);
  if (array.written) slot_for(array, thread, at, offset);
  return read_element(array.type, array.global, offset);
}

Value Memory::update(int thread, const Instruction& at, int64_t offset, Value operand) {
  const auto op = static_cast<ir::StoreOp>(at.op);
  Array& array = array_for(thread, at, offset);
  Slot& slot = slot_for(array, thread, at, offset);
  if (array.space != ir::Space::Global) {
    if (op != ir::StoreOp::Assign)
      operand = combine(op, array.type, contents(slot, thread, at, offset), operand);
    slot.value = operand;
    slot.written = true;
    return operand;
  }
  const Value old = read_element(array.type, array.global, offset);
  if (!slot.written) slot = {old, true};
  const Value updated = combine(op, array.type, old, operand);
  write_element(array.type, array.global, offset, updated);
  return updated;
}

void Memory::store(int thread, const Instruction& at, int64_t offset, Value value) {
  update(thread, at, offset, value);
}

Value Memory::fetch_add(int thread, const Instruction& at, int64_t offset, Value amount) {
  const ir::Type type = arrays_[at.array].type;
  const auto after = static_cast<uint64_t>(update(thread, at, offset, amount).integer);
  return {.integer = ir::wrap_to(type, static_cast<int64_t>(after - static_cast<uint64_t>(amount.integer)))};
}

bool Memory::arrive(int thread, const Instruction& at, int64_t offset, int64_t expected) {
  if (update(thread, at, offset, {1}).integer != expected) return false;
  update(thread, at, offset, {-expected});
  return true;
}

void Memory::require_aligned(const Instruction& at, int64_t offset) const {
  const Array& array = arrays_[at.array];
  const ir::Buffer& buffer = code_.arrays[at.array].buffer;
  const int64_t size = ir::size_in_bytes(array.type);
  // All that is known of the start of shared and local memory is its alignment.
  const int64_t start =
      array.space == ir::Space::Global ? std::bit_cast<int64_t>(array.global) : buffer->alignment;
  if ((start + offset * size) % (at.count * size) == 0) return;
  throw ir::InternalError(fmt::format("a misaligned copy of {} elements at offset {} of {} (line {})",
                                      at.count, offset, buffer->name, code_.sites[number_of(at)].span.line));
}

void Memory::undo() {
  for (Array& array : arrays_) {
    std::ranges::fill(array.shared, Cell{});
    for (auto& [number, page] : array.pages) {
      int64_t offset = array.bounds.low + number * kPageCells;
      for (Cell& cell : page) {
        if (cell.written) write_element(array.type, array.global, offset, cell.value);
        cell = {};
        ++offset;
      }
    }
  }
}

}  // namespace sparloom::sim
