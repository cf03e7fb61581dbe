#include "client/build/batch.hpp"

#include <deque>
#include <list>
#include <unordered_map>

#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/memory.hpp"
#include "client/build/combination.hpp"
#include "client/build/runner.hpp"
#include "client/session/session.hpp"
#include "schema/compile_action.hpp"

namespace kiln::client {
namespace {

using schema::Reason;
using schema::Redirect;
using schema::Reuse;
using toolchain::Command;
using toolchain::PathKeying;
using Clock = std::chrono::steady_clock;

/// One command on its way to a result.
struct Task {
  size_t index;
  PathKeying keying;
  Reason bypass{};  ///< If set, why it runs untraced and with no lease.
  toolchain::Plan plan{};
  bool has_shared = false;  ///< Its request has answered a lease with a job.
  /// That job's result requires the paths that the sandbox made up.
  bool needs_real_paths = false;
  bool was_killed = false;
};

using LeasedTasks = std::list<std::pair<Task, Lease>>;

struct Run {
  Run(Task started, schema::RunRequestT request, std::optional<Lease> lease, const Fd* stat_cache,
      ResidentPool& residents)
      : task(std::move(started)),
        runner(std::move(request), std::move(lease), stat_cache, &residents) {}

  Task task;
  Runner runner;
  /// The tasks that share its slot. It builds them too if `is_combined`, or else they follow it.
  LeasedTasks companions;
  bool is_combined = false;
};

/// Whether this process may write each output. If not, the compiler must meet the limit itself.
bool fits_file_size_limit(std::string_view encoded_report) {
  if (is_within_file_size_limit(UINT64_MAX)) return true;
  const auto& report = schema::view<schema::Report>(encoded_report, "report");
  return std::ranges::all_of(schema::items(report.outputs()), is_within_file_size_limit,
                             &schema::Output::size);
}

class Batch final : private Session::Listener {
 public:
  // With small inputs it is quicker to hash them than to wait for the daemon's stat cache.
  Batch(ConnectionPool& pool, std::span<const Command> commands,
        const std::function<void(size_t, CommandResult)>& deliver, int cancel)
      : settings_(pool.settings()),
        residents_(pool.residents()),
        commands_(commands),
        groups_(groups_of(commands)),
        deliver_(deliver),
        cancel_(cancel),
        session_(pool, *this,
                 commands.front().has_small_inputs ? Connection::Handshake::later
                                                   : Connection::Handshake::now) {
    for (size_t i = 0; i < commands.size(); ++i) unasked_.push_back({i, commands[i].keying});
  }

  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  // A daemon that has stalled still has these open, and would keep the caller's next step out.
  ~Batch() override { std::ranges::for_each(lent_, end_read_lease); }

  void run() {
    while (!unasked_.empty() || !bypassed_.empty() || is_waiting()) {
      session_.connection() != nullptr ? ask() : run_without_lease(unasked_);
      run_without_lease(bypassed_);
      if (is_waiting()) wait();
    }
  }

 private:
  [[nodiscard]] const Command& command_of(const Task& task) const { return commands_[task.index]; }
  [[nodiscard]] const toolchain::Environment& environment() const {
    return *commands_.front().environment;
  }
  [[nodiscard]] uint32_t group_of(const Task& task) const {
    return task.keying == command_of(task).keying ? groups_[task.index] : 0;
  }
  [[nodiscard]] std::vector<std::string_view> sources_of(const Task& first,
                                                         const LeasedTasks& others) const {
    std::vector<std::string_view> sources{command_of(first).source.value().text};
    for (const auto& row : others) sources.push_back(command_of(row.first).source.value().text);
    return sources;
  }
  [[nodiscard]] bool is_waiting() const { return session_.is_waiting() || !runs_.empty(); }

  void ask() {
    while (!unasked_.empty() && session_.has_room()) {
      Task task = std::move(unasked_.front());
      unasked_.pop_front();
      if (!plan(task, session_.connection()->stat_cache())) continue;
      task.has_shared = false;
      task.bypass = task.plan.excess;
      if (task.bypass != Reason::none) {
        bypassed_.push_back(std::move(task));
        continue;
      }
      const uint32_t id =
          session_.ask([&](auto& builder) { return pack_action(builder, task.plan.request); },
                       Session::Building::by_command, group_of(task));
      asked_.emplace(id, std::move(task));
      session_.send_requests(true);
    }
    session_.send_requests();
    // Once for each connection, drop or renew what its validator saw before this batch began.
    if (session_.connection() == nullptr || std::exchange(validator_is_current_, true)) return;
    std::optional<TraceValidator>& validator = session_.connection()->validator();
    if (validator && !validator->revalidate(environment())) validator.reset();
  }

