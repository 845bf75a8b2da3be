// Every example against plain loops.
#include <algorithm>
#include <cmath>

#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

struct Case {
  Inputs inputs;
  Outputs expected;
  double tolerance = 0;  // the inputs are short binary fractions, so most sums are exact
};

Matrix uneven() { return random_matrix({0, 1, 31, 32, 33, 0, 600, 5, 64, 2, 0}, 90); }

Matrix square() {
  std::vector<int> lengths = {0, 300, 33, 1};
  for (int row = 4; row < 40; ++row) lengths.push_back(row % 6);
  return random_matrix(lengths, 40);
}

Numbers times(const Matrix& a, const Numbers& b, int64_t width) {
  Numbers c(a.rows * width);
  a.for_each([&](int64_t i, int64_t j, int64_t at) {
    for (int64_t k = 0; k < width; ++k) c[i * width + k] += a.values[at] * b[j * width + k];
  });
  return c;
}

Numbers transpose_times(const Matrix& a, const Numbers& x) {
  Numbers y(a.columns);
  a.for_each([&](int64_t i, int64_t j, int64_t at) { y[j] += a.values[at] * x[i]; });
  return y;
}

Case spmm_of_width(int64_t width) {
  const Dense b = random_floats(f32, {90, width});
  return {{{"A", uneven()}, {"B", b}}, {{"C", times(uneven(), b.values, width)}}};
}

Case spmm() { return spmm_of_width(32); }

Case spmv() {
  const Dense x = random_floats(f64, {90});
  return {{{"A", uneven().of(f64)}, {"x", x}}, {{"y", times(uneven(), x.values, 1)}}};
}

Case spmv_transposed() {
  const Dense x = random_floats(f64, {11});
  return {{{"A", uneven().of(f64)}, {"x", x}}, {{"y", transpose_times(uneven(), x.values)}}};
}

Case ge_spmm() {
  Matrix a = uneven();
  std::ranges::fill(a.values, 1);
  const Dense feat = random_floats(f32, {90, 70});
  return {{{"indptr", vector_of(i32, a.offsets)}, {"indices", vector_of(i32, a.indices)}, {"feat", feat}},
          {{"out", times(a, feat.values, 70)}}};
}

Case sddmm() {
  const Dense x = random_floats(f32, {11, 36});
  const Dense y = random_floats(f32, {90, 36}, 2);
  Numbers s(uneven().values.size());
  uneven().for_each([&](int64_t i, int64_t j, int64_t at) {
    for (int f = 0; f < 36; ++f) s[at] += x(i, f) * y(j, f);
  });
  return {{{"A", uneven()}, {"X", x}, {"Y", y}}, {{"S", s}}};
}

Case gather() {
  const Dense src = random_floats(f32, {7, 36});
  const Dense index = random_indices(i64, {50, 36}, 7);
  Numbers out;
  for (int at = 0; at < 50 * 36; ++at) out.push_back(src(static_cast<int64_t>(index[at]), at % 36));
  return {{{"src", src}, {"index", index}}, {{"out", out}}};
}

Case scatter_add() {
  const Dense src = random_floats(f32, {700, 12});
  const Dense index = random_indices(i64, {700}, 5);
  const Dense out = random_floats(f32, {8, 12}, 2);
  Numbers sums = out.values;
  for (int at = 0; at < 700 * 12; ++at) sums[static_cast<size_t>(index[at / 12]) * 12 + at % 12] += src[at];
  return {{{"src", src}, {"index", index}, {"out", out}}, {{"out", sums}}};
}

Case embedding_bag() {
  const Matrix bags = random_matrix({3, 0, 70, 1, 1, 1, 9}, 4);
  const Dense table = random_floats(f16, {4, 24});
  Numbers out(size_t{7} * 24);
  Numbers counts(7);
  bags.for_each([&](int64_t bag, int64_t id, int64_t) {
    if (id == 2) return;
    ++counts[bag];
    for (int d = 0; d < 24; ++d) out[bag * 24 + d] += table(id, d);
  });
  for (size_t at = 0; at < out.size(); ++at) out[at] /= std::max(counts[at / 24], 1.0);
  return {{{"table", table},
           {"ids", vector_of(i64, bags.indices)},
           {"offsets", vector_of(i64, bags.offsets)},
           {"padding", int64_t{2}}},
          {{"out", out}},
          1e-6};
}

