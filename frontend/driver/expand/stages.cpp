#include "frontend/driver/expand/stages.h"

#include <fmt/format.h>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/expand/answers.h"
#include "frontend/driver/expand/helpers.h"
#include "frontend/driver/expand/patterns.h"
#include "ir/build.h"
#include "ir/text/print.h"
#include "passes/coiteration/places.h"
#include "runtime/inspect/tables.h"

namespace sparloom::driver {
namespace {

class StageRunner {
 public:
  StageRunner(Compiler& compiler, const Binding& binding, SharedArguments& arguments, Stream stream,
              Lasting lasting)
      : compiler_(compiler), binding_(binding), arguments_(arguments), stream_(stream), lasting_(lasting) {}

  void run(const coiteration::Stage& stage, const Expanded::Stage& kernels) {
    std::optional<SharedArguments> with_prelude;
    if (kernels.prelude) run_with_own_outputs(*kernels.prelude, with_prelude.emplace(arguments_));
    SharedArguments& given = with_prelude ? *with_prelude : arguments_;
    const auto find = [&](const coiteration::FindPattern& work) {
      const ListJob job = {job_for(work.matrix), work, kernels, given};
      hold(work.matrix,
           compiler_.target().kind == Target::Kind::cpu ? pattern_on_host(job) : pattern_on_gpu(job));
    };
    const auto fill = [&](const coiteration::FillTable&) {
      const Parameter& table = kernels.fill.value().parameters().front();
      arguments_.hold(table.name, run_with_own_outputs(kernels.fill.value(), given).front());
    };
    std::visit(ir::Overloaded{find, fill, [&](const coiteration::UnitePatterns& work) { unite(work); },
                              [&](const coiteration::ListTiles& work) {
                                list_tiles(work, stage.subject, kernels.fill.value());
                              },
                              [&](const coiteration::NumberEntries& work) { number_entries(work); }},
               stage.work);
  }

 private:
  Array scratch(Type type, const Extents& shape) const {
    return allocate_like(compiler_.backend(), row_major(type, shape, compiler_.target().device()), stream_,
                         true);
  }

  // The caller's tensors stay as they are. Gives the new ones.
  std::vector<Array> run_with_own_outputs(const Kernel& kernel, SharedArguments& given) const {
    std::vector<Array> outputs;
    for (const Parameter& parameter : kernel.parameters()) {
      if (parameter.role == Parameter::Role::input || given.matrices().contains(parameter.name)) continue;
      if (parameter.role == Parameter::Role::output) {
        outputs.push_back(
            scratch(parameter.type, kernel.shape_of(parameter.name, given.of(kernel), stream_)));
        given.hold(parameter.name, outputs.back());
      } else if (parameter.kind == Parameter::Kind::sparse) {
        SparseView matrix = given.sparse(parameter.name);
        given.hold(parameter.name, snapshot(compiler_.backend(), normalized(matrix.values), stream_));
        matrix.values = given.dense(parameter.name);
        given.set({parameter.name, matrix});
      } else {
        given.hold(parameter.name,
                   snapshot(compiler_.backend(), normalized(given.dense(parameter.name)), stream_));
      }
    }
    kernel.run(given.of(kernel), stream_);
    kernel.check(stream_);
    return outputs;
  }

  int64_t extent_of(const ir::Buffer& matrix, int axis) const {
    const std::optional<int64_t> extent =
        inspect::evaluate_exactly(matrix->shape[axis], binding_.environment);
    if (extent && *extent >= 0 && *extent <= kLargestCount) return *extent;
    throw ir::UserError(
        ir::ErrorKind::Argument, matrix->span,
        fmt::format("'{}' cannot have the extent {}, which is {}", matrix->name,
                    ir::print(matrix->shape[axis]), extent.value_or(0) < 0 ? "negative" : "too large"));
  }

  PatternJob job_for(const ir::Buffer& matrix) const {
    const std::array<int64_t, 2> shape = {extent_of(matrix, 0), extent_of(matrix, 1)};
    const int axis = coiteration::stored_axis(matrix);
    const bool is_output = compiler_.signature().find_parameter(matrix->name) >= 0;
    return {compiler_,
            stream_,
            shape[1 - axis],
            shape[axis],
            is_output || lasting_ == Lasting::All,
            affords_dense_line(shape[axis], binding_)};
  }

  void hold(const ir::Buffer& declared, const Lines& lines) {
    const ir::Sparse& storage = *ir::sparse_of(declared);
    SparseMatrix matrix = {static_cast<Format>(storage.format), extent_of(declared, 0),
                           extent_of(declared, 1), lines.offsets, lines.indices};
    if (storage.has_values)
      matrix.values = job_for(declared).result(public_type(declared->type), lines.indices.size());
    arguments_.hold(declared->name, matrix);
  }

