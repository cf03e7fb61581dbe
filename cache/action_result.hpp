// The result of an action in memory: everything that a hit hands to the client.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace kiln::cache {

/// The parts are immutable and shared. A part that has not been loaded is null.
struct ActionResult {
  /// A schema::Trace: what must hold in a client's view of the file system for the result to apply.
  std::shared_ptr<const std::string> trace;
  /// A schema::Report: the status, the two streams and the named outputs.
  std::shared_ptr<const std::string> report;
  /// The files that hold the outputs' bytes (see schema/outputs.hpp).
  std::vector<std::shared_ptr<const Fd>> outputs;

  [[nodiscard]] bool is_complete() const {
    return trace && report && std::ranges::find(outputs, nullptr) == outputs.end();
  }
};

}  // namespace kiln::cache
