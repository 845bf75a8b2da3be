#include "passes/schedule/spelling.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/text/spelling.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr size_t kAny = 32;
constexpr int64_t kLarge = int64_t{1} << 30;

struct Syntax {
  std::string_view name;
  std::string_view usage;
  size_t fewest, most;
  rewrite::Any blank;
};

auto all_syntax() {
  return std::to_array<Syntax>({
      {"split", "loop, factor, outer, inner", 4, 4, rewrite::Split()},
      {"fuse", "outer, inner, ..., fused", 3, kAny, rewrite::Fuse()},
      {"reorder", "outermost, ..., innermost", 2, kAny, rewrite::Reorder()},
      {"bind", "loop, block.x or thread.x", 2, 2, rewrite::Bind()},
      {"parallel", "loop", 1, 1, rewrite::Parallel()},
      {"unroll", "loop", 1, 1, rewrite::Unroll()},
      {"vector", "loop", 1, 1, rewrite::Vector()},
      {"lanes", "reduction, count, lane", 3, 3, rewrite::Lanes()},
      {"pieces", "reduction, limit, piece[, window]", 3, 4, rewrite::Pieces()},
      {"stage", "tensor, shared or local, loop", 3, 3, rewrite::Stage()},
      {"experimental.pack", "tensor, axis", 2, 2, rewrite::Pack()},
      {"experimental.align", "reduction, multiple", 2, 2, rewrite::Align()},
      {"experimental.fuse_across", "line, walk, fused", 3, 3, rewrite::FuseAcross()},
      {"experimental.lanes_y", "reduction, count, lane", 3, 3, rewrite::LanesY()},
      {"experimental.gangs", "reduction, terms, limit, gang", 4, 4, rewrite::Gangs()},
      {"experimental.share", "reduction, lanes", 2, 2, rewrite::Share()},
      {"experimental.parts", "reduction, count, part", 3, 3, rewrite::Parts()},
      {"experimental.bands", "reduction, height, band", 3, 3, rewrite::Bands()},
      {"experimental.densify", "reduction[, narrow]", 1, 2, rewrite::Densify()},
      {"experimental.tiles",
       "rows, columns, fma or mma or wgmma, row groups, column groups, depth, stages, ahead, copy warps[, "
       "packed]",
       9, 10, rewrite::Tiles()},
      {"experimental.panels", "tensor, lanes", 2, 2, rewrite::Panels()},
      {"experimental.strip", "tensor, loop, lanes", 3, 3, rewrite::Strip()},
      {"experimental.blocks", "reduction, coordinates, lines, band", 4, 4, rewrite::Blocks()},
      {"experimental.slices", "reduction, count, window, slice", 4, 4, rewrite::Slices()},
      {"experimental.prefetch", "tensor, loop, distance", 3, 3, rewrite::Prefetch()},
      {"experimental.stream", "tensor", 1, 1, rewrite::Stream()},
      {"experimental.sink", "loop", 1, 1, rewrite::Sink()},
      {"experimental.phases", "loop", 1, 1, rewrite::Phases()},
      {"experimental.defer", "loop, stores", 2, 2, rewrite::Defer()},
      {"experimental.owners", "loop, count", 2, 2, rewrite::Owners()},
  });
}

