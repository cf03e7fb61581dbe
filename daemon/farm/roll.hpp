// Which workers there are.
#pragma once

#include <vector>

#include "daemon/farm/bus.hpp"
#include "schema/farm_generated.h"

namespace kiln::farm {

/// Those that answer within a moment, by name.
std::vector<schema::WorkerStateT> call_roll(Bus& bus);

}  // namespace kiln::farm
