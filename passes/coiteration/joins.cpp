// The order of a query's loops.
#include "passes/coiteration/joins.h"

#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/fibres.h"
#include "passes/coiteration/simple_reductions.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// Marks the lengths that choose a line. A comparison of the user's own must not be changed.
constexpr const char* kChoosing = "choosing";

// Each step takes something from the query, and puts a loop or a branch around what is left.
class Join {
 public:
  Join(Joiner& joiner, const Goal& goal, const Joiner::Body& body)
      : joiner_(joiner), goal_(goal), body_(body) {}

  Stmt loops(const Query& query, const Scope& scope) {
    for (const auto step : {&Join::test_conditions, &Join::search_atom, &Join::follow_equation,
                            &Join::walk_list, &Join::walk_line, &Join::take_range}) {
      if (Stmt result = (this->*step)(query, scope)) return result;
    }
    if (!query.variables.empty()) throw InternalError("the variables of a query depend on each other");
    return body_(scope);
  }

 private:
  // One way to bind a variable.
  struct Line {
    size_t atom = 0;
    int axis = 0;
    Var var;
  };

  static bool is_ready(const Expr& expr, const Query& query) {
    return std::ranges::none_of(query.variables,
                                [&](const Variable& variable) { return uses(expr, variable.var); });
  }
  static bool is_ready(const Place& place, const Query& query) {
    return std::ranges::all_of(place.indices, [&](const Expr& index) { return is_ready(index, query); });
  }
  // Whether it can be evaluated: it may read an entry that a loop has yet to reach.
  static bool is_readable(const Expr& expr, const Query& query) {
    return is_ready(expr, query) && std::ranges::none_of(query.atoms, [&](const Atom& atom) {
             return reads_of(atom.place, expr) > 0;
           });
  }

  static Query without_atom(Query query, size_t atom) {
    query.atoms.erase(query.atoms.begin() + static_cast<ptrdiff_t>(atom));
    return query;
  }

  // Takes the variable out, when something else than its range gives it values below `extent`.
  static void settle(Query& query, const Var& var, const Expr& extent) {
    const Range bounds = query.find(var)->range;
    if (!extent || !covers(bounds, extent)) {
      query.conditions.insert(query.conditions.begin(),
                              {less_equal(bounds.begin, ref(var)), less(ref(var), bounds.end)});
    }
    query.remove(var);
  }

  static bool is_read_elsewhere(const Place& place, const Query& query) {
    const auto reads = [&](const Expr& expr) { return reads_of(place, expr) > 0; };
    return std::ranges::any_of(query.conditions, reads) ||
           std::ranges::any_of(
               query.atoms,
               [&](const Atom& atom) { return std::ranges::any_of(atom.place.indices, reads); }) ||
           std::ranges::any_of(query.variables, [&](const Variable& variable) {
             return reads(variable.range.begin) || reads(variable.range.end);
           });
  }

  // Whether it makes no difference if repeated entries come one by one, or merged.
  bool ignores_repeats(const Place& place, const Query& query) const {
    if (goal_.kind == Goal::Kind::Each || is_read_elsewhere(place, query)) return false;
    if (goal_.kind == Goal::Kind::Sum) return is_linear_in(goal_.value, place);
    return !goal_.value || reads_of(place, goal_.value) == 0;
  }

  Stmt test_conditions(const Query& query, const Scope& scope) {
    Query rest = query;
    Scope inside = scope;
    Expr test;
    for (auto condition = rest.conditions.begin(); condition != rest.conditions.end();) {
      if (!is_ready(*condition, query)) {
        ++condition;
        continue;
      }
      if (!is_readable(*condition, query)) break;
      const Expr holds = joiner_.value(*condition, inside);
      test = test ? both(test, holds) : holds;
      inside.known.conditions.push_back(*condition);
      condition = rest.conditions.erase(condition);
    }
    return test ? make_stmt(If{test, loops(rest, inside)}) : Stmt();
  }

  // Whether each line is searched at most once, as those of A[i, i] are, so that a scan of it costs little.
  static bool is_searched_once(const Place& place, const Scope& scope) {
    const Var line = as_var(place.indices[axis_across(stored_axis(place.pattern))]);
    return std::ranges::all_of(scope.loops, [&](const Var& var) { return var == line; });
  }

