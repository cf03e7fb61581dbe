// What "native" means on this machine.
#pragma once

#include <string>
#include <vector>

namespace kiln::toolchain {

/// Equal on two machines only if a compiler would detect the same processor on both.
std::string native_processor();

/// The compute capabilities of the visible GPUs, such as "90", without repeats. Another process
/// asks the driver, so this one holds no CUDA state and stays free to fork.
std::vector<std::string> native_gpus();

}  // namespace kiln::toolchain
