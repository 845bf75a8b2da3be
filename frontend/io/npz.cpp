// .npz archives: SciPy's sparse matrices, and NumPy's archives of one array.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/io/formats.h"
#include "frontend/io/npy.h"
#include "frontend/io/text.h"
#include "frontend/io/walk.h"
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
    const int64_t index = value.as_integer().value_or(lowest - 1);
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

// A member of a higher rank. It is read whole, since it may be in either order.
Array read_member(const ZipReader& archive, const std::string& name, size_t rank,
                  const ReadOptions& options) {
  Input input = archive.open(name + ".npy");
  NpyReader reader(input);
  if (reader.shape().size() != rank) input.fail(fmt::format("expected an array with {} axes", rank));
  reader.report_type(options);
  return reader.read_all(reader.own_type(options.type));
}

// Calls `visit(major, minor, position)` for each of the `count` entries of "indptr" and "indices".
template <class Visit>
void read_compressed(const ZipReader& archive, int64_t majors, int64_t minors, int64_t count,
                     const Visit& visit) {
  Member offsets(archive, "indptr");
  Member indices(archive, "indices");
  offsets.require_count(majors + 1);
  indices.require_count(count);
  int64_t at = offsets.next_index(0, 0);
  for (int64_t major = 0; major < majors; ++major) {
    for (const int64_t end = offsets.next_index(at, count); at < end; ++at)
      visit(major, indices.next_index(0, minors - 1), at);
  }
  offsets.finish();
  indices.finish();
}

void read_rows_and_columns(const ZipReader& archive, const Extents& shape, Member& values, Entries& entries) {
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

void read_coordinates(const Input& input, const ZipReader& archive, const Extents& shape, Member& values,
                      Entries& entries) {
  const Array coordinates = read_member(archive, "coords", 2, {});
  if (coordinates.shape() != Extents{std::ssize(shape), values.count()})
    input.fail(fmt::format("'coords' must have {} rows of {} elements", shape.size(), values.count()));
  std::vector<int64_t> place(shape.size());
  for (int64_t at = 0; at < values.count(); ++at) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const Number id = element_at(coordinates, {axis, at});
      place[axis] = id.as_integer().value_or(-1);
      if (place[axis] < 0 || place[axis] >= shape[axis])
        input.fail(
            fmt::format("coords[{}, {}] is {}, outside 0 to {}", axis, at, id.text(), shape[axis] - 1));
    }
    entries.add(place, values.next());
  }
}

// CSR, CSC and COO, whose values are one array of rank 1.
Listing read_listed(const Input& input, const ZipReader& archive, const std::string& format,
                    const Extents& shape, const ReadOptions& options) {
  Member values(archive, "data", options.type);
  values.report_type(options);
  Entries entries(input, options, values.type(), shape.size());
  entries.expect(values.count());
  if (format == "csc") {
    read_compressed(archive, shape[1], shape[0], values.count(),
                    [&](int64_t column, int64_t row, int64_t) { entries.add(row, column, values.next()); });
  } else if (format == "csr" && shape.size() == 1) {
    read_compressed(archive, 1, shape[0], values.count(),
                    [&](int64_t, int64_t place, int64_t) { entries.add({&place, 1}, values.next()); });
  } else if (format == "csr") {
    read_compressed(archive, shape[0], shape[1], values.count(),
                    [&](int64_t row, int64_t column, int64_t) { entries.add(row, column, values.next()); });
  } else if (shape.size() == 2 && std::ranges::count(archive.names(), "row.npy") > 0) {
    read_rows_and_columns(archive, shape, values, entries);
  } else {
    read_coordinates(input, archive, shape, values, entries);
  }
  values.finish();
  return std::move(entries).finish(shape);
}

// Every element of a block is an entry, as it is in SciPy.
Listing read_blocks(const Input& input, const ZipReader& archive, const Extents& shape,
                    const ReadOptions& options) {
  const Array values = read_member(archive, "data", 3, options);
  const int64_t height = values.shape()[1];
  const int64_t width = values.shape()[2];
  if (height == 0 || width == 0 || shape[0] % height != 0 || shape[1] % width != 0)
    input.fail(fmt::format("blocks of {} x {} do not tile {} x {}", height, width, shape[0], shape[1]));
  Entries entries(input, options, values.type());
  entries.expect(values.size());
  read_compressed(archive, shape[0] / height, shape[1] / width, values.shape()[0],
                  [&](int64_t block_row, int64_t block_column, int64_t block) {
                    for (int64_t i = 0; i < height; ++i) {
                      for (int64_t j = 0; j < width; ++j)
                        entries.add(block_row * height + i, block_column * width + j,
                                    element_at(values, {block, i, j}));
                    }
                  });
  Listing listing = std::move(entries).finish(shape);
  listing.block = {height, width};
  return listing;
}

