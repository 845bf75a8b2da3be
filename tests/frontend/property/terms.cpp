#include "tests/frontend/property/terms.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace sparloom::property_testing {
namespace {

using Kind = Tensor::Kind;
using Body = std::function<void()>;

constexpr int64_t kMostSteps = 60'000;

Scope with(Scope scope, Variable* variable) {
  scope.push_back(variable);
  return scope;
}

Term constant(std::string text, Type type, double value) {
  return {std::move(text), type, [number = make_number(type, value)](const Memory&) { return number; }};
}

// It follows the size when that is changed.
Term size_less(std::string text, const Size* size, int64_t less) {
  return {std::move(text), i64, [size, less](const Memory&) { return Number{size->value - less}; }};
}

Term unary(const std::string& function, const Term& operand, Type type) {
  return {fmt::format("{}({})", function, operand.text), type,
          [function, type, x = Terms::converted(operand, type).value](const Memory& memory) {
            return apply(function, type, x(memory));
          }};
}

size_t checked_index(const Number& index, int64_t extent) {
  if (!index.known) throw Undecided();
  if (index.integer < 0 || index.integer >= extent) throw Fault();
  return static_cast<size_t>(index.integer);
}

Place with_trailing(const Tensor* tensor, const std::string& first_two, Variable* trailing,
                    std::function<size_t()> row) {
  return {fmt::format("{}[{}{}]", tensor->name, first_two, trailing != nullptr ? ", " + trailing->name : ""),
          [trailing, row = std::move(row)](const Memory&) {
            return trailing != nullptr ? row() * trailing->size->value + trailing->value : row();
          }};
}

}  // namespace

// ---- Variables

void Terms::spend(int64_t steps) {
  steps_ += std::clamp<int64_t>(steps, 0, kMostSteps + 1);  // a redrawn length may be any integer
  if (steps_ > kMostSteps) throw Undecided();
}

Variable* Terms::over_axis(Size* size) {
  Variable* v = &variables_.emplace_back(Variable{world_.new_name("i"), "0.." + size->name, size, true});
  v->for_each = [this, v](const Memory&, const Body& body) {
    spend(v->size->value);
    for (int64_t at = 0; at < v->size->value; ++at) {
      v->value = at;
      body();
    }
  };
  return v;
}

Variable* Terms::over_entries(const Tensor* matrix, int axis, Variable* fixed) {
  const std::string domain = axis == 1 ? fmt::format("{}[{}, :]", matrix->name, fixed->name)
                                       : fmt::format("{}[:, {}]", matrix->name, fixed->name);
  Variable* v = &variables_.emplace_back(
      Variable{world_.new_name("j"), domain, matrix->axes[axis], false, matrix, fixed, axis});
  std::vector<std::vector<size_t>> lines(matrix->axes[1 - axis]->value);
  for (size_t entry = 0; entry < matrix->entries.size(); ++entry)
    lines[matrix->entries[entry][1 - axis]].push_back(entry);
  v->for_each = [this, v, lines](const Memory&, const Body& body) {
    const std::vector<size_t>& line = lines[checked_index({v->parent->value}, std::ssize(lines))];
    spend(std::ssize(line));
    for (const size_t entry : line) {
      v->entry = entry;
      v->value = v->source->entries[entry][v->axis];
      body();
    }
  };
  return v;
}

Variable* Terms::over_group(const Tensor* lengths, Variable* group) {
  const std::string domain = fmt::format("0..{}[{}]", lengths->name, group->name);
  Variable* v =
      &variables_.emplace_back(Variable{world_.new_name("r"), domain, nullptr, true, lengths, group});
  v->for_each = [this, v](const Memory&, const Body& body) {
    const int64_t length = v->source->values[v->parent->value].integer;
    spend(length);
    for (v->value = 0; v->value < length; ++v->value) body();
  };
  return v;
}

// A part of an axis. Its end may lie below its begin.
Variable* Terms::over_range(const Scope& scope) {
  Variable* outer = with_size(scope);
  Size* size = outer != nullptr && dice_.chance(40) ? outer->size : world_.any_size();
  const auto bound = [&](const Term& usual) {
    if (outer == nullptr || dice_.chance(30)) return usual;
    if (outer->size == size && dice_.chance(70)) return index(outer);
    const Tensor* table = world_.places({outer->size}, size);
    return size->value > 0 && !world_.may_fault ? read(table, dense_place(table, {index(outer)})) : usual;
  };
  const Term begin = bound(whole_number(dice_.between(0, 2)));
  const Term end = bound(size_less(world_.name_of(size), size, 0));
  Variable* v = &variables_.emplace_back(Variable{world_.new_name("p"), begin.text + ".." + end.text, size});
  v->for_each = [this, v, begin, end](const Memory& memory, const Body& body) {
    const int64_t last = end.value(memory).integer;
    for (v->value = begin.value(memory).integer; v->value < last; ++v->value) {
      spend(1);
      body();
    }
  };
  return v;
}

