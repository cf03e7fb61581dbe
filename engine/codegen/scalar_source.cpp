#include "engine/codegen/scalar_source.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "engine/tensor/text.hpp"

namespace kiln::engine {
namespace {

using Instruction = Program::Instruction;

constexpr MathFunction math_functions[] = {
    {"ceil", 1, true},   {"copysign", 2, true}, {"fabs", 1, true},   {"floor", 1, true},
    {"fmod", 2, true},   {"rint", 1, true},     {"sqrt", 1, true},   {"trunc", 1, true},
    {"acos", 1, false},  {"acosh", 1, false},   {"asin", 1, false},  {"asinh", 1, false},
    {"atan", 1, false},  {"atan2", 2, false},   {"atanh", 1, false}, {"cos", 1, false},
    {"cosh", 1, false},  {"erf", 1, false},     {"exp", 1, false},   {"exp2", 1, false},
    {"expm1", 1, false}, {"log", 1, false},     {"log10", 1, false}, {"log1p", 1, false},
    {"log2", 1, false},  {"pow", 2, false},     {"sin", 1, false},   {"sinh", 1, false},
    {"tan", 1, false},   {"tanh", 1, false},    {"hypot", 2, false}};

/// The type that an instruction computes in: that of its last operand, which is never a condition.
DType operand_type(const Program& program, const Instruction& instruction) {
  return program.dtype(instruction.operands.back());
}

std::string op_definition(const Program& program, const Instruction& instruction) {
  const DType dtype = operand_type(program, instruction);
  char next_name = 'a';
  const auto parameter = [&](Program::Register operand) {
    return source_name(program.dtype(operand)) + " " + next_name++;
  };

  std::string text = source_name(instruction.dtype) + " " + function_name(program, instruction) +
                     "(" + join(instruction.operands, ", ", parameter) + ") {\n";
  text +=
      "  using T = " + source_name(dtype) + "; using R = " + source_name(instruction.dtype) + ";";
  if (!is_inexact(dtype))
    text += " using U = " + source_name(size_of(dtype) == 8 ? u64 : u32) + ";";
  text += "\n  ";
  for (const char letter : instruction.op->source(dtype)) {
    text += letter;
    if (letter == '\n') text += "  ";
  }
  return text + "\n}\n";
}

bool calls(std::string_view source, std::string_view function) {
  const std::string call = std::string(function) + "(";
  for (auto at = source.find(call); at != std::string_view::npos; at = source.find(call, at + 1)) {
    if (at == 0 || std::isalnum(static_cast<unsigned char>(source[at - 1])) == 0) return true;
  }
  return false;
}

}  // namespace

std::string type_aliases() {
  return "using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;\n"
         "using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned;\n"
         "using u64 = unsigned long long; using f32 = float; using f64 = double;\n"
         "using f16 = u16; using bf16 = u16;\n"
         "struct c64 { f32 real, imag; }; struct c128 { f64 real, imag; };\n";
}

std::string storage_type(DType dtype) { return source_name(dtype == boolean ? u8 : dtype); }

std::string function_name(const Program& program, const Instruction& instruction) {
  std::string name =
      std::string(instruction.op->name()) + "_" + source_name(operand_type(program, instruction));
  if (instruction.op->rule().gives == TypeRule::Gives::requested) {
    name += "_to_" + source_name(instruction.dtype);
  }
  return name;
}

std::string op_definitions(const Program& program, std::string_view specifiers) {
  std::string text;
  std::set<std::string> defined;
  for (const Instruction& instruction : program.instructions) {
    if (!defined.insert(function_name(program, instruction)).second) continue;
    text += "\n" + std::string(specifiers) + " " + op_definition(program, instruction);
  }
  return text;
}

std::vector<MathFunction> math_functions_in(std::string_view source) {
  std::vector<MathFunction> used;
  for (const MathFunction& function : math_functions) {
    if (calls(source, function.name)) used.push_back(function);
  }
  return used;
}

bool is_exact(const Program& program, const Instruction& instruction) {
  const std::string_view source = instruction.op->source(operand_type(program, instruction));
  return std::ranges::all_of(math_functions_in(source), &MathFunction::is_exact);
}

std::string variable(Program::Register which) { return "v" + std::to_string(which); }

std::string definition(const Program& program, Program::Register which, std::string_view value) {
  return "const " + source_name(program.dtype(which)) + " " + variable(which) + " = " +
         std::string(value) + ";";
}

std::string computation(const Program& program, Program::Register which) {
  const Instruction& instruction = program.instructions.at(which - program.parameters.size());
  return function_name(program, instruction) + "(" + join(instruction.operands, ", ", variable) +
         ")";
}

std::string filled_in(std::string_view text,
                      const std::map<std::string, std::string>& substitutions) {
  std::string filled;
  for (std::size_t at = 0; (at = text.find('$')) != std::string_view::npos;) {
    const std::size_t end =
        std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at + 1), text.size());
    const auto found = substitutions.find(std::string(text, at + 1, end - at - 1));
    filled.append(text, 0, at).append(found != substitutions.end() ? found->second : "");
    text.remove_prefix(end);
  }
  return filled.append(text);
}

std::string signature(const Program& program) {
  const auto parameter = [](DType dtype) { return source_name(dtype); };
  const auto result = [&](Program::Register which) { return source_name(program.dtype(which)); };
  return program.name() + "(" + join(program.parameters, ", ", parameter) + ") -> " +
         join(program.results, ", ", result);
}

}  // namespace kiln::engine
