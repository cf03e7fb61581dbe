// `kiln shims`.

#include "toolchain/cmdline/shims.hpp"

#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/shim_home.hpp"
#include "toolchain/cmdline/compiler.hpp"

namespace kiln::cli {
namespace {

std::vector<std::string> compilers_on_path() {
  const std::string search_path = toolchain::without_shim_directories(environment_value("PATH"));
  std::set<std::string> names;
  for (std::string_view directory : split(search_path, ":")) {
    for (std::string& name : compilers_in(std::string(directory))) names.insert(std::move(name));
  }
  return {names.begin(), names.end()};
}

}  // namespace

int make_shims(const std::string& directory, std::vector<std::string> compilers) {
  const toolchain::Environment environment;
  for (std::string& compiler : compilers) {
    const toolchain::Compiler found = toolchain::Compiler::find(compiler, environment);
    if (found.family == toolchain::Family::nvrtc || base_name(compiler).starts_with("kiln")) {
      fail("there can be no shim for ", compiler);
    }
    if (contains(compiler, "/"))
      compiler = absolute_path(is_shim(compiler) ? found.path : compiler);
  }
  if (compilers.empty()) compilers = compilers_on_path();
  if (compilers.empty()) fail("there is no compiler on PATH");
  const std::string launcher = find_own_program("bin/kiln");
  for (const std::string& compiler : compilers) toolchain::make_shim(directory, compiler, launcher);
  return 0;
}

}  // namespace kiln::cli
