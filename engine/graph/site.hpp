// Where in the user's program each node came from.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <kiln/value.hpp>

namespace kiln::engine {

/// A call of a public operation. All the nodes that it made, and those that replace them, share it.
struct Site {
  std::string operation;
  std::string file;
  int line;
};

/// Null for a node that no operation made, such as an input.
using SharedSite = std::shared_ptr<const Site>;

/// "matmul at model.cpp:12"
std::string to_string(const SharedSite& site);

/// While it lives, the nodes that this thread makes belong to one site.
class Blame {
 public:
  /// For a public operation. If another one is using it, that one keeps the blame.
  Blame(std::string_view operation, Location location);
  /// For what stands in for an existing node.
  explicit Blame(SharedSite site);
  Blame(const Blame&) = delete;
  Blame& operator=(const Blame&) = delete;
  ~Blame();

  static SharedSite current();

 private:
  SharedSite site_;
  const Blame* outer_;
};

/// Throws Error for a misuse of the operation that has the blame.
[[noreturn]] void refuse(const std::string& cause);

}  // namespace kiln::engine
