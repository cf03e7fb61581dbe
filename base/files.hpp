// Paths, as plain strings, and whole files.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

class Fd;

/// What follows the last slash.
std::string_view base_name(std::string_view path);
/// What precedes the last slash: empty for a bare name, and "/" for a name at the root.
std::string_view directory_name(std::string_view path);
/// From the base name's last dot on, or empty.
std::string_view extension(std::string_view path);
std::string_view without_extension(std::string_view path);
/// Whether `path` is `directory` or is spelt as lying below it.
bool is_within(std::string_view path, std::string_view directory);
bool is_within_any(std::string_view path, std::span<const std::string> directories);
/// Drops repeated and trailing slashes and "." components. ".." stays: it depends on symlinks.
std::string normalize_path(std::string_view path);

std::string working_directory();
std::string absolute_path(std::string_view path);
/// The path with every symlink resolved, if it exists.
std::optional<std::string> real_path(const std::string& path);
std::optional<std::string> link_target(const std::string& path);
/// `path`, and each path that is reached by following its last component as a symlink.
std::vector<std::string> link_chain(std::string path);
/// The names in a directory, sorted; or nothing, with errno set.
std::optional<std::vector<std::string>> list_directory(const std::string& path);
/// As list_directory, but empty for a directory that cannot be read.
std::vector<std::string> names_in(const std::string& path);

std::optional<std::string> try_read_file(const std::string& path);
std::string read_file(const std::string& path);
/// Readers see the old file or the whole new one. `mode` is subject to the umask.
void replace_file(const std::string& path, std::string_view bytes, mode_t mode);
/// The same, with the bytes that `write` puts in the file.
void replace_file(const std::string& path, mode_t mode,
                  const std::function<void(const Fd&)>& write);
/// As replace_file, for a path that a user chose: it goes through a symlink, and writes into a
/// device, a pipe, or a file whose directory is read-only.
void save_file(const std::string& path, std::string_view bytes, mode_t mode);
/// Makes `path` and its missing parents, by default for the owner alone.
void make_directories(const std::string& path, mode_t mode = 0700);
/// Removes what it can of `path` and everything below it, following no symlink.
void remove_tree(const std::string& path);

enum class FileSystem {
  local,    ///< Every change shows in `stat` at once.
  network,  ///< Changes show after `open`; locks and shared mappings are unsafe.
  other,    ///< FUSE, FAT, procfs and the like, whose timestamps may prove nothing.
};
/// By the magic number that `statfs` gives.
FileSystem file_system_of_type(uint32_t magic);
FileSystem file_system_of(int descriptor);
/// The file system that holds `path`, or would if it were created.
FileSystem file_system_of(std::string path);

}  // namespace kiln
