#include "codegen/cuda/host.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/cuda/host_support.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::Type;

// Without the extents of 1 at the end.
std::string extents_text(std::vector<std::string> extents) {
  while (extents.size() > 1 && extents.back() == "1") extents.pop_back();
  return fmt::format("{}", fmt::join(extents, ", "));
}

// One character of a string that printf takes as its format.
std::string escaped(char letter) {
  if (letter == '%') return "%%";
  if (letter == '"' || letter == '\\' || letter == '?') return {'\\', letter};
  if (letter >= ' ' && letter <= '~') return {letter};
  return fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
}

}  // namespace

Needs::Needs(const std::vector<ir::Step>& steps) {
  for (const ir::Launch& launch : ir::steps_of<ir::Launch>(steps)) {
    for (const ir::LaunchBuffer& argument : launch.buffers) buffers[argument.buffer] |= argument.written;
    scalars.insert(launch.scalars.begin(), launch.scalars.end());
    for (const ir::Expr& extent : launch.grid) {
      if (extent) scalars.merge(ir::free_vars(extent));
    }
  }
  for (const ir::Repeat& repeat : ir::steps_of<ir::Repeat>(steps)) {
    for (const ir::Expr& bound : {repeat.begin, repeat.end, repeat.step}) scalars.merge(ir::free_vars(bound));
    if (repeat.flag) buffers.try_emplace(repeat.flag);
  }
  for (const ir::Repeat& repeat : ir::steps_of<ir::Repeat>(steps)) scalars.erase(repeat.var);
}

bool waits_for_stream(const std::vector<ir::Step>& steps) {
  return std::ranges::any_of(ir::steps_of<ir::Repeat>(steps),
                             [](const ir::Repeat& loop) { return !!loop.flag; });
}

Host::Host(const ir::Module& module)
    : no_launch_{.body = ir::make_stmt(ir::Block{})}, expressions_(no_launch_, names_, helpers_) {
  const std::vector<ir::Launch> launches = module.launches();
  kernels_ = write_kernels(launches, helpers_, Linkage::Cpp);
  for (const Entry& entry : kernels_.entries)
    shared_bytes_ = std::max(shared_bytes_, entry.dynamic_shared_bytes);
  for (const char* type :
       {"size_t", "int8_t", "int16_t", "int32_t", "int64_t", "uint8_t", "uint16_t", "uint32_t"})
    names_.fresh(type);
}

// ---- Expressions

void Host::define_count(const ir::Var& count) {
  names_.define(wide_counts_[count] = ir::make_var(count->name));
}

const ir::Var& Host::on_host(const ir::Var& var) const {
  const auto found = wide_counts_.find(var);
  return found != wide_counts_.end() ? found->second : var;
}

std::string Host::text(const ir::Expr& expr) {
  const ir::Expr widened = ir::rewrite_exprs(without_checks(expr), [&](const ir::Expr& part) {
    if (const ir::Var var = ir::as_var(part)) return ir::cast(var->type, ir::ref(on_host(var)));
    // A count that is narrowed and widened again is itself.
    const auto* outer = part.as<ir::Cast>();
    const auto* inner = outer != nullptr && part->type == Type::I64 ? outer->operand.as<ir::Cast>() : nullptr;
    const auto is_inside = [&](const auto& count) {
      return count.second == ir::as_var(inner->operand) && count.first->type == outer->operand->type;
    };
    return inner != nullptr && std::ranges::any_of(wide_counts_, is_inside) ? inner->operand : part;
  });
  return expressions_.converted(widened).text;
}

std::string Host::from_float(Type type, const std::string& value) {
  if (!ir::is_half(type)) return value;
  needs_halves_ = true;
  return type == Type::F16 ? fmt::format("__half_raw(__float2half({})).x", value)
                           : fmt::format("__nv_bfloat16_raw(__float2bfloat16({})).x", value);
}

