// The result of a compiler command, with placeholders expanded to the caller's paths.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kiln/client.hpp>

#include "base/units.hpp"
#include "schema/reasons.hpp"
#include "toolchain/key/plan.hpp"

namespace kiln::client {

struct OutputFile {
  std::string path;  ///< Where the command said to write it. Nothing has been written there.
  Fd bytes;          ///< Sealed; but for the launcher perhaps good only for schema::copy_output.
  bool executable;
  schema::OutputEffect effect;
  std::optional<mode_t> mode;  ///< Unless it has all that the umask allows.
};

struct CommandResult {
  Origin origin = Origin::uncached;
  schema::Reuse reuse = schema::Reuse::cacheable;
  schema::Reason reason{};  ///< What cut it short, or else why it is uncached.
  std::string detail{};
  Duration saved{};  ///< How long the build took, if this command reused its result.
  /// There is no result: the launcher must run the bare compiler.
  bool needs_bare = false;
  /// The compiler has run with the caller's files and streams. What this result has of those is
  /// only what is still to be done.
  bool has_run_in_place = false;
  bool has_run_as_it_is = false;  ///< It ran in place, and with no staged path.
  int status = 0;
  int signal = 0;
  std::string out{};
  std::string err{};
  std::vector<OutputFile> outputs{};

  [[nodiscard]] std::string explanation() const { return describe(reason, detail); }
  /// Whether the run was ended by a signal, the time limit or a lack of resources.
  [[nodiscard]] bool was_cut_short() const {
    return reuse == schema::Reuse::interrupted || reuse == schema::Reuse::timed_out;
  }

  /// Fills in what the report says, and takes the outputs. Throws if they do not fit the plan.
  void read_report(const schema::Report& report, std::span<Fd> files,
                   const toolchain::Command& command, const toolchain::Plan& plan,
                   toolchain::StatCache& stat_cache);
};

}  // namespace kiln::client
