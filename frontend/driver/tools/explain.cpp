#include "frontend/driver/tools/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codegen/cuda/formulas.h"
#include "codegen/cuda/interface.h"
#include "frontend/backend/gpu_machines.h"
#include "frontend/driver/call/sizes.h"
#include "frontend/driver/run/launcher.h"
#include "runtime/inspect/inspector.h"

namespace sparloom::driver {
namespace {

using codegen::cuda::formula;
using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

bool is_gpu(const Report& report) { return report.options.backend == ir::Backend::Cuda; }

std::string_view mode_of(const Report& report) {
  if (!report.compiled->facts.planned) return "with no plan";
  if (report.for_one_call) return "with a plan that each call makes for itself";
  return report.tuned ? "planned and tuned" : "planned";
}

std::string_view name_of(ir::BarrierDecision::Outcome outcome) {
  switch (outcome) {
    case ir::BarrierDecision::Outcome::Placed:
      return "placed";
    case ir::BarrierDecision::Outcome::Kept:
      return "kept";
    case ir::BarrierDecision::Outcome::Narrowed:
      return "narrowed";
    case ir::BarrierDecision::Outcome::Dropped:
      return "dropped";
  }
  return {};
}

std::vector<std::string> dynamic_names(const Compiled& compiled) {
  std::vector<std::string> names;
  for (size_t at = 0; at < compiled.facts.sizes.size(); ++at) {
    if (compiled.facts.sizes[at].dynamic) names.push_back(compiled.program.sizes[at]->name);
  }
  return names;
}

// A line that says what the schedule, the grids and the workspaces take each dynamic size to be.
std::string dynamic_line(const Compiled& compiled) {
  std::vector<std::string> parts;
  for (size_t at = 0; at < compiled.facts.sizes.size(); ++at) {
    const ir::CountFacts& size = compiled.facts.sizes[at];
    if (!size.dynamic) continue;
    parts.push_back(fmt::format("{}, scheduled for {}", compiled.program.sizes[at]->name, size.estimate));
    if (size.multiple_of > 1)
      parts.back() += fmt::format(" (a second variant takes what {} does not divide)", size.multiple_of);
  }
  return parts.empty() ? "" : fmt::format("Dynamic: {}\n", fmt::join(parts, "; "));
}

// A number if the host knows it, else the formula.
Json value_of(const ir::Expr& expr, const Report& report) {
  if (!expr) return 1;
  if (is_known(expr, report.environment)) return ir::evaluate(expr, report.environment);
  return formula(expr);
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

// "a x b", leaving out trailing ones.
std::string extents_text(const Json& extents) {
  size_t count = extents.size();
  while (count > 1 && extents[count - 1] == 1) --count;
  std::vector<std::string> parts;
  for (size_t at = 0; at < count; ++at) {
    const std::string text = text_of(extents[at]);
    parts.push_back(count > 1 && text.find(' ') != std::string::npos ? "(" + text + ")" : text);
  }
  return parts.empty() ? "1" : fmt::format("{}", fmt::join(parts, " x "));
}

std::string bytes_text(double bytes) {
  if (bytes < 10e3) return fmt::format("{} bytes", bytes);
  return bytes < 1e6 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.1f} MB", bytes / 1e6);
}

std::string schedule_text(const Report& report) {
  std::string text = fmt::format("schedule {} {{\n", is_gpu(report) ? "cuda" : "cpu");
  for (const ir::NestSchedule& nest : report.compiled->module.schedules) {
    text += fmt::format("  nest({})\n", nest.nest);
    for (std::string_view rest = nest.reason; !rest.empty();) {
      const size_t end = std::min(rest.find('\n'), rest.size());
      text += fmt::format("  # {}\n", rest.substr(0, end));
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
    for (const ir::Rewrite& rewrite : nest.rewrites) text += fmt::format("  {}\n", ir::to_text(rewrite));
  }
  return text + "}\n";
}

Json describe(const ir::Launch& launch, const Report& report) {
  Json result = {{"name", launch.name}, {"statements", launch.heading}, {"grid", Json::array()}};
  for (const ir::Expr& extent : launch.grid) result["grid"].push_back(value_of(extent, report));
  if (!is_gpu(report)) result["grid"][1] = 1;  // on a CPU this axis only marks where a run of tasks ends
  result["block"] = launch.block;
  result["shared_bytes"] = ir::shared_bytes(launch, ir::kSharedAlignment);
  result["barriers"] = Json::array();
  for (const ir::BarrierDecision& barrier : launch.barriers) {
    result["barriers"].push_back({{"outcome", name_of(barrier.outcome)},
                                  {"width", barrier.width},
                                  {"buffer", barrier.buffer},
                                  {"source_line", barrier.source.line},
                                  {"sink_line", barrier.sink.line},
                                  {"reason", barrier.reason}});
  }
  return result;
}

std::string purpose_of(const ir::Inspection& inspection, const ir::Program& program) {
  return std::visit(
      ir::Overloaded{
          [&](const ir::GroupEntries& it) {
            return fmt::format("group the entries of {} by {}", program.parameters[it.parameter].name,
                               it.axis == 1 ? "row" : "column");
          },
          [](const ir::GroupTargets&) { return std::string("group a scatter's iterations by their target"); },
          [](const ir::SumExtents&) {
            return std::string("find where each block of a ragged tensor starts");
          },
          [](const ir::CutLines& it) {
            if (!it.slots) return fmt::format("sort the lines of {} by length", it.offsets->name);
            if (it.lane_terms > 0)
              return fmt::format("share the lines of {} out among warps", it.offsets->name);
            return fmt::format("cut {} into pieces of at most {}{}", it.offsets->name, it.limit,
                               it.sort_window > 0 ? ", longest first" : "");
          },
          [](const ir::ExpandLines& it) {
            return fmt::format("find the line of each entry of {}", it.offsets->name);
          },
          [](const ir::MergeLines& it) {
            return fmt::format("merge the lines of {} into bands of {}", it.offsets->name, it.height);
          },
          [](const ir::ListPoints& it) {
            return fmt::format("list the points of an uneven loop nest{}",
                               it.cost ? ", costliest first" : "");
          }},
      inspection);
}

Json describe(const ir::Inspection& inspection, const Report& report) {
  Json tables = Json::array();
  for (const ir::Buffer& buffer : inspect::tables_of(inspection)) {
    if (!buffer) continue;
    const auto bytes = report.table_bytes.find(buffer);
    tables.push_back({{"name", buffer->name},
                      {"type", ir::name_of(buffer->type)},
                      {"bytes", bytes == report.table_bytes.end() ? Json() : Json(bytes->second)}});
  }
  return {{"purpose", purpose_of(inspection, report.compiled->program)}, {"tables", tables}};
}

Json describe(const ir::Workspace& workspace, const Report& report) {
  const ir::Buffer& buffer = workspace.buffer;
  Json shape = Json::array();
  for (const ir::Expr& extent : buffer->shape) shape.push_back(value_of(extent, report));
  const bool known = std::ranges::all_of(shape, &Json::is_number);
  return {{"name", buffer->name},
          {"type", ir::name_of(buffer->type)},
          {"shape", shape},
          {"bytes",
           known ? Json(runtime::elements_in(buffer, report.environment) * ir::size_in_bytes(buffer->type))
                 : Json()}};
}

Json describe(const ir::GpuMachine& gpu) {
  return {{"name", gpu.name},
          {"arch", backend::architecture_name(gpu)},
          {"multiprocessors", gpu.multiprocessors},
          {"shared_bytes", gpu.shared_bytes},
          {"l2_bytes", gpu.l2_bytes}};
}

template <class Items>
Json describe_all(Items&& items, const Report& report) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item, report));
  return list;
}

