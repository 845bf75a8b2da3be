// Lines that are walked together give what they do one by one.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// Each row has the columns within `reach` of the diagonal, `spacing` apart.
Matrix banded(int64_t rows, int64_t reach, int64_t spacing = 1) {
  Matrix matrix = {rows, rows, {0}};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row - reach * spacing; column <= row + reach * spacing; column += spacing) {
      if (column >= 0 && column < rows) matrix.indices.push_back(static_cast<double>(column));
    }
    matrix.offsets.push_back(static_cast<double>(matrix.indices.size()));
  }
  matrix.values = random_floats(f32, {std::ssize(matrix.indices)}).values;
  return matrix;
}

std::string kernel_with(const std::string& statement, const std::string& type = "f32") {
  return fmt::format("kernel k(A: csr<{0}>[N, N], B: {0}[N, F], s: f32[N]) -> (C: f32[N, F]) {{\n{1}\n", type,
                     statement);
}

const std::string kProduct = "C[i, k] = A[i, j] * B[j, k]";

class Bands : public OnEveryTarget {
 protected:
  static void expect_as_one_by_one(const std::string& text, const Inputs& inputs,
                                   const std::string& more = "") {
    const Call plain(kernel(text + "}"), inputs);
    plain.run(Mode::Direct);
    const bool on_cpu = target().kind == Target::Kind::cpu;
    for (const int height : {4, 8}) {
      const std::string scheduled =
          fmt::format("{}schedule {} {{ experimental.bands(j, {}, band); {} }} }}", text,
                      on_cpu ? "cpu" : "cuda", height, on_cpu ? "" : more + "bind(k, block.y)");
      SCOPED_TRACE(scheduled);
      const Call call(kernel(scheduled, {.on_warning = [](const std::string&) {}}), inputs);
      call.run(height == 4 ? Mode::Planned : Mode::Constant);
      call.expect({{"C", plain.read("C")}}, 1e-6);
    }
  }

  static Inputs inputs_for(const Matrix& matrix) {
    return {{"A", matrix},
            {"B", random_floats(matrix.type, {matrix.rows, 3}, 2)},
            {"s", random_floats(f32, {matrix.rows}, 3)}};
  }
};
SPARLOOM_ON_EVERY_TARGET(Bands);

TEST_P(Bands, ServeAnyReductionOverRowsOrColumns) {
  for (const std::string statement :
       {"C[i, k] = max(0, s[i] + sum(s[i] * A[i, j] * s[j] * B[j, k] for j))", "C[i, k] = A[j, i] * B[j, k]",
        "C[i, k] = mean(B[j, k] for j in A[i, :])", "C[i, k] = argmax(A[i, j] + B[j, k] for j in A[i, :])",
        "C[i, k] = sum(B[j + 1, k] - B[i, k] for j in A[i, :] if j < i)"})
    expect_as_one_by_one(kernel_with(statement), inputs_for(banded(21, 2)));
}

TEST_P(Bands, TakeUnsortedRepeatedEmptyAndLongLines) {
  const Matrix untidy = random_matrix({3, 0, 90, 4, 0, 0, 0, 0, 7, 1, 2}, 11);
  expect_as_one_by_one(kernel_with(kProduct), inputs_for(untidy), "pieces(j, 16, piece); ");
  expect_as_one_by_one(kernel_with(kProduct, "f16"), inputs_for(untidy.of(f16)), "lanes(j, 4, lane); ");
  expect_as_one_by_one(kernel_with(kProduct), inputs_for({1, 1, {1, 2}, {99, 0, -5}, {7, 2, 7}}));
}

TEST_P(Bands, KeepAnInfinityFromTheLinesThatLackItsColumn) {
  Inputs inputs = inputs_for(banded(12, 1));
  std::get<Dense>(inputs["B"]).values[0] = INFINITY;
  std::get<Dense>(inputs["B"]).values[20] = NAN;
  for (const char* more : {"", "pieces(j, 2, piece); ", "lanes(j, 4, lane); "})
    expect_as_one_by_one(kernel_with(kProduct), inputs, more);
  expect_as_one_by_one(kernel_with("C[i, k] = sum(A[i, j] / (i - j + k + 2) for j in A[i, :])"), inputs);
}

TEST_P(Bands, ReportAnIndexThatOneLineGetsWrong) {
  const std::string text = kernel_with("C[i, k] = sum(B[j + 1, k] for j in A[i, :])") +
                           "schedule cpu { experimental.bands(j, 4, band) }\n"
                           "schedule cuda { experimental.bands(j, 4, band) } }";
  const Call call(kernel(text), inputs_for(banded(9, 1)));
  expect_error(Error::Kind::data, {"out of range", "'B'"}, [&] { call.run(Mode::Planned); });
}

TEST(BandChoice, FollowsHowManyColumnsNeighboursShare) {
  const auto explained = [](const std::string& statement, int64_t spacing) {
    const Kernel made = compile(parse(kernel_with(statement) + "}"), Target::sim());
    const Call call(
        made,
        {{"A", banded(20000, 15, spacing)}, {"B", Dense{f32, {20000, 64}}}, {"s", Dense{f32, {20000}}}});
    return tools::Variant::planned(made, call.arguments(), {.constant = {"A"}}).explain();
  };
  for (const std::string& statement :
       {kProduct, std::string("C[i, k] = 2 * B[j, k] * s[j] * A[j, i]"),
        std::string(
            "for v in 0..N { for u in A[v, :] { for f in 0..F { C[v, f] += A[v, u] * B[u, f] } } }")}) {
    EXPECT_THAT(explained(statement, 1), HasSubstr("experimental.bands")) << statement;
    EXPECT_THAT(explained(statement, 11), Not(HasSubstr("experimental.bands"))) << statement;
  }
}

}  // namespace
}  // namespace sparloom::test
