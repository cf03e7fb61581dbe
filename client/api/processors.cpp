#include <kiln/processors.hpp>

#include "base/machine.hpp"

namespace kiln {

int usable_processors() { return static_cast<int>(Allocation::own().processors); }

}  // namespace kiln
