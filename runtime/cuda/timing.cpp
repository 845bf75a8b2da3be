#include "runtime/cuda/timing.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace sparloom::runtime::cuda {
namespace {

// How long a graph, and all its replays, should take if the counts allow it.
constexpr double kGraphSeconds = 0.01;
constexpr double kReplaySeconds = 0.005;

int count_within(double seconds, double each, int fewest, int most) {
  return static_cast<int>(std::clamp<double>(seconds / std::max(each, 1e-9), fewest, most));
}

Owned recorded_event(Handle stream) {
  Handle handle = nullptr;
  require(driver().create_event(&handle, 0), "create an event");
  Owned event(handle, driver().destroy_event);
  require(driver().record_event(handle, stream), "record an event");
  return event;
}

// The rounds are queued back to back behind one that is not timed, so that the host's delays do not count.
double median_round(Handle stream, int rounds, const std::function<void()>& enqueue) {
  std::vector<Owned> events;
  for (int round = 0; round <= rounds; ++round) {
    enqueue();
    events.push_back(recorded_event(stream));
  }
  require(driver().synchronize_stream(stream), "finish the stream's work");
  std::vector<float> milliseconds(rounds);
  for (int round = 0; round < rounds; ++round) {
    require(driver().elapsed_milliseconds(&milliseconds[round], events[round].get(), events[round + 1].get()),
            "read a timer");
  }
  std::ranges::sort(milliseconds);
  return milliseconds[rounds / 2] / 1e3;
}

Owned end_capture(Handle stream) {
  Handle graph = nullptr;
  const Status status = driver().end_capture(stream, &graph);
  return {status == kSuccess ? graph : nullptr, driver().destroy_graph};
}

// Null if the work cannot be captured.
Owned capture(Handle stream, const std::function<void()>& enqueue) {
  require(driver().begin_capture(stream, kCaptureThreadLocal), "begin a capture");
  bool complete = true;
  try {
    enqueue();
  } catch (const std::runtime_error&) {
    complete = false;  // an error that is not the capture's own comes again without it
  } catch (...) {
    end_capture(stream);
    throw;
  }
  const Owned graph = end_capture(stream);
  Handle instance = nullptr;
  if (complete && graph)
    require(driver().instantiate_graph(&instance, graph.get(), 0), "instantiate a graph");
  return {instance, driver().destroy_graph_instance};
}

}  // namespace

double median_seconds(const Context& context, const std::function<void(Handle)>& work) {
  const Current api(context);
  require(api->synchronize_context(), "finish earlier work");
  const Owned owned_stream = make_stream();
  Handle stream = owned_stream.get();
  const double estimate = median_round(stream, 1, [&] { work(stream); });
  const int calls = count_within(kGraphSeconds, estimate, 1, 10);
  const std::function<void()> enqueue = [&] {
    for (int call = 0; call < calls; ++call) work(stream);
  };
  const Owned graph = capture(stream, enqueue);
  const std::function<void()> replay = [&] {
    require(api->launch_graph(graph.get(), stream), "launch a graph");
  };
  return median_round(stream, count_within(kReplaySeconds, calls * estimate, 3, 11),
                      graph ? replay : enqueue) /
         calls;
}

}  // namespace sparloom::runtime::cuda