  Stmt search_atom(const Query& query, const Scope& scope) {
    const auto found = std::ranges::find_if(query.atoms, [&](const Atom& atom) {
      return std::ranges::all_of(atom.place.indices,
                                 [&](const Expr& index) { return is_readable(index, query); });
    });
    if (found == query.atoms.end()) return {};
    const Place& place = found->place;
    const Query rest = without_atom(query, found - query.atoms.begin());
    if (!found->is_entry && is_among(place, scope.known.stored)) return loops(rest, scope);

    Place sought = place;
    Expr is_in_range = boolean(true);
    for (size_t axis = 0; axis < place.indices.size(); ++axis) {
      sought.indices[axis] = joiner_.value(place.indices[axis], scope);
      const Expr checked = joiner_.checked(sought, axis, scope);
      if (!checked.same_as(sought.indices[axis]))
        is_in_range = both(is_in_range, less_equal(integer(0), checked));
    }
    return branch(is_in_range, search(*found, sought, rest, scope));
  }

  Stmt search(const Atom& atom, const Place& sought, const Query& rest, const Scope& scope) {
    const Place& place = atom.place;
    const bool scans = place.is_list() || is_searched_once(place, scope);
    // The answer is not used here, but asking marks a sorted argument, so that its lines are halved.
    if (atom.is_entry && !scans) joiner_.sources().is_sorted(place.pattern);
    const Buffer walked = scans || atom.is_entry ? place.pattern : joiner_.sorted(place.pattern);
    const auto around = [&](const std::function<Stmt(const std::vector<Expr>&)>& body) {
      return place.is_list() ? search_list(sought, body) : search_loop(sought, walked, body);
    };
    Scope inside = scope;
    if (scans && !atom.is_entry && !ignores_repeats(place, rest)) {
      inside.known.stored.push_back(place);
      const Expr count = count_of(around([](const std::vector<Expr>&) { return counted_once(); }));
      return branch(less(integer(0), count), loops(rest, inside));
    }
    return around([&](const std::vector<Expr>& indices) {
      inside.reach({place, walked, indices});
      return loops(rest, inside);
    });
  }

  // The entries of a list that may have the place's coordinates on these axes; the caller must still compare
  // them.
  Domain possible_matches(const Place& sought, const std::vector<size_t>& axes) {
    Sources& sources = joiner_.sources();
    if (axes.empty()) return range(integer(0), sources.entries_of(sought.pattern));
    std::vector<Expr> coordinates;
    coordinates.reserve(axes.size());
    for (const size_t axis : axes) coordinates.push_back(sought.indices[axis]);
    return fibre_at(sources.fibres_of(sought.pattern, axes), coordinates);
  }

  Stmt search_list(const Place& sought, const std::function<Stmt(const std::vector<Expr>&)>& body) {
    const Var entry = make_var("entry");
    std::vector<size_t> axes(sought.indices.size());
    std::iota(axes.begin(), axes.end(), 0);
    Expr matches = boolean(true);
    for (const size_t axis : axes)
      matches = both(matches, equal(joiner_.sources().coordinate_of(sought.pattern, axis, ref(entry)),
                                    sought.indices[axis]));
    return loop(entry, possible_matches(sought, axes), LoopKind::Serial, branch(matches, body({ref(entry)})),
                sought.span);
  }

  Stmt follow_equation(const Query& query, const Scope& scope) {
    for (size_t at = 0; at < query.conditions.size(); ++at) {
      for (const Variable& variable : query.variables) {
        const Expr given = value_given_to(variable.var, query.conditions[at]);
        if (!given || !is_readable(given, query)) continue;
        Query rest = query;
        rest.conditions.erase(rest.conditions.begin() + static_cast<ptrdiff_t>(at));
        const auto extent = scope.extents.find(as_var(given));
        settle(rest, variable.var, extent != scope.extents.end() ? extent->second : Expr());
        return substitute(loops(rest, scope), {{variable.var, joiner_.value(given, scope)}});
      }
    }
    return {};
  }

  // The entries of a list that may match those of the place's indices which can already be evaluated.
  Domain entries_to_walk(Place place, const Query& query, const Scope& scope) {
    std::vector<size_t> known;
    for (size_t axis = 0; axis < place.indices.size(); ++axis) {
      if (!is_readable(place.indices[axis], query)) continue;
      known.push_back(axis);
      place.indices[axis] = joiner_.value(place.indices[axis], scope);
    }
    return possible_matches(place, known);
  }

