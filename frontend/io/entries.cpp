#include "frontend/io/entries.h"

#include <algorithm>
#include <utility>

namespace sparloom::io {
namespace {

// Values are sorted as words of 4 or 8 bytes, and repeats of a half are added at full precision.
Type working_type(Type type) {
  if (size_in_bytes(type) >= 4) return type;
  return is_float(type) ? Type::f32 : Type::i32;
}

// For a loop that visits `target` at each of `places`, and is now at `at`. GCC would drop a call to it.
[[gnu::always_inline]] inline void fetch_ahead(const Column& target, const Column& places, int64_t at) {
  constexpr int64_t kDistance = 32;
  if (at + kDistance < places.size()) __builtin_prefetch(target.at(places.word(at + kDistance)), 1);
}

Column scattered(const Column& source, const Column& destinations) {
  Column result(source.type(), source.size());
  result.prefer_huge_pages();
  for (int64_t at = 0; at < source.size(); ++at) {
    fetch_ahead(result, destinations, at);
    result.set_word(destinations.word(at), source.word(at));
  }
  return result;
}

std::optional<Number> sum(Number left, Number right) {
  if (!left.is_integer()) return Number::real(left.as_real() + right.as_real());
  int64_t total = 0;
  const bool overflows =
      __builtin_add_overflow(left.as_integer().value_or(0), right.as_integer().value_or(0), &total);
  return overflows ? std::nullopt : std::optional(Number::integer(total));
}

// Sorts runs of entries by their minor index. Repeats keep the file's order, so that their sum is fixed.
class RunSorter {
 public:
  RunSorter(const Column& minors, const Column& values) : minors_(minors), values_(values) {}

  void sort(int64_t begin, int64_t end) {
    int64_t ordered = begin + 1;
    while (ordered < end && minors_.word(ordered - 1) <= minors_.word(ordered)) ++ordered;
    if (ordered >= end) return;
    const bool has_values = values_.size() > 0;
    run_.resize(end - begin);
    for (int64_t at = begin; at < end; ++at) {
      run_[at - begin] = {minors_.word(at), at, has_values ? values_.word(at) : 0};
    }
    std::sort(run_.begin(), run_.end(), [](const Entry& left, const Entry& right) {
      return left.minor != right.minor ? left.minor < right.minor : left.position < right.position;
    });
    for (int64_t at = begin; at < end; ++at) {
      minors_.set_word(at, run_[at - begin].minor);
      if (has_values) values_.set_word(at, run_[at - begin].value);
    }
  }

 private:
  struct Entry {
    int64_t minor;
    int64_t position;
    int64_t value;
  };

