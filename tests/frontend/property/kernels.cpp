// Chooses the statements of a random kernel.
#include "tests/frontend/property/kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tests/frontend/property/source.h"
#include "tests/frontend/property/statements.h"

namespace sparloom::property_testing {
namespace {

using Kind = Tensor::Kind;
using Role = Tensor::Role;

class KernelMaker {
 public:
  explicit KernelMaker(World& world)
      : world_(world), dice_(world.dice), terms_(world), depth_(static_cast<int>(dice_.between(1, 3))) {}

  Statement body() {
    std::vector<Statement> statements;
    for (int64_t left = dice_.one_of<int64_t>({1, 1, 1, 2, 2, 3, 4}); left > 0; --left) {
      if (dice_.chance(20)) statements.push_back(dice_.chance(80) ? function() : binding({}));
      if (dice_.chance(3)) statements.push_back(dice_.chance(50) ? one_fetch() : accumulation({}));
      const int64_t kind = dice_.between(0, 99);
      statements.push_back(kind < 15   ? loop({})
                           : kind < 20 ? counted_while({})
                           : kind < 25 ? fetching_loop()
                           : kind < 34 ? bound_assignment()
                           : kind < 45 ? matrix_product()
                                       : assignment({}));
    }
    std::ranges::transform(statements, statements.begin(), with_final_rounding);
    return with_temporaries(in_order(statements), 0, {});
  }

  const std::string& definitions() const { return terms_.definitions; }
  void restart() { terms_.restart(); }

  std::vector<Nest> nests;

 private:
  Tensor* writable(Tensor wanted) {
    for (Tensor& tensor : world_.tensors) {
      const bool fits = tensor.kind == wanted.kind && tensor.related == wanted.related &&
                        tensor.axes == wanted.axes && !tensor.is_hidden;
      if (fits && tensor.role != Role::Input && dice_.chance(60)) return &tensor;
    }
    wanted.type = world_.any_type();
    wanted.role = dice_.chance(30) ? Role::InOut : Role::Output;
    if (wanted.kind == Kind::Ragged || dice_.chance(85)) return world_.add(std::move(wanted));
    wanted.role = Role::Temporary;
    return undeclared_.emplace_back(world_.add(std::move(wanted)));
  }

  // Adds a temporary to a new output, so that its values are compared.
  Statement publication(const Tensor* temporary, const Scope& loops) {
    Tensor wanted = {.kind = temporary->kind,
                     .role = Role::Output,
                     .type = temporary->type,
                     .axes = temporary->axes,
                     .related = temporary->related};
    Target target = {world_.add(std::move(wanted))};
    std::vector<Term> indices;
    if (const Tensor* matrix = temporary->related) {
      Variable* row = terms_.over_axis(matrix->axes[0]);
      target.variables = {row, terms_.over_entries(matrix, 1, row)};
    }
    indices.reserve(temporary->axes.size());
    for (Size* size : temporary->axes)
      indices.push_back(Terms::index(target.variables.emplace_back(terms_.over_axis(size))));
    const auto place_in = [&](const Tensor* tensor) {
      if (tensor->related == nullptr) return Terms::dense_place(tensor, indices);
      return Terms::entry_place(tensor, target.variables[1], indices.empty() ? nullptr : target.variables[2]);
    };
    target.place = place_in(target.tensor);
    const std::string op = loops.empty() ? "=" : temporary->type == boolean ? "max=" : "+=";
    return store(target, op, Terms::read(temporary, place_in(temporary)), loops);
  }

  // Declares the temporaries that were made up since there were `known`. They end with this block.
  Statement with_temporaries(Statement body, size_t known, const Scope& loops) {
    for (; undeclared_.size() > known; undeclared_.pop_back()) {
      Tensor* temporary = undeclared_.back();
      body = in_order({declaration(temporary, loops), body,
                       dice_.chance(80) ? publication(temporary, loops) : in_order({})});
      temporary->is_hidden = true;
    }
    return body;
  }

