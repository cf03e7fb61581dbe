#pragma once

#include "python/native/binding.hpp"

namespace kiln::python {

/// Borrowing other libraries' arrays, and lending them Kiln's.
void bind_dlpack(nb::module_& module);

}  // namespace kiln::python
