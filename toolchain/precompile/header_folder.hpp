// The folder in which a user's runs keep their precompiled headers. The daemon removes it when it
// exits, and anything in it may be missing or damaged.
//
//   KEY.seen     a slow compile began with these headers. A run with a helper locks this.
//   KEY.refused  they must not be precompiled
//   KEY.record   a checksum, the file's HASH, its scratch directory, a NUL and its trace
//   HASH.gch     the file. HASH is the SHA-256 of its XXH3-128.
//   HASH.gch.passed  it has given the same output as the headers themselves
#pragma once

#include <optional>
#include <string>

#include "toolchain/precompile/leading_headers.hpp"
#include "toolchain/precompile/precompiled_header.hpp"

namespace kiln::toolchain {

/// The part of the folder that is about one job's leading headers.
class HeaderFolder {
 public:
  HeaderFolder(std::string path, const LeadingHeaders& headers)
      : path_(std::move(path)), stem_(path_ + '/' + headers.key().hex()), name_(headers.first()) {}

  [[nodiscard]] bool is_refused() const;
  void refuse() const;
  void note_seen() const;
  /// The right to start a helper, if the headers were seen before and nobody else has it.
  [[nodiscard]] Fd claim() const;

  /// Writes the file and its record, in place of the oldest files if there are many.
  void add(std::string_view bytes, const std::string& scratch, const std::string& trace) const;
  /// Nothing if the record or its file is missing or damaged.
  [[nodiscard]] std::optional<PrecompiledHeader> find() const;

  [[nodiscard]] static bool has_passed(const PrecompiledHeader& header);
  static void note_passed(const PrecompiledHeader& header);

 private:
  std::string path_;
  std::string stem_;
  std::string name_;
};

}  // namespace kiln::toolchain
