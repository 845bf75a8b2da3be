// A definition is a reduction inside a statement, with the loops around it. A `let` gives one its name, and
// changes nothing else: it is placed by what it computes, so a kernel runs alike with and without the `let`.
#pragma once

#include <functional>
#include <span>

#include "ir/facts.h"
#include "ir/module.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {

struct Binder {
  ir::Var var;
  ir::Domain domain;
};

struct Definition {
  ir::Expr value;
  ir::Expr in_place;  // the same as it stands in the nest, where it may use the names of lets
  std::vector<Binder> around;
  bool conditional = false;  // it may not be evaluated at every point of those
  bool lazy = false;         // and not only because one of them may be empty
  bool nested = false;       // inside another reduction

  const ir::Reduce& node() const { return *value.as<ir::Reduce>(); }
};

// Outer ones come first.
std::vector<Definition> definitions_in(const StoreNest& nest);
// The same for any nest with no bound loops. Of plain loops it gives those that read nothing which they
// write.
std::vector<Definition> definitions_in(const ir::Stmt& nest);

// Loops over every point at which the definition has a value of its own, if these form a box of known size
// and computing all of them can raise no new fault.
std::optional<std::vector<ir::For>> box_of(const Definition& definition);

// The number of points in a box, and the times that the definition is evaluated where it stands.
double points_of(const std::vector<ir::For>& box);
double visits_of(const Definition& definition);

// Has the nest read `value` wherever it has the definition.
void replace_definition(const Definition& definition, const ir::Expr& value, ir::Nest& nest);

// A workspace with a cell for each point of a box.
class BoxWorkspace {
 public:
  // Its cells take the type and the span of `value`.
  BoxWorkspace(const std::string& name, const std::vector<ir::For>& box, const ir::Expr& value,
               ir::Module& module);

  // The load of the cell at the box's variables.
  const ir::Expr& cell() const { return cell_; }
  // A nest of these loops around a store to the cell.
  ir::Nest nest_that_stores(const std::vector<ir::For>& loops, const ir::Expr& value,
                            ir::StoreOp op = ir::StoreOp::Assign) const;

 private:
  ir::Expr cell_;
};

class StoredDefinition : public BoxWorkspace {
 public:
  // Has the nest read the definition from the workspace.
  StoredDefinition(const Definition& definition, const std::vector<ir::For>& box, ir::Nest& nest,
                   ir::Module& module);

  // Has the nest read it too where another of `all` differs only in the names of its loops.
  void replace_twins(const Definition& definition, std::span<const Definition> all, ir::Nest& nest) const;
};

// Gives the nests that compute the definition, if it takes it out of `nest`.
using MoveOut = std::function<std::vector<ir::Nest>(const Definition& definition,
                                                    const std::vector<Definition>& all, ir::Nest& nest)>;
enum class Reach : uint8_t { Notation, PlainLoopsToo };
// Offers each definition of each nest to `move_out`, and those of the nests that it gives.
void move_definitions(ir::Module& module, const ir::Options& options, const MoveOut& move_out,
                      Reach reach = Reach::Notation);

}  // namespace sparloom::passes
