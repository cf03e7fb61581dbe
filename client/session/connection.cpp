#include "client/session/connection.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/process.hpp"
#include "base/process_table.hpp"
#include "base/socket.hpp"
#include "client/session/daemon_records.hpp"
#include "schema/tier_settings.hpp"

namespace kiln::client {
namespace {

constexpr int pings_per_timeout = 4;

/// How long a daemon that was found stalled gets to show that it has recovered.
Duration recovery_patience(pid_t daemon) {
  const auto status = process_status(daemon);
  const bool cannot_run = status && (status->is_stopped() || status->state == 'D');
  return Duration(cannot_run ? 10 : 250);
}

/// Returns once a daemon listens, be it this one or another client's.
void start_daemon(const Settings& settings) {
  require_spare_threads();
  const std::string program = find_own_program("bin/kilnd");
  const Fd errors = make_memory_file("kilnd");
  Launch launch{.program = program,
                .arguments = {program, "--on-demand", "--dir=" + settings.dir},
                .descriptors = {-1, -1, errors.get()}};
  // The daemon outlives this job, and its clients each give it their own tier and credentials.
  std::erase_if(launch.environment, [](std::string_view variable) {
    return variable.starts_with("TMPDIR=") || variable.starts_with("AWS_") ||
           variable.starts_with("KILN_TIER");
  });
  for (const auto& [name, value] : settings.overrides) {
    if (name != "dir" && name != "socket" && !name.starts_with("tier")) {
      launch.arguments.push_back(concat(setting_flag(name), '=', value));
    }
  }
  // A starter waits `stall_timeout` for the store, if another daemon has that and does not listen.
  const auto started = std::chrono::steady_clock::now();
  Child starter(launch);
  const bool has_ended = starter.ends_within((settings.stall_timeout + Duration(2000)).count());
  if (!has_ended) kill(starter.pid(), SIGKILL);  // The daemon that it forked may still start.
  const int status = starter.wait();
  const std::string error_text = read_all(errors.reopen());
  if (has_ended && (status == 0 || error_text.empty())) return;

  const pid_t holder = holder_of_lock(settings.store_path());
  const bool has_waited = std::chrono::steady_clock::now() - started >= settings.stall_timeout;
  if (!has_ended || (has_waited && is_daemon(holder))) record_stall(settings.socket_path(), holder);
  if (!has_ended) throw Stalled(settings.socket_path(), holder, "it has not started in time");
  fail(trim(error_text));
}

/// Whether only root can have made the socket's directory, and so chosen the account that listens
/// there.
bool is_placed_by_administrator(uid_t listener) {
  auto owner_of = [](std::string_view directory) -> std::optional<uid_t> {
    struct stat status{};
    const bool is_closed = lstat(std::string(directory).c_str(), &status) == 0 &&
                           S_ISDIR(status.st_mode) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
    return is_closed ? std::optional(status.st_uid) : std::nullopt;
  };
  const std::string_view directory = directory_name(system_socket);
  const auto owner = owner_of(directory);
  return owner && owner_of(directory_name(directory)) == 0U && (listener == 0 || listener == owner);
}

}  // namespace

Fd Connection::connect_to_daemon(const Settings& settings) {
  Fd socket = make_socket();
  if (!settings.needs_private_daemon() && settings.socket.empty() &&
      connect_socket(socket, system_socket)) {
    path_ = system_socket;
    const uid_t listener = peer_of(socket).uid;
    if (is_placed_by_administrator(listener)) return socket;
    warning_ = concat("not using ", path_, ": uid ", listener,
                      " listens there, and nothing shows that root meant it to");
    socket = make_socket();
  }
  path_ = settings.socket_path();
  is_private_ = settings.socket.empty();
  if (!connect_socket(socket, path_)) {
    const std::string cause = strerror(errno);
    // The daemon may be stuck while starting or exiting, or its listen queue may be full.
    if (const auto daemon = stalled_daemon(path_)) throw Stalled(path_, *daemon, cause);
    throw NoDaemon(concat("no daemon answers at ", path_, ": ", cause));
  }
  if (const uid_t owner = peer_of(socket).uid; is_private_ && owner != geteuid()) {
    fail("the daemon at ", path_, " belongs to another user, uid ", owner);
  }
  return socket;
}

Connection::Connection(const Settings& settings, Handshake handshake)
    : channel_([&] { return connect_to_daemon(settings); }),
      stall_timeout_(settings.stall_timeout),
      time_limit_(settings.time_limit) {
  schema::HelloT hello;
  hello.oldest_version = 1;  // So that an older daemon can be told to stop.
  hello.newest_version = schema::protocol_version;
  hello.features.assign(schema::feature::all.begin(), schema::feature::all.end());
  hello.required_features.assign(schema::feature::required.begin(),
                                 schema::feature::required.end());
  hello.background = settings.background;
  hello.tag = settings.tag;
  hello.settings_file = settings.default_file;
  hello.max_size = settings.max_size;
  hello.max_entries = settings.max_entries;
  hello.stall_timeout = settings.stall_timeout.count();
  hello.failure_lifetime = settings.failure_lifetime.count();
  hello.jobs = settings.jobs;
  hello.memory_budget = settings.memory_budget;
  if (!settings.tier.empty() && peer_of(channel_.socket()).uid == geteuid())
    hello.tier = schema::encode_tier_settings(settings);
  channel_.queue({schema::encode_message(hello)});
  if (const auto daemon = stalled_daemon(path_)) {
    await_welcome(recovery_patience(*daemon));
    forget_stall(path_);
  } else if (handshake == Handshake::now) {
    await_welcome(stall_timeout_);
  }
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

void Connection::await_welcome(Duration patience) {
  std::optional<Frame> frame;
  try {
    frame = receive(patience);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::broken_pipe) throw;
    if (channel_.fill()) frame = channel_.take();  // It may have said why.
  }
  if (!frame) throw NoDaemon("the daemon closed the connection");
  welcome(read_message(*frame), frame->descriptors);
  if (!stat_cache_file_) schema::reject("answer to Hello");
}

void Connection::welcome(const schema::Message& message, std::span<Fd> descriptors) {
  const schema::Welcome* welcome = message.body_as_Welcome();
  if (welcome == nullptr || descriptors.empty()) return;
  auto is_granted = [&](auto feature) { return schema::has_feature(welcome->features(), feature); };
  if (!std::ranges::all_of(schema::feature::required, is_granted))
    reject_older_daemon(welcome->version());
  stall_timeout_ = std::min(stall_timeout_, Duration(welcome->stall_timeout()));
  time_limit_ = std::min(time_limit_, Duration(welcome->time_limit()));
  max_requests_ = std::clamp<uint64_t>(welcome->max_requests(), 1, max_requests_);
  stat_cache_file_ = std::move(descriptors.front());
  stat_cache_ = toolchain::StatCache(stat_cache_file_);
}

void Connection::reject_older_daemon(uint32_t version) {
  const auto text =
      concat("the daemon at ", path_, " is of an earlier version of Kiln. Upgrade and restart it");
  if (!is_private_) throw IncompatibleDaemon(text);
  // A request that it could not read may have made it close this connection.
  Channel fresh(make_socket());
  if (connect_socket(fresh.socket(), path_)) {
    schema::HelloT hello;
    hello.oldest_version = hello.newest_version = version;
    fresh.queue({schema::encode_message(hello)});
    fresh.queue({schema::encode_message(schema::StopT{})});
    while (fresh.receive(stall_timeout_)) continue;
  }
  throw OlderDaemonStopped("the daemon was of an earlier version of Kiln, and has been stopped");
}

void Connection::report_stall(const std::string& symptom) {
  const pid_t listener = peer_of(channel_.socket()).pid;  // Under socket activation it is systemd.
  const pid_t daemon = is_daemon(listener) ? listener : 0;
  record_stall(path_, daemon);
  throw Stalled(path_, daemon, symptom);
}

std::optional<Frame> Connection::receive(Duration patience) try {
  return channel_.receive(patience);
} catch (const Channel::Silence& silence) {
  report_stall(silence.what());
}

void Connection::fill() {
  if (!channel_.fill()) fail("the daemon closed the connection");
  unanswered_pings_ = 0;
}

void Connection::restart_pings() {
  unanswered_pings_ = 0;
  next_ping_ = Clock::now() + stall_timeout_ / pings_per_timeout;
}

Duration Connection::until_next_ping() const {
  return std::clamp(std::chrono::ceil<Duration>(next_ping_ - Clock::now()), Duration(0),
                    Duration(60'000));
}

void Connection::keep_alive() {
  const auto next = Clock::now() + stall_timeout_ / pings_per_timeout;
  next_ping_ = std::min(next_ping_, next);  // The Welcome may have shortened the timeout.
  if (Clock::now() < next_ping_) return;
  if (++unanswered_pings_ > pings_per_timeout)
    report_stall("no answer in " + format_duration(stall_timeout_));
  next_ping_ = next;
  channel_.queue({schema::encode_message(schema::PingT{})});
  channel_.flush();
}

void Connection::await_restart(Settings settings) const {
  if (is_private_) return;
  settings.socket = path_;
  const auto deadline = Clock::now() + std::min(stall_timeout_, Duration(3000));
  for (; Clock::now() < deadline; std::this_thread::sleep_for(Duration(20))) {
    try {
      const Connection probe(settings);  // An exiting daemon accepts, but sends no Welcome.
      return;
    } catch (const NoDaemon&) {
      continue;
    } catch (const std::runtime_error&) {
      return;
    }
  }
}

void Connection::report_bypass(const toolchain::Command& command, schema::Reason reason) {
  constexpr size_t max_bytes = 500;
  schema::BypassedT message;
  message.reason = reason;
  message.compiler = command.compiler.path;
  for (const std::string& word : command.words) {
    if (message.arguments.size() >= max_bytes) break;
    message.arguments +=
        concat(message.arguments.empty() ? "" : " ", shell_word(word.substr(0, max_bytes)));
  }
  channel_.queue({schema::encode_message(message)});
  channel_.flush();
}

Frame Connection::exchange(Frame request) {
  channel_.queue(std::move(request));
  auto answer = receive(stall_timeout_);
  if (!answer) fail("the daemon closed the connection");
  return *std::move(answer);
}

schema::StatisticsT Connection::statistics() {
  const Frame answer = exchange({schema::encode_message(schema::GetStatisticsT{})});
  const auto* statistics = read_message(answer).body_as_Statistics();
  if (statistics == nullptr) fail("the daemon gave no statistics");
  return schema::unpack(*statistics);
}

Counters Connection::stream(Frame request,
                            const std::function<void(const schema::Message&)>& on_message) {
  channel_.queue(std::move(request));
  for (restart_pings();; keep_alive()) {
    const short events = channel_.flush() ? POLLIN : POLLIN | POLLOUT;
    pollfd watched{channel_.socket().get(), events, 0};
    if (poll(&watched, 1, until_next_ping().count()) <= 0) continue;
    fill();
    while (const auto frame = channel_.take()) {
      const schema::Message& message = read_message(*frame);
      if (const schema::Done* done = message.body_as_Done()) {
        const schema::DoneT ending = schema::unpack(*done);
        if (!ending.error.empty()) fail(ending.error);
        return counters_in(ending.counters);
      }
      on_message(message);
    }
  }
}

Counters counters_in(const std::vector<std::unique_ptr<schema::CounterT>>& list) {
  Counters counters;
  for (const auto& counter : list) counters[counter->name] = counter->value;
  return counters;
}

void Connection::stop_daemon() {
  channel_.queue({schema::encode_message(schema::StopT{})});
  if (const auto frame = receive(stall_timeout_)) read_message(*frame);
}

const schema::Message& read_message(const Frame& frame) {
  const schema::Message& message = schema::view_message(frame.payload);
  if (const schema::Refusal* refusal = message.body_as_Refusal()) {
    const std::string text = concat("the daemon refused: ", schema::text(refusal->message()));
    refusal->incompatible() ? throw IncompatibleDaemon(text) : throw std::runtime_error(text);
  }
  return message;
}

}  // namespace kiln::client
