// How any number of named outputs travel in a few files.
//
// Each of a result's first outputs has a sealed memfd to itself, so that it can be loaded with no
// copy and stored once however many results have it. All further outputs share the last file. That
// bounds the descriptors in a message and the size of an index row.
//
// A daemon may give a client of its own user a large file straight from the store, once it has
// verified it. That saves a copy in memory. Such a file cannot be sealed, so the store marks it
// with an mtime that any write would replace, and the client looks for the mark after it has
// copied.
//
// Likewise a launcher may give its user's own daemon a large output where the compiler left it. The
// kernel's read lease keeps writers out of that, and whoever reads it asks afterwards if one came.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "schema/action_generated.h"

namespace kiln::schema {

inline constexpr size_t max_output_files = 16;
/// A file of up to this size always travels sealed.
inline constexpr uint64_t always_sealed_bytes = 8 << 20;
/// A result is published in sealed files, but for any that is larger than this.
inline constexpr uint64_t always_published_sealed_bytes = 64 << 20;

/// Lists an output in `report` and writes its bytes to `files`. Seal the files after the last
/// output.
OutputT& add_output(ReportT& report, std::vector<Fd>& files, std::string name,
                    std::string_view bytes);

/// A frozen file of just this output's bytes, moved out of `files` if the output has one to itself.
/// Throws if the output lies outside the files.
Fd take_output(const Output& output, std::span<Fd> files);
/// The output's bytes. Throws as take_output and copy_output do.
std::string read_output(const Output& output, std::span<const Fd> files);
/// As take_output, but the file may be the store's own, and so is good only for copy_output.
Fd take_output_to_copy(const Output& output, std::span<Fd> files);
/// Writes a range of `from`, by default all of it, to `to`. Throws if `from` is not sealed, and
/// has had a writer.
void copy_output(const Fd& from, const Fd& to, uint64_t offset = 0, uint64_t size = UINT64_MAX);

/// Call only before the file is verified. A file system with coarse times cannot keep the mark.
void mark_as_stored(const Fd& file);
bool is_marked_as_stored(const Fd& file);

}  // namespace kiln::schema
