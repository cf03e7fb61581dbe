// Facts about element types, and NumPy's rule for combining two of them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include <kiln/tensor.hpp>

namespace kiln::engine {

inline constexpr std::array all_dtypes{boolean, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64};

/// Calls `visitor` with a zero of the C++ type that `dtype` stands for.
template <class Visitor>
constexpr auto visit_dtype(DType dtype, Visitor visitor) {
  switch (dtype) {
    case boolean: return visitor(bool{});
    case i8: return visitor(std::int8_t{});
    case i16: return visitor(std::int16_t{});
    case i32: return visitor(std::int32_t{});
    case i64: return visitor(std::int64_t{});
    case u8: return visitor(std::uint8_t{});
    case u16: return visitor(std::uint16_t{});
    case u32: return visitor(std::uint32_t{});
    case u64: return visitor(std::uint64_t{});
    case f32: return visitor(float{});
    case f64: return visitor(double{});
  }
  std::abort();
}

constexpr bool is_real(DType dtype) { return dtype == f32 || dtype == f64; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= i8 && dtype <= i64; }

/// The size of one element, in bytes.
constexpr std::int64_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto zero) { return std::int64_t{sizeof(zero)}; });
}

/// The type's name, in messages and in kernel source alike.
inline std::string to_string(DType dtype) {
  constexpr std::array names{"bool", "i8",  "i16", "i32", "i64", "u8",
                             "u16",  "u32", "u64", "f32", "f64"};
  return names.at(static_cast<std::size_t>(dtype));
}

/// Whether `wide` can represent every value of `narrow`.
constexpr bool holds(DType wide, DType narrow) {
  if (wide == narrow || narrow == boolean) return true;
  if (is_real(narrow) && !is_real(wide)) return false;
  if (is_signed_integer(narrow) && !is_signed_integer(wide) && !is_real(wide)) return false;
  return size_of(wide) > size_of(narrow);
}

/// The narrowest type that holds both, or f64 if none does.
constexpr DType promote(DType a, DType b) {
  for (const DType candidate : {boolean, u8, i8, u16, i16, u32, i32, u64, i64, f32}) {
    if (holds(candidate, a) && holds(candidate, b)) return candidate;
  }
  return f64;
}

}  // namespace kiln::engine
