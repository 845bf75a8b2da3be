#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sparloom/io.h"

namespace sparloom::io {

// A stream of bytes or lines, whose errors carry its name and the line last read.
class Input {
 public:
  // Fills the start of a buffer and gives the count, which is 0 only at the end.
  using Source = std::function<size_t(char* target, size_t room)>;
  static constexpr size_t kLongestLine = size_t{1} << 20;

  Input(std::string name, Source source) : name_(std::move(name)), source_(std::move(source)) {}
  static Input open(const std::string& path, const ReadOptions& options);
  static Input of_bytes(std::string name, std::string_view bytes);

  // The contents of a gzip stream; anything else as it is.
  static Input decompressed(Input input);
  // Drops a byte-order mark, and turns UTF-16 into UTF-8.
  static Input as_text(Input input);

  // Both give fewer than `count` bytes only at the end. A view lasts until the next call.
  std::string_view peek(size_t count);
  std::string_view take(size_t count);
  // Lines end with LF, CRLF or CR.
  std::optional<std::string_view> next_line(size_t longest = kLongestLine);
  // What `read` takes is then there to be read again.
  void look_ahead(const std::function<void()>& read);

  const std::string& name() const { return name_; }
  int64_t line() const { return line_; }
  // Whether the name is the path of a regular file that holds exactly these bytes.
  bool is_plain_file() const { return is_plain_file_; }

  [[noreturn]] void fail(const std::string& message) const { fail_at(line_, message); }
  [[noreturn]] void fail_at(int64_t line, const std::string& message) const;

 private:
  std::string_view buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }
  bool read_more();

  std::string name_;
  Source source_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  std::optional<size_t> mark_;  // where a look ahead began
  int64_t line_ = 0;
  bool exhausted_ = false;
  bool is_plain_file_ = false;
};

// An error in a whole file, or in its `line` if that is positive. Messages name a field of ReadOptions as
// "the option base=1", which the command line respells.
[[noreturn]] void file_error(const std::string& name, const std::string& message, int64_t line = 0);
void file_warning(const ReadOptions& options, const std::string& name, const std::string& message);

[[noreturn]] void file_is_too_large(const std::string& name);

// Calls `read`. If that runs out of memory, the error names the file.
template <class Read>
auto naming_memory(const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    file_is_too_large(name);
  }
}

}  // namespace sparloom::io
