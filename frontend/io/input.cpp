#include "frontend/io/input.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <system_error>
#include <utility>

#include "frontend/io/scan.h"
#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

constexpr size_t kChunk = size_t{1} << 16;
constexpr std::string_view kGzipMagic = "\x1f\x8b";

std::string last_error() { return std::generic_category().message(errno); }

class File {
 public:
  explicit File(const std::string& path)
      : descriptor_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

class Inflater {
 public:
  explicit Inflater(Input packed) : packed_(std::move(packed)) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  size_t read(char* target, size_t room) {
    const auto wanted = static_cast<uInt>(std::min(room, kChunk));
    stream_.next_out = reinterpret_cast<Bytef*>(target);
    stream_.avail_out = wanted;
    while (stream_.avail_out == wanted && (inside_member_ || start_member())) step();
    return wanted - stream_.avail_out;
  }

 private:
  // A file may hold several members, and zeros after the last.
  bool start_member() {
    while (packed_.peek(1) == std::string_view("\0", 1)) packed_.take(1);
    inside_member_ = !packed_.peek(1).empty();
    inflateReset(&stream_);
    return inside_member_;
  }

  void step() {
    const std::string_view bytes = packed_.peek(kChunk);
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream_.avail_in = static_cast<uInt>(bytes.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    packed_.take(bytes.size() - stream_.avail_in);
    if (status == Z_STREAM_END) inside_member_ = false;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_BUF_ERROR) packed_.fail("the gzip data is cut short");
    if (status != Z_OK && status != Z_STREAM_END) packed_.fail("the gzip data is damaged");
  }

  Input packed_;
  z_stream stream_ = {};
  bool inside_member_ = false;
};

size_t decode(iconv_t decoder, Input& encoded, char* target, size_t room) {
  const std::string_view bytes = encoded.peek(kChunk);
  if (bytes.empty()) return 0;
  char* from = const_cast<char*>(bytes.data());
  char* to = target;
  size_t left = bytes.size();
  // It stops before a letter that is damaged or incomplete, so the next call starts with that letter.
  iconv(decoder, &from, &left, &to, &room);
  if (left == bytes.size()) encoded.fail("the UTF-16 text is damaged or cut short");
  encoded.take(bytes.size() - left);
  return to - target;
}

}  // namespace

Input Input::open(const std::string& path, const ReadOptions& options) {
  const std::string name = path == "-" ? "<stdin>" : path;
  const auto file = std::make_shared<File>(path);
  struct stat status = {};
  if (file->descriptor() < 0 || fstat(file->descriptor(), &status) != 0) {
    file_error(name, "cannot open the file: " + last_error());
  }
  const int64_t total = S_ISREG(status.st_mode) ? status.st_size : 0;
  Input input(name, [=, progress = options.progress, done = int64_t{0}](char* target, size_t room) mutable {
    ssize_t count = 0;
    while ((count = read(file->descriptor(), target, room)) < 0) {
      if (errno != EINTR) file_error(name, "cannot read the file: " + last_error());
    }
    done += count;
    if (progress) progress(done, total);
    return static_cast<size_t>(count);
  });
  input.is_plain_file_ = path != "-" && S_ISREG(status.st_mode);
  return input;
}

Input Input::of_bytes(std::string name, std::string_view bytes) {
  return {std::move(name), [bytes](char* target, size_t room) mutable {
            const size_t count = bytes.copy(target, room);
            bytes.remove_prefix(count);
            return count;
          }};
}

Input Input::decompressed(Input input) {
  if (input.peek(kGzipMagic.size()) != kGzipMagic) return input;
  std::string name = input.name();
  const auto inflater = std::make_shared<Inflater>(std::move(input));
  return {std::move(name), [inflater](char* target, size_t room) { return inflater->read(target, room); }};
}

Input Input::as_text(Input input) {
  if (input.peek(3) == "\xef\xbb\xbf") input.take(3);
  if (input.peek(2) != "\xff\xfe" && input.peek(2) != "\xfe\xff") return input;
  const iconv_t opened = iconv_open("UTF-8", "UTF-16");
  if (opened == reinterpret_cast<iconv_t>(-1)) input.fail("cannot decode UTF-16: " + last_error());
  const std::shared_ptr<void> decoder(opened, iconv_close);
  const auto wide = std::make_shared<Input>(std::move(input));
  return {wide->name(),
          [=](char* target, size_t room) { return decode(decoder.get(), *wide, target, room); }};
}

void Input::look_ahead(const std::function<void()>& read) {
  const int64_t line = line_;
  mark_ = begin_;
  read();
  begin_ = *std::exchange(mark_, std::nullopt);
  line_ = line;
}

bool Input::read_more() {
  if (exhausted_) return false;
  if (const size_t spent = mark_.value_or(begin_); spent > 0) {
    std::memmove(buffer_.data(), buffer_.data() + spent, end_ - spent);
    end_ -= spent;
    begin_ -= spent;
    if (mark_) mark_ = 0;
  }
  if (buffer_.size() - end_ < kChunk) buffer_.resize(std::max(2 * kChunk, 2 * buffer_.size()));
  const size_t count = source_(buffer_.data() + end_, buffer_.size() - end_);
  end_ += count;
  exhausted_ = count == 0;
  return !exhausted_;
}

std::string_view Input::peek(size_t count) {
  while (end_ - begin_ < count && read_more()) {
  }
  return buffered().substr(0, count);
}

std::string_view Input::take(size_t count) {
  const std::string_view bytes = peek(count);
  begin_ += bytes.size();
  return bytes;
}

std::optional<std::string_view> Input::next_line(size_t longest) {
  size_t length = 0;
  do {
    length = find_either(buffered(), '\n', '\r', length);
    if (length > longest) fail_at(line_ + 1, fmt::format("the line is longer than {} bytes", longest));
    // The byte after a line's end is needed to tell CR from CRLF.
  } while (length + 1 >= end_ - begin_ && read_more());
  const std::string_view text = buffered();
  if (text.empty()) return std::nullopt;
  ++line_;
  begin_ += std::min(text.size(), length + (text.substr(length).starts_with("\r\n") ? 2 : 1));
  return text.substr(0, length);
}

void Input::fail_at(int64_t line, const std::string& message) const { file_error(name_, message, line); }

void file_error(const std::string& name, const std::string& message, int64_t line) {
  throw ir::UserError(ir::ErrorKind::Data,
                      ir::span_in_file(name, line <= INT_MAX ? static_cast<int>(line) : 0), message);
}

void file_warning(const ReadOptions& options, const std::string& name, const std::string& message) {
  const std::string report = fmt::format("{}: warning: {}", name, message);
  options.on_warning ? options.on_warning(report) : fmt::print(stderr, "{}\n", report);
}

void file_is_too_large(const std::string& name) {
  throw ir::UserError(ir::ErrorKind::OutOfMemory, ir::span_in_file(name),
                      "there is not enough memory for a tensor of this file's size");
}

}  // namespace sparloom::io
