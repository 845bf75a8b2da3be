#include "codegen/cuda/statements.h"

#include <fmt/format.h>

#include "codegen/cuda/comparison.h"
#include "codegen/cuda/phases.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/tiles.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::BinaryOp;
using ir::Expr;
using ir::Stmt;
using ir::StoreOp;
using ir::Type;

constexpr int64_t kMostStaticShared = int64_t{48} * 1024;

int64_t padded_bytes(const ir::Buffer& buffer) {
  const int64_t bytes = ir::element_count(buffer) * ir::size_in_bytes(buffer->type);
  return (bytes + ir::kAccessBytes - 1) / ir::kAccessBytes * ir::kAccessBytes;
}

// What a combining store leaves in a cell that held `old`.
Expr combined(StoreOp op, const Expr& old, const Expr& value) {
  const BinaryOp binary = ir::kStoreOps[op].combines;
  const Expr wide = ir::make_expr(ir::Binary{binary, ir::cast(value->type, old), value, true}, value->type);
  return ir::cast(old->type, wide);
}

// Floats move as floats, so that they can stay in their registers.
std::string_view chunk_type(Type element, int bytes) {
  if (element == Type::F32) return bytes == 16 ? "float4" : "float2";
  if (element == Type::F64) return "double2";
  if (bytes == 16) return "int4";
  if (bytes == 8) return "int2";
  return bytes == 4 ? "int" : "short";
}

// Whether `stmt` gives its first value to the scalar local that `declaration` declares.
bool initialises(const Stmt& stmt, const Stmt& declaration) {
  const auto* memory = declaration.as<ir::Allocate>();
  const auto* store = stmt.as<ir::Store>();
  return memory != nullptr && store != nullptr && store->buffer == memory->buffer &&
         store->op == StoreOp::Assign && memory->buffer->space == ir::Space::Local &&
         memory->buffer->shape.empty() && !ir::effects_of(store->value).reads.contains(memory->buffer);
}

// Whether it is a test around several statements, which an early return spares a level of nesting.
bool is_long_guard(const Stmt& stmt) {
  const auto* choice = stmt.as<ir::If>();
  return choice != nullptr && !choice->else_body && choice->then_body.as<ir::Block>() != nullptr;
}

Expr opposite(const Expr& condition) {
  const auto* test = condition.as<ir::Binary>();
  if (test != nullptr && (test->op == BinaryOp::Equal || test->op == BinaryOp::NotEqual))
    return ir::binary(test->op == BinaryOp::Equal ? BinaryOp::NotEqual : BinaryOp::Equal, test->left,
                      test->right);
  return ir::unary(ir::UnaryOp::Not, condition);
}

}  // namespace

Statements::Statements(const ir::Launch& launch, Names& names, Helpers& helpers, Expressions& expressions)
    : names_(names),
      helpers_(helpers),
      expressions_(expressions),
      phases_(describe_phases(launch.body)),
      thread_(launch.thread_vars[0]) {
  ir::visit_exprs(launch.body, [&](const Expr& expr) {
    if (const ir::Var var = ir::as_var(expr)) used_.insert(var);
  });
  int64_t shared_bytes = 0;
  ir::visit_stmts(launch.body, [&](const Stmt& stmt) {
    if (const auto* copy = stmt.as<ir::Copy>()) aligned_.insert({copy->source, copy->target});
    if (const auto* outer = stmt.as<ir::For>(); outer != nullptr && outer->kind == ir::LoopKind::Unroll)
      unrolled_.insert(outer->var);
    if (const auto* product = stmt.as<ir::Multiply>()) {
      aligned_.insert(product->left.buffer);
      if (product->width == ir::kWarpgroupWidth) {
        async_sums_.insert(product->sums.buffer);
        descriptor_vars_.merge(ir::free_vars(stmt));
      }
    }
    const auto* memory = stmt.as<ir::Allocate>();
    if (memory != nullptr && memory->buffer->space == ir::Space::Shared) {
      shared_bytes += std::max<int64_t>(padded_bytes(memory->buffer), ir::kAccessBytes);
      if (memory->buffer->swizzle > 0) shared_alignment_ = ir::kSwizzledLines * ir::kLongestLineBytes;
    }
  });
  shared_is_dynamic_ = shared_bytes > kMostStaticShared || shared_alignment_ > ir::kAccessBytes;
}

