#include "toolchain/resident/resident_nvrtc.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/error.hpp"
#include "toolchain/preload/notice.hpp"
#include "toolchain/runner/run_protocol.hpp"

namespace kiln::toolchain {
namespace {

/// NVRTC keeps a little memory from each compile.
constexpr int most_runs = 1000;

/// A precompiled header does not hold the state of `#pragma pack`, so this fails if one is in
/// force.
constexpr std::string_view packing_probe = R"(
namespace kiln_probe {
struct __attribute__((aligned(256))) Wide { char first; };
struct Pair { char first; Wide second; };
typedef char IsUnpacked[sizeof(Pair) == 512 ? 1 : -1];
}
)";

bool is_read(const Access& access) {
  return access.effect == Effect::look || access.effect == Effect::look_at_link ||
         access.effect == Effect::open;
}

bool loads_library(const Access& access) {
  return is_read(access) && contains(base_name(access.path), ".so") && access.is_from_loader();
}

bool is_still_seen(const EarlierReading& reading, const Recording& recording) {
  return std::ranges::all_of(reading.observations, [&](const auto& row) {
    const auto& [path, before] = row;
    const auto now = recording.observations.find(path);
    return now != recording.observations.end() && is_unchanged(before.status, now->second.status) &&
           before.digest == now->second.digest && (!before.link || before.link == now->second.link);
  });
}

}  // namespace

RunResult ResidentNvrtc::compile(const schema::JobT& job, const RunContext& context) {
  Run run;
  return execute(job, context, run);
}

std::optional<RunResult> ResidentNvrtc::compile_with(const NvrtcHeader& header,
                                                     const schema::JobT& job,
                                                     const RunContext& context) {
  Run run{.header = &header};
  RunResult result = execute(job, context, run);
  return run.is_stale ? std::nullopt : std::optional(std::move(result));
}

std::optional<NvrtcHeader> ResidentNvrtc::precompile(std::string_view directives, schema::JobT job,
                                                     const RunContext& context) {
  job.text = concat(directives, packing_probe);
  std::erase_if(job.request->arguments, is_name_expression);
  Run run{.made = NvrtcHeader()};
  if (!is_clean(execute(job, context, run)) || !run.made.value().file) return std::nullopt;
  return std::move(run.made);
}

RunResult ResidentNvrtc::execute(const schema::JobT& job, RunContext context, Run& run) {
  context.resident = {.scratch = scratch_,
                      .supervise =
                          [&](const Launch& launch, const Supervision& supervision) {
                            return supervise(launch, supervision, run);
                          },
                      .review = [&](Recording& recording) { review(recording, run); }};
  RunResult result = run_job(job, context);
  is_spent_ |= ++runs_ >= most_runs;
  return result;
}

ProcessOutcome ResidentNvrtc::supervise(Launch launch, Supervision supervision, Run& run) {
  const Observer record = supervision.observer;
  const auto show_again = [&](const EarlierReading& reading) {
    for (Access access : reading.accesses) {
      access.process = process_.pid();  // It may have come from a thread that has ended.
      record(access);
    }
  };
  bool is_loading = process_.pid() == 0;
  supervision.observer = [&](const Access& access) {
    record(access);
    keep(access, is_loading, run);
  };
  is_loading ? process_.start(launch, supervision) : show_again(library_);
  is_loading = false;
  if (run.header != nullptr) show_again(run.header->reading);

  std::vector<std::string> options;
  const std::string header_path = scratch_ + "/tmp/leading.pch";
  if (run.made) options.push_back("--create-pch=" + header_path);
  if (run.made || run.header != nullptr) {
    // A template that is instantiated early misses the overloads that the source adds.
    options.emplace_back("--instantiate-templates-in-pch=false");
    options.emplace_back("--pch-messages=false");
  }
  launch.arguments.insert(launch.arguments.begin() + 3, options.begin(), options.end());
  ProcessOutcome outcome =
      process_.run(launch, supervision, run.header != nullptr ? &run.header->file : nullptr);
  if (run.made) run.made->file = try_open(header_path, O_RDONLY);
  return outcome;
}

void ResidentNvrtc::keep(const Access& access, bool is_loading, Run& run) {
  if (access.effect == Effect::notice && static_cast<Notice>(access.flags) == Notice::variable) {
    if (variables_.insert(access.path).second) library_.accesses.push_back(access);
  } else if (is_loading || loads_library(access)) {
    library_.accesses.push_back(access);
  } else if (run.made && is_read(access)) {
    run.made->reading.accesses.push_back(access);
  }
}

void ResidentNvrtc::review(Recording& recording, Run& run) {
  if (!is_still_seen(library_, recording)) fail("NVRTC has changed since it was loaded");
  run.is_stale = run.header != nullptr && !is_still_seen(run.header->reading, recording);
  // The cause may be that the library changed as it was loaded.
  is_spent_ |= recording.uncacheable.has_value();
  for (const Access& access : library_.accesses) {
    const auto seen = recording.observations.find(access.path);
    if (seen != recording.observations.end()) library_.observations.insert(*seen);
  }
  if (run.made) run.made->reading.observations = recording.observations;
  if (traces_library_) return;
  for (const auto& [path, observation] : library_.observations) recording.observations.erase(path);
  recording.variables = {};
  recording.variables.names.insert(variables_.begin(), variables_.end());
}

}  // namespace kiln::toolchain
