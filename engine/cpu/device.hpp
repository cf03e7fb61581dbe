#pragma once

#include <memory>

#include "engine/runtime/device.hpp"

namespace kiln::engine::cpu {

/// The processors that this program runs on. `threads` is CompileOptions::threads.
std::unique_ptr<Device> make_device(int threads);

}  // namespace kiln::engine::cpu
