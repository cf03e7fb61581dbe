#include "toolchain/precompile/header_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>

#include "base/quick_hasher.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

constexpr size_t hex_digits = 2 * sizeof(Digest);

void touch(const std::string& path) { std::ignore = try_open(path, O_WRONLY | O_CREAT, 0600); }

std::string name_of(const QuickHasher& bytes) { return Digest::of(bytes.value()).hex(); }

void make_room(const std::string& folder, uint64_t needed) {
  constexpr uint64_t max_bytes = 512 << 20;
  std::multimap<int64_t, std::string, std::greater<>> newest_first;
  for (const std::string& name : names_in(folder)) {
    const std::string path = concat(folder, '/', name);
    if (name.ends_with(".gch")) newest_first.emplace(status_of(path).stamp.modified, path);
  }
  for (const auto& [time, path] : newest_first) {
    needed += status_of(path).stamp.size;
    if (needed > max_bytes) unlink(path.c_str());
  }
}

}  // namespace

bool HeaderFolder::is_refused() const { return status_of(stem_ + ".refused").error == 0; }

void HeaderFolder::refuse() const { touch(stem_ + ".refused"); }

void HeaderFolder::note_seen() const {
  mkdir(path_.c_str(), 0700);
  touch(stem_ + ".seen");
}

Fd HeaderFolder::claim() const {
  Fd seen = is_nearly_full(path_) ? Fd() : try_open(stem_ + ".seen", O_RDONLY);
  return seen && flock(seen.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(seen) : Fd();
}

void HeaderFolder::add(std::string_view bytes, const std::string& scratch,
                       const std::string& trace) const {
  make_room(path_, bytes.size());
  const std::string name = name_of(QuickHasher().add(bytes));
  replace_file(concat(path_, '/', name, ".gch"), bytes, 0600);
  const std::string body = concat(name, scratch, '\0', trace);
  replace_file(stem_ + ".record", Digest::of(body).hex() + body, 0600);
}

std::optional<PrecompiledHeader> HeaderFolder::find() const {
  const std::string text = try_read_file(stem_ + ".record").value_or("");
  const std::string_view record = text;
  const size_t end = record.find('\0', 2 * hex_digits);
  if (end == std::string_view::npos ||
      !record.starts_with(Digest::of(record.substr(hex_digits)).hex()))
    return std::nullopt;
  const std::string_view name = record.substr(hex_digits, hex_digits);
  const std::string file = concat(path_, '/', name, ".gch");
  // A disk can change the file and leave its times, and GCC checks nothing, so all of it is read.
  QuickHasher bytes;
  const bool is_whole = read_pieces(try_open(file, O_RDONLY | O_NONBLOCK),
                                    std::bind_front(&QuickHasher::add, &bytes));
  if (!is_whole || name_of(bytes) != name) return std::nullopt;
  return PrecompiledHeader{name_, file, std::string(record.substr(0, end).substr(2 * hex_digits)),
                           std::string(record.substr(end + 1))};
}

bool HeaderFolder::has_passed(const PrecompiledHeader& header) {
  return status_of(header.path + ".passed").error == 0;
}

void HeaderFolder::note_passed(const PrecompiledHeader& header) { touch(header.path + ".passed"); }

}  // namespace kiln::toolchain
