#include "passes/graph/repeated_nests.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Nothing unless the nest alone fills a workspace of a pass's.
std::optional<StoreNest> as_filling(const Nest& nest, const std::map<Buffer, int>& writers) {
  const std::optional<StoreNest> stores = as_store_nest(nest.body);
  if (nest.origin != Nest::Origin::Pass || !stores || stores->node().op != StoreOp::Assign)
    return std::nullopt;
  const auto found = writers.find(stores->node().buffer);
  return found != writers.end() && found->second == 1 && contains_expr<Reduce>(stores->node().value)
             ? stores
             : std::nullopt;
}

bool store_the_same(const StoreNest& first, const StoreNest& second) {
  if (first.loops.size() != second.loops.size()) return false;
  std::map<Var, Expr> renamed;
  for (size_t depth = 0; depth < first.loops.size(); ++depth) {
    if (!same_domain(first.loops[depth].domain, second.loops[depth].domain)) return false;
    renamed[second.loops[depth].var] = ref(first.loops[depth].var);
  }
  const Stmt twin = substitute(second.store, renamed);
  const Store& ours = first.node();
  const Store& theirs = *twin.as<Store>();
  return same_exprs(ours.buffer->shape, theirs.buffer->shape) && same_exprs(ours.indices, theirs.indices) &&
         same_expr(ours.value, theirs.value);
}

// How many nests write each workspace.
std::map<Buffer, int> count_writers(const Module& module) {
  std::map<Buffer, int> writers;
  for (const Workspace& workspace : steps_of<Workspace>(module.setup)) writers[workspace.buffer] = 0;
  for (const Nest& nest : steps_of<Nest>(module.run)) {
    for (const Buffer& written : effects_of(nest.body).writes) {
      if (writers.contains(written)) ++writers[written];
    }
  }
  return writers;
}

bool reads_any(const StoreNest& nest, const std::set<Buffer>& tensors) {
  const std::set<Buffer> reads = effects_of(nest.around(nest.store)).reads;
  return std::ranges::any_of(tensors, [&](const Buffer& tensor) {
    return std::ranges::count(reads, elements_of(tensor), elements_of) > 0;
  });
}

}  // namespace

void drop_repeated_nests(Module& module) {
  const std::map<Buffer, int> writers = count_writers(module);
  std::vector<StoreNest> fresh;  // whose results still hold
  std::map<Buffer, Buffer> replaced;
  for (Step& step : std::exchange(module.run, {})) {
    if (auto* nest = std::get_if<Nest>(&step)) {
      if (!replaced.empty()) nest->body = replace_buffers(nest->body, replaced);
      const std::optional<StoreNest> filling = as_filling(*nest, writers);
      const auto twin = std::ranges::find_if(
          fresh, [&](const StoreNest& earlier) { return filling && store_the_same(earlier, *filling); });
      if (filling && twin != fresh.end()) {
        replaced[filling->node().buffer] = twin->node().buffer;
        continue;
      }
      const std::set<Buffer> written = effects_of(nest->body).writes;
      std::erase_if(fresh, [&](const StoreNest& earlier) { return reads_any(earlier, written); });
      if (filling) fresh.push_back(*filling);
    } else {
      fresh.clear();
    }
    module.run.push_back(std::move(step));
  }
  std::erase_if(module.setup, [&](const Step& step) {
    return std::holds_alternative<Workspace>(step) && replaced.contains(std::get<Workspace>(step).buffer);
  });
}

}  // namespace sparloom::passes
