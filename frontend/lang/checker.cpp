#include "frontend/lang/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/lang/limits.h"
#include "frontend/lang/lints.h"
#include "frontend/lang/signature.h"
#include "frontend/lang/sparse_writes.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/coiteration/places.h"

namespace sparloom::lang {
namespace {

using ir::Expr;
using ir::LoopKind;
using ir::Span;
using ir::Stmt;

// The name and indices of what a statement writes.
syntax::Access target_of(const syntax::Expr& target) {
  if (const auto* access = target.as<syntax::Access>()) return *access;
  if (const auto* scalar = target.as<syntax::Identifier>()) return {scalar->name, {}, scalar->origin};
  ir::kernel_error(target->span, "the left side must be an element of a tensor, such as y[i]");
}

// The c of `begin..begin + c`.
std::optional<int64_t> constant_length(const ir::Range& range) {
  const auto* sum = range.end.as<ir::Binary>();
  if (sum == nullptr || sum->op != ir::BinaryOp::Add || !ir::same_expr(sum->left, range.begin))
    return std::nullopt;
  return ir::as_integer(sum->right);
}

// Refuses a loop whose body cannot change what `written`, the user's condition, reads.
Stmt endable_loop(const Expr& condition, const Stmt& body, const Expr& written, const Span& span) {
  const ir::Effects effects = ir::effects_of(body);
  if (std::ranges::none_of(ir::effects_of(written).reads,
                           [&](const ir::Buffer& read) { return effects.writes.contains(read); })) {
    ir::kernel_error(span,
                     "nothing in this loop changes its condition, so it would never end; a value that "
                     "changes is a 'local', and a 'let' keeps the one that it had");
  }
  return ir::make_stmt(ir::While{condition, body, /*may_not_end=*/true}, span);
}

class StatementChecker {
 public:
  StatementChecker(Context& context, ir::Program& program) : context_(context), program_(program) {}

  Stmt block(const syntax::Block& statements) {
    // One list for each line, because a later line may add a copy to an earlier one.
    std::vector<std::vector<Stmt>> lines(statements.size());
    const Place outer = place_;
    for (size_t at = 0; at < statements.size(); ++at) {
      place_.here = &lines[at];
      if (outer.here == nullptr) place_.top_level = place_.here;
      const syntax::Stmt& statement = statements[at];
      std::visit([&](const auto& node) { check(node, statement.span); }, statement.node);
      context_.budget.end_statement(statement.span);
    }
    place_ = outer;
    std::vector<Stmt> all;
    for (const std::vector<Stmt>& line : lines) all.insert(all.end(), line.begin(), line.end());
    return ir::sequence(all);
  }

 private:
  Stmt inner_block(const syntax::Block& statements) {
    const Scopes::Inner scope(context_.scopes);
    return block(statements);
  }

  // Adds a statement whose own expressions, though not those of its body, come straight from the checker.
  void emit(const Stmt& stmt) {
    place_.here->push_back(finish(stmt, [](const Stmt& body) { return body; }));
  }

  void emit_fill(const ir::Buffer& tensor, const Expr& value, const Span& span) {
    place_.here->push_back(
        finish_nest(nest_over(tensor, span, [&](const std::vector<Expr>&) { return value; })));
  }

  // Counts the statement's own expressions against the budget, and gives each reduction its own variable.
  Stmt finish(const Stmt& stmt, const ir::StmtMap& on_body) {
    const auto on_expr = [&](const Expr& expr) {
      context_.budget.spend(expr, stmt->span);
      return separate_reductions(expr);
    };
    return ir::map_children(stmt, on_expr, on_body);
  }

  Stmt finish_nest(const Stmt& nest) {
    return finish(nest, [&](const Stmt& body) { return finish_nest(body); });
  }

  ir::Buffer writable_tensor(const syntax::Access& target, const Span& span) const {
    const std::string& name = target.name;
    const Symbol& symbol = find_symbol(context_.scopes, {name, span, target.origin});
    const auto* tensor = std::get_if<Tensor>(&symbol.meaning);
    if (tensor == nullptr) {
      ir::kernel_error(
          span,
          fmt::format("'{}' cannot be assigned to; a value that changes is declared with 'local'", name),
          {{symbol.span, "it is declared here"}});
    }
    if (!tensor->writable) {
      ir::kernel_error(
          span,
          fmt::format("'{}' is an input and cannot be written; declare it 'inout', or as an output", name));
    }
    return tensor->buffer;
  }

