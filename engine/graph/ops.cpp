#include <kiln/ops.hpp>

#include "engine/graph/elementwise.hpp"

namespace kiln {

using engine::elementwise;

Value operator-(const Value& a) { return elementwise("negative", {a}); }
Value operator+(const Value& a, const Value& b) { return elementwise("add", {a, b}); }
Value operator-(const Value& a, const Value& b) { return elementwise("subtract", {a, b}); }
Value operator*(const Value& a, const Value& b) { return elementwise("multiply", {a, b}); }
Value operator/(const Value& a, const Value& b) { return elementwise("divide", {a, b}); }
Value floor_divide(const Value& a, const Value& b) { return elementwise("floor_divide", {a, b}); }
Value operator%(const Value& a, const Value& b) { return elementwise("remainder", {a, b}); }
Value pow(const Value& a, const Value& b) { return elementwise("power", {a, b}); }
Value square(const Value& a) { return elementwise("square", {a}); }
Value abs(const Value& a) { return elementwise("abs", {a}); }
Value sign(const Value& a) { return elementwise("sign", {a}); }
Value minimum(const Value& a, const Value& b) { return elementwise("minimum", {a, b}); }
Value maximum(const Value& a, const Value& b) { return elementwise("maximum", {a, b}); }

Value operator==(const Value& a, const Value& b) { return elementwise("equal", {a, b}); }
Value operator!=(const Value& a, const Value& b) { return elementwise("not_equal", {a, b}); }
Value operator<(const Value& a, const Value& b) { return elementwise("less", {a, b}); }
Value operator<=(const Value& a, const Value& b) { return elementwise("less_equal", {a, b}); }
Value operator>(const Value& a, const Value& b) { return b < a; }
Value operator>=(const Value& a, const Value& b) { return b <= a; }
Value isnan(const Value& a) { return elementwise("isnan", {a}); }
Value isinf(const Value& a) { return elementwise("isinf", {a}); }

Value operator~(const Value& a) {
  return a.dtype() == boolean ? a ^ true : elementwise("invert", {a});
}
Value operator&(const Value& a, const Value& b) { return elementwise("bitwise_and", {a, b}); }
Value operator|(const Value& a, const Value& b) { return elementwise("bitwise_or", {a, b}); }
Value operator^(const Value& a, const Value& b) { return elementwise("bitwise_xor", {a, b}); }
Value operator<<(const Value& a, const Value& b) { return elementwise("left_shift", {a, b}); }
Value operator>>(const Value& a, const Value& b) { return elementwise("right_shift", {a, b}); }

Value floor(const Value& a) { return elementwise("floor", {a}); }
Value ceil(const Value& a) { return elementwise("ceil", {a}); }
Value trunc(const Value& a) { return elementwise("trunc", {a}); }
Value round(const Value& a) { return elementwise("round", {a}); }
Value round_half_away(const Value& a) { return elementwise("round_half_away", {a}); }

Value sqrt(const Value& a) { return elementwise("sqrt", {a}); }
Value exp(const Value& a) { return elementwise("exp", {a}); }
Value expm1(const Value& a) { return elementwise("expm1", {a}); }
Value log(const Value& a) { return elementwise("log", {a}); }
Value log1p(const Value& a) { return elementwise("log1p", {a}); }
Value sin(const Value& a) { return elementwise("sin", {a}); }
Value cos(const Value& a) { return elementwise("cos", {a}); }
Value tanh(const Value& a) { return elementwise("tanh", {a}); }
Value erf(const Value& a) { return elementwise("erf", {a}); }
Value sigmoid(const Value& a) { return elementwise("sigmoid", {a}); }
Value softplus(const Value& a) { return elementwise("softplus", {a}); }

Value where(const Value& condition, const Value& a, const Value& b) {
  return elementwise("where", {condition, a, b});
}
Value clip(const Value& a, const Value& lowest, const Value& highest) {
  return minimum(maximum(a, lowest), highest);
}
Value astype(const Value& a, DType dtype) { return engine::converted(a, dtype); }

}  // namespace kiln
