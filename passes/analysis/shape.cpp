#include "passes/analysis/shape.h"

#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/linear_walk.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/trip_counts.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Such a factor costs next to nothing, and should not change a schedule.
bool is_constant_factor(const Expr& expr) {
  const auto is_literal = [](const Expr& part) { return part.as<FloatConst>() != nullptr; };
  const auto* product = expr.as<Binary>();
  return is_literal(expr) || (product != nullptr && product->op == BinaryOp::Mul &&
                              (is_literal(product->left) || is_literal(product->right)));
}

class ShapeFinder {
 public:
  explicit ShapeFinder(const Stmt& nest) : nest_(nest), trips_(nest), variation_(trips_.variation()) {}

  Shape find() {
    std::vector<Layer> layers = layers_of(nest_);
    const size_t depth = layers.size();
    // A loop that follows a reduction stays inside it, or the reduction would be repeated.
    const auto ends_band = [](const Layer& layer) {
      return (layer.loop() != nullptr && layer.loop()->kind != LoopKind::Free) ||
             contains_stmt<For>(sequence(layer.prefix));
    };
    layers.erase(std::ranges::find_if(layers, ends_band), layers.end());
    for (const Layer& layer : layers) {
      if (layer.loop() != nullptr) shape_.free.push_back(axis_of(*layer.loop()));
    }
    const Stmt body = layers.empty() ? nest_ : layers.back().inside();
    find_reduction(body, layers.size() == depth);
    find_other_loops(body);
    scan(nest_, 1, false);
    shape_.work *= shape_.points();
    return shape_;
  }

 private:
  int64_t extent_of(const For& outer) const {
    return std::max<int64_t>(static_cast<int64_t>(trips_.of(outer)), 1);
  }

  // The iterations of the statement's longest chain of nested loops.
  double steps_in(const Stmt& stmt) const {
    double steps = 1;
    for_each_child(
        stmt, [](const Expr&) {}, [&](const Stmt& child) { steps = std::max(steps, steps_in(child)); });
    return stmt.as<For>() != nullptr ? steps * static_cast<double>(extent_of(*stmt.as<For>())) : steps;
  }

  Axis axis_of(const For& outer) const {
    const auto& bounds = std::get<Range>(outer.domain);
    const bool reduces = !outer.accumulators.empty();
    const bool walks =
        bounds.level && (bounds.level->coordinates || bounds.level->trust == Trust::Rising || reduces);
    Axis axis = {outer.var, bounds, extent_of(outer), is_static(bounds), walks ? bounds.level : Level(),
                 reduces};
    for (const Accumulator& accumulator : outer.accumulators) {
      for (const Buffer& cell : accumulator.state)
        axis.result_varies_with.merge(variation_.loops_of(load(cell)));
    }
    return axis;
  }

  void find_reduction(const Stmt& body, bool is_innermost) {
    const std::vector<Stmt> statements = statements_of(body);
    double most_steps = 0;
    for (auto at = statements.begin(); at != statements.end(); ++at) {
      const auto* fold = at->as<For>();
      if (fold == nullptr || fold->accumulators.empty() || steps_in(*at) < most_steps) continue;
      most_steps = steps_in(*at);
      const Axis axis = axis_of(*fold);
      shape_.reduction = axis;
      shape_.is_linear = as_linear_walk(*fold, nest_).has_value();
      shape_.state_bytes = 0;
      shape_.state_bytes_along.clear();
      for (const Accumulator& accumulator : fold->accumulators) {
        for (const Buffer& cell : accumulator.state) {
          shape_.state_bytes += size_in_bytes(cell->type);
          for (const Var& var : variation_.loops_of(load(cell)))
            shape_.state_bytes_along[var] += size_in_bytes(cell->type);
        }
      }
      const Stmt before = sequence({statements.begin(), at});
      const auto is_line = [&](const Axis& other) {
        return other.var == as_var(axis.bounds.line) && covers(other.bounds, axis.walk->lines);
      };
      const bool stands_alone = is_innermost && !contains_stmt<For>(before) &&
                                !reads_its_output_early(body) &&
                                std::ranges::includes(allocated_in(before), effects_of(before).writes) &&
                                std::ranges::all_of(shape_.free, &Axis::is_static);
      shape_.can_cut =
          stands_alone && (axis.walk ? std::ranges::any_of(shape_.free, is_line) : axis.is_static);
      shape_.can_part = stands_alone && !axis.walk && !axis.is_static;
    }
  }

  void find_other_loops(const Stmt& body) {
    for (const Stmt& stmt : statements_of(body)) {
      const auto* other = stmt.as<For>();
      if (other != nullptr && shape_.reduction && other->var != shape_.reduction->var &&
          !contains_stmt<For>(other->body) && (other->kind == LoopKind::Free || !other->accumulators.empty()))
        shape_.beside.push_back(axis_of(*other));
      if (other != nullptr && !shape_.reduction && other->kind == LoopKind::Serial &&
          !contains_stmt<For>(other->body))
        shape_.sweep = axis_of(*other);
    }
  }

  Stride stride_along(const Operand& operand, const Var& var) const {
    const std::vector<Expr> strides = strides_of(operand.buffer);
    Stride result = Stride::None;
    for (size_t axis = 0; axis < operand.indices.size(); ++axis) {
      if (!variation_.varies(operand.indices[axis], var)) continue;
      const auto form = affine_in(cast(Type::I64, variation_.inlined(operand.indices[axis])), var);
      if (!form || variation_.varies(form->base, var)) return Stride::Gathered;
      result = result == Stride::None && form->factor == 1 && as_integer(strides[axis]) == 1 ? Stride::Unit
                                                                                             : Stride::Other;
    }
    return result;
  }

