// Packs a caller's input files, so that a sandbox can recreate them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/memory.hpp"
#include "schema/job_generated.h"
#include "toolchain/trace/recording.hpp"

namespace kiln::toolchain {

/// Members throw Unshareable for what a sandbox cannot be given.
class InputPacker {
 public:
  explicit InputPacker(uint64_t max_bytes) : bytes_left_(max_bytes) {}

  /// Packs what is at the caller's path `here`, to appear at `there` in the sandbox. If two calls
  /// give the same `there`, the first wins.
  void add(const std::string& here, const std::string& there, const Observation& observation);

  /// Moves the file descriptions to `sandbox_job`, and returns the contents as one sealed file.
  Fd finish(schema::SandboxJobT& sandbox_job) &&;

 private:
  schema::InputNodeT* add_node(const std::string& path, schema::NodeType type,
                               const std::string& target = "");
  void add_file(const std::string& here, const std::string& there, const Status& status);

  uint64_t bytes_left_;
  Fd input_files_ = make_memory_file("kiln-inputs");
  std::vector<std::unique_ptr<schema::InputNodeT>> nodes_;
  std::set<std::string> node_paths_;
  std::vector<std::string> listed_;  ///< Paths that the compiler saw in a directory listing.
  std::map<std::pair<uint64_t, uint64_t>, std::string> by_inode_;
  std::map<Digest, std::vector<uint32_t>> ages_;  ///< The distinct mtimes of equal files.
};

}  // namespace kiln::toolchain
