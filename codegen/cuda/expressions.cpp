#include "codegen/cuda/expressions.h"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <cmath>

#include "ir/build.h"
#include "ir/effects.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::BinaryOp;
using ir::Expr;
using ir::Type;
using ir::UnaryOp;

struct Operator {
  BinaryOp key = {};
  std::string_view text;
  Level level;
  std::optional<Helper> wrapping_helper = {};
};

constexpr auto kOperators = ir::make_table<Operator>({
    {BinaryOp::Add, "+", Level::Sum, Helper::Add},
    {BinaryOp::Sub, "-", Level::Sum, Helper::Subtract},
    {BinaryOp::Mul, "*", Level::Product, Helper::Multiply},
    {BinaryOp::Div, "/", Level::Product, Helper::FloorDiv},
    {BinaryOp::Mod, "%", Level::Product, Helper::FloorMod},
    {BinaryOp::Min, "min", Level::Atom},
    {BinaryOp::Max, "max", Level::Atom},
    {BinaryOp::BitAnd, "&", Level::BitAnd},
    {BinaryOp::BitOr, "|", Level::BitOr},
    {BinaryOp::BitXor, "^", Level::BitXor},
    {BinaryOp::ShiftLeft, "<<", Level::Shift, Helper::ShiftLeft},
    {BinaryOp::ShiftRight, ">>", Level::Shift},
    {BinaryOp::Pow, "pow", Level::Atom, Helper::Power},
    {BinaryOp::Atan2, "atan2", Level::Atom},
    {BinaryOp::Less, "<", Level::Compare},
    {BinaryOp::LessEqual, "<=", Level::Compare},
    {BinaryOp::Equal, "==", Level::Equality},
    {BinaryOp::NotEqual, "!=", Level::Equality},
    {BinaryOp::And, "&&", Level::And},
    {BinaryOp::Or, "||", Level::Or},
});

constexpr auto kFunctions = ir::make_table<ir::Word<UnaryOp>>({
    {UnaryOp::Negate, "-"},
    {UnaryOp::Not, "!"},
    {UnaryOp::Abs, "fabs"},
    {UnaryOp::Floor, "floor"},
    {UnaryOp::Ceil, "ceil"},
    {UnaryOp::Round, "rint"},
    {UnaryOp::Sqrt, "sqrt"},
    {UnaryOp::Rsqrt, "rsqrt"},
    {UnaryOp::Exp, "exp"},
    {UnaryOp::Expm1, "expm1"},
    {UnaryOp::Log, "log"},
    {UnaryOp::Log1p, "log1p"},
    {UnaryOp::Sin, "sin"},
    {UnaryOp::Cos, "cos"},
    {UnaryOp::Tanh, "tanh"},
    {UnaryOp::Erf, "erf"},
    {UnaryOp::QuickExp, ""},
});

Text library_call(std::string_view function, Type type, const std::string& arguments) {
  return {fmt::format("{}{}({})", function, type == Type::F32 ? "f" : "", arguments)};
}

// C++ computes with these as `int`.
bool is_narrow(Type type) { return !ir::is_float(type) && ir::size_in_bytes(type) < 4; }
Type promoted(Type type) { return is_narrow(type) ? Type::I32 : type; }
bool widens(Type from, Type to) {
  return !ir::is_float(from) && ir::is_integer(to) && ir::range_of(to).contains(ir::range_of(from));
}

Text signed_text(std::string text) {
  const Level level = text.starts_with('-') ? Level::Prefix : Level::Atom;
  return {std::move(text), level};
}

// The lowest value has no literal of its own.
Text integer_text(int64_t value, bool is_long) {
  const std::string_view suffix = is_long ? "LL" : "";
  if (value == (is_long ? INT64_MIN : INT32_MIN))
    return {fmt::format("{}{} - 1", value + 1, suffix), Level::Sum};
  return signed_text(fmt::format("{}{}", value, suffix));
}

