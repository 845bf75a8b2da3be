#include "codegen/cuda/tile_helpers.h"

#include <fmt/format.h>

#include "ir/tiles.h"

namespace sparloom::codegen::cuda {

const std::string_view kAsyncCopyHelpers = R"(#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "asynchronous copies need sm_80 or later: build with -arch=native"
#endif

// Starts to copy kBytes to shared memory, or to store as many zeros.
template <int kBytes>
$F void sl_start_copy(void* to, const void* from, bool is_there = true) {
  const unsigned target = __cvta_generic_to_shared(to), bytes = is_there ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(target), "l"(from), "r"(bytes), "n"(kBytes));
  }
}
$F void sl_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
$F void sl_await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory"); })";

const std::string_view kTileHelpers = R"(#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "these tensor cores need sm_80 or later: build with -arch=native"
#endif

// A tile in shared memory, with swizzled lines of kLine bytes. They run along the depth, unless it is
// transposed: then they run across it, and on through panels that are kPanel bytes apart.
template <int kLine, int kPanel = 0>
struct sl_tile {
  static constexpr int kIsTransposed = kPanel != 0;
  unsigned start;

  $F explicit sl_tile(const void* first) : start(__cvta_generic_to_shared(first)) {}
  // This thread's share of the 16 rows from `row` on.
  $F void load(int row, unsigned (&share)[4]) const {
    const int lane = threadIdx.x % 32;
    unsigned at = start + (kIsTransposed ? (lane / 16 * 8 + lane % 8) * kLine + lane / 8 % 2 * 16
                                         : lane % 16 * kLine + lane / 16 * 16);
    at ^= at >> 3 & (kLine - 16);
    if constexpr (kIsTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(share[0]), "=r"(share[1]), "=r"(share[2]), "=r"(share[3])
                   : "r"((at ^ row * 2 % kLine) + row * 2 / kLine * kPanel) : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(share[0]), "=r"(share[1]), "=r"(share[2]), "=r"(share[3])
                   : "r"(at + row * kLine) : "memory");
    }
  }
  $F unsigned long long descriptor() const {
    constexpr unsigned long long kMode = kLine == 128 ? 1 : kLine == 64 ? 2 : 3, kEightLines = 8 * kLine;
    return kMode << 62 | kEightLines / 16 << 32 | (start / 16 + (kIsTransposed ? kPanel / 16 : 1) * 65536);
  }
};

// A tile that the threads hold in registers.
struct sl_local_tile {
  const unsigned* words;

  $F explicit sl_local_tile(const void* first) : words((const unsigned*)first) {}
  $F void load(int row, unsigned (&share)[4]) const { SL_UNROLL(n, 4) share[n] = words[row / 4 + n]; }
};)";

const std::string_view kWarpgroupHelpers =
    R"(// Only a build for sm_90a has wgmma. In any other, each warp multiplies its own rows, and nothing has to wait.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SL_ON_SM90A(...) asm volatile(__VA_ARGS__)
#else
#define SL_ON_SM90A(...)
#endif
#define SL_EIGHT(kind, a, n) kind(a[n]), kind(a[n + 1]), kind(a[n + 2]), kind(a[n + 3]), \
                             kind(a[n + 4]), kind(a[n + 5]), kind(a[n + 6]), kind(a[n + 7])

