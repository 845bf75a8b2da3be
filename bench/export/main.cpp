// Times exported CUDA against the library's direct call, and checks that both give the same results.
#include <dlfcn.h>
#include <fmt/format.h>
#include <sparloom/sparloom.h>
#include <sparloom/tools.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "bench/common/data.h"
#include "bench/common/matrices.h"
#include "bench/common/table.h"

namespace bench {
namespace {

namespace sl = sparloom;

// An exported kernel that nvcc has built. It stays loaded.
class Built {
 public:
  explicit Built(const sl::tools::Exported& files) : name_(files.name) {
    static int count = 0;
    const std::filesystem::path folder =
        std::filesystem::temp_directory_path() / fmt::format("sparloom-export-{}-{}", getpid(), ++count);
    std::filesystem::create_directory(folder);
    const std::string stem = folder / name_;
    std::ofstream(stem + ".h") << files.header;
    std::ofstream(stem + ".cu") << files.source;
    const std::string command =
        fmt::format("nvcc -std=c++17 -O2 -arch=native -shared -Xcompiler -fPIC '{0}.cu' -o '{0}.so'", stem);
    if (std::system(command.c_str()) == 0) library_ = dlopen((stem + ".so").c_str(), RTLD_NOW);
    std::filesystem::remove_all(folder);
    if (library_ == nullptr) throw std::runtime_error("nvcc could not build it");
  }

  template <class... Values>
  void call(const std::string& function, Values... values) const {
    if (find<int(Values...)>(function)(values...) != 0)
      throw std::runtime_error(find<const char*()>("error")());
  }

 private:
  template <class Function>
  Function* find(const std::string& function) const {
    return reinterpret_cast<Function*>(dlsym(library_, (name_ + "_" + function).c_str()));
  }