  bool plan(Task& task, toolchain::StatCache& stat_cache) try {
    toolchain::FileInspector inspector(stat_cache);
    task.plan = toolchain::make_plan(command_of(task), task.keying, inspector);
    return true;
  } catch (const std::runtime_error& error) {
    give_up(task, error);
    return false;
  }

  void wait() {
    const Connection* connection = session_.connection();
    const Duration period = Duration(1) + (connection != nullptr ? connection->stall_timeout()
                                                                 : settings_.stall_timeout) /
                                              Runner::checks_per_timeout;
    std::vector<pollfd> watched{{cancel_, POLLIN, 0}};
    for (const Run& run : runs_) watched.push_back({run.runner.descriptor(), POLLIN, 0});
    const auto until_check =
        period - std::chrono::floor<Duration>(Clock::now() - last_progress_check_);
    session_.wait(watched, std::max(until_check, Duration(0)));
    if (watched.front().revents != 0) throw Cancelled("the request was cancelled");

    for (const pollfd& each : std::span(watched).subspan(1)) {
      const auto run =
          std::ranges::find(runs_, each.fd, [](const Run& it) { return it.runner.descriptor(); });
      if (each.revents != 0 && run != runs_.end()) finish(run);
    }
    while (!leased_.empty()) start_first(take_slot(), true);
    if (std::chrono::floor<Duration>(Clock::now() - last_progress_check_) < period) return;
    last_progress_check_ = Clock::now();
    const auto processes = runs_.empty() ? std::vector<ProcessStatus>() : all_processes();
    for (Run& run : runs_) {
      const std::optional<bool> is_stopped = run.runner.check_progress(processes);
      if (!is_stopped) continue;
      for (auto& [task, lease] : run.companions) lease.yield(*is_stopped);
    }
  }

  /// Takes the first of the leased tasks, and those that share its slot.
  LeasedTasks take_slot() {
    const uint32_t group = group_of(leased_.front().first);
    const auto end = std::find_if(std::next(leased_.begin()), leased_.end(), [&](const auto& row) {
      return !row.second.shares_slot() || group == 0 || group_of(row.first) != group;
    });
    LeasedTasks tasks;
    tasks.splice(tasks.end(), leased_, leased_.begin(), end);
    return tasks;
  }

  std::optional<schema::RejectionT> on_offer(const Offer& offer) override {
    Task& task = asked_.at(offer.request_id);
    Connection& connection = *session_.connection();
    std::optional<TraceValidator>& validator = connection.validator();
    if (!validator || offer.is_recent || validator->is_old() || !validator_is_current_)
      validator.emplace(connection.stat_cache(), environment());
    if (auto difference = validator->difference(offer.trace, task.plan.paths, offer.statuses,
                                                !task.plan.request.from_launcher)) {
      task.needs_real_paths = task.has_shared && task.plan.request.directory.empty() &&
                              difference->cause >= schema::MissCause::file_macro;
      const bool may_fit = sandbox_ && is_within_any(difference->path, sandbox_->roots);
      return schema::RejectionT{{},      offer.request_id, difference->text,
                                may_fit, difference->path, difference->cause};
    }
    if (!fits_file_size_limit(offer.report)) {
      schema::RejectionT rejection;
      rejection.difference = "an output is past the limit on a file's size";
      rejection.cause = schema::MissCause::size_limit;
      return rejection;
    }
    complete(task, offer.report, offer.files, {.origin = offer.origin, .saved = offer.saved});
    asked_.erase(offer.request_id);
    return std::nullopt;
  }

  void on_lease(Lease lease) override {
    sandbox_ = lease.sandbox();
    Task task = std::move(asked_.extract(lease.request_id()).mapped());
    leased_.emplace_back(std::move(task), std::move(lease));
  }

  void on_cancelled(uint32_t request_id) override {
    auto fail_if = [&](uint32_t id, const Task& task) {
      if (id == request_id)
        deliver_(task.index,
                 {.reuse = Reuse::interrupted, .reason = Reason::cancelled, .status = 1});
      return id == request_id;
    };
    std::erase_if(asked_, [&](const auto& row) { return fail_if(row.first, row.second); });
    auto fail_leased = [&](const auto& row) { return fail_if(row.second.request_id(), row.first); };
    leased_.remove_if(fail_leased);
    runs_.remove_if([&](Run& run) {
      run.companions.remove_if(fail_leased);
      if (!run.runner.lease() || !fail_if(run.runner.lease()->request_id(), run.task)) return false;
      leased_.splice(leased_.end(), run.companions);
      return true;
    });
  }

