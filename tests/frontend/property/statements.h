// Statements, each as text and as a function that carries it out one element at a time.
#pragma once

#include "tests/frontend/property/terms.h"

namespace sparloom::property_testing {

struct Statement {
  std::string text;
  std::function<void(Memory&)> run;
};

// The left side of a statement.
struct Target {
  const Tensor* tensor = nullptr;
  Place place;
  Scope variables;  // those that no loop declares
  bool repeats = false;
};

// The margin inside these loops.
std::string indent(const Scope& loops);

Statement in_order(const std::vector<Statement>& statements);
// Updates are rounded when their statement or outermost loop ends.
Statement with_final_rounding(const Statement& outermost);

// `op` is `=` or an update, as the language spells it.
Statement store(const Target& target, const std::string& op, const Term& value, const Scope& loops);
// Of a `local` or a `temp`. Only a local may have a first value.
Statement declaration(const Tensor* tensor, const Scope& loops, const Term& first_value = {});
// Leaves the cell's old value in `slot`.
Statement fetch_add(const std::string& name, const std::shared_ptr<Number>& slot, const Target& cell,
                    const Term& amount, const Scope& loops);

Statement for_loop(Variable* variable, const Statement& body, const Scope& loops);
Statement while_loop(const Term& test, const Statement& body, const Scope& loops);
Statement if_else(const Term& test, const Statement& then_body, const Statement& else_body,
                  const Scope& loops);

}  // namespace sparloom::property_testing