  // What a statement writes, as a Load.
  Expr written_element(const syntax::Expr& written, ExpressionChecker& checker, const Span& span) {
    const syntax::Access target = target_of(written);
    if (written.as<syntax::Identifier>() != nullptr) checker.check(written);
    Expr element = checker.element(writable_tensor(target, span), target.indices, span);
    context_.budget.admit(element, span);
    return element;
  }

  static Expr statement_filter(const syntax::Expr& written, ExpressionChecker& checker) {
    Expr filter = as_condition(checker.check(written), "a filter");
    for (const Unbound& variable : checker.take_variables()) {
      ir::kernel_error(
          variable.span,
          fmt::format("'{0}' is not on the left, and a filter chooses among the places there; to "
                      "choose terms, write sum(... for {0} if ...){1}",
                      variable.var->name, variable.suggestion()));
    }
    return filter;
  }

  void check(const syntax::Assignment& assignment, const Span& span) {
    const ir::Buffer tensor = writable_tensor(target_of(assignment.target), span);
    ExpressionChecker checker(context_, Typing(tensor->type));
    const Expr element = written_element(assignment.target, checker, span);
    const std::vector<Unbound> variables = checker.take_variables();
    const Expr filter = assignment.filter ? statement_filter(assignment.filter, checker) : Expr();
    const Value computed = checker.check_summed(assignment.value, assignment.op);
    Expr value = as_stored(computed, tensor, assignment.op);
    if (assignment.subtracts) value = subtracted(value);
    follow_quotients({value}, {computed}, context_.warnings);

    const ir::Store store = {tensor, element.as<ir::Load>()->indices, value, assignment.op};
    const std::vector<Binder> binders = bind_left_side(variables, element, value);
    Stmt body = ir::make_stmt(store, span);
    if (filter) body = ir::make_stmt(ir::If{filter, body}, span);
    Stmt nest = finish_nest(free_nest(binders, body));
    if (reads_what_it_overwrites(nest, binders, store)) nest = snapshot(span).read(nest, tensor);
    place_.here->push_back(nest);
    context_.writes.note(tensor);
  }

  void check(const syntax::Fetch& fetch, const Span& span) {
    if (fetch.cell.as<syntax::Access>() == nullptr && fetch.cell.as<syntax::Identifier>() == nullptr)
      ir::kernel_error(fetch.cell->span, "'fetch_add' adds to an element of a tensor, such as n[]");
    const ir::Buffer counter = writable_tensor(target_of(fetch.cell), span);
    if (!ir::is_integer(counter->type)) {
      ir::kernel_error(
          span, fmt::format("'fetch_add' needs an integer cell, and '{}' holds {}; '+=' adds to any number",
                            counter->name, ir::name_of(counter->type)));
    }
    ExpressionChecker checker(context_);
    const Expr cell = written_element(fetch.cell, checker, span);
    const Expr amount = as_stored(checker.check(fetch.amount), counter, ir::StoreOp::Add);
    checker.refuse_variables();
    const ir::Buffer old = ir::make_buffer(
        {.name = counter->name + "_before", .type = counter->type, .space = ir::Space::Local, .span = span});
    const ir::Var var = ir::make_var(fetch.name.text, counter->type);
    emit(ir::allocate(old));
    emit(ir::make_stmt(ir::FetchAdd{old, {}, counter, cell.as<ir::Load>()->indices, amount}, span));
    emit(ir::let(var, ir::load(old), span));
    context_.writes.note(counter);
    context_.scopes.declare(fetch.name, Value{ir::ref(var)});
  }

  Snapshot snapshot(const Span& span) const { return {place_, context_.writes.now(), span}; }

