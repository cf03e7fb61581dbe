#include "toolchain/runner/run_protocol.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/process_table.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"
#include "schema/reasons.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/limits.hpp"
#include "toolchain/cmdline/shims.hpp"
#include "toolchain/key/placeholders.hpp"

namespace kiln::toolchain {

Fd start_runner(std::optional<Child>& child, const schema::JobT& job) {
  const std::string program = find_own_program("libexec/kiln/kiln-run");
  auto [near, far] = make_socket_pair();
  Launch launch{.program = program, .arguments = {program}, .descriptors = {far.get(), -1, -1}};
  set_variable(launch.environment, nested_variable, job.nesting);
  if (job.streams) {
    launch.inherits_with = far.get();
    launch.arguments.insert(launch.arguments.end(), {"--in-place", concat(far.get())});
  }
  child.emplace(launch);
  return std::move(near);
}

pid_t tracing_runner() {
  static const pid_t runner = tracer_named("kiln-run");
  return runner;
}

bool suits_resident(const schema::JobT& job) {
  // With the job's own precompiled header, NVRTC would not read the files that its trace needs.
  return job.family == schema::Family::nvrtc && job.tracer != schema::Tracer::none &&
         std::ranges::none_of(job.request->arguments, [](const std::string& argument) {
           return matches(argument, "-pch* --pch* -use-pch* --use-pch* -create-pch* --create-pch*");
         });
}

Digest resident_key(const schema::RunRequestT& request) {
  const schema::JobT& job = *request.job;
  Hasher hasher;
  hasher.field('c', job.request->compiler)
      .field('r', EnumNameResidence(request.residence))
      .field('t', EnumNameTracer(job.tracer))
      .field('p', job.request->fixed_names ? "portable" : "");  // This changes $PWD.
  for (const std::string& variable : job.environment) hasher.field('v', variable);
  // Other options reach NVRTC's optimiser and assembler, which might remember them.
  for (const std::string& argument : job.request->arguments) {
    if (!matches(argument, "-D* -U* -I* --name=* --program-name=*") &&
        !leading_placeholder(argument))
      hasher.field('a', argument);
  }
  return hasher.finish();
}

void send_run_request(Channel& runner, const schema::RunRequestT& request, const Fd* stat_cache,
                      const Fd* resident) {
  if (request.job->text.size() > limits::source_bytes.most)
    fail("it ", text_of(limits::source_bytes.reason));
  Frame frame{schema::encode(request)};
  if (stat_cache != nullptr) frame.descriptors.push_back(stat_cache->duplicate());
  if (stat_cache != nullptr && resident != nullptr)
    frame.descriptors.push_back(resident->duplicate());
  runner.send(std::move(frame));
}

Frame encode_reply(RunResult result) {
  schema::RunReplyT reply;
  reply.outcome = std::make_unique<schema::OutcomeT>(std::move(result.outcome));
  reply.is_early = result.is_early;
  reply.resident = result.new_resident.process;
  if (reply.resident != 0) result.outputs.push_back(std::move(result.new_resident.socket));
  return {schema::encode(reply), std::move(result.outputs)};
}

std::variant<RunResult, schema::PackedJob> receive_reply(Channel& runner) {
  auto frame = runner.receive();
  if (!frame) fail("kiln-run ended without a result");
  auto reply = schema::decode<schema::RunReply>(frame->payload, "outcome");
  if (reply.outcome) {
    RunResult result{*std::move(reply.outcome), std::move(frame->descriptors), reply.is_early};
    if (reply.resident == 0) return result;
    if (result.outputs.empty()) schema::reject("outcome");
    result.new_resident = {reply.resident, std::move(result.outputs.back())};
    result.outputs.pop_back();
    return result;
  }
  if (frame->descriptors.size() != 1) schema::reject("outcome");
  return schema::PackedJob{std::move(reply.sandbox_job), std::move(frame->descriptors.front())};
}

}  // namespace kiln::toolchain