  void unite(const coiteration::UnitePatterns& work) {
    std::vector<SparseView> operands;
    operands.reserve(work.operands.size());
    for (const std::string& name : work.operands) operands.push_back(arguments_.sparse(name));
    hold(work.matrix, united(job_for(work.matrix), operands));
  }

  void list_tiles(const coiteration::ListTiles& work, const ir::Buffer& matrix, const Kernel& list) {
    const PatternJob job = job_for(matrix);
    const int64_t entries = arguments_.sparse(matrix->name).indices.shape[0];
    const int64_t most_tiles = std::min(job.lines, entries) + entries / work.tile_entries;
    const Array counts = job.zeros(std::ssize(work.kinds));
    for (const coiteration::ListTiles::Kind& kind : work.kinds)
      arguments_.hold(kind.table, scratch(Type::i64, {rounded_length(most_tiles), 2}));
    arguments_.hold(work.counts, counts);
    list.run(arguments_.of(list), stream_);
    const std::vector<int64_t> found = job.read(counts);
    list.check(stream_);
    for (size_t at = 0; at < found.size(); ++at) {
      DenseView used = arguments_.dense(work.kinds[at].table);
      used.shape = {rounded_length(found[at]), 2};
      arguments_.set({work.kinds[at].table, used});
      arguments_.set({work.kinds[at].count, found[at]});
    }
  }

  void number_entries(const coiteration::NumberEntries& work) {
    const Array positions = scratch(Type::i64, arguments_.sparse(work.matrix).indices.shape);
    run_helper(compiler_, "kernel number_entries() -> (positions: i64[E]) { positions[p] = p }", {},
               {{"positions", positions.view()}}, stream_);
    arguments_.hold(work.positions, positions);
    arguments_.set({work.entries, positions.size()});
  }

  Compiler& compiler_;
  const Binding& binding_;
  SharedArguments& arguments_;
  Stream stream_;
  Lasting lasting_;
};

}  // namespace

void run_stages(Compiler& compiler, const Expanded& expanded, const Binding& binding,
                SharedArguments& arguments, Stream stream, Lasting lasting) {
  if (!expanded.stages.empty()) require_waiting(compiler, stream);
  StageRunner runner(compiler, binding, arguments, stream, lasting);
  for (size_t at = 0; at < expanded.stages.size(); ++at) {
    const coiteration::Stage& stage = expanded.expansion.stages[at];
    const auto out_of_memory = [&] {
      return ir::UserError(
          ir::ErrorKind::OutOfMemory, stage.subject->span,
          fmt::format("out of memory: the pattern of '{}' is too large", stage.subject->name));
    };
    try {
      runner.run(stage, expanded.stages[at]);
    } catch (const std::bad_alloc&) {
      throw out_of_memory();
    } catch (const std::length_error&) {
      throw out_of_memory();
    }
  }
}

SparseMatrix as_declared(Compiler& compiler, const SparseMatrix& matrix, Format format, Stream stream) {
  if (format != Format::coo) return matrix;
  const Type type = matrix.rows > INT32_MAX ? Type::i64 : matrix.indices.type();
  const Array rows = allocate_like(
      compiler.backend(), row_major(type, matrix.indices.shape(), compiler.target().device()), stream);
  run_helper(compiler, "kernel list_rows<Row>(A: csr[M, N]) -> (rows: Row like A) { rows[i, j] = i }",
             {{"Row", type}}, {{"A", matrix.view()}, {"rows", rows.view()}}, stream);
  return {format, matrix.rows, matrix.columns, rows, matrix.indices, matrix.values};
}

void call_expanded(Compiler& compiler, Arguments arguments, Stream stream) {
  const Signature& signature = compiler.signature();
  const Binding binding = bind_arguments(signature, arguments, compiler.target().device());
  require_parameters(signature, binding);
  require_sizes(signature, binding);
  compiler.device_state();
  const Expanded& expanded = expansion_for(compiler, binding, stream);
  SharedArguments shared(signature, binding, arguments, expanded.expansion);
  run_stages(compiler, expanded, binding, shared, stream, Lasting::Outputs);
  expanded.values.run(shared.of(expanded.values), stream);
  // All are made before any is handed over, since a result may hold an input.
  std::vector<std::pair<SparseMatrix*, SparseMatrix>> results;
  for (int at = 0; at < signature.count(); ++at) {
    const Parameter& parameter = signature.parameters[at];
    if (signature.is_new(at))
      results.emplace_back(
          binding.parameters[at].result,
          as_declared(compiler, shared.matrices().at(parameter.name), parameter.format, stream));
  }
  for (auto& [result, matrix] : results) *result = std::move(matrix);
}

}  // namespace sparloom::driver
