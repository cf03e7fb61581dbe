#pragma once

#include <memory>

#include "engine/runtime/backend.hpp"

namespace kiln::engine::cpu {

/// The processors that this program runs on. `threads` is CompileOptions::threads.
std::unique_ptr<Backend> make_backend(int threads);

}  // namespace kiln::engine::cpu
