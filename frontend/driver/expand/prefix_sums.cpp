#include "frontend/driver/expand/prefix_sums.h"

#include "frontend/driver/expand/helpers.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kRound = 256L * 8;  // THREADS * EACH
constexpr int64_t kMostBlocks = 2048;

// Each block takes `rounds` rounds of terms, and first adds up the totals of the blocks before it.
constexpr std::string_view kPrefixSums = R"(
kernel prefix_sums<Term, Sum>(terms: Term[T], count: i64, blocks: i64, rounds: i64, inout totals: i64[B],
                              inout sums: Sum[S], inout total: i64[1]) {
  const THREADS = 256
  const EACH = 8
  for block in 0..blocks - 1 bind block.x {
    shared parts: i64[THREADS]
    shared groups: i64[16]
    for t in 0..THREADS bind thread.x {
      local own: i64
      for round in 0..rounds {
        for at in 0..EACH unroll { own += terms[((block * rounds + round) * EACH + at) * THREADS + t] }
      }
      parts[t] = own
      if t < 16 { groups[t] = sum(parts[t + 16 * q] for q in 0..16) }
      if t == 0 { totals[block] = sum(groups[g] for g in 0..16) }
    }
  }
  for block in 0..blocks bind block.x {
    shared parts: i64[THREADS]
    shared groups: i64[16]
    for t in 0..THREADS bind thread.x {
      parts[t] = sum(totals[q * THREADS + t] for q in 0..ceil_div(block - t, THREADS))
      if t < 16 { groups[t] = sum(parts[t + 16 * q] for q in 0..16) }
      local carried: i64 = sum(groups[g] for g in 0..16)
      for round in 0..rounds {
        let first = ((block * rounds + round) * THREADS + t) * EACH
        local own: Term[EACH]
        for at in 0..EACH unroll { own[at] = select(first + at < count, terms[first + at], 0) }
        parts[t] = sum(own[at] for at in 0..EACH)
        if t < 16 { groups[t] = sum(parts[16 * t + q] for q in 0..16) }
        local before: i64 = carried + sum(groups[g] for g in 0..t / 16) + sum(parts[q] for q in t / 16 * 16..t)
        carried += sum(groups[g] for g in 0..16)
        for at in 0..EACH unroll {
          if first + at <= count { sums[first + at] = Sum(before) }
          if first + at == count { total[0] = before }
          before += own[at]
        }
      }
    }
  }
}
)";

}  // namespace

void prefix_sums(const PatternJob& job, const DenseView& terms, int64_t count, const DenseView& sums,
                 const DenseView& total) {
  const int64_t all_rounds = count / kRound + 1;
  // The simulator's inputs are too small to need several rounds.
  const int64_t most_blocks = job.compiler.target().kind == Target::Kind::sim ? 2 : kMostBlocks;
  const int64_t rounds = (all_rounds + most_blocks - 1) / most_blocks;
  const int64_t blocks = (all_rounds + rounds - 1) / rounds;
  const Array totals = job.room(Type::i64, blocks);
  run_helper(job.compiler, kPrefixSums, {{"Term", terms.type}, {"Sum", sums.type}},
             {{"terms", terms},
              {"count", count},
              {"blocks", blocks},
              {"rounds", rounds},
              {"totals", totals.view()},
              {"sums", sums},
              {"total", total}},
             job.stream);
}

}  // namespace sparloom::driver
