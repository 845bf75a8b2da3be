#pragma once

#include "frontend/lang/tokens.h"

namespace sparloom::lang {

// Each reads all of the tokens. With no `name`, there must be just one kernel.
syntax::Kernel read_kernel(Tokens tokens, std::string_view name = {});
ir::Schedule read_schedule(Tokens tokens);

// The rest read from the next token on. `kernel` is the one that is being read.
syntax::Expr read_expression(Tokens& tokens);
syntax::Domain read_domain(Tokens& tokens);

syntax::Kernel read_signature(Tokens& tokens);
// `name: type`
syntax::Parameter read_declaration(Tokens& tokens, const syntax::Kernel& kernel, std::string_view what);
syntax::ElementType read_element_type(Tokens& tokens, const syntax::Kernel& kernel);
// What follows '['.
std::vector<syntax::Expr> read_extents(Tokens& tokens);

void read_body(Tokens& tokens, syntax::Kernel& kernel);
void open_block(Tokens& tokens);
void end_statement(Tokens& tokens);
// Whether `word` opens a statement here, and is not a tensor of that name being written.
bool at_keyword(const Tokens& tokens, std::string_view word);

void read_schedule_block(Tokens& tokens, syntax::Kernel& kernel);
std::string read_dotted_word(Tokens& tokens, std::string_view what);

}  // namespace sparloom::lang
