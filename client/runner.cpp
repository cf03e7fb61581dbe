#include "client/runner.hpp"

#include "base/error.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"

namespace kiln::client {

Runner::Runner(schema::ErrandT errand, const Fd* memo) : errand_(std::move(errand)) {
  try {
    // The far end is closed again before any fork can copy it, or its closing would go unnoticed.
    link_.emplace([this, program = find_own_program("libexec/kiln/kiln-run")] {
      auto [near, far] = make_socket_pair();
      child_.emplace(
          Launch{.program = program, .arguments = {program}, .descriptors = {far.get(), -1, -1}});
      return std::move(near);
    });
    Frame frame{schema::encode(errand_)};
    if (memo != nullptr) frame.descriptors.push_back(memo->duplicate());
    link_->send(std::move(frame));
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
}

std::variant<toolchain::Finished, toolchain::Order> Runner::collect() {
  try {
    if (link_) {
      auto frame = link_->receive();
      if (!frame) fail("kiln-run ended without a result");
      auto reply = schema::decode<schema::Reply>(frame->payload, "outcome");
      if (reply.outcome)
        return toolchain::Finished{*std::move(reply.outcome), std::move(frame->descriptors)};
      if (frame->descriptors.size() != 1) schema::reject("outcome");
      return toolchain::Order{std::move(reply.order), std::move(frame->descriptors.front())};
    }
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
  if (errand_.job->request->stands_in) fail(trouble_);
  return toolchain::run_directly(*errand_.job, trouble_);
}

void Runner::give_up(const std::exception& error) {
  link_.reset();
  child_.reset();
  trouble_ = error.what();
}

}  // namespace kiln::client
