// Makes every execution of a launch agree with its threads running each statement together.
// Needs the output of `bind_threads`, with an index for each axis of a buffer. See docs/barriers.md.
#include <algorithm>

#include "ir/traverse.h"
#include "passes/barriers/barriers.h"
#include "passes/barriers/legalise.h"
#include "passes/barriers/prepare.h"
#include "passes/barriers/reasons.h"
#include "passes/barriers/sharing.h"
#include "passes/barriers/verify.h"
#include "passes/barriers/waits.h"

namespace sparloom::passes {
namespace {

using namespace ir;
using namespace barriers;

// The buffers with a write that nothing has vouched for.
std::set<Buffer> buffers_to_watch(const Stmt& body) {
  std::set<Buffer> watched;
  const auto note = [&](const Buffer& buffer, Sharing sharing) {
    const bool open = buffer->space == Space::Global && sharing == Sharing::Unknown && !buffer->coherent;
    if (open || buffer->space == Space::Shared) watched.insert(buffer);
  };
  visit_stmts(body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) note(store->buffer, store->sharing);
    if (const auto* copy = stmt.as<Copy>()) note(copy->target, copy->sharing);
    // One that fills a table is the compiler's own, and needs no order.
    if (const auto* fetch = stmt.as<FetchAdd>(); fetch != nullptr && fetch->target->space != Space::Global) {
      note(fetch->counter, Sharing::Unknown);
      note(fetch->target, Sharing::Unknown);
    }
  });
  return watched;
}

// The copies of an unrolled statement would each say the same.
void drop_repeated(std::vector<Note>& notes) {
  std::set<std::tuple<int, int, std::string>> seen;
  std::erase_if(notes, [&](const Note& note) {
    return !seen.emplace(note.span.line, note.span.column, note.message).second;
  });
}

class BarrierPass {
 public:
  BarrierPass(Launch& launch, const Options& options, std::set<Buffer> watched)
      : launch_(launch),
        options_(options),
        request_{.watched = std::move(watched)},
        values_(launch.threads()) {}

  void run() {
    launch_.body = separate_control_loads(launch_.body, request_.watched);
    adopt(place_waits(launch_));
    adopt(expand_unrolled_hazards(outline_));
    refuse_certain_races(launch_, outline_, request_);
    adopt(make_shared_updates_atomic(outline_, options_.deterministic, launch_.remarks));
    const bool is_manual = options_.barriers == BarrierMode::Manual && !launch_.needs_barriers;
    if (is_manual) refuse_divergent_barriers(launch_, outline_);
    // A CPU has no way to show a race, so it never goes without the barriers that the kernel needs.
    const bool on_gpu = options_.backend == Backend::Cuda;
    if (is_manual && on_gpu) {
      keep_written();
    } else {
      adopt(separate_loads_from_stores(outline_));
      place(on_gpu && options_.barriers == BarrierMode::Block);
    }
    launch_.body = publish_tiles(launch_.body);
    drop_repeated(launch_.remarks);
  }

 private:
  // A null body is a step that changed nothing.
  void adopt(const Stmt& body) {
    if (!body) return;
    launch_.body = body;
    outline_ = outline_of(launch_, request_, values_);
  }

  void keep_written() {
    for (const Node& node : outline_.nodes) {
      const auto* barrier = node.stmt.as<Barrier>();
      if (!barrier) continue;
      launch_.barriers.push_back({BarrierDecision::Outcome::Kept, barrier->width, "", node.stmt->span,
                                  node.stmt->span, "it is written, and barriers are manual"});
    }
  }

  void place(bool block_only) {
    const Hazards hazards(outline_);
    const Placement placement = cover_hazards(outline_, hazards, block_only);
    Reasons reasons = give_reasons(launch_, outline_, hazards, placement);
    launch_.barriers = std::move(reasons.decisions);
    launch_.body = legalise(outline_, placement.cover, reasons.barriers, launch_.remarks);
    // Legalising gives no local another value, though it may hide why one is uniform.
    request_.local_widths = outline_.local_widths;
    Values values(launch_.threads());
    verify_barriers(outline_of(launch_, request_, values), outline_, hazards);
  }

  Launch& launch_;
  const Options& options_;
  OutlineRequest request_;
  Values values_;
  Outline outline_;
};

}  // namespace

Launch place_barriers(Launch launch, const Options& options) {
  std::set<Buffer> watched = buffers_to_watch(launch.body);
  if (!watched.empty() || contains_stmt<Barrier>(launch.body))
    BarrierPass(launch, options, std::move(watched)).run();
  return launch;
}

}  // namespace sparloom::passes
