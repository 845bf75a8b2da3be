// CSR, CSC and COO matrices from a file's entries, in little more memory than the result takes.
#include <algorithm>
#include <utility>

#include "frontend/io/assemble.h"

namespace sparloom::io {
namespace {

// For a loop that visits `target` at each of `places`, and is now at `at`. It must be inlined: GCC takes a
// function that only prefetches to have no effect, and removes the calls.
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

class Compressor {
 public:
  Compressor(Listing& listing, const ReadOptions& options)
      : format_(options.format),
        keeps_repeats_(options.repeats == Repeats::keep),
        majors_(std::move(listing.axes[format_ == Format::csc ? 1 : 0])),
        minors_(std::move(listing.axes[format_ == Format::csc ? 0 : 1])),
        values_(std::move(listing.values)) {}

  ReadMatrix compress(int64_t rows, int64_t columns) &&;

 private:
  // Whether each entry's place is `before` the next one's.
  template <class Before>
  bool is_ordered(Before before) const {
    const auto place = [&](int64_t at) { return std::pair(majors_.word(at), minors_.word(at)); };
    for (int64_t at = 1; at < majors_.size(); ++at) {
      if (!before(place(at - 1), place(at))) return false;
    }
    return true;
  }

  void sort(Column& offsets);
  void group_by_major(const Column& offsets);
  void find_repeats(const Column& offsets);
  void sort_coordinates(int64_t rows);
  Column count_majors(int64_t extent) const;

  Format format_;
  bool keeps_repeats_;
  // The row and column of each entry; in CSC, its column and row.
  Column majors_;
  Column minors_;
  Values values_;
  int64_t repeats_ = 0;
};

ReadMatrix Compressor::compress(int64_t rows, int64_t columns) && {
  const auto [major_extent, minor_extent] =
      format_ == Format::csc ? std::pair(columns, rows) : std::pair(rows, columns);
  const bool is_strictly_ordered = is_ordered(std::less());
  const bool rearranged = !is_strictly_ordered && !(keeps_repeats_ && is_ordered(std::less_equal()));
  SparseMatrix matrix = {.format = format_, .rows = rows, .columns = columns};
  if (format_ == Format::coo) {
    if (!is_strictly_ordered) sort_coordinates(rows);
    majors_.set_index_type(index_type(rows - 1));
    matrix.offsets = std::move(majors_).release();
  } else {
    Column offsets = count_majors(major_extent);
    if (!is_strictly_ordered) sort(offsets);
    majors_ = Column(Type::i32);
    matrix.offsets = std::move(offsets).release();
  }
  minors_.set_index_type(index_type(minor_extent - 1));
  matrix.indices = std::move(minors_).release();
  matrix.values = std::move(values_).release(matrix.indices.shape());
  return {{rearranged, repeats_}, std::move(matrix)};
}

Column Compressor::count_majors(int64_t extent) const {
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

// Leaves `majors_` empty. If repeats are added up, `offsets` shrinks to match.
void Compressor::sort(Column& offsets) {
  group_by_major(offsets);
  RunSorter sorter(minors_, values_.words());
  for (int64_t major = 0; major + 1 < offsets.size(); ++major) {
    sorter.sort(offsets.word(major), offsets.word(major + 1));
  }
  find_repeats(offsets);
  offsets.set_index_type(index_type(minors_.size()));
}

// A counting sort that moves one array at a time, to keep the peak of memory low.
void Compressor::group_by_major(const Column& offsets) {
  Column destinations = std::exchange(majors_, Column(Type::i32));
  if (offsets.type() == Type::i64) destinations.set_index_type(Type::i64);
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
  values_.words() = scattered(values_.words(), destinations);
}

void Compressor::sort_coordinates(int64_t rows) {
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

// Counts the repeated entries, and adds them up unless they are to be kept.
void Compressor::find_repeats(const Column& offsets) {
  Column& words = values_.words();
  const bool has_values = words.size() > 0;
  int64_t kept = 0;
  int64_t at = 0;
  for (int64_t major = 1; major < offsets.size(); ++major) {
    for (const int64_t first = kept; at < offsets.word(major); ++at) {
      const bool is_repeat = kept > first && minors_.word(kept - 1) == minors_.word(at);
      if (is_repeat) ++repeats_;
      if (is_repeat && !keeps_repeats_) {
        if (has_values) values_.add(words.at(at), words.at(kept - 1));
        continue;
      }
      minors_.set_word(kept, minors_.word(at));
      if (has_values) words.set_word(kept, words.word(at));
      ++kept;
    }
    offsets.set_word(major, kept);
  }
  minors_.truncate(kept);
  if (has_values) words.truncate(kept);
}

}  // namespace

ReadMatrix compress(Listing& listing, const ReadOptions& options) {
  return Compressor(listing, options).compress(listing.shape[0], listing.shape[1]);
}

}  // namespace sparloom::io
