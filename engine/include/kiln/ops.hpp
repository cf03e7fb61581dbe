// Elementwise operations, with NumPy's type promotion and broadcasting.
//
// They only describe a computation; see <kiln/function.hpp> for running one. An operation that does
// not take its operands' types throws Error at once, and the message names it.
#pragma once

#include <kiln/export.h>
#include <kiln/tensor.hpp>
#include <kiln/value.hpp>

namespace kiln {

// Arithmetic. Integers wrap around on overflow.

KILN_EXPORT Value operator-(const Value& a);
KILN_EXPORT Value operator+(const Value& a, const Value& b);
KILN_EXPORT Value operator-(const Value& a, const Value& b);
KILN_EXPORT Value operator*(const Value& a, const Value& b);
/// True division: integers give f64.
KILN_EXPORT Value operator/(const Value& a, const Value& b);
/// Rounds the quotient down. An integer divided by zero is zero.
KILN_EXPORT Value floor_divide(const Value& a, const Value& b);
/// What floor_divide leaves, so it has the sign of `b`. An integer modulo zero is zero.
KILN_EXPORT Value operator%(const Value& a, const Value& b);
/// A negative power of an integer is truncated toward zero.
KILN_EXPORT Value pow(const Value& a, const Value& b);
KILN_EXPORT Value square(const Value& a);
KILN_EXPORT Value abs(const Value& a);
KILN_EXPORT Value sign(const Value& a);
/// NaN if either is.
KILN_EXPORT Value minimum(const Value& a, const Value& b);
KILN_EXPORT Value maximum(const Value& a, const Value& b);

// Comparisons, which give booleans.

KILN_EXPORT Value operator==(const Value& a, const Value& b);
KILN_EXPORT Value operator!=(const Value& a, const Value& b);
KILN_EXPORT Value operator<(const Value& a, const Value& b);
KILN_EXPORT Value operator<=(const Value& a, const Value& b);
KILN_EXPORT Value operator>(const Value& a, const Value& b);
KILN_EXPORT Value operator>=(const Value& a, const Value& b);
KILN_EXPORT Value isnan(const Value& a);
KILN_EXPORT Value isinf(const Value& a);

// Bits of integers, and logic on booleans.

KILN_EXPORT Value operator~(const Value& a);
KILN_EXPORT Value operator&(const Value& a, const Value& b);
KILN_EXPORT Value operator|(const Value& a, const Value& b);
KILN_EXPORT Value operator^(const Value& a, const Value& b);
/// A count that is negative or not below the width shifts every bit out.
KILN_EXPORT Value operator<<(const Value& a, const Value& b);
KILN_EXPORT Value operator>>(const Value& a, const Value& b);

// Rounding, which keeps the type.

KILN_EXPORT Value floor(const Value& a);
KILN_EXPORT Value ceil(const Value& a);
KILN_EXPORT Value trunc(const Value& a);
/// Ties go to even: 0.5 gives 0, and 1.5 and 2.5 give 2.
KILN_EXPORT Value round(const Value& a);
/// Ties go away from zero.
KILN_EXPORT Value round_half_away(const Value& a);

// Real functions. Integers of up to 16 bits give f32, and wider ones f64.

KILN_EXPORT Value sqrt(const Value& a);
KILN_EXPORT Value exp(const Value& a);
KILN_EXPORT Value expm1(const Value& a);
KILN_EXPORT Value log(const Value& a);
KILN_EXPORT Value log1p(const Value& a);
KILN_EXPORT Value sin(const Value& a);
KILN_EXPORT Value cos(const Value& a);
KILN_EXPORT Value tanh(const Value& a);
KILN_EXPORT Value erf(const Value& a);
/// 1 / (1 + exp(-a))
KILN_EXPORT Value sigmoid(const Value& a);
/// log(1 + exp(a)), without overflow.
KILN_EXPORT Value softplus(const Value& a);

// Selection and conversion.

/// `a` where `condition` is not zero, and `b` elsewhere.
KILN_EXPORT Value where(const Value& condition, const Value& a, const Value& b);
KILN_EXPORT Value clip(const Value& a, const Value& lowest, const Value& highest);
/// An integer wraps around to a narrower one. A real is truncated to an integer and saturates at
/// the type's limits, and NaN gives zero.
KILN_EXPORT Value astype(const Value& a, DType dtype);

}  // namespace kiln
