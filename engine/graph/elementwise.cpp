#include "engine/graph/elementwise.hpp"

#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include <kiln/client.hpp>

#include "engine/graph/node.hpp"

namespace kiln::engine {
namespace {

/// The value of a plain number from the user's code, if `value` is one.
std::optional<Number> plain_number(const Value& value) {
  const auto* constant = Node::of(value).as<Constant>();
  if (constant == nullptr || !constant->weak) return std::nullopt;
  return load(constant->tensor.data(), constant->tensor.dtype());
}

/// Arrays promote one another. A plain number counts only if it is of a higher kind than they are.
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

void check_in_range(std::string_view op, const Value& operand, DType dtype) {
  const std::optional<Number> number = plain_number(operand);
  if (!number || is_real(dtype) || narrow(*number, dtype) == *number) return;
  const Integer integer = std::get<Integer>(*number);
  const std::string digits = integer < 0 ? std::to_string(static_cast<std::int64_t>(integer))
                                         : std::to_string(static_cast<std::uint64_t>(integer));
  throw Error(std::string(op) + ": " + digits + " is out of range for " + to_string(dtype));
}

Value map_one(const ScalarOp& op, DType result, std::vector<Value> operands) {
  Program program;
  for (const Value& operand : operands) program.parameters.push_back(operand.dtype());
  std::vector<Program::Register> registers(operands.size());
  std::iota(registers.begin(), registers.end(), 0);
  program.instructions.push_back({&op, result, std::move(registers)});
  program.results = {operands.size()};
  return Node::apply(Map{std::move(program)}, std::move(operands)).front();
}

Value map_conversion(const Value& value, DType to) {
  const DType from = value.dtype();
  std::string_view name = "cast";
  if (from == boolean) name = "indicator";
  if (is_real(from) && !is_real(to) && to != boolean) name = "saturate";
  return map_one(scalar_op(name), to, {value});
}

}  // namespace

Value elementwise(std::string_view name, std::vector<Value> operands) {
  const ScalarOp& op = scalar_op(name);
  const TypeRule& rule = op.rule();
  const std::span<Value> promoted = std::span(operands).subspan(rule.has_condition ? 1 : 0);

  const std::optional<DType> dtype = rule.operand_type(common_type(promoted));
  if (!dtype) {
    const auto describe = [](const Value& operand) { return to_string(operand.dtype()); };
    throw Error(std::string(name) + ": not defined for " + join(promoted, " and ", describe) +
                "; convert with astype");
  }
  if (rule.has_condition) operands.front() = converted(operands.front(), boolean);
  for (Value& operand : promoted) {
    check_in_range(name, operand, *dtype);
    operand = converted(operand, *dtype);
  }
  return map_one(op, rule.gives == TypeRule::Gives::truth ? boolean : *dtype, std::move(operands));
}

Value converted(const Value& value, DType dtype) {
  if (const std::optional<Number> number = plain_number(value)) {
    const Tensor tensor(dtype, {});
    store(*number, tensor.data(), dtype);
    return Node::apply(Constant{tensor}).front();
  }
  return value.dtype() == dtype ? value : map_conversion(value, dtype);
}

Value copied(const Value& value) { return map_conversion(value, value.dtype()); }

}  // namespace kiln::engine
