#include "frontend/io/values.h"

namespace sparloom::io {
namespace {

Type word_type(Type type) {
  if (size_in_bytes(type) >= 4) return type;
  return is_float(type) ? Type::f32 : Type::i32;
}

std::optional<Number> sum(Number left, Number right) {
  if (!left.is_integer()) return Number::real(left.as_real() + right.as_real());
  int64_t total = 0;
  const bool overflows =
      __builtin_add_overflow(left.as_integer().value_or(0), right.as_integer().value_or(0), &total);
  return overflows ? std::nullopt : std::optional(Number::integer(total));
}

}  // namespace

Values::Values(std::string file, const ReadOptions& options, Type own_type)
    : file_(std::move(file)),
      is_pattern_(options.pattern),
      type_(options.type.value_or(own_type)),
      words_(word_type(type_)) {}

void Values::append(const Input& input, Number value) {
  if (is_pattern_) return;
  char* const target = words_.append();
  if (!store(type_, value, target)) input.fail(misfit(type_, value));
  if (words_.type() != type_) store(words_.type(), value, target);
}

void Values::add(const char* from, char* onto) const {
  const Type type = words_.type();
  std::optional<Number> total = sum(load(type, onto), load(type, from));
  if (total && type_ == Type::boolean) total = Number::integer(total->is_zero() ? 0 : 1);
  if (!total || !store(type, *total, onto))
    file_error(file_, std::string("repeated entries add up to more than fits ") + name_of(type_));
}

void Values::move_to(const std::vector<int64_t>& places, int64_t count) {
  if (is_pattern_) return;
  Column moved(words_.type(), count);
  std::vector<bool> is_taken(count);
  for (int64_t at = 0; at < words_.size(); ++at) {
    const int64_t place = places[at];
    is_taken[place] ? add(words_.at(at), moved.at(place)) : moved.set_word(place, words_.word(at));
    is_taken[place] = true;
  }
  words_ = std::move(moved);
}

Array Values::release(const Extents& shape) && {
  const Extents own_shape = is_pattern_ ? Extents{0} : shape;
  if (words_.type() == type_) return std::move(words_).release(own_shape);
  Column narrow(type_, words_.size());
  for (int64_t at = 0; at < words_.size(); ++at) {
    const Number value = load(words_.type(), words_.at(at));
    if (!store(type_, value, narrow.at(at)))
      file_error(file_, "with repeats added up, " + misfit(type_, value));
  }
  return std::move(narrow).release(own_shape);
}

}  // namespace sparloom::io