void Statements::write_scope(const Stmt& body, bool ends_kernel) {
  const size_t scope = names_.open_scope();
  write_statements(body, ends_kernel);
  names_.close_scope(scope);
}

void Statements::write_statements(const Stmt& body, bool ends_kernel) {
  const std::vector<Stmt> statements = ir::statements_of(body);
  for (size_t at = 0; at < statements.size(); ++at) {
    const Stmt& stmt = statements[at];
    const bool is_last = at + 1 == statements.size();
    if (const auto phase = phases_.extract(stmt.get())) lines_.add(comment(phase.mapped()));
    if (auto batches = batches_at(std::span(statements).subspan(at))) {
      write_batches(*stmt.as<ir::For>(), std::move(*batches));
      at += Batches::kStatements - 1;
    } else if (const auto merge = lane_merge_at(std::span(statements).subspan(at))) {
      write_merge(*merge);
      at += merge->statements - 1;
    } else if (ends_kernel && is_last && is_long_guard(stmt)) {
      lines_.add(
          fmt::format("if ({}) return;", expressions_.exact(opposite(stmt.as<ir::If>()->condition)).text));
      write_statements(stmt.as<ir::If>()->then_body, true);
    } else if (!is_last && initialises(statements[at + 1], stmt)) {
      const ir::Store& first = *statements[++at].as<ir::Store>();
      const std::string value = expressions_.converted(first.value).text;
      lines_.add(
          fmt::format("{} {} = {};", helpers_.type(first.buffer->type), names_.define(first.buffer), value));
    } else {
      ir::match(stmt, [&](const auto& node) { write(node); });
    }
  }
}

void Statements::write_batches(const ir::For& whole, Batches batches) {
  const size_t scope = names_.open_scope();
  if (whole.kind == ir::LoopKind::Rolled) lines_.add("#pragma unroll 1");
  lines_.open(fmt::format("{}({}, {}, {}, {}, {}, {{", helpers_.use(Helper::Batches),
                          names_.define(whole.var),
                          expressions_.exact(std::get<ir::Range>(whole.domain).begin).text,
                          expressions_.exact(batches.end).text, batches.count, batches.step));
  batches_ = std::move(batches);
  write_scope(whole.body);
  batches_ = {};
  lines_.close("})");
  names_.close_scope(scope);
}

void Statements::write_merge(const LaneMerge& merge) {
  const size_t scope = names_.open_scope();
  const std::string distance = names_.define(merge.distance);
  expressions_.set_shuffle_distance(merge.distance);
  write_briefly(
      fmt::format("{}({}, {}, {}) ", helpers_.use(Helper::Halving), distance, merge.first, merge.last),
      merge.round);
  expressions_.set_shuffle_distance({});
  names_.close_scope(scope);
}

// For a loop that is one step for each of a few elements, and for the test of which ones exist.
void Statements::write_briefly(const std::string& head, const Stmt& body) {
  const size_t start = lines_.text().size();
  lines_.open(head + "{");
  if (const auto* choice = body.as<ir::If>(); choice != nullptr && !choice->else_body) {
    write_briefly("if (" + expressions_.exact(choice->condition).text + ") ", choice->then_body);
  } else {
    write_scope(body);
  }
  lines_.close_briefly(start);
}

void Statements::write_nested(const std::string& head, const Stmt& body) {
  lines_.open(head + "{");
  write_scope(body);
  lines_.close();
}

// ---- Definitions

