// Runs jobs in one NVRTC process, and gives each the trace that a fresh process would have had.
//
// NVRTC does not look again at what it has loaded, or at the files of a precompiled header. So the
// accesses that read those are kept, and each job's recorder is shown them before it starts. The
// job's result stands only if that recorder finds each file as it was when NVRTC read it.
#pragma once

#include <set>

#include "toolchain/resident/nvrtc_process.hpp"
#include "toolchain/runner/traced_run.hpp"

namespace kiln::toolchain {

/// Something that NVRTC read for an earlier job, and still uses.
struct EarlierReading {
  std::vector<Access> accesses;
  Observations observations;
};

struct NvrtcHeader {
  Fd file;                 ///< It has no name, and suits only the process that made it.
  EarlierReading reading;  ///< All but what the library holds.
};

/// Its members throw when the process cannot be used any more.
class ResidentNvrtc {
 public:
  /// With `traces_library` false, traces leave out NVRTC itself and all that loading it needed.
  explicit ResidentNvrtc(bool traces_library) : traces_library_(traces_library) {}

  RunResult compile(const schema::JobT& job, const RunContext& context);
  /// Nothing if a file has changed since the header was made.
  std::optional<RunResult> compile_with(const NvrtcHeader& header, const schema::JobT& job,
                                        const RunContext& context);
  /// Precompiles the directives that the job's source begins with. Nothing if that prints anything,
  /// or would lose any of their effect.
  std::optional<NvrtcHeader> precompile(std::string_view directives, schema::JobT job,
                                        const RunContext& context);

  /// Whether it should take no more jobs.
  [[nodiscard]] bool is_spent() const { return is_spent_; }

 private:
  struct Run {
    const NvrtcHeader* header = nullptr;  ///< The one to use.
    std::optional<NvrtcHeader> made{};    ///< Set beforehand, if it is to make one.
    bool is_stale = false;
  };

  RunResult execute(const schema::JobT& job, RunContext context, Run& run);
  ProcessOutcome supervise(Launch launch, Supervision supervision, Run& run);
  void keep(const Access& access, bool is_loading, Run& run);
  void review(Recording& recording, Run& run);

  bool traces_library_;
  /// Every job has this scratch directory, since a precompiled header holds the paths in it.
  std::string scratch_ = ScratchDirectory().path();
  EarlierReading library_;
  std::set<std::string> variables_;  ///< NVRTC may ask for one only once.
  int runs_ = 0;
  bool is_spent_ = false;
  NvrtcProcess process_;
};

}  // namespace kiln::toolchain
