#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define SPARLOOM_API __attribute__((visibility("default")))

namespace sparloom {

enum class Type : uint8_t { boolean, i8, u8, i32, i64, f16, bf16, f32, f64, i16, u16, u32 };
using enum Type;

enum class Format : uint8_t { csr, csc, coo, bsr };

// Where memory lives: on the host, or on the CUDA device with this ordinal.
struct Device {
  int ordinal = -1;

  static constexpr Device host() { return {}; }
  static constexpr Device cuda(int ordinal = 0) { return {ordinal}; }
  constexpr bool is_host() const { return ordinal < 0; }
  bool operator==(const Device&) const = default;
};

// The one exception that Sparloom throws. `what()` is the whole report, as the CLI prints it.
class SPARLOOM_API Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    kernel,       // in the program or its schedule
    argument,     // a call's arguments do not fit the program
    data,         // a bad index, offset or divisor, or a broken file
    unavailable,  // a back end, driver or device is missing
    out_of_memory,
    device,    // the driver failed
    internal,  // a fault in Sparloom
  };

  Error(Kind kind, const std::string& report) : std::runtime_error(report), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

SPARLOOM_API int size_in_bytes(Type type);
SPARLOOM_API const char* name_of(Type type);
SPARLOOM_API const char* version();

}  // namespace sparloom
