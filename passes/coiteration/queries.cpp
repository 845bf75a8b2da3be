#include "passes/coiteration/queries.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// Beyond this, a variable takes its whole range.
constexpr size_t kMostCases = 64;

bool is_union(const Expr& condition) {
  return condition.as<Binary>() != nullptr && condition.as<Binary>()->op == BinaryOp::Or;
}

bool indexes(const Place& place, const Var& var) {
  return std::ranges::count(place.indices, var, as_var) > 0;
}

bool has_atom_for(const Query& query, const Var& var) {
  return std::ranges::any_of(query.atoms, [&](const Atom& atom) { return indexes(atom.place, var); });
}

// The operands through which a value is linear. The sum of its terms may be taken outside them.
bool is_linear_operand(const Expr& expr, const Expr& child) {
  if (const auto* node = expr.as<Binary>()) {
    return node->op == BinaryOp::Mul || (node->op == BinaryOp::Div && is_float(expr->type) &&
                                         child.same_as(node->left) && !child.same_as(node->right));
  }
  if (const auto* node = expr.as<Unary>()) return node->op == UnaryOp::Negate;
  return expr.as<Cast>() != nullptr && child->type != Type::Bool &&
         wider(child->type, expr->type) == expr->type;
}

// Takes one chain of sums out of the value. Those beside it stay, since they would multiply its terms.
Expr without_sums(const Expr& value, Query& points, const Known& known) {
  if (const auto* node = value.as<Reduce>()) {
    const Known around = points.with_entries(known);
    if (node->op != ReduceOp::Sum || node->empty || points.find(node->var) != nullptr ||
        !co_iterates(value, around.stored))
      return value;
    points.bind(node->var, node->domain, value->span);
    if (node->filter) points.require(node->filter, known);
    return without_sums(node->value, points, known);
  }
  const size_t before = points.variables.size();
  return map_children(value, [&](const Expr& child) {
    const bool is_first = points.variables.size() == before;
    const bool stays_exact = is_float(value->type) == is_float(child->type);
    return is_first && stays_exact && is_linear_operand(value, child) ? without_sums(child, points, known)
                                                                      : child;
  });
}

class Cases {
 public:
  Cases(const Known& known, bool may_overlap) : known_(known), may_overlap_(may_overlap) {}

  std::vector<Query> of(const Query& query) && {
    add(query);
    return std::move(cases_);
  }

 private:
  void add(Query query) {
    if (may_overlap_) take_in_witnesses(query);
    const auto pays = [&](const Expr& condition) {
      return is_union(condition) && count_ < kMostCases &&
             std::ranges::any_of(
                 query.variables,
                 [&](const Variable& variable) {
                   return confines(condition, variable.var) && !has_atom_for(query, variable.var);
                 });
    };
    for (std::vector<Expr>* list : {&query.conditions, &query.implied}) {
      const auto found = std::ranges::find_if(*list, pays);
      if (found == list->end()) continue;
      const Expr condition = std::move(*found);
      list->erase(found);
      return split(query, condition);
    }
    cases_.push_back(std::move(query));
  }

  void split(Query rest, const Expr& condition) {
    const std::vector<Expr> arms = operands_of(BinaryOp::Or, condition);
    count_ += arms.size() - 1;
    std::erase_if(rest.implied, [&](const Expr& other) { return same_expr(other, condition); });
    for (const Expr& arm : arms) {
      Query part = rest;
      part.require(arm, known_);
      add(std::move(part));
      if (!may_overlap_) rest.conditions.push_back(negation(arm));
    }
  }

  void take_in_witnesses(Query& query) const {
    const auto found = std::ranges::find_if(
        query.conditions, [](const Expr& condition) { return as_anywhere_test(condition) != nullptr; });
    if (found == query.conditions.end()) return;
    const Expr test = fresh_copy(*found);
    query.conditions.erase(found);
    const Reduce& node = *as_anywhere_test(test);
    query.bind(node.var, node.domain, test->span);
    query.require(node.value, known_);
    take_in_witnesses(query);
  }

  const Known& known_;
  bool may_overlap_;
  size_t count_ = 1;
  std::vector<Query> cases_;
};

}  // namespace

void Query::bind(const Var& var, const Domain& domain, const Span& span) {
  const auto* walk = std::get_if<Walk>(&domain);
  variables.push_back(
      {var, walk != nullptr ? range(integer(0), walk->pattern->shape[walk->axis]) : std::get<Range>(domain)});
  if (walk != nullptr) atoms.push_back({place_in(*walk, ref(var), span), true});
}

void Query::require(const Expr& condition, const Known& known) {
  for (const Expr& part : operands_of(BinaryOp::And, condition)) {
    if (with_entries(known).holds(part)) continue;
    if (!as_stored_test(part)) conditions.push_back(part);
    prefer(presence_of(part, with_entries(known)), known);
  }
}