Variable* Terms::over_anything(const Scope& scope) {
  Variable* outer = with_size(scope);
  if (outer != nullptr && dice_.chance(55)) {
    const int axis = dice_.chance(70) ? 1 : 0;
    return over_entries(axis == 1 ? world_.matrix(outer->size, nullptr) : world_.matrix(nullptr, outer->size),
                        axis, outer);
  }
  if (outer != nullptr && dice_.chance(15)) return over_group(world_.lengths(outer->size), outer);
  if (dice_.chance(35)) return over_range(scope);
  Size* size = world_.any_size();
  world_.name_of(size);
  return over_axis(size);
}

// One that may index an axis, of this size if one is given; or null.
Variable* Terms::with_size(const Scope& scope, Size* size) {
  Scope found;
  for (Variable* v : scope) {
    if (v->size != nullptr && (size == nullptr || v->size == size)) found.push_back(v);
  }
  return found.empty() ? nullptr : dice_.one_of(found);
}

// ---- Accesses

Term Terms::index(Variable* variable) {
  return {variable->name, i64, [variable](const Memory&) { return Number{variable->value}; }};
}

Term Terms::computed_index(Size* size, const Scope& scope, int depth) {
  if (Variable* same = with_size(scope, size); same != nullptr && dice_.chance(25)) {
    return binary("-", size_less(world_.name_of(size) + " - 1", size, 1), index(same));
  }
  if (dice_.chance(65)) {
    std::vector<Size*> axes;
    std::vector<Term> indices;
    for (Variable* v : scope) {
      if (v->size == nullptr || axes.size() == 2 || dice_.chance(axes.empty() ? 25 : 70)) continue;
      axes.push_back(v->size);
      indices.push_back(index(v));
    }
    const Tensor* table = world_.places(axes, size);
    return read(table, dense_place(table, indices));
  }
  const bool wraps = dice_.chance(50);
  return bounded_index(integer(scope, depth - 1), size, wraps);
}

Term Terms::bounded_index(const Term& position, const Size* size, bool wraps) {
  return {fmt::format("{}({})", wraps ? "wrap" : "clamp", position.text), i64, [=](const Memory& memory) {
            const Number x = position.value(memory);
            if (size->value == 0) throw Fault();
            return wraps ? apply("%", i64, x, {size->value})
                         : apply("min", i64, apply("max", i64, x, {0}), {size->value - 1});
          }};
}

Place Terms::only_place(const Tensor* tensor) {
  return {tensor->name, [](const Memory&) { return 0; }};
}

Place Terms::dense_place(const Tensor* tensor, const std::vector<Term>& indices) {
  std::string text;
  for (const Term& index : indices) text += (text.empty() ? "" : ", ") + index.text;
  return {fmt::format("{}[{}]", tensor->name, text), [=](const Memory& memory) {
            size_t offset = 0;
            for (size_t axis = 0; axis < indices.size(); ++axis) {
              const int64_t extent = tensor->axes[axis]->value;
              offset = offset * extent + checked_index(indices[axis].value(memory), extent);
            }
            return offset;
          }};
}

Place Terms::entry_place(const Tensor* tensor, Variable* walk, Variable* trailing) {
  const std::string& other = walk->parent->name;
  const std::string coordinates = walk->axis == 1 ? other + ", " + walk->name : walk->name + ", " + other;
  return with_trailing(tensor, coordinates, trailing, [walk] { return walk->entry; });
}

Place Terms::ragged_place(const Tensor* tensor, Variable* within, Variable* trailing) {
  std::vector<int64_t> starts = {0};
  for (const Number& length : tensor->related->values) starts.push_back(starts.back() + length.integer);
  return with_trailing(tensor, within->parent->name + ", " + within->name, trailing,
                       [=] { return starts[within->parent->value] + within->value; });
}

