#include "tests/frontend/property/source.h"

#include <fmt/format.h>

namespace sparloom::property_testing {
namespace {

// Has some of the body's casts and declarations name the type parameter.
void respell(std::string& body, const std::string& type, const std::string& parameter, Dice& dice) {
  for (size_t at = body.find(type); at != std::string::npos; at = body.find(type, at + 1)) {
    // A variable may be called i8 too.
    const bool is_type = body[at + type.size()] == '(' || body.compare(at - 2, 2, ": ") == 0;
    if (is_type && body[at - 1] != 'b' && dice.chance(70)) body.replace(at, type.size(), parameter);
  }
}

}  // namespace

std::string source_of(World& world, const std::string& definitions, std::string body) {
  Dice& dice = world.dice;
  const bool is_generic = dice.chance(20);
  std::map<Type, std::string> type_parameters;
  std::string names;
  std::string inputs;
  std::string outputs;
  for (const Tensor& tensor : world.tensors) {
    if (!tensor.is_parameter()) continue;
    const bool gives_type = tensor.kind != Tensor::Kind::Scalar && tensor.kind != Tensor::Kind::Pattern;
    const bool is_first = is_generic && gives_type && type_parameters.size() < 3 &&
                          !type_parameters.contains(tensor.type) && dice.chance(60);
    if (is_first) {
      const std::string name = fmt::format("T{}", type_parameters.size());
      type_parameters[tensor.type] = name;
      names += (names.empty() ? "" : ", ") + name;
      respell(body, name_of(tensor.type), name, dice);
    }
    const bool is_open = is_first || (type_parameters.contains(tensor.type) && dice.chance(80));
    std::string& list = tensor.role == Tensor::Role::Output ? outputs : inputs;
    list += (list.empty() ? "" : ", ") + tensor.declaration(is_open ? type_parameters.at(tensor.type) : "");
  }
  return fmt::format("{}kernel random{}({}) -> ({}) {{\n{}}}\n", definitions,
                     names.empty() ? "" : "<" + names + ">", inputs, outputs, body);
}

}  // namespace sparloom::property_testing
