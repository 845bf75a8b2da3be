// sin, cos and atan2. Each polynomial is a minimax fit of the relative error.
#include <numbers>

#include "codegen/llvm/floats.h"
#include "codegen/llvm/real.h"

namespace sparloom::codegen::cpu {
namespace {

// Up to here, a count of quarter turns times each leading part of pi / 2 is exact.
constexpr double kLargestOrdinaryAngle = 0x1p22;

// Flips the sign where bit `place` of `count` is set. `count` has the integer shifter added.
Real negated_by_bit(const Real& x, const Real& count, int place) {
  Builder& b = x.b;
  Value* sign = b.CreateShl(b.CreateLShr(count.bits(), place), 63);
  return x.from_bits(b.CreateXor(x.bits(), sign));
}

// sin(x + lead * pi / 2) = (-1)^k sin(r) with |r| <= pi / 2. In doubles, one polynomial covers that.
Real single_sine(const Real& angle, int lead) {
  const Real x = angle.as_double();
  const Real shifter = integer_shifter(x);
  const Real turns = x * std::numbers::inv_pi;
  const Real shifted = (lead == 0 ? turns : turns + 0.5) + shifter;
  const Real quarters = (shifted - shifter) * 2 - lead;
  const Real r = (x - quarters * 0x1.921fb544p+0) - quarters * 0x1.0b4611a626331p-34;
  const Real ratio =
      polynomial(r * r, {2.60575097714e-06, -0.000198095902484, 0.00833306608493, -0.166666595447, 1});
  return negated_by_bit(ratio * r, shifted, 0).as_single();
}

// sin(x + lead * pi / 2) is the sine or the cosine of an r with |r| <= pi / 4, or its negative.
Real double_sine(const Real& x, int lead) {
  Builder& b = x.b;
  const Real shifter = integer_shifter(x);
  const Real shifted = x * (2 * std::numbers::inv_pi) + shifter;
  const Real quarters = shifted - shifter;
  // The first two parts end at 2^-53, as x does, so nothing is rounded.
  const Real nearly = (x - quarters * 0x1.921fb544p+0) - quarters * 0x1.0b46p-34;
  const TwoPart reduced = exact_sum(nearly, quarters * -0x1.1a62633p-54);
  const Real& r = reduced.high;
  const Real rest = reduced.low - quarters * 0x1.45c06e0e68948p-86;

  const Real square = r * r;
  const TwoPart parabola = exact_sum(x.constant(1), square * -0.5);
  const Real sine_fit =
      polynomial(square, {1.5896197873538838e-10, -2.5050747223404999e-08, 2.7557313618060165e-06,
                          -0.00019841269829580329, 0.0083333333333221078, -0.1666666666666663});
  const Real cosine_fit =
      polynomial(square, {-1.1358513938598842e-11, 2.0875700415583878e-09, -2.7557314176233885e-07,
                          2.4801587288841367e-05, -0.0013888888888873041, 0.041666666666666595});
  const Real sine = r + (sine_fit * (square * r) + rest * parabola.high);
  const Real cosine = parabola.high + (cosine_fit * (square * square) + (parabola.low - rest * r));

  const Real quadrant = lead == 0 ? shifted : shifted + lead;
  Value* is_odd = b.CreateIsNeg(b.CreateShl(quadrant.bits(), 63));
  const Real result = negated_by_bit(sine.unless(is_odd, cosine), quadrant, 1);
  return lead == 0 ? result.unless(x.equals(0), x) : result;
}

// A lane's result never depends on whether another lane made the call.
Value* sine(const Real& x, int lead, const char* library_function) {
  Builder& b = x.b;
  const Real ordinary = x.is_double() ? double_sine(x, lead) : single_sine(x, lead);
  // An inactive lane's value may be undefined.
  Value* is_huge = b.CreateFreeze(x.magnitude() > kLargestOrdinaryAngle);
  const auto with_library = [&] {
    const Real slow = x.with(emit_library_call(b, library_function, x.value, /*is_rare=*/true));
    return ordinary.unless(is_huge, slow).value;
  };
  return b.choose(is_huge->getType()->isVectorTy() ? b.any({is_huge}) : is_huge, with_library,
                  [&] { return ordinary.value; });
}

// (atan(t) / t - 1) / t^2 up to |t| = 1 / 2.
Real arctangent_fit(const Real& square) {
  if (!square.is_double())
    return polynomial(square, {-0.0513260176, 0.101600183, -0.141750114, 0.199942268, -0.333332343});
  return polynomial(square,
                    {0.010117198741354234, -0.027435484245472867, 0.041865399956033604, -0.051220194948782362,
                     0.058583022595529673, -0.066638111566024075, 0.076920739706997671, -0.090908962488564213,
                     0.11111110659820309, -0.1428571427639064, 0.1999999999990317, -0.33333333333332982});
}

}  // namespace

Value* emit_sin(Builder& b, Value* x) { return sine({b, x}, 0, "sin"); }

Value* emit_cos(Builder& b, Value* x) { return sine({b, x}, 1, "cos"); }

// The angle's size is a count of eighths of a turn, plus atan(t) with |t| <= 1 / 2.
Value* emit_atan2(Builder& b, Value* rise, Value* run) {
  const Real y = {b, rise};
  const Real x = {b, run};
  Value* is_steep = y.magnitude() > x.magnitude();
  const Real small = y.magnitude().unless(is_steep, x.magnitude());
  const Real large = x.magnitude().unless(is_steep, y.magnitude());

  Value* near_diagonal = b.CreateOr(small + small > large, small.equals(INFINITY));
  const Real against_overflow = x.constant(1).unless(large > 1, x.constant(0.5));
  const Real dividend = small.unless(near_diagonal, (small - large) * against_overflow);
  const Real divisor = large.unless(near_diagonal, small * against_overflow + large * against_overflow);
  // Two zeros or two infinities would give NaN.
  const Real in_octant = (dividend / divisor).unless(small.equals(large), x.constant(0));

  const Real octant = x.constant(0).unless(near_diagonal, x.constant(1));
  const Real quadrant = octant.unless(is_steep, x.constant(2) - octant);
  const Real eighths = quadrant.unless(x.has_sign_bit(), x.constant(4) - quadrant);
  const Real t = in_octant.unless(b.CreateXor(is_steep, x.has_sign_bit()), -in_octant);

  // The first part of pi / 4 has so few bits that its product with the count is exact.
  const double eighth_high = x.is_double() ? 0x1.921fb54442d18p-1 : 0x1.921fbp-1;
  const double eighth_low = x.is_double() ? 0x1.1a62633145c07p-55 : 0x1.5110b4p-23;
  const Real square = t * t;
  const Real tail = arctangent_fit(square) * (square * t) + eighths * eighth_low;
  return (eighths * eighth_high + (t + tail)).with_sign_of(y).value;
}

}  // namespace sparloom::codegen::cpu
