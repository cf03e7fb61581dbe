#include "tests/support/shell.hpp"

#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <sstream>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/process.hpp"

namespace kiln::test {
namespace {

bool skipped = false;

void assign(const std::string& name, const std::optional<std::string>& value) {
  value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

std::string require_success(const std::string& command, const Ran& ran) {
  if (ran.status == 0) return ran.out;
  std::ostringstream message;
  message << command << ": " << ran;
  fail(message.str());
}

}  // namespace

std::string build_directory() {
  const std::string program = real_path("/proc/self/exe").value();
  return std::string(directory_name(directory_name(program)));
}

std::ostream& operator<<(std::ostream& stream, const Ran& ran) {
  return stream << "status " << ran.status << "\n--- out\n" << ran.out << "--- err\n" << ran.err;
}

struct Process::State {
  explicit State(const std::string& command)
      : child({.program = "/bin/sh",
               .arguments = {"sh", "-c", command},
               .descriptors = {-1, out.writer.get(), err.writer.get()}}) {
    out.writer = Fd();
    err.writer = Fd();
  }

  Pipe out;
  Pipe err;
  Child child;
  bool waited = false;
};

Process::Process(const std::string& command) : state_(std::make_unique<State>(command)) {}
Process::Process(Process&&) noexcept = default;

Process::~Process() {
  if (state_ && !state_->waited) kill(-pid(), SIGKILL);
}

pid_t Process::pid() const { return state_->child.pid(); }

// Reading to the end of both pipes also shows that no daemon has kept them.
Ran Process::wait() {
  Ran ran{};
  std::thread errors([&] { ran.err = read_all(state_->err.reader); });
  ran.out = read_all(state_->out.reader);
  errors.join();
  const int status = state_->child.wait();
  state_->waited = true;
  ran.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return ran;
}

Ran run(const std::string& command) { return Process(command).wait(); }

std::string must(const std::string& command) { return require_success(command, run(command)); }

std::string pick(const std::string& command, const std::string& expression) {
  const std::string program =
      "import json, sys; j = json.load(sys.stdin); print(" + expression + ')';
  return std::string(
      trim(must(concat('(', command, " --json) | python3 -c ", shell_word(program)))));
}

void must_all(int count, const std::string& command) {
  std::vector<Process> processes;
  processes.reserve(count);
  for (int i = 0; i < count; ++i) processes.emplace_back(concat("I=", i, "; ", command));
  for (Process& process : processes) require_success(command, process.wait());
}

void write(const std::string& path, const std::string& text) {
  make_directories(normalize_path(directory_name(path)));
  replace_file(path, text, text.starts_with("#!") ? 0777 : 0666);
}

std::string read(const std::string& path) { return read_file(path); }

bool is_running(pid_t process) {
  const auto status = try_read_file(concat("/proc/", process, "/stat"));
  return status && !status->empty() && !contains(*status, ") Z ");
}

void wait_until(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) fail("gave up waiting until ", what);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void skip(const std::string& reason) {
  skipped = true;
  std::cout << "SKIPPED: " << reason << '\n' << std::flush;
}

bool has_skipped() { return skipped; }

bool skip_if_sanitized(const std::string& what) {
  if (is_sanitized) skip("a sanitizer does not work with " + what);
  return is_sanitized;
}

bool skip_without(const std::string& program) {
  const bool missing = run("command -v " + program).status != 0;
  if (missing) skip(program + " is not installed");
  return missing;
}

Variable::Variable(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  assign(name_, value);
}

Variable::~Variable() { assign(name_, before_); }

RefusedWrites::RefusedWrites() {
  std::signal(SIGXFSZ, SIG_IGN);
  getrlimit(RLIMIT_FSIZE, &usual_);
  const rlimit none{0, usual_.rlim_max};
  setrlimit(RLIMIT_FSIZE, &none);
}

RefusedWrites::~RefusedWrites() { setrlimit(RLIMIT_FSIZE, &usual_); }

}  // namespace kiln::test
