#include "engine/cpu/map_source.hpp"

#include <algorithm>

#include "engine/codegen/scalar_source.hpp"

namespace kiln::engine::cpu {
namespace {

/// Whether glibc's libmvec has vector forms of all the math functions that are not exact.
#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35
constexpr bool has_vector_math = true;
#else
constexpr bool has_vector_math = false;
#endif

/// Declares one overload of a math function.
///
/// <math.h> announces libmvec only under -ffast-math, which breaks NaNs and rounding, so the kernel
/// announces it itself. Binding by symbol also hides from GCC which function this is, or it would
/// merge sin and cos into a call that it cannot vectorise.
std::string math_declaration(const MathFunction& function, DType dtype) {
  const std::string type = to_string(dtype);
  const std::string symbol = std::string(function.name) + (dtype == f32 ? "f" : "");
  const std::string head = type + " " + std::string(function.name) + "(" + type + " a" +
                           (function.arity == 2 ? ", " + type + " b)" : ")");
  if (function.is_exact) {
    return "static inline " + head + " { return __builtin_" + symbol +
           (function.arity == 2 ? "(a, b); }\n" : "(a); }\n");
  }
  return head + " noexcept __asm__(\"" + symbol + "\") __attribute__((const" +
         (has_vector_math ? ", simd(\"notinbranch\")));\n" : "));\n");
}

/// A boolean is read as a byte, because wrapped memory may hold any byte for true.
std::string storage_type(DType dtype) { return to_string(dtype == boolean ? u8 : dtype); }

std::string kernel_definition(const Program& program, const Node& node) {
  std::string before;
  std::string inside;
  std::size_t next_pointer = 0;
  const auto add_pointer = [&](const std::string& type) {
    const std::string index = std::to_string(next_pointer++);
    before += "  " + type + "* const p" + index + " = (" + type + "*)data[" + index + "];\n";
    return "p" + index;
  };

  // Registers that are the same at every element are computed once, before the loop.
  std::vector<bool> is_uniform;
  const auto add_register = [&](const std::string& value, bool uniform) {
    const std::string statement = definition(program, is_uniform.size(), value) + "\n";
    if (uniform) {
      before += "  " + statement;
    } else {
      inside += "    " + statement;
    }
    is_uniform.push_back(uniform);
  };

  for (const Value& operand : node.operands()) {
    const bool uniform = type_of(operand).is_uniform();
    const std::string pointer = add_pointer("const " + storage_type(operand.dtype()));
    add_register(pointer + (uniform ? "[0]" : "[i]"), uniform);
  }
  for (const Program::Instruction& instruction : program.instructions) {
    const bool uniform = std::ranges::all_of(
        instruction.operands, [&](Program::Register operand) { return is_uniform[operand]; });
    add_register(computation(program, is_uniform.size()), uniform);
  }
  for (const Program::Register result : program.results) {
    const std::string pointer = add_pointer(storage_type(program.dtype(result)));
    inside += "    " + pointer + "[i] = " + variable(result) + ";\n";
  }

  return "extern \"C\" void " + map_symbol(program) + "(long count, void* const* data) {\n" +
         before + "#pragma omp simd\n  for (long i = 0; i < count; ++i) {\n" + inside + "  }\n}\n";
}

}  // namespace

std::string map_symbol(const Program& program) { return "kiln_" + program.name(); }

Request map_request(const Map& map, const Node& node) {
  const std::string ops =
      op_definitions(map.program, "__attribute__((always_inline)) static inline");
  const std::vector<MathFunction> math = math_functions_in(ops);

  std::string source = type_aliases();
  for (const MathFunction& function : math) {
    source += math_declaration(function, f32) + math_declaration(function, f64);
  }
  source += ops + "\n" + kernel_definition(map.program, node);

  // Results are IEEE's: only errno and exception flags are given up, and with no contraction into
  // multiply-adds, fusing ops does not change what they compute.
  std::vector<std::string> flags{"-O2",
                                 "-fopenmp-simd",
                                 "-fno-math-errno",
                                 "-fno-trapping-math",
                                 "-ffp-contract=off",
                                 "-fno-stack-protector",
                                 "-w",
                                 "-pipe",
                                 "-nostdlib"};
  if (has_vector_math && !std::ranges::all_of(math, &MathFunction::is_exact)) {
    flags.emplace_back("-lmvec");
  }
  if (!math.empty()) flags.emplace_back("-lm");

  return {.signature = signature(map.program),
          .source = std::move(source),
          .flags = std::move(flags),
          .language = Language::cpp,
          .arch = "native"};
}

}  // namespace kiln::engine::cpu