// A diagonal's values are stored by column. Zeros are padding, as they are in SciPy.
Listing read_diagonals(const Input& input, const ZipReader& archive, const Extents& shape,
                       const ReadOptions& options) {
  const Array values = read_member(archive, "data", 2, options);
  Member offsets(archive, "offsets");
  offsets.require_count(values.shape()[0]);
  Entries entries(input, options, values.type());
  for (int64_t diagonal = 0; diagonal < offsets.count(); ++diagonal) {
    const int64_t offset = offsets.next_index(-kLargestSize, kLargestSize);
    const int64_t end = std::min({values.shape()[1], shape[1], shape[0] + offset});
    for (int64_t column = std::max<int64_t>(offset, 0); column < end; ++column) {
      const Number value = element_at(values, {diagonal, column});
      if (!value.is_zero()) entries.add(column - offset, column, value);
    }
  }
  offsets.finish();
  return std::move(entries).finish_nonzeros(shape);
}

Extents read_shape(const ZipReader& archive, const std::string& format) {
  Member sizes(archive, "shape");
  const int64_t fewest = format == "coo" || format == "csr" ? 1 : 2;
  sizes.require_count(std::clamp<int64_t>(sizes.count(), fewest, format == "coo" ? kMaxRank : 2));
  Extents shape;
  while (std::ssize(shape) < sizes.count()) shape.push_back(sizes.next_index(0, kLargestSize));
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

// A pattern gets `count` ones.
std::vector<ZipMember> common_members(const std::string& format, const Extents& shape, const Array& values,
                                      int64_t count) {
  const float one = 1;
  // SciPy's sparse matrices cannot hold halves.
  const Array data = values.type() == Type::f16 ? convert(values, Type::f32) : values;
  std::vector<ZipMember> members;
  members.push_back({"format.npy", npy_header("|S3", {}) + format});
  members.push_back(member_of("shape", view(shape.begin(), {std::ssize(shape)})));
  members.push_back(member_of("data", data.size() < count ? view(&one, {count}, {0}) : data.view()));
  return members;
}

}  // namespace

Listing read_npz_entries(Input& input, const ReadOptions& options) {
  const ZipReader archive(input);
  if (!is_sparse(archive.names())) {
    Input member = only_member(input, archive);
    return read_npy_entries(member, options);
  }
  Input format_member = archive.open("format.npy");
  const std::string format = NpyReader(format_member).read_text();
  if (format == "csr" || format == "csc" || format == "coo")
    return read_listed(input, archive, format, read_shape(archive, format), options);
  if (format == "bsr") return read_blocks(input, archive, read_shape(archive, format), options);
  if (format == "dia") return read_diagonals(input, archive, read_shape(archive, format), options);
  input.fail(fmt::format("the sparse format {} is not supported; save the matrix after .tocsr()",
                         in_quotes(format)));
}

Array read_npz_array(Input& input, const ReadOptions& options) {
  Input member = only_member(input, ZipReader(input));
  return read_npy_array(member, options);
}

void write_npz_matrix(Output& output, const SparseMatrix& matrix) {
  const bool is_coo = matrix.format == Format::coo;
  const std::string compressed = matrix.format == Format::csr   ? "csr"
                                 : matrix.format == Format::csc ? "csc"
                                                                : "bsr";
  std::vector<ZipMember> members = common_members(is_coo ? "coo" : compressed, {matrix.rows, matrix.columns},
                                                  matrix.values, matrix.indices.size());
  members.push_back(member_of(is_coo ? "row" : "indptr", matrix.offsets));
  members.push_back(member_of(is_coo ? "col" : "indices", matrix.indices));
  write_zip(output, members);
}

void write_npz_tensor(Output& output, const CooTensor& tensor) {
  std::vector<ZipMember> members =
      common_members("coo", tensor.shape, tensor.values, tensor.coordinates.shape()[1]);
  members.push_back(member_of("coords", tensor.coordinates));
  // Without this, SciPy makes a matrix, which must have two axes.
  const bool is_array = true;
  members.push_back(member_of("_is_array", view(&is_array, {})));
  write_zip(output, members);
}

}  // namespace sparloom::io
