#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/lang/advice.h"
#include "frontend/lang/parser.h"

namespace sparloom::lang {
namespace {

using syntax::Parameter;

std::optional<ir::SparseFormat> accept_format(Tokens& tokens) {
  for (const ir::FormatTraits& format : ir::kFormats) {
    if (tokens.accept(format.word)) return format.key;
  }
  return std::nullopt;
}

void read_block_shape(Tokens& tokens, ir::Sparse& sparse) {
  for (int64_t& extent : sparse.block) {
    if (!tokens.accept(",") || tokens.peek().kind != Token::Kind::Integer)
      tokens.expected("the rows and columns of a block, as in bsr<f32, 3, 3>");
    extent = tokens.take_integer(/*negated=*/false);
  }
}

void read_sparse_type(Tokens& tokens, ir::SparseFormat format, const syntax::Kernel& kernel,
                      Parameter& parameter) {
  parameter.kind = Parameter::Kind::Sparse;
  parameter.sparse = {format, tokens.accept("<")};
  if (parameter.sparse.has_values) {
    parameter.type = read_element_type(tokens, kernel);
    if (format == ir::SparseFormat::Bsr) read_block_shape(tokens, parameter.sparse);
    tokens.expect(">");
  } else if (format == ir::SparseFormat::Bsr) {
    tokens.expected("the element type and the shape of a block, as in bsr<f32, 3, 3>");
  }
  tokens.expect("[");
  parameter.shape = read_extents(tokens);
}

void read_plain_type(Tokens& tokens, const syntax::Kernel& kernel, Parameter& parameter) {
  parameter.type = read_element_type(tokens, kernel);
  parameter.kind = tokens.at("[") ? Parameter::Kind::Dense : Parameter::Kind::Scalar;
  if (tokens.accept("[")) {
    if (tokens.at(":", 1)) {
      parameter.kind = Parameter::Kind::Ragged;
      parameter.related = tokens.take_name("a variable for the groups");
      tokens.take();
    }
    parameter.shape = read_extents(tokens);
  }
  if (parameter.kind != Parameter::Kind::Ragged && tokens.accept("like")) {
    parameter.kind = Parameter::Kind::Like;
    parameter.related = tokens.take_name("a sparse matrix");
  }
}

Parameter read_parameter(Tokens& tokens, const syntax::Kernel& kernel, ir::Role role) {
  if (at_keyword(tokens, "inout")) {
    if (role == ir::Role::Output)
      ir::kernel_error(tokens.span(), "an 'inout' parameter stands before the '->'");
    tokens.take();
    role = ir::Role::InOut;
  }
  Parameter parameter = read_declaration(tokens, kernel, "a parameter's name");
  parameter.role = role;
  return parameter;
}

void read_parameters(Tokens& tokens, syntax::Kernel& kernel, ir::Role role) {
  if (!tokens.accept_after_newlines("(")) tokens.expected("'('");
  tokens.read_list(")", [&] { kernel.parameters.push_back(read_parameter(tokens, kernel, role)); });
}

}  // namespace

syntax::ElementType read_element_type(Tokens& tokens, const syntax::Kernel& kernel) {
  const std::string_view word = tokens.peek().text;
  if (const std::optional<ir::Type> type = ir::type_named(word)) {
    tokens.take();
    return {*type};
  }
  if (std::ranges::count(kernel.type_parameters, word, &syntax::Name::text) > 0)
    return {.parameter = tokens.take_name("a type")};
  if (const auto advice = advice_for(Missing::Type, word)) ir::kernel_error(tokens.span(), *advice);
  if (word.size() == 1 && word >= "A" && word <= "Z") {
    ir::kernel_error(tokens.span(), fmt::format("'{0}' is not a type; to take it from the arguments, write "
                                                "'kernel {1}<{0}>('",
                                                word, kernel.name.text));
  }
  std::vector<std::string> choices = {"f32", "f64", "f16", "bf16", "i32", "i64",
                                      "i16", "i8",  "u32", "u16",  "u8",  "bool"};
  const std::string what = fmt::format("an element type ({})", fmt::join(choices, ", "));
  for (const ir::FormatTraits& format : ir::kFormats) choices.emplace_back(format.word);
  for (const syntax::Name& name : kernel.type_parameters) choices.push_back(name.text);
  tokens.expected(what, choices);
}

std::vector<syntax::Expr> read_extents(Tokens& tokens) {
  std::vector<syntax::Expr> shape;
  tokens.read_list("]", [&] { shape.push_back(read_expression(tokens)); });
  return shape;
}

Parameter read_declaration(Tokens& tokens, const syntax::Kernel& kernel, std::string_view what) {
  Parameter parameter = {tokens.take_name(what)};
  tokens.expect(":");
  if (const auto format = accept_format(tokens)) {
    read_sparse_type(tokens, *format, kernel, parameter);
  } else {
    read_plain_type(tokens, kernel, parameter);
  }
  return parameter;
}

syntax::Kernel read_signature(Tokens& tokens) {
  tokens.expect("kernel");
  syntax::Kernel kernel = {tokens.take_name("the kernel's name")};
  if (tokens.accept("<"))
    tokens.read_list(">", [&] { syntax::add_type_parameter(kernel, tokens.take_name("a name for a type")); });
  read_parameters(tokens, kernel, ir::Role::Input);
  if (tokens.accept_after_newlines("->")) read_parameters(tokens, kernel, ir::Role::Output);
  return kernel;
}

}  // namespace sparloom::lang
