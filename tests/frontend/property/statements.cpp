#include "tests/frontend/property/statements.h"

#include <fmt/format.h>

namespace sparloom::property_testing {
namespace {

void for_each_point(std::span<Variable* const> variables, const Memory& memory,
                    const std::function<void()>& body) {
  if (variables.empty()) {
    body();
  } else {
    variables[0]->for_each(memory, [&] { for_each_point(variables.subspan(1), memory, body); });
  }
}

Number updated(const std::string& op, Type type, const Number& cell, std::vector<Number> terms) {
  if (op == "=") return terms[0];
  if (op == "*=") return multiply_cell(type, cell, terms);
  if (op == "-=") {
    for (Number& term : terms) term = apply("-", type, term);
  }
  terms.push_back(cell);
  return reduce(op == "+=" || op == "-=" ? "sum" : op.substr(0, 3), type, terms);
}

// Works out every value first, so that each sees the old contents.
void assign(const Target& target, const std::string& op, const Term& value, Memory& memory) {
  const Type stored = target.tensor->type;
  const bool accumulates = is_float(stored) && (op == "+=" || op == "-=" || op == "*=");
  Type type = op == "=" ? stored : compute_type(stored);
  if (accumulates) type = common_type(type, value.type);
  std::map<size_t, std::vector<Number>> updates;
  for_each_point(target.variables, memory, [&] {
    updates[target.place.offset(memory)].push_back(convert(value.value(memory), value.type, type));
  });
  std::vector<Number>& elements = memory.try_emplace(target.tensor, target.tensor->values).first->second;
  for (const auto& [offset, terms] : updates) {
    Number& cell = elements.at(offset);
    const bool was_unrounded = cell.unrounded && op != "=";
    cell = updated(op, type, cell, terms);
    cell.unrounded = was_unrounded || (accumulates && type != stored);
    if (!cell.unrounded) cell = convert(cell, type, stored);
  }
}

bool holds(const Term& test, const Memory& memory) {
  const Number taken = test.value(memory);
  if (!taken.known) throw Undecided();
  return taken.integer != 0;
}

std::string block(const std::string& head, const Statement& body, const Scope& loops) {
  return fmt::format("{0}{1} {{\n{2}{0}}}\n", indent(loops), head, body.text);
}

}  // namespace

std::string indent(const Scope& loops) { return std::string(2 * loops.size() + 2, ' '); }

Statement in_order(const std::vector<Statement>& statements) {
  std::string text;
  for (const Statement& statement : statements) text += statement.text;
  return {text, [=](Memory& memory) {
            for (const Statement& statement : statements) statement.run(memory);
          }};
}

Statement with_final_rounding(const Statement& outermost) {
  return {outermost.text, [=](Memory& memory) {
            outermost.run(memory);
            for (auto& [tensor, cells] : memory) {
              for (Number& cell : cells) cell = as_rounded(cell, tensor->type);
            }
          }};
}

Statement store(const Target& target, const std::string& op, const Term& value, const Scope& loops) {
  return {fmt::format("{}{} {} {}\n", indent(loops), target.place.text, op, value.text),
          [=](Memory& memory) { assign(target, op, value, memory); }};
}

Statement declaration(const Tensor* tensor, const Scope& loops, const Term& first_value) {
  return {fmt::format("{}{} {}{}\n", indent(loops), tensor->kind == Tensor::Kind::Local ? "local" : "temp",
                      tensor->declaration(), first_value.value ? " = " + first_value.text : ""),
          [=](Memory& memory) {
            memory.erase(tensor);
            if (first_value.value) assign({tensor, Terms::only_place(tensor)}, "=", first_value, memory);
          }};
}

Statement fetch_add(const std::string& name, const std::shared_ptr<Number>& slot, const Target& cell,
                    const Term& amount, const Scope& loops) {
  return {fmt::format("{}let {} = fetch_add({}, {})\n", indent(loops), name, cell.place.text, amount.text),
          [=](Memory& memory) {
            *slot = Terms::read(cell.tensor, cell.place).value(memory);
            assign(cell, "+=", amount, memory);
          }};
}

Statement for_loop(Variable* variable, const Statement& body, const Scope& loops) {
  return {block(fmt::format("for {} in {}", variable->name, variable->domain), body, loops),
          [=](Memory& memory) { variable->for_each(memory, [&] { body.run(memory); }); }};
}

Statement while_loop(const Term& test, const Statement& body, const Scope& loops) {
  return {block("while " + test.text, body, loops), [=](Memory& memory) {
            while (holds(test, memory)) body.run(memory);
          }};
}

Statement if_else(const Term& test, const Statement& then_body, const Statement& else_body,
                  const Scope& loops) {
  return {fmt::format("{0}if {1} {{\n{2}{0}}} else {{\n{3}{0}}}\n", indent(loops), test.text, then_body.text,
                      else_body.text),
          [=](Memory& memory) { (holds(test, memory) ? then_body : else_body).run(memory); }};
}

}  // namespace sparloom::property_testing
