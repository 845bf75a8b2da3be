#include "frontend/lang/lints.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/intervals.h"
#include "passes/analysis/loops.h"

namespace sparloom::lang {
namespace {

using ir::BinaryOp;
using ir::Expr;
using ir::Stmt;
using ir::Type;
using ir::UnaryOp;

// An inlined `let` function is met once for each use.
void warn_once(Warnings& warnings, const ir::Span& span, std::string message) {
  const auto is_same = [&](const ir::Note& known) {
    return known.span.line == span.line && known.message == message;
  };
  if (std::ranges::none_of(warnings, is_same)) warnings.push_back({span, std::move(message)});
}

// Goes down each expression with the number of low bytes of its value that matter to its user.
class WrapFinder {
 public:
  WrapFinder(const Stmt& body, Warnings& warnings)
      : ranges_(passes::ranges_within(body)), warnings_(warnings) {}

  void visit(const Stmt& stmt) {
    if (const auto* binding = stmt.as<ir::Let>()) lets_[binding->var] = {binding->value};
    const auto* store = stmt.as<ir::Store>();
    const auto* choice = stmt.as<ir::If>();
    if (choice != nullptr) conditions_.push_back(choice->condition);
    ir::for_each_child(
        stmt,
        [&](const Expr& child) {
          const bool is_stored = store != nullptr && child.same_as(store->value);
          visit(child, is_stored || stmt.as<ir::Let>() != nullptr ? ir::size_in_bytes(child->type) : kWord);
        },
        [&](const Stmt& child) { visit(child); });
    if (choice != nullptr) conditions_.pop_back();
  }

 private:
  // An index, a float or a quotient needs the whole number, but i32 is taken to be wide enough for those.
  static constexpr int kWord = 4;

  struct Binding {
    Expr value;
    int widest_use = 0;
  };

  void visit(const Expr& expr, int used_bytes) {
    if (const auto let = lets_.find(ir::as_var(expr)); let != lets_.end()) {
      if (used_bytes <= let->second.widest_use) return;
      let->second.widest_use = used_bytes;
      return visit(let->second.value, used_bytes);
    }
    if (ir::is_integer(expr->type) && used_bytes > ir::size_in_bytes(expr->type) && may_wrap(expr)) {
      const std::string_view wider = used_bytes > kWord ? "i64" : "i32";
      warn_once(warnings_, expr->span,
                fmt::format("this is computed in {0}, where it may wrap, and is then used as a wider number; "
                            "cast an operand first, as in {1}(a) * b or {1}(a) - b",
                            ir::name_of(expr->type), wider));
    }
    const auto* choice = expr.as<ir::Select>();
    if (choice != nullptr) conditions_.push_back(choice->condition);
    ir::for_each_child(expr,
                       [&](const Expr& child) { visit(child, bytes_used_of(child, expr, used_bytes)); });
    if (choice != nullptr) conditions_.pop_back();
  }

  static int bytes_used_of(const Expr& child, const Expr& parent, int used_bytes) {
    const int own = ir::size_in_bytes(parent->type);
    if (parent->type == Type::Bool) return ir::size_in_bytes(child->type);
    if (ir::is_float(parent->type) || parent.as<ir::Load>() != nullptr) return kWord;
    if (const auto* unary = parent.as<ir::Unary>(); unary != nullptr && unary->op == UnaryOp::Abs)
      return kWord;
    if (parent.as<ir::Cast>() != nullptr && own < ir::size_in_bytes(child->type))
      return std::min(used_bytes, own);
    if (const auto* reduce = parent.as<ir::Reduce>(); reduce != nullptr && !child.same_as(reduce->value))
      return kWord;
    const auto* binary = parent.as<ir::Binary>();
    if (binary == nullptr) return used_bytes;
    switch (binary->op) {
      case BinaryOp::Div:
      case BinaryOp::Min:
      case BinaryOp::Max:
        return std::max(used_bytes, kWord);
      // These are how one picks out bits, so a wrap before them is meant.
      case BinaryOp::Mod:
      case BinaryOp::BitAnd:
      case BinaryOp::ShiftRight:
        return std::min(used_bytes, own);
      default:
        return used_bytes;
    }
  }

  bool may_wrap(const Expr& expr) const {
    if (const auto* unary = expr.as<ir::Unary>())
      return unary->op == UnaryOp::Negate && ir::is_unsigned(expr->type);
    const auto* node = expr.as<ir::Binary>();
    if (node == nullptr || !node->may_wrap) return false;
    // A sum of 32-bit numbers, or a constant multiple of one, seldom comes near its limit.
    const bool may_go_below = node->op == BinaryOp::Sub && !was_compared(node->left);
    const bool is_suspect =
        ir::size_in_bytes(expr->type) == kWord
            ? (node->op == BinaryOp::Mul && !is_constant(node->left) && !is_constant(node->right)) ||
                  (may_go_below && ir::is_unsigned(expr->type))
            : node->op == BinaryOp::Add || node->op == BinaryOp::Mul || node->op == BinaryOp::Pow ||
                  node->op == BinaryOp::ShiftLeft || may_go_below;
    return is_suspect && !passes::bound_operator(node->op, ranges_.interval(node->left),
                                                 ranges_.interval(node->right), expr->type);
  }

  // As `a` is in select(a > b, a - b, b - a).
  bool was_compared(const Expr& operand) const {
    return std::ranges::any_of(conditions_, [&](const Expr& condition) {
      const auto* test = condition.as<ir::Binary>();
      return test != nullptr && (ir::same_expr(test->left, operand) || ir::same_expr(test->right, operand));
    });
  }

