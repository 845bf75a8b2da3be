#include "input_files.h"

#include <fmt/ranges.h>

#include "read_options.h"
#include "terminal.h"

namespace sparloom::cli {
namespace {

using Kind = Parameter::Kind;

// Text and Matrix Market hold a vector as one column or row, and a number as one cell.
Array with_rank(const Array& array, int rank, std::string_view path, bool is_text) {
  if (path.ends_with(".npy") || path.ends_with(".npz")) return array;
  const Extents& shape = array.shape();
  DenseView view = {.data = array.data(), .type = array.type()};
  if (rank == 1 && shape.size() == 2 && std::ranges::count(shape, 1) > 0) {
    view.shape = {array.size()};
  } else if (rank == 2 && shape.size() == 1 && is_text) {
    view.shape = {array.size(), 1};
  } else if (rank != 0 || array.size() != 1) {
    return array;
  }
  return {view, std::make_shared<Array>(array)};
}

// Calls `work`, and spells the options in its errors as --read does.
template <class Work>
void respelling_options(const std::string& name, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    throw Error(error.kind(), with_options_as_typed(error.what(), name));
  }
}

}  // namespace

Value scalar_of(const Parameter& parameter, const Array& array) {
  if (array.size() != 1) {
    throw Error(Error::Kind::argument, fmt::format("error: '{}' is a scalar, but its file holds {} values",
                                                   parameter.name, array.size()));
  }
  if (is_float(parameter.type)) return convert(array, f64).elements<double>()[0];
  return convert(array, i64).elements<int64_t>()[0];
}

InputFiles::InputFiles(Kernel kernel, const Request& request, const std::vector<std::string>& names,
                       Sizes sizes)
    : kernel_(std::move(kernel)), request_(request), sizes_(std::move(sizes)) {
  for (const std::string& name : names) respelling_options(name, [&] { read_file(parameter(name)); });
  kernel_ = kernel_.instance(stored_types_);
  for (const std::string& name : names) {
    if (!waiting_.contains(name)) set_type(parameter(name));
  }
  for (const bool with_shape : {true, false}) {
    for (const std::string& name : names) {
      if (waiting_.contains(name) && waiting_.at(name).states_shape() == with_shape)
        respelling_options(name, [&] { finish_sparse(parameter(name)); });
    }
  }
}

const Parameter& InputFiles::parameter(const std::string& name) const {
  return *std::ranges::find(kernel_.parameters(), name, &Parameter::name);
}

void InputFiles::read_file(const Parameter& declared) {
  const auto& [name, path] = input(declared.name);
  Progress progress("reading " + path);
  std::optional<Type> stored_type;
  const bool is_generic = !declared.type_parameter.empty() && declared.kind != Kind::scalar;
  ReadOptions options = reading_of(request_, name).options;
  if (!is_generic) options.type = declared.type;
  options.format = declared.format;
  options.block = declared.block;
  options.pattern = declared.kind == Kind::pattern;
  options.progress = [&](int64_t done, int64_t total) { progress.update(done, total); };
  options.stored_type = &stored_type;
  options.on_warning = [name = name](const std::string& text) { report(with_options_as_typed(text, name)); };
  if (is_sparse(declared)) {
    waiting_.emplace(name, tools::SparseFile(path, options, declared.axes));
  } else {
    const Array array = read_array(path, options);
    values_[name] =
        with_rank(array, declared.rank - static_cast<int>(declared.block.size()), path, !stored_type);
  }
  // NumPy's files fix a generic kernel's types.
  if (is_generic && stored_type) stored_types_.emplace_back(name, DenseView{.type = *stored_type});
}

void InputFiles::set_type(const Parameter& declared) {
  Array& array = values_of(values_.at(declared.name));
  try {
    if (array.type() != declared.type) array = convert(array, declared.type);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", input(declared.name).value, error.what()));
  }
  if (declared.kind == Kind::scalar) values_[declared.name] = scalar_of(declared, array);
}

// The most that any waiting file needs where this extent is declared.
int64_t InputFiles::largest_need(const std::vector<std::string>& extent) const {
  int64_t largest = 0;
  for (const auto& [name, file] : waiting_) {
    const auto declared = tools::declared_extents(kernel_, name);
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (declared[axis] == extent) largest = std::max(largest, file.shape()[axis]);
    }
  }
  return largest;
}

// For a file that states no shape. An extent is what --size and the other inputs fix, or else what the
// largest ids need.
Extents InputFiles::settled_shape(const std::string& name) const {
  const auto declared = tools::declared_extents(kernel_, name);
  Sizes sizes = sizes_;
  // Values that are like a waiting matrix of blocks do not have their rank yet.
  Values ready = values_;
  std::erase_if(ready, [&](const auto& value) {
    const Parameter& other = parameter(value.first);
    return !other.block.empty() && waiting_.contains(other.like);
  });
  const auto known = [&] { return tools::known_extents(kernel_, name, arguments_of(sizes, ready)); };
  // A plain size goes first, since other extents may be computed from it.
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    const std::string& first = declared[axis].front();
    if (declared[axis].size() == 1 && known()[axis] < 0 && tools::shape_uses(kernel_, name, first))
      sizes[first] = largest_need(declared[axis]);
  }
  Extents shape;
  for (const int64_t extent : known())
    shape.push_back(extent >= 0 ? extent : largest_need(declared[shape.size()]));
  return shape;
}

void InputFiles::finish_sparse(const Parameter& declared) {
  const auto& [name, path] = input(declared.name);
  tools::SparseFile file = waiting_.at(name);
  const Extents own_shape = file.shape();
  const Extents shape = file.states_shape() ? own_shape : settled_shape(name);
  waiting_.erase(name);
  std::string followers;
  for (const Parameter& like : kernel_.parameters()) {
    if (like.kind != Kind::like || like.like != name || !values_.contains(like.name)) continue;
    Array& array = values_of(values_.at(like.name));
    array = file.in_stored_order(like, array);
    followers += fmt::format(", and so were their values in '{}'", like.name);
  }
  try {
    values_[name] = declared.axes == 2 ? Value(file.matrix(shape)) : file.tensor(shape);
  } catch (const Error& error) {
    if (shape == own_shape) throw;
    throw Error(error.kind(), fmt::format("{}\nnote: --size and the other inputs make '{}' {}", error.what(),
                                          name, fmt::join(shape, " x ")));
  }
  set_type(declared);
  if (file.merged() > 0 && !reading_of(request_, name).names_repeats) {
    report(fmt::format(
        "{0}: warning: {1} repeated {2} merged{3}\nnote: --read {4}:repeats=keep keeps repeats apart, "
        "and --read {4}:repeats=sum adds them up with no warning",
        path == "-" ? "<stdin>" : path, file.merged(), file.merged() == 1 ? "entry was" : "entries were",
        followers, name));
  }
  if (file.rearranged()) warn_of_sorted_outputs(name);
}

// Values that are saved with no pattern are in the sorted order. A later command would match them to the
// matrix's file in that file's own order.
void InputFiles::warn_of_sorted_outputs(const std::string& matrix) const {
  for (const auto& [name, path] : request_.outputs) {
    const Parameter& output = parameter(name);
    if (output.kind != Kind::like || output.like != matrix || is_saved_with_pattern(output, path)) continue;
    report(fmt::format("{}: warning: '{}' is saved in the sorted order of '{}', which is not the order of {}",
                       path, name, matrix, input(matrix).value));
  }
}

}  // namespace sparloom::cli
