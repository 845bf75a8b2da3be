// .npz archives: SciPy's sparse matrices, and NumPy's archives of one array.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/io/formats.h"
#include "frontend/io/npy.h"
#include "frontend/io/text.h"
#include "frontend/io/zip.h"

namespace sparloom::io {
namespace {

// A member of rank 1.
class Member {
 public:
  Member(const ZipReader& archive, const std::string& name, std::optional<Type> wanted = {})
      : input_(archive.open(name + ".npy")), reader_(input_), type_(reader_.own_type(wanted)) {
    if (reader_.shape().size() != 1) input_.fail("expected an array with one axis");
  }

  void report_type(const ReadOptions& options) const { reader_.report_type(options); }
  Type type() const { return type_; }
  int64_t count() const { return reader_.count(); }
  void require_count(int64_t count) const {
    if (reader_.count() != count)
      input_.fail(fmt::format("expected {} elements, not {}", count, reader_.count()));
  }

  Number next() { return reader_.next(); }
  int64_t next_index(int64_t lowest, int64_t highest) {
    const Number value = reader_.next();
    const int64_t index = value.as_integer().value_or(-1);
    if (index < lowest || index > highest) {
      input_.fail(
          fmt::format("element {} is {}, outside {} to {}", position_, value.text(), lowest, highest));
    }
    ++position_;
    return index;
  }
  void finish() { reader_.finish(); }

 private:
  Input input_;
  NpyReader reader_;
  Type type_;
  int64_t position_ = 0;
};

void read_compressed(const ZipReader& archive, bool by_rows, const Extents& shape, Member& values,
                     Entries& entries) {
  const int64_t majors = shape[by_rows ? 0 : 1];
  const int64_t minors = shape[by_rows ? 1 : 0];
  Member offsets(archive, "indptr");
  Member indices(archive, "indices");
  offsets.require_count(majors + 1);
  indices.require_count(values.count());
  int64_t at = offsets.next_index(0, 0);
  for (int64_t major = 0; major < majors; ++major) {
    for (const int64_t end = offsets.next_index(at, values.count()); at < end; ++at) {
      const int64_t minor = indices.next_index(0, minors - 1);
      by_rows ? entries.add(major, minor, values.next()) : entries.add(minor, major, values.next());
    }
  }
  offsets.finish();
  indices.finish();
}

void read_coordinates(const ZipReader& archive, const Extents& shape, Member& values, Entries& entries) {
  Member rows(archive, "row");
  Member columns(archive, "col");
  rows.require_count(values.count());
  columns.require_count(values.count());
  for (int64_t at = 0; at < values.count(); ++at) {
    const int64_t row = rows.next_index(0, shape[0] - 1);
    const int64_t column = columns.next_index(0, shape[1] - 1);
    entries.add(row, column, values.next());
  }
  rows.finish();
  columns.finish();
}

Extents read_shape(const ZipReader& archive) {
  Member sizes(archive, "shape");
  sizes.require_count(2);
  const Extents shape = {sizes.next_index(0, kLargestSize), sizes.next_index(0, kLargestSize)};
  sizes.finish();
  return shape;
}

bool is_sparse(const std::vector<std::string>& names) {
  return names.size() > 1 && std::ranges::count(names, "format.npy") > 0;
}

Input only_member(const Input& input, const ZipReader& archive) {
  const std::vector<std::string> names = archive.names();
  if (is_sparse(names)) input.fail("this is a sparse matrix, but a dense array is needed");
  if (names.size() != 1) {
    input.fail(fmt::format("the archive has {} members; save one array, or use scipy.sparse.save_npz",
                           names.size()));
  }
  return archive.open(names.front());
}

ZipMember member_of(const std::string& name, const DenseView& array) {
  ZipMember member = {name + ".npy", {}};
  write_npy(array, [&](std::string_view bytes) { member.bytes += bytes; });
  return member;
}

}  // namespace

ReadMatrix read_npz_matrix(Input& input, const ReadOptions& options) {
  const ZipReader archive(input);
  if (!is_sparse(archive.names())) {
    Input member = only_member(input, archive);
    return read_npy_matrix(member, options);
  }
  Input format_member = archive.open("format.npy");
  const std::string format = NpyReader(format_member).read_text();
  if (format != "csr" && format != "csc" && format != "coo") {
    input.fail(fmt::format("the sparse format {} is not supported; save the matrix after .tocsr()",
                           in_quotes(format)));
  }
  const Extents shape = read_shape(archive);
  Member values(archive, "data", options.type);
  values.report_type(options);
  Entries entries(input, options, values.type());
  entries.expect(values.count());
  format == "coo" ? read_coordinates(archive, shape, values, entries)
                  : read_compressed(archive, format == "csr", shape, values, entries);
  values.finish();
  return std::move(entries).finish(shape[0], shape[1]);
}

Array read_npz_array(Input& input, const ReadOptions& options) {
  Input member = only_member(input, ZipReader(input));
  return read_npy_array(member, options);
}

void write_npz_matrix(Output& output, const SparseMatrix& matrix) {
  const bool is_coo = matrix.format == Format::coo;
  const std::string compressed = matrix.format == Format::csr ? "csr" : "csc";
  const std::array<int64_t, 2> shape = {matrix.rows, matrix.columns};
  const float one = 1;
  const DenseView ones = view(&one, matrix.indices.shape(), {0});
  // SciPy's sparse matrices cannot hold halves.
  const Array values = matrix.values.type() == Type::f16 ? convert(matrix.values, Type::f32) : matrix.values;
  std::vector<ZipMember> members;
  members.push_back({"format.npy", npy_header("|S3", {}) + (is_coo ? "coo" : compressed)});
  members.push_back(member_of("shape", view(shape.data(), {2})));
  members.push_back(member_of(is_coo ? "row" : "indptr", matrix.offsets));
  members.push_back(member_of(is_coo ? "col" : "indices", matrix.indices));
  members.push_back(member_of("data", values.size() < matrix.indices.size() ? ones : values.view()));
  write_zip(output, members);
}

}  // namespace sparloom::io