  Stmt walk_list(const Query& query, const Scope& scope) {
    const auto found = std::ranges::find_if(query.atoms, [&](const Atom& atom) {
      return atom.place.is_list() && !is_ready(atom.place, query) &&
             std::ranges::any_of(atom.place.indices,
                                 [&](const Expr& index) { return query.find(as_var(index)) != nullptr; });
    });
    if (found == query.atoms.end()) return {};
    const Place& place = found->place;
    Sources& sources = joiner_.sources();
    const Var entry = make_var("entry");
    Query rest = without_atom(query, found - query.atoms.begin());
    const bool takes_each =
        found->is_entry || ignores_repeats(place, rest) || sources.is_sorted(place.pattern);
    const Domain entries = entries_to_walk(place, query, scope);
    Scope inside = scope;
    inside.loops.push_back(entry);
    Place own = place;
    std::map<Var, Expr> coordinates;
    for (size_t axis = 0; axis < place.indices.size(); ++axis) {
      const Var var = as_var(place.indices[axis]);
      own.indices[axis] = sources.coordinate_of(place.pattern, axis, ref(entry));
      if (rest.find(var) == nullptr) {
        rest.conditions.push_back(equal(place.indices[axis], own.indices[axis]));
        continue;
      }
      settle(rest, var, place.pattern->shape[axis]);
      coordinates[var] = own.indices[axis];
      inside.extents[var] = place.pattern->shape[axis];
    }
    if (takes_each) {
      inside.reach({place, place.pattern, {ref(entry)}});
    } else {
      const Stmt earlier = search_list(own, [&](const std::vector<Expr>& other) {
        return branch(less(other[0], ref(entry)), counted_once());
      });
      rest.conditions.insert(rest.conditions.begin(), equal(count_of(earlier), integer(0)));
      inside.known.stored.push_back(place);
    }
    return loop(entry, entries, LoopKind::Serial, substitute(loops(rest, inside), coordinates), place.span);
  }

  std::vector<Line> open_lines(const Query& query) const {
    std::vector<Line> lines;
    for (size_t atom = 0; atom < query.atoms.size(); ++atom) {
      const Place& place = query.atoms[atom].place;
      for (int axis = 0; axis < 2 && !place.is_list(); ++axis) {
        const Var var = as_var(place.indices[axis]);
        if (query.find(var) != nullptr && is_readable(place.indices[axis_across(axis)], query))
          lines.push_back({atom, axis, var});
      }
    }
    std::ranges::stable_sort(lines, std::greater(), [&](const Line& line) {
      const Atom& atom = query.atoms[line.atom];
      return std::tuple(std::ranges::count(goal_.outputs, line.var), atom.is_entry,
                        has_lines_along(atom.place.pattern, line.axis));
    });
    return lines;
  }

  Stmt walk_line(const Query& query, const Scope& scope) {
    const std::vector<Line> lines = open_lines(query);
    if (lines.empty()) return {};
    const Line& first = lines[0];
    const auto second = std::ranges::find(lines.begin() + 1, lines.end(), first.var, &Line::var);
    // A long line that is met again and again must not be walked each time, if the other is short.
    const Atom& atom = query.atoms[first.atom];
    const Var fixed = as_var(atom.place.indices[axis_across(first.axis)]);
    const bool recurs = std::ranges::any_of(scope.loops, [&](const Var& var) { return var != fixed; });
    if (second == lines.end() || !recurs || !can_walk(*second, query) ||
        (atom.is_entry && !joiner_.sources().is_sorted(atom.place.pattern)))
      return walk(first, query, scope);
    const auto length = [&](const Line& line) {
      return count_of(loop(make_var(VarNode{.name = "entry", .label = kChoosing}),
                           domain_of(line, query, scope), LoopKind::Serial, counted_once()));
    };
    return branch(less_equal(length(first), length(*second)), walk(first, query, scope),
                  walk(*second, query, scope));
  }

  // Lines across the stored order need a table of where each starts.
  bool can_walk(const Line& line, const Query& query) const {
    const Buffer& pattern = query.atoms[line.atom].place.pattern;
    return has_lines_along(pattern, line.axis) ||
           joiner_.sources().affords(pattern->shape[axis_across(line.axis)]);
  }

  Walk domain_of(const Line& line, const Query& query, const Scope& scope) {
    const auto& [place, is_entry] = query.atoms[line.atom];
    const bool is_free = ignores_repeats(place, without_atom(query, line.atom));
    Buffer walked = place.pattern;
    const bool wants_copy = (goal_.in_stored_order && !has_lines_along(walked, line.axis)) ||
                            (goal_.outputs_rise && std::ranges::count(goal_.outputs, line.var) > 0);
    if (wants_copy && (is_free || !is_entry)) {
      walked = joiner_.sorted(walked, line.axis);
    } else if (!is_free && !is_entry) {
      walked = goal_.in_stored_order ? joiner_.sorted(walked, line.axis) : joiner_.sorted(walked);
    }
    return std::get<Walk>(joiner_.domain(place.line_in(walked, line.axis), scope));
  }

  Stmt walk(const Line& line, const Query& query, const Scope& scope) {
    const Place& place = query.atoms[line.atom].place;
    const Walk domain = domain_of(line, query, scope);
    Query rest = without_atom(query, line.atom);
    settle(rest, line.var, place.pattern->shape[line.axis]);
    Scope inside = scope;
    inside.loops.push_back(line.var);
    inside.extents[line.var] = place.pattern->shape[line.axis];
    inside.reach({place, domain.pattern, place_in(domain, ref(line.var)).indices});
    return loop(line.var, domain, LoopKind::Serial, loops(rest, inside), place.span);
  }

