#include "tests/frontend/sparse/formulas.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

namespace sparloom::test {
namespace {

using Visit = std::function<void(const Point&)>;

Entries random_entries(Dice& dice, const Extents& shape, int64_t block_rows, int64_t block_columns) {
  int64_t places = 1;
  for (const int64_t extent : shape) places *= extent;
  std::vector<std::vector<int64_t>> corners(
      dice.between(0, std::min<int64_t>(places / block_rows / block_columns, 4 * shape[0])));
  for (std::vector<int64_t>& corner : corners) {
    for (const int64_t extent : shape) corner.push_back(dice.between(0, extent - 1));
    corner[0] -= corner[0] % block_rows;
    corner[1] -= corner[1] % block_columns;
  }
  if (dice.chance(50)) {
    std::ranges::sort(corners);
    corners.erase(std::ranges::unique(corners).begin(), corners.end());
  }
  Entries entries = {shape, {}, dice.chance(75) ? i32 : i64};
  for (const std::vector<int64_t>& corner : corners) {
    for (int64_t within = 0; within < block_rows * block_columns; ++within) {
      Entry& entry = entries.list.emplace_back(Entry{corner, static_cast<double>(dice.between(-3, 3))});
      entry.at[0] += within / block_columns;
      entry.at[1] += within % block_columns;
    }
  }
  return entries;
}

Dense random_dense(Dice& dice, Type type, const Extents& shape, int64_t low, int64_t high) {
  Dense dense = {type, shape, Numbers(shape[0] * (shape.size() == 2 ? shape[1] : 1))};
  for (double& value : dense.values) value = static_cast<double>(dice.between(low, high));
  return dense;
}

Formula joined(const std::string& form, const Formula& left, const Formula& right,
               double (*apply)(double, double), bool is_product) {
  return {fmt::format(fmt::runtime(form), left.text, right.text),
          [=](const Point& point) {
            const MaybeAbsent a = left.at(point);
            const MaybeAbsent b = right.at(point);
            const bool is_present = is_product ? a.is_present && b.is_present : a.is_present || b.is_present;
            return MaybeAbsent{is_present ? apply(a.value, b.value) : 0, is_present};
          },
          is_product ? left.is_sparse || right.is_sparse : left.is_sparse && right.is_sparse};
}

Formula product(const Formula& left, const Formula& right) {
  return joined("{} * {}", left, right, [](double a, double b) { return a * b; }, true);
}

Formula mapped(const std::string& form, const Formula& operand, double (*apply)(double)) {
  const bool keeps_zero = apply(0) == 0;
  return {fmt::format(fmt::runtime(form), operand.text),
          [=](const Point& point) {
            const MaybeAbsent a = operand.at(point);
            return MaybeAbsent{apply(a.value), a.is_present || !keeps_zero};
          },
          operand.is_sparse && keeps_zero};
}

double reduce(const std::string& op, const Numbers& terms, const std::vector<int64_t>& places) {
  const double total = std::reduce(terms.begin(), terms.end());
  const auto count = static_cast<double>(terms.size());
  if (op == "sum") return total;
  if (op == "mean") return total / count;
  if (op == "max") return std::ranges::max(terms);
  if (op == "min") return std::ranges::min(terms);
  double result = op == "argmax" ? INFINITY : 0;
  for (size_t at = 0; at < terms.size(); ++at) {
    if (op == "var") result += (terms[at] - total / count) * (terms[at] - total / count) / count;
    if (op == "argmax" && terms[at] == std::ranges::max(terms))
      result = std::min(result, static_cast<double>(places[at]));
  }
  return result;
}

}  // namespace

SparseWorld SparseWorld::drawn(Dice& dice) {
  SparseWorld world = {dice.one_of<int64_t>({1, 2, 3, 4, 6, 6, 6, 7, 12})};
  const int64_t n = world.extent;
  for (const char* name : {"A", "B", "M"}) {
    const bool has_blocks = n % 6 == 0 && dice.chance(25);
    world.formats[name] = has_blocks
                              ? "bsr<f64, 3, 2>"
                              : dice.one_of<std::string>({"csr", "csr", "csr", "csc", "coo"}) + "<f64>";
    world.tensors[name] = random_entries(dice, {n, n}, has_blocks ? 3 : 1, has_blocks ? 2 : 1);
  }
  world.tensors["T"] = random_entries(dice, {n, n, n}, 1, 1);
  world.matrix = random_dense(dice, f64, {n, n}, -2, 2);
  world.vector = random_dense(dice, f64, {n}, -2, 2);
  world.places = random_dense(dice, i32, {n}, 0, n - 1);
  return world;
}

MaybeAbsent SparseWorld::sum_at(const std::string& tensor, const std::vector<int64_t>& place) const {
  MaybeAbsent sum = {0, false};
  for (const Entry& entry : tensors.at(tensor).list) {
    if (entry.at == place) sum = {sum.value + entry.value, true};
  }
  return sum;
}

std::string SparseWorld::parameters() const {
  return fmt::format(
      "A: {}[N, N], B: {}[N, N], M: {}[N, N], T: coo<f64>[N, N, N], X: f64[N, N], x: f64[N], at: i32[N]",
      formats.at("A"), formats.at("B"), formats.at("M"));
}

SparseInputs SparseWorld::inputs() const {
  return {{"A", tensors.at("A")}, {"B", tensors.at("B")}, {"M", tensors.at("M")}, {"T", tensors.at("T")},
          {"X", matrix},          {"x", vector},          {"at", places}};
}

std::string FormulaDrawer::matrix() {
  return std::next(world_.formats.begin(), dice_.between(0, std::ssize(world_.formats) - 1))->first;
}

Formula FormulaDrawer::element(const std::string& tensor, const std::vector<std::string>& indices,
                               const std::vector<std::string>& entries) {
  const std::string text = fmt::format("{}[{}]", tensor, fmt::join(indices, ", "));
  return {text,
          [=, &world = world_](const Point& point) {
            if (point.entries.contains(text)) return MaybeAbsent{point.entries.at(text)};
            std::vector<int64_t> place;
            for (const std::string& index : indices) {
              const bool is_gathered = index.starts_with("at[");
              const int64_t value =
                  point.variables.at(is_gathered ? index.substr(3, index.size() - 4) : index);
              place.push_back(is_gathered ? static_cast<int64_t>(world.places[value]) : value);
            }
            if (tensor == "X") return MaybeAbsent{world.matrix(place[0], place[1])};
            return tensor == "x" ? MaybeAbsent{world.vector[place[0]]} : world.sum_at(tensor, place);
          },
          tensor != "X" && tensor != "x" && std::ranges::count(entries, text) == 0};
}

Formula FormulaDrawer::leaf(const std::vector<std::string>& variables,
                            const std::vector<std::string>& entries) {
  std::vector<std::string> indices = variables;
  dice_.shuffle(indices);
  if (dice_.chance(70))
    std::swap(indices[dice_.between(0, std::min<int64_t>(1, std::ssize(indices) - 1))],
              *std::ranges::find(indices, variables.back()));
  while (indices.size() < 3) indices.push_back(dice_.one_of(variables));
  if (dice_.chance(8)) indices[dice_.between(0, 1)] = fmt::format("at[{}]", dice_.one_of(variables));
  const std::string tensor = dice_.chance(75) ? matrix() : dice_.one_of<std::string>({"X", "x", "x", "T"});
  indices.resize(tensor == "x" ? 1 : tensor == "T" ? 3 : 2);
  if (entries.empty() || dice_.chance(70)) return element(tensor, indices, entries);
  const std::string text = dice_.one_of(entries);
  return {text, [=](const Point& point) { return MaybeAbsent{point.entries.at(text)}; }};
}

Formula FormulaDrawer::value(const std::vector<std::string>& variables, int depth,
                             const std::vector<std::string>& entries) {
  if (depth == 0 || dice_.chance(15)) return leaf(variables, entries);
  if (dice_.chance(30) && variables.size() < 4) return reduction(variables, depth - 1, entries);
  const Formula left = value(variables, depth - 1, entries);
  switch (dice_.between(0, 11)) {
    case 0:
      return mapped("abs({})", left, [](double a) { return std::abs(a); });
    case 1:
      return mapped("(-2 * {})", left, [](double a) { return -2 * a; });
    case 2:
      return mapped("max({}, 0)", left, [](double a) { return std::max(a, 0.0); });
    case 3:
      return mapped("({} + 1)", left, [](double a) { return a + 1; });
    case 4:
    case 5:
      return joined(
          "({} + {})", left, value(variables, depth - 1, entries), [](double a, double b) { return a + b; },
          false);
    case 6:
      return joined(
          "({} - {})", left, value(variables, depth - 1, entries), [](double a, double b) { return a - b; },
          false);
    case 7:
      return joined(
          "min({}, {})", left, value(variables, depth - 1, entries),
          [](double a, double b) { return std::min(a, b); }, false);
    default:
      return product(left, value(variables, depth - 1, entries));
  }
}

Formula FormulaDrawer::condition(const std::vector<std::string>& variables, int depth,
                                 const std::vector<std::string>& entries) {
  if (depth > 0 && dice_.chance(30)) {
    const Formula left = condition(variables, depth - 1, entries);
    const Formula right = condition(variables, depth - 1, entries);
    return dice_.chance(50)
               ? joined(
                     "({} and {})", left, right, [](double a, double b) { return a * b; }, false)
               : joined("({} or {})", left, right, [](double a, double b) { return std::max(a, b); }, false);
  }
  if (variables.size() > 1 && dice_.chance(50)) {
    const std::string& left = variables.back();
    const std::string& right = variables[dice_.between(0, std::ssize(variables) - 2)];
    const std::string op = dice_.one_of<std::string>({"<", "!=", "=="});
    return {fmt::format("{} {} {}", left, op, right), [=](const Point& point) {
              const int64_t gap = point.variables.at(left) - point.variables.at(right);
              return MaybeAbsent{(op == "<" ? gap < 0 : (gap == 0) == (op == "==")) ? 1.0 : 0.0};
            }};
  }
  const bool was_exact = std::exchange(is_exact_, true);
  const Formula compared = value(variables, depth, entries);
  is_exact_ = was_exact;
  return dice_.chance(70) ? mapped("{} > 0", compared, [](double a) { return a > 0 ? 1.0 : 0.0; })
                          : mapped("{} < 1", compared, [](double a) { return a < 1 ? 1.0 : 0.0; });
}

FormulaDrawer::Domain FormulaDrawer::walk(const std::string& variable,
                                          const std::vector<std::string>& outer) {
  const std::string tensor = matrix();
  const std::string line = dice_.one_of(outer);
  const int axis = dice_.chance(65) ? 1 : 0;
  const auto spelled = [&](const std::string& along) {
    return fmt::format("{}[{}, {}]", tensor, axis == 1 ? line : along, axis == 1 ? along : line);
  };
  const std::string entry = spelled(variable);
  return {spelled(":"), entry, [=, &world = world_](Point point, const Visit& visit) {
            for (const Entry& stored : world.tensors.at(tensor).list) {
              if (stored.at[1 - axis] != point.variables.at(line)) continue;
              point.variables[variable] = stored.at[axis];
              point.entries[entry] = stored.value;
              visit(point);
            }
          }};
}

FormulaDrawer::Domain FormulaDrawer::domain(const std::string& variable,
                                            const std::vector<std::string>& outer) {
  const int64_t extent = world_.extent;
  if (outer.empty() || dice_.chance(35)) {
    return {"0..N",
            {},
            [=](Point point, const Visit& visit) {
              for (point.variables[variable] = 0; point.variables[variable] < extent;
                   ++point.variables[variable])
                visit(point);
            },
            false};
  }
  Domain lines = walk(variable, outer);
  for (int64_t more = dice_.one_of<int64_t>({0, 0, 1, 1, 1, 2}); more > 0; --more) {
    const Domain other = walk(variable, outer);
    const bool intersects = dice_.chance(50);
    lines = {fmt::format("({} {} {})", lines.text, intersects ? '&' : '|', other.text),
             {},
             [=, first = lines](Point point, const Visit& visit) {
               std::set<int64_t> ours;
               std::set<int64_t> theirs;
               first.for_each(point, [&](const Point& at) { ours.insert(at.variables.at(variable)); });
               other.for_each(point, [&](const Point& at) { theirs.insert(at.variables.at(variable)); });
               for (int64_t at = 0; at < extent; ++at) {
                 point.variables[variable] = at;
                 if (ours.count(at) + theirs.count(at) > (intersects ? 1U : 0U)) visit(point);
               }
             }};
  }
  return lines;
}

Formula FormulaDrawer::reduction(std::vector<std::string> variables, int depth,
                                 std::vector<std::string> entries) {
  const std::string variable = fmt::format("v{}", variables_++);
  const Domain over = domain(variable, variables);
  variables.push_back(variable);
  if (!over.entry.empty()) entries.push_back(over.entry);
  std::string op =
      dice_.chance(65) ? "sum" : dice_.one_of<std::string>({"max", "min", "argmax", "mean", "var"});
  if (is_exact_ && (op == "mean" || op == "var")) op = "min";
  const bool has_empty = op != "sum" && (!for_pattern_ || dice_.chance(20));
  const bool was_exact = std::exchange(is_exact_, is_exact_ || op == "argmax");
  const Formula term = value(variables, std::max(depth, 1), entries);
  is_exact_ = was_exact;
  const std::optional<Formula> filter =
      dice_.chance(20) ? std::optional(condition(variables, 0, entries)) : std::nullopt;
  return {fmt::format("f64({}({} for {} in {}{}{}))", op, term.text, variable, over.text,
                      filter ? " if " + filter->text : "", has_empty ? ", empty = 5" : ""),
          [=](const Point& point) {
            Numbers terms;
            std::vector<int64_t> places;
            bool is_present = has_empty;
            over.for_each(point, [&](const Point& inside) {
              if (filter && filter->at(inside).value == 0) return;
              const MaybeAbsent each = term.at(inside);
              terms.push_back(each.value);
              places.push_back(inside.variables.at(variable));
              is_present = is_present || each.is_present;
            });
            if (!is_present) return MaybeAbsent{0, false};
            return MaybeAbsent{terms.empty() ? 5 : reduce(op, terms, places)};
          },
          !has_empty && (term.is_sparse || over.is_sparse || filter)};
}

Formula FormulaDrawer::chain(const std::string& from, const std::string& to) {
  std::vector<std::string> path = {from};
  for (int64_t count = dice_.one_of<int64_t>({1, 1, 2, 2, 3}); count > 0; --count)
    path.push_back(fmt::format("v{}", variables_++));
  const std::vector<std::string> summed(path.begin() + 1, path.end());
  path.push_back(to);
  std::vector<Formula> factors;
  const auto link = [&](const std::string& left, const std::string& right) {
    const std::string tensor = dice_.chance(90) ? matrix() : "X";
    const Formula factor =
        element(tensor, dice_.chance(70) ? std::vector{left, right} : std::vector{right, left}, {});
    // One that stood twice would be the same entry of a walk, and not the sum of its repeats.
    if (std::ranges::count(factors, factor.text, &Formula::text) == 0) factors.push_back(factor);
  };
  for (size_t at = 1; at < path.size(); ++at) link(path[at - 1], path[at]);
  if (dice_.chance(25)) link(dice_.one_of(path), dice_.one_of(path));
  if (dice_.chance(25)) factors.push_back(element("x", {dice_.one_of(path)}, {}));
  if (dice_.chance(10)) factors.push_back(element("T", {path[0], path[1], path[2]}, {}));
  dice_.shuffle(factors);
  Formula result = std::accumulate(factors.begin() + 1, factors.end(), factors[0], product);
  for (const std::string& variable : summed) {
    result.at = [=, term = result.at, extent = world_.extent](Point point) {
      MaybeAbsent sum = {0, false};
      for (point.variables[variable] = 0; point.variables[variable] < extent; ++point.variables[variable]) {
        const MaybeAbsent each = term(point);
        sum = {sum.value + each.value, sum.is_present || each.is_present};
      }
      return sum;
    };
  }
  return result;
}

}  // namespace sparloom::test
