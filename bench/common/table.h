// Markdown tables on standard output, a row at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace bench {

struct Column {
  // A ratio is shown as "1.50x", and the table ends with its geometric mean and its worst case: the lowest
  // of a Gain, the highest of a Cost.
  enum class Kind : uint8_t { Plain, Gain, Cost };

  std::string title;
  Kind kind = Kind::Plain;
};

using Cell = std::variant<std::string, double>;

// How a number is shown: to three figures, and NaN as a dash.
std::string figure(double number);

class Table {
 public:
  // The first column, titled "Case", holds each row's name and is not among `columns`.
  Table(const std::string& title, std::vector<Column> columns);

  // Prints the row that `make` gives, or if it throws, the failure in its place.
  void add_row(const std::string& name, const std::function<std::vector<Cell>()>& make);
  // Prints the summary, and returns how many rows failed.
  int finish() const;

 private:
  struct Row {
    std::string name;
    std::vector<Cell> cells;
  };

  std::vector<Column> columns_;
  std::vector<Row> rows_;
  int failures_ = 0;
};

}  // namespace bench
