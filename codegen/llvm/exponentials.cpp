// exp and log, and the functions that are made of them.
#include <numbers>

#include "codegen/llvm/floats.h"
#include "codegen/llvm/real.h"

namespace sparloom::codegen::cpu {
namespace {

struct Format {
  int bias;
  // The first has so few bits that its product with any exponent is exact.
  double ln2_high, ln2_low;
  double exp_limit;  // beyond it and its negative, exp is infinity and zero
  int exp_degree;
  int log_terms;
};

constexpr Format kSingle = {127, 0x1.62e4p-1, 1.4286068203094173e-6, 105, 7, 4};
constexpr Format kDouble = {1023, 0x1.62e42feep-1, 1.9082149292705877e-10, 746, 13, 10};

const Format& format_of(const Real& x) { return x.is_double() ? kDouble : kSingle; }

Real power_of_two(const Real& model, Value* exponent) {
  Value* biased = model.b.CreateAdd(exponent, integer_like(exponent, format_of(model).bias));
  return model.from_bits(model.b.CreateShl(biased, model.fraction_bits()));
}

// 2^n comes in two factors, so that overflow and denormal results need no special care.
Real times_power_of_two(const Real& x, Value* exponent) {
  Value* half = x.b.CreateAShr(exponent, 1);
  const Real partly = x * power_of_two(x, half);
  return partly * power_of_two(x, x.b.CreateSub(exponent, half));
}

// ---- exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, where Taylor's series serves.

struct ExpArgument {
  Value* n;
  TwoPart r;
};

ExpArgument reduce_for_exp(const Real& x) {
  const Format& format = format_of(x);
  const Real shifter = integer_shifter(x);
  const Real shifted = x * std::numbers::log2e + shifter;
  const Real n = shifted - shifter;
  return {x.b.CreateSub(shifted.bits(), shifter.bits()), {x - n * format.ln2_high, n * -format.ln2_low}};
}

// The terms from r^first to r^last, divided by r^first.
Real exp_series(const Real& r, int first, int last) {
  std::vector<double> series = {1};
  for (int power = 1; power <= last; ++power) series.insert(series.begin(), series[0] / power);
  series.resize(series.size() - first);
  return polynomial(r, series);
}

// exp(r) - 1 - r.high
Real exp_tail(const TwoPart& r) {
  const Real whole = r.high + r.low;
  return exp_series(whole, 2, format_of(whole).exp_degree + 1) * (whole * whole) + r.low;
}

Real exponential(const Real& x, int degree) {
  const double limit = format_of(x).exp_limit;
  const auto [n, r] = reduce_for_exp(x.at_most(limit).at_least(-limit));
  return times_power_of_two(exp_series(r.high + r.low, 0, degree), n);
}

Real exponential(const Real& x) { return exponential(x, format_of(x).exp_degree); }

// Close enough to give every power that the type holds exactly.
Real exponential(const TwoPart& x) {
  const double limit = format_of(x.high).exp_limit;
  const auto [n, r] = reduce_for_exp(x.high.at_most(limit).at_least(-limit));
  const Real low = x.low.constant(0).unless(x.high.magnitude() < limit, x.low);
  const TwoPart head = exact_sum(low.constant(1), r.high);
  return times_power_of_two(head.high + (head.low + exp_tail({r.high, r.low + low})), n);
}

// ---- log(x) = n * ln(2) + log(1 + f) with 1 + f within a factor sqrt(2) of 1.
// log(1 + f) = 2 atanh(s), where s = f / (2 + f).

struct LogArgument {
  Real n, f;
};

LogArgument reduce_normal_for_log(const Real& x) {
  Builder& b = x.b;
  Value* bits = x.bits();
  Value* exponent =
      b.CreateAShr(b.CreateSub(bits, x.constant(std::numbers::sqrt2 / 2).bits()), x.fraction_bits());
  const Real f = x.from_bits(b.CreateSub(bits, b.CreateShl(exponent, x.fraction_bits()))) - 1;
  const Real shifter = integer_shifter(x);
  return {x.from_bits(b.CreateAdd(exponent, shifter.bits())) - shifter, f};
}

LogArgument reduce_for_log(const Real& x) {
  Value* denormal = x < std::ldexp(1.0, 1 - format_of(x).bias);
  const auto [n, f] = reduce_normal_for_log(x.unless(denormal, x * std::ldexp(1.0, x.fraction_bits())));
  return {n.unless(denormal, n - x.fraction_bits()), f};
}

// The terms of 2 atanh(s) from s^(2 first + 1) to s^(2 last + 1), divided by the first of those powers.
Real atanh_series(const Real& s_squared, int first, int last) {
  std::vector<double> series;
  for (int term = last; term >= first; --term) series.push_back(2.0 / (2 * term + 1));
  return polynomial(s_squared, series);
}

// The logarithm plus `addend`, which is about as small as its last place.
Real logarithm(const LogArgument& x, const Real& addend) {
  const auto& [n, f] = x;
  const Format& format = format_of(f);
  const Real s = f / (f + 2);
  const Real s_squared = s * s;
  const Real half_square = f * f * 0.5;
  const Real tail = s * (atanh_series(s_squared, 1, format.log_terms) * s_squared + half_square);
  const Real correction = half_square - (tail + (n * format.ln2_low + addend));
  const Real fraction = f - correction;
  return n * format.ln2_high + fraction;
}

// `regular` is the logarithm where x is positive and finite.
Real with_special_logs(const Real& x, const Real& regular) {
  const Real finite = x.unless(x < INFINITY, regular);
  const Real signed_result = finite.unless(x < 0, x.constant(NAN));
  return signed_result.unless(x.equals(0), x.constant(-INFINITY));
}

// ---- pow(x, y) = exp(y * log(x)). The exponential turns the product's error into a relative one, so the
// logarithm needs about ten bits more than the result.

TwoPart exact_product(const Real& x, const Real& y) {
  Builder& b = x.b;
  // Fused into a later sum, the product would not be the rounded one whose error is found here.
  const Builder::FastMathFlagGuard restores_fusing(b);
  b.clearFastMathFlags();
  const Real product = x * y;
  if (b.target.fuses_multiply_adds) {
    Value* error =
        b.CreateIntrinsic(llvm::Intrinsic::fma, x.value->getType(), {x.value, y.value, (-product).value});
    return {product, x.with(error)};
  }
  const auto halves = [&](const Real& whole) {
    const Real high =
        whole.from_bits(b.CreateAnd(whole.bits(), ~uint64_t{0} << (whole.fraction_bits() / 2 + 1)));
    return TwoPart{high, whole - high};
  };
  const TwoPart left = halves(x);
  const TwoPart right = halves(y);
  const Real leading = left.high * right.high - product;
  return {product, ((leading + left.high * right.low) + left.low * right.high) + left.low * right.low};
}

// Of a double, to about 64 bits. The series' first two terms are carried in two parts.
TwoPart long_logarithm(const Real& x) {
  constexpr int kTerms = 12;
  constexpr double kTwoThirds = 2.0 / 3;
  constexpr double kRestOfTwoThirds = 0x1.5555555555555p-55;
  const auto [n, f] = reduce_for_log(x);
  const TwoPart divisor = exact_sum(f.constant(2), f);
  const Real reciprocal = f.constant(1) / divisor.high;
  const Real s = f * reciprocal;
  const TwoPart back = exact_product(s, divisor.high);
  const Real rest_of_s = (((f - back.high) - back.low) - s * divisor.low) * reciprocal;

  const TwoPart square = exact_product(s, s);
  const TwoPart cube = exact_product(square.high, s);
  const TwoPart second_term = exact_product(cube.high, f.constant(kTwoThirds));
  const Real rest_of_second =
      (square.low * s + cube.low) * kTwoThirds + (cube.high * kRestOfTwoThirds + second_term.low);
  const Real slope = polynomial(square.high, {2, 2, 2});

  const TwoPart first = exact_sum(n * kDouble.ln2_high, s + s);
  const TwoPart second = exact_sum(first.high, second_term.high);
  const Real rests = rest_of_s * slope + (n * kDouble.ln2_low + (rest_of_second + (first.low + second.low)));
  return exact_sum(second.high, atanh_series(square.high, 2, kTerms) * (cube.high * square.high) + rests);
}

Real positive_double_power(const Real& x, const Real& y) {
  const TwoPart log = long_logarithm(x);
  const TwoPart product = exact_product(y, with_special_logs(x, log.high));
  return exponential(TwoPart{product.high, y * log.low + product.low});
}

// In doubles, with series that are just long enough for an f32.
Real positive_single_power(const Real& x, const Real& y) {
  constexpr int kLogTerms = 6;
  constexpr int kExpDegree = 8;
  const Real wide = x.as_double();
  const auto [n, f] = reduce_normal_for_log(wide);
  const Real s = f / (f + 2);
  const Real log = atanh_series(s * s, 0, kLogTerms) * s + n * std::numbers::ln2;
  return exponential(y.as_double() * with_special_logs(wide, log), kExpDegree).as_single();
}

Value* is_whole(const Real& x) { return x.equals(x.with(emit_round(x.b, x.value))); }

}  // namespace

Value* emit_exp(Builder& b, Value* x) { return exponential(Real{b, x}).value; }

Value* emit_expm1(Builder& b, Value* x) {
  constexpr double kRoundsToMinusOne = -40;
  const Real argument = {b, x};
  const double overflows = (format_of(argument).bias + 1.25) * std::numbers::ln2;
  const auto [n, r] = reduce_for_exp(argument.at_most(overflows).at_least(kRoundsToMinusOne));
  // Half of the result is computed, since 2^n itself may overflow.
  const Real scale = power_of_two(argument, b.CreateSub(n, integer_like(n, 1)));
  const Real half = scale * exp_tail(r) + (scale * r.high + (scale - 0.5));
  Value* is_tiny = argument.magnitude() < std::ldexp(0.25, -argument.fraction_bits());
  return (half + half).unless(is_tiny, argument).value;
}

Value* emit_log(Builder& b, Value* x) {
  const Real argument = {b, x};
  return with_special_logs(argument, logarithm(reduce_for_log(argument), argument.constant(-0.0))).value;
}

Value* emit_log1p(Builder& b, Value* x) {
  const Real argument = {b, x};
  const Real sum = argument + 1;
  const Real rounded_off = argument - (sum - 1);
  const Real result = with_special_logs(sum, logarithm(reduce_normal_for_log(sum), rounded_off / sum));
  return result.unless(argument.equals(0), argument).value;
}

Value* emit_pow(Builder& b, Value* base, Value* exponent) {
  const Real x = {b, base};
  const Real y = {b, exponent};
  const Real size = x.magnitude();
  const Real regular = x.is_double() ? positive_double_power(size, y) : positive_single_power(size, y);
  const Real positive = regular.unless(b.CreateOr(y.equals(0), size.equals(1)), x.constant(1));
  Value* whole = is_whole(y);
  Value* odd = b.CreateAnd(whole, b.CreateNot(is_whole(y * 0.5)));
  Value* needs_whole = b.CreateAnd((x < 0), (x > -INFINITY));
  return positive.unless(odd, positive.with_sign_of(x))
      .unless(b.CreateAnd(needs_whole, b.CreateNot(whole)), x.constant(NAN))
      .value;
}

Value* emit_tanh(Builder& b, Value* x) {
  const Real argument = {b, x};
  if (argument.is_double()) return emit_library_call(b, "tanh", x);
  const Real size = argument.magnitude();
  const Real square = size * size;
  // A minimax fit of (tanh(x) / x - 1) / x^2, in x^2, up to x = 0.625.
  const Real fit =
      polynomial(square, {-0.00571704451, 0.0206505868, -0.0537434979, 0.133314913, -0.333332839});
  const Real near_zero = fit * square * size + size;
  const Real far = size.constant(1) - size.constant(2) / (exponential(size * 2) + 1);
  return far.unless(size < 0.625, near_zero).with_sign_of(argument).value;
}

Value* emit_erf(Builder& b, Value* x) {
  const Real argument = {b, x};
  if (argument.is_double()) return emit_library_call(b, "erf", x);
  // From 4 up, the result rounds to 1.
  const Real size = argument.magnitude().at_most(4);
  // Minimax fits of erf(x) / x - 1 in x^2 up to x = 1, and from there of log(1 - erf(x)) in x - 1.
  const Real near_fit = polynomial(size * size, {7.88912284e-05, -0.000802084227, 0.00518953545,
                                                 -0.0268544446, 0.112836002, -0.376126271, 0.128379166});
  const Real far_fit = polynomial(size - 1, {-2.16867631e-05, 0.000289527957, -0.00201196648, 0.0100464523,
                                             -0.0415634808, -0.843107082, -2.63896751, -1.84960551});
  const Real near_zero = near_fit * size + size;
  const Real far = size.constant(1) - exponential(far_fit);
  return far.unless(size < 1, near_zero).with_sign_of(argument).value;
}

}  // namespace sparloom::codegen::cpu
