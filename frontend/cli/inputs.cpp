#include "inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "random.h"
#include "sparloom/io.h"
#include "sparloom/tools.h"
#include "terminal.h"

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

// A rank-0 array, if the word is a number.
std::optional<Array> parse_number(const Parameter& parameter, const std::string& word) {
  if (!is_number(word)) return std::nullopt;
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

Value scalar_of(const Parameter& parameter, const Array& array) {
  if (array.size() != 1) {
    throw Error(Error::Kind::argument, fmt::format("error: '{}' is a scalar, but its file holds {} values",
                                                   parameter.name, array.size()));
  }
  if (is_float(parameter.type)) return convert(array, f64).elements<double>()[0];
  return convert(array, i64).elements<int64_t>()[0];
}

// Matrix Market holds a vector as one column or row, and a number as one cell.
Array with_rank(const Array& array, int rank, std::string_view path) {
  const bool states_its_rank = path.ends_with(".npy") || path.ends_with(".npz");
  if (states_its_rank || array.shape().size() != 2 || std::ranges::count(array.shape(), 1) < 2 - rank ||
      rank > 1) {
    return array;
  }
  const DenseView flat = {
      .data = array.data(), .type = array.type(), .shape = rank == 0 ? Extents() : Extents{array.size()}};
  return {flat, std::make_shared<Array>(array)};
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
  if (is_matrix(parameter)) return 0;
  return parameter.kind == Kind::like || parameter.kind == Kind::ragged ? 2 : 1;
}

class Loader {
 public:
  Loader(const Program& program, Kernel kernel, const Request& request);

  Inputs result() && { return {std::move(kernel_), std::move(sizes_), std::move(values_)}; }

 private:
  void choose_types(const Request& request);
  void read(const Parameter& parameter, const std::string& word);
  // Gives the type that the file has, unless it is text.
  std::optional<Type> read_file(const Parameter& parameter, const std::string& path,
                                std::optional<Type> type);
  void refuse_rearranged_patterns(const Request& request) const;

  std::vector<Argument> arguments() const { return arguments_of(sizes_, values_); }
  const Value& value(const std::string& name) const { return values_.at(name); }

  Kernel kernel_;
  Sizes sizes_;
  Values values_;
  std::vector<std::string> rearranged_;
};

Loader::Loader(const Program& program, Kernel kernel, const Request& request) : kernel_(std::move(kernel)) {
  for (const auto& [name, word] : request.sizes) {
    const int64_t size = parse_whole_word<int64_t>(word).value_or(-1);
    if (size < 0)
      throw UsageError(fmt::format("the size {} must be a whole number from 0, not '{}'", name, word));
    sizes_[name] = size;
  }
  choose_types(request);
  std::multimap<int, std::pair<const Parameter*, std::optional<int64_t>>> to_make;
  for (const Parameter& parameter : kernel_.parameters()) {
    const Binding* input = find(request.inputs, parameter.name);
    if (input == nullptr) {
      if (request.standalone && !tools::can_be_left_out(parameter)) {
        to_make.insert({making_order(parameter), {&parameter, std::nullopt}});
      }
    } else if (is_random(input->value)) {
      to_make.insert({making_order(parameter), {&parameter, random_count(*input)}});
    } else if (!values_.contains(parameter.name)) {
      read(parameter, input->value);
    }
  }
  refuse_rearranged_patterns(request);
  if (request.standalone) {
    while (const auto name = tools::first_open_size(kernel_, arguments())) sizes_[*name] = kSampleSize;
  }
  for (const auto& [order, wish] : to_make) {
    const Parameter& parameter = *wish.first;
    Value value = random_value(program, kernel_, parameter, wish.second, arguments());
    values_[parameter.name] =
        parameter.kind == Kind::scalar ? scalar_of(parameter, std::get<Array>(value)) : std::move(value);
  }
}

// NumPy's files fix a generic kernel's types. A file is read only once, since it may be a pipe.
void Loader::choose_types(const Request& request) {
  std::vector<Argument> typed;
  for (const Parameter& parameter : kernel_.parameters()) {
    const Binding* input = find(request.inputs, parameter.name);
    if (input == nullptr || parameter.type_parameter.empty() || parameter.kind == Kind::scalar ||
        is_random(input->value) || is_number(input->value))
      continue;
    const std::optional<Type> stored = read_file(parameter, input->value, std::nullopt);
    if (stored) typed.emplace_back(input->name, DenseView{.type = *stored});
  }
  kernel_ = kernel_.instance(typed);
  for (const Parameter& parameter : kernel_.parameters()) {
    if (!values_.contains(parameter.name)) continue;
    Value& read = values_[parameter.name];
    Array& array = is_matrix(parameter) ? std::get<SparseMatrix>(read).values : std::get<Array>(read);
    try {
      if (array.type() != parameter.type) array = convert(array, parameter.type);
    } catch (const Error& error) {
      throw Error(error.kind(),
                  fmt::format("{}: {}", find(request.inputs, parameter.name)->value, error.what()));
    }
  }
}

std::optional<Type> Loader::read_file(const Parameter& parameter, const std::string& path,
                                      std::optional<Type> type) {
  Progress progress("reading " + path);
  std::optional<Type> stored_type;
  const ReadOptions options = {.type = type,
                               .format = parameter.format,
                               .pattern = parameter.kind == Kind::pattern,
                               .progress = [&](int64_t done, int64_t total) { progress.update(done, total); },
                               .stored_type = &stored_type};
  bool rearranged = false;
  values_[parameter.name] = is_matrix(parameter) ? Value(read_matrix(path, options, &rearranged))
                                                 : with_rank(read_array(path, options), parameter.rank, path);
  if (rearranged) rearranged_.push_back(parameter.name);
  return stored_type;
}

void Loader::read(const Parameter& parameter, const std::string& word) {
  const std::optional<Array> number = parse_number(parameter, word);
  if (number && (parameter.rank > 0 || is_matrix(parameter))) {
    throw UsageError(
        fmt::format("'{}' is a tensor, so it takes a file or 'random', not {}", parameter.name, word));
  }
  if (number) {
    values_[parameter.name] = *number;
  } else {
    read_file(parameter, word, parameter.type);
  }
  if (parameter.kind == Kind::scalar)
    values_[parameter.name] = scalar_of(parameter, std::get<Array>(value(parameter.name)));
}

void Loader::refuse_rearranged_patterns(const Request& request) const {
  for (const Parameter& parameter : kernel_.parameters()) {
    if (parameter.kind != Kind::like || !values_.contains(parameter.name)) continue;
    if (std::ranges::count(rearranged_, parameter.like) == 0) continue;
    const bool by_columns = std::get<SparseMatrix>(value(parameter.like)).format == Format::csc;
    throw Error(
        Error::Kind::data,
        fmt::format(
            "{}: error: the entries of '{}' had to be sorted or added up, so the values of '{}' "
            "cannot be matched to them\nnote: save it as a general matrix, sorted by {}, with no repeats",
            find(request.inputs, parameter.like)->value, parameter.like, parameter.name,
            by_columns ? "column and row" : "row and column"));
  }
}

}  // namespace

Inputs load_inputs(const Program& program, const Kernel& kernel, const Request& request) {
  return Loader(program, kernel, request).result();
}

}  // namespace sparloom::cli
