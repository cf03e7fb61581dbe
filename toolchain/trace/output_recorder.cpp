#include "toolchain/trace/output_recorder.hpp"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/trace/output_state.hpp"

namespace kiln::toolchain {
namespace {

using schema::OutputEffect;

std::string parent_of(const std::string& path) { return normalize_path(directory_name(path)); }

struct stat look_at(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) status = {};
  return status;
}

bool exists(const struct stat& status) { return status.st_mode != 0; }

bool is_untouched(const struct stat& before, const struct stat& after) {
  auto stamp = [](const struct stat& it) {
    return std::tuple(it.st_mode, it.st_ino, it.st_size, it.st_ctim.tv_sec, it.st_ctim.tv_nsec);
  };
  return stamp(before) == stamp(after);
}

/// Whether a file has an owner, a group or extended attributes that a new one would not get.
bool has_own_attributes(const std::string& path, const struct stat& status) {
  struct stat parent{};
  stat(parent_of(path).c_str(), &parent);
  std::string names(std::max<ssize_t>(llistxattr(path.c_str(), nullptr, 0), 0), '\0');
  llistxattr(path.c_str(), names.data(), names.size());
  return (status.st_uid != geteuid() && status.st_uid != parent.st_uid) ||
         (status.st_gid != getegid() && status.st_gid != parent.st_gid) ||
         std::ranges::any_of(split(names, std::string_view("\0", 1)), [](std::string_view name) {
           return matches(name, "user.* trusted.* security.capability");
         });
}

bool has_flags(const Access& access, int flags) {
  return access.effect == Effect::write && (access.flags & flags) == flags;
}

bool is_append(const Access& access) {
  return has_flags(access, O_APPEND | O_CREAT | O_WRONLY) &&
         (access.flags & (O_TRUNC | O_EXCL)) == 0;
}

bool is_exclusive(const Access& access) {
  return access.effect == Effect::make || has_flags(access, O_CREAT | O_EXCL);
}

/// Whether the change leaves nothing of an old file, and does not need one.
bool overwrites(const Access& access) {
  return access.effect == Effect::remove ||
         (access.effect == Effect::rename_to && access.flags == 0) ||
         (has_flags(access, O_CREAT | O_TRUNC) && !is_exclusive(access));
}

}  // namespace

OutputRecorder::OutputRecorder(std::string temporary_directory, std::vector<std::string> arguments,
                               bool keeps_old_files, bool may_lend)
    : temporary_directory_(std::move(temporary_directory)),
      arguments_(std::move(arguments)),
      keeps_old_files_(keeps_old_files),
      may_lend_(may_lend) {
  clock_gettime(CLOCK_REALTIME, &start_);
}

std::optional<OutputRecorder::Key> OutputRecorder::key_of(const std::string& path) {
  const Status parent = status_of(parent_of(path));
  if (parent.kind != Kind::directory) return std::nullopt;
  return Key{parent.stamp.device, parent.stamp.inode, base_name(path)};
}

const OutputRecorder::File* OutputRecorder::find(const std::string& path) const {
  const auto key = names_.contains(base_name(path)) ? key_of(path) : std::nullopt;
  const auto found = key ? files_.find(*key) : files_.end();
  return found == files_.end() ? nullptr : &found->second;
}

OutputRecorder::Dependence OutputRecorder::dependence_of(const Access& access) const {
  if (!key_of(access.path)) return Dependence::directory;
  if (find(access.path) != nullptr || is_append(access)) return Dependence::nothing;
  return overwrites(access) ? Dependence::nothing : Dependence::old_file;
}

OutputRecorder::File OutputRecorder::start(const Access& access, const Key& key,
                                           Recording& recording) {
  File file{access.path, look_at(access.path)};
  file.is_exclusive = is_exclusive(access);
  file.needs_old_file = !overwrites(access) && !is_append(access);
  for (auto& [path, observation] : recording.observations) {
    if (base_name(path) != std::get<std::string>(key) || key_of(path) != key) continue;
    observation.is_changed_by_run = !S_ISDIR(file.before.st_mode);
    file.observed_as.push_back(path);
  }
  // No other program knows the name of a file that was made exclusively.
  if (!file.is_exclusive) file.watch = watch_.watch(access.path);
  if (keeps_old_files_ && S_ISREG(file.before.st_mode)) file.old_bytes = read_file(access.path);
  names_.emplace(base_name(access.path));
  return file;
}

