// How much of the machine this process may use.
#pragma once

#include <kiln/export.h>

namespace kiln {

/// How many threads can run at once, by this process's affinity and the CPU quota of its container
/// or job.
[[nodiscard]] KILN_EXPORT int usable_processors();

}  // namespace kiln