// Each with the host's loops around it.
Json describe_launches(const std::vector<ir::Step>& steps, const Report& report) {
  Json list = Json::array();
  Json loops = Json::array();
  for (const ir::Step& step : steps) {
    if (const auto* repeat = std::get_if<ir::Repeat>(&step))
      loops.push_back(repeat->flag ? "turn while " + repeat->flag->name
                                   : fmt::format("{} in {}..{}", repeat->var->name, formula(repeat->begin),
                                                 formula(repeat->end)));
    if (std::holds_alternative<ir::EndRepeat>(step)) loops.erase(loops.size() - 1);
    if (!std::holds_alternative<ir::Launch>(step)) continue;
    list.push_back(describe(std::get<ir::Launch>(step), report));
    if (!loops.empty()) list.back()["repeats"] = loops;
  }
  return list;
}

std::string barrier_text(const Json& barrier) {
  const int width = barrier["width"];
  const int source = barrier["source_line"];
  const int sink = barrier["sink_line"];
  std::string text = text_of(barrier["outcome"]);
  text += width == ir::kBlockWidth  ? " block barrier"
          : width == ir::kWarpWidth ? " warp barrier"
          : width > 0               ? fmt::format(" barrier of {} lanes", width)
                                    : " barrier";
  if (!text_of(barrier["buffer"]).empty()) text += " for " + text_of(barrier["buffer"]);
  if (source > 0 && sink > 0 && source != sink) {
    text += fmt::format(", from line {} to line {}", source, sink);
  } else if (source > 0 || sink > 0) {
    text += fmt::format(", at line {}", std::max(source, sink));
  }
  return text + ": " + text_of(barrier["reason"]);
}