void OutputRecorder::note_change(const Access& access, Recording& recording) {
  const auto key = key_of(access.path);
  const struct stat now = look_at(access.path);
  if (!key || (is_exclusive(access) && exists(now))) return;  // The call will fail.
  const bool opens_old_file = access.effect == Effect::write && exists(now);
  if (::access((opens_old_file ? access.path : parent_of(access.path)).c_str(), W_OK) != 0) {
    // A trace cannot say that a write must fail again. Python does without its bytecode cache.
    if (!contains(access.path, "__pycache__"))
      recording.dont_cache(Reason::unusual_output, access.path + " cannot be written");
    return;
  }
  // restore() could not undo a write that reaches a file by another of its names.
  if (keeps_old_files_ && opens_old_file && (S_ISLNK(now.st_mode) || now.st_nlink > 1)) {
    kill_before_call(access.process);
    return recording.dont_cache(Reason::unusual_output, access.path + " is a link");
  }
  auto found = files_.find(*key);
  if (found == files_.end()) found = files_.emplace(*key, start(access, *key, recording)).first;
  File& file = found->second;
  // Appending goes through a symlink, and so on. Such a change lands at a path that Kiln is not
  // told.
  const bool follows = access.effect == Effect::write || access.effect == Effect::change;
  if (exists(now) && !S_ISREG(now.st_mode) &&
      (follows ? !file.is_exclusive || S_ISLNK(now.st_mode)
               : S_ISDIR(now.st_mode) && (access.effect != Effect::remove || !file.is_exclusive))) {
    recording.dont_cache(Reason::unusual_output, access.path + " is not a regular file");
  }
  if (file.order != 0 && file.is_only_appended && !is_append(access) && !overwrites(access))
    recording.dont_cache(Reason::unusual_output, access.path + " is appended to and then changed");
  if (!follows && file.order != 0 && !file.is_replaced && S_ISREG(now.st_mode) && now.st_nlink > 1)
    recording.dont_cache(Reason::unusual_output,
                         access.path + " is changed under another name too");
  file.is_only_appended &= is_append(access);
  file.is_replaced |= !follows;
  if (file.order == 0 || !S_ISDIR(now.st_mode)) file.order = ++changes_;

  if (access.effect == Effect::rename_from)
    is_renaming_open_file_ = is_open_for_writing(access.path);
  if (!file.watch || access.effect == Effect::change || access.effect == Effect::make) return;
  if (access.effect == Effect::write) {
    watch_.expect(*file.watch, WriteWatch::closed_after_writing);
  } else if (access.effect == Effect::rename_to) {
    watch_.expect(*file.watch, WriteWatch::renamed_onto);
    if (is_renaming_open_file_) watch_.expect(*file.watch, WriteWatch::closed_after_writing);
  } else if (exists(now)) {
    watch_.expect(*file.watch, WriteWatch::taken_away);
  }
}

bool OutputRecorder::is_own(const Access& access, Recording& recording) {
  const File* file = find(access.path);
  if (file != nullptr && file->is_only_appended && access.effect != Effect::look_at_link)
    recording.dont_cache(Reason::unusual_output, access.path + " is appended to and then read");
  return file != nullptr;
}

// A named output that a failed run has removed again is no temporary file, wherever it lies.
bool OutputRecorder::is_temporary(const File& file) const {
  auto names_it = [&](const std::string& word) { return word.ends_with(file.path); };
  auto holds_it = [&](const File& other) {
    return other.is_exclusive && other.path != file.path && is_within(file.path, other.path);
  };
  return file.is_exclusive || std::ranges::any_of(files_ | std::views::values, holds_it) ||
         (parent_of(file.path) == temporary_directory_ &&
          std::ranges::none_of(arguments_, names_it));
}