// The shortest decimal, unless a compiler that reads it as a double first, or flushes it, would be off.
template <class Float>
std::string finite_text(Float value) {
  const std::string text = fmt::format("{}", value);
  double read = 0;
  std::from_chars(text.data(), text.data() + text.size(), read);
  if (static_cast<Float>(read) != value || std::fpclassify(value) == FP_SUBNORMAL) {
    return fmt::format("{:a}", static_cast<double>(value));
  }
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

// Whether `converted` can leave out a suffix or a cast.
bool can_be_shorter(const Expr& expr) {
  if (const auto* cast = expr.as<ir::Cast>()) return widens(cast->operand->type, expr->type);
  const auto* constant = expr.as<ir::IntConst>();
  return constant != nullptr && expr->type == Type::I64 &&
         ir::range_of(Type::I32).contains({constant->value, constant->value});
}

// Keeps the parentheses that C does not need but readers do: (a + b) << c, (a & b) | c, (a && b) || c.
Level operand_level(Level op, Level operand) {
  if (op == Level::Or && operand == Level::And) return Level::BitOr;
  if (op == Level::Compare || op == Level::Equality) return Level::Shift;
  const bool is_bitwise = op == Level::Shift || (op >= Level::BitOr && op <= Level::BitAnd);
  return is_bitwise && operand != op ? Level::Prefix : op;
}

// Division by a power of two rounds down as a shift does.
std::optional<ir::Binary> as_bit_operator(const ir::Binary& node) {
  const int64_t by = ir::as_integer(node.right).value_or(0);
  if (!node.may_wrap || by < 2 || !std::has_single_bit(static_cast<uint64_t>(by))) return std::nullopt;
  const Type type = node.right->type;
  if (node.op == BinaryOp::Mod) return ir::Binary{BinaryOp::BitAnd, node.left, ir::integer(by - 1, type)};
  if (node.op != BinaryOp::Div) return std::nullopt;
  return ir::Binary{BinaryOp::ShiftRight, node.left,
                    ir::integer(std::countr_zero(static_cast<uint64_t>(by)), type)};
}

std::string linear_thread(const ir::Launch& launch) {
  std::string text = "threadIdx.x";
  if (launch.block[1] > 1) text += fmt::format(" + {} * threadIdx.y", launch.block[0]);
  if (launch.block[2] > 1) text += fmt::format(" + {} * threadIdx.z", launch.block[0] * launch.block[1]);
  return text;
}

std::string low_lanes(int count) { return fmt::format("{:#x}u", (uint64_t{1} << count) - 1); }

}  // namespace

Expressions::Expressions(const ir::Launch& launch, const Names& names, Helpers& helpers)
    : launch_(launch), names_(names), helpers_(helpers), sites_(ir::check_sites(launch).numbers) {
  const ir::Effects effects = ir::effects_of(launch.body);
  for (const ir::LaunchBuffer& argument : launch.buffers) {
    if (!argument.streamed || argument.buffer->coherent || argument.buffer->type == Type::Bool) continue;
    // The compiler does not order hinted accesses against others to the same buffer.
    if (!effects.writes.contains(argument.buffer)) streamed_in_.insert(argument.buffer);
    if (!effects.reads.contains(argument.buffer)) streamed_out_.insert(argument.buffer);
  }
  // NVRTC may merge loads of two arrays into one load through a chosen pointer, and take that to be read-only
  // if either was. It then misses stores. A load that is an intrinsic is never merged.
  for (const ir::Buffer& changing : effects.writes) {
    if (changing->space != ir::Space::Global || changing->coherent || !effects.reads.contains(changing))
      continue;
    for (const ir::Buffer& fixed : effects.reads) {
      if (fixed->space == ir::Space::Global && !effects.writes.contains(fixed) &&
          ir::size_in_bytes(fixed->type) == ir::size_in_bytes(changing->type))
        kept_apart_.insert(fixed);
    }
  }
}

Text Expressions::exact(const Expr& expr) {
  return ir::match(expr, [&](const auto& node) { return spell(node, expr); });
}

