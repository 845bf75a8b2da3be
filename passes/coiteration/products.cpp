#include "passes/coiteration/products.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/nests.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

struct Factor {
  Expr value;
  std::set<Var> vars;
  double entries = 0;  // of a matrix that two of the variables index
  Var line;            // the one that numbers its lines
  Expr is_present;     // of a stored vector, which holds 0 elsewhere
};

// A sum over one variable, of the factors that use it.
struct Partial {
  Var summed;
  std::vector<Var> kept;  // one for a dense vector, or two for a matrix
  double products = 0;
  double entries = 0;
};

struct Order {
  double cost = 0;
  std::vector<Partial> steps;
};

bool cannot_fault(const Expr& root) {
  bool is_safe = !purity_of(root).is_partial && !may_fault(root);
  visit_exprs(root, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    for (const Expr& index : read != nullptr ? read->indices : std::vector<Expr>())
      is_safe = is_safe && as_var(index);
  });
  return is_safe;
}

// False if taking the factors in the sum's type would change their product.
bool collect_factors(const Expr& expr, Type type, std::vector<Expr>& factors) {
  const auto* product = expr.as<Binary>();
  if (product != nullptr && product->op == BinaryOp::Mul) {
    return (is_float(expr->type) || expr->type == type) && collect_factors(product->left, type, factors) &&
           collect_factors(product->right, type, factors);
  }
  const auto* conversion = expr.as<Cast>();
  if (conversion != nullptr && is_float(conversion->operand->type) &&
      wider(conversion->operand->type, expr->type) == expr->type)
    return collect_factors(conversion->operand, type, factors);
  if (const auto* sign = expr.as<Unary>();
      sign != nullptr && sign->op == UnaryOp::Negate && expr->type == type) {
    factors.push_back(number(-1, type));
    return collect_factors(sign->operand, type, factors);
  }
  factors.push_back(cast(type, expr));
  return true;
}

Expr product_of(const std::vector<Factor>& factors) {
  Expr product;
  for (const Factor& factor : factors)
    product =
        product ? binary(BinaryOp::Mul, product, factor.value, is_integer(product->type)) : factor.value;
  return product;
}

// Null if they need no test.
Expr presence_of_vectors(const std::vector<Factor>& factors) {
  Expr all;
  for (const Factor& factor : factors) {
    if (factor.is_present) all = all ? both(all, factor.is_present) : factor.is_present;
  }
  return all;
}

class Storer {
 public:
  Storer(const Estimates& estimates, const std::function<std::string(const std::string&)>& new_name)
      : estimates_(estimates), new_name_(new_name) {}

  void add(const Stmt& stmt) {
    std::optional<Nest> nest = co_iterates(stmt, {}) ? as_nest(stmt, {}) : std::nullopt;
    const size_t before = result_.size();
    if (nest) store_parts(*nest);
    note_entries(stmt);
    result_.push_back(nest && result_.size() > before ? nest->as_stmt() : stmt);
  }

  std::vector<Stmt> take() && { return std::move(result_); }

 private:
  void store_parts(Nest& nest) {
    const Query cells = nest.points({});
    const Known known = cells.with_entries({});
    const Expr whole = nest.unconverted_value();
    const bool is_spread =
        nest.store.op == StoreOp::Add || (nest.store.op == StoreOp::Assign && nest.is_direct());
    std::vector<std::pair<Expr, Expr>> stored;
    // A sum is stored whole if it is in a condition, which each product would test again, or if it reads a
    // list, which each cell would search. Any other is regrouped.
    const std::function<Expr(const Expr&, bool)> rewrite = [&](const Expr& expr, bool in_condition) {
      if (expr.as<Reduce>() == nullptr)
        return map_children(expr, [&](const Expr& child) { return rewrite(child, in_condition); });
      for (const auto& [original, read] : stored) {
        if (same_expr(original, expr)) return read;
      }
      if (expr->type == Type::Bool || !co_iterates(expr, known.stored) ||
          (!nest.conditions.empty() && !cannot_fault(expr)))
        return expr;
      const bool is_sparse = in_condition && has_new_pattern(nest.store.buffer) &&
                             !is_true(presence_of(expr, {})) && expr.as<Reduce>()->op == ReduceOp::Sum;
      const bool scans_list = !(is_spread && expr.same_as(whole)) && as_sum(expr, known).points.has_list();
      // A dense temporary would forget where the value is absent.
      const bool keeps_presence = !in_condition && has_new_pattern(nest.store.buffer);
      const Expr read =
          is_sparse || scans_list ? stored_whole(expr, nest, is_sparse || keeps_presence) : Expr();
      if (read) stored.emplace_back(expr, read);
      return read ? read : regrouped(expr, cells, keeps_presence);
    };
    for (Expr& condition : nest.conditions) condition = rewrite(condition, true);
    stored.clear();
    nest.store.value = rewrite(nest.store.value, false);
  }