  std::vector<Size*> target_axes(const Scope& loops) {
    std::vector<std::vector<Size*>> written;
    for (const Tensor& tensor : world_.tensors) {
      if (tensor.kind == Kind::Dense && tensor.role != Role::Input && !tensor.is_hidden)
        written.push_back(tensor.axes);
    }
    if (!written.empty() && dice_.chance(45)) return dice_.one_of(written);
    std::vector<Size*> axes;
    for (const Variable* loop : loops) {
      if (loop->size != nullptr && dice_.chance(75)) axes.push_back(loop->size);
    }
    const auto rank = dice_.one_of<size_t>({0, 1, 1, 1, 2, 2, 2, 2, 3});
    while (axes.size() < rank) axes.push_back(world_.any_size());
    return axes;
  }

  // A scatter's index: a table read at a variable of its own, or one that is there.
  Term scattered_index(Size* size, const Scope& loops, Target& target) {
    if (loops.empty() || dice_.chance(30)) target.variables.push_back(terms_.over_axis(world_.any_size()));
    Variable* variable = target.variables.empty() ? loops.back() : target.variables.back();
    if (variable->size == nullptr) variable = variable->parent;
    target.repeats = true;
    const Tensor* table = world_.places({variable->size}, size);
    return Terms::read(table, Terms::dense_place(table, {Terms::index(variable)}));
  }

  Target dense_target(const Scope& loops) {
    Target target = {writable({.axes = target_axes(loops)})};
    Scope unused = loops;
    std::vector<Term> indices;
    for (Size* size : target.tensor->axes) {
      const auto loop = std::ranges::find(unused, size, &Variable::size);
      if (loop != unused.end() && dice_.chance(85)) {
        indices.push_back(Terms::index(*loop));
        unused.erase(loop);
      } else if (dice_.chance(15) && (size->value > 0 || world_.may_fault)) {
        indices.push_back(scattered_index(size, loops, target));
      } else {
        indices.push_back(Terms::index(target.variables.emplace_back(terms_.over_axis(size))));
      }
    }
    target.place = Terms::dense_place(target.tensor, indices);
    return target;
  }

  Target entry_target() {
    const Tensor* matrix = world_.matrix(nullptr, nullptr);
    const int major = matrix->format == Format::csc ? 1 : 0;
    Variable* line = terms_.over_axis(matrix->axes[major]);
    Target target = {matrix, {}, {line, terms_.over_entries(matrix, 1 - major, line)}};
    Variable* trailing = nullptr;
    if (matrix->role == Role::Input || dice_.chance(30)) {
      Tensor wanted = {.kind = Kind::Like, .related = matrix};
      if (dice_.chance(35))
        trailing =
            target.variables.emplace_back(terms_.over_axis(wanted.axes.emplace_back(world_.any_size())));
      target.tensor = writable(wanted);
    }
    target.place = Terms::entry_place(target.tensor, target.variables[1], trailing);
    return target;
  }

  Target ragged_target() {
    Variable* group = terms_.over_axis(world_.any_size());
    Tensor wanted = {.kind = Kind::Ragged, .axes = {group->size}, .related = world_.lengths(group->size)};
    Scope variables = {group, terms_.over_group(wanted.related, group)};
    Variable* trailing =
        dice_.chance(50)
            ? variables.emplace_back(terms_.over_axis(wanted.axes.emplace_back(world_.any_size())))
            : nullptr;
    const Tensor* tensor = writable(wanted);
    return {tensor, Terms::ragged_place(tensor, variables[1], trailing), variables};
  }

  Target any_target(const Scope& loops) {
    if (dice_.chance(78)) return dense_target(loops);
    return dice_.chance(70) ? entry_target() : ragged_target();
  }

  Statement assignment(const Scope& loops) { return assignment(any_target(loops), loops); }

  Statement assignment(const Target& target, const Scope& loops) {
    const Type type = target.tensor->type;
    std::string op = !target.repeats && dice_.chance(loops.empty() ? 75 : 50)
                         ? "="
                         : dice_.one_of<std::string>({"+=", "+=", "+=", "-=", "*=", "max=", "min="});
    if (op.size() == 2 && type == boolean) op = "max=";
    Scope scope = loops;
    scope.insert(scope.end(), target.variables.begin(), target.variables.end());
    terms_.destination = is_float(type) ? compute_type(type) : f64;
    terms_.reduced.clear();
    const bool contracts = is_float(type) && (op == "=" || op == "+=" || op == "-=") && dice_.chance(30);
    Term value = contracts         ? terms_.contraction(scope, depth_)
                 : dice_.chance(4) ? terms_.softmax(scope)
                                   : terms_.any(scope, depth_);
    if (is_float(value.type) && !is_float(type)) value = Terms::cast(type, value);
    if (loops.empty()) note_nest(target);
    return store(target, op, value, loops);
  }

