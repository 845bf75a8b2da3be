#include "codegen/cuda/helpers.h"

#include <array>

#include "ir/diagnostics.h"

namespace sparloom::codegen::cuda {
namespace {

using ir::Type;

// In a definition, $T is the overload's type, $U its unsigned twin, and $F declares an inline device
// function. $K gives each kernel a copy of its own, in a file with a host side.
struct Definition {
  std::string_view name;
  std::string_view text;
  std::string_view text_for_double = {};
};

// A lambda for the body would cost registers: it is optimised before it is known which copy it is.
constexpr std::string_view kBatches =
    R"(// Runs the body on each batch of `count` steps from `first`, then on the rest. SL_EACH takes a batch's steps.
#define SL_BATCHES(first, begin, end, count, step, ...) \
  for (int first = begin; first < (end) - (count - 1) * step; first += count * step) \
    { constexpr int sl_steps = count; const auto sl_has = [](int) { return true; }; __VA_ARGS__ } \
  if (const int first = (begin) + (max((end) - (count - 1) * step, begin) - (begin) + (count * step - 1)) \
                                  / (count * step) * (count * step); first < (end)) \
    { constexpr int sl_steps = count - 1; \
      const auto sl_has = [=](int sl_n) { return first + sl_n * step < (end); }; __VA_ARGS__ }
#define SL_EACH(n) SL_UNROLL(n, sl_steps) if (sl_has(n)))";

constexpr std::string_view kFaults = R"(// Where the first failed check is reported.
struct sl_faults {
  unsigned* claimed;
  volatile long long* report;
  long long launch;
};

$K__device__ __noinline__ void sl_report(
    long long value, long long begin, long long end, long long position, int site, sl_faults faults) {
  if (*(volatile unsigned*)faults.claimed != 0 || atomicExch(faults.claimed, 1) != 0) return;
  faults.report[1] = site;
  faults.report[2] = value;
  faults.report[3] = begin;
  faults.report[4] = end;
  faults.report[5] = position;
  __threadfence_system();
  faults.report[0] = faults.launch;
})";

constexpr std::string_view kOwnFaults =
    R"(// Gives each kernel its own sl_report. If they shared one, each would compile to other code than it does alone.
template <int kKernel>
struct sl_faults_of : sl_faults {
  explicit sl_faults_of(const sl_faults& faults) : sl_faults(faults) {}
};)";

constexpr std::string_view kCheck =
    R"($K$F $T sl_check(
    $T value, $T begin, $T end, long long position, int site, const sl_faults& faults) {
  const $U extent = ($U)max(begin, end) - begin;
  if (__builtin_expect(($U)value - begin < extent, 1)) return value;
  sl_report(value, begin, end, position, site, faults);
  return begin;
})";

constexpr std::string_view kStopAfterFault =
    R"(// A failed check gives a stand-in value, with which a `while` loop might never end.
$F void sl_stop_after_fault(unsigned turn, const sl_faults& faults) {
  if (turn % 4096 == 0 && *(volatile unsigned*)faults.claimed != 0) asm volatile("exit;");
})";

constexpr std::string_view kFloorDiv = R"($F $T sl_floor_div($T a, $T b) {
  return b == -1 ? 0 - ($U)a : a / b - (a % b != 0 && (a < 0) != (b < 0));
})";

constexpr std::string_view kFloorMod = R"($F $T sl_floor_mod($T a, $T b) {
  if (0 <= a && a < b) return a;  // as most indices that wrap are
  const $T rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
})";

constexpr std::string_view kPower = R"($F $T sl_power($T base, $T exponent) {
  $U result = 1;
  for ($U square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return result;
})";

constexpr std::string_view kFloatMod = R"($F $T sl_float_mod($T a, $T b) {
  const $T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
})";

constexpr std::string_view kMin = R"($F float sl_min(float a, float b) {  // NaN wins
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
})";

constexpr std::string_view kMax = R"($F float sl_max(float a, float b) {  // NaN wins
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
})";

constexpr std::string_view kFromF16 = R"($F float sl_from_f16(sl_f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
})";

constexpr std::string_view kToF16 = R"($F sl_f16 sl_to_f16(float x) {
  sl_f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
})";

constexpr std::string_view kDoubleToF16 = R"($F sl_f16 sl_to_f16(double x) {
  sl_f16 narrow;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow) : "d"(x));
  return narrow;
})";

constexpr std::string_view kToBF16 = R"($F sl_bf16 sl_to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  sl_bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
})";

constexpr std::string_view kDoubleToBF16 = R"($F sl_bf16 sl_to_bf16(double x) {
  const float cut = __double2float_rz(x);  // made odd if inexact, so that rounding twice does no harm
  return sl_to_bf16(__uint_as_float(__float_as_uint(cut) | (cut != x)));
})";

constexpr std::string_view kAtomicUpdate =
    R"(// Sets *cell to combine(*cell, value), through the aligned word that holds it. Gives the old value.
