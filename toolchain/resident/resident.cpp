#include "toolchain/resident/resident.hpp"

#include <algorithm>
#include <list>
#include <set>

#include "schema/codec.hpp"
#include "toolchain/resident/leading_directives.hpp"
#include "toolchain/resident/resident_nvrtc.hpp"
#include "toolchain/runner/run_protocol.hpp"

namespace kiln::toolchain {
namespace {

constexpr Duration longest_idle = std::chrono::seconds(10);
/// A quicker compile has less to save than checking its headers again would cost.
constexpr uint64_t slow_milliseconds = 50;
constexpr uint64_t most_header_bytes = 512 << 20;

/// Equal for the jobs that can share a precompiled header. The program's name is in an option.
Digest header_key(const schema::JobT& job, std::string_view directives) {
  Hasher hasher;
  hasher.field('d', directives).field('e', job.request->directory);
  for (const std::string& argument : job.request->arguments) {
    if (!is_name_expression(argument)) hasher.field('a', argument);
  }
  return hasher.finish();
}

bool is_same(const RunResult& one, const RunResult& other) {
  const auto bytes_of = [](const Fd& file) { return read_all(file.reopen()); };
  return one.outcome.report == other.outcome.report &&
         std::ranges::equal(one.outputs, other.outputs, {}, bytes_of, bytes_of);
}

RunResult copy_of(const RunResult& result) {
  RunResult copy{result.outcome, {}};
  for (const Fd& output : result.outputs) copy.outputs.push_back(output.reopen());
  return copy;
}

class Resident {
 public:
  Resident(Channel& callers, const std::string& view) : callers_(callers), view_(view) {}

  void serve() {
    say_idle();
    while (std::optional<Frame> frame = callers_.receive(longest_idle)) {
      is_idle_ = false;
      const auto request = schema::decode<schema::RunRequest>(frame->payload, "run request");
      const bool is_adapters = request.residence == schema::Residence::only_precompiled;
      if (!nvrtc_) nvrtc_.emplace(!is_adapters);
      StatCache stat_cache(frame->descriptors.at(0));
      Channel caller(std::move(frame->descriptors.at(1)));
      run(*request.job, is_adapters, stat_cache, caller);
      if (nvrtc_->is_spent()) return;
      say_idle();
    }
  }

 private:
  using Headers = std::list<std::pair<Digest, NvrtcHeader>>;  // The latest used is first.

  void run(const schema::JobT& job, bool only_precompiled, StatCache& stat_cache, Channel& caller) {
    const RunContext for_caller{stat_cache, caller.socket().get()};
    const std::string_view directives = leading_directives(job.text);
    const Digest key = header_key(job, directives);
    std::optional<RunResult> result = run_precompiled(key, job, for_caller);
    if (!result && !only_precompiled) result = nvrtc_.value().compile(job, for_caller);

    // An adapter asks only when it has built a source with these directives itself.
    const bool is_due = !directives.empty() && (!result || is_clean(*result)) &&
                        (only_precompiled || !seen_.insert(key).second) &&
                        tried_.insert(key).second;
    if (!is_due) say_idle();
    if (result && has_succeeded(*result)) caller.send(encode_reply(copy_of(*result)));
    caller.close();
    if (is_due) precompile(key, job, std::move(result), {stat_cache, callers_.socket().get()});
  }

  std::optional<RunResult> run_precompiled(const Digest& key, const schema::JobT& job,
                                           const RunContext& context) {
    const auto row = std::ranges::find(headers_, key, &Headers::value_type::first);
    if (row == headers_.end()) return std::nullopt;
    headers_.splice(headers_.begin(), headers_, row);
    auto result = nvrtc_.value().compile_with(row->second, job, context);
    if (result && (is_clean(*result) || !has_succeeded(*result))) return result;
    // A stale header may be made again. Sources that get warnings would all be compiled twice.
    if (!result) {
      seen_.erase(key);
      tried_.erase(key);
    }
    headers_.erase(row);
    return std::nullopt;
  }

  /// Keeps the header only if the job gives the same result with it.
  void precompile(const Digest& key, const schema::JobT& job, std::optional<RunResult> plain,
                  const RunContext& context) {
    ResidentNvrtc& nvrtc = nvrtc_.value();
    if (!plain) plain = nvrtc.compile(job, context);
    if (!is_clean(*plain) || plain->outcome.milliseconds < slow_milliseconds) return;
    auto header = nvrtc.precompile(leading_directives(job.text), job, context);
    const auto trial = header ? nvrtc.compile_with(*header, job, context) : std::nullopt;
    if (!header || !trial || !is_clean(*trial) || !is_same(*trial, *plain)) return;

    headers_.emplace_front(key, *std::move(header));
    uint64_t bytes = 0;
    headers_.remove_if(
        [&](const auto& row) { return (bytes += row.second.file.size()) > most_header_bytes; });
  }

  /// Call it before a reply, so that the caller's next job finds this resident idle.
  void say_idle() {
    if (!std::exchange(is_idle_, true) && !(nvrtc_ && nvrtc_->is_spent())) callers_.send({view_});
  }

  Channel& callers_;
  const std::string& view_;
  bool is_idle_ = false;
  std::optional<ResidentNvrtc> nvrtc_;
  std::set<Digest> seen_;   ///< The keys of the headers that a job has begun with.
  std::set<Digest> tried_;  ///< Of those that a second job has, and so were precompiled or refused.
  Headers headers_;
};

}  // namespace

void serve_as_resident(Channel& callers, const std::string& view) try {
  Resident(callers, view).serve();
} catch (const Abandoned&) {
  return;
} catch (const Channel::Silence&) {
  return;
}

}  // namespace kiln::toolchain
