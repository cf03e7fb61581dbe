// What the C++ sources of all CPU kernels have in common.
#pragma once

#include <string>

#include <kiln/client.hpp>

#include "engine/scalar/program.hpp"

namespace kiln::engine::cpu {

/// The specifiers of each scalar op's function in a kernel.
inline constexpr const char* inline_specifiers = "__attribute__((always_inline)) static inline";

/// A source that includes no header. Its text is written for CombinableSource.
struct KernelSource {
  KernelSource() = default;
  KernelSource(std::string signature, std::string text);
  /// For a function that calls the ops of `program`.
  KernelSource(const Program& program, const std::string& function);

  Request request;
  std::string suffix;
};

}  // namespace kiln::engine::cpu