  void check(const syntax::Binding& binding, const Span& span) {
    Value value = ExpressionChecker(context_).check_summed(binding.value);
    if (binding.constant && !is_constant(value.expr)) {
      ir::kernel_error(
          span, fmt::format("the value of const '{}' is not a constant; use 'let'", binding.name.text));
    }
    const std::optional<Quotient> quotient = quotient_behind_name(value);
    if (!binding.constant) value = {Typing().settle(value)};
    if (!is_constant(value.expr) && !ir::as_var(value.expr)) {
      const ir::Var var = ir::make_var(binding.name.text, value.type());
      emit(ir::let(var, value.expr, span));
      context_.ranges.define(var, value.expr);
      note_if_made_of_sizes(var, value.expr);
      value = {ir::ref(var)};
    }
    value.quotient = quotient;
    context_.scopes.declare(binding.name, value);
  }

  void note_if_made_of_sizes(const ir::Var& var, const Expr& value) {
    constexpr int kMostNodes = 64;
    const Expr whole = ir::substitute(value, context_.size_lets);
    const auto is_size = [&](const ir::Var& used) { return std::ranges::count(program_.sizes, used) > 0; };
    if (ir::node_count(whole) <= kMostNodes && ir::purity_of(whole).is_arithmetic() &&
        std::ranges::all_of(ir::free_vars(whole), is_size))
      context_.size_lets[var] = whole;
  }

  void check(const syntax::Function& definition, const Span& span) {
    require_rank(definition.name, definition.parameters.size());
    Function function = {.snapshot = std::make_shared<Snapshot>(snapshot(span))};
    {
      const Scopes::Inner scope(context_.scopes);
      for (const syntax::Name& name : definition.parameters)
        function.parameters.push_back(context_.scopes.declare_variable(name));
      const Value value = ExpressionChecker(context_).check_summed(definition.value);
      function.body = Typing().settle(value);
      function.quotient = quotient_behind_name(value);
    }
    context_.scopes.declare(definition.name, std::move(function));
  }

  void check(const syntax::Scratch& scratch, const Span& span) {
    const std::string& name = scratch.name.text;
    require_rank(scratch.name, scratch.shape.size());
    ir::BufferNode node = {
        .name = name, .type = context_.resolve(scratch.type), .space = scratch.space, .span = span};
    int64_t elements = 1;
    for (const syntax::Expr& expr : scratch.shape) {
      ExpressionChecker checker(context_);
      node.shape.push_back(as_index(checker.check(expr), "an extent"));
      checker.refuse_variables();
      const int64_t extent = ir::as_integer(node.shape.back()).value_or(-1);
      if (extent < 0)
        ir::kernel_error(
            expr->span,
            fmt::format("the extents of '{}' must be constants, and not negative; a 'temp' may have sizes",
                        name));
      if (extent > kMaxScratchElements / elements) {
        ir::kernel_error(expr->span,
                         fmt::format("'{}' passes the limit of {} elements", name, kMaxScratchElements));
      }
      elements *= std::max<int64_t>(extent, 1);
    }
    const ir::Buffer buffer = ir::make_buffer(std::move(node));
    emit(ir::allocate(buffer, scratch.space == ir::Space::Local && !scratch.first_value));
    if (scratch.first_value) give_first_value(buffer, scratch.first_value, span);
    context_.scopes.declare(scratch.name, Tensor{buffer, true});
  }

  void give_first_value(const ir::Buffer& local, const syntax::Expr& written, const Span& span) {
    if (local->space == ir::Space::Shared)
      ir::kernel_error(written->span, "a 'shared' array takes no first value; have the threads assign it");
    const Value computed = ExpressionChecker(context_, Typing(local->type)).check_summed(written);
    const Expr value = as_stored(computed, local, ir::StoreOp::Assign);
    follow_quotients({value}, {computed}, context_.warnings);
    emit_fill(local, value, span);
  }

  void check(const syntax::Temporary& temporary, const Span& span) {
    if (place_.concurrent) {
      ir::kernel_error(span,
                       "a 'temp' cannot stand inside a bound, parallel or vector loop; declare it before, "
                       "with an axis for that loop, or use a 'local'");
    }
    const ir::Buffer buffer = check_temporary(temporary.tensor, context_, program_);
    // Inside a loop it starts as zeros in each iteration.
    const bool is_once = place_.here == place_.top_level;
    if (!is_once && ir::has_new_pattern(buffer))
      ir::kernel_error(span, "a sparse 'temp' cannot stand inside a loop or a branch; declare it before");
    place_.top_level->push_back(ir::make_stmt(ir::Allocate{buffer, is_once}, span));
    if (!is_once) emit_fill(buffer, ir::number(0, buffer->type), span);
    context_.scopes.declare(temporary.tensor.name, Tensor{buffer, true});
  }