// Each rewrite's arguments by their places, for reading and for spelling. A tensor comes after the loop in
// which it is looked for.
template <class Text>
void visit_arguments(rewrite::Any& any, Text& text) {
  using namespace rewrite;
  std::visit(
      Overloaded{
          [&](Split& it) {
            text.loop(0, it.loop).number(1, it.factor, 1, kLarge).new_loop(2, it.outer).new_loop(3, it.inner);
          },
          [&](Fuse& it) { text.loops(it.loops, 1).new_loop(it.loops.size(), it.fused); },
          [&](Reorder& it) { text.loops(it.loops, 0); },
          [&](Bind& it) { text.loop(0, it.loop).axis(1, it.axis); },
          [&](Lanes& it) {
            text.loop(0, it.reduction).number(1, it.count, 2, kBlockWidth).new_loop(2, it.lane);
          },
          [&](Pieces& it) {
            text.loop(0, it.reduction).number(1, it.limit, 1, kLarge).new_loop(2, it.piece);
            if (it.window != 0 || text.size() > 3) text.number(3, it.window, 0, kLarge);
          },
          [&](Stage& it) { text.space(1, it.space).loop(2, it.loop).tensor(0, it.tensor, it.loop); },
          [&](Pack& it) {
            text.tensor(0, it.tensor).number(1, it.axis, 0, std::ssize(it.tensor->shape) - 1);
          },
          [&](Align& it) { text.loop(0, it.reduction).number(1, it.multiple, 2, 16); },
          [&](FuseAcross& it) { text.loop(0, it.line).loop(1, it.walk).new_loop(2, it.fused); },
          [&](LanesY& it) {
            text.loop(0, it.reduction).number(1, it.count, 2, kBlockWidth).new_loop(2, it.lane);
          },
          [&](Gangs& it) {
            text.loop(0, it.reduction)
                .number(1, it.terms, 1, 1024)
                .number(2, it.limit, 1, kLarge)
                .new_loop(3, it.gang);
          },
          [&](Share& it) { text.loop(0, it.reduction).loop(1, it.lanes); },
          [&](Parts& it) { text.loop(0, it.reduction).number(1, it.count, 2, 1024).new_loop(2, it.part); },
          [&](Bands& it) {
            text.loop(0, it.reduction)
                .number(1, it.height, kBandHeights.front(), kBandHeights.back())
                .new_loop(2, it.band);
          },
          [&](Densify& it) { text.loop(0, it.reduction).flag(1, it.is_narrow, "narrow"); },
          [&](Tiles& it) {
            text.loop(0, it.row)
                .loop(1, it.column)
                .unit(2, it.unit)
                .number(3, it.row_groups, 1, 32)
                .number(4, it.column_groups, 1, 32);
            text.number(5, it.depth, 8, 512)
                .number(6, it.stages, 2, 8)
                .number(7, it.ahead, 1, 7)
                .number(8, it.copy_warps, 0, 16)
                .flag(9, it.packs_left, "packed");
          },
          [&](Panels& it) { text.tensor(0, it.tensor).loop(1, it.lanes); },
          [&](Strip& it) { text.loop(1, it.loop).loop(2, it.lanes).tensor(0, it.tensor, it.loop); },
          [&](Blocks& it) {
            text.loop(0, it.reduction)
                .number(1, it.coordinates, 1, kLarge)
                .number(2, it.lines, 1, 4096)
                .new_loop(3, it.band);
          },
          [&](Slices& it) {
            text.loop(0, it.reduction)
                .number(1, it.count, 2, 64)
                .number(2, it.window, 1, kLarge)
                .new_loop(3, it.slice);
          },
          [&](rewrite::Prefetch& it) {
            text.loop(1, it.loop).tensor(0, it.tensor, it.loop).number(2, it.distance, 1, 1024);
          },
          [&](Stream& it) { text.tensor(0, it.tensor); },
          [&](Sink& it) { text.loop(0, it.loop); },
          [&](Phases& it) { text.loop(0, it.loop); },
          [&](Defer& it) { text.loop(0, it.loop).new_loop(1, it.stores); },
          [&](Owners& it) { text.loop(0, it.loop).number(1, it.count, 2, 1024); },
          [&](Parallel& it) { text.loop(0, it.loop); },
          [&](Unroll& it) { text.loop(0, it.loop); },
          [&](Vector& it) { text.loop(0, it.loop); }},
      any);
}

// The global arrays in a loop, or with none in the nest. Of two with one name, the later has a number too.
std::map<std::string, Buffer> tensors_in(const Draft& draft, const Var& scope) {
  Effects effects = effects_of(scope ? draft.loop(scope).as<For>()->body : draft.nest.body);
  std::erase_if(effects.writes, [&](const Buffer& buffer) { return effects.reads.contains(buffer); });
  std::map<std::string, Buffer> named;
  std::vector<Buffer> namesakes;
  for (const std::set<Buffer>* buffers : {&effects.reads, &effects.writes}) {
    for (const Buffer& buffer : *buffers) {
      if (buffer->space == Space::Global && !named.try_emplace(buffer->name, buffer).second)
        namesakes.push_back(buffer);
    }
  }
  for (const Buffer& buffer : namesakes) {
    int number = 2;
    while (!named.try_emplace(fmt::format("{}_{}", buffer->name, number), buffer).second) ++number;
  }
  return named;
}

