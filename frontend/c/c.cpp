// The C interface, on top of the public C++ one.
#include "sparloom/c.h"

#include <algorithm>
#include <cstring>
#include <memory_resource>

#include "sparloom/program.h"

// NOLINTBEGIN(readability-identifier-naming)
struct sparloom_kernel {
  sparloom::Kernel kernel;
};
struct sparloom_plan {
  sparloom::Plan plan;
};
struct sparloom_matrix {
  sparloom::SparseMatrix matrix;
};
// NOLINTEND(readability-identifier-naming)

namespace sparloom {
namespace {

static_assert(static_cast<Type>(SPARLOOM_F64) == f64 && static_cast<Type>(SPARLOOM_U32) == u32 &&
              static_cast<Format>(SPARLOOM_BSR) == Format::bsr &&
              static_cast<Barriers>(SPARLOOM_BARRIERS_MANUAL) == Barriers::manual &&
              static_cast<int>(Error::Kind::internal) + 1 == SPARLOOM_ERROR_INTERNAL);

// A program that was compiled before the later kinds steps through arguments of the same size.
static_assert(sizeof(sparloom_argument::value) == sizeof(sparloom_sparse));

struct LastError {
  std::string copy;
  const char* text = "";
};

LastError& last_error() {
  thread_local LastError error;
  return error;
}

sparloom_status fail(sparloom_status status, const char* report) noexcept {
  LastError& error = last_error();
  try {
    error.text = error.copy.assign(report).c_str();
  } catch (const std::bad_alloc&) {
    error.text = "error: out of memory on the host";
  }
  return status;
}

template <class Body>
sparloom_status status_of(const Body& body) noexcept {
  try {
    body();
    return SPARLOOM_OK;
  } catch (const Error& error) {
    return fail(static_cast<sparloom_status>(static_cast<int>(error.kind()) + 1), error.what());
  } catch (const std::bad_alloc&) {
    return fail(SPARLOOM_ERROR_OUT_OF_MEMORY, "error: out of memory on the host");
  } catch (const std::exception& error) {
    return fail(SPARLOOM_ERROR_INTERNAL, error.what());
  } catch (...) {
    return fail(SPARLOOM_ERROR_INTERNAL, "internal error: an unknown exception");
  }
}

[[noreturn]] void refuse(const std::string& message) {
  throw Error(Error::Kind::argument, "error: " + message);
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(std::string(name) + " is null");
  return pointer;
}

// Clears the result first, so that a failure leaves it null.
template <class T, class Make>
sparloom_status produce(T** result, const Make& make) noexcept {
  return status_of([&] {
    *given(result, "the place for the result") = nullptr;
    *result = make();
  });
}

char* copy_of(const std::string& text) {
  char* copy = new char[text.size() + 1];
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return copy;
}

template <class Enum>
Enum enumerator(int32_t value, int32_t last, const char* name, const char* what) {
  if (value < 0 || value > last)
    refuse(std::string(name) + " has the unknown " + what + " " + std::to_string(value));
  return static_cast<Enum>(value);
}

// Options from an older header lack the later fields, and a newer one may set fields that this library lacks.
template <class Options>
Options widened(const Options* options) {
  Options result = {};
  if (options == nullptr) return result;
  if (options->size < sizeof(options->size)) refuse("the options' `size` must be their sizeof");
  std::memcpy(&result, options, std::min(options->size, sizeof(Options)));
  const auto* bytes = reinterpret_cast<const char*>(options);
  for (size_t at = sizeof(Options); at < options->size; ++at) {
    if (bytes[at] != 0) refuse("the options set a field that this version of Sparloom does not have");
  }
  return result;
}

Extents shape_of(const int64_t* shape, int32_t rank, const char* name) {
  const auto axes = enumerator<size_t>(rank, kMaxRank, name, "rank");
  if (axes > 0 && shape == nullptr) refuse(std::string(name) + " has no shape");
  return Extents(std::span(shape, axes));
}

sparloom_dense dense_of(const Array& array) {
  const DenseView& view = array.view();
  return {view.data,
          static_cast<int32_t>(view.type),
          static_cast<int32_t>(view.shape.size()),
          view.shape.begin(),
          nullptr,
          view.device.ordinal + 1,
          0};
}

DenseView view_of(const sparloom_dense& dense, const char* name) {
  const Extents shape = shape_of(dense.shape, dense.rank, name);
  return {dense.data,
          enumerator<Type>(dense.type, SPARLOOM_U32, name, "type"),
          shape,
          Extents(std::span(dense.strides, dense.strides != nullptr ? shape.size() : 0)),
          Device{enumerator<int>(dense.device, INT32_MAX, name, "device") - 1},
          dense.read_only != 0};
}

Argument argument_of(const sparloom_argument& argument) {
  const char* name = given(argument.name, "an argument's name");
  const auto kind = enumerator<int>(argument.kind, SPARLOOM_RESULT, name, "kind");
  if (kind == SPARLOOM_INTEGER) return {name, argument.value.integer};
  if (kind == SPARLOOM_REAL) return {name, argument.value.real};
  if (kind == SPARLOOM_DENSE) return {name, view_of(argument.value.dense, name)};
  if (kind == SPARLOOM_RESULT) return {name, &given(argument.value.result, name)->matrix};
  if (kind == SPARLOOM_COO_TENSOR) {
    const sparloom_coo_tensor& tensor = argument.value.coo_tensor;
    return {name, CooView{shape_of(tensor.shape, tensor.rank, name), view_of(tensor.coordinates, name),
                          view_of(tensor.values, name)}};
  }
  const sparloom_sparse& matrix = argument.value.sparse;
  return {name, SparseView{enumerator<Format>(matrix.format, SPARLOOM_BSR, name, "format"), matrix.rows,
                           matrix.columns, view_of(matrix.offsets, name), view_of(matrix.indices, name),
                           view_of(matrix.values, name)}};
}

// On the stack unless they are very many, because a planned run allocates nothing.
class ArgumentList {
 public:
  ArgumentList(const sparloom_argument* arguments, size_t count) {
    if (count > 0) given(arguments, "the list of arguments");
    list_.reserve(count);
    for (size_t at = 0; at < count; ++at) list_.push_back(argument_of(arguments[at]));
  }