void Statements::write(const ir::Let& node) {
  std::string value = expressions_.converted(node.value).text;
  if (descriptor_vars_.contains(node.var) && ir::uses(node.value, thread_)) {
    helpers_.use(Helper::Warpgroup);
    value = "sl_same_in_warp(" + value + ")";
  }
  if (node.value.as<ir::Check>() != nullptr && !used_.contains(node.var)) return lines_.add(value + ";");
  lines_.add(fmt::format("const {} {} = {};", helpers_.type(node.var->type), names_.define(node.var), value));
}

void Statements::write_dynamic(const ir::Buffer& buffer) {
  dynamic_shared_bytes_ += -dynamic_shared_bytes_ & (buffer->alignment - 1);
  const std::string pointer =
      fmt::format("({}*)&{}[{}]", helpers_.type(buffer->type), dynamic_shared_name(), dynamic_shared_bytes_);
  const bool is_scalar = buffer->shape.empty();
  lines_.add(fmt::format("{}{} {} = {}{};", helpers_.type(buffer->type), is_scalar ? "&" : "* const",
                         names_.define(buffer), is_scalar ? "*" : "", pointer));
  dynamic_shared_bytes_ += padded_bytes(buffer);
}

void Statements::write(const ir::Allocate& node) {
  const ir::Buffer& buffer = node.buffer;
  const bool is_shared = buffer->space == ir::Space::Shared;
  if (buffer->space == ir::Space::Global || (is_shared && node.zeroed)) {
    throw ir::InternalError("the allocation of '" + buffer->name + "' was not lowered");
  }
  if (is_shared && shared_is_dynamic_) return write_dynamic(buffer);
  std::string text = is_shared ? "__shared__ " : "";
  if (aligned_.contains(buffer)) text += fmt::format("__align__({}) ", ir::kAccessBytes);
  text += helpers_.type(buffer->type) + " " + names_.define(buffer);
  if (!buffer->shape.empty()) text += fmt::format("[{}]", std::max<int64_t>(ir::element_count(buffer), 1));
  // In SL_BATCHES one declaration serves the whole batches and the tail, even if only one clears it.
  const bool tail_clears = batches_.cleared.contains(buffer);
  const bool only_batches_clear = node.cleared && !node.zeroed && batches_.count > 0 && !tail_clears;
  if ((node.zeroed || node.cleared || tail_clears) && !only_batches_clear)
    text += buffer->shape.empty() ? " = 0" : " = {}";
  lines_.add(text + ";");
  if (async_sums_.contains(buffer)) pin(buffer);
  if (only_batches_clear) {
    const std::string cells = buffer->shape.empty() ? names_[buffer]
                                                    : fmt::format("SL_UNROLL(sl_n, {}) {}[sl_n]",
                                                                  ir::element_count(buffer), names_[buffer]);
    lines_.add(fmt::format("if (sl_steps == {}) {} = 0;  // frees its registers between batches",
                           batches_.count, cells));
  }
}

// ---- Memory

void Statements::write_assignment(const ir::Buffer& buffer, const std::vector<Expr>& indices,
                                  const Expr& value) {
  const std::string cell = expressions_.element(buffer, indices);
  if (const std::string_view writer = expressions_.writer(buffer); !writer.empty()) {
    return lines_.add(fmt::format("{}(&{}, {});", writer, cell, expressions_.converted(value).text));
  }
  const auto* update = value.as<ir::Binary>();
  const bool adds = update != nullptr && update->op == BinaryOp::Add &&
                    (ir::is_float(value->type) || (!update->may_wrap && ir::is_integer(value->type)));
  if ((adds || (update != nullptr && update->op == BinaryOp::BitOr)) &&
      update->left.as<ir::Load>() != nullptr && expressions_.exact(update->left).text == cell) {
    return lines_.add(
        fmt::format("{} {}= {};", cell, adds ? '+' : '|', expressions_.converted(update->right).text));
  }
  lines_.add(fmt::format("{} = {};", cell, expressions_.converted(value).text));
}

void Statements::write(const ir::FetchAdd& node) {
  write_atomic({node.counter, node.indices, node.amount, StoreOp::Add},
               expressions_.element(node.target, node.target_indices) + " = ");
}

