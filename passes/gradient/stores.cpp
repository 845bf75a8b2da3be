// The part of reductions.h for stores.
#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/gradient/algebra.h"
#include "passes/gradient/reductions.h"
#include "passes/gradient/versions.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

Expr weight_at(const Buffer& adjoint, const Store& node) {
  return cast(compute_type(node.value->type), value_at(adjoint, node.indices));
}

// For a version whose formulas assign or add.
std::vector<Flow> flows_to_addends(const Version& version, const Buffer& adjoint, Workshop& workshop) {
  const auto assigns = [](const Formula& formula) { return formula.store.op == StoreOp::Assign; };
  const bool holds_values = workshop.stores_exactly && std::ranges::all_of(version.formulas, assigns);
  std::vector<Flow> flows;
  for (const auto& [context, node, span] : version.formulas) {
    const bool is_exact = holds_values && !is_half(node.buffer->type);
    flows.push_back(
        {node.value, context, weight_at(adjoint, node), is_exact ? load(node.buffer, node.indices) : Expr()});
  }
  if (!version.base) return flows;
  Buffer survivors = adjoint;
  if (std::ranges::any_of(version.formulas, assigns)) {
    survivors = tensor_like(adjoint, adjoint->name + "_rest", compute_type(adjoint->type));
    Version rest = {survivors, adjoint};
    for (const Formula& formula : version.formulas) {
      if (assigns(formula))
        rest.formulas.push_back(
            {formula.context, {survivors, formula.store.indices, number(0, survivors->type)}});
    }
    workshop.versions.push_back(std::move(rest));
  }
  const Store copy = workshop.variables.copy(version.tensor, version.base).store;
  flows.push_back(
      {copy.value, workshop.variables.cells_of(version.tensor).first, weight_at(survivors, copy)});
  return flows;
}

// For a version whose formulas multiply, or keep an extreme. The cell's first value is one more term.
class ScatterRule {
 public:
  ScatterRule(const Version& version, Workshop& workshop)
      : tensor_(version.tensor),
        op_(version.formulas[0].store.op),
        workshop_(workshop),
        terms_(version.formulas) {
    terms_.push_back(workshop.variables.fill(tensor_, [&](const std::vector<Expr>& indices) {
      return version.base ? value_at(version.base, indices) : number(0, tensor_->type);
    }));
    for (const Formula& term : terms_) type_ = wider(type_, compute_type(term.store.value->type));
    for (const Formula& term : terms_) values_.push_back(cast(type_, term.store.value));
  }

  std::vector<Flow> flows(const Buffer& adjoint) {
    return op_ == StoreOp::Mul ? to_factors(adjoint) : to_winners(adjoint);
  }

 private:
  using OfTerm = std::function<Expr(const Expr& value, const std::vector<Expr>& cell)>;

  // A tensor in which the terms' values meet as they do in the version's.
  Buffer gathered(const std::string& name, StoreOp op, Type type, const OfTerm& value_for) const {
    Version version = {tensor_like(tensor_, fmt::format("{}_{}", tensor_->name, name), type)};
    for (size_t at = terms_.size(); at-- > 0;) {
      const Formula& term = terms_[at];
      const Store node = {version.tensor, term.store.indices, value_for(values_[at], term.store.indices),
                          version.formulas.empty() ? StoreOp::Assign : op};
      version.formulas.push_back({term.context, node, term.span});
    }
    return workshop_.versions.emplace_back(std::move(version)).tensor;
  }

  std::vector<Flow> to_factors(const Buffer& adjoint) const {
    const auto is_zero = [&](const Expr& value) { return equal(value, number(0, type_)); };
    const Buffer whole = gathered("whole", op_, type_, [](const Expr& value, const auto&) { return value; });
    const Buffer nonzero = gathered("nonzero", op_, type_, [&](const Expr& value, const auto&) {
      return select(is_zero(value), number(1, type_), value);
    });
    const Buffer zero_sum = gathered("zero_sum", StoreOp::Add, type_, [&](const Expr& value, const auto&) {
      return only_if(is_zero(value), value);
    });
    const Buffer zeros = gathered("zeros", StoreOp::Add, Type::I64, [&](const Expr& value, const auto&) {
      return cast(Type::I64, is_zero(value));
    });
    std::vector<Flow> flows;
    for (size_t at = 0; at < terms_.size(); ++at) {
      const std::vector<Expr>& cell = terms_[at].store.indices;
      const Expr others = product_of_others(values_[at], load(whole, cell), load(nonzero, cell),
                                            load(zero_sum, cell), load(zeros, cell));
      flows.push_back({values_[at], terms_[at].context, times(cast(type_, value_at(adjoint, cell)), others)});
    }
    return flows;
  }