  // A loop's later iterations see all that its body writes, wherever in the body that is.
  void note_writes(const syntax::Block& body) {
    const auto note = [&](const syntax::Expr& written) {
      const syntax::Access target = target_of(written);
      const Symbol* symbol = context_.scopes.find(target.name, target.origin);
      const auto* tensor = symbol != nullptr ? std::get_if<Tensor>(&symbol->meaning) : nullptr;
      if (tensor != nullptr && tensor->writable) context_.writes.note(tensor->buffer);
    };
    for (const syntax::Stmt& statement : body) {
      std::visit(ir::Overloaded{[&](const syntax::Assignment& node) { note(node.target); },
                                [&](const syntax::Fetch& node) { note(node.cell); },
                                [&](const syntax::Loop& node) { note_writes(node.body); },
                                [&](const syntax::While& node) { note_writes(node.body); },
                                [&](const syntax::Branch& node) {
                                  note_writes(node.then_body);
                                  note_writes(node.else_body);
                                },
                                [](const auto&) {}},
                 statement.node);
    }
  }

  // A loop over `a..a + c` is changed to run over `0..c`. The result is then the `let` that defines the
  // user's variable, and otherwise null.
  Stmt require_constant_extent(ir::For& loop, const Span& span) {
    if (ir::constant_extent(loop)) return {};
    const auto* range = std::get_if<ir::Range>(&loop.domain);
    const auto length = range != nullptr ? constant_length(*range) : std::nullopt;
    if (!length) {
      ir::kernel_error(
          span, fmt::format("the extent of {} loop '{}' must be a constant; loop over a constant range and "
                            "guard the body with 'if'",
                            loop.kind == LoopKind::Unroll ? "unroll" : "thread", loop.var->name));
    }
    Expr first = range->begin;
    if (!ir::as_var(first)) {
      const ir::Var saved = ir::make_var(loop.var->name + "_first");
      emit(ir::let(saved, std::exchange(first, ir::ref(saved)), span));
    }
    const ir::Var named = std::exchange(loop.var, ir::make_var(loop.var->name + "_step"));
    loop.domain = ir::range(ir::integer(0), ir::integer(*length));
    return ir::let(named, ir::binary(ir::BinaryOp::Add, first, ir::ref(loop.var), /*may_wrap=*/true), span);
  }

  int64_t unrolled_copies(const ir::For& loop, const Span& span) const {
    const int64_t extent =
        loop.kind == LoopKind::Unroll ? std::max<int64_t>(ir::constant_extent(loop).value_or(1), 1) : 1;
    if (extent > kMaxUnrolledCopies / context_.budget.copies) {
      ir::kernel_error(span,
                       fmt::format("unrolling would copy this body more than {} times, which is the limit",
                                   kMaxUnrolledCopies));
    }
    return context_.budget.copies * extent;
  }

  // If a walk's body changes what chose its line, that expression no longer means the current entry.
  void pin_line(ir::For& loop, const Span& span) {
    auto* walk = std::get_if<ir::Walk>(&loop.domain);
    if (walk == nullptr) return;
    const std::set<ir::Buffer> written = ir::effects_of(loop.body).writes;
    if (std::ranges::none_of(ir::effects_of(walk->fixed).reads,
                             [&](const ir::Buffer& buffer) { return written.contains(buffer); })) {
      return;
    }
    const ir::Var line = ir::make_var(loop.var->name + "_line");
    emit(ir::let(line, std::exchange(walk->fixed, ir::ref(line)), span));
  }

  // Whether the variable is in the domain's lines, which are chosen once, before the loop.
  Expr pinned_members(const CheckedDomain& domain, const ir::Var& var, const Span& span) {
    return ir::rewrite_exprs(domain.holds(ir::ref(var)), [&](const Expr& expr) {
      std::optional<passes::coiteration::Place> place = passes::coiteration::as_stored_test(expr);
      if (!place || !ir::uses(expr, var)) return expr;
      for (Expr& index : place->indices) {
        if (!ir::contains_expr<ir::Load>(index)) continue;
        const ir::Var line = ir::make_var(var->name + "_line");
        emit(ir::let(line, std::exchange(index, ir::ref(line)), span));
      }
      return passes::coiteration::is_stored(*place);
    });
  }

