#include "engine/cpu/map_source.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/codegen/scalar_source.hpp"
#include "engine/cpu/inline_math.hpp"
#include "engine/tensor/text.hpp"

namespace kiln::engine::cpu {
namespace {

bool is_in_library(const MathFunction& function) {
  return !function.is_exact && !is_inline_function(function.name);
}

bool calls_library(const Program& program, const Program::Instruction& instruction) {
  const std::string_view source =
      instruction.op->source(program.dtype(instruction.operands.back()));
  return std::ranges::any_of(math_functions_in(source), is_in_library);
}

/// Writes the body of a kernel.
///
/// Registers that are the same at every element are computed once, ahead of the loops. Each call
/// into libmvec ends a loop, because the processor overlaps short iterations better than long
/// chains of dependent ones. The loops then run one after another on each block of elements, and
/// pass values in small arrays.
class BodyWriter {
 public:
  BodyWriter(const Program& program, const std::vector<bool>& is_uniform) : program_(program) {
    for (const DType dtype : program.parameters) {
      const std::string pointer = add_pointer("const " + storage_type(dtype));
      if (is_uniform[registers_.size()]) {
        add_uniform(pointer + "[0]");
      } else {
        registers_.push_back({.in_memory = pointer + "[i]"});
      }
    }
    for (const Program::Instruction& instruction : program.instructions) add(instruction);
    for (const Register result : program.results) {
      bring_into_loop(result);
      const std::string pointer = add_pointer(storage_type(program.dtype(result)));
      loops_.back().push_back(pointer + "[i] = " + variable(result) + ";");
    }
  }

  [[nodiscard]] std::string text() const {
    const std::string preamble = "  " + join(preamble_, "\n  ") + "\n";
    if (loops_.size() == 1) return preamble + loop_text(loops_.front(), "0", "count", "  ");

    std::string text = preamble + "  for (long first = 0; first < count; first += " + block +
                       ") {\n" + "    const long end = count - first < " + block +
                       " ? count : first + " + block + ";\n";
    for (const Statements& loop : loops_) text += loop_text(loop, "first", "end", "    ");
    return text + "  }\n";
  }

 private:
  using Register = Program::Register;
  using Statements = std::vector<std::string>;

  static constexpr const char* block = "128";

  struct RegisterLocation {
    bool is_uniform = false;
    /// The latest loop that has the register in a variable.
    std::optional<std::size_t> loop{};
    /// The expression that reads the register from memory, or empty if it is not stored.
    std::string in_memory{};
  };

  static std::string loop_text(const Statements& loop, const std::string& first,
                               const std::string& end, const std::string& indent) {
    std::string text =
        "#pragma omp simd\n" + indent + "for (long i = " + first + "; i < " + end + "; ++i) {\n";
    for (const std::string& statement : loop) text += indent + "  " + statement + "\n";
    return text + indent + "}\n";
  }

  std::string add_pointer(const std::string& type) {
    const std::string index = std::to_string(pointers_++);
    preamble_.push_back(type + "* const p" + index + " = (" + type + "*)data[" + index + "];");
    return "p" + index;
  }

  void add_uniform(const std::string& value) {
    preamble_.push_back(definition(program_, registers_.size(), value));
    registers_.push_back({.is_uniform = true});
  }

  void add(const Program::Instruction& instruction) {
    const std::string value = computation(program_, registers_.size());
    const auto is_uniform = [&](Register operand) { return registers_[operand].is_uniform; };
    if (std::ranges::all_of(instruction.operands, is_uniform)) return add_uniform(value);

    if (std::exchange(loop_has_call_, calls_library(program_, instruction))) loops_.emplace_back();
    for (const Register operand : instruction.operands) bring_into_loop(operand);
    loops_.back().push_back(definition(program_, registers_.size(), value));
    registers_.push_back({.loop = loops_.size() - 1});
  }

  /// Makes the register's variable visible in the last loop.
  void bring_into_loop(Register which) {
    auto& [is_uniform, loop, in_memory] = registers_[which];
    if (is_uniform || loop == loops_.size() - 1) return;
    if (in_memory.empty()) {
      const std::string array = variable(which) + "_block";
      preamble_.push_back("alignas(64) " + storage_type(program_.dtype(which)) + " " + array + "[" +
                          block + "];");
      in_memory = array + "[i - first]";
      loops_[*loop].push_back(in_memory + " = " + variable(which) + ";");
    }
    loops_.back().push_back(definition(program_, which, in_memory));
    loop = loops_.size() - 1;
  }

  const Program& program_;
  std::vector<RegisterLocation> registers_;
  Statements preamble_;
  std::vector<Statements> loops_ = std::vector<Statements>(1);
  bool loop_has_call_ = false;
  std::size_t pointers_ = 0;
};

}  // namespace

std::string map_symbol(const Program& program) { return "kiln_" + program.name(); }

KernelSource map_source(const Program& program, const std::vector<bool>& is_uniform) {
  return {program, "extern \"C\" void " + map_symbol(program) +
                       "_ID(long count, void* const* data) {\n" +
                       BodyWriter(program, is_uniform).text() + "}\n"};
}

}  // namespace kiln::engine::cpu
