#include "codegen/cuda/kernels.h"

#include <fmt/format.h>

#include "codegen/cuda/formulas.h"
#include "codegen/cuda/statements.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

std::string summary(const std::string& symbol, const ir::Launch& launch) {
  std::vector<std::string> grid;
  std::vector<std::string> block;
  for (int axis = 0; axis < 3; ++axis) {
    grid.push_back(launch.grid[axis] ? formula(launch.grid[axis]) : "1");
    block.push_back(std::to_string(launch.block[axis]));
  }
  std::string text =
      comment(fmt::format("{}: grid {}, block {}", symbol, product_text(grid), product_text(block))) + "\n";
  for (const std::string& line : launch.heading) text += comment("  " + line) + "\n";
  return text;
}

class KernelWriter {
 public:
  KernelWriter(const ir::Launch& launch, Helpers& helpers)
      : launch_(launch),
        helpers_(helpers),
        expressions_(launch, names_, helpers),
        body_(launch, names_, helpers, expressions_) {}

  std::string write(Entry& entry, Linkage linkage) {
    Lines head;
    head.add_list(entry.symbol + "(", parameters(), ") {");
    Lines prologue(1);
    prologue.add(fmt::format("if (!{}()) return;", helpers_.use(Helper::AwaitStream)));
    const std::set<ir::Var> used = ir::free_vars(launch_.body);
    declare_indices("blockIdx", launch_.block_vars, used, prologue);
    declare_indices("threadIdx", launch_.thread_vars, used, prologue);
    body_.write_body(launch_.body);
    for (const std::string& line : expressions_.mask_declarations()) prologue.add(line);
    entry.reports_faults = expressions_.reports_faults();
    entry.dynamic_shared_bytes = body_.dynamic_shared_bytes();
    if (entry.dynamic_shared_bytes > 0) {
      prologue.add(fmt::format("extern __shared__ __align__({}) char {}[];  // {} bytes",
                               body_.dynamic_shared_alignment(), body_.dynamic_shared_name(),
                               entry.dynamic_shared_bytes));
    }
    const std::string attributes = fmt::format(
        "{}__global__ void __launch_bounds__({}{})\n", linkage == Linkage::C ? "extern \"C\" " : "",
        launch_.threads(), launch_.resident_blocks > 0 ? fmt::format(", {}", launch_.resident_blocks) : "");
    return attributes + head.text() + prologue.text() + body_.text() + "}\n";
  }

 private:
  std::vector<std::string> parameters() {
    // `restrict` would let the compiler keep a value across the point where another thread changes it.
    const bool threads_meet =
        ir::purity_of(launch_.body).collective || ir::contains_stmt<ir::Arrive>(launch_.body);
    std::vector<std::string> list;
    list.reserve(launch_.buffers.size() + launch_.scalars.size() + 1);
    for (const ir::LaunchBuffer& argument : launch_.buffers) {
      list.push_back(fmt::format(
          "{}{}* {}{}", argument.written ? "" : "const ", helpers_.type(argument.buffer->type),
          argument.written && threads_meet ? "" : "__restrict__ ", names_.define(argument.buffer)));
    }
    for (const ir::Var& var : launch_.scalars)
      list.push_back(helpers_.type(var->type) + " " + names_.define(var));
    if (expressions_.reports_faults()) list.push_back(helpers_.faults_type() + " sl_channel");
    return list;
  }

  // Whether its one use is in the arithmetic that the body starts with, so that it needs no name.
  bool only_goes_into_an_index(const ir::Var& var) const {
    int uses = 0;
    ir::visit_exprs(launch_.body, [&](const ir::Expr& expr) { uses += ir::as_var(expr) == var ? 1 : 0; });
    if (uses != 1 || var->type != ir::Type::I32) return false;
    for (const ir::Stmt& stmt : ir::statements_of(launch_.body)) {
      const auto* binding = stmt.as<ir::Let>();
      if (binding == nullptr) return false;
      if (ir::uses(binding->value, var)) return ir::purity_of(binding->value).is_arithmetic();
    }
    return false;
  }

  void declare_indices(std::string_view built_in, const std::array<ir::Var, 3>& vars,
                       const std::set<ir::Var>& used, Lines& lines) {
    for (int axis = 0; axis < 3; ++axis) {
      const ir::Var& var = vars[axis];
      if (!used.contains(var)) continue;
      if (only_goes_into_an_index(var)) {
        names_.spell(var, fmt::format("(int){}.{}", built_in, "xyz"[axis]));
        continue;
      }
      lines.add(fmt::format("const {} {} = {}.{};", helpers_.type(var->type), names_.define(var), built_in,
                            "xyz"[axis]));
    }
  }

  const ir::Launch& launch_;
  Helpers& helpers_;
  Names names_;
  Expressions expressions_;
  Statements body_;
};

}  // namespace

Kernels write_kernels(std::span<const ir::Launch> launches, Helpers& helpers, Linkage linkage) {
  Names symbols;
  Kernels kernels;
  for (const ir::Launch& launch : launches) {
    Entry& entry = kernels.entries.emplace_back(Entry{symbols.fresh(function_hint(launch.name))});
    kernels.text += (kernels.text.empty() ? "" : "\n") + KernelWriter(launch, helpers).write(entry, linkage);
    kernels.summary += summary(entry.symbol, launch);
  }
  return kernels;
}

}  // namespace sparloom::codegen::cuda