std::string launch_text(const Json& launch, const Report& report) {
  const auto counted = [](const Json& extents, std::string_view noun) {
    const std::string count = extents_text(extents);
    return fmt::format("{} {}{}", count, noun, count == "1" ? "" : "s");
  };
  std::string text =
      "  " + text_of(launch["name"]) + ": " + counted(launch["grid"], is_gpu(report) ? "block" : "task");
  if (is_gpu(report)) text += " of " + counted(launch["block"], "thread");
  if (launch["shared_bytes"] != 0) {
    text += fmt::format(", {} of {}", bytes_text(launch["shared_bytes"]),
                        is_gpu(report) ? "shared memory" : "scratch");
  }
  for (const Json& loop : launch.value("repeats", Json::array())) text += ", for each " + text_of(loop);
  for (const Json& statement : launch["statements"]) text += "\n    " + text_of(statement);
  for (const Json& barrier : launch["barriers"]) text += "\n    " + barrier_text(barrier);
  return text;
}

std::string inspection_text(const Json& inspection, const Report&) {
  std::vector<std::string> tables;
  for (const Json& table : inspection["tables"]) {
    tables.push_back(text_of(table["name"]) +
                     (table["bytes"].is_null() ? "" : " (" + bytes_text(table["bytes"]) + ")"));
  }
  return fmt::format("  {}: {}", text_of(inspection["purpose"]), fmt::join(tables, ", "));
}

std::string workspace_text(const Json& workspace, const Report&) {
  return fmt::format("  {}: {} of {}{}", text_of(workspace["name"]), extents_text(workspace["shape"]),
                     text_of(workspace["type"]),
                     workspace["bytes"].is_null() ? "" : ", " + bytes_text(workspace["bytes"]));
}

void add_new(const std::vector<ir::Note>& notes, std::vector<ir::Note>& all) {
  for (const ir::Note& note : notes) {
    const auto same = [&](const ir::Note& seen) {
      return seen.message == note.message && seen.span.line == note.span.line;
    };
    if (std::ranges::none_of(all, same)) all.push_back(note);
  }
}

std::vector<ir::Note> remarks_of(const ir::Module& module) {
  std::vector<ir::Note> all;
  for (const ir::Launch& launch : module.launches()) add_new(launch.remarks, all);
  return all;
}

