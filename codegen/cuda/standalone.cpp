#include "codegen/cuda/standalone.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codegen/cuda/host.h"
#include "codegen/cuda/host_support.h"
#include "ir/build.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::Type;

constexpr std::string_view kIncludes = "#include <cstdlib>\n#include <vector>\n";

constexpr std::string_view kRequire = R"(template <class Status>
void sl_require(Status status) {
  if (sl_status_of(status) == SL_OK) return;
  std::fprintf(stderr, "error: %s\n", sl_message);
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

class ProgramWriter {
 public:
  ProgramWriter(const ir::Module& module, const Sample& sample)
      : sample_(sample), module_(module), needs_(all_steps(module)), host_(module) {
    for (const auto& [buffer, array] : sample.arrays) host_.define(buffer);
    for (const ir::Var& var : needs_.scalars) host_.define_scalar(var);
  }

  std::string write() {
    if (has_setup()) write_launcher("sl_set_up", "Runs once, before any call.", module_.setup);
    write_launcher("sl_run", "One call.", module_.run);
    write_sample();
    std::string text = fmt::format(
        "{}//\n// Build and run: nvcc -std=c++17 -arch=native FILE.cu && ./a.out\n\n{}{}\n{}\n{}{}\n",
        host_.summary(), kIncludes, host_.includes(), support::kStatus, host_.definitions(), kRequire);
    if (needs_pattern_) text += fmt::format("{}\n", kPattern);
    if (!data_.text().empty()) text += data_declarations_.text() + "\n";
    return text + main_.text() + data_.text();
  }

 private:
  // ---- Launching

  static std::vector<ir::Step> all_steps(const ir::Module& module) {
    std::vector<ir::Step> steps = module.setup;
    steps.insert(steps.end(), module.run.begin(), module.run.end());
    return steps;
  }

  bool has_setup() const { return !ir::steps_of<ir::Launch>(module_.setup).empty(); }

  void write_launcher(const std::string& name, const std::string& purpose,
                      const std::vector<ir::Step>& steps) {
    host_.lines().add(
        comment(purpose + " The kernels are specialised for sizes and layouts like those in main."));
    host_.write_function(name, steps);
  }

  void write_call(const std::string& name, const std::vector<ir::Step>& steps) {
    main_.add_list("sl_require(" + name + "(",
                   Host::arguments_for(
                       steps, [&](const ir::Buffer& buffer) { return host_.name(buffer); },
                       [&](const ir::Var& var) { return host_.name(var); }),
                   "));");
  }

  // ---- The sample

  // std::vector<bool> packs its bits.
  std::string stored_type(Type type) { return host_.type(type == Type::Bool ? Type::U8 : type); }

  std::string constant_text(const ir::Expr& constant) {
    const auto* real = constant.as<ir::FloatConst>();
    if (real == nullptr || ir::is_half(constant->type) || std::isfinite(real->value))
      return host_.text(constant);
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
    return fmt::format("[](float x) {{ return {}; }}", host_.from_float(type, "x"));
  }
  std::string to_double(Type type) {
    return fmt::format("[]({} x) {{ return {}; }}", stored_type(type), host_.to_float(type, "x"));
  }

  static int64_t count_of(const SampleArray& array) { return array.offsets.high - array.offsets.low + 1; }

  void write_array(const ir::Buffer& buffer, const SampleArray& array) {
    const std::string type = stored_type(buffer->type);
    const std::string head = fmt::format("{}* const {} = {}sl_upload(", host_.type(buffer->type),
                                         host_.name(buffer), buffer->type == Type::Bool ? "(bool*)" : "");
    const std::string tail = array.offsets.low < 0 ? fmt::format(") + {};", -array.offsets.low) : ");";
    if (array.fill == SampleArray::Fill::Pattern) {
      needs_pattern_ = true;
      main_.add_list(fmt::format("{}sl_pattern<{}>(", head, type),
                     {std::to_string(count_of(array)), from_float(buffer->type)}, ")" + tail);
    } else if (array.fill == SampleArray::Fill::Zeros || count_of(array) == 0) {
      main_.add(fmt::format("{}std::vector<{}>({}){}", head, type, count_of(array), tail));
    } else {
      std::vector<std::string> elements(count_of(array));
      for (size_t i = 0; i < elements.size(); ++i) elements[i] = element_text(buffer->type, array.bytes, i);
      const std::string declaration =
          fmt::format("const {} sl_given_{}[{}]", type, host_.name(buffer), elements.size());
      data_declarations_.add("extern " + declaration + ";");
      data_.add("");
      data_.add_list(declaration + " = {", elements, "};");
      main_.add(fmt::format("{0}std::vector<{1}>(sl_given_{2}, sl_given_{2} + {3}){4}", head, type,
                            host_.name(buffer), elements.size(), tail));
    }
  }

  void write_sum(const ir::Buffer& buffer, const SampleArray& array) {
    const std::string lowest =
        host_.name(buffer) + (array.offsets.low < 0 ? fmt::format(" - {}", -array.offsets.low) : "");
    main_.add_list(
        "sl_print_sum(",
        {'"' + host_.name(buffer) + '"', (buffer->type == Type::Bool ? "(unsigned char*)" : "") + lowest,
         std::to_string(count_of(array)), to_double(buffer->type)},
        ");");
  }

  void write_sample() {
    main_.open("int main() {");
    main_.add("sl_queue sl_launches;");
    main_.add(fmt::format("sl_require({});", host_.opening("nullptr")));
    for (const ir::Var& var : needs_.scalars)
      main_.add(
          fmt::format("const {} = {};", host_.declaration(var), constant_text(sample_.scalars.at(var))));
    for (const auto& [buffer, array] : sample_.arrays) {
      if (array.is_output || needs_.buffers.contains(buffer)) write_array(buffer, array);
    }
    main_.add("");
    if (has_setup()) write_call("sl_set_up", module_.setup);
    write_call("sl_run", module_.run);
    main_.add("sl_require(sl_take_fault(sl_launches));");
    main_.add("");
    for (const auto& [buffer, array] : sample_.arrays) {
      if (array.is_output) write_sum(buffer, array);
    }
    main_.close();
  }

  const Sample& sample_;
  const ir::Module& module_;
  Needs needs_;
  Host host_;
  Lines main_;
  Lines data_declarations_, data_;  // the numbers come last, out of a reader's way
  bool needs_pattern_ = false;
};

}  // namespace

std::string generate_standalone(const ir::Module& module, const Sample& sample) {
  return ProgramWriter(module, sample).write();
}

}  // namespace sparloom::codegen::cuda