std::string listed(const std::set<std::string>& names) {
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

[[noreturn]] void refuse_number(size_t at, int64_t lowest, int64_t highest) {
  refuse(fmt::format("argument {} must be a number from {} to {}", at + 1, lowest, highest));
}

class Reader {
 public:
  Reader(const Rewrite& written, const Draft& draft) : written_(written), draft_(draft) {}

  size_t size() const { return written_.arguments.size(); }

  Reader& loop(size_t at, Var& var) {
    std::set<std::string> known;
    for (const auto& [each, name] : draft_.names) {
      if (name == word(at)) var = each;
      known.insert(name);
    }
    if (!var)
      refuse(fmt::format("the nest '{}' has no loop '{}'; it has {}", draft_.nest.name, word(at),
                         listed(known)));
    return *this;
  }

  // All the arguments but the last `others`.
  Reader& loops(std::vector<Var>& vars, size_t others) {
    for (size_t at = 0; at + others < size(); ++at) loop(at, vars.emplace_back());
    return *this;
  }

  Reader& new_loop(size_t at, Var& var) {
    if (word(at).find('.') != std::string::npos) refuse(fmt::format("'{}' cannot name a loop", word(at)));
    var = make_var(word(at));
    return *this;
  }

  Reader& number(size_t at, int64_t& value, int64_t lowest, int64_t highest) {
    const auto* given = std::get_if<int64_t>(&written_.arguments[at]);
    if (given == nullptr || *given < lowest || *given > highest) refuse_number(at, lowest, highest);
    value = *given;
    return *this;
  }

  Reader& tensor(size_t at, Buffer& buffer, const Var& scope = {}) {
    std::set<std::string> known;
    for (const auto& [name, each] : tensors_in(draft_, scope)) {
      if (name == word(at)) buffer = each;
      known.insert(name);
    }
    if (!buffer)
      refuse(fmt::format("'{}' is not read there; the arrays there are {}", word(at), listed(known)));
    return *this;
  }

  Reader& axis(size_t at, LoopKind& kind) {
    kind = kLoopKinds.named(word(at)).value_or(LoopKind::Serial);
    if (!is_bound_loop(kind))
      refuse("a loop is bound to block.x, block.y, block.z, thread.x, thread.y or thread.z");
    return *this;
  }

  Reader& unit(size_t at, rewrite::Unit& unit) {
    const auto named = rewrite::kUnits.named(word(at));
    if (!named) refuse("tiles are multiplied by fma, mma or wgmma");
    unit = *named;
    return *this;
  }

  // A last argument that may be left out.
  Reader& flag(size_t at, bool& is_set, std::string_view name) {
    is_set = at < size();
    if (is_set && word(at) != name) refuse(fmt::format("argument {} can only be '{}'", at + 1, name));
    return *this;
  }

  Reader& space(size_t at, Space& space) {
    space = spelling::kSpaces.named(word(at)).value_or(Space::Global);
    if (space == Space::Global) refuse("a tensor is staged in shared or in local memory");
    return *this;
  }

 private:
  const std::string& word(size_t at) const {
    const auto* text = std::get_if<std::string>(&written_.arguments[at]);
    if (text == nullptr) refuse(fmt::format("argument {} must be a name", at + 1));
    return *text;
  }

  const Rewrite& written_;
  const Draft& draft_;
};

class Speller {
 public:
  Speller(Spelt& spelt, const Draft& draft) : spelt_(spelt), draft_(draft) {}

  size_t size() const { return spelt_.written.arguments.size(); }

  Speller& loop(size_t at, const Var& var) {
    if (!var) throw InternalError(fmt::format("a strategy gave {} no loop", spelt_.written.name));
    return put(at, draft_.name_of(var));
  }
  Speller& axis(size_t at, LoopKind kind) { return put(at, std::string(kLoopKinds[kind].word)); }
  Speller& space(size_t at, Space space) { return put(at, std::string(spelling::kSpaces[space].word)); }

  Speller& unit(size_t at, rewrite::Unit unit) { return put(at, std::string(rewrite::kUnits[unit].word)); }
  Speller& flag(size_t at, bool is_set, std::string_view name) {
    return is_set ? put(at, std::string(name)) : *this;
  }

  Speller& loops(const std::vector<Var>& vars, size_t) {
    for (const Var& var : vars) loop(size(), var);
    return *this;
  }

  Speller& new_loop(size_t at, const Var& var) {
    spelt_.new_loops.push_back(var);
    return put(at, var->name);
  }

  // What could not be read back is refused here too.
  Speller& number(size_t at, int64_t value, int64_t lowest, int64_t highest) {
    if (value < lowest || value > highest) refuse_number(at, lowest, highest);
    return put(at, value);
  }

  Speller& tensor(size_t at, const Buffer& buffer, const Var& scope = {}) {
    for (const auto& [name, each] : tensors_in(draft_, scope)) {
      if (each == buffer) return put(at, name);
    }
    refuse(fmt::format("'{}' is not read there", buffer->name));
  }

 private:
  Speller& put(size_t at, Rewrite::Argument argument) {
    spelt_.written.arguments.resize(std::max(size(), at + 1));
    spelt_.written.arguments[at] = std::move(argument);
    return *this;
  }

  Spelt& spelt_;
  const Draft& draft_;
};

}  // namespace

rewrite::Any read_rewrite(const Rewrite& written, const Draft& draft) {
  const auto known = all_syntax();
  const auto* syntax = std::ranges::find(known, written.name, &Syntax::name);
  if (syntax == known.end()) {
    std::vector<std::string> names = {"nest"};
    for (const Syntax& each : known) names.emplace_back(each.name);
    const std::string hint =
        written.name.starts_with("vector") ? "; did you mean 'vector'?" : did_you_mean(written.name, names);
    kernel_error(written.span, fmt::format("unknown rewrite '{}'{}", written.name, hint));
  }
  Reader reader(written, draft);
  if (reader.size() < syntax->fewest || reader.size() > syntax->most)
    refuse(fmt::format("it is written {}({})", syntax->name, syntax->usage));
  rewrite::Any rewrite = syntax->blank;
  visit_arguments(rewrite, reader);
  return rewrite;
}

Spelt spell(rewrite::Any rewrite, const Draft& draft) {
  Spelt spelt;
  for (const Syntax& syntax : all_syntax()) {
    if (syntax.blank.index() == rewrite.index()) spelt.written.name = syntax.name;
  }
  Speller speller(spelt, draft);
  visit_arguments(rewrite, speller);
  return spelt;
}

}  // namespace sparloom::passes
