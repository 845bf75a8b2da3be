#pragma once

#include <memory>
#include <source_location>
#include <stdexcept>
#include <string>
#include <vector>

namespace sparloom::ir {

// `text` is empty for a C++ file that used the DSL, and for a data file.
struct Source {
  std::string name;
  std::string text;
};

// Lines and columns count from 1; 0 means unknown.
struct Span {
  std::shared_ptr<const Source> source;
  int line = 0;
  int column = 0;
};

// In a file of which only the name is known.
inline Span span_in_file(const std::string& name, int line = 0, int column = 0) {
  return {std::make_shared<const Source>(Source{name, {}}), line, column};
}

struct Note {
  Span span;
  std::string message;
};

enum class ErrorKind : uint8_t {
  Kernel,       // in the program or its schedule
  Argument,     // a call's arguments do not fit the program
  Data,         // a bad index, offset or divisor, or a broken file
  Unavailable,  // a back end, driver or device is missing
  OutOfMemory,
  Device,  // the driver failed
};

// Something that the user can mend. `what()` is the whole rendered report.
class UserError : public std::runtime_error {
 public:
  UserError(ErrorKind kind, Span span, std::string message, std::vector<Note> notes = {});

  ErrorKind kind;
  Span span;
  std::string message;
  std::vector<Note> notes;
};

// A fault in Sparloom itself.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& message,
                         std::source_location where = std::source_location::current());
};

// "file:line:column: severity: message", then the source line and a caret.
std::string render(std::string_view severity, const Span& span, std::string_view message);

// The text of the span's line with no indentation, or nothing if the source has no text.
std::string source_line(const Span& span);

[[noreturn]] void kernel_error(const Span& span, std::string message, std::vector<Note> notes = {});

// "; did you mean 'x'?" for the candidate nearest to `name`, or nothing if none is near.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace sparloom::ir
