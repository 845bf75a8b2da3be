#include "inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "input_files.h"
#include "random.h"
#include "read_options.h"
#include "sparloom/io.h"
#include "sparloom/tools.h"

namespace sparloom::cli {
namespace {

using Kind = Parameter::Kind;

// For the sizes of a standalone program that nothing fixes.
constexpr int64_t kSampleSize = 32;

template <class T>
std::optional<T> parse_whole_word(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  T value = 0;
  const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc() && stop == word.data() + word.size() ? std::optional(value) : std::nullopt;
}

bool is_number(const std::string& word) {
  return word == "true" || word == "false" || parse_whole_word<double>(word);
}

// As an array of rank 0.
Array parse_number(const Parameter& parameter, const std::string& word) {
  std::optional<int64_t> whole = is_float(parameter.type) ? std::nullopt : parse_whole_word<int64_t>(word);
  if (word == "true" || word == "false") whole = word == "true" ? 1 : 0;
  const double real = parse_whole_word<double>(word).value_or(0);
  try {
    return whole ? convert(view(&*whole, {}), parameter.type) : convert(view(&real, {}), parameter.type);
  } catch (const Error&) {
    throw Error(Error::Kind::argument, fmt::format("error: '{}' is {}, which cannot hold {}", parameter.name,
                                                   name_of(parameter.type), word));
  }
}

bool is_random(const std::string& word) { return word == "random" || word.starts_with("random:"); }

std::optional<int64_t> random_count(const Binding& input) {
  const size_t colon = input.value.find(':');
  if (colon == std::string::npos) return std::nullopt;
  const std::optional<int64_t> count = parse_whole_word<int64_t>(input.value.substr(colon + 1));
  if (!count || *count < 1) throw UsageError(fmt::format("'{}' needs a positive whole number", input.value));
  return count;
}

// Patterns and ragged extents fix other tensors' shapes, so they are made first.
int making_order(const Parameter& parameter) {
  if (is_sparse(parameter)) return 0;
  return parameter.kind == Kind::like || parameter.kind == Kind::ragged ? 2 : 1;
}

Sizes given_sizes(const Request& request) {
  Sizes sizes;
  for (const auto& [name, word] : request.sizes) {
    const int64_t size = parse_whole_word<int64_t>(word).value_or(-1);
    if (size < 0)
      throw UsageError(fmt::format("the size {} must be a whole number from 0, not '{}'", name, word));
    sizes[name] = size;
  }
  return sizes;
}

bool is_file(const std::string& word) { return !is_number(word) && !is_random(word); }

void check_readings(const Request& request) {
  for (const auto& [name, option] : request.readings) {
    const Binding* input = find(request.inputs, name);
    if (input == nullptr || !is_file(input->value))
      throw UsageError(fmt::format("--read {0}:{1} needs an input {0}=FILE", name, option));
    reading_of(request, name);
  }
}

void take_numbers(const Request& request, Inputs& inputs) {
  for (const Parameter& parameter : inputs.kernel.parameters()) {
    const Binding* input = find(request.inputs, parameter.name);
    if (input == nullptr || !is_number(input->value)) continue;
    if (parameter.rank > 0 || is_sparse(parameter)) {
      throw UsageError(fmt::format("'{}' is a tensor, so it takes a file or 'random', not {}", parameter.name,
                                   input->value));
    }
    const Array number = parse_number(parameter, input->value);
    inputs.values[parameter.name] = parameter.kind == Kind::scalar ? scalar_of(parameter, number) : number;
  }
}

void make_random_inputs(const Program& program, const Request& request, Inputs& inputs) {
  const auto known = [&] { return arguments_of(inputs.sizes, inputs.values); };
  std::multimap<int, std::pair<const Parameter*, std::optional<int64_t>>> to_make;
  for (const Parameter& parameter : inputs.kernel.parameters()) {
    const Binding* input = find(request.inputs, parameter.name);
    if (input != nullptr ? is_random(input->value) : request.standalone && !tools::can_be_left_out(parameter))
      to_make.insert(
          {making_order(parameter), {&parameter, input != nullptr ? random_count(*input) : std::nullopt}});
  }
  if (request.standalone) {
    while (const auto name = tools::first_open_size(inputs.kernel, known()))
      inputs.sizes[*name] = kSampleSize;
  }
  for (const auto& [order, wish] : to_make) {
    const Parameter& parameter = *wish.first;
    Value value = random_value(program, inputs.kernel, parameter, wish.second, known());
    inputs.values[parameter.name] =
        parameter.kind == Kind::scalar ? scalar_of(parameter, std::get<Array>(value)) : std::move(value);
  }
}

}  // namespace

Inputs load_inputs(const Program& program, const Kernel& kernel, const Request& request) {
  check_readings(request);
  std::vector<std::string> from_files;
  for (const Parameter& parameter : kernel.parameters()) {
    const Binding* input = find(request.inputs, parameter.name);
    if (input != nullptr && is_file(input->value)) from_files.push_back(parameter.name);
  }
  // Files go first, since they fix the types of a generic kernel.
  Inputs inputs = InputFiles(kernel, request, from_files, given_sizes(request)).result();
  take_numbers(request, inputs);
  make_random_inputs(program, request, inputs);
  return inputs;
}

}  // namespace sparloom::cli
