#include "frontend/lang/advice.h"

#include <fmt/format.h>

namespace sparloom::lang {
namespace {

using enum Missing;

struct Advice {
  Missing kind;
  std::string_view words;  // between spaces
  std::string_view instead;
};

constexpr std::string_view kComplexWords =
    " c32 c64 c128 complex complex64 complex128 cfloat cdouble real imag conj ";

constexpr Advice kAdvice[] = {
    {Symbol, " && ", "write 'and'"},
    {Symbol, " || ", "write 'or'"},
    {Symbol, " ! ", "write '(not x)'"},
    {Symbol, " ~ ", "write 'x ^ -1', or for a bool '(not x)'"},
    {Symbol, " ? ", "write select(c, a, b)"},
    {Symbol, " @ ", "write a product with indices, as in C[i, k] = A[i, j] * B[j, k]"},
    {Symbol, " // ", "'/' rounds integers down, and '#' starts a comment"},
    {Symbol,
     " /= ", "write 'x = x / y', and if targets may repeat, put that in a loop, such as 'for e in 0..E { }'"},

    {Type, " u64 uint64 size_t ", "write i64"},
    {Type, " int int32 ", "write i32"},
    {Type, " long int64 ", "write i64"},
    {Type, " float float32 ", "write f32"},
    {Type, " double float64 ", "write f64"},
    {Type, " half float16 ", "write f16"},
    {Type, " bfloat16 ", "write bf16"},
    {Type, " f8 fp8 i4 u4 ", "keep the bits in a u8, and unpack them with '>>' and '&'"},

    {Function, " tan ", "write sin(x) / cos(x)"},
    {Function, " asin arcsin ", "write atan2(x, sqrt(1 - x * x))"},
    {Function, " acos arccos ", "write atan2(sqrt(1 - x * x), x)"},
    {Function, " atan arctan ", "write atan2(x, 1)"},
    {Function, " sinh ", "write (expm1(x) - expm1(-x)) / 2"},
    {Function, " cosh ", "write (exp(x) + exp(-x)) / 2"},
    {Function, " exp2 ", "write 2.0 ** x"},
    {Function, " log2 ", "write log(x) / log(2)"},
    {Function, " log10 ", "write log(x) / log(10)"},
    {Function, " ln ", "write log(x)"},
    {Function, " cbrt ", "for a positive x, write x ** (1.0 / 3)"},
    {Function, " hypot ", "write sqrt(x * x + y * y)"},
    {Function, " erfc ", "write 1 - erf(x)"},
    {Function, " trunc int ", "write i64(x)"},
    {Function, " float ", "write f32(x) or f64(x)"},
    {Function, " sign sgn ", "write (x > 0) - (x < 0)"},
    {Function, " isinf ", "write abs(x) == inf"},
    {Function, " isfinite ", "write abs(x) < inf"},
    {Function, " fma ", "write a * b + c, which is fused where that is quicker"},
    {Function, " mod fmod ", "write a % b, which has the sign of b"},
    {Function, " clip ", "write min(max(x, low), high)"},
    {Function, " where ", "write select(c, a, b)"},
    {Function, " relu ", "before the kernel, write 'fn relu(x) = max(x, 0)'"},
    {Function, " sigmoid ", "before the kernel, write 'fn sigmoid(x) = 1 / (1 + exp(-x))'"},
    {Function, " silu ", "before the kernel, write 'fn silu(x) = x / (1 + exp(-x))'"},
    {Function, " gelu ", "before the kernel, write 'fn gelu(x) = x * (1 + erf(x / sqrt(2))) / 2'"},
    {Function, " softplus ", "before the kernel, write 'fn softplus(x) = max(x, 0) + log1p(exp(-abs(x)))'"},
    {Function, " softmax ", "write exp(x[i] - logsumexp(x[j] for j))"},
    {Function, " dot ", "write sum(a[i] * b[i] for i)"},
    {Function, " norm ", "write sqrt(sum(x[i] ** 2 for i))"},
    {Function, " cumsum ", "write sum(x[j] for j in 0..i + 1), which runs as a scan"},
    {Function, " sort argsort ", "sort before the call, or find a rank with sum(x[j] < x[i] for j)"},
    {Function, " rand random ", "pass random numbers in as a tensor"},
    {Function, " len ", "name the extent in the signature, as in x: f32[N]"},
    {Function, " range ", "write 0..N"},

    {Reduction, " std ", "write sqrt(var(e for j))"},
    {Reduction, " count ", "write sum(1 for j in D if c)"},
    {Reduction, " any ", "write max(c for j), which is a bool"},
    {Reduction, " all ", "write min(c for j), which is a bool"},

    {Statement, " break ", "write 'while c { }', with the reason to stop in its condition"},
    {Statement, " continue ", "put the rest of the loop's body under 'if not c { }'"},
    {Statement, " return ", "write results to the outputs, and put what should be skipped under an 'if'"},
    {Statement, " elif ", "write 'else if'"},
    {Statement, " switch match ", "write 'if', then 'else if'"},
    {Statement, " do loop repeat ", "write 'while c { }'"},
    {Statement, " var auto ", "write 'let x = e', or for a value that changes, 'local x: f32 = e'"},
    {Statement, " print printf assert ", "write the value to an output"},
    {Statement, " atomic_add atomicAdd ", "write '+=', which counts every update"},
    {Statement, " __syncthreads ", "barriers are placed for you; 'sync block' asks for one"},

    {Definition, " def func function ", "write 'fn name(x) = e' for a function of scalars, or 'kernel'"},
    {Definition, " import include ", "a text holds all of its functions and kernels"},
};

}  // namespace

std::optional<std::string> advice_for(Missing kind, std::string_view word) {
  const std::string spaced = fmt::format(" {} ", word);
  const auto is_among = [&](std::string_view words) { return words.find(spaced) != std::string_view::npos; };
  if ((kind == Type || kind == Function) && is_among(kComplexWords)) return std::string(kNoComplexNumbers);
  if (kind == Statement && word == "fn") return "a 'fn' stands before the kernel, not inside it";
  if (kind == Definition && word == "const")
    return "a 'const' stands inside a kernel; to share a number, write 'fn name() = 32'";
  for (const Advice& advice : kAdvice) {
    if (advice.kind == kind && is_among(advice.words))
      return fmt::format("there is no '{}'; {}", word, advice.instead);
  }
  return std::nullopt;
}

}  // namespace sparloom::lang
