#include <fmt/format.h>

#include "frontend/lang/advice.h"
#include "frontend/lang/limits.h"
#include "frontend/lang/parser.h"

namespace sparloom::lang {
namespace {

using Kind = Token::Kind;

ir::LoopKind read_annotation(Tokens& tokens) {
  if (tokens.accept("unroll")) return ir::LoopKind::Unroll;
  if (tokens.accept("vector")) return ir::LoopKind::Vector;
  if (tokens.accept("parallel")) return ir::LoopKind::Parallel;
  if (!tokens.accept("bind")) {
    if (tokens.peek().kind != Kind::Word) return ir::LoopKind::Serial;
    tokens.expected("'{', 'bind', 'unroll', 'vector' or 'parallel'",
                    {"bind", "unroll", "vector", "parallel"});
  }
  const ir::Span span = tokens.span();
  const std::string axis = read_dotted_word(tokens, "an axis, such as block.x or thread.x");
  std::vector<std::string> axes;
  for (const ir::LoopTraits& kind : ir::kLoopKinds) {
    if (!ir::is_bound_loop(kind.key)) continue;
    if (kind.word == axis) return kind.key;
    axes.emplace_back(kind.word);
  }
  ir::kernel_error(
      span, fmt::format("a loop is bound to block.x, y or z, or to thread.x, y or z, not to '{}'{}", axis,
                        ir::did_you_mean(axis, axes)));
}

class BodyParser {
 public:
  BodyParser(Tokens& tokens, syntax::Kernel& kernel) : tokens_(tokens), kernel_(kernel) {}

  syntax::Block block() {
    descend();
    open_block(tokens_);
    syntax::Block body;
    while (!tokens_.accept("}")) {
      if (!at_declaration("schedule")) {
        body.push_back(statement());
      } else if (depth_ == 1) {
        read_schedule_block(tokens_, kernel_);
      } else {
        ir::kernel_error(tokens_.span(), "a schedule cannot stand inside a loop or a branch");
      }
      end_statement(tokens_);
    }
    --depth_;
    return body;
  }

 private:
  using Node = decltype(syntax::Stmt::node);

  void descend() {
    if (depth_++ > kMaxBlockDepth) syntax::blocks_too_deep(tokens_.span());
  }

  // Whether the next word is a tensor or a local that is being written, whatever else it could mean.
  bool at_target() const {
    for (const std::string_view next : {"[", "=", "+=", "-=", "*="}) {
      if (tokens_.at(next, 1)) return true;
    }
    return (tokens_.at("max", 1) || tokens_.at("min", 1)) && tokens_.at("=", 2);
  }

  // In `local max= x`, `local` is a user's name.
  bool at_declaration(std::string_view word) const {
    return at_keyword(tokens_, word) && !tokens_.at("=", 2);
  }

  syntax::Stmt statement() {
    ir::Span span = tokens_.span();
    return {statement_node(), std::move(span)};
  }

  Node statement_node() {
    if (tokens_.accept("for")) return loop();
    if (tokens_.accept("if")) return branch();
    if (!at_target() && tokens_.accept("while")) return syntax::While{read_expression(tokens_), block()};
    if (at_declaration("temp")) return temporary();
    if (at_keyword(tokens_, "let") || at_keyword(tokens_, "const")) return definition();
    if (at_declaration("local") || at_declaration("shared")) return scratch();
    if (tokens_.at("sync") && (at_declaration("sync") || tokens_.peek(1).kind == Kind::Newline))
      return sync();
    if (const auto advice = advice_for(Missing::Statement, tokens_.peek().text); advice && !at_target())
      ir::kernel_error(tokens_.span(), *advice);
    return assignment();
  }

  syntax::Loop loop() {
    syntax::Loop node = {tokens_.take_name("a variable")};
    tokens_.expect("in");
    node.domain = read_domain(tokens_);
    node.kind = read_annotation(tokens_);
    node.body = block();
    return node;
  }

  syntax::Branch branch() {
    syntax::Branch node = {read_expression(tokens_)};
    node.then_body = block();
    if (!tokens_.accept_after_newlines("else")) return node;
    if (tokens_.at("if")) {
      descend();
      node.else_body.push_back(statement());
      --depth_;
    } else {
      node.else_body = block();
    }
    return node;
  }