Text Expressions::converted(const Expr& expr) {
  if (!can_be_shorter(expr)) return exact(expr);
  if (const auto* cast = expr.as<ir::Cast>()) return converted(cast->operand);
  return integer_text(expr.as<ir::IntConst>()->value, false);
}

// ---- Memory

std::string Expressions::element(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  if (buffer->space != ir::Space::Global && buffer->shape.empty()) return names_[buffer];
  if (indices.size() != 1) throw ir::InternalError("an access to '" + buffer->name + "' is not flat");
  return fmt::format("{}[{}]", names_[buffer], converted(indices[0]).text);
}

std::string Expressions::address(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  return "&" + element(buffer, indices);
}

std::string_view Expressions::reader(const ir::Buffer& buffer) const {
  if (buffer->coherent && buffer->space == ir::Space::Global) return "__ldcg";
  if (streamed_in_.contains(buffer)) return "__ldcs";
  return kept_apart_.contains(buffer) ? "__ldg" : "";
}

std::string_view Expressions::writer(const ir::Buffer& buffer) const {
  return streamed_out_.contains(buffer) ? "__stcs" : "";
}

Text Expressions::spell(const ir::Load& node, const Expr& whole) {
  const std::string_view function = reader(node.buffer);
  if (function.empty()) return {element(node.buffer, node.indices)};
  const std::string_view as_bytes = whole->type == Type::Bool ? "(const char*)" : "";
  return {fmt::format("{}({}{})", function, as_bytes, address(node.buffer, node.indices))};
}

// ---- Leaves

Text Expressions::spell(const ir::VarRef& node, const Expr&) { return {names_[node.var]}; }

Text Expressions::spell(const ir::IntConst& node, const Expr& whole) {
  if (whole->type == Type::Bool) return {node.value != 0 ? "true" : "false"};
  if (whole->type == Type::U32) return {fmt::format("{}u", node.value)};
  return integer_text(node.value, whole->type == Type::I64);
}

Text Expressions::spell(const ir::FloatConst& node, const Expr& whole) {
  const Type type = whole->type;
  if (ir::is_half(type)) return c_cast(type, {fmt::format("{:#06x}", ir::half_bits(type, node.value))});
  const auto single = static_cast<float>(node.value);
  if (std::isfinite(node.value))
    return signed_text(type == Type::F64 ? finite_text(node.value) : finite_text(single) + "f");
  if (std::isinf(node.value)) {
    return convert(signed_text((node.value < 0 ? "-" : "") + helpers_.use(Helper::Infinity) + "()"),
                   Type::F32, type);
  }
  if (type == Type::F32) return {fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(single))};
  return {fmt::format("__longlong_as_double({:#x})", std::bit_cast<uint64_t>(node.value))};
}

// ---- Operators

Text Expressions::call(Helper helper, Type overload, const std::string& arguments) {
  return {helpers_.use(helper, overload) + "(" + arguments + ")"};
}

Text Expressions::c_cast(Type type, const Text& value) {
  return {"(" + helpers_.type(type) + ")" + value.at(Level::Prefix), Level::Prefix};
}

Text Expressions::narrowed(Type type, const Text& wide) {
  return is_narrow(type) ? c_cast(type, wide) : wide;
}

Text Expressions::spell(const ir::Unary& node, const Expr& whole) {
  const Type type = whole->type;
  if (const auto* test = node.operand.as<ir::Binary>();
      node.op == UnaryOp::Not && test != nullptr &&
      (test->op == BinaryOp::Less || test->op == BinaryOp::LessEqual) && ir::is_integer(test->left->type)) {
    if (test->left.as<ir::IntConst>() != nullptr)
      return infix(
          {test->op == BinaryOp::Less ? BinaryOp::LessEqual : BinaryOp::Less, test->right, test->left});
    const auto [left, right] = operands(test->left, test->right);
    return {fmt::format("{} {} {}", left.at(Level::Shift), test->op == BinaryOp::Less ? ">=" : ">",
                        right.at(Level::Shift)),
            Level::Compare};
  }
  Text operand = exact(node.operand);
  if (ir::is_integer(type) && ir::is_unsigned(type) && node.op == UnaryOp::Abs) return operand;
  if (type == Type::U32) return {"0u - " + operand.at(Level::Product), Level::Sum};
  if (ir::is_integer(type)) {
    const Text wide = node.op == UnaryOp::Abs ? call(Helper::Abs, promoted(type), operand.text)
                                              : call(Helper::Subtract, promoted(type),
                                                     (type == Type::I64 ? "0LL, " : "0, ") + operand.text);
    return narrowed(type, wide);
  }
  if (node.op == UnaryOp::QuickExp) return call(Helper::QuickExp, type, operand.text);
  const std::string function(kFunctions[node.op].word);
  if (node.op == UnaryOp::Negate || node.op == UnaryOp::Not)
    return {function + operand.at(Level::Atom), Level::Prefix};
  return library_call(function, type, operand.text);
}

