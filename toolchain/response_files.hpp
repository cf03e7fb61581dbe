// Arguments that are read from files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "toolchain/compiler.hpp"

namespace kiln::toolchain {

/// The words of a response file, by GCC's rules for quotes and backslashes.
std::vector<std::string> split_response_file(std::string_view text);

struct Expansion {
  std::vector<std::string> words;
  /// Set if the command is past one of the limits: that reason. Its words are then as they were.
  const char* excess = nullptr;
};

/// Replaces each `@file` (for nvcc, each `--options-file`) by its words. One that cannot be read
/// stays, for the compiler to report.
Expansion expand_response_files(std::vector<std::string> words, Family family);

}  // namespace kiln::toolchain