  std::string name_;
  void* library_ = nullptr;
};

template <class T>
sl::Array on_gpu(const std::vector<T>& values, const sl::Extents& shape) {
  return sl::Array::copy_of(sl::view(values.data(), shape), sl::Target::cuda().device());
}

sl::Array random_floats(const sl::Extents& shape, uint64_t seed) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return on_gpu(random_values<float>(count, seed), shape);
}

sl::SparseMatrix on_gpu(const Matrix& matrix) {
  return {sl::Format::csr,
          matrix.rows,
          matrix.columns,
          on_gpu(matrix.offsets, {matrix.rows + 1}),
          on_gpu(matrix.indices, {matrix.entries()}),
          on_gpu(matrix.values, {matrix.entries()})};
}

// The wall-clock microseconds a call, with no graph, until the last has ended.
double microseconds_in_a_loop(const std::function<void()>& call, const std::function<void()>& wait) {
  constexpr int kCalls = 200;
  std::vector<double> rounds(7);
  for (double& seconds : rounds) {
    seconds = seconds_of([&] {
      for (int turn = 0; turn < kCalls; ++turn) call();
      wait();
    });
  }
  return median(rounds) / kCalls * 1e6;
}

// `sizes` and `inputs` are the exported function's first parameters. The output is its last array.
template <class Sizes, class... Inputs>
std::vector<Cell> race(const std::string& file, std::vector<sl::Argument> arguments, const sl::Extents& shape,
                       const Sizes& sizes, Inputs... inputs) {
  const sl::Kernel kernel = sl::compile(sl::load(file), sl::Target::cuda());
  const sl::Device gpu = kernel.target().device();
  const sl::Array wanted(sl::f32, shape, gpu), got(sl::f32, shape, gpu);
  arguments.emplace_back(kernel.parameters().back().name, wanted.view());
  const Built built(sl::tools::Variant::direct(kernel, arguments).exported());
  size_t bytes = 0;
  std::apply([&](auto... size) { built.call("workspace_bytes", size..., &bytes); }, sizes);
  const sl::Array workspace(sl::u8, {static_cast<int64_t>(bytes)}, gpu);

  const auto library = [&](sl::Stream stream) { kernel.run(arguments, stream); };
  const auto exported = [&](sl::Stream stream) {
    std::apply(
        [&](auto... size) {
          built.call("launch", size..., inputs..., got.data(), workspace.data(), bytes, stream);
        },
        sizes);
  };
  const double library_loop = microseconds_in_a_loop([&] { library(nullptr); }, [&] { kernel.check(); });
  const double exported_loop =
      microseconds_in_a_loop([&] { exported(nullptr); }, [&] { built.call("check", sl::Stream()); });
  const double library_graph = sl::tools::measure(kernel, library) * 1e6;
  const double exported_graph = sl::tools::measure(kernel, exported) * 1e6;
  built.call("check", sl::Stream());
  require_close(got.to({}).elements<const float>(), wanted.to({}).elements<const float>(), 1e-6);
  return {library_graph, exported_graph, exported_graph / library_graph,
          library_loop,  exported_loop,  exported_loop / library_loop};
}

std::vector<Cell> race_spmm(const std::string& examples, const Matrix& matrix, int64_t width) {
  const sl::SparseMatrix a = on_gpu(matrix);
  const sl::Array b = random_floats({a.columns, width}, 1);
  return race(examples + "/spmm.loom", {{"A", a.view()}, {"B", b.view()}}, {a.rows, width},
              std::tuple(a.rows, a.columns, width, matrix.entries()), a.offsets.data(), a.indices.data(),
              a.values.data(), b.data());
}

std::vector<Cell> race_gat(const std::string& examples, const Matrix& matrix, int64_t heads, int64_t width) {
  const sl::SparseMatrix a = on_gpu(matrix);
  const sl::Array left = random_floats({a.rows, heads}, 1), right = random_floats({a.rows, heads}, 2);
  const sl::Array x = random_floats({a.rows, heads, width}, 3);
  return race(examples + "/gat.loom",
              {{"A", a.view()}, {"left", left.view()}, {"right", right.view()}, {"X", x.view()}}, x.shape(),
              std::tuple(a.rows, heads, width, matrix.entries()), a.offsets.data(), a.indices.data(),
              left.data(), right.data(), x.data());
}

std::vector<Cell> race_gather(const std::string& examples, int64_t side) {
  const sl::Array source = random_floats({side, side}, 1);
  const sl::Array index =
      on_gpu(random_values<int64_t>(side * side, 2, 0, static_cast<double>(side)), {side, side});
  return race(examples + "/gather.loom", {{"src", source.view()}, {"index", index.view()}}, {side, side},
              std::tuple(side, side, side), source.data(), index.data());
}

int race_all(const std::string& examples) {
  Table table("Exported CUDA against a direct call, in microseconds", {{"Library, in a graph"},
                                                                       {"Exported"},
                                                                       {"Ratio", Column::Kind::Cost},
                                                                       {"Library, in a loop"},
                                                                       {"Exported"},
                                                                       {"Ratio", Column::Kind::Cost}});
  for (const int64_t vertices : {3'000, 170'000}) {
    const Matrix graph = power_law(vertices, 14 * vertices);
    for (const int64_t width : {47, 128}) {
      table.add_row(fmt::format("SpMM, {} rows, {} wide", vertices, width),
                    [&] { return race_spmm(examples, graph, width); });
    }
    table.add_row(fmt::format("GAT, {} rows, 8 x 16", vertices),
                  [&] { return race_gat(examples, graph, 8, 16); });
  }
  for (const int64_t side : {256, 4000})
    table.add_row(fmt::format("Gather, {0} x {0}", side), [&] { return race_gather(examples, side); });
  return table.finish();
}

}  // namespace
}  // namespace bench

// The one argument, if there is one, is the folder of the examples.
int main(int argc, char** argv) {
  return bench::race_all(argc > 1 ? argv[1] : SPARLOOM_EXAMPLES) == 0 ? 0 : 1;
}
