#pragma once

#include <map>

#include "ir/module.h"
#include "runtime/inspect/tables.h"

namespace sparloom::inspect {

// The arguments that inspections look at.
class Subject {
 public:
  virtual ~Subject() = default;
  // Already validated.
  virtual Pattern& pattern(int parameter) = 0;
  virtual ir::Type index_type(int parameter) const = 0;
  virtual std::optional<Integers> flat_elements(const ir::Buffer& tensor) = 0;
};

struct Table {
  ir::Type type = ir::Type::I32;
  int64_t size = 0;
  Integers elements;
  // If set, the table equals that parameter's own array of indices, and `elements` is empty.
  std::optional<int> indices_of;

  size_t bytes() const { return static_cast<size_t>(size) * ir::size_in_bytes(type); }
};

// One table of a module.
struct Finding {
  ir::Buffer buffer;
  std::shared_ptr<const Table> table;
};

// The tables and the counts that an inspection makes, with null ones in their places.
std::vector<ir::Buffer> tables_of(const ir::Inspection& inspection);
std::vector<ir::Var> counts_of(const ir::Inspection& inspection);
// Every expression in it.
std::vector<ir::Expr> exprs_of(const ir::Inspection& inspection);

// Runs the inspections of any number of modules that are compiled for the same arguments. Equal inspections
// run once and share their tables.
class Inspector {
 public:
  explicit Inspector(Subject& subject) : subject_(subject) {}

  // Runs the inspections among the steps, and adds their counts to the environment.
  std::vector<Finding> run(const std::vector<ir::Step>& steps, ir::Environment& environment);

 private:
  struct Result {
    std::vector<std::shared_ptr<const Table>> tables;  // as tables_of
    std::vector<int64_t> counts;                       // as counts_of
    int64_t length = 0;                                // of the arrays that its offsets point into
  };
  struct Earlier {
    std::string key;
    std::shared_ptr<const Table> table;
    int64_t length = 0;
  };
  using EarlierTables = std::map<ir::Buffer, Earlier>;

  static std::string key_of(const ir::Inspection& inspection, const EarlierTables& earlier);
  Result inspect(const ir::Inspection& inspection, const EarlierTables& earlier,
                 const ir::Environment& environment);
  Result group(const ir::GroupEntries& request);
  Result merge(const ir::MergeLines& request, const EarlierTables& earlier);

  Subject& subject_;
  std::map<std::string, Result> results_;
};

}  // namespace sparloom::inspect