  // The shape that the strategies know best, which chance alone seldom gives.
  Statement matrix_product() {
    Target target = {writable({.axes = {world_.long_size(), world_.long_size()}})};
    for (Size* size : target.tensor->axes) target.variables.push_back(terms_.over_axis(size));
    target.place = Terms::dense_place(target.tensor,
                                      {Terms::index(target.variables[0]), Terms::index(target.variables[1])});
    const Type type = target.tensor->type;
    terms_.destination = is_float(type) ? compute_type(type) : f64;
    terms_.reduced.clear();
    const Term product = terms_.matrix_product(target.variables[0], target.variables[1]);
    const Term value = is_float(type) ? product : Terms::cast(type, product);
    note_nest(target);
    return store(target, "=", value, {});
  }

  // An assignment whose first variables are bound to blocks and threads. That keeps its meaning unless it
  // reads its own target.
  Statement bound_assignment() {
    const Target target = any_target({});
    Statement statement = assignment(target, {});
    nests.pop_back();
    // Each thread would have its own copy of a local, and its own part in what is done with it.
    if (has_outer_locals_) return statement;
    const std::string& name = target.tensor->name;
    const size_t after_target = statement.text.find(name) + 1;
    if (statement.text.find(name + "[", after_target) != std::string::npos) return statement;
    std::vector<std::string> blocks = {"block.x", "block.y", "block.z"};
    std::vector<std::string> threads = {"thread.x", "thread.y"};
    dice_.shuffle(blocks);
    dice_.shuffle(threads);
    std::string opening;
    for (const Variable* variable : target.variables) {
      if (blocks.empty() || dice_.chance(15)) break;
      const std::string block = blocks.back();
      blocks.pop_back();
      if (!variable->whole || threads.empty() || dice_.chance(40)) {
        opening += fmt::format("  for {} in {} bind {} {{\n", variable->name, variable->domain, block);
        continue;
      }
      opening += fmt::format(
          "  for {0}_tile in 0..ceil_div({1}, {2}) bind {3} {{ for {0}_lane in 0..{2} bind {4} {{\n"
          "  let {0} = {0}_tile * {2} + {0}_lane\n  if {0} < {1} {{\n",
          variable->name, variable->domain.substr(3), dice_.one_of<int>({1, 3, 8, 32}), block,
          threads.back());
      threads.pop_back();
    }
    statement.text = fmt::format("{}{}  {}\n", opening, statement.text,
                                 std::string(std::ranges::count(opening, '{'), '}'));
    return statement;
  }

  void note_nest(const Target& target) {
    Nest& nest = nests.emplace_back(Nest{target.tensor->name});
    for (const Variable* variable : target.variables) nest.loops.push_back(variable->name);
    for (const Variable* variable : terms_.reduced) nest.reductions.push_back(variable->name);
  }

  Statement function() {
    Terms::Function named = {world_.new_name("f")};
    Scope parameters;
    std::string list;
    for (int64_t left = dice_.between(1, 2); left > 0; --left) {
      parameters.push_back(terms_.over_axis(named.parameters.emplace_back(world_.any_size())));
      list += (list.empty() ? "" : ", ") + parameters.back()->name;
    }
    terms_.destination = f64;
    const Term value = terms_.any(parameters, depth_);
    const auto at_its_line = std::make_shared<Memory>();
    named.type = value.type;
    named.call = [=](const Memory&, const std::vector<int64_t>& arguments) {
      for (size_t at = 0; at < arguments.size(); ++at) parameters[at]->value = arguments[at];
      return value.value(*at_its_line);
    };
    terms_.functions.push_back(named);
    return {fmt::format("  let {}[{}] = {}\n", named.name, list, value.text),
            [=](Memory& memory) { *at_its_line = memory; }};
  }

