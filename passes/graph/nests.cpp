#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether it costs nothing to repeat the expression at each use.
bool is_light(const Expr& expr) {
  constexpr int kMostNodes = 32;
  return node_count(expr) <= kMostNodes && !contains_expr<Load>(expr) && !contains_expr<Reduce>(expr);
}

// With no bound loops, each iteration is a block of one thread.
Stmt without_cooperation(const Stmt& root) {
  std::map<Buffer, Buffer> locals;
  for (const Buffer& buffer : allocated_in(root)) {
    if (buffer->space != Space::Shared) continue;
    BufferNode local = *buffer;
    local.space = Space::Local;
    locals[buffer] = make_buffer(std::move(local));
  }
  return rewrite_stmts(replace_buffers(root, locals),
                       [](const Stmt& stmt) { return stmt.as<Barrier>() != nullptr ? sequence({}) : stmt; });
}

// Unlike `has_bound_loops`, this leaves out thread loops: with only those, a launch has one block.
bool has_block_loops(const Stmt& root) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    found = found || (stmt.as<For>() != nullptr && is_block_loop(stmt.as<For>()->kind));
  });
  return found;
}

class NestSplitter {
 public:
  // `is_repeated` is whether the body is that of a Repeat.
  NestSplitter(Module& module, bool is_repeated) : module_(module), is_repeated_(is_repeated) {}

  void split(const Stmt& body, const Expr& condition) {
    const std::vector<Stmt> statements = statements_of(body);
    for (size_t at = 0; at < statements.size(); ++at) {
      const Stmt stmt = resolved(statements[at]);
      if (const auto* binding = stmt.as<Let>()) {
        values_[binding->var] = keep(binding->var->name, binding->value, condition, stmt->span);
      } else if (const auto* choice = stmt.as<If>()) {
        const Expr taken = keep("condition", choice->condition, condition, stmt->span);
        split(choice->then_body, both(condition, taken));
        split(choice->else_body, both(condition, negation(taken)));
      } else if (const auto* memory = stmt.as<Allocate>()) {
        const size_t last = end_of_thread_memory(statements, at);
        if (last == at) {
          move_to_workspace(*memory);
          continue;
        }
        const std::vector<Stmt> together(statements.begin() + static_cast<long>(at),
                                         statements.begin() + static_cast<long>(last) + 1);
        const Stmt stray = stray_among(together);
        if (stray && is_only_read_by_threads(memory->buffer, together)) {
          move_to_workspace(*memory);
          continue;
        }
        if (stray) warn_of_stray(stray, memory->buffer);
        add(resolved(sequence(together)), condition);
        at = last;
      } else if (stmt.as<Barrier>() == nullptr) {
        add(stmt, condition);
      }
    }
  }

 private:
  Stmt resolved(const Stmt& stmt) const {
    const Stmt result = substitute(stmt, values_);
    return buffers_.empty() ? result : replace_buffers(result, buffers_);
  }

  Expr keep(const std::string& name, const Expr& value, const Expr& condition, const Span& span) {
    if (is_light(value)) return value;
    const Buffer cell = add_workspace(module_.setup, {.name = name, .type = value->type, .span = span});
    add(store(cell, {}, value, span), condition);
    return load(cell);
  }

  void move_to_workspace(const Allocate& memory) {
    const Buffer buffer = add_workspace(module_.setup, *memory.buffer);
    buffers_[memory.buffer] = buffer;
    if (is_repeated_) {
      module_.run.emplace_back(zero_fill(buffer, buffer->name));
    } else {
      module_.zeros.push_back(buffer);
    }
  }

  // Memory that bound threads use cannot outlive a launch, so all from its declaration to its last use is one
  // nest, along with whatever is declared in between. Gives `first` for any other memory.
  static size_t end_of_thread_memory(const std::vector<Stmt>& statements, size_t first) {
    const Buffer& buffer = statements[first].as<Allocate>()->buffer;
    const auto is_bound_use = [&](const Stmt& stmt) {
      return has_bound_loops(stmt) && effects_of(stmt).touches(buffer);
    };
    if (std::none_of(statements.begin() + static_cast<long>(first), statements.end(), is_bound_use))
      return first;
    size_t last = first;
    for (size_t declared = first; declared <= last; ++declared) {
      const auto* memory = statements[declared].as<Allocate>();
      const auto* binding = statements[declared].as<Let>();
      for (size_t at = last + 1; at < statements.size() && (memory != nullptr || binding != nullptr); ++at) {
        if (memory != nullptr ? effects_of(statements[at]).touches(memory->buffer)
                              : free_vars(statements[at]).contains(binding->var))
          last = at;
      }
    }
    return last;
  }

  // A statement of one launch with block loops, but outside them, that shares a tensor with another and so
  // needs a launch of its own. Null if there is none.
  static Stmt stray_among(const std::vector<Stmt>& statements) {
    if (std::ranges::none_of(statements, has_block_loops)) return {};
    for (const Stmt& stmt : statements) {
      if (has_block_loops(stmt)) continue;
      for (const Access& access : accesses_of(stmt)) {
        const auto conflicts = [&](const Stmt& other) {
          const Effects effects = effects_of(other);
          return access.writes ? effects.touches(access.buffer) &&
                                     (!other.same_as(stmt) || effects.reads.contains(access.buffer))
                               : effects.writes.contains(access.buffer);
        };
        if (access.buffer->space == Space::Global && std::ranges::any_of(statements, conflicts)) return stmt;
      }
    }
    return {};
  }

  static bool is_only_read_by_threads(const Buffer& buffer, const std::vector<Stmt>& statements) {
    return buffer->space == Space::Local && std::ranges::none_of(statements, [&](const Stmt& stmt) {
             return has_bound_loops(stmt) && effects_of(stmt).writes.contains(buffer);
           });
  }

  void warn_of_stray(const Stmt& stray, const Buffer& memory) {
    module_.warnings.push_back(
        {stray->span,
         fmt::format(
             "every block runs this, in no order with the others, because '{0}' keeps it in the launch "
             "of the bound loops; declare '{0}' inside those",
             memory->name)});
  }

  void add(const Stmt& written, const Expr& condition) {
    const Stmt stmt = has_bound_loops(written) ? written : without_cooperation(written);
    Nest nest = {.name = "nest",
                 .span = stmt->span,
                 .any_order = as_store_nest(stmt).has_value(),
                 .body = branch(condition, stmt, {}, stmt->span)};
    bool named = false;
    visit_stmts(stmt, [&](const Stmt& inner) {
      const Buffer target = inner.as<Store>() != nullptr      ? inner.as<Store>()->buffer
                            : inner.as<FetchAdd>() != nullptr ? inner.as<FetchAdd>()->counter
                                                              : Buffer();
      if (!target || target->space != Space::Global) return;
      if (!std::exchange(named, true)) nest.name = target->name;
      const std::string line = source_line(inner->span);
      if (!line.empty() && std::ranges::find(nest.heading, line) == nest.heading.end())
        nest.heading.push_back(line);
    });
    module_.run.emplace_back(std::move(nest));
  }

  Module& module_;
  bool is_repeated_;
  std::map<Var, Expr> values_;
  std::map<Buffer, Buffer> buffers_;
};

}  // namespace

void add_nests_of_repeat(const Stmt& body, const Expr& condition, Module& module) {
  NestSplitter(module, true).split(body, condition);
}

void split_into_nests(Module& module) {
  replace_nests(module,
                [&](const Nest& whole) { NestSplitter(module, false).split(whole.body, boolean(true)); });
}

}  // namespace sparloom::passes