void Statements::write_atomic(const ir::Store& node, const std::string& assignment) {
  const Type type = node.buffer->type;
  const int bytes = ir::size_in_bytes(type);
  const std::string cell = expressions_.address(node.buffer, node.indices);
  const std::string value = expressions_.exact(node.value).text;
  if (bytes >= 4 && node.op == StoreOp::Add) {
    return lines_.add(fmt::format("{}atomicAdd({}{}, {});", assignment,
                                  type == Type::I64 ? "(unsigned long long*)" : "", cell, value));
  }
  if (bytes >= 4 && ir::is_integer(type) && node.op != StoreOp::Mul) {
    return lines_.add(
        fmt::format("{}({}, {});", node.op == StoreOp::Max ? "atomicMax" : "atomicMin", cell, value));
  }
  const std::string_view word =
      bytes == 8 ? "unsigned long long" : (bytes == 2 ? "unsigned short" : "unsigned");
  const size_t scope = names_.open_scope();
  const ir::Var old = ir::make_var("old", type);
  const ir::Var update = ir::make_var("update", node.value->type);
  const std::string parameters = fmt::format("{} {}, {} {}", helpers_.type(old->type), names_.define(old),
                                             helpers_.type(update->type), names_.define(update));
  const std::string result = expressions_.exact(combined(node.op, ir::ref(old), ir::ref(update))).text;
  names_.close_scope(scope);
  lines_.add_list(fmt::format("{}{}<{}>(", assignment, helpers_.use(Helper::AtomicUpdate), word),
                  {cell, value, fmt::format("[]({}) {{ return {}; }}", parameters, result)}, ");");
}

void Statements::write(const ir::Store& node) {
  if (node.op == StoreOp::Assign) return write_assignment(node.buffer, node.indices, node.value);
  if (node.sharing == ir::Sharing::Atomic && node.buffer->space != ir::Space::Local)
    return write_atomic(node);
  write_assignment(node.buffer, node.indices,
                   combined(node.op, ir::load(node.buffer, node.indices), node.value));
}

void Statements::write(const ir::Copy& node) {
  if (is_in_async_) return write_async(node);
  if (node.sharing == ir::Sharing::Atomic) {
    return lines_.add_list(helpers_.use(Helper::AtomicAddFour) + "(",
                           {expressions_.address(node.target, node.target_indices),
                            expressions_.address(node.source, node.source_indices)},
                           ");");
  }
  if (node.count == 1)
    return write_assignment(node.target, node.target_indices, ir::load(node.source, node.source_indices));
  const std::string_view chunk =
      chunk_type(node.source->type, node.count * ir::size_in_bytes(node.source->type));
  const std::string source =
      fmt::format("(const {}*){}", chunk, expressions_.address(node.source, node.source_indices));
  const std::string target =
      fmt::format("({}*){}", chunk, expressions_.address(node.target, node.target_indices));
  const std::string_view reader = expressions_.reader(node.source);
  const std::string_view writer = expressions_.writer(node.target);
  const std::string value = reader.empty() ? "*" + source : fmt::format("{}({})", reader, source);
  lines_.add(writer.empty() ? fmt::format("*{} = {};", target, value)
                            : fmt::format("{}({}, {});", writer, target, value));
}

void Statements::write(const ir::Prefetch& node) {
  if (node.buffer->space != ir::Space::Global) return;
  lines_.add(fmt::format("{}({});", helpers_.use(Helper::Prefetch),
                         expressions_.address(node.buffer, node.indices)));
}

// ---- Control

