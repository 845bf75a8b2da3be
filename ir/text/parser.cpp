#include "ir/text/parser.h"

#include "ir/build.h"

namespace sparloom::ir::text {
namespace {

Expr literal(std::string_view text, Type type, const Span& span) {
  if (!is_float(type)) return make_expr(IntConst{number_from<int64_t>(text, span)}, type, span);
  double value = number_from<double>(text, span);
  // Reading the text as a float rounds once. It leaves a value alone that only f64 can hold.
  auto narrow = static_cast<float>(value);
  std::from_chars(text.data(), text.data() + text.size(), narrow);
  if (type != Type::F64) value = narrow;
  return make_expr(FloatConst{round_to(type, value)}, type, span);
}

Expr combine(BinaryOp op, const Operand& first, const Operand& second, bool may_wrap, const Span& span) {
  const Expr left = first.beside(second);
  return make_expr(Binary{op, left, second.beside(first), may_wrap},
                   is_predicate(op) ? Type::Bool : left->type, span);
}

}  // namespace

Expr Operand::as(Type wanted) const {
  if (untyped.empty()) return expr;
  return literal(untyped, spelling::literal_type(is_float(expr->type), wanted), expr->span);
}

Expr Operand::beside(const Operand& other) const {
  const bool is_constant = other.expr.as<IntConst>() != nullptr || other.expr.as<FloatConst>() != nullptr;
  return is_constant ? expr : as(other.expr->type);
}

// ---- Tokens

const Token& Parser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& Parser::next() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }

void Parser::fail(const std::string& wanted) const { kernel_error(peek().span, "expected " + wanted); }

bool Parser::accept(std::string_view text) {
  if (!peek().is(text)) return false;
  ++position_;
  return true;
}

void Parser::expect(std::string_view text) {
  if (!accept(text)) fail("'" + std::string(text) + "'");
}

const std::string& Parser::take(Token::Kind kind, const std::string& wanted) {
  if (peek().kind != kind) fail(wanted);
  return next().text;
}

std::string Parser::word() { return take(Token::Kind::Word, "a name"); }

Span Parser::here() const { return located_ ? Span() : peek().span; }

Span Parser::place() {
  const Span& span = peek().span;
  const std::string& text = take(Token::Kind::Place, "a place");
  const size_t line = text.find('.') + 1;
  const size_t column = text.rfind('.') + 1;
  if (column <= line) kernel_error(span, "a place is a source, a line and a column");
  const auto source = number_from<size_t>(text.substr(1, line - 2), span);
  if (source > sources_.size()) kernel_error(span, "there is no such source");
  return {source == 0 ? nullptr : sources_[source - 1],
          number_from<int>(text.substr(line, column - line - 1), span),
          number_from<int>(text.substr(column), span)};
}

bool Parser::accept_attribute(std::string_view key) {
  if (!peek().is("@") || !peek(1).is(key)) return false;
  position_ += 2;
  return true;
}

// ---- Records

void Parser::read(Expr& field) { field = expr(); }

void Parser::read(Span& span) { span = place(); }

void Parser::read(std::string& text) { text = peek().kind == Token::Kind::String ? next().text : word(); }

void Parser::read(Rewrite& rewrite) {
  rewrite.span = peek().kind == Token::Kind::Place ? place() : here();
  read(rewrite.name);
  expect("(");
  while (!accept(")")) {
    if (!rewrite.arguments.empty()) expect(",");
    if (peek().kind == Token::Kind::Number || peek().is("-")) {
      rewrite.arguments.emplace_back(count_after<int64_t>());
    } else {
      read(std::get<std::string>(rewrite.arguments.emplace_back()));
    }
  }
}

// ---- Declarations

Type Parser::type() {
  const std::optional<Type> named = type_named(peek().text);
  if (!named) fail("a type");
  next();
  return *named;
}

Interval Parser::interval() { return closed(Interval{count_after<int64_t>("("), count_after<int64_t>(",")}); }

