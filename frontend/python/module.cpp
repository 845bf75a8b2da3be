// The native half of the Python package, which sparloom/_native.pyi describes.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arguments.h"
#include "exit.h"
#include "results.h"
#include "sparloom/array.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"

namespace nb = nanobind;

namespace sparloom::python {
namespace {

constexpr std::array kErrorKinds = {"kernel",        "argument", "data",    "unavailable",
                                    "out_of_memory", "device",   "internal"};
constexpr std::array kRoles = {"input", "output", "inout"};
constexpr std::array kKinds = {"scalar", "dense", "sparse", "pattern", "like", "ragged"};

struct PlanOfKernel {
  Kernel kernel;
  Plan plan;
};

Stream stream_at(uintptr_t address) {
  return reinterpret_cast<Stream>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::vector<int64_t> as_vector(const Extents& extents) { return {extents.begin(), extents.end()}; }

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  const InLibrary in_library;
  return work();
}

nb::object text_of(std::string_view report) {
  return nb::steal(PyUnicode_DecodeUTF8(report.data(), std::ssize(report), "replace"));
}

// They wait here until the call is over, since issuing one needs the GIL and may raise.
std::vector<std::string>& warnings_of_thread() {
  thread_local std::vector<std::string> warnings;
  return warnings;
}

nb::object take_warnings() {
  if (warnings_of_thread().empty()) return nb::none();
  nb::list reports;
  for (const std::string& report : std::exchange(warnings_of_thread(), {})) reports.append(text_of(report));
  return reports;
}

template <class Runnable>
void run(Runnable& runnable, const Borrowed& borrowed, uintptr_t stream) {
  try {
    without_gil([&] { runnable.run(borrowed.all(), stream_at(stream)); });
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::argument && error.kind() != Error::Kind::kernel) borrowed.note_writes();
    throw;
  }
  borrowed.note_writes();
}

Extents shape_for_call(const Kernel& kernel, std::string_view name, Arguments arguments, uintptr_t stream) {
  return without_gil([&] { return kernel.shape_of(name, arguments, stream_at(stream)); });
}

Extents shape_for_call(Plan& plan, std::string_view name, Arguments arguments, uintptr_t /*stream*/) {
  return plan.shape_of(name, arguments);
}

// Runs, and gives all the outputs. `empty` makes those that are not among the arguments.
template <class Runnable>
nb::list call(Runnable& runnable, const Kernel& kernel, const nb::dict& arguments, uintptr_t stream,
              nb::handle empty) {
  Borrowed borrowed(kernel, arguments);
  nb::list outputs;
  for (const Parameter& parameter : kernel.parameters()) {
    if (parameter.role != Parameter::Role::output) continue;
    const CallsPython calls_python;
    const nb::str name(parameter.name.c_str());
    if (arguments.contains(name)) {
      outputs.append(arguments[name]);
      continue;
    }
    nb::list shape;
    for (const int64_t extent : shape_for_call(runnable, parameter.name, borrowed.all(), stream))
      shape.append(extent);
    const nb::object output = empty(name, name_of(parameter.type), shape);
    outputs.append(output);
    borrowed.add_new(parameter.name, output);
  }
  run(runnable, borrowed, stream);
  return outputs;
}

void raise_as_python(const std::exception_ptr& thrown, void* error_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::handle type = static_cast<PyObject*>(error_type);
    const nb::object instance = type(text_of(error.what()));
    instance.attr("kind") = kErrorKinds.at(static_cast<size_t>(error.kind()));
    PyErr_SetObject(type.ptr(), instance.ptr());
  }
}

nb::ndarray<nb::array_api> zeros(std::string_view type_name, const std::vector<int64_t>& shape, int ordinal) {
  const Type type = type_named(type_name);
  return lent(without_gil([&] { return Array(type, Extents(shape), Device{ordinal}); }));
}

using NamedTypes = std::vector<std::pair<std::string, std::string>>;

auto types_from(const NamedTypes& names) {
  std::vector<std::pair<std::string, Type>> types;
  for (const auto& [name, type] : names) types.emplace_back(name, type_named(type));
  return types;
}

