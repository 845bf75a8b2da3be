#include "frontend/io/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "frontend/io/formats.h"
#include "frontend/io/text.h"
#include "frontend/io/walk.h"

namespace sparloom::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kBatch = 8192;

struct Element {
  char kind;
  int width;
  Type type;
  std::optional<Type> unless_asked_for = {};  // what it is read as when the caller names no type
};

// ml_dtypes saves bfloat16 as two opaque bytes.
constexpr std::array<Element, 13> kElements = {{
    {'b', 1, Type::boolean},
    {'i', 1, Type::i8},
    {'u', 1, Type::u8},
    {'i', 4, Type::i32},
    {'i', 8, Type::i64},
    {'f', 2, Type::f16},
    {'f', 4, Type::f32},
    {'f', 8, Type::f64},
    {'V', 2, Type::bf16},
    {'i', 2, Type::i16, Type::i32},
    {'u', 2, Type::u16, Type::i32},
    {'u', 4, Type::u32, Type::i64},
    {'u', 8, Type::i64},
}};

const Element* find_element(char kind, int64_t width) {
  for (const Element& element : kElements) {
    if (element.kind == kind && element.width == width) return &element;
  }
  return nullptr;
}

// The little of Python's syntax that a header uses.
class Literal {
 public:
  Literal(const Input& input, std::string_view text) : input_(input), rest_(text) {}

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail();
  }

  // Calls `read_item` for each item up to `close`.
  template <class ReadItem>
  void items(std::string_view close, const ReadItem& read_item) {
    while (!accept(close)) {
      read_item();
      if (accept(",")) continue;
      expect(close);
      return;
    }
  }

  std::string_view string() {
    const std::string_view quote = accept("'") ? "'" : "\"";
    if (quote == "\"") expect(quote);
    const std::string_view text = take_until(quote);
    expect(quote);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Extents shape() {
    Extents extents;
    expect("(");
    items(")", [&] {
      if (extents.size() == kMaxRank) input_.fail(fmt::format("the array has more than {} axes", kMaxRank));
      extents.push_back(read_integer(input_, trimmed(take_until(",)L")), "an extent", 0, kLargestSize));
      accept("L");
    });
    return extents;
  }

  [[noreturn]] void fail() const { input_.fail("the .npy header is damaged at " + in_quotes(rest_)); }

 private:
  std::string_view take_until(std::string_view stops) {
    const std::string_view text = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(text.size());
    return text;
  }

  const Input& input_;
  std::string_view rest_;
};

std::string_view take_header_bytes(Input& input, size_t count) {
  const std::string_view bytes = input.take(count);
  if (bytes.size() < count) input.fail("the file ends inside its .npy header");
  return bytes;
}

}  // namespace

NpyReader::NpyReader(Input& input) : input_(input) {
  if (input.take(kNpyMagic.size()) != kNpyMagic) input.fail("this is not an .npy file");
  const int version = load_as<uint8_t>(take_header_bytes(input, 2).data());
  if (version < 1 || version > 3) input.fail(fmt::format("version {} of .npy is not supported", version));
  const size_t length = version == 1 ? load_as<uint16_t>(take_header_bytes(input, 2).data())
                                     : load_as<uint32_t>(take_header_bytes(input, 4).data());
  if (length > Input::kLongestLine) input.fail(fmt::format("the .npy header claims {} bytes", length));
  parse_header(take_header_bytes(input, length));
  const std::optional<int64_t> count = element_count(shape_);
  if (!count) input.fail("the .npy header claims an impossibly large shape");
  count_ = *count;
}

void NpyReader::parse_header(std::string_view header) {
  Literal literal(input_, header);
  std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
  literal.expect("{");
  literal.items("}", [&] {
    const std::string_view key = literal.string();
    if (std::erase(missing, key) == 0)
      input_.fail("the .npy header has an unknown or repeated key " + in_quotes(key));
    literal.expect(":");
    if (key == "descr" && literal.accept("[")) input_.fail("structured arrays are not supported");
    if (key == "descr") parse_description(literal.string());
    if (key == "fortran_order") column_major_ = literal.boolean();
    if (key == "shape") shape_ = literal.shape();
  });
  if (!missing.empty()) input_.fail("the .npy header lacks " + in_quotes(missing.front()));
}

void NpyReader::parse_description(std::string_view description) {
  constexpr int64_t kWidestElement = 256;
  description_ = description;
  big_endian_ = description.starts_with('>');
  if (description.find_first_of("<>|=") == 0) description.remove_prefix(1);
  if (description.empty()) return;
  kind_ = description.front();
  const int64_t width = parse_number(description.substr(1)).value_or(Number()).as_integer().value_or(0);
  if (width > 0 && width <= kWidestElement) width_ = kind_ == 'U' ? 4 * width : width;
}

void NpyReader::report_type(const ReadOptions& options) const {
  const Element* element = find_element(kind_, width_);
  if (options.stored_type != nullptr && element != nullptr) *options.stored_type = element->type;
}