std::string Host::to_float(Type type, const std::string& value) {
  if (!ir::is_half(type)) return value;
  needs_halves_ = true;
  return type == Type::F16 ? fmt::format("__half2float(__half_raw{{{}}})", value)
                           : fmt::format("__bfloat162float(__nv_bfloat16_raw{{{}}})", value);
}

// ---- Failures

void Host::write_failure(Lines& lines, const std::string& head, bool is_of_data, const std::string& message,
                         const std::function<std::optional<std::string>(const std::string&)>& field) {
  std::vector<std::string> arguments = {is_of_data ? "SL_BAD_DATA" : "SL_BAD_SIZE", ""};
  std::string format;
  for (size_t at = 0; at < message.size(); ++at) {
    const size_t end = message[at] == '{' ? message.find('}', at) : std::string::npos;
    const auto value = end != std::string::npos ? field(message.substr(at + 1, end - at - 1)) : std::nullopt;
    format += value ? "%lld" : escaped(message[at]);
    if (!value) continue;
    arguments.push_back(*value);
    at = end;
  }
  arguments[1] = '"' + format + '"';
  lines.open(head);
  lines.add_list("return sl_fail(", arguments, ");");
  lines.unindent();
}

void Host::write_tests(const Requirements& requirements) {
  for (const Requirement& requirement : requirements) {
    const auto field = [&](const std::string& word) -> std::optional<std::string> {
      const auto found = requirement.fields.find(word);
      if (found == requirement.fields.end()) return std::nullopt;
      const std::string value = text(found->second);
      const auto is_it = [&](const auto& count) { return names_[count.second] == value; };
      return std::ranges::any_of(wide_counts_, is_it) ? value : "(long long)(" + value + ")";
    };
    write_failure(lines_, "if (" + text(requirement.fails) + ")", requirement.is_of_data, requirement.message,
                  field);
  }
}

std::string Host::fault_reporter() {
  const auto field = [](const std::string& word) -> std::optional<std::string> {
    if (word == "last") return "fault.end - 1";
    if (word == "value" || word == "begin" || word == "end" || word == "position") return "fault." + word;
    return std::nullopt;
  };
  Lines lines(1);
  for (size_t at = 0; at < checks_.size(); ++at) {
    write_failure(lines, fmt::format("if (fault.launch + fault.site == {})", at + 1),
                  checks_[at].as<ir::Check>()->demand != ir::Demand::Argument, located_message(checks_[at]),
                  field);
  }
  lines.add("return sl_fail(SL_CUDA_ERROR, \"the record of failed checks has been overwritten\");");
  return fmt::format("{}{}}}\n", support::kTakeFault, lines.text());
}

// ---- Launching

void Host::open_loop(const ir::Repeat& repeat) {
  for (const ir::Expr& bound : {repeat.begin, repeat.end, repeat.step})
    write_tests(requirements_of(bound, Wrapping::Allowed));
  const std::string begin = text(repeat.begin);
  define_count(repeat.var);
  const ir::Expr turn = ir::cast(Type::I64, ir::ref(repeat.var));
  // The last step must not overflow.
  const std::string advance =
      ir::as_integer(repeat.step) == 1
          ? "++" + name(repeat.var)
          : fmt::format("{0} = min({0}, LLONG_MAX - ({1})) + ({1})", name(repeat.var), text(repeat.step));
  lines_.open(fmt::format("for ({} = {}; {}; {}) {{", declaration(repeat.var), begin,
                          text(ir::less(turn, ir::cast(Type::I64, repeat.end))), advance));
  if (!repeat.flag) return;
  if (std::ranges::any_of(kernels_.entries, &Entry::reports_faults))
    lines_.add("SL_TRY(sl_take_fault(sl_launches));  // a loop that a failed check has misled may never end");
  lines_.add("bool sl_goes_on;");
  lines_.add(fmt::format("SL_TRY(sl_read(sl_launches, {}, sl_goes_on));", name(repeat.flag)));
  lines_.add("if (!sl_goes_on) break;");
}

