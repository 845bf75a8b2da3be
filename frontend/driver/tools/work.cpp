// Counts the bytes and the floating-point operations of one run, from the checked program.
#include <algorithm>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "frontend/driver/expand/answers.h"
#include "frontend/driver/expand/stages.h"
#include "frontend/driver/run/planner.h"
#include "frontend/errors/errors.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "sparloom/tools.h"

namespace sparloom::tools {
namespace {

// A loop on which inner extents depend is looked at in this many places at most; one inside it, in its
// middle.
constexpr int64_t kSamples = 256;

class OperationCounter {
 public:
  OperationCounter(const driver::Signature& signature, driver::Survey& survey)
      : signature_(signature), survey_(survey), environment_(survey.environment()) {}

  double count(const ir::Stmt& stmt) {
    if (const auto* loop = stmt.as<ir::For>()) {
      return inside({loop->var, loop->domain}, [&] { return count(loop->body); });
    }
    if (const auto* let = stmt.as<ir::Let>()) lets_[let->var] = ir::substitute(let->value, lets_);
    const auto* store = stmt.as<ir::Store>();
    double total = 0;
    if (store != nullptr && store->op != ir::StoreOp::Assign && ir::is_float(store->buffer->type)) {
      total = points(loops_, environment_, kSamples);
    }
    ir::for_each_child(
        stmt, [&](const ir::Expr& child) { total += count(child); },
        [&](const ir::Stmt& child) { total += count(child); });
    return total;
  }

 private:
  struct Loop {
    ir::Var var;
    ir::Domain domain;
  };

  template <class Body>
  double inside(Loop loop, const Body& body) {
    std::visit(ir::Overloaded{[&](ir::Range& range) {
                                for (ir::Expr* bound : {&range.begin, &range.end})
                                  *bound = ir::substitute(*bound, lets_);
                              },
                              [&](ir::Walk& walk) { walk.fixed = ir::substitute(walk.fixed, lets_); }},
               loop.domain);
    loops_.push_back(std::move(loop));
    const double total = body();
    loops_.pop_back();
    return total;
  }

  double count(const ir::Expr& expr) {
    const auto children = [&] {
      double total = 0;
      ir::for_each_child(expr, [&](const ir::Expr& child) { total += count(child); });
      return total;
    };
    if (const auto* reduce = expr.as<ir::Reduce>()) {
      return inside({reduce->var, reduce->domain}, [&] {
        return children() + (ir::is_float(reduce->value->type) ? evaluations(expr, reduce->var) : 0);
      });
    }
    const bool arithmetic = expr.as<ir::Unary>() != nullptr || expr.as<ir::Binary>() != nullptr;
    return children() + (arithmetic && ir::is_float(expr->type) ? evaluations(expr, {}) : 0);
  }

  static std::set<ir::Var> vars_of(const ir::Domain& domain) {
    if (const auto* walk = std::get_if<ir::Walk>(&domain)) return ir::free_vars(walk->fixed);
    std::set<ir::Var> vars = ir::free_vars(std::get<ir::Range>(domain).begin);
    vars.merge(ir::free_vars(std::get<ir::Range>(domain).end));
    return vars;
  }

  // Once for each point of the loops that its value depends on.
  double evaluations(const ir::Expr& expr, const ir::Var& own) {
    std::set<ir::Var> used = ir::free_vars(ir::substitute(expr, lets_));
    used.insert(own);
    std::vector<Loop> relevant;
    for (auto loop = loops_.rbegin(); loop != loops_.rend(); ++loop) {
      if (!used.contains(loop->var)) continue;
      used.merge(vars_of(loop->domain));
      relevant.push_back(*loop);
    }
    std::ranges::reverse(relevant);
    return points(relevant, environment_, kSamples);
  }

  std::optional<int64_t> value_of(const ir::Expr& expr, const ir::Environment& environment) const {
    const bool readable = std::ranges::all_of(ir::effects_of(expr).reads, [&](const ir::Buffer& read) {
      const int parameter = signature_.find_parameter(read->name);
      return parameter >= 0 && signature_.program.parameters[parameter].tensor == read &&
             signature_.parameters[parameter].kind == Parameter::Kind::dense;
    });
    if (!readable || !ir::is_integer_arithmetic(expr) || !driver::is_known(expr, environment)) return {};
    try {
      return ir::evaluate(expr, environment);
    } catch (const ir::UserError&) {
      return {};  // the program's own conditions keep it from this point
    }
  }

