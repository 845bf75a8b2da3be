#pragma once

#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace sparloom::io {

// A file that appears whole on `commit`, or not at all. Devices, pipes and "-" are written directly.
class Output {
 public:
  Output(std::string path, bool gzip);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  void write(std::string_view bytes);
  void commit();
  const std::string& name() const { return name_; }

 private:
  void open_temporary();
  void flush(bool last);
  void write_out(std::string_view bytes) const;
  [[noreturn]] void fail() const;

  std::string name_;
  std::string destination_;
  std::string temporary_;
  int descriptor_ = -1;
  std::string pending_;
  std::shared_ptr<z_stream_s> deflater_;
};

}  // namespace sparloom::io
