// Reads statements and launches.
#include "ir/build.h"
#include "ir/text/parser.h"

namespace sparloom::ir::text {

std::vector<Stmt> Parser::statement_list(std::string_view close) {
  const size_t outer = scope_.size();
  std::vector<Stmt> list;
  while (!accept(close)) {
    const Span span = peek().kind == Token::Kind::Place ? place() : here();
    list.push_back(make_stmt(statement(), span));
  }
  scope_.resize(outer);
  return list;
}

Stmt Parser::statements(std::string_view close) {
  std::vector<Stmt> list = statement_list(close);
  return list.size() == 1 && list[0].as<Block>() == nullptr ? list[0] : make_stmt(Block{std::move(list)});
}

Stmt Parser::body() {
  expect("{");
  return statements("}");
}

Sharing Parser::sharing() {
  return accept("@") ? expect_from(spelling::kSharings, "'atomic', 'disjoint' or 'contested'")
                     : Sharing::Unknown;
}

decltype(StmtNode::node) Parser::statement() {
  if (const auto space = accept_from(spelling::kSpaces)) return declared_buffer(*space);
  if (accept("let")) return let_statement();
  if (accept("for")) return for_statement();
  if (accept("copy")) return copy_statement();
  if (accept("fetch")) return fetch_statement();
  if (accept("sync")) return barrier();
  if (accept("multiply")) return multiply_statement();
  if (accept("async")) return Async{engine(), body()};
  if (accept("await")) return await_statement();
  if (accept("prefetch")) return Prefetch{use<Buffer>(), indices()};
  if (accept("while")) return while_statement();
  if (accept("if")) return if_statement();
  if (accept("arrive")) return Arrive{use<Buffer>(), indices(), operand_after("of").expr, body()};
  if (accept("{")) return Block{statement_list("}")};
  return store_statement();
}

Store Parser::store_statement() {
  Store store{use<Buffer>(), indices()};
  store.op = expect_from(kStoreOps, "an assignment");
  store.value = operand().as(store.value_type());
  store.sharing = sharing();
  return store;
}

While Parser::while_statement() {
  While loop = {expr()};
  loop.may_not_end = accept("@");
  if (loop.may_not_end) expect("may_not_end");
  loop.body = body();
  return loop;
}

If Parser::if_statement() {
  If choice = {expr()};
  if (accept("@")) choice.tail = expect_from(spelling::kTails, "'tail' or 'free_tail'");
  choice.then_body = body();
  if (accept("else")) choice.else_body = body();
  return choice;
}

Let Parser::let_statement() {
  VarNode node;
  const bool typed = var_head(node);
  const Expr value = operand_after("=").as(node.type);
  if (!typed) node.type = value->type;
  return {define(std::move(node), make_var), value};
}

For Parser::for_statement() {
  const size_t outer = scope_.size();
  For loop;
  loop.var = loop_head(loop.domain);
  accept("bind");
  loop.kind = accept_from(kLoopKinds).value_or(LoopKind::Serial);
  while (accept("@")) {
    Accumulator accumulator = {use<Reducer>()};
    expect("(");
    read(accumulator.state);
    loop.accumulators.push_back(closed(std::move(accumulator)));
  }
  loop.body = body();
  scope_.resize(outer);
  return loop;
}

Copy Parser::copy_statement() {
  const int count = count_after();
  Copy copy{use<Buffer>(), indices()};
  expect("=");
  copy.source = use<Buffer>();
  copy.source_indices = indices();
  copy.count = count;
  if (accept("where")) copy.condition = expr();
  copy.sharing = sharing();
  return copy;
}

FetchAdd Parser::fetch_statement() {
  FetchAdd fetch{use<Buffer>(), indices()};
  expect("=");
  fetch.counter = use<Buffer>();
  fetch.indices = indices();
  fetch.amount = operand_after("+=").as(fetch.counter->type);
  return fetch;
}

Barrier Parser::barrier() {
  Barrier barrier;
  if (!accept("block")) barrier.width = accept("warp") ? kWarpWidth : count_after();
  if (peek().kind == Token::Kind::String) barrier.reason = next().text;
  barrier.publishes_tiles = accept_attribute("publishes_tiles");
  return barrier;
}

Tile Parser::tile() { return {use<Buffer>(), indices(), accept_attribute("transposed")}; }

Multiply Parser::multiply_statement() {
  Multiply product = {.rows = count_after(), .columns = count_after("by"), .width = count_after("in")};
  product.sums = tile();
  expect("+=");
  product.left = tile();
  expect("*");
  product.right = tile();
  return product;
}

Engine Parser::engine() { return expect_from(spelling::kEngines, "'copies' or 'products'"); }

Await Parser::await_statement() {
  Await wait = {engine(), count_after()};
  if (peek().kind == Token::Kind::String) wait.reason = next().text;
  if (!accept_attribute("sums")) return wait;
  expect("(");
  read(wait.sums);
  return closed(std::move(wait));
}

// ---- Launches

void Parser::read_launch(Launch& launch, std::string_view close) {
  while (accept("heading")) launch.heading.push_back(take(Token::Kind::String, "a string"));
  while (accept("remark")) launch.remarks.push_back(attributes<Note>());
  while (accept("decision")) launch.barriers.push_back(attributes<BarrierDecision>());
  std::vector<Buffer> streamed;
  if (accept("streams")) read(streamed);
  launch.has_threads = accept("threaded");
  launch.needs_barriers = accept("needs_barriers");
  if (accept("resident")) launch.resident_blocks = count_after();
  const size_t outer = scope_.size();
  launch.grid.fill(integer(1));
  while (peek().kind == Token::Kind::Word && peek().text.find('.') != std::string::npos) launch_axis(launch);
  launch.body = statements(close);
  scope_.resize(outer);
  for (const Buffer& buffer : streamed) launch.buffers.push_back({.buffer = buffer, .streamed = true});
  collect_arguments(launch);
}

void Parser::launch_axis(Launch& launch) {
  const auto kind = expect_from(kLoopKinds, "a block or thread axis");
  const int axis = bound_axis(kind);
  const Var var = peek().is("<") ? Var() : declared_var();
  if (is_block_loop(kind)) {
    launch.block_vars[axis] = var;
    expect("<");
    launch.grid[axis] = expr();
  } else {
    launch.thread_vars[axis] = var;
    launch.block[axis] = count_after("<");
  }
}

}  // namespace sparloom::ir::text