  void note(Operand operand) {
    if (operand.buffer->space != Space::Global) return;
    for (const Var& var : open_loops_) operand.strides[var] = stride_along(operand, var);
    for (const Expr& index : operand.indices) {
      const Expr plain = variation_.inlined(index);
      const auto is_loaded = [&](const Var& var) {
        return !operand.strides.contains(var) && !variation_.loops_of(ref(var)).empty();
      };
      operand.gathered.push_back(contains_expr<Load>(plain) ||
                                 std::ranges::any_of(free_vars(plain), is_loaded));
    }
    shape_.operands.push_back(std::move(operand));
  }

  void scan(const Stmt& stmt, double count, bool in_reduction) {
    for_each_child(
        stmt,
        [&](const Expr& root) {
          visit_exprs(root, [&](const Expr& expr) {
            shape_.work += is_constant_factor(expr) ? 0 : count;
            if (const auto* node = expr.as<Load>())
              note({node->buffer, node->indices, false, in_reduction, count});
          });
        },
        [](const Stmt&) {});
    if (const auto* node = stmt.as<Store>()) {
      note({node->buffer, node->indices, true, in_reduction, count});
      if (node->sharing == Sharing::Atomic) {
        shape_.has_atomics = true;
        shape_.adds_in_fours = shape_.adds_in_fours && adds_in_fours(*node);
      }
    }
    if (const auto* fetch = stmt.as<FetchAdd>(); fetch != nullptr && fetch->target->space == Space::Local)
      note({fetch->counter, fetch->indices, true, in_reduction, count});
    const auto* inner = stmt.as<For>();
    if (inner != nullptr) {
      const bool is_reduction = shape_.reduction && shape_.reduction->var == inner->var;
      const bool is_free = std::ranges::count(shape_.free, inner->var, &Axis::var) > 0;
      if (!is_free) count *= static_cast<double>(extent_of(*inner));
      if (!is_free && !is_reduction && !contains_stmt<For>(inner->body)) {
        if (!inner->accumulators.empty()) shape_.inner_reductions.push_back(axis_of(*inner));
        if (!inner->accumulators.empty() && in_reduction) shape_.nested.push_back(axis_of(*inner));
        if (inner->kind == LoopKind::Free) shape_.inner_free.push_back(axis_of(*inner));
      }
      if (in_reduction && !inner->accumulators.empty() && open_loops_.back() == shape_.reduction->var)
        shape_.outer_nested.push_back(axis_of(*inner));
      in_reduction = in_reduction || is_reduction;
      open_loops_.push_back(inner->var);
    }
    const bool steers = in_reduction && (inner != nullptr || stmt.as<If>() != nullptr);
    for_each_child(
        stmt,
        [&](const Expr& control) {
          if (steers) shape_.steering.merge(variation_.loops_of(control));
        },
        [&](const Stmt& child) { scan(child, count, in_reduction); });
    if (inner != nullptr) open_loops_.pop_back();
  }

  const Stmt& nest_;
  TripCounts trips_;
  const Variation& variation_;
  std::vector<Var> open_loops_;
  Shape shape_;
};

}  // namespace

Stride Operand::along(const Axis& axis) const {
  const auto found = strides.find(axis.var);
  return found != strides.end() ? found->second : Stride::None;
}

double Operand::extent(size_t axis) const {
  return is_static(buffer->shape[axis]) ? estimated_count(buffer->shape[axis]) : 1;
}

double Operand::elements() const {
  double total = 1;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) total *= extent(axis);
  return total;
}

double Shape::points() const {
  double count = 1;
  for (const Axis& axis : free) count *= static_cast<double>(axis.extent);
  return count;
}

double Shape::traffic_along(const Axis& axis) const {
  // A short axis leaves the rest of a sector unused.
  constexpr int64_t kWords = kSectorBytes / 4;
  const auto lanes = static_cast<double>(axis.walk ? kWords : std::min(axis.extent, kWords));
  double sectors = 0;
  for (const Operand& operand : operands) {
    const Stride stride = operand.along(axis);
    const double packed = std::max(1 / lanes, static_cast<double>(operand.element_bytes()) / kSectorBytes);
    sectors += operand.count * (stride == Stride::None   ? 1 / (lanes * lanes)
                                : stride == Stride::Unit ? packed
                                                         : 1);
  }
  return sectors;
}

int Shape::vector_width(const Axis& axis, int most) const {
  const Ranges ranges;
  if (!axis.is_static || as_integer(axis.bounds.step) != 1) return 1;
  int64_t width =
      std::gcd<int64_t>(most, std::gcd(ranges.divisor(axis.bounds.begin), ranges.divisor(axis.bounds.end)));
  bool any_unit = false;
  for (const Operand& operand : operands) {
    if (operand.along(axis) != Stride::Unit) continue;
    any_unit = true;
    // A wider element may take two accesses for each one of the narrowest.
    width = std::min<int64_t>(width, 2 * operand.buffer->alignment / operand.element_bytes());
  }
  return any_unit ? static_cast<int>(width) : 1;
}

const Axis* Shape::line_axis() const {
  if (!reduction || !reduction->walk) return nullptr;
  const auto found = std::ranges::find(free, as_var(reduction->bounds.line), &Axis::var);
  return found != free.end() ? &*found : nullptr;
}

Shape shape_of(const Stmt& nest) { return ShapeFinder(nest).find(); }

}  // namespace sparloom::passes
