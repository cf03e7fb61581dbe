#include "engine/cpu/reduce_source.hpp"

#include "engine/codegen/scalar_source.hpp"
#include "engine/ops/elementwise.hpp"

namespace kiln::engine::cpu {
namespace {

// The two inner loops. fold_front takes as much of a row as fills its lanes, and returns how much.
// The lanes are independent accumulators, which the compiler keeps in vector registers. fold_band
// takes several rows, to save loads and stores of the columns' accumulators.
constexpr const char* any_fold = R"(
static inline long fold_front(const Term* x, long columns, Total& total) {
  constexpr int width = sizeof(Total) == 8 ? 32 : 64;
  if (columns < width) return 0;
  Total lanes[width];
#pragma GCC unroll 16
  for (int j = 0; j < width; ++j) lanes[j] = term(x[j]);
  long i = width;
  for (; i + width <= columns; i += width) {
#pragma GCC unroll 16
    for (int j = 0; j < width; ++j) lanes[j] = combine(lanes[j], term(x[i + j]));
  }
#pragma GCC unroll 8
  for (int j = 0; j < width / 2; ++j) lanes[j] = combine(lanes[j], lanes[j + width / 2]);
  for (int j = 0; j < width / 4; ++j) lanes[j] = combine(lanes[j], lanes[j + width / 4]);
  for (int j = 0; j < width / 4; ++j) total = combine(total, lanes[j]);
  return i;
}

static inline void fold_band(const Term* x, long columns, long stride, Total* __restrict totals) {
#pragma omp simd
  for (long i = 0; i < columns; ++i) {
    const auto pair = [&](long row) {
      return combine(term(x[row * stride + i]), term(x[(row + 1) * stride + i]));
    };
    totals[i] = combine(totals[i], combine(pair(0), pair(2)));
  }
}
)";

// The commonest reduction, f32 summed in f64, is bound by arithmetic and not by memory. Compilers
// load a whole vector and split it to widen it, where widening each half from memory is cheaper.
// Widening also occupies the processor's adders, so this adds on the multiply-add units instead,
// with a factor of 1 that the compiler cannot see.
constexpr const char* widening_sum = R"(
using Four = f64 __attribute__((vector_size(32), aligned(8)));

static inline Four plus_widened(Four total, const f32* x) {
  Four wide;
  asm("vcvtps2pd %1, %0" : "=x"(wide) : "m"(*(const f32(*)[4])x));
  asm("vfmadd231pd %2, %1, %0" : "+x"(total) : "x"(wide), "x"(Four{1, 1, 1, 1}));
  return total;
}

static inline long fold_front(const f32* x, long columns, f64& total) {
  if (columns < 32) return 0;
  Four a{}, b{}, c{}, d{}, e{}, f{}, g{}, h{};
  long i = 0;
  for (; i + 32 <= columns; i += 32, x += 32) {
    a = plus_widened(a, x), b = plus_widened(b, x + 4);
    c = plus_widened(c, x + 8), d = plus_widened(d, x + 12);
    e = plus_widened(e, x + 16), f = plus_widened(f, x + 20);
    g = plus_widened(g, x + 24), h = plus_widened(h, x + 28);
  }
  const Four sums = ((a + b) + (c + d)) + ((e + f) + (g + h));
  total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  return i;
}

static inline void fold_band(const f32* x, long columns, long stride, f64* __restrict totals) {
  long i = 0;
  for (; i + 16 <= columns; i += 16) {
    Four* const sums = (Four*)(totals + i);
    Four a = sums[0], b = sums[1], c = sums[2], d = sums[3];
#pragma GCC unroll 4
    for (int row = 0; row < band; ++row) {
      const f32* const line = x + row * stride + i;
      a = plus_widened(a, line), b = plus_widened(b, line + 4);
      c = plus_widened(c, line + 8), d = plus_widened(d, line + 12);
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
  }
#pragma GCC unroll 1
  for (; i < columns; ++i) {
    for (int row = 0; row < band; ++row) totals[i] += x[row * stride + i];
  }
}
)";

constexpr const char* entry_points = R"(
extern "C" void kiln_fold_rows_ID(long rows, long columns, const Term* x, long stride,
                               Total* __restrict totals) {
  for (long row = 0; row < rows; ++row, x += stride) {
    Total total = totals[row];
#pragma GCC unroll 1
    for (long i = fold_front(x, columns, total); i < columns; ++i) {
      total = combine(total, term(x[i]));
    }
    totals[row] = total;
  }
}

extern "C" void kiln_fold_columns_ID(long rows, long columns, const Term* x, long stride,
                                  Total* __restrict totals) {
  for (; rows >= band; rows -= band, x += band * stride) fold_band(x, columns, stride, totals);
  for (; rows > 0; --rows, x += stride) {
#pragma omp simd
    for (long i = 0; i < columns; ++i) totals[i] = combine(totals[i], term(x[i]));
  }
}

extern "C" void kiln_merge_ID(long rows, long columns, const Total* x, long stride,
                           Total* __restrict totals) {
  for (; rows > 0; --rows, x += stride) {
#pragma omp simd
    for (long i = 0; i < columns; ++i) totals[i] = combine(totals[i], x[i]);
  }
}
)";

bool has_avx_and_fma() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

}  // namespace

KernelSource fold_source(const ScalarOp& combine, DType term, DType accumulator) {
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
  source += "constexpr int band = 4;\n";
  source += widens_sum && has_avx_and_fma() ? widening_sum : any_fold;

  return {"fold " + std::string(combine.name()) + "(" + source_name(term) + ") -> " +
              source_name(accumulator),
          source + entry_points};
}

}  // namespace kiln::engine::cpu
