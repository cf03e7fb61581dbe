#include "schema/reasons.hpp"

#include "base/text.hpp"

namespace kiln::schema {

// `kiln stats --json` has these texts as names, and the docs send readers here for them.
std::string_view text_of(Reason reason) {
  using enum Reason;
  switch (reason) {
    case none:
    case unused_1:
    case unused_4:
    case unused_5:
    case unused_6:
    case unused_7:
    case unused_9:
    case unused_12:
    case unused_13: return "";
    case reports_on_itself: return "reports on its own run";
    case writes_files: return "writes other files";
    case unusual_output: return "has an unusual output";
    case output_changed: return "another program wrote to its output";
    case uses_descriptor: return "uses an inherited descriptor";
    case unknown_version: return "has a framework version that Kiln does not know";
    case has_no_exact_key: return "cannot be keyed exactly";
    case builder_declined: return "its builder declined to cache it";
    case reads_input: return "reads standard input";
    case reads_special_file: return "reads a special file";
    case reads_clock: return "reads the clock";
    case input_changed: return "an input changed during the build";
    case talks_to_server: return "talks to a server";
    case process_killed: return "one of its processes was killed";
    case leaves_process: return "leaves a process running";
    case prints_too_much: return "prints too much";
    case fails_under_limit: return "fails under a resource limit";
    case untraceable: return "cannot be traced";
    case no_daemon: return "no daemon";
    case source_too_large: return "has over 48 MiB of source text";
    case signature_too_large: return "has a signature of over 1 MiB";
    case arguments_too_large: return "has over 1 MiB of arguments";
    case too_many_arguments: return "has over 20,000 arguments";
    case argument_too_long: return "has an argument of over 120 KiB";
    case arguments_exceed_stack: return "has too many arguments for its stack limit";
    case response_files_too_large: return "has over 1 MiB of response files";
    case response_files_too_deep: return "has response files more than 32 deep";
    case time_limit: return "the compiler ran past the time limit";
    case memory_limit: return "the compiler ran past the memory limit";
    case signalled: return "the compiler was ended by a signal";
    case crashed: return "the compiler crashed or ran out of a resource";
    case cancelled: return "the build was cancelled with kiln cancel";
    case uses_wrapper: return "uses a wrapper";
    case tool_outside_roots: return "uses a compiler or tool outside the toolchain roots";
    case private_directory: return "has exact paths in a private directory";
    case symlinked_directory: return "has exact paths through a symlink";
    case inputs_too_large: return "has inputs that are too large";
    case too_many_inputs_queued: return "would pass its user's limit on queued inputs";
    case fails_to_preprocess: return "fails to preprocess";
    case unreadable_input: return "has an input that cannot be read";
    case depends_on_file_age: return "depends on the age of a file";
    case cannot_be_sent: return "cannot be sent";
    case sandbox_is_off: return "was sent when the sandbox was off";
    case fails_in_sandbox: return "fails in the sandbox, or meets its limits";
    case differs_from_sandbox: return "sees other files or another terminal than the sandbox";
    case no_server: return "no server answers";
    case no_stream: return "a stream is missing";
    case no_worker: return "no worker has the toolchain";
    case queue_too_long: return "the queue is too long";
    case worker_lost: return "the worker is lost";
    case bad_result: return "the result is bad";
    case inputs_not_sent: return "the inputs cannot be sent";
    case fails_on_worker: return "fails on the worker";
    case differs_from_worker: return "the worker has other files";
  }
  return "has a reason that only a newer Kiln knows";
}

std::string describe(Reason reason, std::string_view detail) {
  return concat(text_of(reason), reason == Reason::none || detail.empty() ? "" : ": ", detail);
}

std::string describe(const ServiceT& service) {
  if (service.availability == Availability::absent) return "";
  if (service.availability == Availability::on)
    return service.detail.empty() ? "on" : service.detail;
  return concat("off: ", service.detail, service.remedy.empty() ? "" : ". ", service.remedy);
}

}  // namespace kiln::schema
