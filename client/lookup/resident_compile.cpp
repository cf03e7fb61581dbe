#include "client/lookup/resident_compile.hpp"

#include <poll.h>

#include "client/build/runner.hpp"
#include "client/lookup/lookup_request.hpp"
#include "schema/outputs.hpp"
#include "toolchain/cmdline/arguments.hpp"

namespace kiln::client {
namespace {

schema::JobT job_for(const NvrtcProgram& program, toolchain::StatCache& stat_cache) {
  const toolchain::Command command{
      .signature = "",
      .compiler = {"nvrtc", program.library, toolchain::Family::nvrtc},
      .words = {"kernel.cu", "-o", "kernel.products"},
      .source = toolchain::SourceText{"kernel.cu", program.source},
      .environment = std::make_shared<toolchain::Environment>(environment_without_shims())};
  toolchain::FileInspector inspector(stat_cache);
  schema::JobT job = toolchain::make_job(
      command, toolchain::make_plan(command, toolchain::PathKeying::exact, inspector));
  // These go in after the planning, so that NVRTC gets them exactly as the program gave them.
  std::vector<std::string> words = program.options;
  words.push_back("--program-name=" + program.name);
  for (const std::string& expression : program.name_expressions)
    words.push_back("--name=" + expression);
  job.request->arguments.insert(job.request->arguments.begin() + 1, words.begin(), words.end());
  return job;
}

}  // namespace

std::optional<ResidentCompile> compile_in_resident(const NvrtcProgram& program,
                                                   ConnectionPool& pool, Connection& connection) {
  // NVRTC refuses these, but kiln-run would take them for its own.
  const auto is_runners = [](const auto& it) {
    return toolchain::matches(it, "--name=* --program-name=*");
  };
  if (std::ranges::any_of(program.options, is_runners)) return std::nullopt;
  schema::RunRequestT request;
  request.job = std::make_unique<schema::JobT>(job_for(program, connection.stat_cache()));
  request.job->tracer = tracer_for(pool.settings().tracer);
  request.residence = schema::Residence::only_precompiled;
  if (!toolchain::suits_resident(*request.job)) return std::nullopt;

  Runner runner(std::move(request), std::nullopt, &connection.stat_cache_file(), &pool.residents());
  const auto period =
      static_cast<int>(connection.stall_timeout().count() / Runner::checks_per_timeout);
  for (pollfd reply{runner.descriptor(), POLLIN, 0};
       reply.fd >= 0 && poll(&reply, 1, period + 1) <= 0;)
    runner.check_progress(all_processes());
  auto result = std::get<toolchain::RunResult>(runner.collect());
  if (result.outcome.reuse != schema::Reuse::cacheable) return std::nullopt;

  const auto& report = schema::view<schema::Report>(result.outcome.report, "report");
  if (schema::items(report.outputs()).size() != 1) return std::nullopt;
  const std::string encoded = schema::read_output(*report.outputs()->Get(0), result.outputs);
  ResidentCompile compiled{{}, std::move(result.outcome.trace)};
  for (auto& product : schema::decode<schema::NvrtcProducts>(encoded, "products").products)
    compiled.products[product->name] = std::move(product->bytes);
  return compiled;
}

}  // namespace kiln::client
