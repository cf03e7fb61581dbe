// A resident is a kiln-run that stays for one caller's next NVRTC jobs, and precompiles the headers
// that they share. It ends when the caller does, or has had no job for a while.
//
// The caller holds a socket to it, and lends that to the kiln-run that it starts for each job. An
// idle resident has sent one frame there, with its view. A kiln-run that takes the frame and has
// the same view sends its job, with a socket for the reply. Closing that one abandons the job.
//
// A resident replies only with a success. For anything else, and while it is busy, the kiln-run
// runs a fresh NVRTC. So no failure can come from a resident.
#pragma once

#include "base/channel.hpp"
#include "schema/run_generated.h"
#include "toolchain/runner/traced_run.hpp"

namespace kiln::toolchain {

/// Passes a job on to the caller's resident, or to a new one. `lent` is the request's descriptors.
/// Nothing if a fresh NVRTC is to run it.
std::optional<RunResult> ask_resident(const schema::RunRequestT& request, std::span<const Fd> lent,
                                      int cancel);

/// The resident's side.
void serve_as_resident(Channel& callers, const std::string& view);

}  // namespace kiln::toolchain
