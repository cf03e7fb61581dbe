// From a scalar op to a node: promotion, and the conversions that it calls for.
#pragma once

#include <string_view>
#include <vector>

#include <kiln/value.hpp>

namespace kiln::engine {

/// Applies the table's row of that name, first converting the operands as its type rule says.
/// Throws Error, naming the op, if the rule refuses them.
Value elementwise(std::string_view name, std::vector<Value> operands);

/// `value` as a `dtype`. A plain number is converted now, and no longer adapts.
Value converted(const Value& value, DType dtype);

/// The same elements, in memory of their own.
Value copied(const Value& value);

}  // namespace kiln::engine