  void on_connection_lost() override {
    for (auto& [id, task] : std::exchange(asked_, {})) unasked_.push_back(std::move(task));
    validator_is_current_ = false;
  }

  // A library's client looks at the file system while the daemon answers, and keeps what it saw.
  [[nodiscard]] bool wants_statuses() const override { return commands_.front().from_launcher; }

  [[nodiscard]] std::string label_of(uint32_t request_id) const override {
    const auto row = asked_.find(request_id);
    return row == asked_.end() ? "" : command_of(row->second).signature;
  }

  void run_without_lease(std::deque<Task>& tasks) {
    if (tasks.empty()) return;
    toolchain::StatCache none;
    const uint64_t processors = Allocation::own().processors;
    while (!tasks.empty() && runs_.size() < processors) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      task.keying = PathKeying::exact;
      const bool has_reason = task.bypass != Reason::none;
      if (command_of(task).from_launcher) {
        deliver_(task.index,
                 {.reason = has_reason ? task.bypass : Reason::no_daemon, .needs_bare = true});
        continue;
      }
      if (has_reason && !task.was_killed) session_.report_bypass(command_of(task), task.bypass);
      if (plan(task, none)) start(std::move(task), std::nullopt);
    }
  }

  /// Starts the first of the tasks that share a slot, and with `combines` the others with it.
  void start_first(LeasedTasks tasks, bool combines) {
    if (tasks.empty()) return;
    auto [task, lease] = std::move(tasks.front());
    tasks.pop_front();
    start(std::move(task), std::move(lease), std::move(tasks), combines);
  }

  void start(Task task, std::optional<Lease> lease, LeasedTasks companions = {},
             bool combines = false) {
    if (lease && task.needs_real_paths) {
      lease->publish(toolchain::make_recipe(command_of(task), task.plan),
                     toolchain::make_lasting_redirect(), {});
      unasked_.push_back({task.index, PathKeying::exact});
      return start_first(std::move(companions), combines);
    }
    const Connection* connection = session_.connection();
    const bool is_traced = lease && connection != nullptr;
    const Duration time_limit =
        connection != nullptr ? connection->time_limit() : settings_.time_limit;
    schema::RunRequestT request;
    request.job = std::make_unique<schema::JobT>(toolchain::make_job(command_of(task), task.plan));
    request.job->tracer = is_traced ? tracer_for(settings_.tracer) : schema::Tracer::none;
    request.job->time_limit = time_limit == Duration::max() ? 0 : time_limit.count();
    if (is_traced && lease->sandbox() && settings_.sandbox && !task.has_shared)
      request.capabilities = std::make_unique<schema::SandboxCapabilitiesT>(*lease->sandbox());
    // Only a private daemon's store is the caller's to write in, and a small one has no room.
    if (is_traced && connection->is_private() && settings_.max_size >= uint64_t{1} << 30)
      request.header_folder = concat(settings_.store_path(), '/', header_folder_name);
    // Another user's daemon must never wait for a file of the caller's.
    request.job->lends_outputs = is_traced && connection->is_private() && !request.capabilities &&
                                 toolchain::relays_output(*request.job);
    if (!request.capabilities && toolchain::suits_resident(*request.job))
      request.residence = schema::Residence::if_idle;
    if (!is_traced) lease.reset();
    const bool is_combined = combines && is_traced && !companions.empty();
    if (is_combined) request.job->text = combined_source(sources_of(task, companions));
    const auto run =
        runs_.emplace(runs_.end(), std::move(task), std::move(request), std::move(lease),
                      connection != nullptr ? &connection->stat_cache_file() : nullptr, residents_);
    run->companions = std::move(companions);
    run->is_combined = is_combined;
    if (run->runner.descriptor() < 0) finish(run);
  }

