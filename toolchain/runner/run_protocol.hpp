// The caller's side of kiln-run.
#pragma once

#include <array>
#include <csignal>
#include <optional>
#include <variant>

#include "base/channel.hpp"
#include "base/digest.hpp"
#include "base/process.hpp"
#include "schema/run_generated.h"
#include "toolchain/package/sandbox_limits.hpp"
#include "toolchain/runner/outcome.hpp"

namespace kiln::toolchain {

inline constexpr std::array ending_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
/// A launcher tells its kiln-run of an ending signal by this one, with the number as its value. The
/// two are kept apart because a signal to the whole process group has reached the compiler already.
inline int forwarded_signal() { return SIGRTMIN; }

/// Starts kiln-run as `child`, and returns a socket to it. Closing the socket ends kiln-run.
Fd start_runner(std::optional<Child>& child, const schema::JobT& job);

/// The kiln-run that traces this process, or zero. Its environment has the job's `nesting`.
pid_t tracing_runner();

/// Whether an argument of an NVRTC job asks for a lowered name.
inline bool is_name_expression(std::string_view argument) {
  return argument.starts_with("--name=");
}

/// Whether a job may run in a resident NVRTC.
bool suits_resident(const schema::JobT& job);
/// Equal for the requests that may share a resident.
Digest resident_key(const schema::RunRequestT& request);

/// `stat_cache` may be null, and `resident` is sent only with one.
void send_run_request(Channel& runner, const schema::RunRequestT& request, const Fd* stat_cache,
                      const Fd* resident = nullptr);

Frame encode_reply(RunResult result);
/// Blocks. The reply is a packed job only if the request had sandbox capabilities.
std::variant<RunResult, schema::PackedJob> receive_reply(Channel& runner);

}  // namespace kiln::toolchain
