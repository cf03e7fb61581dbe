#include "engine/cpu/kernel_source.hpp"

#include <algorithm>
#include <utility>

#include "engine/codegen/combinable_source.hpp"
#include "engine/codegen/scalar_source.hpp"
#include "engine/cpu/inline_math.hpp"
#include "engine/cpu/vector_math.hpp"

namespace kiln::engine::cpu {
namespace {

/// Declares one overload of a math function.
///
/// <math.h> announces libmvec only under -ffast-math, which breaks NaNs and rounding, so the kernel
/// announces it itself. Binding by symbol also hides from GCC which function this is, or it would
/// merge sin and cos into a call that it cannot vectorise. The source thus says which vector
/// functions it needs, and a machine that lacks one asks for another kernel.
std::string math_declaration(const MathFunction& function, DType dtype) {
  const std::string type = source_name(dtype);
  const std::string symbol = symbol_of(function, dtype);
  const std::string head = type + " " + std::string(function.name) + "(" + type + " a" +
                           (function.arity == 2 ? ", " + type + " b)" : ")");
  if (function.is_exact) {
    return "static inline " + head + " { return __builtin_" + symbol +
           (function.arity == 2 ? "(a, b); }\n" : "(a); }\n");
  }
  return head + " noexcept __asm__(\"" + symbol + "\") __attribute__((const" +
         (has_vector_forms(function, dtype) ? ", simd(\"notinbranch\")));\n" : "));\n");
}

std::vector<MathFunction> math_functions_of(const Program& program) {
  return math_functions_in(op_definitions(program, inline_specifiers));
}

/// The types, math functions and ops that a program needs.
std::string prelude_of(const Program& program) {
  const std::vector<MathFunction> math = math_functions_of(program);
  std::string text = type_aliases();
  for (const DType dtype : {f32, f64}) {
    if (std::ranges::any_of(math, is_inline_function, &MathFunction::name)) {
      text += inline_functions(dtype);
    }
    for (const MathFunction& each : math) {
      if (!is_inline_function(each.name)) text += math_declaration(each, dtype);
    }
  }
  return text + op_definitions(program, inline_specifiers) + "\n";
}

/// Every processor has instructions for these three, but an old one has none to round.
bool may_call_library(const MathFunction& function) {
  return !is_inline_function(function.name) && function.name != "sqrt" && function.name != "fabs" &&
         function.name != "copysign";
}

}  // namespace

KernelSource::KernelSource(std::string signature, std::string text) {
  CombinableSource source(std::move(text));
  suffix = source.suffix;
  // Results are IEEE's: only errno and exception flags are given up, and with no contraction into
  // multiply-adds, fusing ops does not change what they compute. A kernel takes a third less time
  // to build with no library built-ins to declare, no linker plugin to load, no second vector loop
  // for its last elements, and without two passes that find nothing in it. Where tiles ask for
  // multiply-adds, GCC would avoid them in a chain of sums for some processors, which is right only
  // if there is just one chain.
  request = {.signature = std::move(signature),
             .source = std::move(source.text),
             .flags = {"-O2", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math",
                       "-ffp-contract=off", "-fno-stack-protector", "-fno-builtin",
                       "-fno-use-linker-plugin", "-fno-tree-vrp", "-fno-gcse",
                       "--param=vect-epilogues-nomask=0", "--param=avoid-fma-max-bits=0", "-w",
                       "-pipe", "-nostdlib"},
             .language = Language::cpp,
             .arch = "native"};
}

KernelSource::KernelSource(const Program& program, const std::string& function)
    : KernelSource(signature(program), prelude_of(program) + function) {
  if (std::ranges::any_of(math_functions_of(program), may_call_library))
    request.flags.emplace_back("-lm");
}

}  // namespace kiln::engine::cpu