  void finish(std::list<Run>::iterator position) {
    std::list<Run> ended;
    ended.splice(ended.end(), runs_, position);
    auto& [task, runner, companions, is_combined] = ended.front();
    std::optional<Lease>& lease = runner.lease();
    std::variant<toolchain::RunResult, schema::PackedJob> collected;
    try {
      collected = runner.collect();
    } catch (const std::runtime_error& error) {
      give_up(task, error);
      return start_first(std::move(companions), false);
    }
    if (auto* job = std::get_if<schema::PackedJob>(&collected)) {
      task.has_shared = true;
      const bool is_sent =
          lease.value().share(toolchain::make_recipe(command_of(task), task.plan), std::move(*job));
      is_sent ? void(asked_.emplace(lease->request_id(), std::move(task)))
              : unasked_.push_back(std::move(task));
      return start_first(std::move(companions), false);
    }
    auto& result = std::get<toolchain::RunResult>(collected);
    if (!is_combined) {
      conclude(std::move(task), lease ? &*lease : nullptr, std::move(result));
      return start_first(std::move(companions), false);
    }
    const bool is_good = serves_each(result);
    companions.emplace_front(std::move(task), std::move(lease.value()));
    if (!is_good) return start_first(std::move(companions), false);
    for (auto& [each, its_lease] : companions)
      conclude(std::move(each), &its_lease, share_of(result, companions.size()));
  }

  /// Publishes a run's result, and delivers it or runs the task again. `lease` may be null.
  void conclude(Task task, Lease* lease, toolchain::RunResult result) {
    schema::OutcomeT& outcome = result.outcome;
    for (const Fd& file : result.outputs) {
      if (!is_sealed(file)) lent_.push_back(file.duplicate());
    }
    if (lease != nullptr) {
      lease->publish(toolchain::make_recipe(command_of(task), task.plan), outcome, result.outputs);
    } else if (outcome.reuse == Reuse::uncacheable) {
      const Reason bypass = task.bypass != Reason::none ? task.bypass : task.plan.excess;
      outcome.reason = bypass != Reason::none ? bypass : Reason::no_daemon;
      outcome.detail = bypass != Reason::none ? "" : session_.trouble();
    }
    // A SIGKILL comes from outside, as when the machine is short of memory. A second try may pass,
    // but only a known compiler is sure to have done nothing that must not be done twice.
    const Command& command = command_of(task);
    const bool can_repeat = !command.runs_in_place || !command.compiler.wrapper;
    if (outcome.killed && can_repeat && !result.is_early && !std::exchange(task.was_killed, true))
      return (task.bypass != Reason::none ? bypassed_ : unasked_).push_back(std::move(task));
    const bool is_uncached = lease == nullptr || outcome.reuse == Reuse::uncacheable;
    complete(task, outcome.report, result.outputs,
             {.origin = is_uncached ? Origin::uncached : Origin::compiled,
              .reuse = outcome.reuse,
              .reason = outcome.reason,
              .detail = outcome.detail,
              .has_run_in_place = command.runs_in_place});
  }

  /// Delivers a result, or else follows its redirect.
  void complete(const Task& task, std::string_view encoded_report, std::span<Fd> files,
                CommandResult result) {
    const auto& report = schema::view<schema::Report>(encoded_report, "report");
    if (report.redirect() == Redirect::exact_paths) {
      if (!task.plan.request.directory.empty()) schema::reject("report");
      unasked_.push_back({task.index, PathKeying::exact});
    } else if (report.redirect() == Redirect::bare_compiler && !command_of(task).from_launcher) {
      bypassed_.push_back({task.index, PathKeying::exact, Reason::untraceable});
    } else {
      toolchain::StatCache none;
      Connection* connection = session_.connection();
      result.read_report(report, files, command_of(task), task.plan,
                         connection != nullptr ? connection->stat_cache() : none);
      deliver_(task.index, std::move(result));
    }
  }

  void give_up(const Task& task, const std::exception& error) {
    deliver_(task.index, {.reuse = Reuse::interrupted, .detail = error.what(), .status = 1});
  }

  const Settings& settings_;
  ResidentPool& residents_;
  std::span<const Command> commands_;
  std::vector<uint32_t> groups_;
  const std::function<void(size_t, CommandResult)>& deliver_;
  int cancel_;
  Session session_;
  std::shared_ptr<const schema::SandboxCapabilitiesT> sandbox_;  ///< It came with the latest lease.
  std::vector<Fd> lent_;  ///< The outputs that were published in their own files.
  bool validator_is_current_ = false;
  Clock::time_point last_progress_check_ = Clock::now();

  // Each command is in one of these, or has been delivered.
  std::deque<Task> unasked_;
  std::deque<Task> bypassed_;
  std::unordered_map<uint32_t, Task> asked_;
  LeasedTasks leased_;
  std::list<Run> runs_;
};

}  // namespace

void run_batch(ConnectionPool& pool, std::span<const Command> commands,
               const std::function<void(size_t, CommandResult)>& deliver, int cancel) {
  if (!commands.empty()) Batch(pool, commands, deliver, cancel).run();
}

}  // namespace kiln::client