  Statement binding(const Scope& loops) {
    terms_.destination = f64;
    const Term value = terms_.any(loops, depth_);
    const auto saved = std::make_shared<Number>();
    const std::string name = world_.new_name("x");
    terms_.functions.push_back({name, {}, value.type, [=](const Memory&, const auto&) { return *saved; }});
    return {fmt::format("{}let {} = {}\n", indent(loops), name, value.text), [=](Memory& memory) {
              try {
                *saved = value.value(memory);
              } catch (const Fault&) {
                throw Undecided();  // it may go unused
              }
            }};
  }

  // Makes a cell's value one that later terms may use.
  Term named_value(const Target& cell) {
    Term value = Terms::read(cell.tensor, cell.place);
    terms_.functions.push_back(
        {value.text, {}, value.type, [=](const Memory& memory, const auto&) { return value.value(memory); }});
    return value;
  }

  // A local that an inner loop accumulates in.
  Statement accumulation(const Scope& loops) {
    const Tensor* local = world_.add({.kind = Kind::Local, .type = world_.any_type()});
    const Target target = {local, Terms::only_place(local)};
    has_outer_locals_ = has_outer_locals_ || loops.empty();
    terms_.destination = is_float(local->type) ? compute_type(local->type) : f64;
    Term first = dice_.chance(50) ? terms_.any(loops, depth_ - 1) : Term();
    if (is_float(first.type) && !is_float(local->type)) first = Terms::cast(local->type, first);
    const Statement filling =
        loop_around(loops, [&](const Scope& inner) { return assignment(target, inner); });
    named_value(target);
    return in_order({declaration(local, loops, first), filling});
  }

  Statement branch(const Scope& loops) {
    terms_.destination = f64;
    const Term test = terms_.condition(loops, 1);
    const Statement then_body = assignment(loops);
    return if_else(test, then_body, dice_.chance(40) ? assignment(loops) : in_order({}), loops);
  }

  // The names that `make_body` adds last no longer.
  Statement in_scope(const std::function<Statement()>& make_body) {
    const size_t outer_names = terms_.functions.size();
    Statement body = make_body();
    terms_.functions.resize(outer_names);
    return body;
  }

  Statement loop_around(const Scope& outer, const std::function<Statement(const Scope&)>& make_body) {
    Scope loops = outer;
    loops.push_back(terms_.over_anything(outer));
    return for_loop(loops.back(), in_scope([&] { return make_body(loops); }), outer);
  }

  Statement loop_body(const Scope& loops) {
    const size_t outer_temporaries = undeclared_.size();
    std::vector<Statement> body;
    if (dice_.chance(35)) body.push_back(dice_.chance(50) ? binding(loops) : accumulation(loops));
    do {
      if (loops.size() < 3 && dice_.chance(40)) {
        body.push_back(dice_.chance(88) ? loop(loops) : counted_while(loops));
      } else {
        body.push_back(dice_.chance(20) ? branch(loops) : assignment(loops));
      }
    } while (dice_.chance(20));
    return dice_.chance(50) ? with_temporaries(in_order(body), outer_temporaries, loops) : in_order(body);
  }

  // Its iterations may or may not depend on each other; the compiler has to find out.
  Statement loop(const Scope& outer) {
    return loop_around(outer, [&](const Scope& loops) { return loop_body(loops); });
  }

  // A counter ends it after a few turns, if a test of what the body writes does not end it sooner.
  Statement counted_while(const Scope& loops) {
    const bool is_local = dice_.chance(loops.empty() ? 50 : 85);
    Tensor* counter = world_.add({.kind = is_local ? Kind::Local : Kind::Dense,
                                  .role = Role::Temporary,
                                  .type = world_.any_integer_type(),
                                  .is_hidden = true});
    const Target cell = {counter, is_local ? Terms::only_place(counter) : Terms::dense_place(counter, {})};
    has_outer_locals_ = has_outer_locals_ || (is_local && loops.empty());
    const Term turns = named_value(cell);
    const Statement body = in_scope([&] { return loop_body(loops); });
    terms_.destination = f64;
    Term test = Terms::binary("<", turns, Terms::whole_number(dice_.between(1, 3), counter->type));
    if (dice_.chance(50)) test = terms_.conjunction(test, terms_.condition(loops, depth_));
    const Statement step = store(cell, "+=", Terms::whole_number(1, counter->type), loops);
    return in_order({declaration(counter, loops), while_loop(test, in_order({body, step}), loops)});
  }