  double mean_length(const ir::Walk& walk) {
    const driver::Bound& bound = survey_.binding().parameters[signature_.find_parameter(walk.pattern->name)];
    const int64_t lines = walk.axis == 1 ? bound.rows : bound.columns;
    return lines == 0 ? 0 : static_cast<double>(bound.indices.shape[0]) / static_cast<double>(lines);
  }

  double points(std::span<const Loop> loops, ir::Environment environment, int64_t samples) {
    if (loops.empty()) return 1;
    const Loop& outer = loops.front();
    const std::span<const Loop> rest = loops.subspan(1);
    if (const auto* walk = std::get_if<ir::Walk>(&outer.domain)) {
      return mean_length(*walk) * points(rest, environment, samples);
    }
    const auto& range = std::get<ir::Range>(outer.domain);
    const std::optional<int64_t> begin = value_of(range.begin, environment);
    const std::optional<int64_t> end = value_of(range.end, environment);
    if (!begin || !end) return points(rest, environment, samples);
    const double extent = static_cast<double>(*end) - static_cast<double>(*begin);
    if (extent <= 0) return 0;

    const bool steers = std::ranges::any_of(rest, [&](const Loop& inner) {
      return std::holds_alternative<ir::Range>(inner.domain) && vars_of(inner.domain).contains(outer.var);
    });
    if (!steers) return extent * points(rest, environment, samples);
    const double taken = std::min(extent, static_cast<double>(samples));
    double total = 0;
    for (int64_t at = 0; at < static_cast<int64_t>(taken); ++at) {
      environment.values[outer.var] =
          *begin + static_cast<int64_t>((static_cast<double>(at) + 0.5) * extent / taken);
      total += points(rest, environment, 1);
    }
    return total * extent / taken;
  }

  const driver::Signature& signature_;
  driver::Survey& survey_;
  ir::Environment environment_;
  std::vector<Loop> loops_;
  std::map<ir::Var, ir::Expr> lets_;
};

double bytes_of(const DenseView& view) {
  const ir::Interval offsets = driver::offsets_of(view);
  const int64_t distinct = std::min(driver::element_count(view.shape), offsets.high - offsets.low + 1);
  return static_cast<double>(distinct * size_in_bytes(view.type));
}

// That of computing the values, once the new patterns are known.
Work work_of_values(driver::Compiler& compiler, Arguments arguments) {
  const driver::Signature& signature = compiler.signature();
  const driver::Binding binding = driver::bind_arguments(signature, arguments, compiler.target().device());
  driver::require_parameters(signature, binding);
  driver::require_sizes(signature, binding);
  const driver::Expanded& expanded = driver::expansion_for(compiler, binding, nullptr);
  driver::SharedArguments shared(signature, binding, arguments, expanded.expansion);
  driver::run_stages(compiler, expanded, binding, shared, nullptr, driver::Lasting::Outputs);
  return work_of(expanded.values, shared.of(expanded.values));
}

}  // namespace

Work work_of(const Kernel& kernel, Arguments arguments) {
  return guarded([&] {
    driver::Compiler& compiler = kernel.instance(arguments).state().compiler;
    if (compiler.expansions() != nullptr) return work_of_values(compiler, arguments);
    const driver::Signature& signature = compiler.signature();
    driver::Survey survey(signature, driver::bind_arguments(signature, arguments, std::nullopt),
                          compiler.backend(), nullptr);
    driver::require_parameters(signature, survey.binding());
    driver::require_sizes(signature, survey.binding());

    Work work = {.operations = OperationCounter(signature, survey).count(signature.program.body)};
    for (int at = 0; at < signature.count(); ++at) {
      const driver::Bound& bound = survey.binding().parameters[at];
      const int passes = signature.parameters[at].role == Parameter::Role::inout ? 2 : 1;
      if (signature.has_values(at)) work.bytes += passes * bytes_of(bound.values);
      if (signature.is_matrix(at)) work.bytes += bytes_of(bound.offsets) + bytes_of(bound.indices);
    }
    return work;
  });
}

}  // namespace sparloom::tools
