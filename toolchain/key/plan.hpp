// From a compiler command to the request that keys it and the job that runs it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/codec.hpp"
#include "toolchain/cmdline/compiler.hpp"
#include "toolchain/key/path_keying.hpp"
#include "toolchain/trace/file_inspector.hpp"

namespace kiln::toolchain {

/// Source text that the command names as a file, but whose directory and name do not matter.
struct SourceText {
  std::string name;
  std::string_view text;
  bool is_file = false;  ///< `name` is a real file, which is used unless paths are portable.
};

/// What the caller's standard input held, for a command that names it as a source.
struct StandardInput {
  std::string text;
  bool is_file = false;  ///< Otherwise it was a pipe, which cannot be read twice.
};

struct Command {
  std::string signature;
  Compiler compiler;
  std::vector<std::string> words;  ///< After argv[0]. A library's name the output with -o.
  std::optional<SourceText> source{};
  std::shared_ptr<const Environment> environment{};
  PathKeying keying = PathKeying::exact;  ///< The keying to try first.
  bool from_launcher = false;             ///< As in schema::CompileRequest.
  bool has_small_inputs = false;
  /// If set, the compiler has the caller's own descriptors and its outputs are for the caller.
  /// Otherwise a launcher's command only fills the cache, and its writes are undone.
  bool runs_in_place = false;
  std::optional<StandardInput> input{};
  bool is_combinable = false;  ///< Its source has the mark of detail::combinable.
};

struct Plan {
  schema::CompileRequestT request;
  std::vector<std::string> paths;  ///< The caller's path for each of the request's placeholders.
  /// The limit that the command exceeds, if any. Such a command can be run, but not cached.
  Reason excess{};
};

/// Replaces the directories that `keying` leaves out of the key by placeholders. If an option
/// forbids that, paths are exact. Reads the command's input files.
Plan make_plan(const Command& command, PathKeying keying, FileInspector& inspector);

/// The job that runs a plan. The caller still has to set its tracer and time limit.
schema::JobT make_job(const Command& command, const Plan& plan);

bool is_text_of(const schema::InputT& input, std::string_view text);

/// The request, with the text of those inputs that are sources of modest size.
schema::RecipeT make_recipe(const Command& command, const Plan& plan);

}  // namespace kiln::toolchain
