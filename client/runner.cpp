#include "client/runner.hpp"

#include "base/error.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"

namespace kiln::client {

// The far end is closed again before any fork can copy it, or its closing would go unnoticed.
Runner::Runner(const schema::JobT& job, const Fd* memo)
    : link_([this, program = find_own_program("libexec/kiln/kiln-run")] {
        auto [near, far] = make_socket_pair();
        child_.emplace(
            Launch{.program = program, .arguments = {program}, .descriptors = {far.get(), -1, -1}});
        return std::move(near);
      }) {
  Frame frame{schema::encode(job)};
  if (memo != nullptr) frame.descriptors.push_back(memo->duplicate());
  link_.send(std::move(frame));
}

toolchain::Finished Runner::collect() {
  auto frame = link_.receive();
  if (!frame) fail("kiln-run ended without a result");
  return {schema::decode<schema::Outcome>(frame->payload, "outcome"),
          std::move(frame->descriptors)};
}

}  // namespace kiln::client
