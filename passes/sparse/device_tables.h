// Launches that build tables on a GPU, so that a call never waits for the host.
#pragma once

#include <functional>

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::passes {

// Numbered items, each of which belongs to at most one group.
struct Grouping {
  ir::Expr items, groups;
  // Gives `groups` for an item that belongs to none.
  std::function<ir::Expr(const ir::Expr& item)> group_of;
  // Records an item at its slot. The slots of a group are consecutive.
  std::function<ir::Stmt(const ir::Expr& item, const ir::Expr& slot)> place;
  // Otherwise a group's items come in another order on each run, and several times as fast.
  bool keeps_order = false;
  // If not null, `check` runs for each number below it, in a launch that the grouping needs anyway.
  ir::Expr checks;
  std::function<ir::Stmt(const ir::Expr& number)> check;
};

// The items that share a key, in their order.
struct Chains {
  ir::Buffer followers;  // for the first item of a key, the number of its others; for those, -1
  ir::Buffer starts;     // for a first item that has followers, its place in `members`; they come next
  ir::Buffer members;
};

// Whether sorting the items first is quicker than scatters that together update so many words for each.
bool repays_grouping(double items, double words, const ir::GpuMachine& machine, int scatters = 1);

class TableBuilder {
 public:
  // Launches go to `steps`, which may be `setup`. They and the tables are named after `name`.
  TableBuilder(std::vector<ir::Step>& setup, std::vector<ir::Step>& steps, std::string name,
               std::string heading, const ir::Span& span);

  // A workspace of numbers from 0 to `largest`.
  ir::Buffer add_table(const std::string& suffix, std::vector<ir::Expr> shape, const ir::Expr& largest);
  // A launch with a thread for each number below `count`.
  void for_each(const std::string& suffix, const ir::Expr& count,
                const std::function<ir::Stmt(const ir::Expr&)>& body);
  // For each n from 0 to `count`, both included, records the sum of the terms before n. No sum passes
  // `largest`.
  void add_prefix_sums(const ir::Expr& count, const std::function<ir::Expr(const ir::Expr&)>& term_at,
                       int64_t largest,
                       const std::function<ir::Stmt(const ir::Expr& n, const ir::Expr& sum)>& record);
  // The same from one table to another.
  void add_prefix_sums(const ir::Buffer& terms, const ir::Buffer& sums);
  // offsets[g] becomes the first slot of the group g, and the last one the number of slots.
  void add_grouping(const Grouping& grouping, const ir::Buffer& offsets);
  // An item whose key is not from 0 to `keys` - 1 stands alone. Only the keys that occur cost any time.
  Chains add_chains(const ir::Expr& items, const ir::Expr& keys,
                    const std::function<ir::Expr(const ir::Expr& item)>& key_of);

 private:
  // As `add_table`, but of bytes if its numbers fit in those.
  ir::Buffer add_compact_table(const std::string& suffix, std::vector<ir::Expr> shape,
                               const ir::Expr& largest);
  void add_launch(const std::string& suffix, const ir::Var& block, const ir::Expr& blocks,
                  const ir::Stmt& body);
  ir::Buffer add_tile_totals(const ir::Expr& tiles, const std::function<ir::Expr(const ir::Expr&)>& term_at,
                             int64_t largest);
  // As `for_each`, with the grouping's checks.
  void start_grouping(const Grouping& grouping, const std::string& suffix, const ir::Expr& count,
                      const std::function<ir::Stmt(const ir::Expr&)>& body);
  void group_by_counting(const Grouping& grouping, const ir::Buffer& offsets);
  void group_by_digits(const Grouping& grouping, const ir::Buffer& offsets);
  void rank_digits(const ir::Expr& items, const std::function<ir::Expr(const ir::Expr&)>& digit_of,
                   const ir::Buffer& ranks, const ir::Buffer& counts);

  std::vector<ir::Step>& setup_;
  std::vector<ir::Step>& steps_;
  std::string name_, heading_;
  ir::Span span_;
};

}  // namespace sparloom::passes