template <class Word, class Cell, class Value, class Combine>
$F Cell sl_atomic_update(Cell* cell, Value value, Combine combine) {
  const int offset = sizeof(Cell) < sizeof(Word) ? (unsigned long long)cell % sizeof(Word) : 0;
  Word* const word = (Word*)((char*)cell - offset);
  const Word mask = (Word)-1 >> 8 * (sizeof(Word) - sizeof(Cell)) << 8 * offset;
  Word seen = __isShared(word) ? atomicCAS(word, (Word)0, (Word)0) : *(volatile Word*)word;
  for (;;) {
    Word bits = seen >> 8 * offset;
    Cell old;
    memcpy(&old, &bits, sizeof(Cell));
    const Cell element = combine(old, value);
    memcpy(&bits, &element, sizeof(Cell));
    const Word wanted = (seen & ~mask) | (bits << 8 * offset & mask);
    const Word found = wanted == seen ? seen : atomicCAS(word, seen, wanted);
    if (found == seen) return old;
    seen = found;
  }
})";

constexpr std::string_view kAtomicAddFour = R"($F void sl_atomic_add4(float* cells, const float* terms) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(cells)),
               "f"(terms[0]), "f"(terms[1]), "f"(terms[2]), "f"(terms[3]));
#else
  for (int at = 0; at < 4; ++at) atomicAdd(cells + at, terms[at]);
#endif
})";

constexpr std::string_view kArrive =
    R"(// Whether this is the last of `expected` arrivals. That one sets the counter back to zero.
$F bool sl_arrive(int* counter, unsigned expected) {
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
  if (atomicInc((unsigned*)counter, expected - 1) != expected - 1) return false;
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
  return true;
})";

constexpr std::string_view kPrefetch = R"($F void sl_prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
})";

constexpr std::string_view kAwaitStream =
    R"(// Waits for the stream's earlier work, and lets the next kernel start up meanwhile. It is always true:
// branching on it keeps the compiler from moving read-only loads ahead of the wait.
$F bool sl_await_stream() {
  unsigned blocks = 1;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u32 %0, %%nctaid.x;"
               : "=r"(blocks)::"memory");
#endif
  return blocks != 0;
})";

constexpr std::string_view kQuickExp = R"($F float sl_quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
})";

constexpr std::string_view kHalving =
    R"(#define SL_HALVING(n, first, last) _Pragma("unroll") for (int n = first; n >= last; n /= 2))";

Definition definition_of(Helper helper, Type type) {
  switch (helper) {
    case Helper::Unroll:
      return {"SL_UNROLL",
              R"(#define SL_UNROLL(n, count) _Pragma("unroll") for (int n = 0; n < count; ++n))"};
    case Helper::Halving:
      return {"SL_HALVING", kHalving};
    case Helper::Batches:
      return {"SL_BATCHES", kBatches};
    case Helper::HalfType:
      if (type == Type::F16) return {"sl_f16", "using sl_f16 = unsigned short;"};
      return {"sl_bf16", "using sl_bf16 = unsigned short;"};
    case Helper::Faults:
      return {"sl_faults", kFaults};
    case Helper::OwnFaults:
      return {"sl_faults_of", kOwnFaults};
    case Helper::Infinity:
      return {"sl_infinity", "$F float sl_infinity() { return __int_as_float(0x7f800000); }"};
    case Helper::Add:
      return {"sl_add", "$F $T sl_add($T a, $T b) { return ($U)a + b; }"};
    case Helper::Subtract:
      return {"sl_sub", "$F $T sl_sub($T a, $T b) { return ($U)a - b; }"};
    case Helper::Multiply:
      return {"sl_mul", "$F $T sl_mul($T a, $T b) { return ($U)a * b; }"};
    case Helper::ShiftLeft:
      return {"sl_shift_left", "$F $T sl_shift_left($T a, $T b) { return ($U)a << b; }"};
    case Helper::Abs:
      return {"sl_abs", "$F $T sl_abs($T a) { return a < 0 ? 0 - ($U)a : a; }"};
    case Helper::FloorDiv:
      return {"sl_floor_div", kFloorDiv};
    case Helper::FloorMod:
      return {"sl_floor_mod", kFloorMod};
    case Helper::Power:
      return {"sl_power", kPower};
    case Helper::FloatMod:
      return {"sl_float_mod", kFloatMod};
    case Helper::Min:
      return {"sl_min", kMin, "$F double sl_min(double a, double b) { return a < b || a != a ? a : b; }"};
    case Helper::Max:
      return {"sl_max", kMax, "$F double sl_max(double a, double b) { return a > b || a != a ? a : b; }"};
    case Helper::ToInt:
      return {"sl_to_i32", "$F int sl_to_i32($T x) { return x != x ? 0 : __$T2int_rz(x); }"};
    case Helper::ToUnsigned:
      return {"sl_to_u32", "$F unsigned sl_to_u32($T x) { return x != x ? 0 : __$T2uint_rz(x); }"};
    case Helper::ToLong:
      return {"sl_to_i64", "$F long long sl_to_i64($T x) { return x != x ? 0 : __$T2ll_rz(x); }"};
    case Helper::FromF16:
      return {"sl_from_f16", kFromF16};
    case Helper::FromBF16:
      return {"sl_from_bf16",
              "$F float sl_from_bf16(sl_bf16 x) { return __uint_as_float((unsigned)x << 16); }"};
    case Helper::ToF16:
      return {"sl_to_f16", kToF16, kDoubleToF16};
    case Helper::ToBF16:
      return {"sl_to_bf16", kToBF16, kDoubleToBF16};
    case Helper::Check:
      return {"sl_check", kCheck};
    case Helper::StopAfterFault:
      return {"sl_stop_after_fault", kStopAfterFault};
    case Helper::AtomicAddFour:
      return {"sl_atomic_add4", kAtomicAddFour};
    case Helper::AtomicUpdate:
      return {"sl_atomic_update", kAtomicUpdate};
    case Helper::Arrive:
      return {"sl_arrive", kArrive};
    case Helper::Prefetch:
      return {"sl_prefetch", kPrefetch};
    case Helper::AwaitStream:
      return {"sl_await_stream", kAwaitStream};
    case Helper::QuickExp:
      return {"sl_quick_exp", kQuickExp};
    case Helper::AsyncCopy:
      return {"sl_start_copy", kAsyncCopyHelpers};
    case Helper::Tile:
      return {"sl_tile", kTileHelpers};
    case Helper::Warpgroup:
      return {"sl_pin", kWarpgroupHelpers};
  }
  throw ir::InternalError("there is no such helper");
}

