#include "toolchain/trace/trace_recorder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/process_table.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/frameworks.hpp"
#include "toolchain/trace/file_origin.hpp"
#include "toolchain/trace/ignored_paths.hpp"
#include "toolchain/trace/loader_cache.hpp"
#include "toolchain/trace/preload_injection.hpp"
#include "toolchain/trace/stamp_trust.hpp"
#include "toolchain/trace/variable_checker.hpp"

namespace kiln::toolchain {
namespace {

std::string read_or_empty(const std::string& path) { return try_read_file(path).value_or(""); }

ProgramKind kind_of(const Access& access) { return toolchain::kind_of(program_of(access.process)); }

/// `#include __FILE__` opens a path by its fixed name. And a wrapper, unlike a compiler's own
/// tools, may do anything with its working directory.
bool depends_on_staging(const Access& access, bool wrapper) {
  if (is_within(access.path, fixed_root))
    return access.effect != Effect::look_at_link && access.effect != Effect::notice;
  return wrapper && (access.effect == Effect::enter ||
                     (access.effect == Effect::locate && !is_tool(kind_of(access))));
}

/// A linker script can place an input's sections by matching its path.
bool places_by_path(const Access& access, const Status& status) {
  if (status.stamp.size >= (1 << 20) || !is_linker(program_of(access.process))) return false;
  const std::string text = read_or_empty(access.path);
  return !is_binary(text) && contains(text, "SECTIONS");
}

/// Clang's precompiled headers and modules hold the mtimes of their inputs, and check them.
bool is_clang_precompiled(const FileChange& change) {
  return change.bytes.view().starts_with("CPCH") ||
         (matches(extension(change.path), ".pch .pcm") && contains(change.bytes.view(), "CPCH"));
}

}  // namespace

TraceRecorder::TraceRecorder(const StagingArea& staging, PathMap& paths,
                             const Environment& environment, StatCache& stat_cache, int input)
    : staging_(staging),
      paths_(paths),
      environment_(environment),
      stat_cache_(stat_cache),
      outputs_(temporary_directory_, staging.launch().arguments, job_.restores_files,
               job_.lends_outputs),
      descriptors_(input, staging.is_in_place(), environment) {
  for (const std::string_view directory : split(environment.value("LD_LIBRARY_PATH"), ":;"))
    library_directories_.insert(normalize_path(directory));
  clock_.note_source("the source", job_.text);
  for (const std::string& argument : job_.request->arguments)
    clock_.note_source("an option", argument);
}

void TraceRecorder::observe(const Access& access) {
  if (staging_.has_fixed_names() && depends_on_staging(access, job_.wrapper))
    paths_.need_exact_paths();
  if (user_lookups_.note(access, variables_)) return;
  if (access.effect == Effect::notice) return note_notice(access);
  if (access.effect == Effect::started) return note_start(access.process, access.flags != 0);
  if (access.effect == Effect::list_variables) return variables_.note_listing(access.process);
  if (access.effect == Effect::locate || note_special(access)) return;
  const auto path = staging_.pattern_of(access.path, access.effect == Effect::look_at_link);
  if (!path) return note_staged(access);
  if (changes_files(access.effect)) return note_change(access, *path);
  outputs_.is_own(access, recording_) ? note_own(access) : note(access, *path);
  if (access.effect == Effect::run) note_program(access);
}

// The run's own symlink can lead to a file that is not its own.
void TraceRecorder::note_own(Access access) {
  const auto target = link_target(access.path);
  if (!target || access.effect == Effect::look_at_link || status_of(access.path).error == ELOOP)
    return;
  const std::string directory = normalize_path(directory_name(access.path));
  access.path = normalize_path(target->starts_with('/') ? *target : directory + '/' + *target);
  observe(access);
}

void TraceRecorder::note_start(pid_t process, bool is_watched) {
  const std::string program = program_of(process);
  variables_.note_start(process, program, is_watched);
  clock_.note_start(process);
  // A shell may have opened an archiver's input for it.
  if (recording_.has_foreign_program && stores_times(process)) {
    const Status input = status_of(concat("/proc/", process, "/fd/0"));
    for (auto& [path, observation] : recording_.observations)
      observation.uses_mtime |= input.is_file() && input.is_same_file(observation.status);
  }
  // Fortran has rules of its own: see toolchain/runner/path_reach.cpp.
  if (kind_of(program) == ProgramKind::preprocessor && base_name(program) != "f951")
    ++silent_preprocessors_;
}

void TraceRecorder::note_notice(const Access& access) {
  const auto notice = static_cast<Notice>(access.flags);
  if (notice == Notice::loaded)
    return variables_.note_preload(access.process, program_of(access.process));
  if (notice == Notice::list_moved) return;
  if (notice == Notice::variable)
    return variables_.note_look_up(program_of(access.process), access.path);
  if (notice != Notice::file_name)
    return clock_.note(notice, access.process, program_of(access.process));
  if (!access.path.empty()) {
    paths_.note_path_in_result(access.path);
    if (!staging_.has_fixed_names() && cython_sources_.erase(access.path) == 0)
      paths_.require_mentioned(access.path, MissCause::file_macro, "__FILE__");
  } else if (base_name(program_of(access.process)).starts_with("cc1")) {
    --silent_preprocessors_;
  }
}

// The staging area has nothing beside a source with a random name, but its real directory might.
void TraceRecorder::note_staged(const Access& access) {
  const bool is_read = access.effect == Effect::open || access.effect == Effect::look;
  const auto pattern = is_read ? staging_.beside_source(access.path) : std::nullopt;
  if (!pattern || status_of(access.path).error == 0) return;
  status_of(expand(*pattern, job_.paths)).error == ENOENT ? note(access, *pattern)
                                                          : paths_.need_exact_paths();
}

/// Whether a tool is only finding the temporary directory usable, or using nvcc's files in it.
bool TraceRecorder::is_in_temporary_directory(const Access& access) const {
  if (access.path != temporary_directory_) {
    return directory_name(access.path) == temporary_directory_ &&
           base_name(access.path).starts_with("tmpxft_");
  }
  // The make that GCC runs for link-time optimisation lists it, for rules that remake its makefile.
  auto is_gccs_make = [&] {
    const std::vector<std::string> words = arguments_of_process(access.process);
    return words.size() > 2 && matches(base_name(words[0]), "make gmake") && words[1] == "-f" &&
           words[2].starts_with(temporary_directory_ + "/cc") && words[2].ends_with(".mk");
  };
  return ::access(access.path.c_str(), W_OK | X_OK) == 0 &&
         kind_of(access) != ProgramKind::preprocessor &&
         (access.effect != Effect::open || is_tool(kind_of(access)) || is_gccs_make());
}

bool TraceRecorder::is_lasting_change(const Access& access) const {
  return changes_files(access.effect) && !is_ignored(access.path) &&
         !is_within(access.path, temporary_directory_) && staging_.pattern_of(access.path, false);
}

bool TraceRecorder::note_special(const Access& access) {
  const std::string& path = access.path;
  if (!path.empty() && path == preload_path()) return true;
  const bool is_opened = access.effect == Effect::open || access.effect == Effect::write;
  if (access.effect == Effect::unknown) {
    recording_.dont_cache(Reason::untraceable, "it makes a system call that Kiln cannot follow");
  } else if (access.effect == Effect::conflict) {
    recording_.has_conflict = true;
  } else if (access.effect == Effect::identify) {
    if (kind_of(access) == ProgramKind::other && !access.is_from_loader())
      variables_.note_property(std::string(property::machine));
  } else if (access.effect == Effect::connect) {
    recording_.dont_cache(Reason::talks_to_server, path);
  } else if (descriptors_.note(access, recording_, variables_) ||
             is_in_temporary_directory(access)) {
    return true;
  } else if (path == "/etc/localtime" || contains(path, "/zoneinfo/")) {
    if (is_opened) clock_.note_time_zone();
  } else if (path == "/dev/tty") {  // A shell opens it both ways, only to see that it is there.
    if (is_opened && (access.flags & O_ACCMODE) != O_RDWR)
      recording_.dont_cache(Reason::reads_special_file, path);
  } else if (access.effect == Effect::open && is_volatile(path)) {
    const ProgramKind kind = kind_of(access);  // Perl seeds its hash tables.
    if (!is_tool(kind) && kind != ProgramKind::perl)
      recording_.dont_cache(Reason::reads_special_file, path);
  } else if (is_within(path, "/proc") || is_within(path, "/sys")) {
    if (is_opened && base_name(path) == "environ" && !is_tool(kind_of(access)))
      variables_.count_all();
    if (is_opened && !is_ignored(path)) recording_.dont_cache(Reason::reads_special_file, path);
  } else {
    return is_ignored(path);
  }
  return true;
}

void TraceRecorder::note_change(const Access& access, const std::string& path) {
  if (!job_.request->from_launcher && !is_within(path, temporary_directory_) &&
      access.effect == Effect::write && (access.flags & O_EXCL) == 0 &&
      !contains(path, "__pycache__")) {
    recording_.dont_cache(Reason::writes_files, expand(path, job_.paths));
  }
  if (path != access.path) return paths_.need_exact_paths();  // It writes through a staged link.
  using Dependence = OutputRecorder::Dependence;
  const auto dependence = outputs_.dependence_of(access);
  const std::string directory = normalize_path(directory_name(path));
  if (dependence == Dependence::old_file)
    note({Effect::look, access.process, path, 0, -1, access.resolved}, path);
  if (dependence == Dependence::directory) {
    if (paths_.is_output(path))
      recording_.dont_cache(Reason::unusual_output, directory + " is missing");
    note({Effect::look, access.process, directory, 0, -1, access.resolved}, directory);
  }
  if (!unread_.empty()) read_unread(std::bind_front(&Status::is_same_file, status_of(access.path)));
  outputs_.note_change(access, recording_);
}

void TraceRecorder::note(const Access& access, const std::string& path) {
  auto [entry, is_new] = recording_.observations.try_emplace(path);
  Observation& observation = entry->second;
  if (observation.is_changed_by_run) return;  // Its directory has gone again.
  if (is_new) observation.status = status_of(access.path);
  const Status& status = observation.status;
  if (!is_new && status.kind != Kind::directory && !is_unchanged(status, status_of(access.path)))
    recording_.dont_cache(Reason::input_changed, expand(path, job_.paths));
  if (is_new && status.is_file()) {
    if (!staging_.is_sandboxed()) wait_for_clock_tick(status);  // A sandbox traces every writer.
    if (is_large_part_of_compiler(access, path, status)) {
      unread_.insert(path);
    } else {
      read_content(access.path, path, observation);
    }
  }

  // make, for one, asks for its working directory and then looks at that.
  observation.resolved |=
      access.resolved || access.effect == Effect::look_at_link || path == working_directory_;
  observation.only_by_loader = observation.only_by_loader &&
                               (path == loader_cache_path || library_directories_.contains(path)) &&
                               access.is_from_loader();
  if (recording_.has_foreign_program && !is_tool(kind_of(access))) {
    observation.only_by_tools = false;
    const bool is_look = access.effect == Effect::look || access.effect == Effect::look_at_link;
    if (is_look && status.kind == Kind::file) {
      const std::string program = program_of(access.process);
      const bool is_compiled = kind_of(program) == ProgramKind::other;
      // Most wrappers look at their inputs only to see that they are there.
      observation.uses_mtime |=
          matches(base_name(program), "[ find ls make stat test") ||
          (is_compiled && !paths_.is_input(path) && !ignores_times(access.process));
      if (is_compiled && !paths_.is_keyed(path) && !leading_placeholder(path))
        examined_modes_.insert(path);
      if (!is_compiled) examined_by_scripts_.insert(path);
    }
  }
  if (access.effect == Effect::look_at_link && !observation.link)
    observation.link = link_target(access.path).value_or("");
  if (access.effect != Effect::open) return;
  if (status.is_file() && recording_.has_foreign_program) {
    const ProgramKind kind = kind_of(access);
    if (!is_tool(kind) && kind != ProgramKind::other)
      variables_.note_script(access.process, kind, access.path);
    observation.uses_mtime |= kind == ProgramKind::other && stores_times(access.process);
  }
  if (!std::exchange(observation.opened, true)) note_opened(access, observation);
}

void TraceRecorder::read_content(const std::string& file, const std::string& path,
                                 Observation& observation) {
  const auto content = inspector_.content(file, observation.status);
  observation.read_error = content ? 0 : errno;
  if (content) observation.digest = content->digest;
  if (content && content->uses_clock)
    clock_.note_source(expand(path, job_.paths), read_or_empty(file));
}

bool TraceRecorder::is_large_part_of_compiler(const Access& access, const std::string& path,
                                              const Status& status) {
  return status.stamp.size >= large_file_bytes && !inspector_.knows_content(status) &&
         !paths_.is_input(path) &&
         (access.is_from_loader() || is_tool(toolchain::kind_of(access.path))) &&
         inspector_.may_read_later(access.path, status);
}

void TraceRecorder::read_unread(const std::function<bool(const Status&)>& is_due) {
  std::erase_if(unread_, [&](const std::string& pattern) {
    Observation& observation = recording_.observations.at(pattern);
    if (!is_due(observation.status)) return false;
    const std::string path = expand(pattern, job_.paths);
    read_content(path, pattern, observation);
    if (!is_unchanged(observation.status, status_of(path)))
      recording_.dont_cache(Reason::input_changed, path);
    return true;
  });
}

void TraceRecorder::note_opened(const Access& access, Observation& observation) {
  const std::string& path = access.path;
  const Status& status = observation.status;
  if (status.kind == Kind::special) recording_.dont_cache(Reason::reads_special_file, path);
  if (status.kind == Kind::directory) {
    const bool is_readable = inspector_.listing(path, status).has_value();
    observation.read_error = is_readable ? 0 : errno;
    if (is_readable) observation.digest = Digest::of(join(outputs_.names_before(path), "/"));
  }
  // A file that is still unread is an ELF file, and so is none of those below.
  if (!observation.digest || !status.is_file()) return;
  if (contains(path, ".gch") || contains(path, ".pch") || extension(path) == ".pcm") {
    const bool by_clang = is_clang(program_of(access.process));
    uses_clang_pch_ |= by_clang;
    if (!by_clang) observation.origin = origin_of(stat_cache_, path, *observation.digest);
  }
  if (staging_.is_movable() && paths_.is_input(path) && is_keyed_by_origin(path, job_.family)) {
    observation.origin = origin_of(stat_cache_, path, *observation.digest);
    if (observation.origin && contains(read_or_empty(path), cython_file_name))
      cython_sources_.insert(path);
  }
  if (staging_.is_movable() && !paths_.is_keyed(path) && places_by_path(access, status))
    paths_.require_all(MissCause::path_in_input,
                       concat("the linker script ", base_name(path), " may match"));
  // Clang's configuration files can ask for the processor.
  if (extension(path) == ".cfg" && contains(read_or_empty(path), "=native"))
    variables_.note_property(std::string(property::processor));
}

void TraceRecorder::note_program(const Access& access) {
  if (status_of(access.path).kind != Kind::executable) return;
  recording_.has_foreign_program |= job_.wrapper || !is_tool_or_shell(access.path);
  std::string program = access.path;
  for (int depth = 0; depth < 5; ++depth) {
    std::string interpreter = interpreter_of(program);
    if (interpreter.empty()) break;
    // A binary's loader ends the chain. Unlike a script, a binary is installed at a fixed path.
    if (status_of(interpreter).is_file() && interpreter_of(interpreter).empty())
      paths_.add_keyed_directory(installation_of(program));
    program = normalize_path(interpreter);
    note({Effect::look, access.process, program}, program);
  }
}

bool TraceRecorder::needs_preprocessing() const {
  if (saw_every_file_macro() || recording_.uncacheable || recording_.has_foreign_program)
    return false;
  return std::ranges::any_of(recording_.observations, [&](const auto& row) {
    const bool is_linked = matches(extension(row.first), ".o .a .so");
    return row.second.opened && row.second.status.is_file() && !is_linked &&
           paths_.directory_of(row.first);
  });
}

void TraceRecorder::settle_mtimes() {
  const bool makes_clang_pch =
      std::ranges::any_of(recording_.changes, is_clang_precompiled) &&
      std::ranges::count(job_.request->arguments, "-fno-pch-timestamp") == 0;
  // These are the shell's -nt and -ot, and what other languages call a file's age.
  const bool compares_ages = variables_.has_word("nt ot stat mtime st_mtime getmtime");
  for (auto& [path, observation] : recording_.observations) {
    const bool is_precompiled = matches(extension(path), ".gch .pch .pcm");
    observation.uses_mtime |= (compares_ages && examined_by_scripts_.contains(path)) ||
                              (makes_clang_pch && observation.opened) ||
                              (uses_clang_pch_ && !paths_.is_input(path) && !is_precompiled);
    observation.uses_mtime &= observation.status.kind == Kind::file;
  }
}

void TraceRecorder::recheck_inputs() {
  auto changed = [&](const std::string& path) {
    recording_.dont_cache(Reason::input_changed, path);
  };
  for (const auto& [pattern, observation] : recording_.observations) {
    if (observation.is_changed_by_run) continue;
    const std::string path = expand(pattern, job_.paths);
    const Status now = status_of(path);
    bool same = is_unchanged(observation.status, now);
    if (same && observation.link) same = link_target(path).value_or("") == *observation.link;
    if (same && observation.digest && now.is_file()) {
      const auto content = inspector_.content(path, now);
      same = content && content->digest == observation.digest;
    } else if (same && observation.digest) {
      same = Digest::of(join(outputs_.names_before(path), "/")) == observation.digest;
    }
    if (!same) return changed(path);
  }
  // The key was made before the run, so an input may have changed in between.
  for (const auto& input : job_.request->inputs) {
    // Source text is staged, and a file of the caller's by its name is not that input.
    const auto leading = leading_placeholder(input->path);
    if (leading && staging_.role_of(leading->placeholder) == PathRole::text) continue;
    const auto seen = recording_.observations.find(paths_.traced_path(input->path));
    const auto keyed = schema::hash_cast<Digest>(input->hash);
    if (seen != recording_.observations.end() && seen->second.digest != keyed &&
        seen->second.origin != keyed)
      return changed(expand(input->path, job_.paths));
  }
}

Recording TraceRecorder::finish(bool has_printed) && {
  read_unread([](const Status&) { return true; });
  outputs_.finish(recording_);
  // A directory of LD_LIBRARY_PATH counts only by the libraries in it.
  std::erase_if(recording_.observations, [](const auto& row) {
    return row.second.only_by_loader && row.first != loader_cache_path;
  });
  user_lookups_.finish(recording_, variables_, inspector_);
  settle_mtimes();
  recheck_inputs();
  if (auto cause = clock_.finish(recording_, variables_, environment_))
    recording_.dont_cache(Reason::reads_clock, *cause);
  if (job_.restores_files) outputs_.restore();

  // A copy has its source's mode. An output's own old mode is among the prior outputs.
  for (const std::string& path : examined_modes_) {
    const auto seen = recording_.observations.find(path);
    if (seen != recording_.observations.end() && !seen->second.is_changed_by_run)
      variables_.note_property(concat(property::mode, path));
  }
  if (recording_.has_foreign_program && job_.request->from_launcher)
    variables_.note_property(std::string(property::umask));
  auto is_report = [](const FileChange& change) {
    return !is_binary(change.bytes.view()) && !matches(extension(change.path), ".d .ptx") &&
           !change.bytes.view().empty();
  };
  const bool has_text =
      has_printed || staging_.is_exact() || std::ranges::any_of(recording_.changes, is_report);
  recording_.variables = std::move(variables_)
                             .finish({recording_.has_foreign_program, has_text, has_printed,
                                      job_.streams && !job_.streams->terminal.empty()});
  return std::move(recording_);
}

}  // namespace kiln::toolchain
