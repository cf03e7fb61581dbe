#include "toolchain/trace/variable_checker.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/key/target.hpp"
#include "toolchain/trace/file_inspector.hpp"
#include "toolchain/trace/output_state.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;
using Change = std::optional<std::string>;

std::string describe_limits() {
  std::string text;
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    rlimit limit{};
    getrlimit(static_cast<__rlimit_resource>(resource), &limit);
    text += concat(limit.rlim_cur, ' ', limit.rlim_max, ' ');
  }
  return text;
}

bool has_digest(const schema::Hash& hash, Text value) {
  return schema::hash_cast<Digest>(hash) == Digest::of(value);
}

std::string spell(const schema::Variable& variable) {
  const Text name = variable.name()->string_view();
  return variable.value() == nullptr ? std::string(name)
                                     : concat(name, '=', variable.value()->string_view());
}

Change compare(const schema::Variables& then, const Environment& environment) {
  auto text_of = [](const flatbuffers::String* text) { return text->string_view(); };
  auto name_of = [](const schema::Variable* variable) { return variable->name()->string_view(); };
  auto less = [&](const flatbuffers::String* one, Text other) { return text_of(one) < other; };
  auto is_named = [&](Text name) {
    const auto found = std::lower_bound(then.names()->begin(), then.names()->end(), name, less);
    return found != then.names()->end() && text_of(*found) == name;
  };
  auto was_consulted = [&](Text name) {
    return is_named(name) ||
           std::any_of(then.prefixes()->begin(), then.prefixes()->end(),
                       [&](const auto* prefix) { return has_prefix(name, text_of(prefix)); });
  };
  auto explain = [&](Text name, const std::string& change) {
    return is_named(name) ? change : change + ", and one of its programs can read any variable";
  };
  std::vector<Text> matched;
  for (const Text variable : environment.variables()) {
    const Text name = variable.substr(0, variable.find('='));
    if (name == variable || !was_consulted(name)) continue;
    const Text shown = is_known_variable(name) ? variable : name;
    const auto old = std::find_if(then.set()->begin(), then.set()->end(),
                                  [&](const auto* each) { return name_of(each) == name; });
    if (old == then.set()->end()) return explain(name, concat(shown, " was set"));
    if (!has_digest(*old->hash(), variable.substr(name.size() + 1)))
      return explain(name, old->value() == nullptr ? concat(name, " changed")
                                                   : concat(spell(**old), " became ", shown));
    matched.push_back(name);
  }
  for (const schema::Variable* old : *then.set()) {
    if (!among(name_of(old), matched)) return explain(name_of(old), spell(*old) + " was unset");
  }
  for (const schema::Variable* old : *then.properties()) {
    if (!has_digest(*old->hash(), property_of_process(name_of(old))))
      return concat(name_of(old), " changed");
  }
  return std::nullopt;
}

Change compare(const schema::LibrarySearch& then, Text library_path) {
  if (has_digest(*then.hash(), library_path)) return std::nullopt;
  for (const schema::Program* library : *then.libraries()) {
    const Text name = library->name()->string_view();
    if (find_library(name, library_path) != library->path()->string_view())
      return concat("LD_LIBRARY_PATH leads to another ", name);
  }
  return std::nullopt;
}

}  // namespace

std::string property_of_process(std::string_view name) {
  if (name == property::limits) return describe_limits();
  if (name == property::processor) return native_processor();
  if (name == property::umask) return concat(current_umask());
  if (name == property::standard_input)
    return status_of("/proc/self/fd/0").is_same_file(status_of("/dev/null")) ? "null" : "other";
  if (name.starts_with(property::descriptor)) {  // Kiln's own descriptors are all close-on-exec.
    const std::string number(name.substr(property::descriptor.size()));
    return fcntl(std::strtol(number.c_str(), nullptr, 10), F_GETFD) == 0 ? "open" : "closed";
  }
  if (struct stat status{}; name.starts_with(property::mode)) {
    const std::string path(name.substr(property::mode.size()));
    return stat(path.c_str(), &status) == 0 ? concat(status.st_mode) : "";
  }
  utsname system{};
  uname(&system);
  return concat(system.nodename, ' ', system.release, ' ', system.version, ' ', getuid(), ' ',
                getgid(), ' ', available_processors());
}

bool has_prefix(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && !name.starts_with("KILN_") && name != "_";
}

std::string find_library(std::string_view name, std::string_view library_path) {
  if (library_path.empty()) return "";
  for (const Text entry : split(library_path, ":;")) {
    const std::string directory(entry.empty() ? "." : entry);
    auto has = [&](Text child) { return status_of(concat(directory, '/', child)).error == 0; };
    // The loader would expand a `$`, and look in these first. Only the same value will do then.
    constexpr std::array variants{"glibc-hwcaps", "tls",      "x86_64",
                                  "haswell",      "avx512_1", "aarch64"};
    if (contains(entry, "$") || std::ranges::any_of(variants, has))
      return std::string(library_path);
    if (has(name)) return normalize_path(concat(directory, '/', name));
  }
  return "";
}

std::optional<std::string> variable_difference(const schema::Trace& trace,
                                               const Environment& environment) {
  Change change;
  if (trace.variables() != nullptr) change = compare(*trace.variables(), environment);
  if (!change && trace.library_search() != nullptr)
    change = compare(*trace.library_search(), environment.value("LD_LIBRARY_PATH"));
  return change;
}

}  // namespace kiln::toolchain