auto gradient_texts(const Program& program, const std::vector<std::string>& with_respect_to,
                    const NamedTypes& names) {
  const auto types = types_from(names);
  const auto [whole, forward, backward] =
      without_gil([&] { return tools::gradient_texts(program, with_respect_to, types); });
  return std::tuple(whole, forward, backward);
}

Kernel compile_for(const Program& program, int kind, int ordinal, int barriers, bool unchecked,
                   bool deterministic, bool tf32, int threads, const std::string& arch,
                   const NamedTypes& types) {
  CompileOptions options = {static_cast<Barriers>(barriers), unchecked, deterministic, threads};
  options.arch = arch;
  options.tf32 = tf32;
  options.types = types_from(types);
  options.on_warning = [](const std::string& report) { warnings_of_thread().push_back(report); };
  return without_gil([&] { return compile(program, {static_cast<Target::Kind>(kind), ordinal}, options); });
}

auto describe_parameters(const Kernel& kernel) {
  std::vector<std::tuple<std::string, const char*, const char*, std::string>> list;
  for (const Parameter& parameter : kernel.parameters()) {
    list.emplace_back(parameter.name, kRoles.at(static_cast<size_t>(parameter.role)),
                      kKinds.at(static_cast<size_t>(parameter.kind)),
                      parameter.type_parameter.empty() ? name_of(parameter.type) : parameter.type_parameter);
  }
  return list;
}

PlanOfKernel make_plan(const Kernel& kernel, const nb::dict& arguments, uintptr_t stream,
                       std::vector<std::string> constant, bool tune, double tune_seconds,
                       std::string tuning_file, std::vector<std::string> dynamic) {
  const Borrowed borrowed(kernel, arguments);
  const PlanOptions options = {std::move(constant),    tune, tune_seconds,
                               std::move(tuning_file), {},   stream_at(stream),
                               std::move(dynamic)};
  return {kernel, without_gil([&] { return kernel.plan(borrowed.all(), options); })};
}

// A method of Kernel that describes the variant for some arguments.
auto describing(std::string (Kernel::*method)(Arguments) const) {
  return [method](const Kernel& kernel, const nb::dict& arguments) {
    const Borrowed borrowed(kernel, arguments);
    return without_gil([&] { return (kernel.*method)(borrowed.all()); });
  };
}

void bind_kernel(const nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel")
      .def("name", &Kernel::name)
      .def("parameters", describe_parameters)
      .def("run", [](const Kernel& kernel, const nb::dict& arguments,
                     uintptr_t stream) { run(kernel, Borrowed(kernel, arguments), stream); })
      .def("call", [](const Kernel& kernel, const nb::dict& arguments, uintptr_t stream,
                      nb::handle empty) { return call(kernel, kernel, arguments, stream, empty); })
      .def("check", [](const Kernel& kernel,
                       uintptr_t stream) { without_gil([&] { kernel.check(stream_at(stream)); }); })
      .def("check_finished",
           [](const Kernel& kernel, uintptr_t stream) {
             without_gil([&] { tools::check_finished(kernel, stream_at(stream)); });
           })
      .def("shape_of",
           [](const Kernel& kernel, std::string_view name, const nb::dict& arguments, uintptr_t stream) {
             return as_vector(shape_for_call(kernel, name, Borrowed(kernel, arguments).all(), stream));
           })
      .def("instance",
           [](const Kernel& kernel, const nb::dict& arguments) {
             const Borrowed borrowed(kernel, arguments);
             return without_gil([&] { return kernel.instance(borrowed.all()); });
           })
      .def("declared_extents", tools::declared_extents)
      .def("matrix_of",
           [](const Kernel& kernel, std::string_view name) {
             return std::ranges::find(kernel.parameters(), name, &Parameter::name)->like;
           })
      .def("block_of",
           [](const Kernel& kernel, std::string_view name) {
             return as_vector(std::ranges::find(kernel.parameters(), name, &Parameter::name)->block);
           })
      .def("has_list",
           [](const Kernel& kernel) {
             return std::ranges::any_of(
                 kernel.parameters(), [](const Parameter& each) { return each.axes != 0 && each.axes != 2; });
           })
      .def("plan", make_plan)
      .def("source", describing(&Kernel::source))
      .def("explain", describing(&Kernel::explain));
}

