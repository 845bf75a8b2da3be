#include "runtime/launch/launcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/traverse.h"

namespace sparloom::runtime {
namespace {

std::array<int64_t, 3> grid_of(const ir::Launch& launch, const ir::Environment& environment) {
  std::array<int64_t, 3> grid = {1, 1, 1};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (launch.grid[axis]) grid[axis] = ir::evaluate(launch.grid[axis], environment);
  }
  return grid;
}

const ir::ArrayBinding& binding_of(const ir::Module& module, const ir::Buffer& buffer) {
  const auto array = std::ranges::find(module.arrays, buffer, &ir::ArrayBinding::buffer);
  if (array == module.arrays.end())
    throw ir::InternalError("nothing supplies the buffer '" + buffer->name + "'");
  return *array;
}

ArrayArgument array_for(const ir::Buffer& buffer, const ir::Module& module, const Arguments& arguments,
                        const Resources& resources) {
  const auto own = resources.memory.find(buffer);
  if (own == resources.memory.end()) return arguments.array(binding_of(module, buffer));
  return {own->second.data.get(), {0, own->second.elements - 1}};
}

const void* flag_of(const ir::Repeat& repeat, const Resources& resources) {
  return repeat.flag ? resources.memory.at(repeat.flag).data.get() : nullptr;
}

// Null unless the variable is a scalar parameter.
const ir::ScalarBinding* parameter_in(const ir::Module& module, const ir::Var& var) {
  const auto scalar = std::ranges::find(module.scalars, var, &ir::ScalarBinding::var);
  return scalar != module.scalars.end() && scalar->source == ir::ScalarBinding::Source::Scalar ? &*scalar
                                                                                               : nullptr;
}

}  // namespace

uint64_t scalar_bits(ir::Type type, const Scalar& scalar) {
  if (type == ir::Type::F64) return std::bit_cast<uint64_t>(scalar.real);
  if (type == ir::Type::F32) return std::bit_cast<uint32_t>(static_cast<float>(scalar.real));
  if (ir::is_half(type)) return ir::half_bits(type, scalar.real);
  return static_cast<uint64_t>(scalar.integer) & (~uint64_t{0} >> (64 - 8 * ir::size_in_bytes(type)));
}

Launcher::Launcher(const ir::Module& module, Phase phase, const Executables& code, const Arguments& arguments,
                   const Resources& resources, const LaunchSettings& settings)
    : settings_(settings), environment_{resources.environment.values}, slots_(arguments.parameters) {
  std::vector<size_t> open_loops;
  for (const ir::Step& step : phase == Phase::Setup ? module.setup : module.run) {
    if (const auto* launch = std::get_if<ir::Launch>(&step)) {
      add_launch(module, *launch, *code.at(launches_.size()), arguments, resources);
    } else if (const auto* repeat = std::get_if<ir::Repeat>(&step)) {
      for (const ir::Expr& bound : {repeat->begin, repeat->end, repeat->step}) follow_scalars(module, bound);
      environment_.values[repeat->var] = 0;
      open_loops.push_back(loops_.size());
      loops_.push_back({.repeat = repeat, .first = launches_.size(), .flag = flag_of(*repeat, resources)});
    } else if (std::holds_alternative<ir::EndRepeat>(step)) {
      Loop& loop = loops_.at(open_loops.back());
      loop.end = launches_.size();
      loop.inner = loops_.size() - open_loops.back() - 1;
      open_loops.pop_back();
    }
  }
}

void Launcher::add_launch(const ir::Module& module, const ir::Launch& launch, const Executable& code,
                          const Arguments& arguments, const Resources& resources) {
  Prepared step = {.launch = &launch, .executable = &code, .first_argument = arguments_.size()};
  for (const ir::LaunchBuffer& argument : launch.buffers)
    add_buffer(module, argument.buffer, arguments, resources);
  for (const ir::Var& var : launch.scalars) add_scalar(module, var, arguments);
  for (const ir::Expr& extent : launch.grid) {
    if (extent && follow_scalars(module, extent)) step.grid_varies = true;
  }
  if (!step.grid_varies) step.grid = grid_of(launch, resources.environment);
  launches_.push_back(step);
}

bool Launcher::follow_scalars(const ir::Module& module, const ir::Expr& expr) {
  bool changes =
      std::ranges::any_of(loops_, [&](const Loop& loop) { return ir::uses(expr, loop.repeat->var); });
  for (const ir::ScalarBinding& scalar : module.scalars) {
    if (scalar.source != ir::ScalarBinding::Source::Scalar || !ir::uses(expr, scalar.var)) continue;
    changes = true;
    followed_scalars_.emplace_back(scalar.index, &environment_.values[scalar.var]);
  }
  return changes;
}

void Launcher::add_argument(uint64_t bits, ir::Interval bounds) {
  arguments_.push_back(bits);
  if (settings_.passes_bounds) bounds_.push_back(bounds);
}

uint64_t Launcher::address_of(const ArrayArgument& array) const {
  return reinterpret_cast<uintptr_t>(array.offsets.high < array.offsets.low ? settings_.placeholder
                                                                            : array.data);
}

uint64_t Launcher::count_bits(const ir::Var& var) const {
  const auto found = environment_.values.find(var);
  if (found == environment_.values.end()) throw ir::InternalError("nothing supplies '" + var->name + "'");
  if (found->second != ir::wrap_to(var->type, found->second)) {
    throw ir::InternalError(fmt::format("'{}' is {}, which does not fit its type", var->name, found->second));
  }
  return scalar_bits(var->type, {found->second});
}