  Arguments all() const { return {list_.data(), list_.size()}; }

 private:
  static constexpr size_t kOnTheStack = 32;

  alignas(Argument) std::array<std::byte, kOnTheStack * sizeof(Argument)> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Argument> list_{&memory_};
};

CompileOptions options_of(const sparloom_compile_options& from) {
  CompileOptions options = {
      enumerator<Barriers>(from.barriers, SPARLOOM_BARRIERS_MANUAL, "an option", "barrier mode"),
      from.unchecked != 0, from.deterministic != 0, from.threads};
  if (from.allocate != nullptr) {
    options.allocator.allocate = [from](size_t bytes, Stream stream) {
      return from.allocate(from.context, bytes, stream);
    };
  }
  if (from.release != nullptr) {
    options.allocator.release = [from](void* memory, Stream stream) {
      from.release(from.context, memory, stream);
    };
  }
  if (from.parallel_for != nullptr) {
    using Task = std::function<void(int)>;
    options.parallel_for = [from](int count, const Task& task) {
      from.parallel_for(
          from.context, count, [](void* closure, int n) { (*static_cast<Task*>(closure))(n); },
          const_cast<Task*>(&task));
    };
  }
  if (from.arch != nullptr) options.arch = from.arch;
  options.tf32 = from.tf32 != 0;
  if (from.on_warning != nullptr) {
    options.on_warning = [from](const std::string& report) { from.on_warning(from.context, report.c_str()); };
  }
  return options;
}

PlanOptions options_of(const sparloom_plan_options& from) {
  PlanOptions options = {.tune = from.tune != 0, .stream = from.stream};
  for (size_t at = 0; at < from.constant_count; ++at) {
    options.constant.emplace_back(
        given(given(from.constant, "the list of constants")[at], "a constant's name"));
  }
  for (size_t at = 0; at < from.dynamic_count; ++at) {
    options.dynamic.emplace_back(
        given(given(from.dynamic, "the list of dynamic sizes")[at], "a dynamic size's name"));
  }
  if (from.tune_seconds != 0) options.tune_seconds = from.tune_seconds;
  if (from.tuning_file != nullptr) options.tuning_file = from.tuning_file;
  return options;
}

Target target_of(int32_t device) {
  if (device == SPARLOOM_SIMULATOR) return Target::sim();
  const auto place = enumerator<int>(device, INT32_MAX, "the kernel", "device");
  return place == SPARLOOM_HOST ? Target::cpu() : Target::cuda(place - 1);
}

const Kernel& kernel_of(const sparloom_kernel* handle) { return given(handle, "the kernel")->kernel; }

template <class Handle>
auto& plan_of(Handle* handle) {
  return given(handle, "the plan")->plan;
}

}  // namespace
}  // namespace sparloom