// C++ converts one operand to the type of the other, so one of them may be short.
std::pair<Text, Text> Expressions::operands(const Expr& left, const Expr& right) {
  if (can_be_shorter(right)) return {exact(left), converted(right)};
  return {converted(left), exact(right)};
}

Text Expressions::infix(const ir::Binary& node) {
  const Operator& op = kOperators[node.op];
  const auto [left, right] = op.level == Level::Shift ? std::pair{exact(node.left), converted(node.right)}
                                                      : operands(node.left, node.right);
  if (op.level == Level::Compare && node.left.as<ir::IntConst>() != nullptr) {
    return {fmt::format("{} {} {}", right.at(Level::Shift),
                        node.op == BinaryOp::Less ? ">" : ">=", left.at(Level::Shift)),
            op.level};
  }
  const bool needs_grouping = right.level == op.level && !ir::is_logical(node.op);
  const Level right_level = needs_grouping ? Level::Atom : operand_level(op.level, right.level);
  return {
      fmt::format("{} {} {}", left.at(operand_level(op.level, left.level)), op.text, right.at(right_level)),
      op.level};
}

Text Expressions::spell(const ir::Binary& node, const Expr& whole) {
  const Type type = whole->type;
  const Operator& op = kOperators[node.op];
  const auto arguments = [&] { return fmt::format("{}, {}", exact(node.left).text, exact(node.right).text); };
  if (ir::family_of(node.op) == ir::Family::Function) {
    if (ir::is_float(type)) return library_call(op.text, type, arguments());
    return narrowed(type, call(op.wrapping_helper.value(), promoted(type), arguments()));
  }
  if (op.level == Level::Atom) {
    if (!ir::is_float(type)) return {fmt::format("{}({})", op.text, arguments())};
    return call(node.op == BinaryOp::Min ? Helper::Min : Helper::Max, type, arguments());
  }
  if (ir::is_float(type) && node.op == BinaryOp::Mod) return call(Helper::FloatMod, type, arguments());
  // C++'s `unsigned` wraps and divides as the IR does.
  if (!op.wrapping_helper || ir::is_float(type) || type == Type::U32) return infix(node);
  if (const auto bits = as_bit_operator(node); bits && !is_narrow(type)) return infix(*bits);
  // An int has room for the sum or product of two narrow values, except the product of two u16.
  const bool has_room =
      is_narrow(type) && ir::is_ring(node.op) && (type != Type::U16 || node.op != BinaryOp::Mul);
  const Text wide =
      node.may_wrap && !has_room ? call(*op.wrapping_helper, promoted(type), arguments()) : infix(node);
  return narrowed(type, wide);
}

Text Expressions::spell(const ir::Select& node, const Expr&) {
  const auto [if_true, if_false] = operands(node.if_true, node.if_false);
  return {fmt::format("{} ? {} : {}", exact(node.condition).at(Level::Or), if_true.at(Level::Or),
                      if_false.at(Level::Or)),
          Level::Ternary};
}

// ---- Casts

Text Expressions::saturate(const Text& value, Type from, Type to) {
  if (to == Type::U32) return call(Helper::ToUnsigned, from, value.text);
  Text wide = call(to == Type::I64 ? Helper::ToLong : Helper::ToInt, from, value.text);
  if (!is_narrow(to)) return wide;
  return {fmt::format("min(max({}, {}), {})", wide.text, ir::range_of(to).low, ir::range_of(to).high)};
}

