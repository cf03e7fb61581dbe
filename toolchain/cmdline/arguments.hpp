// Compiler command lines, understood just far enough to find the paths in them.
//
// An option that is not understood stays in the key word for word, and the trace sees whatever it
// makes the compiler read. So a gap in the option tables can cost a hit, but never correctness.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "toolchain/cmdline/compiler.hpp"

namespace kiln::toolchain {

enum class Meaning {
  other,
  input,      ///< A source, object or library.
  directory,  ///< To be searched for headers or libraries.
  header,     ///< Included before the source.
  output,
  depfile,
};

struct Argument {
  Meaning meaning = Meaning::other;
  std::string option;  ///< Empty for an input. It keeps any "=" that joins it to its value.
  std::string value{};
  bool separate = false;     ///< The value is a separate word.
  bool lacks_value = false;  ///< The option needs a value, but is the last word.

  /// Appends the words that this argument was parsed from, with `new_value` as its value.
  void write(std::vector<std::string>& words, const std::string& new_value) const;
};

std::vector<Argument> parse_arguments(std::span<const std::string> words, Family family);

/// The arguments of a job, after argv[0]. Their paths are patterns.
std::vector<Argument> arguments_of(const schema::JobT& job);

/// For each argument, the language that it is compiled as: an -x option's value, or else its
/// extension, "header" or "fortran". Empty for anything that is not compiled.
std::vector<std::string> languages_of(std::span<const Argument> arguments);

/// Whether `word` is one of `patterns`, which are separated by spaces. A final * matches anything.
bool matches(std::string_view word, std::string_view patterns);

bool has_option(std::span<const Argument> arguments, std::string_view patterns);

/// The options that ask for a depfile beside the compiler's other work.
inline constexpr std::string_view depfile_options =
    "-MD -MMD --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile";
bool names_depfile_target(const Argument& argument);
bool concerns_depfile(const Argument& argument);
/// Whether an option stops the compiler short of linking.
bool names_step(const Argument& argument);

}  // namespace kiln::toolchain
