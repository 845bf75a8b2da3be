// Where a file's entries are stored, for any number of axes.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "frontend/io/assemble.h"
#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

// The most significant first.
using Keys = std::vector<const Column*>;

std::strong_ordering compare(const Keys& keys, int64_t left, int64_t right) {
  for (const Column* key : keys) {
    if (const auto order = key->word(left) <=> key->word(right); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

// A stable radix sort.
void sort_by(const Column& key, std::vector<int64_t>& order) {
  constexpr int kDigitBits = 11;
  constexpr int64_t kDigits = 1 << kDigitBits;
  int64_t largest = 0;
  for (int64_t at = 0; at < key.size(); ++at) largest = std::max(largest, key.word(at));
  std::vector<int64_t> sorted(order.size());
  for (int shift = 0; largest > 0; largest >>= kDigitBits, shift += kDigitBits) {
    const auto digit = [&](int64_t entry) { return (key.word(entry) >> shift) % kDigits; };
    std::vector<int64_t> starts(std::min(largest + 1, kDigits) + 1);
    for (int64_t at = 0; at < key.size(); ++at) ++starts[digit(at) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const int64_t entry : order) sorted[starts[digit(entry)]++] = entry;
    order.swap(sorted);
  }
}

Placement place_by(const Keys& keys, Repeats repeats) {
  std::vector<int64_t> order(keys[0]->size());
  std::iota(order.begin(), order.end(), 0);
  Placement placement;
  placement.rearranged = !std::ranges::is_sorted(
      order, [&](int64_t left, int64_t right) { return compare(keys, left, right) < 0; });
  for (size_t key = keys.size(); placement.rearranged && key > 0; --key) sort_by(*keys[key - 1], order);
  placement.places.resize(order.size());
  for (size_t at = 0; at < order.size(); ++at) {
    const bool is_repeat = at > 0 && compare(keys, order[at - 1], order[at]) == 0;
    if (is_repeat) ++placement.repeats;
    if (!is_repeat || repeats == Repeats::keep) ++placement.count;
    placement.places[order[at]] = placement.count - 1;
  }
  placement.rearranged = placement.rearranged || placement.count < std::ssize(order);
  return placement;
}

Column divided(const Column& indices, int64_t divisor) {
  Column quotients(indices.type(), indices.size());
  for (int64_t at = 0; at < indices.size(); ++at) quotients.set_word(at, indices.word(at) / divisor);
  return quotients;
}

Placement place_in_blocks(const Listing& listing, const ReadOptions& options) {
  if (options.block.size() != 2 || element_count(options.block).value_or(0) == 0) {
    throw ir::UserError(
        ir::ErrorKind::Argument, {},
        "reading as BSR needs ReadOptions::block, with a positive number of rows and of columns");
  }
  const int64_t height = options.block[0];
  const int64_t width = options.block[1];
  const Column block_rows = divided(listing.axes[0], height);
  const Column block_columns = divided(listing.axes[1], width);
  Placement blocks = place_by({&block_rows, &block_columns}, Repeats::sum);
  const std::optional<int64_t> count = element_count({blocks.count, height, width});
  if (!count) throw std::bad_alloc();
  Placement placement = {.places = std::move(blocks.places), .count = *count};
  placement.rearranged = *count != std::ssize(placement.places);
  const Column is_taken(Type::boolean, *count);
  for (int64_t at = 0; at < std::ssize(placement.places); ++at) {
    int64_t& place = placement.places[at];
    place = (place * height + listing.axes[0].word(at) % height) * width + listing.axes[1].word(at) % width;
    if (std::exchange(*is_taken.at(place), 1) != 0) ++placement.repeats;
    if (place != at) placement.rearranged = true;
  }
  if (placement.repeats > 0 && options.repeats == Repeats::keep)
    file_error(listing.name,
               "the file repeats entries, which a block cannot keep apart; use the option repeats=sum");
  return placement;
}

// For each entry, which of the file's own it is or mirrors.
std::vector<int64_t> origins_of(const Listing& listing) {
  std::vector<int64_t> origins;
  origins.reserve(listing.axes[0].size());
  for (int64_t listed = 0; std::ssize(origins) < listing.axes[0].size(); ++listed) {
    const int64_t at = std::ssize(origins);
    const bool has_mirror =
        listing.symmetry != Symmetry::general && listing.axes[0].word(at) != listing.axes[1].word(at);
    origins.insert(origins.end(), has_mirror ? 2 : 1, listed);
  }
  return origins;
}

void add_row(const Listing& listing, const std::string& name, Type type, std::string_view from, char* onto) {
  if (!is_float(type)) {
    file_error(listing.name,
               fmt::format("the file repeats entries, and the integers of '{}' may not be meant to be "
                           "added up; use the option repeats=keep",
                           name));
  }
  for (size_t at = 0; at < from.size(); at += size_in_bytes(type)) {
    const Number total = Number::real(load(type, &from[at]).as_real() + load(type, onto + at).as_real());
    if (!store(type, total, onto + at))
      file_error(listing.name,
                 fmt::format("with the repeats of '{}' added up, {}", name, misfit(type, total)));
  }
}

}  // namespace

Placement place_entries(const Listing& listing, const ReadOptions& options) {
  if (options.format == Format::bsr) return place_in_blocks(listing, options);
  Keys keys;
  for (const Column& axis : listing.axes) keys.push_back(&axis);
  if (options.format == Format::csc) std::ranges::reverse(keys);
  return place_by(keys, options.repeats);
}

Array in_stored_order(const Listing& listing, const Placement& placement, const std::string& name,
                      const Array& values) {
  const int64_t given = values.shape()[0];
  if (!placement.rearranged && given == placement.count) return values;
  if (!listing.is_list && placement.rearranged) {
    file_error(listing.name,
               fmt::format("the file is no list of entries, so the values of '{}' cannot be matched to "
                           "them; save the matrix as CSR or COO",
                           name));
  }
  const std::vector<int64_t> origins = origins_of(listing);
  if (const int64_t listed = origins.empty() ? 0 : origins.back() + 1; given != listed) {
    file_error(listing.name,
               fmt::format("the file lists {} entries, but '{}' has values for {}", listed, name, given));
  }
  Extents shape = {placement.count};
  for (size_t axis = 1; axis < values.shape().size(); ++axis) shape.push_back(values.shape()[axis]);
  const Array rows = values.view().strides.empty() ? values : convert(values, values.type());
  const int64_t width = given > 0 ? values.size() / given : 0;
  const int64_t bytes = width * size_in_bytes(values.type());
  Column stored(values.type(), element_count({placement.count, width}).value_or(kLargestSize));
  std::vector<bool> is_taken(placement.count);
  for (size_t at = 0; at < origins.size(); ++at) {
    const std::string_view row(static_cast<const char*>(rows.data()) + origins[at] * bytes, bytes);
    const int64_t place = placement.places[at];
    if (is_taken[place]) {
      add_row(listing, name, values.type(), row, stored.at(place * width));
    } else {
      row.copy(stored.at(place * width), bytes);
    }
    is_taken[place] = true;
  }
  return std::move(stored).release(shape);
}

}  // namespace sparloom::io