  Node definition() {
    const bool constant = tokens_.take().text == "const";
    syntax::Name name = tokens_.take_name("a name");
    if (constant || !tokens_.accept("[")) {
      tokens_.expect("=");
      const syntax::Expr value = read_expression(tokens_);
      const auto* call = value.as<syntax::Call>();
      if (!constant && call != nullptr && call->name == "fetch_add" && call->arguments.size() == 2)
        return syntax::Fetch{std::move(name), call->arguments[0], call->arguments[1]};
      return syntax::Binding{std::move(name), value, constant};
    }
    syntax::Function node = {std::move(name)};
    tokens_.read_list("]", [&] { node.parameters.push_back(tokens_.take_name("a variable")); });
    tokens_.expect("=");
    node.value = read_expression(tokens_);
    return node;
  }

  syntax::Scratch scratch() {
    syntax::Scratch node = {.space = tokens_.take().text == "local" ? ir::Space::Local : ir::Space::Shared};
    node.name = tokens_.take_name("a name");
    tokens_.expect(":");
    node.type = read_element_type(tokens_, kernel_);
    if (tokens_.accept("[")) node.shape = read_extents(tokens_);
    if (tokens_.accept("=")) node.first_value = read_expression(tokens_);
    return node;
  }

  syntax::Temporary temporary() {
    tokens_.take();
    syntax::Temporary node = {read_declaration(tokens_, kernel_, "a name")};
    if (tokens_.at("="))
      ir::kernel_error(tokens_.span(), "a 'temp' starts as zeros; assign to it on the next line");
    return node;
  }

  syntax::Sync sync() {
    tokens_.take();
    if (tokens_.accept("warp")) return {ir::kWarpWidth};
    if (!tokens_.accept("block")) tokens_.expected("'block' or 'warp'", {"block", "warp"});
    return {ir::kBlockWidth};
  }

  syntax::Assignment assignment() {
    const bool two_words =
        tokens_.peek(1).kind == Kind::Word && !tokens_.at("max", 1) && !tokens_.at("min", 1);
    if (tokens_.peek().kind != Kind::Word || syntax::is_reserved(tokens_.peek().text) || two_words) {
      tokens_.expected("a statement",
                       {"let", "const", "local", "shared", "temp", "for", "while", "if", "sync", "schedule"});
    }
    syntax::Assignment node = {read_expression(tokens_)};
    node.subtracts = tokens_.accept("-=");
    if (node.subtracts || tokens_.accept("+=")) {
      node.op = ir::StoreOp::Add;
    } else if (tokens_.accept("*=")) {
      node.op = ir::StoreOp::Mul;
    } else {
      if (tokens_.at("max") || tokens_.at("min")) {
        node.op = tokens_.take().text == "max" ? ir::StoreOp::Max : ir::StoreOp::Min;
      }
      if (!tokens_.accept("=")) tokens_.expected("'=', '+=', '-=', '*=', 'max=' or 'min='");
    }
    node.value = read_expression(tokens_);
    if (!tokens_.accept("if")) return node;
    node.filter = read_expression(tokens_);
    if (tokens_.at("else"))
      ir::kernel_error(tokens_.span(), "a filter has no 'else'; for a value, write select(c, a, b)");
    return node;
  }

  Tokens& tokens_;
  syntax::Kernel& kernel_;
  int depth_ = 0;
};

}  // namespace

void end_statement(Tokens& tokens) {
  const Kind next = tokens.peek().kind;
  if (tokens.at("if"))
    ir::kernel_error(tokens.span(), "'if' cannot follow here; for a value, write select(c, a, b)");
  if (const auto advice = advice_for(Missing::Statement, tokens.peek().text))
    ir::kernel_error(tokens.span(), *advice);
  if (tokens.at("["))
    ir::kernel_error(tokens.span(),
                     "'[' cannot follow here; indices share one pair of brackets, as in x[i, j]");
  if (next != Kind::Newline && next != Kind::End && !tokens.at("}"))
    tokens.expected("the end of the statement");
  tokens.skip_newlines();
}

bool at_keyword(const Tokens& tokens, std::string_view word) {
  return tokens.at(word) && tokens.peek(1).kind == Kind::Word;
}

void open_block(Tokens& tokens) {
  if (!tokens.accept_after_newlines("{")) tokens.expected("'{'");
  tokens.skip_newlines();
}

void read_body(Tokens& tokens, syntax::Kernel& kernel) { kernel.body = BodyParser(tokens, kernel).block(); }

}  // namespace sparloom::lang
