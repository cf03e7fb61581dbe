// kiln-run: everything that must not happen inside a caller's process, or the daemon's.
//
// With no arguments it reads one Errand from the socket that is its standard input, and answers
// with a Reply. With --sandboxed it reads an Order, and answers with an Outcome. When that socket
// closes, it ends the compiler and cleans up.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "schema/codec.hpp"
#include "schema/errand_generated.h"
#include "toolchain/order/fill.hpp"
#include "toolchain/order/make.hpp"
#include "toolchain/run/cuda.hpp"

namespace kiln::toolchain {
namespace {

Frame run_errand(const Frame& question, int cancel) {
  const auto errand = schema::decode<schema::Errand>(question.payload, "errand");
  Memo memo = question.descriptors.empty() ? Memo() : Memo(question.descriptors.front());
  schema::ReplyT reply;
  Frame answer;
  std::string unshared;
  try {
    if (errand.terms) {
      Order order = make_order(*errand.job, *errand.terms, {memo, cancel});
      reply.order = std::move(order.encoded);
      answer.descriptors.push_back(std::move(order.pack));
    }
  } catch (const std::runtime_error& error) {
    unshared = dynamic_cast<const Unshareable*>(&error) ? error.what() : "cannot be sent";
  }
  if (reply.order.empty()) {
    Finished finished = run_job(*errand.job, {memo, cancel});
    finished.outcome.unshared = unshared;
    reply.outcome = std::make_unique<schema::OutcomeT>(std::move(finished.outcome));
    answer.descriptors = std::move(finished.outputs);
  }
  answer.payload = schema::encode(reply);
  return answer;
}

Frame run_order(const Frame& question, const SandboxLimits& limits, int cancel) {
  Memo memo = Memo::in_sandbox(question.descriptors.at(1));
  Finished finished = fill_order(question.payload, question.descriptors[0], limits, memo, cancel);
  return {schema::encode(finished.outcome), std::move(finished.outputs)};
}

void serve(const std::function<Frame(const Frame&, int cancel)>& answer) try {
  umask(umask(0) & 0077);  // The stage must be usable. The caller gives outputs their modes.
  Channel caller{Fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3))};
  if (const auto question = caller.receive()) caller.send(answer(*question, caller.socket().get()));
} catch (const Abandoned&) {
  return;
}

}  // namespace
}  // namespace kiln::toolchain

int main(int argc, char** argv) try {
  using namespace kiln::toolchain;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty()) {
    serve(run_errand);
  } else if (arguments.front() == "--sandboxed") {
    const SandboxLimits limits = SandboxLimits::parse(std::span(arguments).subspan(1));
    serve([&](const auto& question, int cancel) { return run_order(question, limits, cancel); });
  } else if (arguments.front() == "--nvrtc") {
    // Tearing NVRTC down would take longer than many compiles.
    _exit(run_nvrtc(std::span(arguments).subspan(1)));
  } else if (arguments.front() == "--gpus") {
    print_gpus();
  } else {
    kiln::fail("kiln-run is libkiln's helper, and is not for direct use");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
