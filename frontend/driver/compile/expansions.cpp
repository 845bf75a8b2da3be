#include "frontend/driver/compile/expansions.h"

#include <algorithm>

#include "frontend/driver/compile/compiler.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {

Expansions::Expansions(Target target, CompileOptions options, std::shared_ptr<backend::Backend> backend)
    : target_(target), options_(std::move(options)), backend_(std::move(backend)) {
  options_.on_warning = without_repeats(options_.on_warning);
}

Kernel Expansions::kernel_of(const ir::Program& program, const CompileOptions& options) const {
  return Kernel(
      std::shared_ptr<Kernel::State>(new Kernel::State{Compiler(program, target_, options, backend_)}));
}

Expanded Expansions::make(const ir::Program& program, const coiteration::Oracle& oracle) const {
  ir::Options described = {.barriers = static_cast<ir::BarrierMode>(options_.barriers)};
  backend_->describe(described);
  coiteration::Expansion expansion = coiteration::expand(program, described, oracle);
  // Candidates are sorted afterwards, so their order does not matter.
  CompileOptions listing = options_;
  listing.deterministic = false;
  listing.barriers = Barriers::automatic;
  listing.on_warning = [](const std::string&) {};
  std::vector<Expanded::Stage> stages;
  for (const coiteration::Stage& stage : expansion.stages) {
    Expanded::Stage& kernels = stages.emplace_back();
    if (stage.prelude) kernels.prelude = kernel_of(*stage.prelude, options_);
    if (const auto* table = std::get_if<coiteration::FillTable>(&stage.work))
      kernels.fill = kernel_of(table->fill, listing);
    if (const auto* tiles = std::get_if<coiteration::ListTiles>(&stage.work))
      kernels.fill = kernel_of(tiles->list, listing);
    const auto* pattern = std::get_if<coiteration::FindPattern>(&stage.work);
    if (pattern != nullptr) kernels.fill = kernel_of(pattern->list, listing);
    if (pattern != nullptr && pattern->count) kernels.count = kernel_of(*pattern->count, listing);
  }
  CompileOptions computing = options_;
  computing.deterministic = options_.deterministic || expansion.keeps_bits;
  const Kernel values = kernel_of(expansion.program, computing);
  return {std::move(expansion), std::move(stages), values};
}

const Expanded& Expansions::find(const ir::Program& program, const coiteration::Oracle& oracle) {
  const auto agrees = [&](const auto& entry) { return oracle(entry.first) == entry.second; };
  for (const Expanded* known : made_so_far()) {
    if (std::ranges::all_of(known->expansion.answers, agrees)) return *known;
  }
  Expanded made = make(program, oracle);
  const runtime::ForkSafeLock lock(mutex_);
  return made_.emplace_back(std::move(made));
}

std::vector<const Expanded*> Expansions::made_so_far() {
  const runtime::ForkSafeLock lock(mutex_);
  std::vector<const Expanded*> all;
  for (const Expanded& expanded : made_) all.push_back(&expanded);
  return all;
}

const ir::Program& program_of(const Kernel& kernel) { return kernel.state().compiler.signature().program; }

}  // namespace sparloom::driver
