// The public entries, which choose a format.
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/errors/errors.h"
#include "frontend/io/foreign.h"
#include "frontend/io/formats.h"
#include "frontend/io/npy.h"
#include "frontend/io/text.h"
#include "frontend/io/walk.h"
#include "ir/diagnostics.h"

namespace sparloom {
namespace io {
namespace {

enum class Kind : uint8_t { npy, npz, market, smtx, tns, table };

constexpr size_t kGlimpse = 4096;

bool is_gzip_name(const std::string& path) { return lower_case(path).ends_with(".gz"); }

// In lower case, and without a final ".gz".
std::string extension_of(const std::string& path) {
  std::string name = lower_case(path.substr(path.rfind('/') + 1));
  if (is_gzip_name(name)) name.resize(name.size() - 3);
  return name.substr(std::min(name.size(), name.rfind('.')));
}

// Three sizes with commas, then a line of offsets without.
bool looks_like_smtx(std::string_view start) {
  Input lines = Input::of_bytes("", start);
  const bool has_sizes = std::ranges::count(lines.next_line().value_or(""), ',') == 2;
  const std::string_view offsets = lines.next_line().value_or("");
  return has_sizes && offsets.starts_with("0 ") && offsets.find(',') == std::string_view::npos;
}

Kind kind_of_text(Input& input) {
  const std::string extension = extension_of(input.name());
  const std::string start = lower_case(input.peek(kGlimpse));
  if (start.empty()) input.fail("the file is empty");
  if (extension == ".npy" || extension == ".npz") input.fail("this is not an " + extension + " file");
  const std::string_view first_word =
      std::string_view(start).substr(std::min(start.size(), start.find_first_not_of(" \t\r\n")));
  if (first_word.starts_with("%%matrix") || first_word.starts_with("%matrixmarket")) return Kind::market;
  if (start.find('\0') != std::string::npos) {
    input.fail("this is binary, but neither .npy, .npz nor gzip; unpack it first if it is an archive");
  }
  if (extension == ".mtx" || extension == ".mm") return Kind::market;
  if (extension == ".tns") return Kind::tns;
  return extension == ".smtx" || looks_like_smtx(start) ? Kind::smtx : Kind::table;
}

// Also strips the input of gzip and of a text encoding.
Kind identify(Input& input) {
  input = Input::decompressed(std::move(input));
  if (input.peek(kNpyMagic.size()) == kNpyMagic) return Kind::npy;
  if (input.peek(4) == "PK\3\4" || input.peek(4) == "PK\5\6") return Kind::npz;
  input = Input::as_text(std::move(input));
  return kind_of_text(input);
}

// Other text formats are looked for only once a table has failed, so that they never hide one.
template <class Read>
auto naming_foreign_formats(Input& input, const Read& read) {
  const std::string start(input.peek(kGlimpse));
  const bool is_whole = start.size() < kGlimpse;
  // The exception: METIS's file of a ring is also a valid edge list.
  if (const std::string extension = extension_of(input.name());
      extension == ".graph" || extension == ".metis")
    refuse_metis(input.name(), start, is_whole);
  try {
    return read();
  } catch (const ir::UserError&) {
    refuse_foreign_format(input.name(), start, is_whole);
    throw;
  }
}

void refuse_option(const Input& input, bool is_given, std::string_view option, std::string_view files) {
  if (is_given) input.fail(fmt::format("the option {} is only for {}", option, files));
}

Listing read_entries(Input& input, const ReadOptions& options, std::optional<size_t> axes) {
  const Kind kind = identify(input);
  if (kind == Kind::tns || (kind == Kind::table && axes != 2))
    return naming_foreign_formats(input, [&] { return read_tns(input, options, axes); });
  if (kind == Kind::table)
    return naming_foreign_formats(input, [&] { return read_edge_list(input, options); });
  refuse_option(input, options.base.has_value(), "base", "edge lists and .tns files");
  refuse_option(input, !options.columns.empty(), "columns", "tables of text");
  if (kind == Kind::npy) return read_npy_entries(input, options);
  if (kind == Kind::npz) return read_npz_entries(input, options);
  return kind == Kind::market ? read_market_entries(input, options) : read_smtx(input, options);
}

// The path's extension, which must be among `choices`. A path with no extension gets the first choice.
std::string format_to_write(const std::string& path, const std::vector<std::string>& choices) {
  const std::string extension = extension_of(path);
  if (!extension.empty() && std::ranges::count(choices, extension) == 0) {
    file_error(path, fmt::format("cannot write this tensor as {}; use {}", in_quotes(extension),
                                 fmt::join(choices, " or ")));
  }
  return extension.empty() ? choices[0] : extension;
}

}  // namespace

Listing read_any_entries(Input input, const ReadOptions& options, std::optional<size_t> axes) {
  return naming_memory(std::string(input.name()), [&] {
    Listing listing = read_entries(input, options, axes);
    if (axes && listing.shape.size() != axes)
      input.fail_at(
          0, fmt::format("the file's tensor has {} axes, but {} are needed", listing.shape.size(), *axes));
    return listing;
  });
}

ReadMatrix read_any_matrix(Input input, const ReadOptions& options) {
  return assemble_matrix(read_any_entries(std::move(input), options, 2), options);
}

CooTensor read_any_tensor(Input input, const ReadOptions& options) {
  const std::optional<size_t> axes =
      options.shape.empty() ? std::nullopt : std::optional(options.shape.size());
  return assemble_tensor(read_any_entries(std::move(input), options, axes), options).tensor;
}

Array read_any_array(Input input, const ReadOptions& options) {
  return naming_memory(std::string(input.name()), [&] {
    const Kind kind = identify(input);
    refuse_option(input, options.base.has_value(), "base", "sparse tensors");
    refuse_option(input, options.symmetric, "symmetric", "sparse matrices");
    if (kind == Kind::table)
      return naming_foreign_formats(input, [&] { return read_dense_text(input, options); });
    refuse_option(input, !options.columns.empty(), "columns", "tables of text");
    if (kind == Kind::npy) return read_npy_array(input, options);
    if (kind == Kind::npz) return read_npz_array(input, options);
    if (kind != Kind::market) input.fail("this is a sparse tensor, but a dense array is needed");
    return read_market_array(input, options);
  });
}

}  // namespace io

SparseMatrix read_matrix(const std::string& path, const ReadOptions& options, bool* rearranged) {
  return guarded([&] {
    io::ReadMatrix result = io::read_any_matrix(io::Input::open(path, options), options);
    if (rearranged != nullptr) *rearranged = result.rearranged;
    return std::move(result.matrix);
  });
}

CooTensor read_tensor(const std::string& path, const ReadOptions& options) {
  return guarded([&] { return io::read_any_tensor(io::Input::open(path, options), options); });
}

Array read_array(const std::string& path, const ReadOptions& options) {
  return guarded([&] { return io::read_any_array(io::Input::open(path, options), options); });
}

void write_array(const std::string& path, const DenseView& array) {
  guarded([&] {
    const bool as_market = io::format_to_write(path, {".npy", ".mtx"}) == ".mtx";
    io::Output output(path, io::is_gzip_name(path));
    as_market ? io::write_market_array(output, array)
              : io::write_npy(array, [&](std::string_view bytes) { output.write(bytes); });
    output.commit();
  });
}

void write_matrix(const std::string& path, const SparseView& matrix) {
  guarded([&] {
    const std::string format = io::format_to_write(path, {".mtx", ".npz", ".tns"});
    const SparseMatrix checked = io::checked_matrix(matrix);
    io::Output output(path, io::is_gzip_name(path));
    if (format == ".mtx") io::write_market_matrix(output, checked);
    if (format == ".npz") io::write_npz_matrix(output, checked);
    if (format == ".tns") io::write_tns_matrix(output, checked);
    output.commit();
  });
}

void write_tensor(const std::string& path, const CooView& tensor) {
  guarded([&] {
    const bool as_npz = io::format_to_write(path, {".tns", ".npz"}) == ".npz";
    const CooTensor checked = io::checked_tensor(tensor);
    io::Output output(path, io::is_gzip_name(path));
    as_npz ? io::write_npz_tensor(output, checked) : io::write_tns_tensor(output, checked);
    output.commit();
  });
}

Array convert(const DenseView& source, Type type) {
  return guarded([&] {
    io::Column values(type);
    values.expect(io::element_count(source.shape).value_or(0));
    io::for_each_element(source, [&](io::Number value) {
      if (!io::store_exactly(type, value, values.append())) {
        throw ir::UserError(ir::ErrorKind::Data, {}, io::misfit(type, value));
      }
    });
    return std::move(values).release(source.shape);
  });
}

}  // namespace sparloom
