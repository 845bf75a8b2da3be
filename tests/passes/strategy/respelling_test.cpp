// A random kernel gets the same strategy however it is spelt.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <regex>

#include "tests/support/dice.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using Words = std::vector<std::string>;

struct Factor {
  std::string parameters;
  std::string value;
  std::string indices;  // that the value uses
};

// The output's cell is a reduction over `j` of a product.
struct Contraction {
  Words indices, extents;
  std::string domain;
  std::string reduction = "sum";
  std::string output_type;
  std::vector<Factor> factors;
  Job job;
};

Contraction draw(Dice& dice) {
  Contraction drawn = {.indices = {"i"}, .extents = {"M"}, .domain = "0..K"};
  const auto type = dice.one_of<std::string>({"f32", "f32", "f16", "f64"});
  drawn.output_type = type == "f64" ? type : "f32";
  const auto add = [&](const char* parameters, const char* value, const char* indices) {
    drawn.factors.push_back({std::regex_replace(parameters, std::regex("TYPE"), type), value, indices});
  };
  const auto add_axis = [&](const char* index, const char* extent, size_t place) {
    drawn.indices.emplace(drawn.indices.begin() + static_cast<long>(place), index);
    drawn.extents.emplace(drawn.extents.begin() + static_cast<long>(place), extent);
  };
  switch (dice.between(0, 4)) {
    case 0:
      add("A: TYPE[M, K]", "A[i, j]", "i, j");
      break;
    case 1:
      add("A: TYPE[G, M, K]", "A[g, i, j]", "g, i, j");
      add_axis("g", "G", dice.between(0, 1));
      break;
    case 2:
      add("A: TYPE[K], at: i32[M + 1]", "A[j]", "j");
      drawn.domain = "at[i]..at[i + 1]";
      break;
    default:
      add("A: csr<TYPE>[M, K]", "A[i, j]", "");
      drawn.domain = "A[i, :]";
  }
  const int64_t second = dice.between(0, 4);
  if (second == 0) add("B: TYPE[K]", "B[j]", "j");
  if (second == 1) add("B: TYPE[N, K]", "B[k, j]", "j, k");
  if (second == 2) add("B: TYPE[R, N], ids: i64[K]", "B[ids[j], k]", "j, k");
  if (second > 2) add("B: TYPE[K, N]", "B[j, k]", "j, k");
  if (second > 0) add_axis("k", "N", drawn.indices.size());
  if (dice.chance(30)) add("s: TYPE[K]", "s[j]", "j");
  if (dice.chance(20)) add("r: TYPE[M]", "tanh(r[i])", "i");
  if (dice.chance(15)) drawn.reduction = "max";

  drawn.job = {.sizes = {{"M", dice.one_of<int64_t>({50, 512, 3000, 100000})},
                         {"K", dice.one_of<int64_t>({24, 768, 5001, 16384})},
                         {"N", dice.one_of<int64_t>({8, 47, 128, 1024})},
                         {"G", dice.one_of<int64_t>({3, 16})},
                         {"R", 20000}},
               .density = dice.one_of<double>({0.5, 0.1, 0.01}),
               .skew = dice.one_of<double>({1.2, 2, 30}),
               .planned = dice.chance(70),
               .backend = dice.chance(65) ? ir::Backend::Cuda : ir::Backend::Cpu};
  drawn.job.skew = std::min(drawn.job.skew, 1 / drawn.job.density);
  return drawn;
}

struct Spelling {
  bool renamed = false;
  bool shuffled = false;
  bool scaled = false;
  bool in_loops = false;
  bool with_let = false;
  bool with_empty = false;
};

// Some of the new names are ones that the compiler makes up itself.
std::string renamed(const std::string& text, Dice& dice) {
  Words names = {"A_values", "A_indices", "A_dense",     "B_packed", "i_block", "k_lane",
                 "j_batch",  "piece",     "partial_sum", "row",      "x",       "Q"};
  dice.shuffle(names);
  std::string result = text;
  size_t next = 0;
  for (const char* name : {"A", "B", "C", "s", "r", "at", "ids", "i", "j", "k", "g"})
    result = std::regex_replace(result, std::regex(fmt::format("\\b{}\\b", name)), names[next++]);
  return result;
}

std::string spell(const Contraction& drawn, const Spelling& spelling, Dice& dice) {
  Words parameters;
  Words factors;
  std::string body;
  for (const Factor& factor : drawn.factors) {
    parameters.push_back(factor.parameters);
    factors.push_back(factor.value);
    if (!spelling.with_let || factor.indices.empty()) continue;
    factors.back() = fmt::format("part{}[{}]", factors.size(), factor.indices);
    body += fmt::format("let {} = {}\n", factors.back(), factor.value);
  }
  if (spelling.scaled)
    factors.insert(factors.begin() + dice.between(0, std::ssize(factors)),
                   dice.one_of<std::string>({"2", "0.125", "-1.5"}));
  if (spelling.shuffled) dice.shuffle(factors);
  const std::string cell = fmt::format("C[{}]", fmt::join(drawn.indices, ", "));
  const std::string term = fmt::format("{}", fmt::join(factors, " * "));
  const char* empty = !spelling.with_empty ? "" : drawn.reduction == "sum" ? ", empty = 0" : ", empty = -inf";
  std::string statement =
      fmt::format("{} = {}({} for j in {}{})", cell, drawn.reduction, term, drawn.domain, empty);
  if (spelling.in_loops) {
    if (drawn.reduction == "sum" && dice.chance(70))
      statement = fmt::format("for j in {} {{ {} += {} }}", drawn.domain, cell, term);
    for (size_t axis = drawn.indices.size(); axis-- > 0;)
      statement =
          fmt::format("for {} in 0..{} {{ {} }}", drawn.indices[axis], drawn.extents[axis], statement);
  }
  const std::string text =
      fmt::format("kernel drawn({}) -> (C: {}[{}]) {{\n{}{}\n}}", fmt::join(parameters, ", "),
                  drawn.output_type, fmt::join(drawn.extents, ", "), body, statement);
  return spelling.renamed ? renamed(text, dice) : text;
}

TEST(Respelling, KeepsTheStrategy) {
  constexpr uint64_t kKernels = 150;
  for (uint64_t seed = 0; seed < kKernels; ++seed) {
    Dice dice(seed);
    const Contraction drawn = draw(dice);
    const std::string plain = spell(drawn, {}, dice);
    const std::string strategy = strategy_for(plain, drawn.job);
    for (const Spelling& spelling : std::vector<Spelling>{{.renamed = true},
                                                          {.shuffled = true},
                                                          {.scaled = true},
                                                          {.in_loops = true},
                                                          {.with_let = true},
                                                          {.with_empty = true},
                                                          {true, true, true, true, true, true}}) {
      const std::string other = spell(drawn, spelling, dice);
      EXPECT_EQ(strategy_for(other, drawn.job), strategy) << "seed " << seed << "\n"
                                                          << plain << "\n"
                                                          << other;
    }
  }
}

}  // namespace
}  // namespace sparloom::test
