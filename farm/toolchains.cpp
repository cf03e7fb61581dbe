#include "farm/toolchains.hpp"

#include <poll.h>

#include <csignal>

#include "base/error.hpp"
#include "base/files.hpp"
#include "daemon/log.hpp"
#include "schema/reasons.hpp"
#include "toolchain/key/plan.hpp"
#include "toolchain/runner/run_protocol.hpp"
#include "toolchain/trace/trace_checker.hpp"

namespace kiln::farm {
namespace {

using toolchain::Compiler;
using toolchain::Family;
using Words = std::vector<std::string>;

constexpr int probe_milliseconds = 60'000;

constexpr std::string_view standard_headers = R"(#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __cplusplus
#include <vector>
#endif
)";

std::vector<Compiler> find_compilers(const Settings& settings) {
  const toolchain::Environment environment;
  std::vector<Compiler> found;
  Words directories{"/usr/bin", "/usr/local/bin", "/usr/local/cuda/bin"};
  for (const std::string& root : settings.toolchain_roots) directories.push_back(root + "/bin");
  Words names{"nvrtc"};
  for (const std::string& directory : directories) {
    for (const char* name : {"cc", "c++", "gcc", "g++", "clang", "nvcc"})
      names.push_back(concat(directory, '/', name));
  }
  for (const std::string& name :
       settings.farm_compilers.empty() ? names : settings.farm_compilers) {
    try {
      found.push_back(Compiler::find(name, environment));
    } catch (const std::runtime_error&) {
      if (!settings.farm_compilers.empty()) throw;
    }
  }
  return found;
}

Words variables_for(const Compiler& compiler) {
  return {concat("PATH=", toolchain::nowhere, ':', directory_name(compiler.path), ":/usr/bin")};
}

toolchain::Command probe_command(const Compiler& compiler) {
  const bool is_c = compiler.family == Family::gcc && !contains(base_name(compiler.path), "++");
  const std::string source = compiler.is_cuda() ? "probe.cu" : is_c ? "probe.c" : "probe.cpp";
  Words words{source, "-o", "probe.ptx"};
  if (compiler.family == Family::nvcc) words = {"-cubin", source, "-o", "probe.cubin"};
  if (!compiler.is_cuda()) words = {"-shared", "-fPIC", source, "-o", "probe.so"};
  return {
      .signature = "",
      .compiler = compiler,
      .words = words,
      .source = {{source, compiler.is_cuda() ? "__global__ void probe() {}\n" : standard_headers}},
      .environment = std::make_shared<toolchain::Environment>()};
}

}  // namespace

Toolchains::Toolchains(const Settings& settings, const Words& roots) {
  for (Compiler& compiler : find_compilers(settings)) {
    compiler.name = compiler.path = real_path(compiler.path).value_or("");
    if (!compiler.wrapper && is_within_any(compiler.path, roots)) {
      known_[compiler.path].compiler = compiler;
    } else if (!settings.farm_compilers.empty()) {
      fail("bad value for farm_compilers: ", compiler.path,
           " is a wrapper, or outside the toolchain roots");
    }
  }
}

std::map<std::string, std::string> Toolchains::fingerprints() {
  std::map<std::string, std::string> working;
  for (const auto& [path, known] : known_) {
    if (const auto found = fingerprint(path)) working[path] = *found;
  }
  return working;
}

std::optional<std::string> Toolchains::fingerprint(const std::string& compiler) {
  const auto found = known_.find(real_path(compiler).value_or(""));
  if (found == known_.end()) return std::nullopt;
  Known& known = found->second;
  const std::lock_guard lock(known.mutex);
  const auto now = std::chrono::steady_clock::now();
  if (!known.fingerprint && now < known.next_try) return std::nullopt;
  if (known.fingerprint) {
    toolchain::TraceChecker checker(stat_cache_,
                                    toolchain::Environment(variables_for(known.compiler)));
    if (!checker.file_difference(schema::view<schema::Trace>(known.trace, "trace"), known.paths))
      return known.fingerprint;
  }
  known.fingerprint.reset();
  try {
    probe(known);
  } catch (const std::runtime_error& error) {
    daemon::log(daemon::Level::warning, "cannot use ", known.compiler.path,
                " with the farm: ", error.what());
    known.next_try = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  }
  return known.fingerprint;
}

// No caller has any say in this command, so it needs no sandbox.
void Toolchains::probe(Known& known) {
  const toolchain::Command command = probe_command(known.compiler);
  toolchain::FileInspector inspector(stat_cache_);
  const auto plan = toolchain::make_plan(command, toolchain::PathKeying::portable, inspector);
  schema::RunRequestT request;
  request.job = std::make_unique<schema::JobT>(toolchain::make_job(command, plan));
  request.job->environment = variables_for(known.compiler);
  request.job->tracer = schema::Tracer::any;
  request.job->time_limit = probe_milliseconds;
  std::optional<Child> child;
  Channel runner(toolchain::start_runner(child, *request.job));
  toolchain::send_run_request(runner, request, &stat_cache_file_);
  pollfd reply{runner.socket().get(), POLLIN, 0};
  if (uninterrupted([&] { return poll(&reply, 1, probe_milliseconds + 5000); }) == 0) {
    kill(child.value().pid(), SIGKILL);
    fail("kiln-run does not answer");
  }
  auto outcome = std::get<toolchain::RunResult>(toolchain::receive_reply(runner)).outcome;
  const auto report = schema::decode<schema::Report>(outcome.report, "report");
  if (outcome.reuse != schema::Reuse::cacheable || report.status != 0 || report.outputs.empty())
    fail("it cannot build a trial module: ", text_of(outcome.reason), report.err);
  Hasher hasher;
  hasher.field('g', concat(schema::generation));  // Workers must follow the host's rules.
  for (const schema::Fact* fact : *schema::view<schema::Trace>(outcome.trace, "trace").facts()) {
    const std::string_view path = fact->path()->string_view();
    if (fact->hash() == nullptr || fact->listed() || !path.starts_with('/')) continue;
    hasher.field('p', path).field('h', schema::hash_cast<Digest>(*fact->hash()));
  }
  known.fingerprint = hasher.finish().hex().substr(0, 16);
  known.trace = std::move(outcome.trace);
  known.paths = plan.paths;
}

}  // namespace kiln::farm