void Host::write_launch(const ir::Launch& launch) {
  const Entry& entry = kernels_.entries.at(launches_written_++);
  std::vector<std::string> grid, block;
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis]) write_tests(requirements_of(launch.grid[axis], Wrapping::Allowed));
    grid.push_back(launch.grid[axis] ? text(launch.grid[axis]) : "1");
    block.push_back(std::to_string(launch.block[axis]));
  }
  std::vector<std::string> arguments = {"sl_launches", "kernels::" + entry.symbol,
                                        "{" + extents_text(grid) + "}", "dim3(" + extents_text(block) + ")",
                                        std::to_string(entry.dynamic_shared_bytes)};
  for (const ir::LaunchBuffer& argument : launch.buffers) arguments.push_back(name(argument.buffer));
  for (const ir::Var& var : launch.scalars) arguments.push_back(name(var));
  if (entry.reports_faults) {
    arguments.push_back(fmt::format("sl_channel(sl_launches, {})", checks_.size() + 1));
    std::ranges::copy(ir::check_sites(launch).checks, std::back_inserter(checks_));
  }
  lines_.add_list("SL_TRY(sl_launch(", arguments, "));");
}

void Host::write_function(const std::string& function, const std::vector<ir::Step>& steps) {
  const Needs needs(steps);
  std::vector<std::string> parameters = {"[[maybe_unused]] const sl_queue& sl_launches"};
  if (!ir::steps_of<ir::Launch>(steps).empty()) parameters = {"const sl_queue& sl_launches"};
  for (const auto& [buffer, written] : needs.buffers)
    parameters.push_back(fmt::format("{}{}* {}", written ? "" : "const ", type(buffer->type), name(buffer)));
  for (const ir::Var& var : needs.scalars) parameters.push_back(declaration(var));
  lines_.add_list("sl_status " + function + "(", parameters, ") {");
  lines_.indent();
  if (waits_for_stream(steps)) lines_.add("SL_TRY(sl_require_no_capture(sl_launches));");
  for (const ir::Step& step : steps) {
    if (const auto* launch = std::get_if<ir::Launch>(&step)) write_launch(*launch);
    if (const auto* repeat = std::get_if<ir::Repeat>(&step)) open_loop(*repeat);
    if (std::holds_alternative<ir::EndRepeat>(step)) lines_.close();
  }
  lines_.add("return SL_OK;");
  lines_.close();
  lines_.add("");
}

std::string Host::opening(const std::string& stream) const {
  return fmt::format("sl_open(sl_launches, {}, {})", stream, shared_bytes_);
}

std::vector<std::string> Host::arguments_for(const std::vector<ir::Step>& steps,
                                             const std::function<std::string(const ir::Buffer&)>& address,
                                             const std::function<std::string(const ir::Var&)>& value) {
  const Needs needs(steps);
  std::vector<std::string> arguments = {"sl_launches"};
  for (const auto& [buffer, written] : needs.buffers) arguments.push_back(address(buffer));
  for (const ir::Var& var : needs.scalars) arguments.push_back(value(var));
  return arguments;
}

// ---- The file

std::string Host::includes() const {
  return fmt::format("{}{}\n#pragma nv_diag_suppress 177, 550  // a kernel may leave a value unused\n",
                     needs_halves_ ? "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n" : "",
                     support::kIncludes);
}

std::string Host::definitions() {
  return fmt::format("{}namespace kernels {{\n\n{}\n}}  // namespace kernels\n\n{}\n{}\n{}{}\n{}",
                     helpers_.definitions(), kernels_.text, support::kErrors, support::kLaunching,
                     checks_.empty() ? "" : std::string(support::kChannel) + "\n", fault_reporter(),
                     lines_.text());
}

}  // namespace sparloom::codegen::cuda
