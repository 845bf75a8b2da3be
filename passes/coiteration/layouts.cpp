#include "passes/coiteration/layouts.h"

#include <fmt/format.h>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/coiteration/nests.h"
#include "passes/coiteration/simple_reductions.h"
#include "passes/coiteration/slices.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// A coordinate as a block, and a place within that.
struct Split {
  int64_t side = 1;
  Expr block, within;

  Expr whole() const { return block * side + within; }
};

//   y[i] = sum(A[i, j] * x[j] for j in A[i, :])
//   y[3 * a + b] = sum(sum(A[a, c, b, d] * x[2 * c + d] for d in 0..2) for c in A_pattern[a, :])
class BlockWalks {
 public:
  explicit BlockWalks(Layouts& layouts) : layouts_(layouts) {}

  Stmt lower(const Stmt& stmt) {
    if (const auto* outer = stmt.as<For>()) {
      if (const std::optional<Halves> halves = halves_of(outer->var, outer->domain, *outer)) {
        const Stmt body = substitute(lower(outer->body), {{outer->var, splits_.at(outer->var).whole()}});
        splits_.erase(outer->var);
        const LoopKind inner = outer->kind == LoopKind::Free ? LoopKind::Free : LoopKind::Serial;
        return loop(halves->block, halves->blocks, outer->kind,
                    loop(halves->within, halves->side, inner, body, stmt->span), stmt->span);
      }
    }
    const Stmt located = with_places_changed(
        stmt, [&](Buffer& tensor, std::vector<Expr>& indices) { locate(tensor, indices); });
    return map_children(
        located, [&](const Expr& expr) { return lower(expr); },
        [&](const Stmt& child) { return lower(child); });
  }

 private:
  struct Halves {
    Var block, within;
    Domain blocks;
    Range side;
  };

  Expr lower(const Expr& expr) {
    const auto* reduce = expr.as<Reduce>();
    if (reduce != nullptr && blocked_walk(reduce->domain) != nullptr) {
      Reduce node = *reduce;
      if (node.empty) node.empty = lower(node.empty);
      return from_simple_reductions(make_expr(node, expr->type, expr->span),
                                    [&](const Expr& simple) { return nested(simple); });
    }
    Expr located = expr;
    if (const auto* read = expr.as<Load>(); read != nullptr && has_blocks(read->buffer)) {
      Load node = *read;
      locate(node.buffer, node.indices);
      located = load(node.buffer, node.indices, expr->span);
    }
    return map_children(located, [&](const Expr& child) { return lower(child); });
  }

  Expr nested(const Expr& simple) {
    const Reduce& node = *simple.as<Reduce>();
    const Halves halves = split_walk(node.var, *blocked_walk(node.domain));
    const std::map<Var, Expr> whole = {{node.var, splits_.at(node.var).whole()}};
    const Expr filter = node.filter ? substitute(lower(node.filter), whole) : Expr();
    const Expr in_block =
        make_expr(Reduce{node.op, halves.within, halves.side, filter, substitute(lower(node.value), whole)},
                  simple->type, simple->span);
    splits_.erase(node.var);
    return make_expr(Reduce{node.op, halves.block, halves.blocks, {}, in_block}, simple->type, simple->span);
  }

  static const Walk* blocked_walk(const Domain& domain) {
    const auto* walk = std::get_if<Walk>(&domain);
    return walk != nullptr && has_blocks(walk->pattern) ? walk : nullptr;
  }

  Split split(const Expr& index, int64_t side) const {
    const auto known = splits_.find(as_var(index));
    if (known != splits_.end() && known->second.side == side) return known->second;
    return {side, binary(BinaryOp::Div, index, integer(side), true),
            binary(BinaryOp::Mod, index, integer(side), true)};
  }

  Halves split_variable(const Var& var, Domain blocks, int64_t side) {
    Halves halves = {make_var(var->name + "_block"), make_var(var->name + "_within"), std::move(blocks),
                     range(integer(0), integer(side))};
    splits_[var] = {side, ref(halves.block), ref(halves.within)};
    return halves;
  }

  Halves split_walk(const Var& var, const Walk& walk) {
    const std::array<int64_t, 2>& block = sparse_of(walk.pattern)->block;
    const Expr line = lower(split(walk.fixed, block[walk.fixed_axis()]).block);
    return split_variable(var, Walk{layouts_.plain_pattern(walk.pattern), walk.axis, line}, block[walk.axis]);
  }