Term Terms::read(const Tensor* tensor, const Place& place) {
  return {place.text, compute_type(tensor->type), [tensor, offset = place.offset](const Memory& memory) {
            const auto written = memory.find(tensor);
            const std::vector<Number>& cells = written != memory.end() ? written->second : tensor->values;
            return as_rounded(cells.at(offset(memory)), tensor->type);
          }};
}

Term Terms::dense_read(const Scope& scope, int depth, Variable* first) {
  std::vector<std::pair<Size*, Term>> axes;
  if (first != nullptr) axes.emplace_back(first->size, index(first));
  for (auto v = scope.rbegin(); v != scope.rend() && axes.size() < 3; ++v) {
    if (*v != first && (*v)->size != nullptr && dice_.chance(axes.size() < 2 ? 60 : 15))
      axes.emplace_back((*v)->size, index(*v));
  }
  if (Size* size = world_.any_size();
      depth >= 0 && axes.size() < 3 && dice_.chance(20) && (size->value > 0 || world_.may_fault)) {
    axes.emplace_back(size, computed_index(size, scope, depth));
  }
  if (dice_.chance(30)) dice_.shuffle(axes);
  Tensor wanted = {.type = world_.any_type()};
  std::vector<Term> indices;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    wanted.axes.push_back(axis->first);
    indices.push_back(axis->second);
  }
  const Tensor* tensor = world_.find_or_add(wanted);
  return read(tensor, dense_place(tensor, indices));
}

// A read from which the variable's domain could be inferred, unless that is a part of an axis.
Term Terms::read_along(Variable* variable, const Scope& scope) {
  if (variable->source == nullptr) return dense_read(scope, 0, variable);
  if (variable->source->kind == Kind::Sparse && dice_.chance(70))
    return read(variable->source, entry_place(variable->source, variable, nullptr));
  Variable* trailing = dice_.chance(40) ? with_size(scope) : nullptr;
  Tensor wanted = {.kind = variable->walks() ? Kind::Like : Kind::Ragged,
                   .type = world_.any_type(),
                   .related = variable->source};
  if (variable->is_ragged()) wanted.axes.push_back(variable->parent->size);
  if (trailing != nullptr) wanted.axes.push_back(trailing->size);
  const Tensor* tensor = world_.find_or_add(wanted);
  return read(tensor, variable->walks() ? entry_place(tensor, variable, trailing)
                                        : ragged_place(tensor, variable, trailing));
}

Term Terms::call(const Function& function, const Scope& scope) {
  Scope arguments;
  std::string text;
  for (Size* size : function.parameters) {
    arguments.push_back(with_size(scope, size));
    if (arguments.back() == nullptr) return dense_read(scope, 0);
    text += (text.empty() ? "" : ", ") + arguments.back()->name;
  }
  return {arguments.empty() ? function.name : fmt::format("{}[{}]", function.name, text), function.type,
          [arguments, call = function.call](const Memory& memory) {
            std::vector<int64_t> values;
            for (const Variable* argument : arguments) values.push_back(argument->value);
            return call(memory, values);
          }};
}

// An argument is evaluated where the function uses it.
Term Terms::call_of_new_fn(const Scope& scope, int depth) {
  std::vector<Term> parameters;
  std::string arguments;
  std::string names;
  for (int64_t left = dice_.between(1, 3); left > 0; --left) {
    Term& parameter = parameters.emplace_back(any(scope, depth - 1));
    const std::string name(1, static_cast<char>('a' + parameters.size() - 1));
    arguments += (arguments.empty() ? "" : ", ") + std::exchange(parameter.text, name);
    names += (names.empty() ? "" : ", ") + name;
  }
  std::swap(fn_parameters_, parameters);
  Term result = any({}, 2);
  std::swap(fn_parameters_, parameters);
  const std::string name = world_.new_name("fn");
  definitions += fmt::format("fn {}({}) = {}\n", name, names, result.text);
  result.text = fmt::format("{}({})", name, arguments);
  return result;
}

Term Terms::leaf(const Scope& scope, int depth) {
  if (!fn_parameters_.empty()) return dice_.one_of(fn_parameters_);
  if (!functions.empty() && dice_.chance(35))
    return call(dice_.chance(60) ? functions.back() : dice_.one_of(functions), scope);
  if (!scope.empty() && dice_.chance(45))
    return read_along(dice_.chance(60) ? scope.back() : dice_.one_of(scope), scope);
  if (!scope.empty() && dice_.chance(12)) return index(dice_.one_of(scope));
  if (dice_.chance(90)) return dense_read(scope, depth);
  const Tensor* scalar = world_.find_or_add({.kind = Kind::Scalar, .type = world_.any_type()});
  return read(scalar, only_place(scalar));
}

