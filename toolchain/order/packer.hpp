// Describes a caller's files so that a sandbox can have their like.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/memory.hpp"
#include "schema/job_generated.h"
#include "toolchain/trace/recorder.hpp"

namespace kiln::toolchain {

/// Members throw Unshareable for what a sandbox cannot be given.
class Packer {
 public:
  explicit Packer(uint64_t max_bytes) : room_(max_bytes) {}

  /// Has `there` in the sandbox be what is at `here`. The first to claim a path keeps it.
  void add(const std::string& here, const std::string& there, const Sighting& sighting);

  /// Moves the nodes to `order`, and gives the pack.
  Fd finish(schema::OrderT& order) &&;

 private:
  schema::NodeT* add_node(const std::string& path, schema::Form form,
                          const std::string& target = "");
  void add_file(const std::string& here, const std::string& there, const Status& status);

  uint64_t room_;
  Fd pack_ = make_memory_file("kiln-pack");
  std::vector<std::unique_ptr<schema::NodeT>> nodes_;
  std::set<std::string> claimed_;
  std::vector<std::string> listed_;  ///< Names that were seen in a directory, and no more.
  std::map<std::pair<uint64_t, uint64_t>, std::string> by_inode_;
  std::map<Digest, std::vector<uint32_t>> ages_;  ///< The distinct mtimes of equal files.
};

}  // namespace kiln::toolchain