void Query::prefer(const Expr& condition, const Known& known) {
  for (const Expr& part : operands_of(BinaryOp::And, condition)) {
    if (known.holds(part) || as_anywhere_test(part) != nullptr) continue;
    if (const auto place = as_stored_test(part)) {
      if (std::ranges::none_of(atoms, [&](const Atom& atom) { return same_place(atom.place, *place); }))
        atoms.push_back({*place});
    } else if (is_union(part)) {
      implied.push_back(part);
    } else if (std::ranges::none_of(conditions, [&](const Expr& other) { return same_expr(other, part); })) {
      conditions.push_back(part);  // it keeps the indices of a later atom in range
    }
  }
}

void Query::append(const Query& other) {
  std::ranges::copy(other.variables, std::back_inserter(variables));
  std::ranges::copy(other.conditions, std::back_inserter(conditions));
  std::ranges::copy(other.implied, std::back_inserter(implied));
  for (const Atom& atom : other.atoms) {
    if (std::ranges::none_of(atoms, [&](const Atom& ours) { return same_place(ours.place, atom.place); }))
      atoms.push_back(atom);
  }
}

void Query::remove(const Var& var) {
  std::erase_if(variables, [&](const Variable& variable) { return variable.var == var; });
}

const Variable* Query::find(const Var& var) const {
  const auto found = std::ranges::find(variables, var, &Variable::var);
  return found == variables.end() ? nullptr : &*found;
}

bool Query::has_list() const {
  return std::ranges::any_of(atoms, [](const Atom& atom) { return atom.place.is_list(); });
}

bool Query::confines(const Var& var) const {
  const auto does = [&](const Expr& condition) {
    return is_union(condition) && coiteration::confines(condition, var);
  };
  return has_atom_for(*this, var) || std::ranges::any_of(implied, does) ||
         std::ranges::any_of(conditions, does);
}

Known Query::with_entries(Known outside) const {
  for (const Atom& atom : atoms) {
    if (atom.is_entry) outside.stored.push_back(atom.place);
  }
  return outside;
}

Expr value_given_to(const Var& var, const Expr& condition) {
  const auto* node = condition.as<Binary>();
  if (node == nullptr || node->op != BinaryOp::Equal) return {};
  if (as_var(node->left) == var && !uses(node->right, var)) return node->right;
  return as_var(node->right) == var && !uses(node->left, var) ? node->left : Expr();
}

bool confines(const Expr& condition, const Var& var) {
  if (const auto place = as_stored_test(condition)) return indexes(*place, var);
  if (const Reduce* test = as_anywhere_test(condition)) {
    const auto* walk = std::get_if<Walk>(&test->domain);
    return confines(test->value, var) || (walk != nullptr && as_var(walk->fixed) == var);
  }
  if (const auto* node = condition.as<Binary>(); node != nullptr && is_logical(node->op)) {
    return node->op == BinaryOp::And ? confines(node->left, var) || confines(node->right, var)
                                     : confines(node->left, var) && confines(node->right, var);
  }
  if (value_given_to(var, condition)) return true;
  const Expr presence = presence_of(condition, {});
  return !is_true(presence) && confines(presence, var);
}

std::vector<Query> disjoint_cases(const Query& query, const Known& known) {
  return Cases(known, false).of(query);
}

std::vector<Query> witnessed_cases(const Query& query, const Known& known) {
  return Cases(known, true).of(query);
}

Term as_sum(const Expr& value, const Known& known) {
  Term term;
  term.value = without_sums(value, term.points, known);
  term.points.prefer(presence_of(term.value, term.points.with_entries(known)), known);
  return term;
}

Term term_of(const Reduce& node, const Known& known) {
  Term term = {.value = node.value};
  term.points.bind(node.var, node.domain, node.value->span);
  if (node.filter) term.points.require(node.filter, known);
  if (node.op != ReduceOp::Sum) return term;
  const Term inner = as_sum(node.value, term.points.with_entries(known));
  term.points.append(inner.points);
  term.value = inner.value;
  return term;
}

std::vector<Expr> summands_of(const Expr& value) {
  const auto* node = value.as<Binary>();
  if (node == nullptr || (node->op != BinaryOp::Add && node->op != BinaryOp::Sub)) return {value};
  std::vector<Expr> summands = summands_of(node->left);
  for (const Expr& summand : summands_of(node->right)) {
    summands.push_back(node->op == BinaryOp::Add
                           ? summand
                           : make_expr(Unary{UnaryOp::Negate, summand}, value->type, value->span));
  }
  return summands;
}

int reads_of(const Place& place, const Expr& root) {
  if (as_stored_test(root)) return 0;
  const std::optional<Place> read = place_read_by(root);
  int count = read && same_place(*read, place) ? 1 : 0;
  for_each_child(root, [&](const Expr& child) { count += reads_of(place, child); });
  return count;
}

bool is_linear_in(const Expr& value, const Place& place) {
  if (reads_of(place, value) != 1) return false;
  if (const auto read = place_read_by(value)) return same_place(*read, place);
  bool found = false;
  for_each_child(value, [&](const Expr& child) {
    found = found || (is_linear_operand(value, child) && is_linear_in(child, place));
  });
  return found;
}

}  // namespace sparloom::passes::coiteration