constexpr auto kTypeNames = ir::make_table<ir::Word<Type>>({
    {Type::Bool, "bool"},
    {Type::I8, "signed char"},
    {Type::U8, "unsigned char"},
    {Type::I16, "short"},
    {Type::U16, "unsigned short"},
    {Type::I32, "int"},
    {Type::U32, "unsigned"},
    {Type::I64, "long long"},
    {Type::F16, "sl_f16"},
    {Type::BF16, "sl_bf16"},
    {Type::F32, "float"},
    {Type::F64, "double"},
});

std::string_view type_name(Type type) { return kTypeNames[type].word; }

// The host works out grids with these.
bool is_integer_arithmetic(Helper helper) {
  return helper == Helper::Add || helper == Helper::Subtract || helper == Helper::Multiply ||
         helper == Helper::ShiftLeft || helper == Helper::Abs || helper == Helper::FloorDiv ||
         helper == Helper::FloorMod || helper == Helper::Power;
}

std::string instantiate(const Definition& definition, Type type, Helpers::Side side) {
  const bool has_own = type == Type::F64 && !definition.text_for_double.empty();
  const std::string_view text = has_own ? definition.text_for_double : definition.text;
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '$') {
      result += text[i];
    } else if (text[++i] == 'F') {
      result += "__device__ __forceinline__";
    } else if (text[i] == 'K') {
      if (side == Helpers::Side::HostAndDevice) result += "template <class sl_faults>\n";
    } else if (text[i] == 'U') {
      result += type == Type::I64 ? "unsigned long long" : "unsigned";
    } else {
      result += type_name(type);
    }
  }
  return result;
}

}  // namespace

std::string Helpers::use(Helper helper, Type type) {
  if (helper == Helper::Batches || helper == Helper::Tile || helper == Helper::Warpgroup)
    used_.emplace(Helper::Unroll, type);
  if (helper == Helper::FromF16 || helper == Helper::ToF16) used_.emplace(Helper::HalfType, Type::F16);
  if (helper == Helper::FromBF16 || helper == Helper::ToBF16) used_.emplace(Helper::HalfType, Type::BF16);
  if (helper == Helper::ToBF16) used_.emplace(helper, Type::F32);
  used_.emplace(helper, type);
  return std::string(definition_of(helper, type).name);
}

std::string Helpers::use(const ProductHelper& product) {
  products_.insert({product, {.type = product.type}});
  return product.name();
}

std::string Helpers::type(Type type) {
  if (ir::is_half(type)) used_.emplace(Helper::HalfType, type);
  return std::string(type_name(type));
}

std::string Helpers::faults_type() {
  std::string shared = use(Helper::Faults);
  return side_ == Side::Device ? shared
                               : use(Helper::OwnFaults) + "<" + std::to_string(faults_types_++) + ">";
}

std::string Helpers::definitions() const {
  std::string text;
  bool follows_short = false;
  for (const auto& [helper, type] : used_) {
    const bool runs_on_host = side_ == Side::HostAndDevice && is_integer_arithmetic(helper);
    const std::string definition = instantiate(definition_of(helper, type), type, side_);
    // Those of one line stand together.
    const bool is_short = definition.find('\n') == std::string::npos;
    if (is_short && follows_short) text.pop_back();
    text += (runs_on_host ? "__host__ " : "") + definition + "\n\n";
    follows_short = is_short;
  }
  for (const ProductHelper& product : products_)
    text += instantiate({"", product.text()}, product.type, side_) + "\n\n";
  return text;
}

}  // namespace sparloom::codegen::cuda
