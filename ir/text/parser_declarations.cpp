// Reads the declarations of variables, buffers, levels and reducers.
#include "ir/build.h"
#include "ir/text/parser.h"

namespace sparloom::ir::text {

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

}  // namespace sparloom::ir::text
