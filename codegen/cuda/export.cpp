#include "codegen/cuda/export.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/cuda/formulas.h"
#include "codegen/cuda/host.h"
#include "codegen/cuda/host_support.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::Type;
using Array = Interface::Array;

constexpr int kWorkspaceAlignment = 16;
constexpr int64_t kWorkspacePadding = 256;  // so that no two share a cache line

constexpr std::string_view kHeader =
    R"(// Exported by Sparloom. It needs only nvcc: nvcc -std=c++17 -arch=native -c {name}.cu
{comments}#ifndef SL_EXPORTED_{name}
#define SL_EXPORTED_{name}

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

{status}
struct CUstream_st;  // what a cudaStream_t points to

#ifdef __cplusplus
extern "C" {{
#endif

// Checks the sizes, and gives the bytes of GPU memory that a launch works in. That may be 0.
{workspace_bytes};

// Checks the arguments, then queues the work on the current GPU. {waiting}
// The workspace is aligned to 16 bytes, may hold anything, and serves one launch at a time.
// Indices and offsets are checked as the work runs, so the results are right once {name}_check says so.
{launch};

// Waits for the stream. Reports the first check that has failed on the current GPU since the last report.
sl_status {name}_check(struct CUstream_st* stream);

// Why this thread's latest failed call failed.
const char* {name}_error(void);

#ifdef __cplusplus
}}
#endif

#endif
)";

// As a C program has it. C has no halves: an array of them is untyped, and one of them is passed as a float.
std::string c_type(Type type) {
  if (type == Type::Bool) return "bool";
  if (ir::is_float(type)) return type == Type::F64 ? "double" : "float";
  return fmt::format("{}int{}_t", ir::is_unsigned(type) ? "u" : "", 8 * ir::size_in_bytes(type));
}

std::string_view role_text(ir::Role role) {
  return role == ir::Role::Input ? "" : (role == ir::Role::Output ? ", written" : ", read and written");
}

// When no output has an element, if that can be told from counts alone.
ir::Expr writes_nothing(const std::vector<Array>& arrays) {
  ir::Expr all_empty;
  for (const Array& array : arrays) {
    if (array.role == ir::Role::Input) continue;
    ir::Expr is_empty = ir::boolean(false);
    for (const ir::Expr& extent : array.buffer->shape) {
      const auto* widened = extent.as<ir::Cast>();
      if (ir::as_var(widened != nullptr ? widened->operand : extent))
        is_empty = ir::either(is_empty, ir::equal(extent, ir::integer(0)));
    }
    if (!all_empty || !ir::same_expr(all_empty, is_empty))
      all_empty = all_empty ? ir::both(all_empty, is_empty) : is_empty;
  }
  return all_empty ? all_empty : ir::boolean(false);
}