std::optional<FileChange> OutputRecorder::change_of(const File& file, const struct stat& after,
                                                    Recording& recording) const {
  const std::string& path = file.path;
  const mode_t mode = after.st_mode & 07777;
  if (!exists(after)) return FileChange{path, OutputEffect::removed};
  if (is_untouched(file.before, after) && file.needs_old_file) return std::nullopt;
  if (recording.has_foreign_program && has_own_attributes(path, after)) {
    recording.dont_cache(Reason::unusual_output, path + " has an owner or attributes of its own");
    return std::nullopt;
  }
  if (S_ISDIR(after.st_mode)) return FileChange{path, OutputEffect::directory, {}, mode};
  if (S_ISLNK(after.st_mode))
    return FileChange{path, OutputEffect::symlink, OutputBytes(link_target(path).value_or(""))};
  auto bytes = S_ISREG(after.st_mode) ? OutputBytes::read(path, may_lend_) : std::nullopt;
  const bool is_old_file = exists(file.before) && !file.is_replaced;
  if (bytes && file.is_only_appended && std::ssize(bytes->view()) >= file.before.st_size) {
    const std::string_view added = bytes->view().substr(file.before.st_size);
    return FileChange{path, OutputEffect::appended, OutputBytes(std::string(added)), mode};
  }
  // A file server's clock may lag a little.
  const bool has_own_time =
      after.st_mtim.tv_sec < std::min(start_.tv_sec, after.st_ctim.tv_sec) - 1 ||
      after.st_mtim.tv_sec > after.st_ctim.tv_sec + 1;
  if (!bytes || has_own_time || (after.st_nlink > 1 && !is_old_file)) {
    recording.dont_cache(Reason::unusual_output,
                         path + " is a hard link, or has a time of its own");
    return std::nullopt;
  }
  return FileChange{path, is_old_file ? OutputEffect::written : OutputEffect::replaced,
                    *std::move(bytes), mode};
}

void OutputRecorder::finish(Recording& recording) {
  std::vector<const File*> files;
  for (const File& file : files_ | std::views::values) files.push_back(&file);
  std::ranges::sort(files, {}, &File::order);
  for (const File* file : files) {
    const struct stat after = look_at(file->path);
    if (!exists(after) && !exists(file->before) && is_temporary(*file)) {
      recording.temporary_files.push_back(file->path);
      // Tools also look for files whose names they make from a temporary one.
      const std::string stem(without_extension(file->path));
      const bool has_random_stem = base_name(stem).size() >= 8;  // Unlike tmp.XXXXXX.
      std::erase_if(recording.observations, [&](const auto& row) {
        const bool is_related = has_random_stem && row.first.starts_with(stem) &&
                                parent_of(row.first) == temporary_directory_;
        return row.second.status.error == ENOENT &&
               (is_within(row.first, file->path) || is_related);
      });
      continue;
    }
    auto change = change_of(*file, after, recording);
    if (file->watch && !watch_.was_undisturbed(*file->watch, file->path))
      recording.dont_cache(Reason::output_changed, file->path);
    if (!change) continue;
    const bool has_mode = change->effect <= OutputEffect::replaced;
    const int mode = !has_mode ? -1 : (change->mode & 0111) != 0 ? 0777 : 0666;
    std::string state = state_of_output(file->before, mode);
    // What a tool saw of an ordinary file, before it wrote over that, made no difference.
    for (const std::string& path : file->observed_as) {
      const auto seen = recording.observations.find(path);
      if (seen != recording.observations.end() && state.empty() && !file->needs_old_file &&
          !seen->second.opened && seen->second.only_by_tools) {
        recording.observations.erase(seen);
      }
    }
    if (state.empty() && change->effect == OutputEffect::written)
      change->effect = OutputEffect::replaced;
    recording.prior_outputs.push_back({file->path, std::move(state), mode});
    recording.changes.push_back(*std::move(change));
  }
  watch_.end();
}

std::vector<std::string> OutputRecorder::names_before(const std::string& directory) const {
  const std::vector<std::string> now = names_in(directory);
  std::set<std::string> names(now.begin(), now.end());
  const Status status = status_of(directory);
  for (const auto& [key, file] : files_) {
    const auto& [device, inode, name] = key;
    if (device != status.stamp.device || inode != status.stamp.inode) continue;
    exists(file.before) ? void(names.insert(name)) : void(names.erase(name));
  }
  return {names.begin(), names.end()};
}

void OutputRecorder::restore() const {
  for (const File& file : files_ | std::views::values) {
    if (is_untouched(file.before, look_at(file.path))) continue;
    if (!exists(file.before)) remove_tree(file.path);
    if (!S_ISREG(file.before.st_mode)) continue;
    replace_file(file.path, file.old_bytes, 0600);
    chmod(file.path.c_str(), file.before.st_mode & 07777);
    utimensat(AT_FDCWD, file.path.c_str(),
              std::array{file.before.st_atim, file.before.st_mtim}.data(), 0);
  }
}

}  // namespace kiln::toolchain