  passes::Ranges ranges_;
  Warnings& warnings_;
  std::map<ir::Var, Binding> lets_;
  std::vector<Expr> conditions_;
};

// Finds values that are never negative, for which a maximum may as well start from zero.
class Signs {
 public:
  explicit Signs(const Stmt& body) : ranges_(passes::ranges_within(body)) {
    ir::visit_stmts(body, [&](const Stmt& stmt) {
      const auto* binding = stmt.as<ir::Let>();
      if (binding != nullptr && is_never_negative(binding->value)) never_negative_.insert(binding->var);
    });
  }

  bool is_never_negative(const Expr& expr) const {
    if (!ir::is_float(expr->type) && ranges_.interval(expr).low >= 0) return true;
    return ir::match(
        expr, [](const ir::FloatConst& node) { return node.value >= 0; },
        [&](const ir::VarRef& node) { return never_negative_.contains(node.var); },
        [&](const ir::Cast& node) { return is_never_negative(node.operand); },
        [](const ir::Unary& node) {
          return node.op == UnaryOp::Abs || node.op == UnaryOp::Exp ||
                 ir::family_of(node.op) == ir::UnaryFamily::Root;
        },
        [&](const ir::Select& node) {
          return is_never_negative(node.if_true) && is_never_negative(node.if_false);
        },
        [&](const ir::Reduce& node) { return is_never_negative(node.value); },
        [&](const ir::Binary& node) { return is_never_negative(node); }, [](const auto&) { return false; });
  }

 private:
  bool is_never_negative(const ir::Binary& node) const {
    if (node.op == BinaryOp::Mul && ir::same_expr(node.left, node.right)) return true;
    if (node.op == BinaryOp::Max) return is_never_negative(node.left) || is_never_negative(node.right);
    return node.op != BinaryOp::Sub && is_never_negative(node.left) && is_never_negative(node.right);
  }

  passes::Ranges ranges_;
  std::set<ir::Var> never_negative_;
};

// Such as `y[i, j] = -inf`.
std::string fill_statement(const ir::Buffer& tensor, ir::StoreOp op) {
  const bool lowest = op == ir::StoreOp::Max;
  std::string value = op == ir::StoreOp::Mul ? "1" : lowest ? "-inf" : "inf";
  if (!ir::is_float(tensor->type) && op != ir::StoreOp::Mul)
    value = std::to_string(lowest ? ir::range_of(tensor->type).low : ir::range_of(tensor->type).high);
  if (tensor->shape.empty() && tensor->space != ir::Space::Global) return tensor->name + " = " + value;
  std::string indices;
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis)
    indices += fmt::format("{}{}", axis > 0 ? ", " : "", static_cast<char>('a' + axis));
  return fmt::format("{}[{}] = {}", tensor->name, indices, value);
}

}  // namespace

std::optional<Quotient> quotient_of(const Value& dividend, const Value& divisor, const ir::Span& span) {
  const std::optional<int64_t> top = ir::as_integer(dividend.expr);
  const std::optional<int64_t> bottom = ir::as_integer(divisor.expr);
  if (bottom == 1 || bottom == -1 || (top && bottom && *bottom != 0 && *top % *bottom == 0)) return {};
  return Quotient{span, dividend.literal};
}

Value follow_quotients(Value result, std::initializer_list<Value> operands, Warnings& warnings) {
  for (const Value& operand : operands) {
    if (!operand.quotient) continue;
    if (!ir::is_float(result.type())) {
      result.quotient = operand.quotient;
      continue;
    }
    warn_once(warnings, operand.quotient->span,
              fmt::format("this divides integers, so it rounds down before it is used as a float; write "
                          "{0}(a) / b for the fraction, or {0}(a / b) if the rounding is meant",
                          ir::name_of(ir::compute_type(result.type()))));
  }
  return result;
}

std::optional<Quotient> quotient_behind_name(const Value& value) {
  return value.quotient && value.quotient->of_literal ? value.quotient : std::nullopt;
}

void warn_of_wrapped_operands(const Stmt& body, Warnings& warnings) {
  WrapFinder(body, warnings).visit(body);
}

void warn_of_updates_of_zeros(const ir::Program& program, Warnings& warnings) {
  std::set<ir::Buffer> all_zeros;
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.role == ir::Role::Output) all_zeros.insert(parameter.tensor);
  }
  std::optional<Signs> signs;
  ir::visit_stmts(program.body, [&](const Stmt& stmt) {
    if (const auto* memory = stmt.as<ir::Allocate>(); memory != nullptr && memory->zeroed)
      all_zeros.insert(memory->buffer);
    if (const auto* fetch = stmt.as<ir::FetchAdd>()) all_zeros.erase(fetch->counter);
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr || all_zeros.erase(store->buffer) == 0) return;
    if (store->op == ir::StoreOp::Mul) {
      warn_once(warnings, stmt->span,
                fmt::format("'{}' starts as zeros, so '*=' leaves it 0; write {} first", store->buffer->name,
                            fill_statement(store->buffer, store->op)));
    }
    if (store->op != ir::StoreOp::Max && store->op != ir::StoreOp::Min) return;
    const bool is_max = store->op == ir::StoreOp::Max;
    if (!signs) signs.emplace(program.body);
    if (is_max && signs->is_never_negative(store->value)) return;
    warn_once(
        warnings, stmt->span,
        fmt::format("'{}' starts as zeros, so '{}' never leaves it {} 0; write {} first, or assign 0 if "
                    "that is meant",
                    store->buffer->name, is_max ? "max=" : "min=", is_max ? "below" : "above",
                    fill_statement(store->buffer, store->op)));
  });
}

}  // namespace sparloom::lang
