// Finds each vertex's distance from a source by a breadth-first search with a frontier, as one kernel.
//
// usage: breadth_first [GRAPH]
#include <sparloom/io.h>
#include <sparloom/sparloom.h>

#include <algorithm>
#include <cstdio>
#include <queue>
#include <random>

namespace sl = sparloom;

namespace {

constexpr const char* kSearch = R"(
kernel breadth_first(A: csr[V, V], source: i64) -> (distance: i32[V]) {
  temp arrivals: i32[V]
  temp frontier: i32[V]
  temp next: i32[V]
  distance[v] = -1
  distance[source] = 0
  arrivals[source] = 1
  frontier[0] = source
  local size: i32 = 1
  local depth: i32

  while size > 0 {
    depth += 1
    local found: i32
    for p in 0..size {
      let u = frontier[p]
      for v in A[u, :] {
        # Of all the edges that reach a vertex, only the first claims it.
        let earlier = fetch_add(arrivals[v], 1)
        if earlier == 0 {
          distance[v] = depth
          let slot = fetch_add(found, 1)
          next[slot] = v
        }
      }
    }
    for p in 0..found { frontier[p] = next[p] }
    size = found
  }
})";

// Each vertex has edges to a few at random, so some are never reached.
sl::SparseMatrix generated_graph() {
  constexpr int kVertices = 200000;
  constexpr int kDegree = 3;
  sl::SparseMatrix graph = {sl::Format::csr, kVertices, kVertices, sl::Array(sl::i32, {kVertices + 1}),
                            sl::Array(sl::i32, {int64_t{kVertices} * kDegree})};
  std::ranges::generate(graph.offsets.elements<int32_t>(), [at = 0]() mutable { return kDegree * at++; });
  std::minstd_rand random(1);  // NOLINT(*-msc*,bugprone-random-generator-seed)
  for (int32_t& end : graph.indices.elements<int32_t>()) end = static_cast<int32_t>(random() % kVertices);
  return graph;
}

std::vector<int32_t> distances_by_queue(const sl::SparseMatrix& graph) {
  const sl::Array offset_array = sl::convert(graph.offsets, sl::i64);
  const sl::Array end_array = sl::convert(graph.indices, sl::i64);
  const auto offsets = offset_array.elements<const int64_t>();
  const auto ends = end_array.elements<const int64_t>();
  std::vector<int32_t> distance(graph.rows, -1);
  distance.at(0) = 0;
  for (std::queue<int64_t> waiting({0}); !waiting.empty(); waiting.pop()) {
    const int64_t from = waiting.front();
    for (const int64_t to : ends.subspan(offsets[from], offsets[from + 1] - offsets[from])) {
      if (distance[to] >= 0) continue;
      distance[to] = distance[from] + 1;
      waiting.push(to);
    }
  }
  return distance;
}

bool search(const sl::SparseMatrix& graph) {
  const sl::Kernel kernel = sl::compile(sl::parse(kSearch));
  const sl::Device device = kernel.target().device();
  const sl::SparseMatrix a = graph.to(device);
  const sl::Array distance(sl::i32, {graph.rows}, device);
  kernel.run({{"A", a}, {"source", 0}, {"distance", distance}});
  kernel.check();

  const sl::Array on_host = distance.to(sl::Device::host());
  const auto found = on_host.elements<const int32_t>();
  std::printf("the %s reached %ld of %ld vertices, the farthest in %d steps\n",
              device.is_host() ? "CPU" : "GPU", graph.rows - std::ranges::count(found, -1), graph.rows,
              std::ranges::max(found));
  return std::ranges::equal(found, distances_by_queue(graph));
}

}  // namespace

int main(int count, char** words) {
  try {
    return search(count > 1 ? sl::read_matrix(words[1], {.pattern = true}) : generated_graph()) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
