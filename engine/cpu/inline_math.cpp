#include "engine/cpu/inline_math.hpp"

#include <array>
#include <vector>

#include "engine/codegen/scalar_source.hpp"
#include "engine/cpu/kernel_source.hpp"

namespace kiln::engine::cpu {
namespace {

// exp(a) is 2^k exp(r), where r is at most half of log(2) in size, and a Taylor series gives
// exp(r). log(a) is k log(2) + log(1 + f), where 1 + f is within a factor of the root of 2 from 1,
// and the series of 2 atanh(f / (2 + f)) gives the second term. Each is within 3 units in the last
// place.
constexpr const char* inline_text = R"(
namespace math_$type {
using T = $type;
using Bits = $bits;
union Both { T real; Bits bits; };
constexpr int fraction_bits = $fraction_bits;
constexpr Bits bias = $bias;
constexpr T ln2_high = $high, ln2_low = $low;
// The sum of this and a small number has the nearest integer in its last bits.
constexpr T rounder = T(Bits(3) << (fraction_bits - 1));

$inline T mad(T a, T b, T c) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_fma$suffix(a, b, c);
#else
  return a * b + c;
#endif
}
$inline Bits bits_of(T a) { Both it; it.real = a; return it.bits; }
$inline T real_of(Bits a) { Both it; it.bits = a; return it.real; }

// Returns exp(r) - 1.
$inline T reduce(T a, Bits& k) {
  const T sum = mad(a, T(1.4426950408889634), rounder), n = sum - rounder;
  const T r = mad(n, -ln2_low, mad(n, -ln2_high, a));
  k = bits_of(sum) - bits_of(rounder);
  return mad(r * r, $exp_series, r);
}

// Two factors make the power of two, so that it may be subnormal. A result of 0 is not computed,
// since some processors are slow to underflow.
$inline T exp(T a) {
  const Bits kept = a < T($lowest) ? Bits(0) : ~Bits(0);
  Bits k;
  const T rest = reduce(real_of(bits_of(a > T($highest) ? T($highest) : a) & kept), k);
  const Bits both = k + 2 * bias, half = both >> 1;
  const T power = real_of(half << fraction_bits);
  return mad(rest, power, power) * real_of((both - half) << fraction_bits & kept);
}

$inline T tanh(T a) {
  const T twice = 2 * __builtin_fabs$suffix(a);
  Bits k;
  const T rest = reduce(twice > 40 ? T(40) : twice, k);
  const T power = real_of((k + bias) << fraction_bits), less_one = mad(power, rest, power - 1);
  return __builtin_copysign$suffix(less_one / (less_one + 2), a);
}

$inline T log(T a) {
  constexpr T unit = T(Bits(1) << fraction_bits), infinity = __builtin_inf$suffix();
  const bool is_subnormal = a < real_of(Bits(1) << fraction_bits);
  const Bits start = bits_of(T(0.7071067811865476));
  const Bits moved = bits_of(a * (is_subnormal ? unit : T(1))) + (bits_of(T(1)) - start);
  const T n = real_of(moved >> fraction_bits | bits_of(unit)) -
              (is_subnormal ? unit + (bias + fraction_bits) : unit + bias);
  const T f = real_of((moved & ((Bits(1) << fraction_bits) - 1)) + start) - 1;
  const T s = f / (2 + f), z = s * s, half_square = T(0.5) * f * f;
  const T small = mad(s, mad(z, $log_series, half_square), n * ln2_low);
  const T finite = mad(n, ln2_high, f - (half_square - small));
  const T special = a == 0 ? -infinity : a < 0 ? __builtin_nan$suffix("") : a;
  return (a > 0) & (a < infinity) ? finite : special;
}
}
using math_$type::exp;
using math_$type::log;
using math_$type::tanh;
)";

/// A polynomial in `variable`, whose coefficients are given lowest first. Its even and odd terms
/// are two chains of multiply-adds, which the processor runs side by side.
std::string polynomial(const std::string& variable, const std::vector<std::string>& coefficients) {
  std::array<std::string, 2> chains;
  for (std::size_t power = coefficients.size(); power-- > 0;) {
    std::string& chain = chains.at(power % 2);
    const std::string own = "T(" + coefficients[power] + ")";
    chain = chain.empty() ? own
                          : "mad(" + chain + ", " + variable + " * " + variable + ", " + own + ")";
  }
  return "mad(" + chains[1] + ", " + variable + ", " + chains[0] + ")";
}

}  // namespace

bool is_inline_function(std::string_view name) {
  return name == "exp" || name == "log" || name == "tanh";
}

std::string inline_functions(DType dtype) {
  const bool is_single = dtype == f32;
  std::vector<std::string> exp_terms, log_terms;
  for (std::int64_t power = 2, factorial = 2; power <= (is_single ? 7 : 13); factorial *= ++power) {
    exp_terms.push_back("1.0 / " + std::to_string(factorial));
  }
  for (int power = 3; power <= (is_single ? 9 : 21); power += 2) {
    log_terms.push_back("2.0 / " + std::to_string(power));
  }
  // The high part of log(2) has so few bits that its product with any exponent is exact.
  return filled_in(inline_text,
                   {{"type", source_name(dtype)},
                    {"bits", is_single ? "u32" : "u64"},
                    {"suffix", is_single ? "f" : ""},
                    {"fraction_bits", is_single ? "23" : "52"},
                    {"bias", is_single ? "127" : "1023"},
                    {"high", is_single ? "0.693359375" : "0.6931471803691238"},
                    {"low", is_single ? "-2.1219444005469058e-4" : "1.9082149292705877e-10"},
                    {"lowest", is_single ? "-104" : "-746"},
                    {"highest", is_single ? "89" : "710"},
                    {"inline", inline_specifiers},
                    {"exp_series", polynomial("r", exp_terms)},
                    {"log_series", polynomial("z", log_terms)}});
}

}  // namespace kiln::engine::cpu
