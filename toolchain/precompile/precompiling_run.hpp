// Runs a job with its leading headers precompiled, where that has been shown to change nothing.
//
// Three jobs that begin with the same headers run as usual. The first shows that they are slow.
// Beside the second, a helper process checks the headers and precompiles them. Beside the third,
// one builds the same job with them. If the two outputs are equal, later jobs load that file while
// its trace holds. One that then prints anything, or fails, is run again without it.
#pragma once

#include "toolchain/runner/traced_run.hpp"

namespace kiln::toolchain {

/// As run_job. `folder` is for a HeaderFolder. Call it before this process has run any other job.
RunResult run_job_precompiling(const schema::JobT& job, const RunContext& context,
                               const std::string& folder);

}  // namespace kiln::toolchain
