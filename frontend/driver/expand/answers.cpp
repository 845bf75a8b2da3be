#include "frontend/driver/expand/answers.h"

#include <fmt/format.h>

#include <bit>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/run/planner.h"
#include "frontend/lang/checker.h"
#include "frontend/lang/parser.h"
#include "runtime/inspect/tables.h"

namespace sparloom::driver {
namespace {

using coiteration::Question;

constexpr int64_t kTypicalExtent = 1 << 16;
constexpr int64_t kTypicalEntries = 1 << 20;

constexpr std::string_view kListDisorder = R"(
kernel count_disorder<At>(at: At[R, E]) -> (faults: i64[2]) {
  let axis[p] = argmax(at[a, p - 1] != at[a, p] for a)
  faults[0] = sum(at[axis[p], p - 1] >= at[axis[p], p] for p in 1..E)
})";

// A coordinate may fall only where a line starts.
constexpr std::string_view kLinesDisorder = R"(
kernel count_disorder<Offset, At>(offsets: Offset[L + 1], at: At[E], extent: i64) -> (faults: i64[2]) {
  let first[l] = offsets[l]
  faults[0] = sum(first[l] < 0 or first[l] > E or (l < L and first[l] > first[l + 1]) for l in 0..L + 1)
  faults[0] += sum(at[p] < 0 or at[p] >= extent for p)
  faults[1] = sum(at[p - 1] >= at[p] for p in 1..E)
  faults[1] -= sum(0 < first[l] < min(first[l + 1], E) and at[first[l] - 1] >= at[first[l]] for l in 0..L)
})";

template <class Index>
bool rise_in_lines(const DenseView& offsets, std::span<const Index> indices, int64_t extent) {
  int64_t begin = integer_at(offsets, 0);
  if (begin < 0) return false;
  for (int64_t line = 1; line < offsets.shape[0]; ++line) {
    const int64_t end = integer_at(offsets, line);
    if (end < begin || end > std::ssize(indices)) return false;
    bool rises = begin == end || (indices[begin] >= 0 && indices[end - 1] < extent);
    for (int64_t at = begin + 1; at < end; ++at) rises &= indices[at - 1] < indices[at];
    if (!rises) return false;
    begin = end;
  }
  return true;
}

bool list_rises(const DenseView& coordinates) {
  const auto at = [&](int64_t axis, int64_t entry) {
    return integer_at(coordinates, axis * coordinates.strides[0] + entry * coordinates.strides[1]);
  };
  for (int64_t entry = 1; entry < coordinates.shape[1]; ++entry) {
    int64_t axis = 0;
    while (axis + 1 < coordinates.shape[0] && at(axis, entry - 1) == at(axis, entry)) ++axis;
    if (at(axis, entry - 1) >= at(axis, entry)) return false;
  }
  return true;
}

class Answers {
 public:
  Answers(Compiler& compiler, const Binding& binding, Stream stream)
      : compiler_(compiler), binding_(binding), stream_(stream) {}

