#pragma once

#include <cstdlib>
#include <string_view>

#include <kiln/cuda.hpp>

namespace kiln::test {

/// An emulated GPU that this process has not used yet.
inline Gpu fresh_emulator() {
  static int used = 0;
  return Gpu::emulated(++used);
}

/// For tests that are tagged [gpu]: the real one if TEST_DEVICE is "cuda", or else a fresh
/// emulator. Those that ruin it are tagged [fault] instead, and on a real one need a process of
/// their own.
inline Gpu test_gpu() {
  const char* name = std::getenv("TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "cuda" ? Gpu::open() : fresh_emulator();
}

}  // namespace kiln::test