std::string Statements::loop_head(const ir::Var& var, const ir::Range& range) {
  const std::string name = names_.define(var);
  std::string start =
      fmt::format("{} {} = {}", helpers_.type(var->type), name, expressions_.converted(range.begin).text);
  const auto once = [&](const Expr& bound, const std::string& role) {
    const Text text = expressions_.converted(bound);
    if (ir::purity_of(bound).is_arithmetic()) return text.at(Level::Shift);
    const std::string held = names_.fresh(name + "_" + role);
    if (ir::size_in_bytes(bound->type) <= ir::size_in_bytes(var->type)) {
      start += fmt::format(", {} = {}", held, text.text);
    } else {
      lines_.add(fmt::format("const {} {} = {};", helpers_.type(bound->type), held, text.text));
    }
    return held;
  };
  const std::string end = once(range.end, "end");
  const std::string step = once(range.step, "step");
  return fmt::format("for ({}; {} < {}; {}) ", start, name, end,
                     step == "1" ? "++" + name : name + " += " + step);
}

void Statements::write(const ir::For& node) {
  const auto* range = std::get_if<ir::Range>(&node.domain);
  if (range == nullptr || !ir::runs_in_order(node.kind)) {
    throw ir::InternalError("the loop over '" + node.var->name + "' was not lowered");
  }
  if (const auto count = unrolled_count(node)) {
    const size_t scope = names_.open_scope();
    const std::string turn = names_.define(node.var);
    write_briefly(batches_.step_loops.contains(&node)
                      ? fmt::format("SL_EACH({}) ", turn)
                      : fmt::format("{}({}, {}) ", helpers_.use(Helper::Unroll), turn, *count),
                  node.body);
    return names_.close_scope(scope);
  }
  const auto is_held_outside = [&](const Expr& bound) {
    return ir::size_in_bytes(bound->type) > ir::size_in_bytes(node.var->type) &&
           !ir::purity_of(bound).is_arithmetic();
  };
  const bool needs_block = is_held_outside(range->end) || is_held_outside(range->step);
  if (needs_block) lines_.open("{");
  const size_t scope = names_.open_scope();
  const std::string head = loop_head(node.var, *range);
  if (node.kind == ir::LoopKind::Unroll) lines_.add("#pragma unroll");
  if (node.kind == ir::LoopKind::Rolled) lines_.add("#pragma unroll 1");
  write_nested(head, node.body);
  names_.close_scope(scope);
  if (needs_block) lines_.close();
}

void Statements::write(const ir::While& node) {
  const std::string condition = expressions_.exact(node.condition).text;
  if (!node.may_not_end || !expressions_.reports_faults())
    return write_nested("while (" + condition + ") ", node.body);
  const size_t scope = names_.open_scope();
  write_nested(fmt::format("for (unsigned {0} = 1; {1}; {2}({0}++, sl_channel)) ", names_.fresh("turn"),
                           condition, helpers_.use(Helper::StopAfterFault)),
               node.body);
  names_.close_scope(scope);
}

void Statements::write(const ir::If& node) {
  lines_.open("if (" + expressions_.exact(node.condition).text + ") {");
  write_scope(node.then_body);
  Stmt rest = node.else_body;
  while (const auto* next = rest.as<ir::If>()) {
    lines_.turn("} else if (" + expressions_.exact(next->condition).text + ") {");
    write_scope(next->then_body);
    rest = next->else_body;
  }
  if (!ir::is_empty(rest)) {
    lines_.turn("} else {");
    write_scope(rest);
  }
  lines_.close();
}

void Statements::write(const ir::Block& node) { write_nested("", ir::make_stmt(node)); }

// ---- Threads

void Statements::write(const ir::Barrier& node) {
  if (node.width == 1) return;
  if (node.publishes_tiles) {
    helpers_.use(Helper::Warpgroup);
    lines_.add("sl_publish_tiles();");
  }
  const std::string call = node.width > ir::kWarpWidth
                               ? "__syncthreads();"
                               : "__syncwarp(" + expressions_.lane_mask(node.width) + ");";
  lines_.add(node.reason.empty() ? call : call + "  " + comment(node.reason));
}

void Statements::write(const ir::Arrive& node) {
  write_nested(fmt::format("if ({}({}, {})) ", helpers_.use(Helper::Arrive),
                           expressions_.address(node.counter, node.indices),
                           expressions_.converted(node.expected).text),
               node.last);
}

}  // namespace sparloom::codegen::cuda
