#include "toolchain/runner/run_protocol.hpp"

#include "base/error.hpp"
#include "base/process_table.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"
#include "schema/reasons.hpp"
#include "toolchain/cmdline/limits.hpp"
#include "toolchain/cmdline/shims.hpp"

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

void send_run_request(Channel& runner, const schema::RunRequestT& request, const Fd* stat_cache) {
  if (request.job->text.size() > limits::source_bytes.most)
    fail("it ", text_of(limits::source_bytes.reason));
  Frame frame{schema::encode(request)};
  if (stat_cache != nullptr) frame.descriptors.push_back(stat_cache->duplicate());
  runner.send(std::move(frame));
}

std::variant<RunResult, schema::PackedJob> receive_reply(Channel& runner) {
  auto frame = runner.receive();
  if (!frame) fail("kiln-run ended without a result");
  auto reply = schema::decode<schema::RunReply>(frame->payload, "outcome");
  if (reply.outcome)
    return RunResult{*std::move(reply.outcome), std::move(frame->descriptors), reply.is_early};
  if (frame->descriptors.size() != 1) schema::reject("outcome");
  return schema::PackedJob{std::move(reply.sandbox_job), std::move(frame->descriptors.front())};
}

}  // namespace kiln::toolchain