Case gcn() {
  Matrix a = square();
  const Dense scale = random_floats(f32, {40});
  const Dense h = random_floats(f32, {40, 20}, 2);
  const Dense bias = random_floats(f32, {20}, 3);
  a.for_each([&](int64_t i, int64_t j, int64_t at) { a.values[at] = scale[i] * scale[j]; });
  Numbers y = times(a, h.values, 20);
  for (int at = 0; at < 40 * 20; ++at) y[at] = std::max(0.0, y[at] + bias[at % 20]);
  return {{{"A", square()}, {"scale", scale}, {"H", h}, {"bias", bias}}, {{"Y", y}}};
}

Case neighbour_max() {
  const Dense x = random_floats(f32, {90, 6});
  Numbers y(size_t{11} * 6);
  Numbers winner(y.size(), -1);
  uneven().for_each([&](int64_t i, int64_t j, int64_t) {
    for (int64_t f = 0, at = i * 6; f < 6; ++f, ++at) {
      if (winner[at] >= 0 && std::pair(x(j, f), -static_cast<double>(j)) < std::pair(y[at], -winner[at]))
        continue;
      y[at] = x(j, f);
      winner[at] = static_cast<double>(j);
    }
  });
  return {{{"A", uneven()}, {"X", x}}, {{"Y", y}, {"winner", winner}}};
}

Case gat() {
  Dense left = random_floats(f32, {40, 2});
  left.values[2] = 200;  // its exponential overflows unless the peak is taken off
  const Dense right = random_floats(f32, {40, 2}, 2);
  const Dense x = random_floats(f32, {40, 2, 8}, 3);
  Numbers y(x.values.size());
  Numbers totals(left.values.size());
  square().for_each([&](int64_t i, int64_t j, int64_t) {
    for (int h = 0; h < 2; ++h) {
      const double raw = left(i, h) + right(j, h);
      const double weight = std::exp(std::max(raw, 0.2 * raw));
      totals[i * 2 + h] += weight;
      for (int d = 0; d < 8; ++d) y[(i * 2 + h) * 8 + d] += weight * x[(j * 2 + h) * 8 + d];
    }
  });
  for (size_t at = 0; at < y.size(); ++at) y[at] = totals[at / 8] > 0 ? y[at] / totals[at / 8] : 0;
  return {{{"A", square()}, {"left", left}, {"right", right}, {"X", x}}, {{"Y", y}}, 1e-4};
}

Case grouped_gemm() {
  const std::vector<std::array<int, 3>> shapes = {
      {1, 2, 1}, {0, 3, 2}, {33, 17, 35}, {4, 0, 3}, {10, 70, 17}};
  const Dense a = random_floats(f32, {2 + 33 * 17 + 10 * 70});
  const Dense b = random_floats(f32, {2 + 3 * 2 + 17 * 35 + 70 * 17}, 2);
  Numbers c;
  int a_start = 0;
  int b_start = 0;
  for (const auto& [m, k, n] : shapes) {
    for (int at = 0; at < m * n; ++at) {
      double& sum = c.emplace_back();
      for (int l = 0; l < k; ++l) sum += a[a_start + at / n * k + l] * b[b_start + l * n + at % n];
    }
    a_start += m * k;
    b_start += k * n;
  }
  return {{{"m", vector_of(i64, {1, 0, 33, 4, 10})},
           {"k", vector_of(i64, {2, 3, 17, 0, 70})},
           {"n", vector_of(i64, {1, 2, 35, 3, 17})},
           {"A", a},
           {"B", b}},
          {{"C", c}}};
}

// Sets `old` to the unit vector along `product - factor * old`, and gives that one's length.
double next_direction(const Numbers& product, double factor, Numbers& old) {
  double squares = 0;
  for (size_t at = 0; at < old.size(); ++at) {
    old[at] = product[at] - factor * old[at];
    squares += old[at] * old[at];
  }
  for (double& value : old) value /= std::sqrt(squares);
  return std::sqrt(squares);
}

Case lsqr_step() {
  const Dense u = random_floats(f64, {11});
  const Dense v = random_floats(f64, {90}, 2);
  Numbers next_u = u.values;
  Numbers next_v = v.values;
  const double beta = next_direction(times(uneven(), v.values, 1), 0.5, next_u);
  const double alpha = next_direction(transpose_times(uneven(), next_u), beta, next_v);
  return {{{"A", uneven().of(f64)}, {"u", u}, {"v", v}, {"alpha", Dense{f64, {}, {0.5}}}},
          {{"u", next_u}, {"v", next_v}, {"alpha", {alpha}}, {"beta", {beta}}},
          1e-13};
}