  void check(const syntax::Loop& written, const Span& span) {
    if (!written.domain.begin) ir::kernel_error(span, "a loop needs a range, a row or a column to run over");
    ExpressionChecker checker(context_);
    const CheckedDomain domain = checker.domain(written.domain);
    ir::For loop = {.domain = domain.whole, .kind = written.kind};
    checker.refuse_variables();
    note_writes(written.body);

    const Scopes::Inner scope(context_.scopes);
    loop.var = context_.scopes.declare_variable(written.variable);
    context_.note_counter(loop.var);
    const bool fixed = loop.kind == LoopKind::Unroll || ir::is_thread_loop(loop.kind);
    const Expr is_member = domain.holds ? pinned_members(domain, loop.var, span) : Expr();
    if (is_member && (fixed || ir::is_bound_loop(loop.kind)))
      ir::kernel_error(span, "a loop over an intersection or a union cannot be bound or unrolled");
    const Stmt variable = fixed ? require_constant_extent(loop, span) : Stmt();
    const bool in_order = ir::runs_in_order(loop.kind);
    const int64_t outer_copies = std::exchange(context_.budget.copies, unrolled_copies(loop, span));
    const bool outer_concurrent = std::exchange(place_.concurrent, place_.concurrent || !in_order);
    loop.body = ir::sequence({variable, block(written.body)});
    if (is_member) loop.body = ir::make_stmt(ir::If{is_member, loop.body}, span);
    place_.concurrent = outer_concurrent;
    context_.budget.copies = outer_copies;
    pin_line(loop, span);
    emit(ir::make_stmt(std::move(loop), span));
  }

  Expr condition(const syntax::Expr& written, std::string_view what) {
    ExpressionChecker checker(context_);
    const Value test = checker.check(written);
    checker.refuse_variables();
    return as_condition(test, what);
  }

  void check(const syntax::While& written, const Span& span) {
    note_writes(written.body);
    const Expr test = condition(written.condition, "the condition of 'while'");
    const Stmt body = inner_block(written.body);
    if (ir::as_integer(test) == 0) return;
    if (!ir::contains_expr<ir::Reduce>(test)) return emit(endable_loop(test, body, test, span));
    // A reduction becomes a loop, which must be a statement.
    const ir::Buffer again =
        ir::make_buffer({.name = "again", .type = ir::Type::Bool, .space = ir::Space::Local, .span = span});
    const Stmt decide = ir::store(again, {}, test, span);
    emit(ir::allocate(again));
    emit(decide);
    emit(endable_loop(ir::load(again), ir::sequence({body, finish_nest(decide)}), test, span));
  }

  void check(const syntax::Branch& branch, const Span& span) {
    ir::If node = {condition(branch.condition, "the condition of 'if'"), inner_block(branch.then_body)};
    if (!branch.else_body.empty()) node.else_body = inner_block(branch.else_body);
    emit(ir::make_stmt(std::move(node), span));
  }

  void check(const syntax::Sync& sync, const Span& span) {
    emit(ir::make_stmt(ir::Barrier{sync.width, {}}, span));
  }

  Context& context_;
  ir::Program& program_;
  Place place_;
};

}  // namespace

ir::Program check(const syntax::Kernel& kernel, const syntax::TypeArguments& types) {
  syntax::require_valid(kernel.name);
  ir::Program program = {.name = kernel.name.text,
                         .cuda_schedule = kernel.cuda_schedule,
                         .cpu_schedule = kernel.cpu_schedule,
                         .span = kernel.name.span};
  Context context = {Functions(kernel.functions), types};
  check_signature(kernel.parameters, context, program);
  program.body = StatementChecker(context, program).block(kernel.body);
  check_sparse_writes(program.body);
  program.warnings = std::move(context.warnings);
  warn_of_wrapped_operands(program.body, program.warnings);
  warn_of_updates_of_zeros(program, program.warnings);
  return program;
}

}  // namespace sparloom::lang