// ---- Operators

Term Terms::whole_number(int64_t value, Type type) {
  return constant(std::to_string(value), type, static_cast<double>(value));
}

Term Terms::binary(const std::string& op, const Term& left, const Term& right) {
  const bool compares = op == "<" || op == ">" || op.ends_with('=');
  const bool named = op == "min" || op == "max" || op == "ceil_div" || op == "atan2";
  Type type = common_type(left.type, right.type);
  if (type == boolean && op != "min" && op != "max" && op != "&" && op != "|" && op != "^") type = i64;
  return {
      named ? fmt::format("{}({}, {})", op, left.text, right.text)
            : fmt::format("({} {} {})", left.text, op, right.text),
      compares ? boolean : type,
      [op, type, a = converted(left, type).value, b = converted(right, type).value](const Memory& memory) {
        const Number first = a(memory);
        return apply(op, type, first, b(memory));
      }};
}

Term Terms::converted(const Term& term, Type type) {
  if (term.type == type) return term;
  return {term.text, type,
          [=](const Memory& memory) { return convert(term.value(memory), term.type, type); }};
}

Term Terms::cast(Type type, const Term& term) {
  return {fmt::format("{}({})", name_of(type), term.text), compute_type(type), [=](const Memory& memory) {
            return convert(term.value(memory), term.type, type, /*saturate=*/true);
          }};
}

// An open condition is harmless, unless it also decides whether there is a fault.
Number Terms::decided(const Number& number) const {
  if (!number.known && world_.may_fault) throw Undecided();
  return number;
}

Term Terms::decided(const Term& term) const {
  return {term.text, term.type, [this, term](const Memory& memory) { return decided(term.value(memory)); }};
}

Term Terms::integer(const Scope& scope, int depth) {
  const Term shift = whole_number(dice_.between(0, 3));
  const Term term =
      !scope.empty() && dice_.chance(40) ? binary("-", index(dice_.one_of(scope)), shift) : any(scope, depth);
  return is_float(term.type) || term.type == boolean ? cast(world_.any_integer_type(), term) : term;
}

Term Terms::literal_beside(Type neighbour) {
  if (dice_.chance(is_float(neighbour) ? 50 : 85))
    return whole_number(dice_.between(0, 4), neighbour == boolean ? i64 : neighbour);
  const double value = dice_.one_of<double>({0.5, -1.5, 0.25, 2.0});
  return constant(fmt::format("{:.2f}", value), is_float(neighbour) ? neighbour : destination, value);
}

Term Terms::function_of(const Term& operand) {
  if (dice_.chance(25)) return cast(world_.any_type(), operand);
  if (dice_.chance(30))
    return unary(dice_.chance(50) ? "-" : "abs", operand, operand.type == boolean ? i64 : operand.type);
  if (dice_.chance(6)) {
    Term test = unary("isnan", operand, operand.type);
    test.type = boolean;
    return test;
  }
  const Type type = is_float(operand.type) ? operand.type : destination;
  const std::string function =
      dice_.one_of<std::string>({"exp", "exp", "expm1", "tanh", "erf", "sin", "cos", "floor", "ceil", "round",
                                 "sqrt", "rsqrt", "log", "log1p"});
  const bool needs_positive = function.ends_with("sqrt") || function.starts_with("log");
  const bool keep_positive = needs_positive && operand.type != boolean && dice_.chance(80);
  return unary(function, keep_positive ? unary("abs", operand, operand.type) : operand, type);
}

Term Terms::power(const Term& base, const Scope& scope, int depth) {
  const Term grouped = {"(" + base.text + ")", base.type, base.value};
  if (dice_.chance(60)) {
    const double exponent = dice_.one_of<double>({0, 1, 2, 2, 3, 5, 17, -1, -2, 0.5, -0.5, 1.5});
    const bool needs_float = exponent < 0 || exponent != std::trunc(exponent);
    const Type whole = base.type == boolean ? i64 : base.type;
    const Type type = needs_float && !is_float(base.type) ? destination : whole;
    return binary("**", grouped, constant(fmt::format("{}", exponent), type, exponent));
  }
  const Term exponent = any(scope, depth - 1);
  if (is_float(common_type(base.type, exponent.type)) || exponent.type == boolean)
    return binary("**", grouped, exponent);
  return binary(
      "**", grouped,
      world_.may_fault ? decided(exponent) : binary("max", exponent, whole_number(0, exponent.type)));
}