Json describe(const std::vector<ir::Note>& notes) {
  Json list = Json::array();
  for (const ir::Note& note : notes)
    list.push_back({{"line", note.span.line}, {"column", note.span.column}, {"message", note.message}});
  return list;
}

Json describe_variant(const Report& report) {
  const ir::Module& module = report.compiled->module;
  Json nests = Json::array();
  for (const ir::NestSchedule& nest : module.schedules) {
    Json rewrites = Json::array();
    for (const ir::Rewrite& rewrite : nest.rewrites) rewrites.push_back(ir::to_text(rewrite));
    nests.push_back({{"name", nest.nest}, {"reason", nest.reason}, {"rewrites", rewrites}});
  }
  return {{"version", kJsonVersion},
          {"kernel", report.compiled->program.name},
          {"backend", is_gpu(report) ? "cuda" : "cpu"},
          {"gpu", is_gpu(report) ? describe(report.options.gpu) : Json()},
          {"planned", report.compiled->facts.planned},
          {"tuned", report.tuned},
          {"dynamic", dynamic_names(*report.compiled)},
          {"schedule", schedule_text(report)},
          {"nests", nests},
          {"inspections", describe_all(ir::steps_of<ir::Inspection>(module.setup), report)},
          {"setup", describe_launches(module.setup, report)},
          {"launches", describe_launches(module.run, report)},
          {"workspaces", describe_all(ir::steps_of<ir::Workspace>(module.setup), report)},
          {"memory_bytes", report.memory_bytes ? Json(*report.memory_bytes) : Json()},
          {"warnings", describe(warnings_of(report))},
          {"remarks", describe(remarks_of(module))}};
}

}  // namespace

std::vector<ir::Note> warnings_of(const Report& report) {
  std::vector<ir::Note> all;
  add_new(report.compiled->module.warnings, all);
  add_new(report.warnings, all);
  return all;
}

std::string assumed_gpu_line(const Report& report, std::string_view prefix) {
  return is_gpu(report)
             ? fmt::format("{}Scheduled for: {}\n", prefix, backend::describe_gpu(report.options.gpu))
             : "";
}

std::string opening_comments(const Report& report) {
  if (!is_gpu(report)) return {};
  const Compiled& compiled = *report.compiled;
  return assumed_gpu_line(report, "// ") +
         codegen::cuda::assumptions(
             codegen::cuda::interface_of(compiled.program, compiled.facts, compiled.module), compiled.module,
             report.environment);
}

std::string explain_as_text(const Report& report) {
  const ir::Module& module = report.compiled->module;
  std::string text =
      fmt::format("{}, {}\n{}{}\n{}", report.compiled->program.name, mode_of(report),
                  dynamic_line(*report.compiled), assumed_gpu_line(report), schedule_text(report));
  const auto section = [&](std::string_view title, const Json& items, const auto& line_of) {
    if (!items.empty()) text += fmt::format("\n{}\n", title);
    for (const Json& item : items) text += line_of(item, report) + "\n";
  };
  section("Inspections", describe_all(ir::steps_of<ir::Inspection>(module.setup), report), inspection_text);
  section("Launches when the plan is made", describe_launches(module.setup, report), launch_text);
  section("Launches", describe_launches(module.run, report), launch_text);
  section("Workspaces", describe_all(ir::steps_of<ir::Workspace>(module.setup), report), workspace_text);
  if (report.memory_bytes) {
    text += fmt::format("\nThe plan holds {}.\n", bytes_text(static_cast<double>(*report.memory_bytes)));
  }
  for (const ir::Note& warning : warnings_of(report)) {
    text += "\n" + ir::render("warning", warning.span, warning.message) + "\n";
  }
  for (const ir::Note& remark : remarks_of(module))
    text += "\n" + ir::render("remark", remark.span, remark.message) + "\n";
  return text;
}

std::string explain_as_json(const Report& report, const std::vector<Report>& stages) {
  Json document = describe_variant(report);
  for (const Report& stage : stages) document["stages"].push_back(describe_variant(stage));
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace sparloom::driver