void bind_plan(const nb::module_& module) {
  nb::class_<PlanOfKernel>(module, "Plan")
      .def("run", [](PlanOfKernel& self, const nb::dict& arguments,
                     uintptr_t stream) { run(self.plan, Borrowed(self.kernel, arguments), stream); })
      .def("call", [](PlanOfKernel& self, const nb::dict& arguments, uintptr_t stream,
                      nb::handle empty) { return call(self.plan, self.kernel, arguments, stream, empty); })
      .def("check", [](PlanOfKernel& self,
                       uintptr_t stream) { without_gil([&] { self.plan.check(stream_at(stream)); }); })
      .def("check_finished",
           [](PlanOfKernel& self, uintptr_t stream) {
             without_gil([&] { tools::check_finished(self.plan, stream_at(stream)); });
           })
      .def("set_values",
           [](PlanOfKernel& self, std::string_view name, nb::handle values, uintptr_t stream) {
             Borrowed borrowed(self.kernel);
             const DenseView view = borrowed.view_of(name, values, false);
             without_gil([&] { self.plan.set_values(name, view, stream_at(stream)); });
           })
      .def("shape_of",
           [](PlanOfKernel& self, std::string_view name, const nb::dict& arguments) {
             return as_vector(self.plan.shape_of(name, Borrowed(self.kernel, arguments).all()));
           })
      .def("pattern_of", [](const PlanOfKernel& self,
                            std::string_view name) { return parts_of(self.plan.pattern_of(name)); })
      .def("source", [](const PlanOfKernel& self) { return without_gil([&] { return self.plan.source(); }); })
      .def("explain", [](const PlanOfKernel& self) { return self.plan.explain(); })
      .def("sizes", [](const PlanOfKernel& self) { return tools::sizes_of(self.plan); })
      .def("has_checks", [](const PlanOfKernel& self) { return tools::has_checks(self.plan); })
      .def("memory_bytes", [](const PlanOfKernel& self) { return self.plan.memory_bytes(); });
}

}  // namespace
}  // namespace sparloom::python

NB_MODULE(_native, module) {         // NOLINT(bugprone-*,performance-*)
  using namespace sparloom;          // NOLINT(google-build-using-namespace)
  using namespace sparloom::python;  // NOLINT(google-build-using-namespace)
  // Other libraries keep arrays and frames alive past the interpreter's end.
  nb::set_leak_warnings(false);
  PyObject* error_type = PyErr_NewException("sparloom.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(raise_as_python, error_type);

  nb::class_<Program>(module, "Program")
      .def("compile", compile_for)
      .def("gradient_texts", gradient_texts)
      .def("checked_tree",
           [](const Program& program, const NamedTypes& types) {
             return tools::checked_tree(program, types_from(types));
           })
      .def("with_edge_lists", tools::with_edge_lists)
      .def("source", [](const Program& program) {
        const auto [text, file_name] = tools::source_of(program);
        return std::pair(nb::bytes(text.data(), text.size()), nb::bytes(file_name.data(), file_name.size()));
      });
  nb::class_<Loan>(module, "Loan")
      .def(nb::init<std::string_view, nb::handle>())
      .def("element", [](const Loan& loan) { return name_of(loan.view().type); });
  nb::class_<SparseMatrix>(module, "Result").def(nb::init<>()).def("parts", parts_of);
  bind_kernel(module);
  bind_plan(module);
  module.def("parse", [](std::string_view text, std::string_view file_name, std::string_view name) {
    return without_gil([&] { return parse(text, file_name, name); });
  });
  module.def("load", [](const std::string& path, std::string_view name) {
    return without_gil([&] { return load(path, name); });
  });
  module.def("version", version);
  module.def("zeros", zeros);
  module.def("register_torch", register_torch);
  module.def("take_warnings", take_warnings);
  module.def("add_package_folder",
             [](const nb::bytes& folder) { tools::add_package_folder(folder.c_str()); });
  module.def("prepare_for_exit", prepare_for_exit);
}
