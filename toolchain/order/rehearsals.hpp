// Cheap jobs that look at the same files as a real one.
#pragma once

#include <vector>

#include "schema/job_generated.h"

namespace kiln::toolchain {

struct RehearsalJob {
  schema::JobT job;   ///< It has the real job's places, and perhaps more after them.
  bool must_succeed;  ///< Or it will not have seen everything.
};

/// One that only preprocesses, and one that links with the sources left empty. Either is left out
/// where it plainly has nothing to find outside `roots`.
std::vector<RehearsalJob> plan_rehearsals(const schema::JobT& job,
                                          const std::vector<std::string>& roots);

}  // namespace kiln::toolchain