  // A tensor of integers that no other statement has used.
  Tensor* new_counts(std::vector<Size*> axes) {
    return world_.add({.role = dice_.chance(30) ? Role::InOut : Role::Output,
                       .type = world_.any_integer_type(),
                       .axes = std::move(axes)});
  }

  // Outside any loop the slot is certain, so later terms may use it.
  Statement one_fetch() {
    terms_.destination = f64;
    const Term amount = terms_.integer({}, 1);
    const Tensor* counter = new_counts({});
    const auto slot = std::make_shared<Number>();
    const std::string name = world_.new_name("slot");
    terms_.functions.push_back({name, {}, counter->type, [=](const Memory&, const auto&) { return *slot; }});
    return fetch_add(name, slot, {counter, Terms::dense_place(counter, {})}, amount, {});
  }

  // The amount is always the same, so every order hands out the same slots. They are summed or counted.
  Statement fetch_and_tally(const Scope& loops) {
    terms_.destination = f64;
    const Term test = dice_.chance(60) ? terms_.condition(loops, 1) : Term();
    std::vector<Size*> axes;
    std::vector<Term> indices;
    if (Size* size = world_.any_size(); dice_.chance(50) && size->value > 0) {
      axes.push_back(size);
      indices.push_back(terms_.computed_index(size, loops, 1));
    }
    const Tensor* counter = new_counts(axes);
    const auto slot = std::make_shared<Number>();
    const Term taken = {world_.new_name("slot"), counter->type, [=](const Memory&) { return *slot; }};
    const Statement fetch =
        fetch_add(taken.text, slot, {counter, Terms::dense_place(counter, indices)},
                  Terms::whole_number(dice_.one_of<int64_t>({1, 1, 3}), counter->type), loops);

    Size* bins = world_.long_size();
    const bool sums = bins->value == 0 || dice_.chance(30);
    const Tensor* tally = new_counts(sums ? std::vector<Size*>() : std::vector{bins});
    const Statement use =
        sums
            ? store({tally, Terms::dense_place(tally, {})}, "+=", taken, loops)
            : store({tally, Terms::dense_place(tally, {Terms::bounded_index(taken, bins, dice_.chance(70))})},
                    "+=", Terms::whole_number(1, tally->type), loops);
    const Statement body = in_order({fetch, use});
    return test.value ? if_else(test, body, in_order({}), loops) : body;
  }

  Statement fetching_loop(const Scope& outer = {}) {
    return loop_around(outer, [&](const Scope& loops) {
      return loops.size() < 2 && dice_.chance(40) ? fetching_loop(loops) : fetch_and_tally(loops);
    });
  }

  World& world_;
  Dice& dice_;
  Terms terms_;
  int depth_;
  bool has_outer_locals_ = false;
  std::vector<Tensor*> undeclared_;  // temporaries whose block is still open
};

Case attempt_case(uint64_t seed) {
  Case made = {.world = std::make_unique<World>(seed)};
  const auto maker = std::make_shared<KernelMaker>(*made.world);
  const Statement body = maker->body();
  made.text = source_of(*made.world, maker->definitions(), body.text);
  made.nests = maker->nests;
  made.run = [maker, body](Memory& memory) {
    maker->restart();
    body.run(memory);
  };
  made.evaluate();
  return made;
}

}  // namespace

void Case::evaluate() {
  expected.clear();
  faults = false;
  try {
    run(expected);
  } catch (const Fault&) {
    faults = true;
  }
}

Case make_case(uint64_t seed) {
  for (uint64_t attempt = 0;; ++attempt) {
    try {
      return attempt_case(seed + (attempt << 40));
    } catch (const Undecided&) {
      continue;
    }
  }
}

}  // namespace sparloom::property_testing
