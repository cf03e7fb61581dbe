// From a compiler command to the request that keys it and the job that runs it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/codec.hpp"
#include "toolchain/compiler.hpp"
#include "toolchain/trace/inspector.hpp"

namespace kiln::toolchain {

/// Source that the command names as a file, but whose place and name do not matter.
struct SourceText {
  std::string name;
  std::string_view text;
  bool is_file = false;  ///< It is that file's text, and with exact paths the file is used.
};

struct Command {
  std::string signature;
  Compiler compiler;
  std::vector<std::string> words;  ///< After argv[0]. They name the output with -o.
  std::optional<SourceText> source{};
  std::shared_ptr<const Environment> environment{};
  bool portable = false;   ///< Whether to try portable paths first.
  bool stands_in = false;  ///< As in schema::Request.
  bool has_small_inputs = false;
};

struct Plan {
  schema::RequestT request;
  std::vector<std::string> paths;  ///< The caller's path for each of the request's places.
  /// Set if the command is past one of the limits: that reason. It can then be run, but not asked
  /// for.
  const char* excess = nullptr;
};

/// With `portable`, and unless an option forbids it, the command's directories become places.
/// Reads the command's input files.
Plan make_plan(const Command& command, bool portable, Inspector& inspector);

/// Complete but for the tracer and the time limit.
schema::JobT make_job(const Command& command, const Plan& plan);

/// The request, with the text of those inputs that are sources of modest size.
schema::RecipeT make_recipe(const Command& command, const Plan& plan);

}  // namespace kiln::toolchain
