// Random formulas over sparse tensors: their text, and their meaning worked out place by place.
#pragma once

#include <functional>

#include "tests/frontend/sparse/entries.h"
#include "tests/support/dice.h"

namespace sparloom::test {

struct MaybeAbsent {
  double value = 0;
  bool is_present = true;
};

struct Point {
  std::map<std::string, int64_t> variables;
  std::map<std::string, double> entries;  // that walks have reached, by their text, such as "A[i, j]"
};

struct Formula {
  std::string text;
  std::function<MaybeAbsent(const Point&)> at;
  bool is_sparse = false;  // the compiler can tell that it is absent somewhere
};

// Every axis has one extent. The values are small whole numbers, so that most results are exact.
struct SparseWorld {
  int64_t extent = 0;
  std::map<std::string, std::string> formats;  // of the matrices that a formula may read
  std::map<std::string, Entries> tensors;      // those, and `T`, which has three axes
  Dense matrix, vector, places;                // `X`, `x` and `at`

  static SparseWorld drawn(Dice& dice);
  MaybeAbsent sum_at(const std::string& tensor, const std::vector<int64_t>& place) const;
  std::string parameters() const;
  SparseInputs inputs() const;
};

class FormulaDrawer {
 public:
  // With `for_pattern`, a maximum or the like over nothing may be absent.
  FormulaDrawer(Dice& dice, const SparseWorld& world, bool for_pattern, bool is_exact = false)
      : dice_(dice), world_(world), for_pattern_(for_pattern), is_exact_(is_exact) {}

  // `entries` are the texts of those that walks around it have reached.
  Formula value(const std::vector<std::string>& variables, int depth,
                const std::vector<std::string>& entries = {});
  Formula condition(const std::vector<std::string>& variables, int depth,
                    const std::vector<std::string>& entries = {});
  // A product that the statement sums over variables of its own.
  Formula chain(const std::string& from, const std::string& to);

  // What a variable runs over. `visit` is called with each point.
  struct Domain {
    std::string text;
    std::string entry;  // that it reaches, if it is a walk
    std::function<void(Point, const std::function<void(const Point&)>& visit)> for_each;
    bool is_sparse = true;
  };
  Domain domain(const std::string& variable, const std::vector<std::string>& outer);

 private:
  std::string matrix();
  Formula element(const std::string& tensor, const std::vector<std::string>& indices,
                  const std::vector<std::string>& entries);
  Formula leaf(const std::vector<std::string>& variables, const std::vector<std::string>& entries);
  Formula reduction(std::vector<std::string> variables, int depth, std::vector<std::string> entries);
  Domain walk(const std::string& variable, const std::vector<std::string>& outer);

  Dice& dice_;
  const SparseWorld& world_;
  bool for_pattern_;
  bool is_exact_;  // what is drawn now gets compared
  int variables_ = 0;
};

}  // namespace sparloom::test
