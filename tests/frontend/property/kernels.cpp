// Random statements, each as text and as a function that carries it out one element at a time.
#include "tests/frontend/property/kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace sparloom::property_testing {
namespace {

using Kind = Tensor::Kind;
using Role = Tensor::Role;

struct Statement {
  std::string text;
  std::function<void(Memory&)> run;
};

Statement in_order(const std::vector<Statement>& statements) {
  std::string text;
  for (const Statement& statement : statements) text += statement.text;
  return {text, [=](Memory& memory) {
            for (const Statement& statement : statements) statement.run(memory);
          }};
}

void for_each_point(std::span<Variable* const> variables, const Memory& memory,
                    const std::function<void()>& body) {
  if (variables.empty()) {
    body();
  } else {
    variables[0]->for_each(memory, [&] { for_each_point(variables.subspan(1), memory, body); });
  }
}

// The left side of a statement.
struct Target {
  const Tensor* tensor = nullptr;
  Place place;
  Scope variables;  // those that no loop declares
  bool repeats = false;
};

// Works out every value first, so that each sees the old contents.
void assign(const Target& target, const std::string& op, const Term& value, Memory& memory) {
  const Type stored = target.tensor->type;
  const bool accumulates = op == "+=" && is_float(stored);
  Type type = op == "=" ? stored : compute_type(stored);
  if (accumulates) type = common_type(type, value.type);
  std::map<size_t, std::vector<Number>> updates;
  for_each_point(target.variables, memory, [&] {
    updates[target.place.offset(memory)].push_back(convert(value.value(memory), value.type, type));
  });
  std::vector<Number>& elements = memory.try_emplace(target.tensor, target.tensor->values).first->second;
  for (auto& [offset, terms] : updates) {
    if (op != "=") terms.push_back(elements.at(offset));
    const Number result = op == "=" ? terms[0] : reduce(op == "+=" ? "sum" : op.substr(0, 3), type, terms);
    elements.at(offset) = accumulates ? result : convert(result, type, stored);
    elements.at(offset).unrounded = accumulates && type != stored;
  }
}

// Updates are rounded when their statement or outermost loop ends.
Statement with_final_rounding(const Statement& outermost) {
  return {outermost.text, [=](Memory& memory) {
            outermost.run(memory);
            for (auto& [tensor, cells] : memory) {
              for (Number& cell : cells) cell = as_rounded(cell, tensor->type);
            }
          }};
}

class KernelMaker {
 public:
  explicit KernelMaker(World& world)
      : world_(world), dice_(world.dice), terms_(world), depth_(static_cast<int>(dice_.between(1, 3))) {}

  Statement body() {
    std::vector<Statement> statements;
    for (int64_t left = dice_.one_of<int64_t>({1, 1, 1, 2, 2, 3, 4}); left > 0; --left) {
      if (dice_.chance(20)) statements.push_back(dice_.chance(80) ? function() : binding({}));
      const int64_t kind = dice_.between(0, 99);
      statements.push_back(kind < 15   ? loop({})
                           : kind < 25 ? bound_assignment()
                           : kind < 37 ? matrix_product()
                                       : assignment({}));
      statements.back() = with_final_rounding(statements.back());
    }
    return in_order(statements);
  }

  void restart() { terms_.restart(); }

  std::vector<Nest> nests;

 private:
  Tensor* writable(Tensor wanted) {
    for (Tensor& tensor : world_.tensors) {
      const bool fits =
          tensor.kind == wanted.kind && tensor.related == wanted.related && tensor.axes == wanted.axes;
      if (fits && tensor.role != Role::Input && dice_.chance(60)) return &tensor;
    }
    wanted.type = world_.any_type();
    wanted.role = dice_.chance(30) ? Role::InOut : Role::Output;
    return world_.add(std::move(wanted));
  }

