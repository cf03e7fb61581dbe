// Whether a directory that is left out of the key has reached a run, other than as a place to look.
//
// Searching the output for a path proves nothing, since a program can use only the length or a hash
// of `__FILE__`. But a compiler with only understood options learns a path for the program in just
// a few ways. GCC reports each as it happens (see toolchain/preload), and for other compilers they
// show in the preprocessed source.
#pragma once

#include <string_view>

#include "toolchain/runner/path_map.hpp"
#include "toolchain/trace/recording.hpp"
#include "toolchain/trace/system_calls.hpp"

namespace kiln::toolchain {

/// The job's command, changed to print its sources preprocessed and to write no file.
Launch preprocessing_of(const StagingArea& staging);

/// Requires the directories whose use preprocessed source shows, or may hide.
void require_shown(PathMap& paths, std::string_view with_line_markers);

/// nvcc preprocesses into files, once for the host and once for each GPU. If this access reads one
/// of those, or for NVRTC a source, requires the directories that it may use.
void require_for_cuda(PathMap& paths, const Access& access);

/// Requires every path if CUDA's compiler has named a symbol in `output` by a hash of its source's
/// path, as it does for anonymous namespaces and static variables.
void require_for_cuda_symbols(PathMap& paths, std::string_view output);

/// Turns the paths in a finished recording into patterns, and requires the directories that the run
/// may have come to in a way that would not follow them when they move.
void restate(Recording& recording, PathMap& paths, const Environment& environment);

}  // namespace kiln::toolchain