  int64_t to(const Question& question) {
    const auto rounded = [](int64_t count) {
      return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(count, 1))));
    };
    switch (question.kind) {
      case Question::Kind::IsSorted:
        if (!sorted_.contains(question.parameter))
          sorted_[question.parameter] = is_sorted(question.parameter);
        return sorted_[question.parameter] ? 1 : 0;
      case Question::Kind::HasWideCoordinates:
        return binding_.parameters[question.parameter].offsets.type == Type::i64 ? 1 : 0;
      case Question::Kind::Entries: {
        const Bound& bound = binding_.parameters[question.parameter];
        return rounded(bound.given ? element_count(bound.values.shape) : kTypicalEntries);
      }
      case Question::Kind::Extent:
        return rounded(value_of(question.extent));
      case Question::Kind::IsWide:
        return value_of(question.extent) > INT32_MAX ? 1 : 0;
      case Question::Kind::DenseLines:
        break;
    }
    return affords_dense_line(value_of(question.extent), binding_) ? compiler_.backend().threads() : 0;
  }

 private:
  int64_t value_of(const ir::Expr& extent) const {
    if (!is_known(extent, binding_.environment)) return kTypicalExtent;
    return inspect::evaluate_exactly(extent, binding_.environment).value_or(kLargestCount);
  }

  bool is_sorted(int parameter) {
    const Bound& bound = binding_.parameters[parameter];
    const Parameter& declared = compiler_.signature().parameters[parameter];
    if (!bound.given) return true;
    if (declared.axes != 2) {
      if (bound.offsets.shape[1] == 0 || bound.offsets.device.is_host()) return list_rises(bound.offsets);
      return counts_no_faults(kListDisorder, {{"At", bound.offsets.type}}, {{"at", bound.offsets}});
    }
    const int64_t extent = declared.format == Format::csc ? bound.rows : bound.columns;
    const auto entries = static_cast<size_t>(bound.indices.shape[0]);
    if (bound.offsets.device.is_host() && bound.indices.type == Type::i32)
      return rise_in_lines<int32_t>(bound.offsets, {static_cast<const int32_t*>(bound.indices.data), entries},
                                    extent);
    if (bound.offsets.device.is_host())
      return rise_in_lines<int64_t>(bound.offsets, {static_cast<const int64_t*>(bound.indices.data), entries},
                                    extent);
    return counts_no_faults(kLinesDisorder, {{"Offset", bound.offsets.type}, {"At", bound.indices.type}},
                            {{"offsets", bound.offsets}, {"at", bound.indices}, {"extent", extent}});
  }

  bool counts_no_faults(std::string_view text, const std::map<std::string, Type>& types,
                        std::vector<Argument> arguments) {
    require_waiting(compiler_, stream_);
    const Array faults = allocate_like(compiler_.backend(),
                                       row_major(Type::i64, {2}, compiler_.target().device()), stream_, true);
    arguments.emplace_back("faults", faults.view());
    run_helper(compiler_, text, types, arguments, stream_);
    const Array found = fetch(compiler_.backend(), faults, stream_);
    return integer_at(found, 0) == 0 && integer_at(found, 1) == 0;
  }

  Compiler& compiler_;
  const Binding& binding_;
  Stream stream_;
  std::map<int, bool> sorted_;
};

}  // namespace

const Expanded& expansion_for(Compiler& compiler, const Binding& binding, Stream stream) {
  Answers answers(compiler, binding, stream);
  return compiler.expansions()->find(compiler.signature().program,
                                     [&](const Question& question) { return answers.to(question); });
}

bool affords_dense_line(int64_t extent, const Binding& binding) {
  // Below this, such an array is small beside anything.
  constexpr int64_t kSmall = 1 << 20;
  int64_t elements = kSmall;
  for (const Bound& bound : binding.parameters) {
    if (bound.given)
      elements = std::max({elements, element_count(bound.values.shape), element_count(bound.offsets.shape)});
  }
  return extent <= elements;
}

void run_helper(Compiler& compiler, std::string_view text, const std::map<std::string, Type>& types,
                Arguments arguments, Stream stream) {
  std::string name(text);
  lang::syntax::TypeArguments fixed;
  for (const auto& [parameter, type] : types) {
    name += fmt::format(" {}", name_of(type));
    fixed[parameter] = static_cast<ir::Type>(type);
  }
  const auto check = [&] {
    return lang::check_with_typical_types(lang::read_kernel({std::string(text), "<plan>"}), fixed);
  };
  call_directly(compiler.helper(name, check), arguments, stream);
}

void require_waiting(const Compiler& compiler, Stream stream) {
  if (!compiler.backend().is_capturing(stream)) return;
  const ir::Program& program = compiler.signature().program;
  throw ir::UserError(
      ir::ErrorKind::Argument, program.span,
      fmt::format("a direct call of '{}' waits for the GPU to look at its patterns, so a graph cannot "
                  "capture it; make a plan first, and capture its runs",
                  program.name));
}

}  // namespace sparloom::driver