Term Terms::arithmetic(const Scope& scope, int depth) {
  const Term left = any(scope, depth - 1);
  if (dice_.chance(10)) return power(left, scope, depth);
  Term right = dice_.chance(20) ? literal_beside(left.type) : any(scope, depth - 1);
  const Type type = common_type(left.type, right.type);
  if (dice_.chance(4)) return binary("atan2", is_float(type) ? left : converted(left, destination), right);
  std::string op = dice_.one_of<std::string>({"+", "+", "-", "*", "*", "*", "min", "max", "/", "/", "%"});
  if (is_float(type)) return binary(op, left, right);
  if (dice_.chance(30)) op = dice_.one_of<std::string>({"&", "|", "^", "<<", ">>", "ceil_div"});
  const bool shifts = op == "<<" || op == ">>";
  if (!shifts && op != "/" && op != "%" && op != "ceil_div") return binary(op, left, right);
  right = cast(right.type == boolean ? i32 : right.type, right);
  // Near the ends of i64, ceil_div may wrap.
  if (op == "ceil_div") return binary(op, cast(i32, left), binary("|", right, whole_number(1, right.type)));
  if (!world_.may_fault)
    return binary(op, left, binary(shifts ? "&" : "|", right, whole_number(shifts ? 7 : 1, right.type)));
  return binary(op, left, decided(right));
}

Term Terms::choice(const Term& test, const Term& if_true, const Term& if_false) const {
  const Type type = common_type(if_true.type, if_false.type);
  return {fmt::format("select({}, {}, {})", test.text, if_true.text, if_false.text), type,
          [this, test = test.value, a = converted(if_true, type).value,
           b = converted(if_false, type).value](const Memory& memory) {
            const Number taken = decided(test(memory));
            if (!taken.known) return kUnknown;
            return taken.integer != 0 ? a(memory) : b(memory);
          }};
}

Term Terms::conjunction(const Term& left, const Term& right) const {
  return {fmt::format("({} and {})", left.text, right.text), boolean,
          choice(left, right, whole_number(0, boolean)).value};
}

Term Terms::condition(const Scope& scope, int depth) {
  if (depth > 0 && dice_.chance(25)) {
    const Term left = condition(scope, depth - 1);
    const Term right = condition(scope, depth - 1);
    if (dice_.chance(50)) return conjunction(left, right);
    return {fmt::format("(not {} or {})", left.text, right.text), boolean,
            choice(left, right, whole_number(1, boolean)).value};
  }
  const Term left = any(scope, depth - 1);
  const Term right = dice_.chance(50) ? literal_beside(left.type) : any(scope, depth - 1);
  return binary(dice_.one_of<std::string>({"<", "<=", ">", ">=", "==", "!="}), left, right);
}

Term Terms::any(const Scope& scope, int depth) {
  if (depth <= 0 || dice_.chance(12)) return leaf(scope, depth);
  if (dice_.chance(6)) return call_of_new_fn(scope, depth);
  if (fn_parameters_.empty() && scope.size() < 5 && dice_.chance(scope.size() < 3 ? 40 : 15))
    return any_reduction(scope, depth);
  if (dice_.chance(60)) return arithmetic(scope, depth);
  if (dice_.chance(70)) return function_of(any(scope, depth - 1));
  Term test = condition(scope, depth - 1);
  if (dice_.chance(20)) return test;
  const Term if_true = any(scope, depth - 1);
  return choice(test, if_true, dice_.chance(40) ? literal_beside(if_true.type) : any(scope, depth - 1));
}

// ---- Reductions