  const Column& minors_;
  const Column& values_;
  std::vector<Entry> run_;
};

// Replaces each index by its rank among the distinct ones, which it returns.
std::vector<int64_t> replace_by_ranks(const Column& indices) {
  std::vector<int64_t> distinct(indices.size());
  for (int64_t at = 0; at < indices.size(); ++at) distinct[at] = indices.word(at);
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  for (int64_t at = 0; at < indices.size(); ++at) {
    indices.set_word(at,
                     std::lower_bound(distinct.begin(), distinct.end(), indices.word(at)) - distinct.begin());
  }
  return distinct;
}

}  // namespace

Entries::Entries(const Input& input, const ReadOptions& options, Type own_type)
    : input_(input),
      format_(options.format),
      has_values_(!options.pattern),
      type_(options.type.value_or(own_type)),
      values_(working_type(type_)) {}

void Entries::expect(int64_t count) {
  for (Column* column : {&majors_, &minors_, &values_}) column->expect(count);
}

void Entries::add(int64_t row, int64_t column, Number value) {
  const auto place = format_ == Format::csc ? std::pair(column, row) : std::pair(row, column);
  sorted_ = sorted_ && last_ < place;
  last_ = place;
  majors_.append_index(place.first);
  minors_.append_index(place.second);
  if (!has_values_) return;
  char* const target = values_.append();
  if (!store(type_, value, target)) input_.fail(misfit(type_, value));
  if (values_.type() != type_) store(values_.type(), value, target);
}

ReadMatrix Entries::finish(int64_t rows, int64_t columns) && {
  const auto [major_extent, minor_extent] =
      format_ == Format::csc ? std::pair(columns, rows) : std::pair(rows, columns);
  SparseMatrix matrix = {.format = format_, .rows = rows, .columns = columns};
  if (format_ == Format::coo) {
    if (!sorted_) sort_coordinates(rows);
    majors_.set_index_type(index_type(rows - 1));
    matrix.offsets = std::move(majors_).release();
  } else {
    Column offsets = count_majors(major_extent);
    if (!sorted_) sort(offsets);
    majors_ = Column(Type::i32);
    matrix.offsets = std::move(offsets).release();
  }
  minors_.set_index_type(index_type(minor_extent - 1));
  matrix.indices = std::move(minors_).release();
  matrix.values = final_values();
  return {std::move(matrix), !sorted_, had_repeats_};
}

Column Entries::count_majors(int64_t extent) const {
  Column offsets(index_type(majors_.size()), extent + 1);
  for (int64_t at = 0; at < majors_.size(); ++at) {
    fetch_ahead(offsets, majors_, at);
    const int64_t next = majors_.word(at) + 1;
    offsets.set_word(next, offsets.word(next) + 1);
  }
  for (int64_t major = 0; major < extent; ++major) {
    offsets.set_word(major + 1, offsets.word(major + 1) + offsets.word(major));
  }
  return offsets;
}

// Uses up `majors_`, and keeps `offsets` true.
void Entries::sort(Column& offsets) {
  group_by_major(offsets);
  RunSorter sorter(minors_, values_);
  for (int64_t major = 0; major + 1 < offsets.size(); ++major) {
    sorter.sort(offsets.word(major), offsets.word(major + 1));
  }
  add_up_repeats(offsets);
  offsets.set_index_type(index_type(minors_.size()));
}

// A counting sort that moves one array at a time, to keep the peak of memory low.
void Entries::group_by_major(const Column& offsets) {
  Column destinations = std::exchange(majors_, Column(Type::i32));
  destinations.set_index_type(std::max(destinations.type(), offsets.type()));
  for (int64_t at = 0; at < destinations.size(); ++at) {
    fetch_ahead(offsets, destinations, at);
    const int64_t major = destinations.word(at);
    const int64_t destination = offsets.word(major);
    destinations.set_word(at, destination);
    offsets.set_word(major, destination + 1);
  }
  for (int64_t major = offsets.size() - 1; major > 0; --major)
    offsets.set_word(major, offsets.word(major - 1));
  offsets.set_word(0, 0);
  minors_ = scattered(minors_, destinations);
  values_ = scattered(values_, destinations);
}

void Entries::add_up_repeats(const Column& offsets) {
  int64_t kept = 0;
  int64_t at = 0;
  for (int64_t major = 1; major < offsets.size(); ++major) {
    for (const int64_t first = kept; at < offsets.word(major); ++at) {
      if (kept > first && minors_.word(kept - 1) == minors_.word(at)) {
        if (has_values_) add_value(at, kept - 1);
        continue;
      }
      minors_.set_word(kept, minors_.word(at));
      if (has_values_) values_.set_word(kept, values_.word(at));
      ++kept;
    }
    offsets.set_word(major, kept);
  }
  had_repeats_ = kept < minors_.size();
  minors_.truncate(kept);
  if (has_values_) values_.truncate(kept);
}

void Entries::add_value(int64_t from, int64_t onto) {
  if (type_ == Type::boolean) {
    values_.set_word(onto, values_.word(onto) | values_.word(from));
    return;
  }
  const Type type = values_.type();
  const std::optional<Number> total = sum(load(type, values_.at(onto)), load(type, values_.at(from)));
  if (!total || !store(type, *total, values_.at(onto))) {
    input_.fail_at(0, std::string("repeated entries add up to more than fits ") + name_of(type_));
  }
}

void Entries::sort_coordinates(int64_t rows) {
  // COO may have far more rows than there is memory for offsets.
  const bool by_rank = rows / 4 > majors_.size();
  const std::vector<int64_t> distinct = by_rank ? replace_by_ranks(majors_) : std::vector<int64_t>();
  Column offsets = count_majors(by_rank ? std::ssize(distinct) : rows);
  sort(offsets);
  majors_.expect(minors_.size());
  for (int64_t major = 0; major + 1 < offsets.size(); ++major) {
    while (majors_.size() < offsets.word(major + 1)) majors_.append_index(by_rank ? distinct[major] : major);
  }
}

Array Entries::final_values() {
  if (values_.type() == type_) return std::move(values_).release();
  Column narrow(type_, values_.size());
  for (int64_t at = 0; at < values_.size(); ++at) {
    const Number value = load(values_.type(), values_.at(at));
    if (!store(type_, value, narrow.at(at)))
      input_.fail_at(0, "with repeats added up, " + misfit(type_, value));
  }
  return std::move(narrow).release();
}

}  // namespace sparloom::io
