// The part of a Map's source that is the same on every device: its ops, and the code for one
// element.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/scalar/program.hpp"

namespace kiln::engine {

/// A function of <math.h> that a scalar op's source may call. Each device declares those that a
/// kernel uses, overloaded for f32 and f64, since kernels include no headers.
struct MathFunction {
  std::string_view name;
  int arity;
  /// Whether its result is exactly specified, so that compilers expand it themselves.
  bool is_exact;
};

/// Declares each dtype under its name.
std::string type_aliases();

/// The type that a kernel loads and stores for `dtype`. A boolean is read as a byte, because
/// wrapped memory may hold any byte for true.
std::string storage_type(DType dtype);

/// The function that computes an instruction.
std::string function_name(const Program& program, const Program::Instruction& instruction);

/// Defines a function for each op and type that `program` uses. Each starts with `specifiers`.
std::string op_definitions(const Program& program, std::string_view specifiers);

/// The math functions that `source` calls.
std::vector<MathFunction> math_functions_in(std::string_view source);

/// Whether an instruction's result is exactly specified, as it is unless it calls the math library.
bool is_exact(const Program& program, const Program::Instruction& instruction);

/// The variable that holds a register.
std::string variable(Program::Register which);

/// The statement that defines a register's variable as `value`.
std::string definition(const Program& program, Program::Register which, std::string_view value);

/// The call that computes a register that is not a parameter.
std::string computation(const Program& program, Program::Register which);

/// `text`, with each $name replaced. One that has no substitution is removed.
std::string filled_in(std::string_view text,
                      const std::map<std::string, std::string>& substitutions);

/// The program's name in errors and in the ledger: "add_sigmoid_round(f32, f32) -> f32".
std::string signature(const Program& program);

}  // namespace kiln::engine
