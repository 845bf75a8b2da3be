// A pruned matrix as a list for each tile: its values that are not 0, and their places in the tile. Each list
// is padded to whole chunks by repeating its last entry.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/places.h"
#include "passes/analysis/simplify.h"
#include "passes/schedule/rewrites.h"
#include "passes/sparse/device_tables.h"
#include "passes/tiles/staging.h"

namespace sparloom::passes::tiles {
namespace {

using namespace ir;

constexpr int kChunk = 8;             // entries, whose values make one access of 16 bytes
constexpr double kRoomToSpare = 1.1;  // in a thread's registers, for a tile with more entries than most
constexpr int64_t kMostHeldChunks = 6;

class Packer {
 public:
  Packer(const StagingRequest& request, Draft& draft)
      : request_(request), draft_(draft), rows_(request.own.extent), depth_(request.depth.extent) {
    const auto* read = request.operand.value.as<Load>();
    dense_ = read->buffer;
    if (rows_ * depth_ > range_of(Type::U16).high + 1) refuse("a packed tile has 65,536 elements at most");
    staging_.tile = make_shared_tile(request, /*transposed=*/false);
    slabs_ = ceil_div(dense_->shape[1], depth_);
    tiles_ = simplify(ceil_div(dense_->shape[0], rows_) * slabs_);
    const Expr tile =
        tile_along(read->indices[0], request.own) * slabs_ + tile_along(read->indices[1], request.depth);
    add_lists();
    write_steps(tile);
  }

  Staging finish() && { return std::move(staging_); }

 private:
  Expr tile_along(const Expr& index, const TileAxis& axis) const {
    const auto form = affine_in(index, axis.var);
    if (!form || form->factor != 1 || request_.ranges->divisor(form->base) % axis.extent != 0 ||
        uses_any(form->base, {request_.own.var, request_.depth.var}))
      refuse("the rows of a packed matrix must be the tile's own");
    return form->base / axis.extent;
  }

  // `body` gets the value and the place of each of the tile's entries, in order.
  Stmt for_each_entry(const Expr& tile, const std::function<Stmt(const Expr&, const Expr&)>& body) const {
    const Var row = make_var("row");
    const Var step = make_var("step");
    const Expr first_row = tile / slabs_ * rows_;
    const Expr first_step = tile % slabs_ * depth_;
    const Expr value = load(dense_, {first_row + ref(row), first_step + ref(step)});
    const std::vector<Expr> cell = staging_.tile.cell(integer(0), ref(row), ref(step));
    const Stmt entry = branch(negation(equal(cast(Type::F32, value), number(0, Type::F32))),
                              body(value, offset_in(staging_.tile.buffer, cell)));
    return loop(row, range(integer(0), minimum(integer(rows_), dense_->shape[0] - first_row)),
                LoopKind::Serial,
                loop(step, range(integer(0), minimum(integer(depth_), dense_->shape[1] - first_step)),
                     LoopKind::Serial, entry));
  }

  void add_lists() {
    const std::string name = request_.operand.name + "_packed";
    const Expr chunks = simplify(draft_.dense_copies.at(dense_) / kChunk + tiles_);
    TableBuilder builder(draft_.setup, draft_.setup, name,
                         fmt::format("lists the entries of each tile of {}", dense_->name), draft_.nest.span);
    const Buffer lengths = builder.add_table("lengths", {tiles_}, integer(rows_ * depth_ / kChunk));
    starts_ = builder.add_table("starts", {tiles_ + 1}, chunks);
    values_ = add_workspace(draft_.setup,
                            {.name = name + "_values", .type = dense_->type, .shape = {chunks * kChunk}});
    places_ = add_workspace(draft_.setup, {.name = name + "_places",
                                           .type = Type::U16,
                                           .shape = {chunks * kChunk},
                                           .values = {0, rows_ * depth_ - 1}});
    const auto with_counter = [](const Expr& first,
                                 const std::function<Stmt(const Buffer&, const Stmt&)>& body) {
      const Buffer next = make_buffer("next", Type::I64, Space::Local);
      return sequence({allocate(next), store(next, {}, first), body(next, store(next, {}, load(next) + 1))});
    };
    builder.for_each("count", tiles_, [&](const Expr& tile) {
      return with_counter(integer(0), [&](const Buffer& next, const Stmt& advance) {
        return sequence({for_each_entry(tile, [&](const Expr&, const Expr&) { return advance; }),
                         own_store(lengths, {tile}, ceil_div(load(next), kChunk))});
      });
    });
    builder.add_prefix_sums(lengths, starts_);
    builder.for_each("fill", tiles_, [&](const Expr& tile) {
      return with_counter(wide_load(starts_, {tile}) * kChunk, [&](const Buffer& next, const Stmt& advance) {
        const auto put = [&](const Expr& value, const Expr& place) {
          return sequence(
              {own_store(values_, {load(next)}, value), own_store(places_, {load(next)}, place), advance});
        };
        const Stmt repeat = put(load(values_, {load(next) - 1}), load(places_, {load(next) - 1}));
        return sequence(
            {for_each_entry(tile, put), make_stmt(While{less(integer(0), load(next) % kChunk), repeat})});
      });
    });
  }