  // Ranks the variables for a loop over a whole range. The best is one that numbers a pattern's stored lines.
  static int worth_of(const Var& var, const Query& query) {
    enum Worth : uint8_t { kDense, kAcross, kIndexes, kAlong };
    int worth = kDense;
    for (const Atom& atom : query.atoms) {
      for (size_t axis = 0; axis < atom.place.indices.size(); ++axis) {
        const Expr& index = atom.place.indices[axis];
        if (!uses(index, var)) continue;
        const bool is_line =
            !atom.place.is_list() && axis_across(stored_axis(atom.place.pattern)) == static_cast<int>(axis);
        worth = std::max<int>(worth, !as_var(index) ? kIndexes : is_line ? kAlong : kAcross);
      }
    }
    return worth;
  }

  Stmt take_range(const Query& query, const Scope& scope) {
    const Variable* best = nullptr;
    const auto rank = [&](const Variable& variable) {
      return std::pair(worth_of(variable.var, query), std::ranges::count(goal_.outputs, variable.var));
    };
    for (const Variable& variable : query.variables) {
      if (!is_readable(variable.range.begin, query) || !is_readable(variable.range.end, query)) continue;
      if (best == nullptr || rank(variable) > rank(*best)) best = &variable;
    }
    if (best == nullptr) return {};
    Query rest = query;
    rest.remove(best->var);
    return loop(best->var, joiner_.domain(best->range, scope), LoopKind::Serial,
                loops(rest, scope.inside(best->var, best->range)), goal_.value ? goal_.value->span : Span());
  }

  Joiner& joiner_;
  const Goal& goal_;
  const Joiner::Body& body_;
};

}  // namespace

Scope Scope::inside(const Var& var, const Domain& domain) const {
  Scope scope = *this;
  scope.loops.push_back(var);
  if (const auto* walk = std::get_if<Walk>(&domain)) {
    scope.extents[var] = walk->pattern->shape[walk->axis];
  } else if (const auto& bounds = std::get<Range>(domain); covers(bounds, bounds.end)) {
    scope.extents[var] = bounds.end;
  }
  return scope;
}

Scope Scope::inside_loop(const Var& var, const Domain& written, const Domain& lowered) const {
  Scope scope = inside(var, written);
  if (const auto* walk = std::get_if<Walk>(&written)) {
    scope.reach(
        {place_in(*walk, ref(var)), walk->pattern, place_in(std::get<Walk>(lowered), ref(var)).indices});
  }
  return scope;
}

void Scope::reach(Entry entry) {
  known.stored.push_back(entry.place);
  entries.push_back(std::move(entry));
}

const Scope::Entry* Scope::entry_at(const Place& place) const {
  const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                  [&](const Entry& entry) { return same_place(entry.place, place); });
  return found == entries.rend() ? nullptr : &*found;
}

Stmt Joiner::loops(const Query& query, const Goal& goal, const Scope& scope, const Body& body) {
  std::vector<Stmt> parts;
  const bool may_overlap = goal.kind == Goal::Kind::Any;
  for (const Query& part :
       may_overlap ? witnessed_cases(query, scope.known) : disjoint_cases(query, scope.known))
    parts.push_back(Join(*this, goal, body).loops(part, scope));
  return sequence(parts);
}

Buffer Joiner::sorted(const Buffer& pattern) { return sorted(pattern, stored_axis(pattern)); }

Buffer Joiner::sorted(const Buffer& pattern, int axis) {
  return has_lines_along(pattern, axis) && sources_.is_sorted(pattern) ? pattern
                                                                       : sources_.sorted_copy(pattern, axis);
}

bool is_choice_of_lines(const Expr& condition) {
  const auto is_length = [](const Expr& expr) {
    return expr.as<Reduce>() != nullptr && expr.as<Reduce>()->var->label == kChoosing;
  };
  const auto* node = condition.as<Binary>();
  return node != nullptr && is_length(node->left) && is_length(node->right);
}

Stmt search_loop(const Place& place, const Buffer& walked,
                 const std::function<Stmt(const std::vector<Expr>&)>& body) {
  const int axis = stored_axis(walked);
  const Var sought = as_var(place.indices[axis]);
  const Var var = make_var(sought ? sought->name + "_stored" : "stored");
  const Walk line = place.line_in(walked, axis);
  return loop(var, line, LoopKind::Serial,
              make_stmt(If{equal(ref(var), place.indices[axis]), body(place_in(line, ref(var)).indices)}),
              place.span);
}

}  // namespace sparloom::passes::coiteration
