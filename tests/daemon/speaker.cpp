#include "tests/daemon/speaker.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/socket.hpp"
#include "schema/job_generated.h"
#include "tests/daemon/messages.hpp"

namespace kiln::test {

using schema::encode_message;

toolchain::Order script_order(const std::string& script, const std::string& input) {
  schema::OrderT order;
  schema::JobT& job = *(order.job = std::make_unique<schema::JobT>());
  job.wrapper = true;
  job.tracer = schema::Tracer::any;
  job.paths = {"/work", ""};
  job.environment = {"PATH=/usr/bin"};
  job.request = request_for("script");
  job.request->compiler = "/bin/sh";
  job.request->arguments = {"sh", "-c", script};
  job.request->directory = "/work";
  for (const schema::Role role : {schema::Role::working, schema::Role::temporary}) {
    job.request->places.emplace_back(std::make_unique<schema::PlaceT>())->role = role;
  }
  auto& node = order.nodes.emplace_back(std::make_unique<schema::NodeT>());
  node->path = "/work/input";
  node->size = input.size();
  return {schema::encode(order), make_sealed_file(input)};
}

Speaker::Speaker(const Machine& machine, int user, bool background) : channel(make_socket()) {
  const bool connected = setegid(Machine::uid(user)) == 0 && seteuid(Machine::uid(user)) == 0 &&
                         connect_socket(channel.socket(), machine.socket());
  if (seteuid(0) != 0 || setegid(0) != 0 || !connected) fail_errno("cannot connect as user ", user);
  schema::HelloT greeting = hello();
  greeting.background = background;
  channel.queue({encode_message(greeting)});
  try {
    channel.flush();
  } catch (const std::system_error&) {
    channel = Channel(channel.socket().duplicate());  // It was refused first, and can hear why.
  }
}

void Speaker::ask(uint32_t ticket, const std::string& signature) {
  channel.send({encode_message(ask_for(signature, ticket))});
}

void Speaker::publish(uint32_t ticket, const std::string& signature, const std::string& text) {
  schema::PublishT message = result_of(signature, 0, text);
  message.ticket = ticket;
  channel.send({encode_message(message)});
}

void Speaker::share(uint32_t ticket, const std::string& signature, toolchain::Order order) {
  schema::ShareT message;
  message.ticket = ticket;
  message.recipe = recipe_for(signature);
  message.order = order.encoded;
  Frame frame{encode_message(message)};
  frame.descriptors.push_back(std::move(order.pack));
  channel.send(std::move(frame));
}

void Speaker::accept(uint32_t ticket) {
  schema::DecideT message;
  message.accepted = {ticket};
  channel.send({encode_message(message)});
}

void Speaker::listen() {
  const auto frame = channel.receive(std::chrono::seconds(60));
  if (!frame) return heard_.push_back("closed");
  const schema::Message& message = schema::view_message(frame->payload);
  if (const auto* refusal = message.body_as_Refusal())
    heard_.push_back("refused: " + refusal->message()->str());
  if (const auto* published = message.body_as_Published())
    heard_.push_back(concat("published ", published->ticket()));
  if (message.body_as_Pong() != nullptr) heard_.emplace_back("pong");
  const auto* answers = message.body_as_Answers();
  if (answers == nullptr) return;
  for (const schema::Offer* offer : schema::items(answers->offers())) {
    const auto report =
        schema::decode<schema::Report>(answers->records()->Get(offer->report())->str(), "report");
    heard_.push_back(concat(offer->built() ? "built " : "offer ", offer->ticket(), ": ", report.out,
                            report.err));
  }
  for (const uint32_t ticket : schema::items(answers->leases()))
    heard_.push_back(concat("lease ", ticket));
}

std::string Speaker::hear() {
  while (heard_.empty()) listen();
  std::string first = std::move(heard_.front());
  heard_.pop_front();
  return first;
}

// A Pong can overtake answers that were ready with it, but not those of the round before.
bool Speaker::hears_nothing() {
  for (int round = 0; round < 2; ++round) {
    channel.send({encode_message(schema::PingT{})});
    if (hear() != "pong") return false;
  }
  return true;
}

std::string Speaker::order(uint32_t ticket, const std::string& script, const std::string& input) {
  const std::string signature = concat("order ", ticket);
  ask(ticket, signature);
  if (const std::string answer = hear(); answer != concat("lease ", ticket))
    fail("no lease, but ", answer);
  share(ticket, signature, script_order(script, input));
  return hear();
}

}  // namespace kiln::test
