#include "codegen/cuda/standalone.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codegen/cuda/expressions.h"
#include "codegen/cuda/kernels.h"
#include "codegen/cuda/lines.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::Type;

constexpr std::string_view kIncludes = R"(#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>
#include <algorithm>
)";

constexpr std::string_view kRequire = R"(void sl_require(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

template <class T>
T* sl_upload(const std::vector<T>& values) {
  T* memory = nullptr;
  sl_require(cudaMalloc(&memory, values.size() * sizeof(T) + 16));
  sl_require(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

template <class T>
std::vector<T> sl_download(const T* memory, size_t count) {
  std::vector<T> values(count);
  sl_require(cudaMemcpy(values.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

template <class T, class Convert>
void sl_print_sum(const char* name, const T* memory, size_t count, Convert convert) {
  double sum = 0;
  for (const T value : sl_download(memory, count)) sum += convert(value);
  std::printf("%s: %zu elements, sum %.9g\n", name, count, sum);
}
)";

constexpr std::string_view kPattern = R"(// Eighths from -1 to 1, which every float type holds exactly.
template <class T, class Convert>
std::vector<T> sl_pattern(size_t count, Convert convert) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = convert((i * 7 % 17) / 8.0f - 1);
  return values;
}
)";

template <class T>
T element_at(const std::string& bytes, size_t index) {
  T value = 0;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

// The launches' arguments and their grids' variables.
struct Needs {
  std::map<ir::Buffer, bool> buffers;  // whether each is written
  std::set<ir::Var> scalars;
  bool faults = false;

  void add(const ir::Launch& launch) {
    for (const ir::LaunchBuffer& argument : launch.buffers) buffers[argument.buffer] |= argument.written;
    scalars.insert(launch.scalars.begin(), launch.scalars.end());
    for (const ir::Expr& extent : launch.grid) {
      if (extent) scalars.merge(ir::free_vars(extent));
    }
    faults = faults || !ir::check_sites(launch).checks.empty();
  }
};

Needs needs_of(const std::vector<ir::Step>& steps) {
  Needs needs;
  for (const ir::Launch& launch : ir::steps_of<ir::Launch>(steps)) needs.add(launch);
  for (const ir::Repeat& repeat : ir::steps_of<ir::Repeat>(steps)) {
    for (const ir::Expr& bound : {repeat.begin, repeat.end, repeat.step})
      needs.scalars.merge(ir::free_vars(bound));
  }
  for (const ir::Repeat& repeat : ir::steps_of<ir::Repeat>(steps)) needs.scalars.erase(repeat.var);
  return needs;
}

// The sample has passed the checks in a grid, and they exist only on the device.
ir::Expr unchecked(const ir::Expr& extent) {
  return ir::rewrite_exprs(extent, [](const ir::Expr& expr) {
    const auto* check = expr.as<ir::Check>();
    return check != nullptr ? check->value : expr;
  });
}

class ProgramWriter {
 public:
  ProgramWriter(const ir::Module& module, const Sample& sample)
      : sample_(sample),
        module_(module),
        has_setup_(std::ranges::any_of(
            module.setup, [](const ir::Step& step) { return std::holds_alternative<ir::Launch>(step); })) {
    kernels_ = write_kernels(module.launches(), helpers_, Linkage::Cpp);
    std::vector<ir::Step> steps = module.setup;
    steps.insert(steps.end(), module.run.begin(), module.run.end());
    needs_ = needs_of(steps);
    for (const auto& [buffer, array] : sample.arrays) names_.define(buffer);
    for (const ir::Var& var : needs_.scalars) names_.define(var);
    for (const ir::Repeat& repeat : ir::steps_of<ir::Repeat>(steps)) names_.define(repeat.var);
  }

  std::string write() {
    if (has_setup_) write_launcher("sl_set_up", "Runs once, before any call.", module_.setup);
    write_launcher("sl_run", "One call.", module_.run);
    write_main();
    std::string text =
        kernels_.summary + "//\n// Build and run: nvcc -std=c++17 -arch=native FILE.cu && ./a.out\n\n";
    if (needs_halves_) text += "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n\n";
    text += fmt::format("{}\n{}namespace kernels {{\n\n{}\n}}  // namespace kernels\n\n{}\n", kIncludes,
                        helpers_.definitions(), kernels_.text, kRequire);
    if (needs_pattern_) text += fmt::format("{}\n", kPattern);
    if (!data_.text().empty()) text += data_declarations_.text() + "\n";
    return text + host_.text() + data_.text();
  }

 private:
  // ---- Launching

  void open_loop(const ir::Repeat& repeat) {
    const auto text = [&](const ir::Expr& bound) { return expressions_.converted(bound).text; };
    host_.open(fmt::format("for (long long {0} = {1}; {0} < ({2}); {0} += {3}) {{", names_[repeat.var],
                           text(repeat.begin), text(repeat.end), text(repeat.step)));
  }

  void write_launch(const ir::Launch& launch) {
    const Entry& entry = kernels_.entries.at(launches_written_++);
    std::vector<std::string> extents;
    extents.reserve(launch.grid.size());
    for (const ir::Expr& extent : launch.grid)
      extents.push_back(extent ? expressions_.converted(unchecked(extent)).text : "1");
    std::vector<std::string> arguments;
    arguments.reserve(launch.buffers.size() + launch.scalars.size());
    for (const ir::LaunchBuffer& argument : launch.buffers) arguments.push_back(names_[argument.buffer]);
    for (const ir::Var& var : launch.scalars) arguments.push_back(names_[var]);
    if (entry.reports_faults) {
      host_.add(fmt::format("sl_channel.launch = {};", launches_written_));
      arguments.emplace_back("sl_channel");
    }
    host_.add(fmt::format("sl_grid = dim3({}, {}, {});", extents[0], extents[1], extents[2]));
    host_.open("if ((int)sl_grid.x > 0 && (int)sl_grid.y > 0 && (int)sl_grid.z > 0) {");
    if (entry.dynamic_shared_bytes > 0) {
      host_.add_list("sl_require(cudaFuncSetAttribute(",
                     {"kernels::" + entry.symbol, "cudaFuncAttributeMaxDynamicSharedMemorySize",
                      std::to_string(entry.dynamic_shared_bytes)},
                     "));");
    }
    host_.add_list(fmt::format("kernels::{}<<<sl_grid, dim3({}, {}, {}), {}, sl_stream>>>(", entry.symbol,
                               launch.block[0], launch.block[1], launch.block[2], entry.dynamic_shared_bytes),
                   arguments, ");");
    host_.add("sl_require(cudaGetLastError());");
    host_.close();
  }

  void write_launcher(const std::string& name, std::string_view purpose, const std::vector<ir::Step>& steps) {
    const Needs needs = needs_of(steps);
    std::vector<std::string> parameters;
    parameters.reserve(needs.buffers.size() + needs.scalars.size());
    for (const auto& [buffer, written] : needs.buffers) {
      parameters.push_back(
          fmt::format("{}{}* {}", written ? "" : "const ", helpers_.type(buffer->type), names_[buffer]));
    }
    for (const ir::Var& var : needs.scalars)
      parameters.push_back(helpers_.type(var->type) + " " + names_[var]);
    if (needs.faults) parameters.emplace_back("sl_faults sl_channel");
    parameters.emplace_back("cudaStream_t sl_stream");
    host_.add(comment(std::string(purpose) +
                      " The kernels are specialised for sizes and layouts like those in main."));
    host_.add_list("void " + name + "(", parameters, ") {");
    host_.indent();
    if (!ir::steps_of<ir::Launch>(steps).empty()) host_.add("dim3 sl_grid;");
    for (const ir::Step& step : steps) {
      if (const auto* launch = std::get_if<ir::Launch>(&step)) write_launch(*launch);
      if (const auto* repeat = std::get_if<ir::Repeat>(&step)) open_loop(*repeat);
      if (std::holds_alternative<ir::EndRepeat>(step)) host_.close();
    }
    host_.close();
    host_.add("");
  }

  void write_call(const std::string& name, const std::vector<ir::Step>& called) {
    const Needs needs = needs_of(called);
    std::vector<std::string> arguments;
    arguments.reserve(needs.buffers.size() + needs.scalars.size());
    for (const auto& [buffer, written] : needs.buffers) arguments.push_back(names_[buffer]);
    for (const ir::Var& var : needs.scalars) arguments.push_back(names_[var]);
    if (needs.faults) arguments.emplace_back("sl_channel");
    arguments.emplace_back("nullptr");
    host_.add_list(name + "(", arguments, ");");
  }

  // ---- The sample

  // std::vector<bool> packs its bits.
  std::string stored_type(Type type) { return helpers_.type(type == Type::Bool ? Type::U8 : type); }

  std::string constant_text(const ir::Expr& constant) {
    const auto* real = constant.as<ir::FloatConst>();
    if (real == nullptr || ir::is_half(constant->type) || std::isfinite(real->value))
      return expressions_.converted(constant).text;
    if (std::isnan(real->value)) return "NAN";
    return real->value < 0 ? "-INFINITY" : "INFINITY";
  }

  std::string element_text(Type type, const std::string& bytes, size_t index) {
    const auto real = [&](double value) { return constant_text(ir::make_expr(ir::FloatConst{value}, type)); };
    switch (type) {
      case Type::Bool:
      case Type::U8:
        return std::to_string(element_at<uint8_t>(bytes, index));
      case Type::I8:
        return std::to_string(element_at<int8_t>(bytes, index));
      case Type::I16:
        return std::to_string(element_at<int16_t>(bytes, index));
      case Type::U16:
        return std::to_string(element_at<uint16_t>(bytes, index));
      case Type::U32:
        return constant_text(ir::integer(element_at<uint32_t>(bytes, index), type));
      case Type::I32:
        return std::to_string(element_at<int32_t>(bytes, index));
      case Type::I64:
        return constant_text(ir::integer(element_at<int64_t>(bytes, index)));
      case Type::F16:
      case Type::BF16:
        return fmt::format("{:#06x}", element_at<uint16_t>(bytes, index));
      case Type::F32:
        return real(element_at<float>(bytes, index));
      case Type::F64:
        return real(element_at<double>(bytes, index));
    }
    throw ir::InternalError("there is no such type");
  }

  std::string from_float(Type type) {
    needs_halves_ = needs_halves_ || ir::is_half(type);
    if (type == Type::F16) return "[](float x) { return __half_raw(__float2half(x)).x; }";
    return type == Type::BF16 ? "[](float x) { return __nv_bfloat16_raw(__float2bfloat16(x)).x; }"
                              : "[](float x) { return x; }";
  }

  std::string to_double(Type type) {
    needs_halves_ = needs_halves_ || ir::is_half(type);
    if (type == Type::F16) return "[](sl_f16 x) { return __half2float(__half_raw{x}); }";
    return type == Type::BF16 ? "[](sl_bf16 x) { return __bfloat162float(__nv_bfloat16_raw{x}); }"
                              : "[](double x) { return x; }";
  }

  static int64_t count_of(const SampleArray& array) { return array.offsets.high - array.offsets.low + 1; }

  void write_array(const ir::Buffer& buffer, const SampleArray& array) {
    const std::string type = stored_type(buffer->type);
    const std::string head = fmt::format("{}* const {} = {}sl_upload(", helpers_.type(buffer->type),
                                         names_[buffer], buffer->type == Type::Bool ? "(bool*)" : "");
    const std::string tail = array.offsets.low < 0 ? fmt::format(") + {};", -array.offsets.low) : ");";
    if (array.fill == SampleArray::Fill::Pattern) {
      needs_pattern_ = true;
      host_.add_list(fmt::format("{}sl_pattern<{}>(", head, type),
                     {std::to_string(count_of(array)), from_float(buffer->type)}, ")" + tail);
    } else if (array.fill == SampleArray::Fill::Zeros || count_of(array) == 0) {
      host_.add(fmt::format("{}std::vector<{}>({}){}", head, type, count_of(array), tail));
    } else {
      std::vector<std::string> elements(count_of(array));
      for (size_t i = 0; i < elements.size(); ++i) elements[i] = element_text(buffer->type, array.bytes, i);
      const std::string declaration =
          fmt::format("const {} sl_given_{}[{}]", type, names_[buffer], elements.size());
      data_declarations_.add("extern " + declaration + ";");
      data_.add("");
      data_.add_list(declaration + " = {", elements, "};");
      host_.add(fmt::format("{0}std::vector<{1}>(sl_given_{2}, sl_given_{2} + {3}){4}", head, type,
                            names_[buffer], elements.size(), tail));
    }
  }

  void write_sum(const ir::Buffer& buffer, const SampleArray& array) {
    const std::string lowest =
        names_[buffer] + (array.offsets.low < 0 ? fmt::format(" - {}", -array.offsets.low) : "");
    host_.add_list(
        "sl_print_sum(",
        {'"' + names_[buffer] + '"', (buffer->type == Type::Bool ? "(unsigned char*)" : "") + lowest,
         std::to_string(count_of(array)), to_double(buffer->type)},
        ");");
  }

  void write_fault_report() {
    host_.add("const std::vector<long long> sl_report = sl_download((long long*)sl_channel.report, 6);");
    host_.open("if (sl_report[0] != 0) {");
    host_.add(
        R"(std::fprintf(stderr, "error: launch %lld, check %lld: %lld is outside %lld..%lld\n", sl_report[0],)");
    host_.add("             sl_report[1], sl_report[2], sl_report[3], sl_report[4]);");
    host_.add("return 1;");
    host_.close();
  }

  void write_main() {
    const Needs& needs = needs_;
    host_.open("int main() {");
    for (const ir::Var& var : needs.scalars) {
      host_.add(fmt::format("const {} {} = {};", helpers_.type(var->type), names_[var],
                            constant_text(sample_.scalars.at(var))));
    }
    for (const auto& [buffer, array] : sample_.arrays) {
      if (array.is_output || needs.buffers.contains(buffer)) write_array(buffer, array);
    }
    if (needs.faults) {
      host_.add(
          "const sl_faults sl_channel = {sl_upload(std::vector<unsigned>(1)), sl_upload(std::vector<long "
          "long>(6)), 0};");
    }
    host_.add("");
    if (has_setup_) write_call("sl_set_up", module_.setup);
    write_call("sl_run", module_.run);
    host_.add("sl_require(cudaDeviceSynchronize());");
    host_.add("");
    if (needs.faults) write_fault_report();
    for (const auto& [buffer, array] : sample_.arrays) {
      if (array.is_output) write_sum(buffer, array);
    }
    host_.close();
  }

  const Sample& sample_;
  const ir::Module& module_;
  bool has_setup_;
  Needs needs_;
  size_t launches_written_ = 0;
  Helpers helpers_{Helpers::Side::HostAndDevice};
  Kernels kernels_;
  Names names_;
  ir::Launch no_launch_{.body = ir::make_stmt(ir::Block{})};
  Expressions expressions_{no_launch_, names_, helpers_};
  Lines host_;
  Lines data_declarations_, data_;  // the numbers come last, out of a reader's way
  bool needs_halves_ = false;
  bool needs_pattern_ = false;
};

}  // namespace

std::string generate_standalone(const ir::Module& module, const Sample& sample) {
  return ProgramWriter(module, sample).write();
}

}  // namespace sparloom::codegen::cuda
