#include "frontend/driver/expand/answers.h"

#include <fmt/format.h>

#include <bit>
#include <set>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "frontend/driver/expand/line_orders.h"
#include "runtime/inspect/tables.h"

namespace sparloom::driver {
namespace {

using coiteration::Question;

constexpr int64_t kTypicalExtent = 1 << 16;
constexpr int64_t kTypicalEntries = 1 << 20;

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
        return order_of(question.parameter).is_sorted ? 1 : 0;
      case Question::Kind::HasManyShortLines:
        return order_of(question.parameter).has_many_short_lines ? 1 : 0;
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

  // One wait serves all the parameters that earlier calls asked about.
  LineOrder order_of(int parameter) {
    if (orders_.contains(parameter)) return orders_[parameter];
    std::set<int> likely;
    for (const Expanded* made : compiler_.expansions()->made_so_far()) {
      for (const auto& [question, answer] : made->expansion.answers) {
        const bool is_of_order =
            question.kind == Question::Kind::IsSorted || question.kind == Question::Kind::HasManyShortLines;
        if (is_of_order && !orders_.contains(question.parameter)) likely.insert(question.parameter);
      }
    }
    orders_.merge(line_orders(compiler_, binding_, parameter, likely, stream_));
    return orders_[parameter];
  }

  Compiler& compiler_;
  const Binding& binding_;
  Stream stream_;
  std::map<int, LineOrder> orders_;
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
