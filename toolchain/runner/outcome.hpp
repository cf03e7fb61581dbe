// Turns a finished compiler run into a result, and decides whether that can be cached.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/units.hpp"
#include "toolchain/runner/path_map.hpp"
#include "toolchain/trace/recording.hpp"

namespace kiln::toolchain {

/// How a compiler's process tree ran and ended.
struct ProcessOutcome {
  int status = 0;  ///< As `waitpid` gives it.
  std::string out;
  std::string err;              ///< Both streams, if the caller's are the same file.
  std::set<int> fatal_signals;  ///< Signals that ended any process, except those Kiln sent.
  bool faulted = false;         ///< A process got a signal such as SIGSEGV, even if it was caught.
  bool was_signalled = false;   ///< The caller was asked to end, and so was the compiler.
  bool timed_out = false;
  bool left_running = false;  ///< A process outlived the compiler.
  bool out_of_memory = false;
  bool truncated = false;    ///< The compiler printed more than is kept.
  bool lost_output = false;  ///< The caller's stream did not take all that was printed.
  bool traced = false;
  Duration duration{};
  uint64_t peak_memory = 0;
};

/// A resident that a run has started, for its caller to keep in place of any that it lent.
struct NewResident {
  pid_t process = 0;
  Fd socket;
};

struct RunResult {
  schema::OutcomeT outcome;
  std::vector<Fd> outputs;  ///< Sealed, in the report's order.
  bool is_early = false;    ///< kiln-run goes on, for a process that the compiler left running.
  NewResident new_resident{};
};

bool has_succeeded(const RunResult& result);
/// Whether the compiler succeeded and printed no message, and its result can be cached.
bool is_clean(const RunResult& result);

/// A compiler that hits a resource limit can print any error, and the next caller may have no
/// limit.
bool has_resource_limit();

/// Whether what the job prints goes straight on to its caller, who then needs no report of it.
inline bool relays_output(const schema::JobT& job) {
  return job.streams && !job.request->fixed_names;
}

/// Classifies a run and gathers its outputs. The outcome has no trace yet, and is `cacheable`
/// unless the run or its restated recording says otherwise.
RunResult make_result(PathMap& paths, const ProcessOutcome& run, Recording& recording);

/// An outcome that sends every caller with its key on to exact paths.
schema::OutcomeT make_lasting_redirect();

/// Sends a launcher that cannot start kiln-run on to the bare compiler. It is not cached.
RunResult make_untraced_redirect();

/// The last resort, when kiln-run has failed for `cause`: no trace, and the caller blocks.
RunResult run_directly(const schema::JobT& job, std::string cause);

}  // namespace kiln::toolchain
