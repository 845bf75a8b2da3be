// NumPy's .npy format, which is also what the members of an .npz hold.
#pragma once

#include <functional>

#include "frontend/io/input.h"
#include "frontend/io/number.h"

namespace sparloom::io {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads the header, and then the elements in the file's order.
class NpyReader {
 public:
  explicit NpyReader(Input& input);

  const Extents& shape() const { return shape_; }
  int64_t count() const { return count_; }
  bool is_column_major() const { return column_major_; }
  // The narrowest type that holds the elements. Fails unless they are numbers.
  Type own_type(std::optional<Type> wanted) const;
  void report_type(const ReadOptions& options) const;

  Number next();
  // Reads to the end, where a checksum may be.
  void finish();
  Array read_all(std::optional<Type> wanted);
  // Of an array that is one string.
  std::string read_text();

 private:
  void parse_header(std::string_view header);
  void parse_description(std::string_view description);
  std::string_view take_elements(int64_t count);
  Number decode(const char* element) const;

  Input& input_;
  std::string description_;
  char kind_ = 0;
  int64_t width_ = 0;
  bool big_endian_ = false;
  bool column_major_ = false;
  Extents shape_;
  int64_t count_ = 0;
  int64_t taken_ = 0;
};

std::string npy_header(std::string_view description, const Extents& shape);
void write_npy(const DenseView& array, const std::function<void(std::string_view)>& write);

}  // namespace sparloom::io