const std::map<std::string, Case (*)()>& cases() {
  static const std::map<std::string, Case (*)()> kCases = {{"embedding_bag", embedding_bag},
                                                           {"gat", gat},
                                                           {"gather", gather},
                                                           {"gcn", gcn},
                                                           {"ge_spmm", ge_spmm},
                                                           {"ge_spmm_scheduled", spmm},
                                                           {"grouped_gemm", grouped_gemm},
                                                           {"lsqr_step", lsqr_step},
                                                           {"neighbour_max", neighbour_max},
                                                           {"scatter_add", scatter_add},
                                                           {"sddmm", sddmm},
                                                           {"spmm", spmm},
                                                           {"spmv", spmv},
                                                           {"spmv_transposed", spmv_transposed}};
  return kCases;
}

// An error in one example leaves the others to run.
void for_each_example(const std::function<void(const std::string& text, const Case&)>& test) {
  for (const auto& [name, make] : cases()) {
    SCOPED_TRACE(name);
    try {
      test(example(name), make());
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

std::string with_schedule_from(const std::string& explanation, std::string text) {
  if (const size_t own = text.find("  schedule "); own != std::string::npos)
    text.replace(own, std::string::npos, "}");
  const size_t begin = explanation.find("\nschedule ");
  const size_t end = explanation.find("\n}\n", begin);
  return text.insert(text.rfind('}'), explanation.substr(begin, end + 3 - begin));
}

class Examples : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Examples);

TEST_P(Examples, MatchPlainLoops) {
  for_each_example([](const std::string& text, const Case& test) {
    expect_outputs(kernel(text), test.inputs, test.expected, test.tolerance);
  });
}

TEST_P(Examples, SpmmTakesAnyWidth) {
  const Kernel product = kernel(example("spmm"));
  for (const int64_t width : {0, 1, 3, 33, 128}) {
    SCOPED_TRACE(width);
    const Case test = spmm_of_width(width);
    expect_outputs(product, test.inputs, test.expected);
  }
}

TEST_P(Examples, ProductsTakeEveryFormatAndIndexWidth) {
  for (const auto& [word, format] :
       {std::pair("csr", Format::csr), {"csc", Format::csc}, {"coo", Format::coo}}) {
    for (const std::string name : {"spmv", "spmv_transposed"}) {
      SCOPED_TRACE(name + " " + word);
      Case test = cases().at(name)();
      auto& a = std::get<Matrix>(test.inputs["A"]);
      a = a.as(format);
      (name == "spmv" ? a.index_type : a.offset_type) = i64;
      std::string text = example(name);
      expect_outputs(kernel(text.replace(text.find("csr<"), 3, word)), test.inputs, test.expected);
    }
  }
}

TEST_P(Examples, APlanTakesMisalignedTensorsLater) {
  for_each_example([](const std::string& text, const Case& test) {
    const Kernel compiled = kernel(text);
    const Call aligned(compiled, test.inputs);
    Inputs inputs = test.inputs;
    for (const auto& [name, values] : test.expected) {
      inputs.emplace(name, Dense{aligned.view(name).type, aligned.view(name).shape});
    }
    for (auto& [name, input] : inputs) {
      if (auto* tensor = std::get_if<Dense>(&input)) tensor->shift = 1;
    }
    const Call misaligned(compiled, inputs);
    const std::vector<Argument> shown = aligned.arguments();
    Plan plan = compiled.plan(shown);
    for (const Call* call : {&misaligned, &aligned}) {
      const std::vector<Argument> arguments = call->arguments();
      plan.run(arguments);
      plan.check();
      call->expect(test.expected, test.tolerance);
    }
  });
}

TEST_P(Examples, PastingTheScheduleBackGivesTheSameSource) {
  for_each_example([](const std::string& text, const Case& test) {
    const Kernel automatic = kernel(text);
    EXPECT_EQ(kernel(with_schedule_from(automatic.explain(), text)).source(), automatic.source());

    const Call call(automatic, test.inputs);
    const std::vector<Argument> arguments = call.arguments();
    const PlanOptions options = {.constant = call.input_names()};
    const tools::Variant planned = tools::Variant::planned(automatic, arguments, options);
    const Kernel pasted = kernel(with_schedule_from(planned.explain(), text));
    EXPECT_EQ(tools::Variant::planned(pasted, arguments, options).source(), planned.source());
  });
}

}  // namespace
}  // namespace sparloom::test