Text Expressions::convert(const Text& value, Type from, Type to) {
  if (from == to) return value;
  if (ir::is_half(from)) {
    return convert(call(from == Type::F16 ? Helper::FromF16 : Helper::FromBF16, Type::F32, value.text),
                   Type::F32, to);
  }
  if (ir::is_half(to)) {
    const Type through = from == Type::F32 || is_narrow(from) ? Type::F32 : Type::F64;
    return call(to == Type::F16 ? Helper::ToF16 : Helper::ToBF16, through,
                convert(value, from, through).text);
  }
  if (to == Type::Bool) return {value.at(Level::Shift) + " != 0", Level::Equality};
  return ir::is_float(from) && ir::is_integer(to) ? saturate(value, from, to) : c_cast(to, value);
}

Text Expressions::spell(const ir::Cast& node, const Expr& whole) {
  return convert(exact(node.operand), node.operand->type, whole->type);
}

// ---- Checks

Text Expressions::spell(const ir::Check& node, const Expr& whole) {
  const auto fits_int = [](const Expr& part) { return promoted(part->type) == Type::I32; };
  const Type type =
      fits_int(node.value) && fits_int(node.begin) && fits_int(node.end) ? Type::I32 : Type::I64;
  std::string arguments;
  for (const Expr& part : {node.value, node.begin, node.end}) {
    arguments += convert(exact(part), promoted(part->type), type).text + ", ";
  }
  arguments += fmt::format("{}, {}, sl_channel", node.position ? converted(node.position).text : "0",
                           sites_.at(whole.get()));
  return convert(call(Helper::Check, type, arguments), type, promoted(whole->type));
}

Text Expressions::spell(const ir::Reduce&, const Expr&) {
  throw ir::InternalError("a reduction was not lowered");
}

// ---- Groups of threads

std::string Expressions::lane_mask(int width) {
  const int threads = launch_.threads();
  if (threads <= width) return low_lanes(threads);
  if (width == ir::kWarpWidth && threads % width == 0) return low_lanes(width);
  mask_widths_.insert(width);
  return fmt::format("sl_lanes{}", width);
}

std::vector<std::string> Expressions::mask_declarations() const {
  if (mask_widths_.empty()) return {};
  std::vector<std::string> lines = {fmt::format("const unsigned sl_thread = {};", linear_thread(launch_))};
  for (const int width : mask_widths_) {
    const int rest = launch_.threads() % width;
    Text mask = {low_lanes(width)};
    if (rest != 0) {
      mask = {fmt::format("sl_thread < {} ? {} : {}", launch_.threads() - rest, mask.text, low_lanes(rest)),
              Level::Ternary};
    }
    if (width < ir::kWarpWidth)
      mask.text = fmt::format("{} << (sl_thread & {})", mask.at(Level::Atom), ir::kWarpWidth - width);
    lines.push_back(fmt::format("const unsigned sl_lanes{} = {};", width, mask.text));
  }
  return lines;
}

Text Expressions::spell(const ir::Shuffle& node, const Expr& whole) {
  const Text value{
      fmt::format("__shfl_xor_sync({}, {}, {})", lane_mask(node.width), exact(node.value).text,
                  shuffle_distance_ ? names_[shuffle_distance_] : std::to_string(node.distance))};
  return ir::is_half(whole->type) ? c_cast(whole->type, value) : value;
}

Text Expressions::spell(const ir::Vote& node, const Expr&) {
  if (node.width == 1) return exact(node.condition);
  const std::string condition = exact(node.condition).text;
  if (node.width > ir::kWarpWidth)
    return {fmt::format("__syncthreads_or({}) != 0", condition), Level::Equality};
  return {fmt::format("__any_sync({}, {}) != 0", lane_mask(node.width), condition), Level::Equality};
}

}  // namespace sparloom::codegen::cuda