using namespace sparloom;  // NOLINT(google-build-using-namespace)

const char* sparloom_version(void) { return version(); }

const char* sparloom_last_error(void) { return last_error().text; }

int32_t sparloom_best_device(void) {
  int32_t device = SPARLOOM_HOST;
  status_of([&] { device = Target::best().device().ordinal + 1; });
  return device;
}

sparloom_status sparloom_compile(const char* text, int32_t device, const sparloom_compile_options* options,
                                 sparloom_kernel** kernel) {
  return produce(kernel, [&] {
    const sparloom_compile_options all = widened(options);
    const Program program = parse(given(text, "the text"), "<kernel>", all.name != nullptr ? all.name : "");
    return new sparloom_kernel{compile(program, target_of(device), options_of(all))};
  });
}

sparloom_status sparloom_kernel_run(const sparloom_kernel* kernel, const sparloom_argument* arguments,
                                    size_t count, void* stream) {
  return status_of([&] { kernel_of(kernel).run(ArgumentList(arguments, count).all(), stream); });
}

sparloom_status sparloom_kernel_check(const sparloom_kernel* kernel, void* stream) {
  return status_of([&] { kernel_of(kernel).check(stream); });
}

sparloom_status sparloom_kernel_plan(const sparloom_kernel* kernel, const sparloom_argument* arguments,
                                     size_t count, const sparloom_plan_options* options,
                                     sparloom_plan** plan) {
  return produce(plan, [&] {
    return new sparloom_plan{
        kernel_of(kernel).plan(ArgumentList(arguments, count).all(), options_of(widened(options)))};
  });
}

sparloom_status sparloom_kernel_source(const sparloom_kernel* kernel, const sparloom_argument* arguments,
                                       size_t count, char** text) {
  return produce(text,
                 [&] { return copy_of(kernel_of(kernel).source(ArgumentList(arguments, count).all())); });
}

sparloom_status sparloom_kernel_explain(const sparloom_kernel* kernel, const sparloom_argument* arguments,
                                        size_t count, char** text) {
  return produce(text,
                 [&] { return copy_of(kernel_of(kernel).explain(ArgumentList(arguments, count).all())); });
}

sparloom_status sparloom_plan_run(sparloom_plan* plan, const sparloom_argument* arguments, size_t count,
                                  void* stream) {
  return status_of([&] { plan_of(plan).run(ArgumentList(arguments, count).all(), stream); });
}

sparloom_status sparloom_plan_check(sparloom_plan* plan, void* stream) {
  return status_of([&] { plan_of(plan).check(stream); });
}

sparloom_status sparloom_plan_set_values(sparloom_plan* plan, const char* name, const sparloom_dense* values,
                                         void* stream) {
  return status_of([&] {
    given(name, "the name");
    plan_of(plan).set_values(name, view_of(*given(values, "the view of the values"), name), stream);
  });
}

sparloom_status sparloom_plan_source(const sparloom_plan* plan, char** text) {
  return produce(text, [&] { return copy_of(plan_of(plan).source()); });
}

sparloom_status sparloom_plan_explain(const sparloom_plan* plan, char** text) {
  return produce(text, [&] { return copy_of(plan_of(plan).explain()); });
}

sparloom_status sparloom_plan_pattern(const sparloom_plan* plan, const char* name, sparloom_matrix* pattern) {
  return status_of(
      [&] { given(pattern, "the matrix")->matrix = plan_of(plan).pattern_of(given(name, "the name")); });
}

sparloom_status sparloom_matrix_new(sparloom_matrix** matrix) {
  return produce(matrix, [] { return new sparloom_matrix(); });
}

sparloom_status sparloom_matrix_view(const sparloom_matrix* matrix, sparloom_sparse* view) {
  return status_of([&] {
    const SparseMatrix& held = given(matrix, "the matrix")->matrix;
    *given(view, "the place for the view") = {static_cast<int32_t>(held.format),
                                              held.rows,
                                              held.columns,
                                              dense_of(held.offsets),
                                              dense_of(held.indices),
                                              dense_of(held.values)};
  });
}

void sparloom_matrix_free(sparloom_matrix* matrix) { delete matrix; }

void sparloom_kernel_free(sparloom_kernel* kernel) { delete kernel; }

void sparloom_plan_free(sparloom_plan* plan) { delete plan; }

void sparloom_text_free(char* text) { delete[] text; }  // NOLINT(readability-non-const-parameter)
