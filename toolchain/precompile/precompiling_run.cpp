#include "toolchain/precompile/precompiling_run.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/precompile/header_folder.hpp"
#include "toolchain/trace/trace_checker.hpp"

namespace kiln::toolchain {
namespace {

/// Precompiling takes about two compiles, and a quicker one has little to save.
constexpr uint64_t slow_milliseconds = 200;

/// The output of a run that printed nothing, succeeded and made only that.
std::optional<Mapping> sole_output(const RunResult& result) {
  const auto& report = schema::view<schema::Report>(result.outcome.report, "report");
  if (!is_clean(result) || result.outputs.size() != 1 || !schema::text(report.out()).empty())
    return std::nullopt;
  return Mapping::of_frozen(result.outputs.front());
}

/// A process that works beside the caller's compile. Destroying this ends it.
class Helper {
 public:
  using Work = std::function<std::optional<std::string>(RunContext)>;

  Helper(StatCache& stat_cache, const Work& work) : channel_(start(stat_cache, work)) {}
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() {
    pollfd hang_up{channel_.socket().get(), 0, 0};
    shutdown(hang_up.fd, SHUT_WR);
    poll(&hang_up, 1, 2000);
  }

  /// What the work gave, unless it takes far longer than the caller's compile did.
  std::optional<std::string> answer(const RunResult& compile) try {
    auto frame = channel_.receive(Duration(2000 + 3 * compile.outcome.milliseconds));
    return frame ? std::optional(std::move(frame->payload)) : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }

 private:
  /// It is no child of this process, whose supervisor would take it for one of the compiler's.
  static Fd start(StatCache& stat_cache, const Work& work) {
    auto [near, far] = make_socket_pair();
    const pid_t parent = fork();
    if (parent == 0) {
      near = Fd();
      if (fork() == 0) serve(Channel(std::move(far)), stat_cache, work);
      _exit(0);
    }
    if (parent > 0) uninterrupted([&] { return waitpid(parent, nullptr, 0); });
    return std::move(near);
  }

  static void serve(Channel caller, StatCache& stat_cache, const Work& work) noexcept try {
    const rlimit no_core{0, 0};  // It would be left in the caller's directory.
    setrlimit(RLIMIT_CORE, &no_core);
    if (auto answer = work({stat_cache, caller.socket().get()})) caller.send({*std::move(answer)});
  } catch (const std::exception&) {
    return;  // The caller gets no answer.
  }

  Channel channel_;
};

class PrecompilingRun {
 public:
  PrecompilingRun(const schema::JobT& job, const RunContext& context, LeadingHeaders headers,
                  const std::string& folder)
      : job_(job), context_(context), headers_(std::move(headers)), folder_(folder, headers_) {}

  RunResult run() {
    if (folder_.is_refused() || headers_.is_shadowed()) return run_job(job_, context_);
    auto header = folder_.find();
    if (header && !holds(*header)) header.reset();
    if (header && HeaderFolder::has_passed(*header)) return run_with(*header);
    if (const Fd claim = folder_.claim())
      return header ? run_and_try(*header) : run_and_precompile();
    RunResult result = run_job(job_, context_);
    if (result.outcome.milliseconds >= slow_milliseconds && sole_output(result))
      folder_.note_seen();
    return result;
  }

 private:
  [[nodiscard]] bool holds(const PrecompiledHeader& header) const {
    return !TraceChecker(context_.stat_cache, Environment(job_.environment))
                .difference(schema::view<schema::Trace>(header.trace, "trace"), job_.paths);
  }

  [[nodiscard]] std::map<std::string, Digest> files_in(std::string_view trace) const {
    std::map<std::string, Digest> files;
    for (const schema::Fact* fact : *schema::view<schema::Trace>(trace, "trace").facts()) {
      if (fact->kind() == Kind::file && fact->hash() != nullptr)
        files[expand(fact->path()->str(), job_.paths)] = schema::hash_cast<Digest>(*fact->hash());
    }
    return files;
  }

  /// For `#pragma once` and `#import`, GCC takes any file with the bytes of a precompiled one to be
  /// that file. Otherwise their mtimes would have to be equal too.
  [[nodiscard]] bool has_read_a_copy(const RunResult& result,
                                     const PrecompiledHeader& header) const {
    const auto precompiled = files_in(header.trace);
    std::map<Digest, std::string> by_content;
    for (const auto& [path, digest] : precompiled) by_content[digest] = path;
    return std::ranges::any_of(files_in(result.outcome.trace), [&](const auto& file) {
      const auto original = by_content.find(file.second);
      if (original == by_content.end() || precompiled.contains(file.first)) return false;
      const Stamp stamp = status_of(file.first).stamp;
      return stamp.size > 0 && stamp.modified != status_of(original->second).stamp.modified;
    });
  }

  RunResult run_with(const PrecompiledHeader& header) {
    RunContext loading = context_;
    loading.precompiled = header;
    RunResult result = run_job(job_, loading);
    const schema::Reason reason = result.outcome.reason;
    if (reason == Reason::signalled || reason == Reason::time_limit) return result;
    const auto output = sole_output(result);
    // The source may have changed since its leading lines were read.
    const auto now = LeadingHeaders::of(job_);
    const bool is_current =
        now && now->key() == headers_.key() && !now->is_shadowed() && holds(header);
    if (output && is_current && !contains(output->bytes(), header.scratch) &&
        !has_read_a_copy(result, header))
      return result;

    result = run_job(job_, context_);
    // Sources that get warnings would all be compiled twice.
    if (is_current && !result.outputs.empty()) folder_.refuse();
    return result;
  }

  RunResult run_and_precompile() {
    Helper helper(context_.stat_cache, [&](const RunContext& own) -> std::optional<std::string> {
      const auto probe = run_staged(headers_.probing_job(), own);
      const auto text_of_header = [&](std::string_view name) {
        std::string text;
        for (const auto& [path, digest] : files_in(probe.value().trace)) {
          if (base_name(path) == name) text += read_file(path);
        }
        return text;
      };
      if (!probe || !is_safe_to_precompile(probe->bytes.view(), text_of_header))
        return std::nullopt;
      const auto built = run_staged(headers_.precompiling_job(), own);
      if (!built) return std::nullopt;
      folder_.add(built->bytes.view(), built->scratch, built->trace);
      return "";
    });
    RunResult result = run_job(job_, context_);
    if (sole_output(result) && !helper.answer(result)) folder_.refuse();
    return result;
  }

  RunResult run_and_try(const PrecompiledHeader& header) {
    Helper helper(context_.stat_cache, [&](RunContext own) {
      own.precompiled = header;
      const auto trial = run_staged(headers_.trial_job(), own);
      return trial ? std::optional(Digest::of(trial->bytes.view()).hex()) : std::nullopt;
    });
    RunResult result = run_job(job_, context_);
    if (const auto output = sole_output(result)) {
      const bool is_same = helper.answer(result) == Digest::of(output->bytes()).hex();
      is_same ? HeaderFolder::note_passed(header) : folder_.refuse();
    }
    return result;
  }

  const schema::JobT& job_;
  const RunContext& context_;
  LeadingHeaders headers_;
  HeaderFolder folder_;
};

}  // namespace

RunResult run_job_precompiling(const schema::JobT& job, const RunContext& context,
                               const std::string& folder) {
  auto headers = LeadingHeaders::of(job);
  return headers ? PrecompilingRun(job, context, *std::move(headers), folder).run()
                 : run_job(job, context);
}

}  // namespace kiln::toolchain
