// Sparse tensors as lists of entries, and calls that take and give them.
#pragma once

#include <map>

#include "tests/support/calls.h"

namespace sparloom::test {

struct Entry {
  std::vector<int64_t> at;
  double value = 0;

  bool operator==(const Entry&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Entry& entry);

// A call stores them in the declared format, and keeps their order within each line. For `bsr` they are whole
// blocks, each row by row.
struct Entries {
  Extents shape;
  std::vector<Entry> list;
  Type index_type = i32;
};
// Its nonzeros, by rows.
Entries entries_of(const std::vector<Numbers>& rows);

using SparseInputs = std::map<std::string, std::variant<Entries, Dense, int64_t, double>>;

struct SparseOutputs {
  std::map<std::string, Numbers> dense;
  std::map<std::string, std::vector<Entry>>
      sparse;  // by rows. The call fails unless they were stored in order.
};

class SparseCall {
 public:
  SparseCall(Kernel kernel, const SparseInputs& inputs);
  SparseCall(const SparseCall&) = delete;
  SparseCall& operator=(const SparseCall&) = delete;

  std::vector<Argument> arguments(const std::vector<std::string>& without = {}) const;
  std::vector<std::string> input_names() const;
  SparseMatrix& matrix(const std::string& name) { return matrices_.at(name); }

  // A plan has the inputs constant that `mode` says, and `constant` too.
  SparseOutputs run(Mode mode, const std::vector<std::string>& constant = {}) const;
  SparseOutputs read() const;

 private:
  void add(const Parameter& parameter, const Entries& entries);

  Kernel kernel_;
  std::map<std::string, SparseMatrix> matrices_;
  std::map<std::string, CooTensor> tensors_;
  std::map<std::string, Placed> dense_;
  std::vector<std::string> names_;
  std::vector<Argument> arguments_;
};

void expect_entries(const std::vector<Entry>& got, const std::vector<Entry>& expected, double tolerance = 0);

}  // namespace sparloom::test