bool Parser::var_head(VarNode& node) {
  node.name = word();
  const bool typed = accept(":");
  if (typed) node.type = type();
  while (accept("@")) {
    if (accept("range")) {
      node.range = interval();
    } else if (accept("about")) {
      node.estimate = closed(count_after<int64_t>("("));
    } else if (accept("dynamic")) {
      node.dynamic = true;
    } else if (accept("label")) {
      expect("(");
      node.label = closed(word());
    } else {
      expect("multiple");
      node.multiple_of = closed(count_after<int64_t>("("));
    }
  }
  return typed;
}

Var Parser::declared_var() {
  VarNode node;
  var_head(node);
  return define(std::move(node), make_var);
}

bool Parser::storage_attribute(Storage& storage) {
  if (const auto format = accept_from(kFormats)) {
    Sparse sparse = {*format, !accept_attribute("pattern")};
    if (accept_attribute("block"))
      sparse.block = {count_after<int64_t>("("), closed(count_after<int64_t>(","))};
    sparse.is_new = accept_attribute("new");
    sparse.is_sorted = accept_attribute("sorted");
    attribute("levels", sparse.levels);
    storage = std::move(sparse);
  } else if (accept("like")) {
    expect("(");
    storage = Like{closed(use<Buffer>())};
  } else if (accept("ragged")) {
    expect("(");
    storage = Ragged{closed(use<Var>())};
    attribute("blocks", std::get<Ragged>(storage).blocks);
  } else {
    return false;
  }
  return true;
}

void Parser::buffer_attribute(BufferNode& node, Allocate& flags) {
  if (const auto space = accept_from(spelling::kSpaces)) {
    node.space = *space;
  } else if (accept("strides")) {
    expect("(");
    node.strides = list(")");
  } else if (accept("align")) {
    node.alignment = closed(count_after("("));
  } else if (accept("offsets")) {
    node.offsets = interval();
  } else if (accept("values")) {
    node.values = interval();
  } else if (accept("multiple")) {
    node.multiple_of = closed(count_after<int64_t>("("));
  } else if (accept("swizzle")) {
    node.swizzle = closed(count_after("("));
  } else if (accept("coherent")) {
    node.coherent = true;
  } else if (accept("zeroed")) {
    flags.zeroed = true;
  } else if (accept("uniform")) {
    flags.uniform = true;
  } else if (accept("cleared")) {
    flags.cleared = true;
  } else if (accept("constant")) {
    node.constant = true;
  } else if (accept("typical_extent")) {
    node.typical_extent = closed(count_after<int64_t>("("));
  } else if (accept("elements")) {
    expect("(");
    node.elements = closed(use<Buffer>());
  } else if (accept("span")) {
    expect("(");
    node.span = closed(place());
  } else if (!storage_attribute(node.storage)) {
    fail("an attribute of a buffer");
  }
}

Allocate Parser::declared_buffer(Space space) {
  BufferNode node{.space = space, .span = here()};
  node.name = word();
  expect(":");
  node.type = type();
  node.shape = indices();
  Allocate memory;
  while (accept("@")) buffer_attribute(node, memory);
  memory.buffer = define(std::move(node), make_buffer);
  return memory;
}

void Parser::declare_level() {
  const std::string name = word();
  auto node = attributes<LevelNode>(/*has_title=*/false);
  node.name = name;
  define(std::move(node), make_level);
}

void Parser::declare_reducer() {
  const size_t outer = scope_.size();
  ReducerNode node = {word()};
  expect("(");
  do {
    node.ours.push_back(declared_buffer(Space::Local).buffer);
    node.identity.push_back(operand_after("=").as(node.ours.back()->type));
  } while (accept(","));
  for (const Buffer& cell : node.ours) {
    expect(node.theirs.empty() ? ";" : ",");
    node.theirs.push_back(define(VarNode{word(), cell->type}, make_var));
  }
  expect(")");
  node.merge = body();
  if (accept_attribute("update")) node.update = body();
  scope_.resize(outer);
  define(std::move(node), make_reducer);
}