class Exporter {
 public:
  Exporter(std::string name, const Interface& interface, const ir::Module& module, ir::Buffer stand_in)
      : name_(std::move(name)),
        interface_(interface),
        arrays_(interface.arrays()),
        module_(module),
        stand_in_(std::move(stand_in)),
        host_(module) {
    for (const bool zeroed : {true, false}) {
      for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
        if (workspace.zeroed == zeroed) workspaces_.push_back(workspace.buffer);
      }
      if (zeroed) zeroed_workspaces_ = workspaces_.size();
    }
    define_names();
    choose_sizes();
  }

  ExportedFiles write(const std::string& gpu) {
    write_lay_out();
    host_.write_function("sl_run", module_.run);
    lines().add(support::kArrays);
    lines().add("}  // namespace\n");
    write_workspace_bytes();
    write_launch();
    write_check();
    const std::string source = fmt::format(
        "// Exported by Sparloom. {0}.h says what it assumes.\n{1}#include \"{0}.h\"\n\n{2}\nnamespace "
        "{{\n\n{3}",
        name_, host_.summary(), host_.includes(), host_.definitions());
    return {header(gpu), source};
  }

 private:
  Lines& lines() { return host_.lines(); }

  // The user's come first, so that they keep their names.
  void define_names() {
    for (const ir::Var& count : interface_.counts) host_.define_count(count);
    for (const auto& argument : interface_.arguments) {
      std::visit(ir::Overloaded{[&](const ir::Var& scalar) { host_.define_scalar(scalar); },
                                [&](const Array& array) { host_.define(array.buffer); }},
                 argument);
    }
    for (const Array& array : arrays_) {
      for (const ir::Var& stride : array.strides) host_.define_count(stride);
    }
    workspace_ = host_.fresh("workspace");
    workspace_bytes_ = host_.fresh("workspace_bytes");
    stream_ = host_.fresh("stream");
    for (const ir::Buffer& workspace : workspaces_) host_.define(workspace);
  }

  // The counts, and the scalars that shapes use.
  void choose_sizes() {
    std::set<ir::Var> used;
    for (const ir::Expr& extent : interface_.extents) used.merge(ir::free_vars(extent));
    for (const ir::Buffer& workspace : workspaces_) used.merge(ir::free_vars(bytes_of(workspace).second));
    sizes_ = interface_.counts;
    for (const auto& argument : interface_.arguments) {
      const auto* scalar = std::get_if<ir::Var>(&argument);
      if (scalar != nullptr && used.contains(*scalar)) sizes_.push_back(*scalar);
    }
  }

  // ---- Signatures

  std::string declaration(const ir::Var& var) {
    return ir::is_half(var->type) ? "float " + host_.name(var) : host_.declaration(var);
  }

  std::vector<std::string> size_parameters(std::string last) {
    std::vector<std::string> parameters;
    parameters.reserve(sizes_.size() + 1);
    for (const ir::Var& size : sizes_) parameters.push_back(declaration(size));
    parameters.push_back(std::move(last));
    return parameters;
  }

  std::string workspace_signature() {
    Lines text;
    text.add_list(fmt::format("sl_status {}_workspace_bytes(", name_),
                  size_parameters("size_t* " + workspace_bytes_), ")");
    return text.text().substr(0, text.text().size() - 1);
  }

  std::string array_line(const Array& array) {
    const ir::Buffer& buffer = array.buffer;
    std::string text =
        fmt::format("{}{}* {},", array.role == ir::Role::Input ? "const " : "",
                    ir::is_half(buffer->type) ? "void" : c_type(buffer->type), host_.name(buffer));
    for (const ir::Var& stride : array.strides) text += " " + declaration(stride) + ",";
    return text + "  " +
           comment(fmt::format("{}[{}]{}", ir::name_of(buffer->type),
                               fmt::join(formulas(buffer->shape), ", "), role_text(array.role)));
  }

  std::string launch_signature() {
    Lines text(2);
    std::vector<std::string> counts;
    counts.reserve(interface_.counts.size());
    for (const ir::Var& count : interface_.counts) counts.push_back(declaration(count));
    if (!counts.empty()) text.add_list("", counts, ",");
    for (const auto& argument : interface_.arguments) {
      text.add(std::visit(ir::Overloaded{[&](const ir::Var& scalar) { return declaration(scalar) + ","; },
                                         [&](const Array& array) { return array_line(array); }},
                          argument));
    }
    return fmt::format("sl_status {}_launch(\n{}    void* {}, size_t {}, struct CUstream_st* {})", name_,
                       text.text(), workspace_, workspace_bytes_, stream_);
  }

  std::string header(const std::string& gpu) {
    const bool waits = waits_for_stream(module_.run);
    return fmt::format(
        kHeader, fmt::arg("name", name_), fmt::arg("comments", gpu + assumptions(interface_, module_, {})),
        fmt::arg("status", support::kStatus), fmt::arg("workspace_bytes", workspace_signature()),
        fmt::arg("waiting",
                 waits ? "It waits for each turn of a `while`." : "It does not wait, and allocates nothing."),
        fmt::arg("launch", launch_signature()));
  }

  // ---- Functions

  std::string start_of(size_t workspace) const { return fmt::format("sl_starts[{}]", workspace); }
  std::string total_bytes() const { return start_of(workspaces_.size()); }

  void write_lay_out() {
    lines().add("// Checks the sizes, and finds where each workspace starts and where the last one ends.");
    lines().add_list("sl_status sl_lay_out(", size_parameters("size_t* sl_starts"), ") {");
    lines().indent();
    host_.write_tests(size_requirements(interface_, module_));
    lines().add("sl_starts[0] = 0;");
    for (size_t at = 0; at < workspaces_.size(); ++at) {
      // Even an empty one has room, as a stand-in must.
      const ir::Expr padded = (bytes_of(workspaces_[at]).second / kWorkspacePadding + 1) * kWorkspacePadding;
      lines().add(fmt::format("{} = {} + {};  {}", start_of(at + 1), start_of(at), host_.text(padded),
                              comment(workspaces_[at]->name)));
    }
    lines().add("return SL_OK;");
    lines().close("}\n");
  }

  void write_sizing() {
    if (const ir::Expr is_idle = writes_nothing(arrays_); ir::as_integer(is_idle) != 0)
      lines().add(fmt::format("if ({}) return SL_OK;  // there is nothing to write", host_.text(is_idle)));
    std::vector<std::string> arguments;
    arguments.reserve(sizes_.size() + 1);
    for (const ir::Var& size : sizes_) arguments.push_back(host_.name(size));
    arguments.emplace_back("sl_starts");
    lines().add(fmt::format("size_t sl_starts[{}];", workspaces_.size() + 1));
    lines().add_list("SL_TRY(sl_lay_out(", arguments, "));");
  }

  void write_workspace_bytes() {
    lines().open(workspace_signature() + " {");
    lines().add(fmt::format(R"(if ({0} == nullptr) return sl_fail(SL_BAD_POINTER, "{0} is null");)",
                            workspace_bytes_));
    lines().add(fmt::format("*{} = 0;", workspace_bytes_));
    write_sizing();
    lines().add(fmt::format("*{} = {};", workspace_bytes_, total_bytes()));
    lines().add("return SL_OK;");
    lines().close("}\n");
  }

  void write_array_checks() {
    for (const Array& array : arrays_) host_.write_tests(layout_requirements(array));
    lines().open(fmt::format("if ({} < {})", workspace_bytes_, total_bytes()));
    lines().add_list("return sl_fail(",
                     {"SL_SMALL_WORKSPACE", R"("the workspace has %zu bytes, and needs %zu")",
                      workspace_bytes_, total_bytes()},
                     ");");
    lines().unindent();
    lines().open("const sl_array sl_arrays[] = {");
    for (const Array& array : arrays_) {
      const auto [first, past] = bytes_of(array.buffer);
      lines().add(fmt::format(R"({{"{0}", {0}, {1}, {2}, {3}, {4}}},)", host_.name(array.buffer),
                              host_.text(first), host_.text(past), array.alignment,
                              array.role != ir::Role::Input));
    }
    lines().add(fmt::format(R"({{"the workspace", {}, 0, (long long){}, {}, true}},)", workspace_,
                            total_bytes(), kWorkspaceAlignment));
    lines().close("};");
    lines().add("SL_TRY(sl_check_addresses(sl_arrays));");
  }

  std::string own_address(const ir::Buffer& buffer) const {
    const auto found = std::ranges::find(workspaces_, buffer);
    return found == workspaces_.end()
               ? host_.name(buffer)
               : fmt::format("((char*){} + {})", workspace_, start_of(found - workspaces_.begin()));
  }

  std::string address_of(const ir::Buffer& buffer) {
    const std::string type = host_.type(buffer->type);
    const std::string address = own_address(buffer);
    if (may_be_empty(buffer)) {
      return fmt::format("({}*)({} ? (const void*){} : {})", type,
                         host_.text(ir::less(ir::integer(0), bytes_of(buffer).second)), address,
                         stand_in_ ? own_address(stand_in_) : "sl_launches.state->nothing");
    }
    const bool has_the_type =
        address == host_.name(buffer) && (type == c_type(buffer->type) || buffer->type == Type::I32);
    return has_the_type ? address : fmt::format("({}*){}", type, address);
  }

  void write_queue(const std::string& stream) {
    lines().add("sl_queue sl_launches;");
    lines().add(fmt::format("SL_TRY({});", host_.opening(stream)));
  }

  void write_launch() {
    lines().open(launch_signature() + " {");
    write_sizing();
    write_array_checks();
    write_queue(stream_);
    lines().add("SL_TRY(sl_check_reach(sl_launches, sl_arrays));");
    if (zeroed_workspaces_ > 0)
      lines().add(fmt::format("SL_TRY(cudaMemsetAsync({}, 0, {}, {}));", workspace_,
                              start_of(zeroed_workspaces_), stream_));
    lines().add_list("return sl_run(",
                     Host::arguments_for(
                         module_.run, [&](const ir::Buffer& buffer) { return address_of(buffer); },
                         [&](const ir::Var& var) { return host_.from_float(var->type, host_.name(var)); }),
                     ");");
    lines().close("}\n");
  }

  void write_check() {
    lines().open(fmt::format("sl_status {}_check(struct CUstream_st* stream) {{", name_));
    write_queue("stream");
    lines().add("return sl_take_fault(sl_launches);");
    lines().close("}\n");
    lines().add(fmt::format("const char* {}_error(void) {{ return sl_message; }}", name_));
  }

  std::string name_;
  const Interface& interface_;
  std::vector<Array> arrays_;
  const ir::Module& module_;
  ir::Buffer stand_in_;
  Host host_;
  std::vector<ir::Buffer> workspaces_;  // those that start as zeros come first, so that one call clears them
  size_t zeroed_workspaces_ = 0;
  std::vector<ir::Var> sizes_;
  std::string workspace_, workspace_bytes_, stream_;  // parameters
};

}  // namespace

bool is_export_name(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto fits = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
  return !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, fits) && name != "sl" &&
         !name.starts_with("sl_");
}

ExportedFiles generate_export(const std::string& name, const std::string& gpu, const Interface& interface,
                              const ir::Module& module, const ir::Buffer& stand_in) {
  return Exporter(name, interface, module, stand_in).write(gpu);
}

}  // namespace sparloom::codegen::cuda
