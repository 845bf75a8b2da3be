#include "codegen/cuda/phases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <span>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::Buffer;
using ir::Space;
using ir::Stmt;

constexpr const char* kMerge = "Merges the results of neighbouring lanes";

bool is_real_loop(const Stmt& stmt) {
  const auto* outer = stmt.as<ir::For>();
  return stmt.as<ir::While>() != nullptr || (outer != nullptr && outer->kind != ir::LoopKind::Unroll);
}

bool is_declaration(const Stmt& stmt) {
  return stmt.as<ir::Let>() != nullptr || stmt.as<ir::Allocate>() != nullptr;
}

// Whether there are phases inside it.
bool has_parts(const Stmt& root) {
  bool found = false;
  ir::visit_stmts(root, [&](const Stmt& stmt) {
    found = found || stmt.as<ir::Arrive>() != nullptr ||
            (!stmt.same_as(root) && (is_real_loop(stmt) || stmt.as<ir::Barrier>() != nullptr));
  });
  return found;
}

// "a, b and c", for those that `wanted` accepts.
template <class Wanted>
std::string listed(const std::set<Buffer>& buffers, const Wanted& wanted, std::string_view last = " and ") {
  std::set<std::string> names;  // buffers have another order once a module has been stored
  for (const Buffer& buffer : buffers) {
    if (wanted(buffer)) names.insert(buffer->name);
  }
  std::string text;
  for (const std::string& name : names)
    text += fmt::format("{}{}", text.empty() ? "" : (name == *names.rbegin() ? last : ", "), name);
  return text;
}

// What it does, if it is a phase.
std::string describe(const Stmt& stmt) {
  ir::Effects effects = ir::effects_of(stmt);
  bool is_atomic = false;
  ir::visit_stmts(stmt, [&](const Stmt& part) {
    if (const auto* memory = part.as<ir::Allocate>()) effects.writes.erase(memory->buffer);
    const auto* store = part.as<ir::Store>();
    const auto* copy = part.as<ir::Copy>();
    is_atomic = is_atomic || part.as<ir::FetchAdd>() != nullptr ||
                (store != nullptr && store->sharing == ir::Sharing::Atomic) ||
                (copy != nullptr && copy->sharing == ir::Sharing::Atomic);
  });
  const auto in = [](Space space) {
    return [space](const Buffer& buffer) { return buffer->space == space; };
  };
  const std::string sources = listed(effects.reads, [&](const Buffer& buffer) {
    return buffer->space != Space::Local && !effects.writes.contains(buffer);
  });
  const std::string from = sources.empty() ? "" : " from " + sources;
  const auto* choice = stmt.as<ir::If>();
  const bool takes_one_arm = choice != nullptr && choice->else_body && effects.writes.size() == 2 &&
                             ir::effects_of(choice->then_body).writes.size() == 1 &&
                             ir::effects_of(choice->else_body).writes.size() == 1;
  if (const std::string outputs = listed(effects.writes, in(Space::Global), takes_one_arm ? " or " : " and ");
      !outputs.empty())
    return fmt::format("{} {}{}", is_atomic ? "Atomically updates" : "Stores", outputs, from);
  if (const std::string shared = listed(effects.writes, in(Space::Shared)); !shared.empty())
    return fmt::format("{} {} in shared memory{}", is_atomic ? "Atomically updates" : "Fills", shared, from);
  const std::string results = listed(effects.writes, in(Space::Local));
  if (results.empty()) return {};
  if (!is_real_loop(stmt) && sources.empty()) return ir::contains_expr<ir::Shuffle>(stmt) ? kMerge : "";
  const bool builds_up =
      std::ranges::any_of(effects.writes, [&](const Buffer& cell) { return effects.reads.contains(cell); });
  if (!is_real_loop(stmt) && (!builds_up || choice == nullptr)) return {};
  return fmt::format("{} {}{}", builds_up && stmt.as<ir::While>() == nullptr ? "Accumulates" : "Finds",
                     results, from);
}

// Adds the arrays that only the statements before a phase read.
std::string with_lead_up(std::span<const Stmt> before, const Stmt& phase, std::string text) {
  const ir::Effects own = ir::effects_of(phase);
  const std::string read = listed(
      ir::effects_of(ir::sequence({before.begin(), before.end()})).reads,
      [&](const Buffer& buffer) { return buffer->space == Space::Global && !own.reads.contains(buffer); });
  if (read.empty()) return text;
  text[0] = static_cast<char>(std::tolower(text[0]));
  return fmt::format("Reads {}, then {}", read, text);
}

class Describer {
 public:
  std::map<const ir::StmtNode*, std::string> comments;

  void add_scope(const Stmt& body) {
    const std::vector<Stmt> statements = ir::statements_of(body);
    std::string latest;
    size_t start = 0;  // of the statements that are in no phase yet
    for (size_t at = 0; at < statements.size(); ++at) {
      const Stmt& stmt = statements[at];
      const bool is_whole = !has_parts(stmt) && stmt.as<ir::Barrier>() == nullptr;
      std::string text = is_whole ? describe_whole(stmt) : "";
      if (is_whole && text.empty()) continue;
      if (!is_whole) add_parts(stmt);
      const bool follows_loop = start > 0 && is_real_loop(statements[start - 1]);
      if (text != latest && !text.empty()) {
        // One line that stores needs no other to say so.
        if (start < at || (stmt.as<ir::Store>() == nullptr && stmt.as<ir::Copy>() == nullptr))
          comments[statements[start].get()] =
              with_lead_up(std::span(statements).subspan(start, at - start), stmt, text);
      } else if (!text.empty() && follows_loop && stmt.as<ir::If>() != nullptr) {
        comments[statements[start].get()] = "The same for what is left, which is less than a batch";
      }
      latest = std::move(text);
      start = at + 1;
    }
  }

 private:
  static std::string describe_whole(const Stmt& stmt) {
    const auto* binding = stmt.as<ir::Let>();
    if (binding != nullptr && binding->value.as<ir::Shuffle>() != nullptr) return kMerge;
    return is_declaration(stmt) ? "" : describe(stmt);
  }

  void add_parts(const Stmt& stmt) {
    if (stmt.as<ir::Arrive>() != nullptr)
      comments[stmt.get()] = "The last of the pieces to arrive goes on for them all";
    ir::for_each_child(stmt, [](const ir::Expr&) {}, [&](const Stmt& child) { add_scope(child); });
  }
};

}  // namespace

std::map<const ir::StmtNode*, std::string> describe_phases(const Stmt& body) {
  Describer describer;
  describer.add_scope(body);
  return std::move(describer.comments);
}

}  // namespace sparloom::codegen::cuda