void Parser::declarations() {
  located_ = accept("located");
  while (accept("source")) {
    sources_.push_back(std::make_shared<const Source>(
        Source{take(Token::Kind::String, "a name"), take(Token::Kind::String, "a text")}));
  }
  while (true) {
    if (accept("var")) {
      declared_var();
    } else if (accept("buffer")) {
      declared_buffer(Space::Global);
    } else if (accept("level")) {
      declare_level();
    } else if (accept("reducer")) {
      declare_reducer();
    } else {
      return;
    }
  }
}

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

// ---- Expressions

Expr Parser::expr() { return operand().expr; }

Operand Parser::operand_after(std::string_view symbol) {
  expect(symbol);
  return operand();
}

std::vector<Expr> Parser::list(std::string_view close) {
  std::vector<Expr> values;
  while (!accept(close)) values.push_back(values.empty() ? expr() : operand_after(",").expr);
  return values;
}

std::vector<Expr> Parser::indices() { return accept("[") ? list("]") : std::vector<Expr>(); }

std::optional<BinaryOp> Parser::infix(Precedence level) const {
  for (const BinaryTraits& op : kBinaryOps) {
    if (spelling::precedence_of(op.key) < level || spelling::precedence_of(op.key) == Precedence::Atom)
      continue;
    if (peek().is(op.word) || (spelling::has_wrapping_form(op.key) && peek().is(std::string(op.word) + "%")))
      return op.key;
  }
  return std::nullopt;
}

Operand Parser::operand(Precedence level) {
  Operand left = prefixed();
  while (const std::optional<BinaryOp> op = infix(level)) {
    const Span span = here();
    const Token& token = next();
    const Operand right = operand(spelling::tighter(spelling::precedence_of(*op)));
    left = {combine(*op, left, right, token.text != kBinaryOps[*op].word, span)};
  }
  return left;
}

Operand Parser::number(const std::string& sign) {
  const Span span = here();
  const Token& token = next();
  const size_t suffix = token.text.find('_');
  const std::string text = sign + token.text.substr(0, suffix);
  if (suffix == std::string::npos) {
    if (text.find_first_of(".en") == std::string::npos) return {literal(text, Type::I64, span), text};
    return {literal(text, Type::F32, span), text};
  }
  const std::optional<Type> named = type_named(token.text.substr(suffix + 1));
  if (!named) kernel_error(token.span, "this literal's suffix is not a type");
  return {literal(text, *named, span)};
}

Operand Parser::prefixed() {
  if (peek().kind == Token::Kind::Place) {
    const Span given = place();
    const Operand inner = prefixed();
    return {make_expr(inner.expr->node, inner.expr->type, given), inner.untyped};
  }
  const Span span = here();
  if (peek().kind == Token::Kind::Number) return number("");
  if (accept("-")) {
    if (peek().kind == Token::Kind::Number) return number("-");
    const Expr value = prefixed().expr;
    return {make_expr(Unary{UnaryOp::Negate, value}, value->type, span)};
  }
  if (accept("not")) return {make_expr(Unary{UnaryOp::Not, operand(Precedence::Not).expr}, Type::Bool, span)};
  if (accept("(")) return {closed(expr())};
  if (peek().is("true") || peek().is("false")) return {boolean(next().is("true"))};
  if (peek().kind != Token::Kind::Word) fail("an expression");
  if (peek(1).is("(")) return {closed(peek(2).is("for") ? reduction() : call())};
  if (find<Var>(peek().text) != nullptr) return {ref(use<Var>())};
  if (find<Buffer>(peek().text) == nullptr) fail("a declared name");
  const auto buffer = use<Buffer>();
  return {make_expr(Load{buffer, indices()}, buffer->type, span)};
}

