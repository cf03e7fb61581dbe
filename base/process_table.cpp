#include "base/process_table.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln {
namespace {

/// The number that the text begins with, or zero.
int64_t number_in(std::string_view text) {
  int64_t value = 0;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

}  // namespace

std::optional<ProcessStatus> process_status(pid_t process) {
  const std::string line = try_read_file(concat("/proc/", process, "/stat")).value_or("");
  const size_t open = line.find('(');
  const size_t close = line.rfind(") ");
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(line).substr(close + 2), " ");
  auto field = [&](size_t number) { return number_in(fields[number - 3]); };  // As proc(5) counts.
  if (fields.size() < 22) return std::nullopt;
  return ProcessStatus{
      .id = process,
      .parent = static_cast<pid_t>(field(4)),
      .name = line.substr(open + 1, close - open - 1),
      .state = line[close + 2],
      .used_ticks = static_cast<uint64_t>(field(14) + field(15) + field(16) + field(17)),
      .resident_bytes = static_cast<uint64_t>(field(24) * getpagesize())};
}

std::vector<ProcessStatus> all_processes() {
  std::vector<ProcessStatus> processes;
  for (const std::string& name : names_in("/proc")) {
    if (number_in(name) == 0) continue;
    if (auto status = process_status(number_in(name))) processes.push_back(*std::move(status));
  }
  return processes;
}

uint64_t status_field(pid_t process, std::string_view name, int base) {
  const std::string path = concat("/proc/", process == 0 ? "self" : concat(process), "/status");
  const std::string text = try_read_file(path).value_or("");
  const size_t at = text.find(concat('\n', name, ':'));
  return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size() + 2], nullptr, base);
}

std::vector<std::string> arguments_of_process(pid_t process) {
  const std::string all = try_read_file(concat("/proc/", process, "/cmdline")).value_or("");
  const auto words = split(all, std::string_view("\0", 1));
  return {words.begin(), words.end() - 1};  // Each ends with a zero.
}

std::optional<std::string> variable_of_process(pid_t process, std::string_view name) {
  const std::string all = '\0' + try_read_file(concat("/proc/", process, "/environ")).value_or("");
  const std::string label = concat('\0', name, '=');
  const size_t at = all.rfind(label);
  if (at == std::string::npos) return std::nullopt;
  return all.c_str() + at + label.size();
}

pid_t tracer_named(std::string_view program) {
  const auto tracer = static_cast<pid_t>(status_field(0, "TracerPid", 10));
  const auto status = tracer == 0 ? std::nullopt : process_status(tracer);
  return status && status->name == program ? tracer : 0;
}

pid_t holder_of_lock(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return 0;
  const std::string locks = try_read_file("/proc/locks").value_or("");
  for (const std::string_view line : split(locks, "\n")) {
    auto fields = split(line, " ");  // N: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE ...
    std::erase(fields, "");
    if (fields.size() > 5 && fields[1] == "FLOCK" &&
        fields[5].ends_with(concat(':', status.st_ino)))
      return number_in(fields[4]);
  }
  return 0;
}

ProgressMonitor::State ProgressMonitor::look(const std::vector<ProcessStatus>& processes) {
  const auto root = std::ranges::find(processes, root_, &ProcessStatus::id);
  if (root == processes.end()) return State::working;  // Nothing shows that the tree is idle.
  std::vector<const ProcessStatus*> tree{&*root};
  const auto other = std::ranges::find(processes, other_top_, &ProcessStatus::id);
  if (other != processes.end()) tree.push_back(&*other);
  for (size_t next = 0; next < tree.size(); ++next) {
    for (const ProcessStatus& process : processes) {
      if (process.parent == tree[next]->id && process.id != root_) tree.push_back(&process);
    }
  }
  const auto supervisor = std::ranges::find(tree, supervisor_, &ProcessStatus::name);
  std::vector<pid_t> members;
  uint64_t used_ticks = 0;
  bool is_runnable = false;
  for (const ProcessStatus* process : tree) {
    members.push_back(process->id);
    if (supervisor != tree.end() && process == *supervisor) continue;
    used_ticks += process->used_ticks;
    is_runnable |= process->state == 'R';
  }
  const uint64_t spent = used_ticks - std::exchange(used_ticks_, used_ticks);
  const bool has_worked = spent > cost_of_look_ || is_runnable;
  const bool has_changed = std::exchange(members_, members) != members;
  idle_looks_ = has_worked || has_changed ? 0 : idle_looks_ + 1;

  if (idle_looks_ < patience_) return State::working;
  if (root->is_stopped()) return State::root_stopped;
  return std::ranges::any_of(tree, &ProcessStatus::is_stopped) ? State::descendant_stopped
                                                               : State::idle;
}

}  // namespace kiln