$F void sl_begin_products() { SL_ON_SM90A("wgmma.fence.sync.aligned;" ::: "memory"); }
$F void sl_commit_products() { SL_ON_SM90A("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
$F void sl_await_products() { SL_ON_SM90A("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory"); }
$F void sl_publish_tiles() { SL_ON_SM90A("fence.proxy.async.shared::cta;" ::: "memory"); }

// Tells the compiler that the lanes agree on a value, so that it can work out descriptors once for them all.
$F int sl_same_in_warp(int value) { return __shfl_sync(0xffffffff, value, 0); }

// Keeps the compiler from moving work on these registers past this point.
template <int kCount>
$F void sl_pin(float (&cells)[kCount]) { SL_UNROLL(n, kCount) asm volatile("" : "+f"(cells[n])::"memory"); }
template <class Cell, int kCount>
$F void sl_pin(Cell (&cells)[kCount]) {
  SL_UNROLL(n, sizeof(cells) / 4) asm volatile("" : "+r"(((unsigned*)cells)[n])::"memory");
})";

namespace {

using ir::Type;

std::string_view word_of(Type operand) {
  if (operand == Type::F32) return "tf32";
  return operand == Type::I8 ? "s8" : ir::name_of(operand);
}

// How an operand type's sums are spelt.
struct Sums {
  std::string_view in_cuda, in_ptx, constraint;
};
Sums sums_of(Type operand) {
  return operand == Type::I8 ? Sums{"int", "s32", "\"+r\""} : Sums{"float", "f32", "\"+f\""};
}

std::string warp_product(const ProductHelper& helper) {
  const Sums sums = sums_of(helper.type);
  return fmt::format(
      R"(// Adds left[r, k] * right[c, k] to this warp's sums[r, c], for {depth} steps k. The rows start at `first`.
template <int kRows, int kColumns, class Left, class Right>
$F void {name}({cell}* sums, Left left, Right right, int first = 0) {{
  unsigned a[kRows / 16][4], b[4];
  SL_UNROLL(r, kRows / 16) left.load(first + r * 16, a[r]);
  SL_UNROLL(c, kColumns / 8) {{
    if (c % 2 == 0) right.load(c * 8, b);
    SL_UNROLL(r, kRows / 16) {{
      {cell}* const four = sums + r * kColumns / 2 + c * 4;
      asm("mma.sync.aligned.m16n8k{depth}.row.col.{sum}.{type}.{type}.{sum} "
          "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
          : {both}(four[0]), {both}(four[1]), {both}(four[2]), {both}(four[3])
          : "r"(a[r][0]), "r"(a[r][1]), "r"(a[r][2]), "r"(a[r][3]), "r"(b[c % 2]), "r"(b[c % 2 + 2]));
    }}
  }}
}})",
      fmt::arg("name", helper.name()), fmt::arg("depth", ir::depth_of(helper.type)),
      fmt::arg("cell", sums.in_cuda), fmt::arg("sum", sums.in_ptx), fmt::arg("type", word_of(helper.type)),
      fmt::arg("both", sums.constraint));
}

std::string warpgroup_product(const ProductHelper& helper) {
  constexpr std::string_view kNextLine = "\n      ";
  const Sums sums = sums_of(helper.type);
  const int cells = helper.columns / 2;
  std::string places;
  std::string outputs;
  for (int cell = 0; cell < cells; ++cell) {
    places += fmt::format("{}%{}",
                          cell == 0        ? ""
                          : cell % 16 == 0 ? fmt::format(",\"{}\"", kNextLine)
                                           : ",",
                          cell);
    if (cell % 8 != 0) continue;
    outputs += fmt::format("{}SL_EIGHT({}, sums, {})",
                           cell == 0        ? ""
                           : cell % 24 == 0 ? fmt::format(",{}  ", kNextLine)
                                            : ", ",
                           sums.constraint, cell);
  }
  int next = cells;
  const auto take = [&] { return fmt::format("%{}", next++); };
  std::string operands = take();
  std::string inputs = "\"l\"(left.descriptor())";
  if (helper.has_local_left) {
    for (int word = 1; word < 4; ++word) operands += ", " + take();
    operands = "{" + operands + "}";
    inputs = R"("r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]))";
  }
  operands += ", " + take() + (helper.type == Type::I8 ? ", 1" : ", 1, 1, 1");
  inputs += fmt::format(",{}  \"l\"(right.descriptor())", kNextLine);
  for (const std::string_view side : {"Left", "Right"}) {
    if (!ir::is_half(helper.type) || (side == "Left" && helper.has_local_left)) continue;
    operands += ", " + take();
    inputs += fmt::format(", \"n\"({}::kIsTransposed)", side);
  }
  return fmt::format(
      R"(// Starts to add left[r, k] * right[c, k] to the 64 x {columns} sums[r, c] of four warps, for {depth} steps k.
template <class Left, class Right>
$F void {name}({cell}* sums, Left left, Right right) {{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{sum}.{type}.{type} {{"
      "{places}}}, {operands};"
      : {outputs}
      : {inputs});
#else
  {by_warps}<16, {columns}>(sums, left, right{first});
#endif
}})",
      fmt::arg("name", helper.name()), fmt::arg("columns", helper.columns),
      fmt::arg("depth", ir::depth_of(helper.type)), fmt::arg("cell", sums.in_cuda),
      fmt::arg("sum", sums.in_ptx), fmt::arg("type", word_of(helper.type)), fmt::arg("places", places),
      fmt::arg("operands", operands), fmt::arg("outputs", outputs), fmt::arg("inputs", inputs),
      fmt::arg("by_warps", ProductHelper{.type = helper.type}.name()),
      fmt::arg("first", helper.has_local_left ? "" : ", threadIdx.x / 32 % 4 * 16"));
}

}  // namespace

std::string ProductHelper::name() const {
  if (!is_for_warpgroup) return fmt::format("sl_mma_{}", word_of(type));
  return fmt::format("sl_wgmma_{}_{}{}", word_of(type), columns, has_local_left ? "_from_registers" : "");
}

std::string ProductHelper::text() const {
  return is_for_warpgroup ? warpgroup_product(*this) : warp_product(*this);
}

}  // namespace sparloom::codegen::cuda