Expr Parser::call() {
  const Span span = here();
  const std::optional<UnaryOp> function = accept_from(kUnaryOps);
  const std::string name = function ? "" : word();
  const Operand first = operand_after("(");
  const Type type = first.expr->type;
  if (function) return make_expr(Unary{*function, first.expr}, type, span);
  if (const std::optional<Type> target = type_named(name)) return make_expr(Cast{first.expr}, *target, span);
  if (const std::optional<BinaryOp> op = kBinaryOps.named(name))
    return combine(*op, first, operand_after(","), false, span);
  if (name == "shuffle")
    return make_expr(Shuffle{first.expr, count_after(","), count_after(",")}, type, span);
  if (name == "vote") return make_expr(Vote{first.expr, count_after(",")}, Type::Bool, span);
  const std::optional<Demand> demand = spelling::kDemands.named(name);
  if (name != "select" && !demand) kernel_error(span, "there is no function '" + name + "'");
  const Operand second = operand_after(",");
  const Operand third = operand_after(",");
  if (name == "select") {
    const Expr if_true = second.beside(third);
    return make_expr(Select{first.expr, if_true, third.beside(second)}, if_true->type, span);
  }
  expect(",");
  Check check{first.expr, second.as(type), third.as(type), {}, take(Token::Kind::String, "a message")};
  check.demand = demand.value_or(Demand::Guard);
  if (accept(",")) check.position = expr();
  return make_expr(std::move(check), type, span);
}

Expr Parser::reduction() {
  const Span span = here();
  const size_t outer = scope_.size();
  Reduce node{expect_from(kReduceOps, "a reduction")};
  expect("(");
  expect("for");
  node.var = loop_head(node.domain);
  if (accept("if")) node.filter = expr();
  node.value = operand_after(":").expr;
  scope_.resize(outer);
  const Type type = gives_place(node.op) ? Type::I64 : node.value->type;
  if (accept(",")) {
    expect("empty");
    node.empty = operand_after("=").as(type);
  }
  return make_expr(std::move(node), type, span);
}

Walk Parser::walk() {
  Walk walk{use<Buffer>()};
  expect("[");
  walk.axis = accept(":") ? 0 : 1;
  walk.fixed = walk.axis == 0 ? operand_after(",").expr : expr();
  if (walk.axis == 1) {
    expect(",");
    expect(":");
  }
  expect("]");
  return walk;
}

Var Parser::loop_head(Domain& domain) {
  VarNode node;
  const bool typed = var_head(node);
  expect("in");
  const auto* pattern = find<Buffer>(peek().text);
  if (pattern != nullptr && starts_walk()) {
    domain = walk();
  } else {
    const Operand begin = operand();
    const Operand end = operand_after("..");
    if (!typed) node.type = (end.untyped.empty() ? end : begin).expr->type;
    const Expr step = accept("step") ? operand().as(node.type) : integer(1, node.type);
    Range bounds = {begin.as(node.type), end.as(node.type), step};
    if (accept_attribute("line")) {
      expect("(");
      bounds.level = use<Level>();
      bounds.line = closed(operand_after(",").expr);
    }
    domain = std::move(bounds);
  }
  return define(std::move(node), make_var);
}

bool Parser::starts_walk() const {
  if (!peek(1).is("[")) return false;
  size_t close = 1;
  for (int depth = 1; depth > 0 && peek(close).kind != Token::Kind::End;) {
    ++close;
    depth += static_cast<int>(peek(close).is("[")) - static_cast<int>(peek(close).is("]"));
  }
  return peek(2).is(":") || peek(close - 1).is(":");
}

// ---- Statements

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
  if (accept("while")) {
    While loop = {expr()};
    loop.may_not_end = accept("@");
    if (loop.may_not_end) expect("may_not_end");
    loop.body = body();
    return loop;
  }
  if (accept("if")) return if_statement();
  if (accept("arrive")) return Arrive{use<Buffer>(), indices(), operand_after("of").expr, body()};
  if (accept("{")) return Block{statement_list("}")};
  Store store{use<Buffer>(), indices()};
  store.op = expect_from(kStoreOps, "an assignment");
  store.value =
      operand().as(store.op == StoreOp::Assign ? store.buffer->type : compute_type(store.buffer->type));
  store.sharing = sharing();
  return store;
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

}  // namespace sparloom::ir::text