  void write_steps(const Expr& tile) {
    const Team& team = *request_.team;
    const int64_t threads = team.tiling().copiers();
    const double mean = estimated_count(draft_.dense_copies.at(dense_)) / estimated_count(tiles_) / kChunk;
    const int64_t held = std::clamp<int64_t>(
        std::llround(std::ceil(mean * kRoomToSpare / static_cast<double>(threads))), 1, kMostHeldChunks);
    const auto bound = [&](const std::string& name) {
      return make_buffer(
          {.name = name, .type = starts_->type, .space = Space::Local, .values = starts_->values});
    };
    const Buffer begin = bound("first_chunk");
    const Buffer end = bound("end_of_chunks");
    const Buffer values = make_buffer("values", dense_->type, Space::Local, {integer(held), integer(kChunk)});
    const Buffer places = make_buffer({.name = "places",
                                       .type = Type::U16,
                                       .space = Space::Local,
                                       .shape = values->shape,
                                       .values = places_->values});
    const Buffer zeros = make_buffer("zeros", dense_->type, Space::Local, {integer(kChunk)});
    const Buffer& shared = staging_.tile.buffer;
    const int64_t line_length = as_integer(shared->shape[3]).value();
    const auto chunk_of = [&](const Expr& round) {
      return wide_load(begin, {}) + round * threads + team.copier();
    };
    const auto fetch = [&](const Expr& to, const Expr& chunk) {
      return sequence({make_stmt(Copy{values, {to, integer(0)}, values_, {chunk * kChunk}, kChunk}),
                       make_stmt(Copy{places, {to, integer(0)}, places_, {chunk * kChunk}, kChunk})});
    };
    const auto scatter = [&](const Expr& from) {
      return unrolled("item", kChunk, [&](const Expr& item) {
        const Expr place = wide_load(places, {from, item});
        const Expr line = place / line_length;
        return own_store(shared, {request_.stage, line / rows_, line % rows_, place % line_length},
                         load(values, {from, item}));
      });
    };
    const auto each_held = [&](const std::function<Stmt(const Expr&)>& body) {
      return unrolled("n", held, [&](const Expr& round) {
        return branch(less(chunk_of(round), wide_load(end, {})), body(round));
      });
    };
    staging_.start = sequence({allocate(begin, true), allocate(end, true), allocate(values, true),
                               allocate(places, true), allocate(zeros, true)});
    staging_.look_ahead =
        sequence({store(begin, {}, load(starts_, {tile})), store(end, {}, load(starts_, {tile + 1})),
                  each_held([&](const Expr& round) { return fetch(round, chunk_of(round)); })});
    const int64_t across = line_length / kChunk;
    const int64_t down = threads / across;
    const Stmt clear = unrolled("panel", depth_ / line_length, [&](const Expr& panel) {
      return unrolled("n", (rows_ + down - 1) / down, [&](const Expr& round) {
        const Expr row = round * down + team.copier() / across;
        const std::vector<Expr> cell = {request_.stage, panel, row, team.copier() % across * kChunk};
        return branch(less(row, integer(rows_)), make_stmt(Copy{shared, cell, zeros, {integer(0)}, kChunk}));
      });
    });
    const Var chunk = make_var("chunk");
    const Stmt others =
        loop(chunk, range(chunk_of(integer(held)), wide_load(end, {}), threads), LoopKind::Rolled,
             sequence({fetch(integer(0), ref(chunk)), scatter(integer(0))}));
    staging_.stores = sequence({clear, each_held(scatter), others});
  }

  const StagingRequest& request_;
  Draft& draft_;
  int64_t rows_, depth_;
  Buffer dense_, starts_, values_, places_;
  Expr slabs_, tiles_;
  Staging staging_;
};

}  // namespace

Buffer packable_left(const Work& work, const Draft& draft) {
  const Operand& left = work.lefts[0];
  const auto* read = left.value.as<Load>();
  // Packed tiles know no guards. They can do without one that also clears the other operand, and without one
  // that the rest of a point's work stands under.
  const auto is_needed = [&](const Guard& guard) {
    const auto is_same = [&](const Guard& other) { return other.condition.same_as(guard.condition); };
    return std::ranges::none_of(work.body.guards, is_same) &&
           std::ranges::none_of(work.rights[0].guards, is_same);
  };
  const bool can_pack = work.products.size() == 1 && read != nullptr && is_half(read->buffer->type) &&
                        draft.dense_copies.contains(read->buffer) &&
                        std::ranges::none_of(left.guards, is_needed);
  return can_pack ? read->buffer : Buffer();
}

Staging stage_packed(const StagingRequest& request, Draft& draft) { return Packer(request, draft).finish(); }

}  // namespace sparloom::passes::tiles
