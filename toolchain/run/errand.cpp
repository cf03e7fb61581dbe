#include "toolchain/run/errand.hpp"

#include "base/error.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"
#include "toolchain/limits.hpp"

namespace kiln::toolchain {

Fd start_runner(std::optional<Child>& child) {
  const std::string program = find_own_program("libexec/kiln/kiln-run");
  auto [near, far] = make_socket_pair();
  child.emplace(
      Launch{.program = program, .arguments = {program}, .descriptors = {far.get(), -1, -1}});
  return std::move(near);
}

void send_errand(Channel& runner, const schema::ErrandT& errand, const Fd* memo) {
  if (errand.job->text.size() > limits::source_bytes.most) fail("it ", limits::source_bytes.reason);
  Frame frame{schema::encode(errand)};
  if (memo != nullptr) frame.descriptors.push_back(memo->duplicate());
  runner.send(std::move(frame));
}

std::variant<Finished, Order> receive_reply(Channel& runner) {
  auto frame = runner.receive();
  if (!frame) fail("kiln-run ended without a result");
  auto reply = schema::decode<schema::Reply>(frame->payload, "outcome");
  if (reply.outcome) return Finished{*std::move(reply.outcome), std::move(frame->descriptors)};
  if (frame->descriptors.size() != 1) schema::reject("outcome");
  return Order{std::move(reply.order), std::move(frame->descriptors.front())};
}

}  // namespace kiln::toolchain
