#include "frontend/driver/expand/patterns.h"

#include <algorithm>
#include <numeric>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"

namespace sparloom::driver {
namespace {

Array allocate(const PatternJob& job, Type type, int64_t length, bool in_stream_order) {
  if (length > kLargestCount / size_in_bytes(type)) throw std::bad_alloc();
  return allocate_like(job.compiler.backend(), row_major(type, {length}, job.compiler.target().device()),
                       job.stream, in_stream_order);
}

template <class Offset>
Array upload_offsets(const PatternJob& job, std::span<const int64_t> lengths) {
  std::vector<Offset> offsets(lengths.size() + 1);
  std::inclusive_scan(
      lengths.begin(), lengths.end(), offsets.begin() + 1,
      [](int64_t sum, int64_t length) { return static_cast<Offset>(sum + length); }, Offset{0});
  const Array result = job.result(type_of<Offset>(), std::ssize(offsets));
  job.compiler.backend().upload(result.data(), offsets.data(), offsets.size() * sizeof(Offset), job.stream);
  return result;
}

}  // namespace

Array PatternJob::scratch(Type type, int64_t length) const { return allocate(*this, type, length, true); }

Array PatternJob::result(Type type, int64_t length) const {
  return allocate(*this, type, length, !outlasts_call);
}

void PatternJob::run(const Kernel& kernel, Arguments own) const {
  std::vector<Argument> all = arguments.of(kernel);
  for (const Argument& argument : own) {
    if (kernel.state().compiler.signature().find_parameter(argument.name) >= 0) all.push_back(argument);
  }
  kernel.run(all, stream);
  kernel.check(stream);
}

std::vector<int64_t> PatternJob::count_candidates() const {
  const Array counts = scratch(Type::i64, lines);
  run(kernels.count.value(), {{work.counts, counts.view()}});
  std::vector<int64_t> on_host(lines);
  compiler.backend().download(on_host.data(), counts.data(), on_host.size() * sizeof(int64_t), stream);
  return on_host;
}

Array offsets_of_lines(const PatternJob& job, std::span<const int64_t> lengths) {
  const bool is_wide = job.key_type() == Type::i64 || std::reduce(lengths.begin(), lengths.end()) > INT32_MAX;
  return is_wide ? upload_offsets<int64_t>(job, lengths) : upload_offsets<int32_t>(job, lengths);
}

Listed list_candidates(const PatternJob& job, int64_t first_line, std::span<const int64_t> counts) {
  // A condition on floats may round otherwise in the list than in the count. The list's own counts then
  // stand.
  constexpr int kMostTries = 4;
  backend::Backend& backend = job.compiler.backend();
  std::vector<int64_t> lengths(counts.begin(), counts.end());
  const size_t bytes = lengths.size() * sizeof(int64_t);
  const Array cursors = job.scratch(Type::i64, std::ssize(lengths));
  for (int tries = 0; tries < kMostTries; ++tries) {
    Listed listed = {std::vector<int64_t>(lengths.size() + 1)};
    std::inclusive_scan(lengths.begin(), lengths.end(), listed.starts.begin() + 1);
    listed.keys = job.scratch(job.key_type(), listed.starts.back());
    if (!job.work.owners.empty())
      listed.owners = job.scratch(job.lines > INT32_MAX ? Type::i64 : Type::i32, listed.starts.back());
    backend.upload(cursors.data(), listed.starts.data(), bytes, job.stream);
    job.run(job.kernels.fill.value(), {{job.work.keys, listed.keys.view()},
                                       {job.work.owners, listed.owners.view()},
                                       {job.work.cursors, cursors.view()},
                                       {job.work.first, first_line}});
    backend.download(lengths.data(), cursors.data(), bytes, job.stream);
    if (std::equal(lengths.begin(), lengths.end(), listed.starts.begin() + 1)) return listed;
    std::transform(lengths.begin(), lengths.end(), listed.starts.begin(), lengths.begin(), std::minus());
  }
  throw ir::UserError(ir::ErrorKind::Data, job.work.matrix->span,
                      "the places of this matrix differ each time that they are worked out; they must not "
                      "depend on the order of a 'fetch_add'");
}

}  // namespace sparloom::driver