  // A loop over all the lines is split too, so that the lines of one block can share its walk.
  std::optional<Halves> halves_of(const Var& var, const Domain& domain, const For& outer) {
    if (const Walk* walk = blocked_walk(domain)) return split_walk(var, *walk);
    if (!is_unmapped(outer.kind)) return std::nullopt;
    const Walk* inner = nullptr;
    visit_domains(outer.body, [&](const Domain& other) {
      const Walk* walk = blocked_walk(other);
      if (walk != nullptr && as_var(walk->fixed) == var &&
          covers(domain, walk->pattern->shape[walk->fixed_axis()]))
        inner = walk;
    });
    if (inner == nullptr) return std::nullopt;
    const int axis = inner->fixed_axis();
    return split_variable(var, range(integer(0), layouts_.plain_pattern(inner->pattern)->shape[axis]),
                          sparse_of(inner->pattern)->block[axis]);
  }

  void locate(Buffer& tensor, std::vector<Expr>& indices) {
    if (!has_blocks(tensor)) return;
    const Split row = split(indices[0], sparse_of(tensor)->block[0]);
    const Split column = split(indices[1], sparse_of(tensor)->block[1]);
    indices.erase(indices.begin(), indices.begin() + 2);
    indices.insert(indices.begin(), {row.block, column.block, row.within, column.within});
    tensor = layouts_.plain(tensor);
  }

  Layouts& layouts_;
  std::map<Var, Split> splits_;  // of the loops around; another loop may have the same variable
};

}  // namespace

bool has_blocks(const Buffer& tensor) {
  return pattern_of(tensor) && sparse_of(tensor)->format == SparseFormat::Bsr;
}

void Layouts::add_list(const Buffer& pattern, Type coordinate_type) {
  List& list = lists_[pattern];
  list.entries = make_size(new_name_(pattern->name + "_entries"));
  for (size_t axis = 0; axis < pattern->shape.size(); ++axis) {
    list.coordinates.push_back(make_buffer({.name = new_name_(fmt::format("{}_axis{}", pattern->name, axis)),
                                            .type = coordinate_type,
                                            .shape = {ref(list.entries)},
                                            .span = pattern->span}));
  }
}

Buffer Layouts::plain_pattern(const Buffer& pattern) {
  if (!has_blocks(pattern)) return plain(pattern);
  Buffer& blocks = patterns_[pattern];
  if (blocks) return blocks;
  BufferNode node = *pattern;
  node.name = new_name_(node.name + "_pattern");
  for (const int axis : {0, 1}) node.shape[axis] = node.shape[axis] / sparse_of(pattern)->block[axis];
  node.storage = Sparse{SparseFormat::Csr, /*has_values=*/false};
  return blocks = make_buffer(std::move(node));
}

Buffer Layouts::plain(const Buffer& tensor) {
  const Buffer pattern = pattern_of(tensor);
  if (!pattern || (!has_blocks(tensor) && !has_coordinate_list(tensor) && !sorted_.contains(pattern)))
    return tensor;
  if (const auto known = tensors_.find(tensor); known != tensors_.end()) return known->second;
  BufferNode node = *tensor;
  if (has_coordinate_list(tensor)) {
    node.shape.erase(node.shape.begin() + 1, node.shape.begin() + std::ssize(pattern->shape));
    node.shape[0] = ref(list(pattern).entries);
    node.storage = Dense{};
  } else if (has_blocks(tensor)) {
    const Buffer blocks = plain_pattern(pattern);
    const auto [rows, columns] = sparse_of(tensor)->block;
    node.shape.erase(node.shape.begin(), node.shape.begin() + 2);
    node.shape.insert(node.shape.begin(),
                      {blocks->shape[0], blocks->shape[1], integer(rows), integer(columns)});
    node.storage = Like{blocks};
  } else if (auto* sparse = std::get_if<Sparse>(&node.storage)) {
    sparse->is_sorted = true;
  } else {
    node.storage = Like{plain(pattern)};
  }
  return tensors_[tensor] = make_buffer(std::move(node));
}

Stmt Layouts::plain(const Stmt& root) {
  const Stmt walked = BlockWalks(*this).lower(root);
  std::map<Buffer, Buffer> replaced;
  for (const Buffer& tensor : tensors_in(walked)) replaced[tensor] = plain(tensor);
  for (const Buffer& tensor : allocated_in(walked)) replaced[tensor] = plain(tensor);
  return replace_buffers(walked, replaced);
}

}  // namespace sparloom::passes::coiteration
