// Writes statements and launches.
#include "ir/build.h"
#include "ir/text/printer.h"

namespace sparloom::ir::text {
namespace {

using spelling::in_quotes;

std::string sharing_text(Sharing sharing) {
  return sharing == Sharing::Unknown ? "" : fmt::format(" @{}", spelling::kSharings[sharing].word);
}

}  // namespace

void Printer::write_statements(const Stmt& body) {
  const size_t outer = scope_.size();
  const auto* block = body.as<Block>();
  for (const Stmt& stmt : block != nullptr ? block->statements : std::vector{body}) {
    if (!stmt) continue;
    const std::string at = place(stmt->span);
    statement_place_ = at.empty() ? "" : at + " ";
    match(stmt, [&](const auto& node) { write(node); });
  }
  close_scope(outer);
}

void Printer::write_nested(const std::string& head, const Stmt& body, bool close) {
  nested(head, [&] { write_statements(body); }, close);
}

void Printer::write(const Let& node) {
  const Type type = node.var ? node.var->type : Type::I64;
  const bool with_type = !node.value || type != node.value->type;
  const std::string value = expr(node.value, Precedence::Or, with_type ? type : Type::I64);
  line("let " + definition(node.var, with_type) + " = " + value);
}

void Printer::write(const Allocate& node) {
  const std::string rest = description(node.buffer);
  line(fmt::format("{} {}{}{}{}{}", spelling::kSpaces[node.buffer->space].word,
                   define(node.buffer.get(), node.buffer->name), rest, node.zeroed ? " @zeroed" : "",
                   node.uniform ? " @uniform" : "", node.cleared ? " @cleared" : ""));
}

void Printer::write(const Store& node) {
  const std::string target = access(node.buffer, node.indices);
  line(fmt::format("{} {} {}{}", target, kStoreOps[node.op].word,
                   expr(node.value, Precedence::Or, node.value_type()), sharing_text(node.sharing)));
}

void Printer::write(const Copy& node) {
  const std::string target = access(node.target, node.target_indices);
  const std::string source = access(node.source, node.source_indices);
  line(fmt::format("copy {} {} = {}{}{}", node.count, target, source,
                   node.condition ? " where " + expr(node.condition) : "", sharing_text(node.sharing)));
}

void Printer::write(const Multiply& node) {
  std::vector<std::string> tiles;
  for (const Tile* tile : {&node.sums, &node.left, &node.right})
    tiles.push_back(access(tile->buffer, tile->indices) + (tile->transposed ? " @transposed" : ""));
  line(fmt::format("multiply {} by {} in {} {} += {} * {}", node.rows, node.columns, node.width, tiles[0],
                   tiles[1], tiles[2]));
}

void Printer::write(const Async& node) {
  write_nested(fmt::format("async {} ", spelling::kEngines[node.engine].word), node.body);
}

void Printer::write(const Await& node) {
  line(fmt::format("await {} {}{}{}", spelling::kEngines[node.engine].word, node.pending,
                   node.reason.empty() ? "" : " " + in_quotes(node.reason),
                   node.sums.empty() ? "" : attribute("sums", node.sums)));
}

void Printer::write(const FetchAdd& node) {
  const std::string target = access(node.target, node.target_indices);
  const std::string counter = access(node.counter, node.indices);
  line(fmt::format("fetch {} = {} += {}", target, counter,
                   expr(node.amount, Precedence::Or, node.counter->type)));
}

void Printer::write(const For& node) {
  std::string tail;
  if (node.kind != LoopKind::Serial) {
    tail = fmt::format(" {}{}", is_bound_loop(node.kind) ? "bind " : "", kLoopKinds[node.kind].word);
  }
  for (const Accumulator& accumulator : node.accumulators) {
    const std::string reducer = name(accumulator.reducer);
    tail += attribute(reducer, accumulator.state);
  }
  const size_t outer = scope_.size();
  write_nested(loop_head(node.var, node.domain) + tail + " ", node.body);
  close_scope(outer);
}

void Printer::write(const If& node) {
  const std::string tail =
      node.tail == Tail::None ? "" : fmt::format("@{} ", spelling::kTails[node.tail].word);
  write_nested("if " + expr(node.condition) + " " + tail, node.then_body, !node.else_body);
  if (node.else_body) write_nested("} else ", node.else_body);
}

void Printer::write(const Barrier& node) {
  std::string text = std::to_string(node.width);
  if (node.width == kBlockWidth) text = "block";
  if (node.width == kWarpWidth) text = "warp";
  line("sync " + text + (node.reason.empty() ? "" : " " + in_quotes(node.reason)) +
       (node.publishes_tiles ? " @publishes_tiles" : ""));
}

void Printer::write(const Arrive& node) {
  const std::string cell = access(node.counter, node.indices);
  write_nested("arrive " + cell + " of " + expr(node.expected) + " ", node.last);
}

void Printer::write(const Prefetch& node) { line("prefetch " + access(node.buffer, node.indices)); }

void Printer::write(const While& node) {
  write_nested("while " + expr(node.condition) + (node.may_not_end ? " @may_not_end " : " "), node.body);
}

void Printer::write(const Block& node) { write_nested("", make_stmt(node)); }

// ---- Launches

void Printer::write_axis(std::string_view kind, int axis, const Var& var, const std::string& extent) {
  if (!var && extent == "1") return;
  line(fmt::format("{}.{}{} < {}", kind, "xyz"[axis],
                   var ? " " + definition(var, var->type != Type::I64) : "", extent));
}

void Printer::write_launch(const Launch& launch) {
  std::vector<Buffer> streamed;
  for (const LaunchBuffer& argument : launch.buffers) {
    if (argument.streamed) streamed.push_back(argument.buffer);
  }
  for (const std::string& heading : launch.heading) line("heading " + in_quotes(heading));
  for (const Note& remark : launch.remarks) line("remark" + attributes(remark));
  for (const BarrierDecision& decision : launch.barriers) line("decision" + attributes(decision));
  if (!streamed.empty()) line("streams " + value(streamed));
  if (launch.has_threads) line("threaded");
  if (launch.needs_barriers) line("needs_barriers");
  if (launch.resident_blocks > 0) line(fmt::format("resident {}", launch.resident_blocks));
  const size_t outer = scope_.size();
  for (int axis = 0; axis < 3; ++axis)
    write_axis("block", axis, launch.block_vars[axis], launch.grid[axis] ? expr(launch.grid[axis]) : "1");
  for (int axis = 0; axis < 3; ++axis)
    write_axis("thread", axis, launch.thread_vars[axis], std::to_string(launch.block[axis]));
  write_statements(launch.body);
  close_scope(outer);
}

}  // namespace sparloom::ir::text