  std::vector<Size*> target_axes(const Scope& loops) {
    std::vector<std::vector<Size*>> written;
    for (const Tensor& tensor : world_.tensors) {
      if (tensor.kind == Kind::Dense && tensor.role != Role::Input) written.push_back(tensor.axes);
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
                         : dice_.one_of<std::string>({"+=", "+=", "max=", "min="});
    if (op == "+=" && type == boolean) op = "max=";
    Scope scope = loops;
    scope.insert(scope.end(), target.variables.begin(), target.variables.end());
    terms_.destination = is_float(type) ? compute_type(type) : f64;
    terms_.reduced.clear();
    const bool contracts = is_float(type) && (op == "=" || op == "+=") && dice_.chance(30);
    Term value = contracts         ? terms_.contraction(scope, depth_)
                 : dice_.chance(4) ? terms_.softmax(scope)
                                   : terms_.any(scope, depth_);
    if (is_float(value.type) && !is_float(type)) value = Terms::cast(type, value);
    if (loops.empty()) note_nest(target);
    return {fmt::format("{}{} {} {}\n", indent(loops), target.place.text, op, value.text),
            [=](Memory& memory) { assign(target, op, value, memory); }};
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
    return {fmt::format("  {} = {}\n", target.place.text, value.text),
            [=](Memory& memory) { assign(target, "=", value, memory); }};
  }

  // An assignment whose first variables are bound to blocks and threads. That keeps its meaning unless it
  // reads its own target.
  Statement bound_assignment() {
    const Target target = any_target({});
    Statement statement = assignment(target, {});
    nests.pop_back();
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

  static std::string indent(const Scope& loops) { return std::string(2 * loops.size() + 2, ' '); }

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

  // A local that an inner loop accumulates in.
  Statement accumulation(const Scope& loops) {
    const Tensor* local = world_.add({.kind = Kind::Local, .type = compute_type(world_.any_type())});
    const Target target = {local, {local->name, [](const Memory&) { return 0; }}};
    const Statement declaration = {fmt::format("{}local {}\n", indent(loops), local->declaration()),
                                   [=](Memory& memory) { memory.erase(local); }};
    const Statement filling =
        loop_around(loops, [&](const Scope& inner) { return assignment(target, inner); });
    const Term total = Terms::read(local, target.place);
    terms_.functions.push_back({local->name, {}, total.type, [=](const Memory& memory, const auto&) {
                                  return total.value(memory);
                                }});
    return in_order({declaration, filling});
  }

  Statement branch(const Scope& loops) {
    terms_.destination = f64;
    const Term test = terms_.condition(loops, 1);
    const Statement then_body = assignment(loops);
    const Statement else_body = dice_.chance(40) ? assignment(loops) : in_order({});
    return {fmt::format("{0}if {1} {{\n{2}{0}}} else {{\n{3}{0}}}\n", indent(loops), test.text,
                        then_body.text, else_body.text),
            [=](Memory& memory) {
              const Number taken = test.value(memory);
              if (!taken.known) throw Undecided();
              (taken.integer != 0 ? then_body : else_body).run(memory);
            }};
  }

  Statement loop_around(Scope loops, const std::function<Statement(const Scope&)>& make_body) {
    const std::string margin = indent(loops);
    Variable* variable = terms_.over_anything(loops);
    loops.push_back(variable);
    const size_t outer_names = terms_.functions.size();
    const Statement body = make_body(loops);
    terms_.functions.resize(outer_names);
    return {
        fmt::format("{0}for {1} in {2} {{\n{3}{0}}}\n", margin, variable->name, variable->domain, body.text),
        [=](Memory& memory) { variable->for_each(memory, [&] { body.run(memory); }); }};
  }

  // Its iterations may or may not depend on each other; the compiler has to find out.
  Statement loop(const Scope& outer) {
    return loop_around(outer, [&](const Scope& loops) {
      std::vector<Statement> body;
      if (dice_.chance(35)) body.push_back(dice_.chance(50) ? binding(loops) : accumulation(loops));
      do {
        const bool nested = loops.size() < 3 && dice_.chance(40);
        body.push_back(nested ? loop(loops) : dice_.chance(20) ? branch(loops) : assignment(loops));
      } while (dice_.chance(20));
      return in_order(body);
    });
  }

  World& world_;
  Dice& dice_;
  Terms terms_;
  int depth_;
};

std::string signature(const World& world) {
  std::string inputs;
  std::string outputs;
  for (const Tensor& tensor : world.tensors) {
    std::string& list = tensor.role == Role::Output ? outputs : inputs;
    if (tensor.kind != Kind::Local) list += (list.empty() ? "" : ", ") + tensor.declaration();
  }
  return fmt::format("kernel random({}) -> ({})", inputs, outputs);
}

Case attempt_case(uint64_t seed) {
  Case made = {.world = std::make_unique<World>(seed)};
  const auto maker = std::make_shared<KernelMaker>(*made.world);
  const Statement body = maker->body();
  made.text = fmt::format("{} {{\n{}}}\n", signature(*made.world), body.text);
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