Term Terms::reduction(const std::string& op, Variable* variable, const Term& value, const Term& filter,
                      const Term& empty, bool name_domain) {
  reduced.push_back(variable);
  Type type = value.type;
  if (!is_float(type) && (op == "mean" || op == "var" || op == "logsumexp")) type = destination;
  if (!is_float(type) && (op == "sum" || op == "prod")) type = i64;
  const std::string text = fmt::format(
      "{}({} for {}{}{}{})", op, value.text, variable->name, name_domain ? " in " + variable->domain : "",
      filter.value ? " if " + filter.text : "", empty.value ? ", empty = " + empty.text : "");
  const Type result = op.starts_with("arg") ? i64 : type;
  // Moving a factor out of a sum changes which infinities meet.
  const bool may_be_factored = (op == "sum" || op == "mean") && !value.text.ends_with(']');
  return {text, result, [=, this, term = converted(value, type).value](const Memory& memory) {
            std::vector<Number> terms;
            std::vector<int64_t> places;
            variable->for_each(memory, [&] {
              const Number kept = filter.value ? decided(filter.value(memory)) : Number{1};
              if (kept.known && kept.integer == 0) return;
              places.push_back(variable->value);
              terms.push_back(kept.known ? term(memory) : kUnknown);
              if (may_be_factored && std::isinf(terms.back().real)) terms.back() = kUnknown;
            });
            if (terms.empty() && empty.value) return convert(empty.value(memory), empty.type, result);
            return reduce(op, type, terms, places);
          }};
}

Term Terms::any_reduction(const Scope& scope, int depth) {
  const std::string op = dice_.one_of<std::string>(
      {"sum", "sum", "sum", "sum", "prod", "max", "min", "mean", "var", "logsumexp", "argmax", "argmin"});
  Variable* variable = over_anything(scope);
  const Scope inner = with(scope, variable);
  Term value = any(inner, depth - 1);
  const bool factored = dice_.chance(50);
  if (factored) value = binary("*", read_along(variable, inner), value);
  const Term filter = dice_.chance(25) ? condition(inner, depth - 1) : Term();
  Term empty;
  if (dice_.chance(20) && value.type != boolean) {
    empty =
        dice_.chance(50) ? whole_number(7) : cast(op.starts_with("arg") ? i32 : value.type, leaf(scope, 0));
  }
  const bool inferable = factored && (variable->whole || (variable->walks() && op == "sum"));
  return reduction(op, variable, value, filter, empty, !inferable || dice_.chance(60));
}

Term Terms::contraction(const Scope& scope, int depth) {
  Variable* variable = over_anything(scope);
  while (!variable->whole && !variable->walks()) variable = over_anything(scope);
  const Scope inner = with(scope, variable);
  const Term first = read_along(variable, inner);
  const Term product = binary(
      "*", first,
      dice_.chance(70) && variable->size != nullptr ? dense_read(inner, 0, variable) : any(inner, depth - 1));
  Term sum = reduction("sum", variable, product);
  sum.text = product.text;
  return sum;
}

Term Terms::matrix_product(Variable* row, Variable* column) {
  const auto operand = [&](Variable* first, Variable* second) {
    if (dice_.chance(20)) std::swap(first, second);
    const Tensor* tensor =
        world_.find_or_add({.type = world_.any_type(), .axes = {first->size, second->size}});
    return read(tensor, dense_place(tensor, {index(first), index(second)}));
  };
  Variable* inner = dice_.chance(60) ? over_entries(world_.matrix(row->size, nullptr), 1, row)
                                     : over_axis(world_.long_size());
  const Term left = inner->walks() ? read_along(inner, {}) : operand(row, inner);
  const Term product = binary("*", left, operand(inner, column));
  return reduction(
      dice_.one_of<std::string>({"sum", "sum", "sum", "sum", "max", "mean", "var", "logsumexp", "argmin"}),
      inner, product);
}

Term Terms::softmax(const Scope& scope) {
  const Variable* model = over_anything(scope);
  const Tensor* scores = model->size != nullptr
                             ? world_.find_or_add({.type = world_.any_type(), .axes = {model->size}})
                             : nullptr;
  if (scores == nullptr || (!model->whole && !model->walks())) return any_reduction(scope, 2);
  const auto again = [&] {
    return model->walks() ? over_entries(model->source, model->axis, model->parent) : over_axis(model->size);
  };
  const Term bias = cast(destination, leaf(scope, 0));
  const auto score = [&](Variable* v) {
    return binary("+", bias, read(scores, dense_place(scores, {index(v)})));
  };
  const auto weight = [&](Variable* v) {
    Variable* inner = again();
    const Term shifted = binary("-", score(v), reduction("max", inner, score(inner)));
    return unary("exp", shifted, shifted.type);
  };
  Variable* outer = again();
  Variable* other = again();
  const Term total = reduction("sum", other, weight(other));
  const Term share = binary("/", weight(outer), total);
  return reduction("sum", outer, binary("*", share, dense_read(with(scope, outer), 0, outer)));
}

}  // namespace sparloom::property_testing
