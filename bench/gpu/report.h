// The benchmark's tables.
#pragma once

#include "bench/common/table.h"
#include "bench/gpu/runner.h"
#include "bench/gpu/supervisor.h"

namespace bench {

struct ReportOptions {
  std::string only;        // keeps the cases whose names hold this
  bool plan_ahead = true;  // makes a table's untuned plans at the same time
  unsigned row_seconds = 30;
  double terabytes_per_second = 3;
};

class Report {
 public:
  Report(Context& context, Runner& runner, Progress& progress, ReportOptions options)
      : context_(context), runner_(runner), progress_(progress), options_(std::move(options)) {}

  void speed(const Workload& workload);
  // These take their cases from the workloads that they are given.
  void plan_costs(const std::vector<Workload>& workloads);
  void compile_times(const std::vector<Workload>& workloads);
  void host_times(const std::vector<Workload>& workloads);

 private:
  void restart_alarm() const;
  std::vector<Case> cases_of(const Workload& workload);
  std::vector<std::optional<sl::Plan>> plan_ahead(const std::vector<Case>& cases);
  std::vector<Column> speed_columns(const Workload& workload) const;
  std::vector<Cell> speed_row(const Workload& workload, const Case& of, std::optional<sl::Plan> ready);
  std::string label_of(const std::string& schedule);
  void add_row(Table& table, const std::string& name, const std::function<std::vector<Cell>()>& make);
  void finish(const Table& table);
  bool tunes() const { return runner_.settings().tune_seconds > 0; }

  Context& context_;
  Runner& runner_;
  Progress& progress_;
  ReportOptions options_;
  int rows_seen_ = 0;
  std::vector<std::string> schedules_;  // of this table
};

}  // namespace bench
