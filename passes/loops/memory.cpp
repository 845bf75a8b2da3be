#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether no barrier is needed to order the stores to a buffer.
bool is_stored_once(const Stmt& root, const Buffer& buffer) {
  bool once = true;
  visit_stmts(root, [&](const Stmt& stmt) {
    if (const auto* node = stmt.as<Store>(); node != nullptr && node->buffer == buffer)
      once = once && is_plain(node->sharing);
    if (const auto* node = stmt.as<Copy>(); node != nullptr && node->target == buffer)
      once = once && is_plain(node->sharing);
  });
  return once;
}

}  // namespace

void check_memory(const Launch& launch, const Options& options) {
  const bool on_gpu = options.backend == Backend::Cuda;
  const int64_t most_local = on_gpu ? 64L << 10 : 256L << 20;
  int64_t local = 0;
  for (const Buffer& buffer : allocated_in(launch.body)) {
    if (buffer->space != Space::Local) continue;
    local += std::min(element_count(buffer), most_local + 1) * size_in_bytes(buffer->type);
    if (local > most_local) {
      kernel_error(
          buffer->span.source ? buffer->span : launch.span,
          fmt::format("with '{}', a thread's locals take more than {} bytes", buffer->name, most_local));
    }
  }
  const int64_t most_shared = on_gpu ? options.gpu.shared_bytes : 256L << 20;
  if (const int64_t shared = shared_bytes(launch, kSharedAlignment); shared > most_shared) {
    kernel_error(launch.span, fmt::format("a block needs {} bytes of shared memory, and the most is {}",
                                          shared, most_shared));
  }
}

Launch mark_streamed_buffers(Launch launch) {
  collect_arguments(launch);
  const Effects effects = effects_of(launch.body);
  for (LaunchBuffer& argument : launch.buffers) {
    if (argument.written)
      argument.streamed = !effects.reads.contains(argument.buffer) &&
                          (launch.barriers.empty() || is_stored_once(launch.body, argument.buffer));
  }
  return launch;
}

}  // namespace sparloom::passes
