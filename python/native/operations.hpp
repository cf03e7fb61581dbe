#pragma once

#include "python/native/binding.hpp"

namespace kiln::python {

/// Every operation that makes a value from others. Each blames the line of the user's Python.
void bind_operations(nb::module_& module);

}  // namespace kiln::python