void Launcher::add_buffer(const ir::Module& module, const ir::Buffer& buffer, const Arguments& arguments,
                          const Resources& resources) {
  if (!resources.memory.contains(buffer)) {
    const ir::ArrayBinding& bound = binding_of(module, buffer);
    if (bound.part == ir::ArrayBinding::Part::Values) slots_[bound.parameter].push_back({arguments_.size()});
  }
  const ArrayArgument array = array_for(buffer, module, arguments, resources);
  add_argument(address_of(array), array.offsets);
}

void Launcher::add_scalar(const ir::Module& module, const ir::Var& var, const Arguments& arguments) {
  if (const ir::ScalarBinding* scalar = parameter_in(module, var)) {
    slots_[scalar->index].push_back({arguments_.size(), var});
    add_argument(scalar_bits(var->type, arguments.scalar(scalar->index)));
    return;
  }
  for (Loop& loop : loops_) {
    if (loop.repeat->var == var) loop.places.push_back(arguments_.size());
  }
  add_argument(count_bits(var));
}

void Launcher::set_arrays(const ir::Module& module, const Arguments& arguments, const Resources& resources) {
  for (Loop& loop : loops_) loop.flag = flag_of(*loop.repeat, resources);
  for (const Prepared& step : launches_) {
    size_t place = step.first_argument;
    for (const ir::LaunchBuffer& argument : step.launch->buffers) {
      const ArrayArgument array = array_for(argument.buffer, module, arguments, resources);
      if (settings_.passes_bounds) bounds_[place] = array.offsets;
      arguments_[place++] = address_of(array);
    }
  }
}

void Launcher::set_counts(const ir::Module& module, const Resources& resources) {
  for (const auto& [var, value] : resources.environment.values) environment_.values[var] = value;
  for (const Loop& loop : loops_) environment_.values[loop.repeat->var] = 0;
  for (Prepared& step : launches_) {
    size_t place = step.first_argument + step.launch->buffers.size();
    for (const ir::Var& var : step.launch->scalars) {
      if (parameter_in(module, var) == nullptr) arguments_[place] = count_bits(var);
      ++place;
    }
    if (!step.grid_varies) step.grid = grid_of(*step.launch, environment_);
  }
}

void Launcher::set_scalar(int parameter, const Scalar& scalar) {
  for (const Slot& slot : slots_[parameter]) arguments_[slot.place] = scalar_bits(slot.scalar->type, scalar);
  for (const auto& [source, value] : followed_scalars_) {
    if (source == parameter) *value = scalar.integer;
  }
}

void Launcher::run_launch(Prepared& step, FaultChannel& faults, Stream stream) {
  const ir::Launch& launch = *step.launch;
  if (step.grid_varies) step.grid = grid_of(launch, environment_);
  if (step.grid[0] <= 0 || step.grid[1] <= 0 || step.grid[2] <= 0) return;
  Call call = {
      .grid = step.grid,
      .arguments = {arguments_.data() + step.first_argument, launch.buffers.size() + launch.scalars.size()},
      .faults = &faults,
      .stream = stream,
      .warnings = settings_.warnings};
  if (settings_.passes_bounds) call.bounds = {bounds_.data() + step.first_argument, launch.buffers.size()};
  step.executable->run(call);
}

bool Launcher::goes_on(const Loop& loop, FaultChannel& faults, Stream stream) const {
  if (!loop.repeat->flag) return true;
  if (environment_.values.at(loop.repeat->var) == settings_.most_turns) {
    ir::kernel_error(
        loop.repeat->flag->span,
        fmt::format("the simulator gave up on this loop after {} iterations", settings_.most_turns));
  }
  uint8_t flag = 0;
  settings_.memory->download(&flag, loop.flag, sizeof(flag), stream);
  // The values that stand in after a failed check might keep the loop going for ever.
  faults.throw_if_faulted(stream);
  return flag != 0;
}

void Launcher::run_range(size_t first, size_t end, std::span<const Loop> loops, FaultChannel& faults,
                         Stream stream) {
  for (; !loops.empty(); loops = loops.subspan(1 + loops[0].inner)) {
    const Loop& loop = loops[0];
    while (first < loop.first) run_launch(launches_[first++], faults, stream);
    const int64_t last = ir::evaluate(loop.repeat->end, environment_);
    const int64_t step = ir::evaluate(loop.repeat->step, environment_);
    int64_t& turn = environment_.values.at(loop.repeat->var);
    for (turn = ir::evaluate(loop.repeat->begin, environment_);
         turn < last && goes_on(loop, faults, stream);) {
      for (const size_t place : loop.places) arguments_[place] = static_cast<uint64_t>(turn);
      run_range(loop.first, loop.end, loops.subspan(1, loop.inner), faults, stream);
      if (__builtin_add_overflow(turn, step, &turn)) break;
    }
    first = loop.end;
  }
  while (first < end) run_launch(launches_[first++], faults, stream);
}

void Launcher::run(FaultChannel& faults, Stream stream) {
  for (const Loop& loop : loops_) {
    if (!loop.repeat->flag || !settings_.memory->is_capturing(stream)) continue;
    throw ir::UserError(
        ir::ErrorKind::Argument, loop.repeat->flag->span,
        "the host tests this loop's condition, so the run cannot be captured in a graph; a 'for' loop "
        "of a fixed count around an 'if' can be");
  }
  run_range(0, launches_.size(), loops_, faults, stream);
}

}  // namespace sparloom::runtime
