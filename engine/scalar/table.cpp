// The scalar-op table. The columns are described in op.hpp: name, type rule, reference evaluation,
// source text (for integers, then for reals, where they differ) and derivative.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <string>

#include <kiln/ops.hpp>

#include "engine/scalar/op.hpp"
#include "engine/scalar/reference.hpp"

namespace kiln::engine {
namespace {

// In a derivative, `g` is the gradient with respect to the result, and `y` is the result.
using V = const Value&;

/// The derivative of an op that is constant between its jumps.
constexpr auto flat = [](V, V, const auto&... operands) { return Gradients(sizeof...(operands)); };

/// The derivative of minimum and maximum. On a tie, the first operand gets it all.
constexpr auto to_winner = [](V g, V y, V a, V) {
  return Gradients{where(y == a, g, 0), where(y == a, 0, g)};
};

constexpr auto unchanged = [](auto a) { return a; };

/// The derivative of a conversion between reals.
constexpr auto convert_back = [](V g, V, V a) { return Gradients{astype(g, a.dtype())}; };

// Starts a conversion to a half, with `a` as the f32 `it`. An f64 is rounded toward zero and then
// made odd if that lost anything, so that rounding it again gives what rounding it once would.
#define AS_SINGLE                                  \
  "union { f32 real; u32 bits; } it = {f32(a)};\n" \
  "if (sizeof(T) == 8) it.bits = (it.bits - (fabs(T(it.real)) > fabs(a))) | (T(it.real) != a);\n"

// clang-format off
constexpr ScalarOp table[] = {
    // Arithmetic

    {"negative", rule::not_boolean,
     [](auto a) { return -a; },
     {"return U(0) - U(a);", "return -a;"},
     [](V g, V, V) { return Gradients{-g}; }},

    {"add", rule::any,
     [](auto a, auto b) { return a + b; },
     {"return U(a) + U(b);", "return a + b;"},
     [](V g, V, V, V) { return Gradients{g, g}; }},

    {"subtract", rule::not_boolean,
     [](auto a, auto b) { return a - b; },
     {"return U(a) - U(b);", "return a - b;"},
     [](V g, V, V, V) { return Gradients{g, -g}; }},

    {"multiply", rule::any,
     [](auto a, auto b) { return reference::multiply(a, b); },
     {"return U(a) * U(b);", "return a * b;"},
     [](V g, V, V a, V b) { return Gradients{g * b, g * a}; }},

    {"divide", rule::division,
     [](double a, double b) { return a / b; },
     "return a / b;",
     [](V g, V y, V, V b) { return Gradients{g / b, -g * y / b}; }},

    {"floor_divide", rule::numeric,
     [](auto a, auto b) { return reference::floor_divide(a, b); },
     {"if (b == 0) return 0;\n"
      "if (b < 0 && b == T(-1)) return U(0) - U(a);\n"
      "return a / b - (a % b != 0 && (a < 0) != (b < 0));",

      "if (b == 0) return a / b;\n"
      "const T rest = fmod(a, b), whole = rint((a - rest) / b);\n"
      "return rest != 0 && (rest < 0) != (b < 0) ? whole - 1 : copysign(whole, a / b);"},
     flat},

    {"remainder", rule::numeric,
     [](auto a, auto b) { return reference::remainder(a, b); },
     {"if (b == 0 || (b < 0 && b == T(-1))) return 0;\n"
      "const T rest = a % b;\n"
      "return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;",

      "const T rest = fmod(a, b);\n"
      "return rest == 0 ? copysign(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest;"},
     [](V g, V, V a, V b) { return Gradients{g, -g * floor_divide(a, b)}; }},

    {"power", rule::numeric,
     [](auto a, auto b) { return reference::power(a, b); },
     {"if (b < 0 && a != 1 && a != T(-1)) return 0;\n"
      "U product = 1;\n"
      "for (U base = a, bits = b; bits != 0; base *= base, bits >>= 1) {\n"
      "  if (bits & 1) product *= base;\n"
      "}\n"
      "return product;",

      "return pow(a, b);"},
     [](V g, V y, V a, V b) {
       return Gradients{g * where(b == 0, 0, b * pow(a, b - 1)), g * where(a == 0, 0, y * log(a))};
     }},

    {"square", rule::numeric,
     [](auto a) { return reference::multiply(a, a); },
     {"return U(a) * U(a);", "return a * a;"},
     [](V g, V, V a) { return Gradients{2 * g * a}; }},

    {"abs", rule::any,
     [](auto a) { return reference::abs(a); },
     {"return a < 0 ? U(0) - U(a) : U(a);", "return fabs(a);"},
     [](V g, V, V a) { return Gradients{g * sign(a)}; }},

    {"sign", rule::not_boolean,
     [](auto a) { return reference::is_nan(a) ? a : (a > 0) - (a < 0); },
     "return a > 0 ? T(1) : a < 0 ? T(-1) : a == 0 ? T(0) : a;",
     flat},

    {"copysign", rule::real,
     [](double a, double b) { return std::copysign(a, b); },
     "return copysign(a, b);",
     [](V g, V, V a, V b) { return Gradients{g * copysign(1, a) * copysign(1, b), {}}; }},

    {"minimum", rule::any,
     [](auto a, auto b) { return reference::is_nan(b) ? b : std::min(a, b); },
     {"return a <= b ? a : b;", "const T least = b < a ? b : a;\nreturn b != b ? b : least;"},
     to_winner},

    {"maximum", rule::any,
     [](auto a, auto b) { return reference::is_nan(b) ? b : std::max(a, b); },
     {"return a >= b ? a : b;", "const T most = a < b ? b : a;\nreturn b != b ? b : most;"},
     to_winner},

    // Comparisons

    {"equal",      rule::predicate, [](auto a, auto b) { return a == b; }, "return a == b;", flat},
    {"not_equal",  rule::predicate, [](auto a, auto b) { return a != b; }, "return a != b;", flat},
    {"less",       rule::predicate, [](auto a, auto b) { return a < b; },  "return a < b;",  flat},
    {"less_equal", rule::predicate, [](auto a, auto b) { return a <= b; }, "return a <= b;", flat},

    {"isnan", rule::predicate,
     [](double a) { return std::isnan(a); },
     {"return false;", "return a != a;"},
     flat},

    {"isinf", rule::predicate,
     [](double a) { return std::isinf(a); },
     {"return false;", "return (a == a) & (a - a != 0);"},
     flat},

    // Bits

    {"invert",      rule::integer, [](Integer a) { return ~a; },            "return ~a;",    flat},
    {"bitwise_and", rule::bits, [](Integer a, Integer b) { return a & b; }, "return a & b;", flat},
    {"bitwise_or",  rule::bits, [](Integer a, Integer b) { return a | b; }, "return a | b;", flat},
    {"bitwise_xor", rule::bits, [](Integer a, Integer b) { return a ^ b; }, "return a ^ b;", flat},

    {"left_shift", rule::integer,
     [](Integer a, Integer b) { return reference::left_shift(a, b); },
     "return U(b) < U(8 * sizeof(T)) ? U(a) << U(b) : U(0);",
     flat},

    {"right_shift", rule::integer,
     [](Integer a, Integer b) { return reference::right_shift(a, b); },
     "return U(b) < U(8 * sizeof(T)) ? T(a >> U(b)) : a < 0 ? T(-1) : T(0);",
     flat},

    // Rounding

    {"floor", rule::any,
     [](auto a) { return reference::rounded(a, std::floor); },
     {"return a;", "return floor(a);"},
     flat},

    {"ceil", rule::any,
     [](auto a) { return reference::rounded(a, std::ceil); },
     {"return a;", "return ceil(a);"},
     flat},

    {"trunc", rule::any,
     [](auto a) { return reference::rounded(a, std::trunc); },
     {"return a;", "return trunc(a);"},
     flat},

    {"round", rule::any,
     [](auto a) { return reference::rounded(a, reference::round_half_even); },
     {"return a;", "return rint(a);"},
     flat},

    {"round_half_away", rule::any,
     [](auto a) { return reference::rounded(a, std::round); },
     {"return a;", "return trunc(a) + copysign(fabs(a - trunc(a)) >= T(0.5) ? T(1) : T(0), a);"},
     flat},

    // Real functions

    {"sqrt", rule::real,
     [](double a) { return std::sqrt(a); },
     "return sqrt(a);",
     [](V g, V y, V) { return Gradients{g / (2 * y)}; }},

    {"hypot", rule::real,
     [](double a, double b) { return std::hypot(a, b); },
     "return hypot(a, b);",
     [](V g, V y, V a, V b) {
       const Value length = where(y == 0, 1, y);
       return Gradients{g * (a / length), g * (b / length)};
     }},

    {"exp", rule::real,
     [](double a) { return std::exp(a); },
     "return exp(a);",
     [](V g, V y, V) { return Gradients{g * y}; }},

    {"exp2", rule::real,
     [](double a) { return std::exp2(a); },
     "return exp2(a);",
     [](V g, V y, V) { return Gradients{g * y * std::numbers::ln2}; }},

    {"expm1", rule::real,
     [](double a) { return std::expm1(a); },
     "return expm1(a);",
     [](V g, V, V a) { return Gradients{g * exp(a)}; }},

    {"log", rule::real,
     [](double a) { return std::log(a); },
     "return log(a);",
     [](V g, V, V a) { return Gradients{g / a}; }},

    {"log2", rule::real,
     [](double a) { return std::log2(a); },
     "return log2(a);",
     [](V g, V, V a) { return Gradients{g / a * std::numbers::log2e}; }},

    {"log10", rule::real,
     [](double a) { return std::log10(a); },
     "return log10(a);",
     [](V g, V, V a) { return Gradients{g / a * std::numbers::log10e}; }},

    {"log1p", rule::real,
     [](double a) { return std::log1p(a); },
     "return log1p(a);",
     [](V g, V, V a) { return Gradients{g / (1 + a)}; }},

    {"sin", rule::real,
     [](double a) { return std::sin(a); },
     "return sin(a);",
     [](V g, V, V a) { return Gradients{g * cos(a)}; }},

    {"cos", rule::real,
     [](double a) { return std::cos(a); },
     "return cos(a);",
     [](V g, V, V a) { return Gradients{-g * sin(a)}; }},

    {"tan", rule::real,
     [](double a) { return std::tan(a); },
     "return tan(a);",
     [](V g, V y, V) { return Gradients{g * (1 + square(y))}; }},

    {"asin", rule::real,
     [](double a) { return std::asin(a); },
     "return asin(a);",
     [](V g, V, V a) { return Gradients{g / sqrt((1 - a) * (1 + a))}; }},

    {"acos", rule::real,
     [](double a) { return std::acos(a); },
     "return acos(a);",
     [](V g, V, V a) { return Gradients{-g / sqrt((1 - a) * (1 + a))}; }},

    {"atan", rule::real,
     [](double a) { return std::atan(a); },
     "return atan(a);",
     [](V g, V, V a) { return Gradients{g / (1 + square(a))}; }},

    {"atan2", rule::real,
     [](double a, double b) { return std::atan2(a, b); },
     "return atan2(a, b);",
     [](V g, V, V a, V b) {
       const Value scaled = g / (square(a) + square(b));
       return Gradients{scaled * b, -scaled * a};
     }},

    {"sinh", rule::real,
     [](double a) { return std::sinh(a); },
     "return sinh(a);",
     [](V g, V, V a) { return Gradients{g * cosh(a)}; }},

    {"cosh", rule::real,
     [](double a) { return std::cosh(a); },
     "return cosh(a);",
     [](V g, V, V a) { return Gradients{g * sinh(a)}; }},

    {"tanh", rule::real,
     [](double a) { return std::tanh(a); },
     "return tanh(a);",
     [](V g, V y, V) { return Gradients{g * (1 - square(y))}; }},

    {"asinh", rule::real,
     [](double a) { return std::asinh(a); },
     "return asinh(a);",
     [](V g, V y, V) { return Gradients{g / cosh(y)}; }},

    {"acosh", rule::real,
     [](double a) { return std::acosh(a); },
     "return acosh(a);",
     [](V g, V y, V) { return Gradients{g / sinh(y)}; }},

    {"atanh", rule::real,
     [](double a) { return std::atanh(a); },
     "return atanh(a);",
     [](V g, V, V a) { return Gradients{g / ((1 - a) * (1 + a))}; }},

    {"erf", rule::real,
     [](double a) { return std::erf(a); },
     "return erf(a);",
     [](V g, V, V a) { return Gradients{g * (2 * std::numbers::inv_sqrtpi) * exp(-square(a))}; }},

    {"sigmoid", rule::real,
     [](double a) { return reference::sigmoid(a); },
     "return 1 / (1 + exp(-a));",
     [](V g, V y, V) { return Gradients{g * y * (1 - y)}; }},

    {"softplus", rule::real,
     [](double a) { return reference::softplus(a); },
     "return (a > 0 ? a : T(0)) + log1p(exp(-fabs(a)));",
     [](V g, V, V a) { return Gradients{g * sigmoid(a)}; }},

    // Random bits, from a key and a counter: Threefry-2x32 with 20 rounds (Salmon et al., 2011).

    {"threefry", rule::word,
     [](Integer a, Integer b) { return reference::threefry(a, b); },
     "const u32 keys[] = {u32(a), u32(a >> 32), u32(a) ^ u32(a >> 32) ^ 0x1BD11BDAu};\n"
     "u32 x = u32(b) + keys[0], y = u32(b >> 32) + keys[1];\n"
     "const auto mix = [&](int turn) { x += y; y = (y << turn | y >> (32 - turn)) ^ x; };\n"
     "const auto inject = [&](u32 i) { x += keys[i % 3]; y += keys[(i + 1) % 3] + i; };\n"
     "mix(13); mix(15); mix(26); mix(6); inject(1);\n"
     "mix(17); mix(29); mix(16); mix(24); inject(2);\n"
     "mix(13); mix(15); mix(26); mix(6); inject(3);\n"
     "mix(17); mix(29); mix(16); mix(24); inject(4);\n"
     "mix(13); mix(15); mix(26); mix(6); inject(5);\n"
     "return u64(y) << 32 | x;",
     flat},

    // Selection and conversion

    {"where", rule::selection,
     [](auto a, auto b, auto c) { return a != 0 ? b : c; },
     "return a ? b : c;",
     [](V g, V, V a, V, V) { return Gradients{{}, where(a, g, 0), where(a, 0, g)}; }},

    {"cast", rule::conversion,
     unchanged,
     "return R(a);",
     convert_back},

    // From a real to an integer, where a cast is undefined for values out of range.
    {"saturate", rule::from_real,
     unchanged,
     "const R highest = R(~0ULL >> (64 - 8 * sizeof(R) + (R(-1) < 0))), lowest = R(~highest);\n"
     "const R inside = R((a > T(lowest)) & (a < T(highest)) ? a : T(0));\n"
     "return a >= T(highest) ? highest : a <= T(lowest) ? lowest : inside;",
     flat},

    // From a boolean, where GCC vectorises a selection but not a cast.
    {"indicator", rule::from_boolean,
     unchanged,
     "return a ? R(1) : R(0);",
     flat},

    // An i64 that sorts as the real does, with NaN last and both zeros alike.
    {"sort_key", rule::from_real,
     [](double a) { return reference::sort_key(a); },
     "union { f64 real; i64 bits; } size = {fabs(f64(a))};\n"
     "return a != a ? 0x7FFFFFFFFFFFFFFF : a < 0 ? -size.bits : size.bits;",
     flat},

    // The types that are only stored. Kernels see a half as its bits.

    {"from_half", rule::unpacking<f16>,
     unchanged,
     "const u32 rest = u32(a & 0x7FFF) << 13;\n"
     "union { u32 bits; f32 real; } it = {rest + (rest >= 0x0F800000 ? 0x70000000 : 0x38000000)};\n"
     "union { f32 real; u32 bits; } subnormal = {f32(i32(a & 0x3FF)) * (1.0f / (1 << 24))};\n"
     "it.bits = (rest < 0x00800000 ? subnormal.bits : it.bits) | u32(a & 0x8000) << 16;\n"
     "return it.real;",
     convert_back},

    {"to_half", rule::from_real,
     unchanged,
     AS_SINGLE
     "const u32 rest = it.bits & 0x7FFFFFFF;\n"
     "union { f32 real; u32 bits; } shifted = {fabs(it.real) + 0.5f};\n"
     "const u32 finite = rest < 0x38800000 ? shifted.bits - 0x3F000000\n"
     "                                     : (rest - 0x37FFF001 + (rest >> 13 & 1)) >> 13;\n"
     "const u32 size = rest > 0x7F800000 ? 0x7E00 : rest >= 0x47800000 ? 0x7C00 : finite;\n"
     "return size | (it.bits >> 16 & 0x8000);",
     convert_back},

    {"from_bfloat", rule::unpacking<bf16>,
     unchanged,
     "union { u32 bits; f32 real; } it = {u32(a) << 16};\n"
     "return it.real;",
     convert_back},

    {"to_bfloat", rule::from_real,
     unchanged,
     AS_SINGLE
     "return (a != a ? it.bits | 0x400000 : it.bits + 0x7FFF + (it.bits >> 16 & 1)) >> 16;",
     convert_back},

    // With these derivatives, that of a holomorphic f is g f'(z), with no conjugate, as in JAX.

    {"real", rule::unpacking<c64, c128>,
     reference::RealPart{},
     "return a.real;",
     [](V g, V, V) { return Gradients{make_complex(g, 0)}; }},

    {"imag", rule::unpacking<c64, c128>,
     reference::ImaginaryPart{},
     "return a.imag;",
     [](V g, V, V) { return Gradients{make_complex(0, -g)}; }},

    // Doubling a NaN changes nothing, but it keeps GCC from seeing a complex product in the two
    // parts, for which it would use multiply-adds whatever its options say (GCC bug 107647).
    {"complex", rule::from_real,
     [](double a, double b) { return Complex(a, b); },
     "return {a, b != b ? b + b : b};",
     [](V g, V, V, V) { return Gradients{real(g), -imag(g)}; }},
};
// clang-format on

#undef AS_SINGLE

}  // namespace

std::span<const ScalarOp> scalar_ops() { return table; }

const ScalarOp& scalar_op(std::string_view name) {
  const auto* row = std::ranges::find(table, name, &ScalarOp::name);
  if (row == std::end(table)) throw std::logic_error("no scalar op is named " + std::string(name));
  return *row;
}

}  // namespace kiln::engine
