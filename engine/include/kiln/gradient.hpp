// Reverse-mode differentiation. A gradient is a value like any other, and has gradients itself.
#pragma once

#include <vector>

#include <kiln/export.h>
#include <kiln/value.hpp>

namespace kiln {

/// The gradient of `cost`, a real with a single element, with respect to the real value `x`. It has
/// the type and shape of `x`. Nothing flows through integers, and where nothing flows it is zero.
KILN_EXPORT Value grad(const Operand& cost, const Value& x);
/// The same for several values. They share one backward pass, even through a scan.
KILN_EXPORT std::vector<Value> gradients(const Operand& cost, const std::vector<Value>& xs);

/// `a`, which gradients treat as a constant.
KILN_EXPORT Value stop_gradient(const Operand& a);

}  // namespace kiln