  // Null unless the loops that it uses run over whole axes.
  Expr stored_whole(const Expr& sum, const Nest& nest, bool is_sparse) {
    std::vector<Variable> axes;
    for (const For& outer : nest.loops) {
      if (!uses(sum, outer.var)) continue;
      const auto* bounds = std::get_if<Range>(&outer.domain);
      if (bounds == nullptr || !is_whole_axis(*bounds)) return {};
      axes.push_back({outer.var, *bounds});
    }
    if (is_sparse ? axes.size() != 2 : axes.empty()) return {};
    return add_temporary(nest.store.buffer->name + "_sum", sum, axes, is_sparse);
  }

  Expr add_temporary(const std::string& hint, const Expr& value, const std::vector<Variable>& axes,
                     bool is_sparse) {
    BufferNode node = {.name = new_name_(hint), .type = value->type, .span = value->span};
    if (is_sparse) node.storage = Sparse{.is_new = true};
    Nest nest = {.store = {.value = value}, .span = value->span};
    for (const auto& [var, bounds] : axes) {
      node.shape.push_back(bounds.end);
      nest.loops.push_back({var, bounds, LoopKind::Free});
      nest.store.indices.push_back(ref(var));
    }
    nest.store.buffer = make_buffer(std::move(node));
    result_.push_back(allocate(nest.store.buffer, true));
    add(fresh_copy(nest.as_stmt()));
    return load(nest.store.buffer, nest.store.indices, value->span);
  }

  // A guess, for a pattern that no call has seen yet.
  void note_entries(const Stmt& stmt) {
    const Effects effects = effects_of(stmt);
    for (const Buffer& written : effects.writes) {
      if (has_new_pattern(written)) sources_[written].insert(effects.reads.begin(), effects.reads.end());
    }
  }

  double entries_of(const Buffer& pattern, int depth = 0) {
    constexpr int kDeepest = 4;
    if (!has_new_pattern(pattern)) return std::max(estimates_.entries(pattern), 1.0);
    double total = estimates_.extent(pattern->shape[0]);
    for (const Buffer& source : sources_[pattern]) {
      if (pattern_of(source) && depth < kDeepest) total += entries_of(pattern_of(source), depth + 1);
    }
    return total;
  }

  // A sum over several variables of a plain product, taken in the cheapest order.
  Expr regrouped(const Expr& sum, const Query& cells, bool keeps_presence) {
    const Term term = as_sum(sum, cells.with_entries({}));
    const Query& points = term.points;
    std::vector<Expr> values;
    const auto is_plain = [&](const Atom& atom) {
      return !atom.place.is_list() && is_linear_in(term.value, atom.place);
    };
    const auto is_whole = [](const Variable& variable) { return is_whole_axis(variable.range); };
    if (points.variables.size() < 2 || !points.conditions.empty() ||
        !std::ranges::all_of(points.atoms, is_plain) || !std::ranges::all_of(points.variables, is_whole) ||
        !collect_factors(term.value, sum->type, values))
      return sum;
    fewest_kept_ = keeps_presence ? 2 : 1;
    all_ = cells;
    all_.append(points);
    std::vector<Factor> factors;
    for (const Expr& value : values) {
      if (!add_factor(value, points, factors)) return sum;
    }
    masks_.clear();
    for (const Atom& atom : cells.atoms) masks_.push_back(variables_in(is_stored(atom.place)));
    std::vector<Var> summed;
    summed.reserve(points.variables.size());
    for (const Variable& variable : points.variables) summed.push_back(variable.var);
    const Order order = cheapest_order(factors, summed);
    if (order.steps.empty()) return sum;

    const Query all = all_;
    for (const Partial& step : order.steps) {
      std::vector<Factor> taken;
      std::ranges::copy_if(factors, std::back_inserter(taken),
                           [&](const Factor& factor) { return factor.vars.contains(step.summed); });
      factors = after(step, factors);
      std::vector<Variable> axes;
      axes.reserve(step.kept.size());
      for (const Var& var : step.kept) axes.push_back(*all.find(var));
      const Expr part = make_expr(Reduce{ReduceOp::Sum, step.summed, all.find(step.summed)->range,
                                         presence_of_vectors(taken), product_of(taken)},
                                  sum->type, sum->span);
      factors.back().value = add_temporary("sum_over_" + step.summed->name, part, axes, axes.size() == 2);
      // Only a float has a product with 0 that is not 0.
      if (const Expr presence = presence_of(part, {.decides_pattern = true});
          axes.size() == 1 && is_float(sum->type) && !is_true(presence))
        factors.back().is_present = add_temporary("has_" + step.summed->name, presence, axes, false);
      std::erase(summed, step.summed);
    }
    Expr result = product_of(factors);
    Expr filter = presence_of_vectors(factors);
    for (const Var& var : std::views::reverse(summed))
      result = make_expr(Reduce{ReduceOp::Sum, var, all.find(var)->range, std::exchange(filter, {}), result},
                         sum->type, sum->span);
    return result;
  }

