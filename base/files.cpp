#include "base/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include <climits>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/random.hpp"

namespace kiln {

FileSystem file_system_of_type(uint32_t magic) {
  switch (magic) {
    case BTRFS_SUPER_MAGIC:
    case EROFS_SUPER_MAGIC_V1:
    case EXT4_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
    case RAMFS_MAGIC:
    case SQUASHFS_MAGIC:
    case TMPFS_MAGIC:
    case XFS_SUPER_MAGIC:
    case 0x2fc12fc1:  // ZFS
    case 0xca451a4e:  // bcachefs
      return FileSystem::local;
    case AFS_FS_MAGIC:
    case AFS_SUPER_MAGIC:
    case CEPH_SUPER_MAGIC:
    case CIFS_SUPER_MAGIC:
    case NFS_SUPER_MAGIC:
    case SMB2_SUPER_MAGIC:
    case 0x0bd00bd0:  // Lustre
    case 0x19830326:  // BeeGFS
    case 0x47504653:  // GPFS
      return FileSystem::network;
    default: return FileSystem::other;
  }
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view directory_name(std::string_view path) {
  size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "" : path.substr(0, std::max<size_t>(slash, 1));
}

std::string_view extension(std::string_view path) {
  std::string_view name = base_name(path);
  return name.substr(std::min(name.rfind('.'), name.size()));
}

std::string_view without_extension(std::string_view path) {
  return path.substr(0, path.size() - extension(path).size());
}

bool is_within(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) &&
         (path.size() == directory.size() || path[directory.size()] == '/' || directory == "/");
}

bool is_within_any(std::string_view path, std::span<const std::string> directories) {
  return std::ranges::any_of(directories, [&](const auto& each) { return is_within(path, each); });
}

std::string normalize_path(std::string_view path) {
  std::string result = path.starts_with('/') ? "/" : "";
  for (std::string_view name : split(path, "/")) {
    if (name.empty() || name == ".") continue;
    if (!result.empty() && result.back() != '/') result += '/';
    result += name;
  }
  return result.empty() ? "." : result;
}

std::string working_directory() {
  std::array<char, PATH_MAX> buffer;
  if (getcwd(buffer.data(), buffer.size()) != nullptr) return buffer.data();
  auto removed = link_target("/proc/self/cwd");  // "PATH (deleted)"
  if (!removed) fail_errno("no working directory");
  return *std::move(removed);
}

std::string absolute_path(std::string_view path) {
  return normalize_path(path.starts_with('/') ? std::string(path)
                                              : concat(working_directory(), '/', path));
}

std::optional<std::string> real_path(const std::string& path) {
  std::array<char, PATH_MAX> buffer;
  if (realpath(path.c_str(), buffer.data()) == nullptr) return std::nullopt;
  return buffer.data();
}

std::optional<std::string> link_target(const std::string& path) {
  std::array<char, PATH_MAX> buffer;
  ssize_t length = readlink(path.c_str(), buffer.data(), buffer.size());
  if (length < 0) return std::nullopt;
  return std::string(buffer.data(), length);
}

std::vector<std::string> link_chain(std::string path) {
  std::vector<std::string> chain{std::move(path)};
  for (std::optional<std::string> target;
       chain.size() < 40 && (target = link_target(chain.back()));) {
    const std::string& link = chain.back();
    chain.push_back(target->starts_with('/') ? *target
                                             : link.substr(0, link.rfind('/') + 1) + *target);
  }
  return chain;
}

std::optional<std::vector<std::string>> list_directory(const std::string& path) {
  std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  if (!directory) return std::nullopt;
  std::vector<std::string> names;
  while (const dirent* entry = readdir(directory.get())) {
    std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> names_in(const std::string& path) {
  return list_directory(path).value_or(std::vector<std::string>{});
}

std::optional<std::string> try_read_file(const std::string& path) {
  Fd file = try_open(path, O_RDONLY);
  if (!file) return std::nullopt;
  try {
    return read_all(file);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    return std::nullopt;
  }
}

std::string read_file(const std::string& path) {
  auto bytes = try_read_file(path);
  if (!bytes) fail_errno("cannot read ", path);
  return *std::move(bytes);
}

void replace_file(const std::string& path, std::string_view bytes, mode_t mode) {
  replace_file(path, mode, [&](const Fd& file) { write_all(file.get(), bytes); });
}

void replace_file(const std::string& path, mode_t mode,
                  const std::function<void(const Fd&)>& write) {
  std::string_view directory = std::string_view(path).substr(0, path.rfind('/') + 1);
  std::string temporary = concat(directory, ".kiln-", random_number<uint64_t>());
  Fd file = try_open(temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  if (!file) fail_errno("cannot write ", path);
  try {
    write(file);
    if (close(file.release()) != 0 || rename(temporary.c_str(), path.c_str()) != 0) fail_errno();
  } catch (const std::system_error& error) {
    unlink(temporary.c_str());
    throw std::system_error(error.code(), "cannot write " + path);
  } catch (const std::exception&) {
    unlink(temporary.c_str());
    throw;
  }
}

void save_file(const std::string& path, std::string_view bytes, mode_t mode) {
  struct stat status{};
  const bool exists = lstat(path.c_str(), &status) == 0;
  const std::string target = S_ISLNK(status.st_mode) ? real_path(path).value_or("") : path;
  const std::string directory = normalize_path(directory_name(target));
  const bool replaceable =
      !exists || (stat(target.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
                  access(directory.c_str(), W_OK) == 0);
  if (replaceable) return replace_file(target, bytes, mode);
  const Fd file = try_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
  if (!file) fail_errno("cannot write ", path);
  write_all(file.get(), bytes);
}

void make_directories(const std::string& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  if (std::string parent(directory_name(path)); errno == ENOENT && !parent.empty()) {
    make_directories(parent, mode);
    if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  }
  fail_errno("cannot create ", path);
}

void remove_tree(const std::string& path) {
  auto remove_one = [](const char* name, const struct stat*, int, FTW*) {
    std::remove(name);
    return 0;
  };
  nftw(path.c_str(), remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

FileSystem file_system_of(int descriptor) {
  struct statfs status{};
  return fstatfs(descriptor, &status) == 0 ? file_system_of_type(status.f_type) : FileSystem::other;
}

FileSystem file_system_of(std::string path) {
  struct statfs status{};
  while (statfs(path.c_str(), &status) != 0) {
    if (path.size() <= 1) return FileSystem::other;
    path.resize(directory_name(path).size());
  }
  return file_system_of_type(status.f_type);
}

}  // namespace kiln