Type NpyReader::own_type(std::optional<Type> wanted) const {
  const Element* element = find_element(kind_, width_);
  if (element != nullptr && (element->type != Type::bf16 || wanted == Type::bf16))
    return wanted ? element->type : element->unless_asked_for.value_or(element->type);
  if (kind_ == 'O') input_.fail("object arrays are not supported; save an array of numbers");
  if (kind_ == 'c') input_.fail("complex values are not supported");
  input_.fail(fmt::format("the element type {} is not supported", in_quotes(description_)));
}

std::string_view NpyReader::take_elements(int64_t count) {
  const std::string_view bytes = input_.take(count * width_);
  if (std::ssize(bytes) < count * width_) {
    input_.fail(fmt::format("the file ends after {} of its {} elements", taken_ + std::ssize(bytes) / width_,
                            count_));
  }
  taken_ += count;
  return bytes;
}

Number NpyReader::decode(const char* element) const {
  std::array<char, 8> bytes = {};
  big_endian_ ? std::reverse_copy(element, element + width_, bytes.begin())
              : std::copy(element, element + width_, bytes.begin());
  if (kind_ != 'u') return load(find_element(kind_, width_)->type, bytes.data());
  const auto value = load_as<int64_t>(bytes.data());
  if (value < 0) input_.fail(fmt::format("the value {} does not fit i64", static_cast<uint64_t>(value)));
  return Number::integer(value);
}

Number NpyReader::next() { return decode(take_elements(1).data()); }

void NpyReader::finish() {
  while (taken_ < count_) take_elements(std::min(kBatch, count_ - taken_));
  if (!input_.peek(1).empty())
    input_.fail(fmt::format("more data than the {} elements that the header gives", count_));
}

Array NpyReader::read_all(std::optional<Type> wanted) {
  const Type own = own_type(wanted);
  const Type type = wanted.value_or(own);
  const bool is_verbatim = type == find_element(kind_, width_)->type && type != Type::boolean &&
                           !big_endian_ && !(kind_ == 'u' && type == Type::i64);
  Column values(type);
  values.expect(count_);
  while (taken_ < count_) {
    const int64_t batch = std::min(kBatch, count_ - taken_);
    const std::string_view bytes = take_elements(batch);
    if (is_verbatim) {
      bytes.copy(values.append(batch), bytes.size());
      continue;
    }
    for (int64_t at = 0; at < batch; ++at) {
      const Number value = decode(bytes.data() + at * width_);
      if (!store_exactly(type, value, values.append())) {
        input_.fail(fmt::format("the file holds {}, and {} (element {})", name_of(own), misfit(type, value),
                                values.size() - 1));
      }
    }
  }
  finish();
  return std::move(values).release(shape_, column_major_ ? column_major_strides(shape_) : Extents());
}

std::string NpyReader::read_text() {
  if ((kind_ != 'S' && kind_ != 'U') || count_ != 1 || width_ == 0) input_.fail("expected one string");
  std::string text(take_elements(1));
  std::erase(text, '\0');
  finish();
  return text;
}

Array read_npy_array(Input& input, const ReadOptions& options) {
  NpyReader reader(input);
  reader.report_type(options);
  return reader.read_all(options.type);
}

Listing read_npy_entries(Input& input, const ReadOptions& options) {
  NpyReader reader(input);
  const Extents& shape = reader.shape();
  reader.report_type(options);
  Entries entries(input, options, reader.own_type(options.type), shape.size());
  std::vector<int64_t> place(shape.size());
  for (int64_t at = 0; at < reader.count(); ++at) {
    if (const Number value = reader.next(); !value.is_zero()) entries.add(place, value);
    for (size_t step = 0; step < shape.size(); ++step) {
      const size_t axis = reader.is_column_major() ? step : shape.size() - 1 - step;
      if (++place[axis] < shape[axis]) break;
      place[axis] = 0;
    }
  }
  reader.finish();
  return std::move(entries).finish_nonzeros(shape);
}

std::string npy_header(std::string_view description, const Extents& shape) {
  constexpr size_t kAlignment = 64;
  std::string extents;
  for (const int64_t extent : shape) extents += fmt::format("{},", extent);
  std::string text =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", description, extents);
  const size_t fixed = kNpyMagic.size() + 4;
  text.append(kAlignment - 1 - (fixed + text.size()) % kAlignment, ' ') += '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(text.size() & 0xff) +
         static_cast<char>(text.size() >> 8) + text;
}

void write_npy(const DenseView& array, const std::function<void(std::string_view)>& write) {
  const Type type = array.type == Type::bf16 ? Type::f32 : array.type;
  const Element& element = *std::ranges::find(kElements, type, &Element::type);
  write(npy_header(fmt::format("{}{}{}", element.width == 1 ? '|' : '<', element.kind, element.width),
                   array.shape));
  std::string batch(kBatch * element.width, '\0');
  size_t filled = 0;
  for_each_element(array, [&](Number value) {
    if (filled == batch.size()) write({batch.data(), std::exchange(filled, 0)});
    store(type, value, &batch[filled]);
    filled += element.width;
  });
  write({batch.data(), filled});
}

}  // namespace sparloom::io
