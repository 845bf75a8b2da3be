/* PageRank through the C interface, on a generated graph. It runs on the CPU, where malloc's memory will do.
 */
#include <math.h>
#include <sparloom/c.h>
#include <stdio.h>
#include <stdlib.h>

enum { kPages = 10000, kMostLinks = 8, kMostSteps = 200 };
static const double kDamping = 0.85;

/* links[i, j] says that page i links to page j. A page with no links shares its rank with all. */
static const char* const kStep =
    "kernel pagerank_step(links: csr[V, V], degree: f64[V], damping: f64, inout rank: f64[V])\n"
    "    -> (next: f64[V], stranded: f64[], change: f64[]) {\n"
    "  stranded[] = sum(rank[i] for i if degree[i] == 0)\n"
    "  next[j] = (1 - damping + damping * stranded[]) / V\n"
    "  next[j] += damping * sum(rank[i] / degree[i] for i in links[:, j])\n"
    "  change[] = sum(abs(next[j] - rank[j]) for j)\n"
    "  rank[j] = next[j]\n"
    "}\n";

static int32_t offsets[kPages + 1];
static int32_t targets[kPages * kMostLinks];
static double degree[kPages];
static double rank[kPages];
static double next[kPages];

static void require(sparloom_status status) {
  if (status == SPARLOOM_OK) return;
  fprintf(stderr, "%s\n", sparloom_last_error());
  exit(1);
}

static uint32_t random_below(uint32_t limit) {
  static uint32_t state = 1;
  state = state * 1664525U + 1013904223U;
  return (state >> 8) % limit;
}

/* Pages with low numbers get most of the links. */
static void make_graph(void) {
  for (int page = 0; page < kPages; ++page) {
    const int links = (int)random_below(kMostLinks + 1);
    for (int link = 0; link < links; ++link) {
      targets[offsets[page] + link] = (int32_t)random_below(1 + random_below(kPages));
    }
    offsets[page + 1] = offsets[page] + links;
    degree[page] = links;
    rank[page] = 1.0 / kPages;
  }
}

/* How far the ranks are from satisfying PageRank's equation, by plain loops. */
static double residual(void) {
  double stranded = 0;
  for (int page = 0; page < kPages; ++page) stranded += degree[page] == 0 ? rank[page] : 0;
  for (int page = 0; page < kPages; ++page) next[page] = (1 - kDamping + kDamping * stranded) / kPages;
  for (int page = 0; page < kPages; ++page) {
    for (int at = offsets[page]; at < offsets[page + 1]; ++at)
      next[targets[at]] += kDamping * rank[page] / degree[page];
  }
  double total = 0;
  for (int page = 0; page < kPages; ++page) total += fabs(next[page] - rank[page]);
  return total;
}

static sparloom_dense vector(const void* data, int32_t type, const int64_t* length) {
  return (sparloom_dense){.data = data, .type = type, .rank = 1, .shape = length};
}

int main(void) {
  make_graph();
  const int64_t pages = kPages;
  const int64_t offset_count = kPages + 1;
  const int64_t link_count = offsets[kPages];
  double stranded = 0;
  double change = 1;
  const sparloom_argument arguments[] = {
      {"links",
       SPARLOOM_SPARSE,
       {.sparse = {SPARLOOM_CSR, pages, pages, vector(offsets, SPARLOOM_I32, &offset_count),
                   vector(targets, SPARLOOM_I32, &link_count)}}},
      {"degree", SPARLOOM_DENSE, {.dense = vector(degree, SPARLOOM_F64, &pages)}},
      {"damping", SPARLOOM_REAL, {.real = kDamping}},
      {"rank", SPARLOOM_DENSE, {.dense = vector(rank, SPARLOOM_F64, &pages)}},
      {"next", SPARLOOM_DENSE, {.dense = vector(next, SPARLOOM_F64, &pages)}},
      {"stranded", SPARLOOM_DENSE, {.dense = {&stranded, SPARLOOM_F64}}},
      {"change", SPARLOOM_DENSE, {.dense = {&change, SPARLOOM_F64}}}};
  const size_t count = sizeof arguments / sizeof arguments[0];

  /* The first two arguments are constants of the plan, so a run takes the rest. */
  const char* const constants[] = {"links", "degree"};
  const sparloom_plan_options options = {.size = sizeof options, .constant = constants, .constant_count = 2};
  sparloom_kernel* kernel = NULL;
  sparloom_plan* plan = NULL;
  require(sparloom_compile(kStep, SPARLOOM_HOST, NULL, &kernel));
  require(sparloom_kernel_plan(kernel, arguments, count, &options, &plan));
  int steps = 0;
  for (; change > 1e-12 && steps < kMostSteps; ++steps)
    require(sparloom_plan_run(plan, arguments + 2, count - 2, NULL));
  sparloom_plan_free(plan);
  sparloom_kernel_free(kernel);

  int best = 0;
  for (int page = 0; page < kPages; ++page) best = rank[page] > rank[best] ? page : best;
  const double error = residual();
  printf("%d steps; page %d ranks highest, at %.6f; residual %.1e\n", steps, best, rank[best], error);
  return error < 1e-10 ? 0 : 1;
}
