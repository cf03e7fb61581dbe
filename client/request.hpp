// From a public Request to a compiler command.
#pragma once

#include <map>

#include <kiln/client.hpp>

#include "client/pool.hpp"
#include "toolchain/plan.hpp"

namespace kiln::client {

/// Takes one look at the environment and at each compiler, for a whole batch.
class Translator {
 public:
  explicit Translator(Pool& pool) : pool_(pool) {}

  /// The command refers to the request's source. Throws Error if the request contradicts itself,
  /// and std::runtime_error if the machine lacks something that it names.
  toolchain::Command translate(const Request& request);

 private:
  const toolchain::Compiler& find_compiler(const std::string& name);

  Pool& pool_;
  std::shared_ptr<const toolchain::Environment> environment_ =
      std::make_shared<toolchain::Environment>();
  std::map<std::string, toolchain::Compiler> compilers_;
};

/// What the compiler calls the request's source.
std::string source_name(const Request& request);

}  // namespace kiln::client
