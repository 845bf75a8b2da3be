#include "codegen/cuda/names.h"

#include <algorithm>

#include "codegen/cuda/lines.h"

namespace sparloom::codegen::cuda {
namespace {

constexpr std::string_view kKeywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t"
    " class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit"
    " continue decltype default delete do double dynamic_cast else enum explicit export extern false float"
    " for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or"
    " or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof"
    " static static_assert static_cast struct switch template this thread_local throw true try typedef"
    " typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq ";

// What generated code itself refers to.
constexpr std::string_view kBuiltIns =
    " threadIdx blockIdx blockDim gridDim warpSize dim3 std min max fabs fabsf exp expf log logf sqrt sqrtf"
    " tanh floor floorf ceil ceilf rint rintf rsqrt rsqrtf expm1 expm1f log1p log1pf sin sinf cos cosf pow"
    " powf atan2 atan2f tanhf erf erff atomicAdd atomicMax atomicMin int2 int4 float2 float4 double2 ";

// Those of the headers that nvcc brings in, where `looks_like_macro` does not catch them.
constexpr std::string_view kMacros =
    " BUFSIZ CUDARTAPI EOF INFINITY L_ctermid L_cuserid L_tmpnam MAXFLOAT NAN NDEBUG NFDBITS NULL NZERO"
    " P_tmpdir SNAN SNANF SNANF32 SNANF32X SNANF64 SNANF64X SNANL WCONTINUED WEXITED WNOHANG WNOWAIT"
    " WSTOPPED WUNTRACED errno linux math_errhandling stderr stdin stdout unix ";

// What NVRTC declares at file scope, less an ending such as the "f" of sinf or the "4" of uint4.
constexpr std::string_view kFileScope =
    " abs acos acosh alloca asin asinh assert atan atan2 atanh cbrt ceil char clock clock_t copysign cos"
    " cosh cospi cyl_bessel_i double erf erfc erfcinv erfcx erfinv exp expm fabs fdim fdivide float floor"
    " fma fmax fmin fmod free frexp function_name hypot ilogb inlined_at int isfinite isinf isnan j0 j1 jn"
    " labs ldexp lgamma libraryPropertyType llabs llmax llmin llrint llround log log1p logb long longlong"
    " lrint lround main malloc memcpy memset modf nan nearbyint nextafter norm norm3d norm4d normcdf"
    " normcdfinv offsetof pow printf ptrdiff_t rcbrt remainder remquo rhypot rint rnorm rnorm3d rnorm4d"
    " round rsqrt scalbln scalbn short signbit sin sincos sincospi sinh sinpi size_t sqrt tan tanh tgamma"
    " trunc uchar uint ullmax ullmin ulong ulonglong umax umin ushort va_arg va_copy va_end va_list"
    " va_start vprintf y0 y1 yn ";

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool lists(std::string_view words, const std::string& name) {
  return words.find(" " + name + " ") != std::string_view::npos;
}

// INT_MAX, M_PIf and cudaStreamDefault, but not A_offsets or B_1.
bool looks_like_macro(const std::string& name) {
  if (name.starts_with("cuda") && name.size() > 4 && is_upper(name[4])) return true;
  const size_t gap = name.find('_');
  return gap != std::string::npos && std::none_of(name.data(), name.data() + gap, is_lower) &&
         std::any_of(name.data() + gap, name.data() + name.size(), is_upper);
}

std::string safe_name(std::string name) {
  std::ranges::replace_if(name, [](char c) { return !is_upper(c) && !is_lower(c) && !is_digit(c); }, '_');
  if (name.empty() || name[0] == '_' || is_digit(name[0]) || name == "sl" || name.starts_with("sl_"))
    name = "v" + name;
  const bool reserved = lists(kKeywords, name) || lists(kBuiltIns, name) || lists(kMacros, name);
  return reserved || looks_like_macro(name) ? name + "_" : name;
}

}  // namespace

std::string Names::fresh(const std::string& hint) {
  const std::string stem = safe_name(hint);
  std::string name = stem;
  for (int n = 1; !taken_.insert(name).second; ++n) name = stem + "_" + std::to_string(n);
  scope_.push_back(name);
  return name;
}

void Names::close_scope(size_t opened) {
  for (; scope_.size() > opened; scope_.pop_back()) taken_.erase(scope_.back());
}

std::string function_hint(const std::string& name) {
  std::string stem = name;
  bool declared = lists(kFileScope, stem);
  while (!declared && !stem.empty() && (stem.back() == 'f' || is_digit(stem.back()))) {
    stem.pop_back();
    declared = lists(kFileScope, stem);
  }
  const bool is_cuda_family = name.starts_with("CU") || name.starts_with("cuda") ||
                              name.starts_with("make_") ||
                              (name.starts_with("atomic") && name.size() > 6 && is_upper(name[6]));
  return declared || is_cuda_family ? name + "_" : name;
}

std::string comment(std::string_view text) {
  std::string line = "// ";
  for (const char c : text) {
    // A backslash, or the trigraph for one, would splice the next line on.
    if ((c == '/' || c == '\\') && line.ends_with("??")) line += ' ';
    line += c == '\\' ? '/' : (c >= ' ' && c <= '~' ? c : ' ');
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line;
}

std::string paragraph(std::string_view text) {
  constexpr size_t kRoom = kPageWidth - 5;
  std::string lines;
  while (!text.empty()) {
    const size_t end = text.size() <= kRoom ? text.size() : std::min(text.rfind(' ', kRoom), text.size());
    lines += comment((lines.empty() ? "" : "  ") + std::string(text.substr(0, end))) + "\n";
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

}  // namespace sparloom::codegen::cuda
