// Runs one job under a tracer, and gives its outcome and trace. For kiln-run alone.
#pragma once

#include <functional>
#include <optional>

#include "toolchain/precompile/precompiled_header.hpp"
#include "toolchain/runner/supervisor.hpp"

namespace kiln::toolchain {

/// Thrown when the process that asked for the run has gone, or has had its answer.
struct Abandoned : std::exception {};

/// What differs for a compiler that is already running.
struct ResidentRun {
  std::string scratch;  ///< The path of the run's scratch directory.
  std::function<ProcessOutcome(const Launch&, const Supervision&)> supervise;
  std::function<void(Recording&)> review;  ///< It is given the paths as the compiler had them.
};

struct RunContext {
  StatCache& stat_cache;
  int cancel;                              ///< The run is abandoned when this can be read.
  std::optional<uint64_t> memory_limit{};  ///< Set in a sandbox, and only there.
  /// Takes the result of a job that runs in place and leaves a process running.
  std::function<void(RunResult)> answer_early{};
  std::optional<PrecompiledHeader> precompiled{};  ///< For the compiler to load.
  std::optional<ResidentRun> resident{};
};

RunResult run_job(const schema::JobT& job, const RunContext& context);

struct StagedOutput {
  OutputBytes bytes;
  std::string scratch;  ///< The run's directory, which the bytes may name.
  std::string trace;
};

/// Runs a job whose last placeholder is its output, in its staging area. Nothing unless it
/// succeeds, prints nothing and could be cached.
std::optional<StagedOutput> run_staged(const schema::JobT& job, const RunContext& context);

struct ScanResult {
  Recording recording;  ///< Restated.
  bool succeeded;
  bool requires_paths;  ///< The scanned job's result would not serve other directories.
};

/// Runs a job only to learn what it looks at. It is ended before it can change a file.
ScanResult run_scan(const schema::JobT& job, const RunContext& context);

}  // namespace kiln::toolchain
