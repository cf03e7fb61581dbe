#include "client/connection.hpp"

#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/socket.hpp"

namespace kiln::client {
namespace {

/// Returns once a daemon listens, be it this one or another client's.
void start_daemon(const Settings& settings) {
  const std::string program = find_own_program("bin/kilnd");
  const Fd complaints = make_memory_file("kilnd");
  Launch launch{.program = program,
                .arguments = {program, "--on-demand", "--dir=" + settings.dir},
                .descriptors = {-1, -1, complaints.get()}};
  for (const auto& [name, value] : settings.overrides) {
    if (name != "dir" && name != "socket") {
      launch.arguments.push_back(concat(setting_flag(name), '=', value));
    }
  }
  const int status = Child(launch).wait();
  const std::string complaint = read_all(complaints.reopen());
  if (status != 0 && !complaint.empty()) fail(trim(complaint));
}

}  // namespace

Connection::Connection(const Settings& settings, Handshake handshake)
    : link_(make_socket), stall_timeout_(settings.stall_timeout), time_limit_(settings.time_limit) {
  const std::string path = settings.socket_path();
  if (!connect_socket(link_.socket(), path)) {
    throw NoDaemon(concat("no daemon answers at ", path, ": ", strerror(errno)));
  }
  if (const uid_t owner = peer_of(link_.socket()).uid;
      settings.socket.empty() && owner != geteuid()) {
    fail("the daemon at ", path, " belongs to another user, uid ", owner);
  }
  schema::HelloT hello;
  hello.oldest_version = hello.newest_version = schema::protocol_version;
  link_.queue({schema::encode_message(hello)});
  if (handshake == Handshake::now) shake_hands();
}

std::unique_ptr<Connection> Connection::open_or_start(const Settings& settings,
                                                      Handshake handshake) {
  // A daemon can die or leave at any moment, the handshake included.
  for (int starts = 0;; ++starts) {
    try {
      return std::make_unique<Connection>(settings, handshake);
    } catch (const NoDaemon&) {
      if (!settings.socket.empty() || starts == 3) throw;
    }
    start_daemon(settings);
  }
}

void Connection::shake_hands() {
  std::optional<Frame> frame;
  try {
    frame = link_.receive(stall_timeout_);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::broken_pipe) throw;
  }
  if (!frame) throw NoDaemon("the daemon closed the connection");
  welcome(read_message(*frame), frame->descriptors);
  if (!memo_file_) schema::reject("answer to Hello");
}

void Connection::welcome(const schema::Message& message, std::span<Fd> descriptors) {
  const schema::Welcome* welcome = message.body_as_Welcome();
  if (welcome == nullptr || descriptors.empty()) return;
  stall_timeout_ = std::min(stall_timeout_, Duration(welcome->stall_timeout()));
  time_limit_ = std::min(time_limit_, Duration(welcome->time_limit()));
  memo_file_ = std::move(descriptors.front());
  memo_ = toolchain::Memo(memo_file_);
}

Counters Connection::statistics() {
  const auto frame = exchange(schema::encode_message(schema::GetStatisticsT{}));
  const auto* statistics = frame ? read_message(*frame).body_as_Statistics() : nullptr;
  if (statistics == nullptr) fail("the daemon gave no statistics");
  Counters counters;
  for (const schema::Counter* counter : schema::items(statistics->counters())) {
    counters[std::string(schema::text(counter->name()))] = counter->value();
  }
  return counters;
}

void Connection::stop_daemon() {
  if (const auto frame = exchange(schema::encode_message(schema::StopT{}))) read_message(*frame);
}

std::optional<Frame> Connection::exchange(std::string message) {
  link_.queue({std::move(message)});
  return link_.receive(stall_timeout_);
}

const schema::Message& read_message(const Frame& frame) {
  const schema::Message& message = schema::view_message(frame.payload);
  if (const schema::Refusal* refusal = message.body_as_Refusal()) {
    fail("the daemon refused: ", schema::text(refusal->message()));
  }
  return message;
}

}  // namespace kiln::client
