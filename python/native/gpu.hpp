#pragma once

#include "python/native/binding.hpp"

namespace kiln::python {

/// All of <kiln/cuda.hpp> that is not for calling the driver directly.
void bind_gpu(nb::module_& module);

}  // namespace kiln::python
