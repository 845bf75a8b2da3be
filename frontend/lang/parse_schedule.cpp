#include <fmt/format.h>

#include "frontend/lang/limits.h"
#include "frontend/lang/parser.h"

namespace sparloom::lang {
namespace {

using Kind = Token::Kind;

ir::Rewrite::Argument read_rewrite_argument(Tokens& tokens) {
  const bool negated = tokens.peek(1).kind == Kind::Integer && tokens.accept("-");
  if (tokens.peek().kind == Kind::Integer) return tokens.take_integer(negated);
  return read_dotted_word(tokens, "a name or an integer");
}

ir::Schedule read_rewrites(Tokens& tokens) {
  ir::Schedule schedule;
  tokens.skip_newlines();
  while (tokens.peek().kind != Kind::End && !tokens.at("}")) {
    ir::Rewrite rewrite = {.span = tokens.span()};
    rewrite.name = read_dotted_word(tokens, "a rewrite, such as split(i, 32, outer, inner)");
    tokens.expect("(");
    tokens.read_list(")", [&] { rewrite.arguments.push_back(read_rewrite_argument(tokens)); });
    schedule.push_back(std::move(rewrite));
    end_statement(tokens);
  }
  return schedule;
}

}  // namespace

std::string read_dotted_word(Tokens& tokens, std::string_view what) {
  if (tokens.peek().kind != Kind::Word) tokens.expected(what);
  std::string word(tokens.take().text);
  while (tokens.accept(".")) {
    if (tokens.peek().kind != Kind::Word && tokens.peek().kind != Kind::Integer)
      tokens.expected("a word after '.'");
    word.append(".").append(tokens.take().text);
    if (word.size() > 2 * kMaxNameLength) ir::kernel_error(tokens.span(), "this dotted name is too long");
  }
  return word;
}

void read_schedule_block(Tokens& tokens, syntax::Kernel& kernel) {
  tokens.expect("schedule");
  if (!tokens.at("cuda") && !tokens.at("cpu")) tokens.expected("'cuda' or 'cpu'", {"cuda", "cpu"});
  std::optional<ir::Schedule>& schedule = tokens.at("cuda") ? kernel.cuda_schedule : kernel.cpu_schedule;
  if (schedule)
    ir::kernel_error(tokens.span(), fmt::format("there is already a schedule for {}", tokens.peek().text));
  tokens.take();
  open_block(tokens);
  schedule = read_rewrites(tokens);
  tokens.expect("}");
}

ir::Schedule read_schedule(Tokens tokens) {
  tokens.skip_newlines();
  if (!at_keyword(tokens, "schedule")) return read_rewrites(tokens);
  syntax::Kernel holder;
  read_schedule_block(tokens, holder);
  tokens.skip_newlines();
  if (tokens.peek().kind != Kind::End) tokens.expected("the end of the text");
  return holder.cuda_schedule.value_or(holder.cpu_schedule.value_or(ir::Schedule()));
}

}  // namespace sparloom::lang
