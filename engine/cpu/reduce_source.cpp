#include "engine/cpu/reduce_source.hpp"

#include "engine/codegen/scalar_source.hpp"
#include "engine/cpu/map_source.hpp"
#include "engine/ops/elementwise.hpp"

namespace kiln::engine::cpu {
namespace {

// Lanes are independent accumulators, enough of them to fill the vector units, and the compiler
// keeps them in registers. Four rows at a time save three loads and stores of a column's.
constexpr const char* loops = R"(
extern "C" void kiln_fold_rows(long rows, long columns, const Term* x, long stride,
                               Total* __restrict totals) {
  constexpr int width = sizeof(Total) == 8 ? 32 : 64;
  const Adder add;
  for (long row = 0; row < rows; ++row, x += stride) {
    Total total = totals[row];
    long i = 0;
    if (columns >= width) {
      Total lanes[width];
      for (int j = 0; j < width; ++j) lanes[j] = term(x[j]);
      for (i = width; i + width <= columns; i += width) {
        for (int j = 0; j < width; ++j) lanes[j] = add(lanes[j], term(x[i + j]));
      }
      for (int j = 0; j < width / 2; ++j) lanes[j] = combine(lanes[j], lanes[j + width / 2]);
      for (int j = 0; j < width / 4; ++j) lanes[j] = combine(lanes[j], lanes[j + width / 4]);
      for (int j = 0; j < width / 4; ++j) total = combine(total, lanes[j]);
    }
#pragma GCC unroll 1
    for (; i < columns; ++i) total = combine(total, term(x[i]));
    totals[row] = total;
  }
}

extern "C" void kiln_fold_columns(long rows, long columns, const Term* x, long stride,
                                  Total* __restrict totals) {
  const Adder add;
  for (; rows >= 4; rows -= 4, x += 4 * stride) {
#pragma omp simd
    for (long i = 0; i < columns; ++i) {
      totals[i] = add(totals[i], add(add(term(x[i]), term(x[i + stride])),
                                     add(term(x[i + 2 * stride]), term(x[i + 3 * stride]))));
    }
  }
  for (; rows > 0; --rows, x += stride) {
#pragma omp simd
    for (long i = 0; i < columns; ++i) totals[i] = combine(totals[i], term(x[i]));
  }
}

extern "C" void kiln_merge(long rows, long columns, const Total* x, long stride,
                           Total* __restrict totals) {
  for (; rows > 0; --rows, x += stride) {
#pragma omp simd
    for (long i = 0; i < columns; ++i) totals[i] = combine(totals[i], x[i]);
  }
}
)";

constexpr const char* plain_adder = R"(
struct Adder {
  constexpr Adder() {}
  Total operator()(Total a, Total b) const { return combine(a, b); }
};
)";

// Widening to f64 occupies the units that add. Multiplying by a 1 that the compiler cannot see
// gives the same sums on other units.
constexpr const char* multiplying_adder = R"(
static const volatile f64 unit = 1;
struct Adder {
  f64 one = unit;
#ifdef __FP_FAST_FMA
  f64 operator()(f64 a, f64 b) const { return __builtin_fma(b, one, a); }
#else
  f64 operator()(f64 a, f64 b) const { return a + b; }
#endif
};
)";

}  // namespace

Request fold_request(const ScalarOp& combine, DType term, DType accumulator) {
  const Program converting{{term}, {{&conversion(term, accumulator), accumulator, {0}}}, {1}};
  const Program combining{{accumulator, accumulator}, {{&combine, accumulator, {0, 1}}}, {2}};
  const bool widens_sum = combine.name() == "add" && term == f32 && accumulator == f64;

  std::string source = type_aliases() + op_definitions(converting, inline_specifiers) +
                       op_definitions(combining, inline_specifiers);
  source += "\nusing Term = " + storage_type(term) + ";\n";
  source += "using Total = " + storage_type(accumulator) + ";\n";
  source += "static inline Total term(Term v0) { return " + computation(converting, 1) + "; }\n";
  source += "static inline Total combine(Total v0, Total v1) { return " +
            computation(combining, 2) + "; }\n";
  source += widens_sum ? multiplying_adder : plain_adder;

  Request request = kernel_request("fold " + std::string(combine.name()) + "(" + to_string(term) +
                                       ") -> " + to_string(accumulator),
                                   source + loops);
  request.flags.insert(request.flags.end(), {"-fpeel-loops", "-fvisibility-inlines-hidden"});
#ifdef __x86_64__
  // Wider vectors would be loaded whole and then split, which costs more than they save.
  request.flags.emplace_back("-mprefer-vector-width=256");
#endif
  return request;
}

}  // namespace kiln::engine::cpu