  std::set<Var> variables_in(const Expr& expr) const {
    std::set<Var> vars = free_vars(expr);
    std::erase_if(vars, [&](const Var& var) { return all_.find(var) == nullptr; });
    return vars;
  }

  // False if an entry of a walk would lose its meaning: a value like the matrix is no factor of its own.
  bool add_factor(const Expr& value, const Query& points, std::vector<Factor>& factors) {
    Factor& factor = factors.emplace_back(Factor{value, variables_in(value)});
    for (const Atom& atom : points.atoms) {
      if (reads_of(atom.place, value) == 0 || factor.vars.size() != 2) continue;
      factor.entries = entries_of(atom.place.pattern);
      factor.line = as_var(atom.place.indices[axis_across(stored_axis(atom.place.pattern))]);
    }
    return std::ranges::none_of(all_.atoms, [&](const Atom& atom) {
      const bool is_outer = atom.is_entry && std::ranges::none_of(points.atoms, [&](const Atom& own) {
                              return same_place(own.place, atom.place);
                            });
      return is_outer && reads_of(atom.place, value) > 0 &&
             std::ranges::any_of(factor.vars, [&](const Var& var) { return points.find(var) != nullptr; });
    });
  }

  double extent_of(const Var& var) const {
    return std::max(estimates_.extent(all_.find(var)->range.end), 1.0);
  }

  double products_over(const Var& var, const std::vector<Factor>& factors) const {
    double products = extent_of(var);
    for (const Factor& factor : factors) {
      if (factor.entries > 0 && factor.vars.contains(var)) products *= factor.entries / extent_of(var);
    }
    return products;
  }

  std::optional<Partial> partial_over(const Var& var, const std::vector<Factor>& factors) const {
    std::set<Var> others;
    std::set<Var> confined;
    Var line;
    for (const Factor& factor : factors) {
      if (!factor.vars.contains(var)) continue;
      others.insert(factor.vars.begin(), factor.vars.end());
      if (factor.entries > 0) confined.insert(factor.vars.begin(), factor.vars.end());
      if (factor.line && factor.line != var) line = factor.line;
    }
    const bool is_confined = others == confined;
    others.erase(var);
    // A mask limits the work only while the sum stays under it.
    const auto is_mask = [&](const Factor& factor) { return factor.entries > 0 && factor.vars == others; };
    if (!is_confined || others.size() < fewest_kept_ || others.size() > 2 ||
        std::ranges::any_of(factors, is_mask) || std::ranges::count(masks_, others) > 0 ||
        !std::ranges::all_of(others,
                             [&](const Var& other) { return is_whole_axis(all_.find(other)->range); }))
      return std::nullopt;
    Partial step = {var, {others.begin(), others.end()}, products_over(var, factors)};
    if (step.kept.size() == 1) return step;
    if (step.kept[1] == line) std::swap(step.kept[0], step.kept[1]);
    step.entries = std::clamp(step.products, 1.0, extent_of(step.kept[0]) * extent_of(step.kept[1]));
    // With no operand stored along the result's lines, one is turned first.
    constexpr double kTurning = 1.25;
    if (!line) step.products *= kTurning;
    return step;
  }

  static std::vector<Factor> after(const Partial& step, std::vector<Factor> factors) {
    std::erase_if(factors, [&](const Factor& factor) { return factor.vars.contains(step.summed); });
    factors.push_back(
        {{}, {step.kept.begin(), step.kept.end()}, step.entries, step.entries > 0 ? step.kept[0] : Var()});
    return factors;
  }

  Order cheapest_order(const std::vector<Factor>& factors, const std::vector<Var>& summed) const {
    // Beyond this many variables there are too many orders to try, and the first step that can be taken is.
    constexpr size_t kMostCompared = 6;
    std::optional<Order> best;
    for (const Var& var : summed) {
      const std::optional<Partial> step = summed.size() > 1 ? partial_over(var, factors) : std::nullopt;
      if (!step) continue;
      std::vector<Var> rest = summed;
      std::erase(rest, var);
      Order order = cheapest_order(after(*step, factors), rest);
      order.cost += step->products;
      order.steps.insert(order.steps.begin(), *step);
      if (!best || order.cost < best->cost) best = order;
      if (summed.size() > kMostCompared) break;
    }
    return best.value_or(Order{products_over(summed[0], factors)});
  }

  const Estimates& estimates_;
  const std::function<std::string(const std::string&)>& new_name_;
  std::vector<Stmt> result_;
  std::map<Buffer, std::set<Buffer>> sources_;  // what the statements of each new pattern read
  Query all_;                                   // the variables of the sum at hand, and those around it
  std::vector<std::set<Var>> masks_;
  size_t fewest_kept_ = 1;  // of its partial sums
};

}  // namespace

std::vector<Stmt> with_products_stored(const std::vector<Stmt>& statements, const Estimates& estimates,
                                       const std::function<std::string(const std::string&)>& new_name) {
  Storer storer(estimates, new_name);
  for (const Stmt& stmt : statements) storer.add(stmt);
  return std::move(storer).take();
}

}  // namespace sparloom::passes::coiteration
