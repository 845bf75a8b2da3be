#include "frontend/driver/expand/patterns.h"

#include <algorithm>
#include <numeric>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"

namespace sparloom::driver {
namespace {

DenseView layout_of(const PatternJob& job, Type type, int64_t length) {
  if (length > kLargestCount / size_in_bytes(type)) throw std::bad_alloc();
  return row_major(type, {length}, job.compiler.target().device());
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

Array PatternJob::scratch(Type type, int64_t length) const {
  return allocate_like(compiler.backend(), layout_of(*this, type, length), stream, true);
}

Array PatternJob::result(Type type, int64_t length) const {
  if (!outlasts_call) return scratch(type, length);
  DenseView layout = layout_of(*this, type, length);
  std::shared_ptr<void> memory = compiler.backend().allocate_result(length * size_in_bytes(type), stream);
  layout.data = memory.get();
  layout.read_only = false;
  return {layout, std::move(memory)};
}

Array PatternJob::room(Type type, int64_t length) const { return scratch(type, rounded_length(length)); }

Array PatternJob::zeros(int64_t length) const {
  const Array cells = scratch(Type::i64, length);
  compiler.backend().zero(cells.data(), length * sizeof(int64_t), stream);
  return cells;
}

std::vector<int64_t> PatternJob::read(const DenseView& numbers) const {
  std::vector<int64_t> on_host(numbers.shape[0]);
  if (!on_host.empty())
    compiler.backend().download(on_host.data(), numbers.data, on_host.size() * sizeof(int64_t), stream);
  return on_host;
}

void ListJob::run(const Kernel& kernel, Arguments own) const {
  std::vector<Argument> all = arguments.of(kernel);
  for (const Argument& argument : own) {
    if (kernel.state().compiler.signature().find_parameter(argument.name) >= 0) all.push_back(argument);
  }
  kernel.run(all, stream);
}

void ListJob::until_counts_agree(const std::function<bool()>& list) const {
  constexpr int kMostTries = 4;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (list()) return;
  }
  throw ir::UserError(ir::ErrorKind::Data, work.matrix->span,
                      "the places of this matrix differ each time that they are worked out; they must not "
                      "depend on the order of a 'fetch_add'");
}

int64_t rounded_length(int64_t length) {
  constexpr int64_t kGrain = 512;
  return (std::min(length, kLargestCount) / kGrain + 1) * kGrain;
}

DenseView stretch_in(DenseView view, int64_t first, int64_t length) {
  view.data = static_cast<const char*>(view.data) + first * size_in_bytes(view.type);
  view.shape = {length};
  view.strides = {};
  return view;
}

Array offsets_of_lines(const PatternJob& job, std::span<const int64_t> lengths) {
  const bool is_wide = job.offset_type(std::reduce(lengths.begin(), lengths.end())) == Type::i64;
  return is_wide ? upload_offsets<int64_t>(job, lengths) : upload_offsets<int32_t>(job, lengths);
}

}  // namespace sparloom::driver
