#include "toolchain/replay/debug_paths.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "base/text.hpp"
#include "toolchain/replay/dwarf_scan.hpp"
#include "toolchain/replay/elf_file.hpp"

namespace kiln::toolchain {
namespace {

using elf::require;

/// Gives nothing for a string that stays the same.
std::optional<std::string> replacement(std::string_view text, const PathRewriter& rewrite) {
  std::optional<std::string> result = rewrite(text);
  if (!result || *result == text) return std::nullopt;
  require(result->find('\0') == std::string::npos);
  return result;
}

std::uint32_t as_offset(size_t size) {
  require(size < 0xfffffff0);
  return static_cast<std::uint32_t>(size);
}

void redirect(const dwarf::Reference& reference, std::uint32_t offset) {
  if (offset != reference.offset) elf::store(reference.holder->edit(), reference.at, offset);
}

/// Builds a string table anew from the strings in use, so that nothing is left of replaced ones.
void rewrite_strings(const dwarf::Target& table, const PathRewriter& rewrite) {
  if (table.section == nullptr) return;
  const std::string_view old = table.section->bytes;
  // A bit for each byte, set where a string in use starts. It orders them faster than a sort.
  std::vector<std::uint64_t> starts(old.size() / 64 + 1);
  for (const dwarf::Reference& reference : table.references) {
    require(reference.offset < old.size());
    starts[reference.offset / 64] |= std::uint64_t{1} << reference.offset % 64;
  }

  std::string rebuilt;
  rebuilt.reserve(old.size() + old.size() / 8);
  std::vector<std::uint32_t> new_offsets;  // In the order of the old ones.
  std::vector<size_t> starts_before(starts.size());
  bool changed = false;
  // A linker stores a string that is the tail of another only once. Those that stay still share.
  size_t kept_old_end = 0;
  size_t kept_new_end = 0;
  for (size_t word = 0; word < starts.size(); ++word) {
    starts_before[word] = new_offsets.size();
    for (std::uint64_t bits = starts[word]; bits != 0; bits &= bits - 1) {
      const size_t at = word * 64 + std::countr_zero(bits);
      const std::string_view text = elf::string_at(old, at);
      if (const auto other = replacement(text, rewrite)) {
        changed = true;
        new_offsets.push_back(as_offset(rebuilt.size()));
        rebuilt.append(*other).push_back('\0');
        continue;
      }
      if (at >= kept_old_end) {
        rebuilt.append(text).push_back('\0');
        kept_old_end = at + text.size() + 1;
        kept_new_end = rebuilt.size();
      }
      new_offsets.push_back(as_offset(kept_new_end - text.size() - 1));
    }
  }
  if (!changed) return;
  table.section->edited = std::move(rebuilt);
  for (const dwarf::Reference& reference : table.references) {
    const size_t word = reference.offset / 64;
    const std::uint64_t earlier = starts[word] & ((std::uint64_t{1} << reference.offset % 64) - 1);
    redirect(reference, new_offsets[starts_before[word] + std::popcount(earlier)]);
  }
}

/// How far the bytes of a section move, from each old offset at which that changes.
class Shifts {
 public:
  void add(std::uint64_t old_offset, std::uint64_t new_offset) { starts_[old_offset] = new_offset; }
  [[nodiscard]] bool empty() const { return starts_.size() == 1; }
  std::uint64_t operator()(std::uint64_t offset) const {
    const auto [old_start, new_start] = *std::prev(starts_.upper_bound(offset));
    return offset - old_start + new_start;
  }

 private:
  std::map<std::uint64_t, std::uint64_t> starts_{{0, 0}};
};

void move_relocations(elf::File& file, const elf::Section& moved, const Shifts& shift) {
  for (elf::Section& section : file.sections()) {
    if (section.header.sh_type != SHT_RELA || file.is_linked() ||
        &file.sections().at(section.header.sh_info) != &moved) {
      continue;
    }
    for (size_t at = 0; at < section.bytes.size(); at += sizeof(Elf64_Rela)) {
      elf::store(section.edit(), at, shift(elf::load<Elf64_Rela>(section.bytes, at).r_offset));
    }
  }
}

/// Replaces the names that line tables hold themselves, which moves all that follows them. So it
/// comes after the other edits to that section, which go by the old positions.
void rewrite_line_tables(elf::File& file, const dwarf::Scan& scan, const PathRewriter& rewrite) {
  elf::Section* const section = scan.lines.section;
  if (section == nullptr) return;
  const std::string_view old = section->edited ? *section->edited : section->bytes;
  std::string rebuilt;
  Shifts shift;
  size_t copied = 0;
  for (const dwarf::LineTable& table : scan.line_tables) {
    for (const std::string_view name : table.names) {
      const auto other = replacement(name, rewrite);
      if (!other) continue;
      require(!other->empty());  // That would end the list.
      const size_t at = name.begin() - section->bytes.begin();
      rebuilt.append(old, copied, at - copied).append(*other);
      copied = at + name.size();
      shift.add(copied, rebuilt.size());
    }
  }
  if (shift.empty()) return;
  rebuilt.append(old, copied);
  for (const dwarf::LineTable& table : scan.line_tables) {
    for (const size_t length_at : {table.at, table.header_length_at}) {
      const size_t start = length_at + sizeof(std::uint32_t);
      const size_t end = start + elf::load<std::uint32_t>(old, length_at);
      elf::store(rebuilt, shift(length_at), as_offset(shift(end) - shift(start)));
    }
  }
  section->edited = std::move(rebuilt);
  for (const dwarf::Reference& reference : scan.lines.references) {
    require(
        std::ranges::binary_search(scan.line_tables, reference.offset, {}, &dwarf::LineTable::at));
    redirect(reference, as_offset(shift(reference.offset)));
  }
  move_relocations(file, *section, shift);
}

}  // namespace

bool may_have_debug_paths(std::string_view elf) {
  const auto has_name = [](std::string_view text) {
    return contains(text, "debug_info") || contains(text, "debug_line");
  };
  try {
    return std::ranges::any_of(elf::File(elf).sections(), has_name, &elf::Section::name);
  } catch (const std::exception&) {
    return has_name(elf);
  }
}

std::optional<std::string> rewrite_debug_paths(std::string_view elf, const PathRewriter& rewrite) {
  try {
    elf::File file(elf);
    const auto is_split = [](const elf::Section& section) {
      return section.name.ends_with(".dwo");
    };
    for (const bool split : {false, true}) {
      if (split && std::ranges::none_of(file.sections(), is_split)) break;
      const dwarf::Scan scan = dwarf::scan(file, split);
      for (const std::string_view text : scan.fixed_strings) require(!replacement(text, rewrite));
      rewrite_strings(scan.strings, rewrite);
      rewrite_strings(scan.line_strings, rewrite);
      rewrite_line_tables(file, scan, rewrite);
    }
    return file.write();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace kiln::toolchain
