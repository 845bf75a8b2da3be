#include <sparloom/sparloom.h>

#include <algorithm>
#include <cstdio>

namespace sl = sparloom;

namespace {

bool holds(const sl::Array& array, std::initializer_list<float> values) {
  const sl::Array copy = array.to(sl::Device::host());
  return std::ranges::equal(copy.elements<float>(), values);
}

sl::Program built_in_cpp() {
  const sl::Size M("M"), K("K"), N("N");
  const sl::Index i("i"), j("j"), k("k");
  sl::Program spmm("spmm");
  auto A = spmm.input("A", sl::csr(sl::f32), {M, K});
  auto B = spmm.input("B", sl::f32, {K, N});
  auto C = spmm.output("C", sl::f32, {M, N});
  C(i, k) = A(i, j) * B(j, k);
  return spmm;
}

bool works(const sl::Program& program) {
  const std::vector<int32_t> offsets = {0, 2, 2, 3};
  const std::vector<int64_t> columns = {0, 2, 1};
  const std::vector<float> values = {1, 2, 3};
  const std::vector<float> numbers = {0, 1, 2, 3, 4, 5};
  const sl::Target target = sl::Target::best();
  const sl::Device device = target.device();
  const sl::SparseMatrix a = {sl::Format::csr,
                              3,
                              3,
                              sl::Array::copy_of(sl::view(offsets.data(), {4}), device),
                              sl::Array::copy_of(sl::view(columns.data(), {3}), device),
                              sl::Array::copy_of(sl::view(values.data(), {3}), device)};
  const sl::Array b = sl::Array::copy_of(sl::view(numbers.data(), {3, 2}, {1, 3}), device);

  const sl::Kernel kernel = sl::compile(program, target, {.deterministic = true});
  const sl::Array c(sl::f32, kernel.shape_of("C", {{"A", a}, {"B", b}}), device);
  const sl::Stream stream = nullptr;
  kernel.run({{"A", a}, {"B", b}, {"C", c}}, stream);
  kernel.check(stream);
  bool right = holds(c, {4, 13, 0, 0, 3, 12});

  sl::Plan plan = kernel.plan({{"A", a}, {"B", b}}, {.constant = {"A"}});
  plan.set_values("A", sl::Array::copy_of(sl::view(numbers.data(), {3}), device), stream);
  plan.run({{"B", b}, {"C", c}}, stream);
  plan.check(stream);
  right = right && holds(c, {2, 5, 0, 0, 2, 8}) && plan.memory_bytes() > 0;
  right = right && kernel.name() == "spmm" && kernel.parameters().at(2).role == sl::Parameter::Role::output;
  right = right && !kernel.source().empty() && !kernel.explain().empty();
  right = right && !plan.source().empty() && !plan.explain().empty();
  try {
    plan.run({{"B", b}});
    return false;
  } catch (const sl::Error& error) {
    return right && error.kind() == sl::Error::Kind::argument;
  }
}

}  // namespace

int main() {
  try {
    const char* text =
        "kernel spmm(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[j, k] }";
    return works(built_in_cpp()) && works(sl::parse(text)) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
