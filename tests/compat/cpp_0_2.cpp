#include <sparloom/sparloom.h>

#include <algorithm>
#include <cstdio>

namespace sl = sparloom;

namespace {

using Numbers = std::vector<double>;

bool holds(const sl::Array& array, const Numbers& values) {
  return std::ranges::equal(array.elements<double>(), values);
}

bool a_generic_kernel_has_a_gradient() {
  const sl::Size N("N");
  const sl::Index i;
  sl::Program cubes("cubes");
  const sl::TypeParameter T = cubes.type_parameter("T");
  auto x = cubes.input("x", T, {N});
  auto y = cubes.output("y", T, {N});
  auto squares = cubes.temp("squares", T, {N});
  squares(i) = sl::pow(x(i), 2);
  y(i) = squares(i) * x(i);

  const Numbers input = {1, 2};
  const Numbers ones = {1, 1};
  Numbers slopes(2);
  sl::compile(sl::gradient(cubes, {"x"}), sl::Target::cpu())
      .run({{"x", sl::view(input)}, {"d_y", sl::view(ones)}, {"d_x", sl::view(slopes)}});
  return slopes == Numbers{3, 12};
}

bool a_plan_serves_every_batch() {
  const sl::Program program = sl::parse(R"(
    fn twice(x) = 2 * x
    kernel first(x: f64[T]) -> (y: f64[T]) { y[t] = x[t] }
    kernel second(x: f64[T]) -> (y: f64[T]) { y[t] = twice(x[t]) })",
                                        "two.loom", "second");
  sl::Plan plan = sl::compile(program, sl::Target::cpu()).plan({{"T", 100}}, {.dynamic = {"T"}});
  const Numbers x = {1, 2, 3};
  const sl::Array y(sl::f64, plan.shape_of("y", {{"x", sl::view(x)}}), sl::Device::host());
  plan.run({{"x", sl::view(x)}, {"y", y}});
  return holds(y, {2, 4, 6});
}

bool a_result_has_a_new_pattern() {
  const sl::Size N("N");
  const sl::Index i("i"), j("j");
  sl::Program program("symmetric");
  auto A = program.input("A", sl::csr(sl::f64), {N, N});
  auto C = program.output("C", sl::csr(sl::f64), {N, N});
  C(i, j) = A(i, j) + A(j, i);

  const std::vector<int32_t> offsets = {0, 2, 2};
  const std::vector<int32_t> columns = {0, 1};
  const Numbers values = {1, 5};
  const sl::SparseView a = {sl::Format::csr, 2, 2, sl::view(offsets), sl::view(columns), sl::view(values)};
  const sl::Kernel kernel = sl::compile(program, sl::Target::cpu());
  sl::SparseMatrix c;
  kernel.run({{"A", a}, {"C", &c}});

  sl::Plan plan = kernel.plan({{"A", a}});
  const Numbers others = {2, 3};
  const sl::Array again(sl::f64, {plan.pattern_of("C").indices.size()}, sl::Device::host());
  plan.run({{"A", sl::view(others)}, {"C", again}});
  return holds(c.values, {2, 5, 5}) && holds(again, {4, 3, 3});
}

bool a_warning_reaches_the_host() {
  int warnings = 0;
  const sl::Program program = sl::parse("kernel k(n: i64[N]) -> (y: f64[N]) { y[i] = 1 / n[i] * 0.5 }");
  const sl::Kernel kernel =
      sl::compile(program, sl::Target::cpu(), {.on_warning = [&](const std::string&) { ++warnings; }});
  const std::vector<int64_t> n = {2};
  Numbers y = {1};
  kernel.run({{"n", sl::view(n)}, {"y", sl::view(y)}});
  return warnings == 1 && y[0] == 0;
}

}  // namespace

int main() {
  int number = 0;
  for (const auto check : {a_generic_kernel_has_a_gradient, a_plan_serves_every_batch,
                           a_result_has_a_new_pattern, a_warning_reaches_the_host}) {
    ++number;
    if (check()) continue;
    std::fprintf(stderr, "check %d failed\n", number);
    return 1;
  }
}