  std::vector<Flow> to_winners(const Buffer& adjoint) {
    const std::vector<Expr> computed = values_;
    bool holds_best = workshop_.stores_exactly && tensor_->type == type_;
    for (size_t at = 0; at < terms_.size(); ++at) {
      if (is_reproducible(values_[at])) continue;
      holds_best = false;
      values_[at] = workshop_.keeper.store(values_[at], terms_[at].context, "term");
      if (!values_[at])
        refuse(terms_[at].span,
               "the term that wins here cannot be found again; store the terms in a 'temp' first");
    }
    const Buffer best =
        holds_best ? tensor_
                   : gathered("best", op_, type_, [](const Expr& value, const auto&) { return value; });
    const OfTerm wins = [&](const Expr& value, const std::vector<Expr>& cell) {
      return equal(value, load(best, cell));
    };
    const Buffer ties = gathered(
        "ties", StoreOp::Add, type_,
        [&](const Expr& value, const std::vector<Expr>& cell) { return cast(type_, wins(value, cell)); });
    std::vector<Flow> flows;
    for (size_t at = 0; at < terms_.size(); ++at) {
      const std::vector<Expr>& cell = terms_[at].store.indices;
      flows.push_back({computed[at], with_condition(terms_[at].context, wins(values_[at], cell)),
                       over(cast(type_, value_at(adjoint, cell)), load(ties, cell))});
    }
    return flows;
  }

  Buffer tensor_;
  StoreOp op_;
  Workshop& workshop_;
  std::vector<Formula> terms_;
  Type type_ = Type::F32;
  std::vector<Expr> values_;  // of the terms, in that type
};

// The cell without the axes that a loop runs along on its own, which cannot affect who writes last.
Load contested_part(const Formula& formula, const std::string& name) {
  const Store& node = formula.store;
  if (!std::holds_alternative<Dense>(node.buffer->storage))
    return {tensor_like(node.buffer, name, Type::I64), node.indices};
  std::vector<Expr> shape;
  std::vector<Expr> indices;
  for (size_t axis = 0; axis < node.indices.size(); ++axis) {
    const Frame* own = loop_of(formula.context, as_var(node.indices[axis]));
    const auto in_frame = [&](const Frame& frame) { return vars_used_by(frame).contains(own->var); };
    const auto in_index = [&](const Expr& index) { return uses(index, own->var); };
    if (own != nullptr && is_rectangular(*own, formula.context) &&
        std::ranges::none_of(formula.context, in_frame) && std::ranges::count_if(node.indices, in_index) == 1)
      continue;
    shape.push_back(node.buffer->shape[axis]);
    indices.push_back(node.indices[axis]);
  }
  return {make_buffer(name, Type::I64, Space::Global, shape), indices};
}

}  // namespace

std::vector<Flow> flows_to_sources(const Version& version, const Buffer& adjoint, Workshop& workshop) {
  const StoreOp op = version.formulas.empty() ? StoreOp::Add : version.formulas[0].store.op;
  if (op == StoreOp::Assign || op == StoreOp::Add) return flows_to_addends(version, adjoint, workshop);
  return ScatterRule(version, workshop).flows(adjoint);
}

Formula with_last_writer_alone(Formula formula, Workshop& workshop) {
  for (size_t depth = 0, frames = formula.context.size(); depth < frames; ++depth) {
    const Frame frame = formula.context[depth];
    if (!frame.var || tells_cells_apart(formula, depth)) continue;
    if (std::holds_alternative<Walk>(frame.domain)) {
      refuse(formula.span,
             fmt::format("entries of the walk over '{}' may be assigned to one cell, since a matrix may "
                         "repeat an entry; add them up with '+='",
                         frame.var->name));
    }
    const auto [last, cell] = contested_part(formula, "last_" + frame.var->name);
    const Formula start =
        workshop.variables.fill(last, [](const auto&) { return integer(range_of(Type::I64).low); });
    Context writers = formula.context;
    std::erase_if(writers, [&](const Frame& other) {
      return other.var && other.var != frame.var &&
             std::ranges::count(formula.store.indices, other.var, as_var) >
                 std::ranges::count(cell, other.var, as_var);
    });
    workshop.versions.push_back(
        {.tensor = last,
         .formulas = {start, {writers, {last, cell, ref(frame.var), StoreOp::Max}, formula.span}}});
    formula.context = with_condition(formula.context, equal(load(last, cell), ref(frame.var)));
  }
  return formula;
}

}  // namespace sparloom::passes::gradient
