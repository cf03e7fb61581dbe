#include "engine/ops/elementwise.hpp"

#include <numeric>
#include <optional>
#include <span>
#include <utility>

namespace kiln::engine {
namespace {

/// The value of a plain number from the user's code, if `value` is one.
std::optional<Number> plain_number(const Value& value) {
  const auto* constant = Node::of(value).as<Constant>();
  if (constant == nullptr || !constant->weak) return std::nullopt;
  return load(constant->tensor.data(), constant->tensor.dtype());
}

void check_in_range(const Value& operand, DType dtype) {
  const std::optional<Number> number = plain_number(operand);
  if (!number || is_real(dtype) || narrow(*number, dtype) == *number) return;
  const Integer integer = std::get<Integer>(*number);
  const std::string digits = integer < 0 ? std::to_string(static_cast<std::int64_t>(integer))
                                         : std::to_string(static_cast<std::uint64_t>(integer));
  refuse(digits + " is out of range for " + to_string(dtype));
}

Value map_one(const ScalarOp& op, DType result, std::vector<Value> operands) {
  Program program;
  for (const Value& operand : operands) program.parameters.push_back(operand.dtype());
  std::vector<Program::Register> registers(operands.size());
  std::iota(registers.begin(), registers.end(), 0);
  program.instructions.push_back({&op, result, std::move(registers)});
  program.results = {operands.size()};
  return make(Map{std::move(program)}, std::move(operands));
}

}  // namespace

DType common_type(std::span<const Value> operands) {
  DType arrays = boolean;
  DType numbers = boolean;
  for (const Value& operand : operands) {
    const DType own = operand.dtype();
    if (!plain_number(operand)) {
      arrays = promote(arrays, own);
    } else if (own != boolean) {
      numbers = promote(numbers, is_real(own) ? f64 : i64);
    }
  }
  if (arrays == boolean) return numbers;
  return is_real(numbers) && !is_real(arrays) ? f64 : arrays;
}

const ScalarOp& conversion(DType from, DType to) {
  if (from == boolean) return scalar_op("indicator");
  return scalar_op(is_real(from) && !is_real(to) && to != boolean ? "saturate" : "cast");
}

Value elementwise(std::string_view name, Values operands) {
  const ScalarOp& op = scalar_op(name);
  const TypeRule& rule = op.rule();
  const std::span<Value> peers = std::span(operands).subspan(rule.has_condition ? 1 : 0);

  const std::optional<DType> dtype = rule.operand_type(common_type(peers));
  if (!dtype) {
    const auto describe = [](const Value& operand) { return to_string(operand.dtype()); };
    refuse("not defined for " + join(peers, " and ", describe) + "; convert with astype");
  }
  if (rule.has_condition) operands.front() = converted(operands.front(), boolean);
  for (Value& operand : peers) operand = promoted(operand, *dtype);
  return map_one(op, rule.gives == TypeRule::Gives::truth ? boolean : *dtype, std::move(operands));
}

Value converted(const Value& value, DType dtype) {
  if (const auto number = plain_number(value)) return make(Constant{tensor_of(*number, dtype)});
  if (value.dtype() == dtype) return value;
  return map_one(conversion(value.dtype(), dtype), dtype, {value});
}

Value promoted(const Value& value, DType dtype) {
  check_in_range(value, dtype);
  return converted(value, dtype);
}

Value assignable(const Value& value, const Value& target) {
  if (common_type(Values{value, target}) != target.dtype()) {
    refuse(to_string(value.dtype()) + " does not fit into " + to_string(target.dtype()) +
           "; convert with astype");
  }
  return promoted(value, target.dtype());
}

std::optional<Number> known_number(const Value& value) {
  const auto* constant = made_by<Constant>(value);
  if (constant == nullptr || value.rank() > 0) return std::nullopt;
  return number_in(constant->tensor);
}

}  // namespace kiln::engine
