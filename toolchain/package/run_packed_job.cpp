#include "toolchain/package/run_packed_job.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/key/target.hpp"

namespace kiln::toolchain {
namespace {

using schema::NodeType;

/// Compilers can put an input's mtime in their output.
constexpr time_t fixed_mtime = 1'000'000'000;

/// Applies the limits. A namespace's first process cannot be signalled from within. This makes it
/// untraceable too, so that no compiler can stop it from enforcing them.
void confine(const SandboxLimits& limits) {
  if (getpid() != 1) fail("--sandboxed is for the first process of a sandbox");
  write_all(open_file("/proc/self/oom_score_adj", O_WRONLY).get(), "1000");
  prctl(PR_SET_DUMPABLE, 0);
  for (const auto& [resource, most] :
       {std::pair(RLIMIT_NPROC, limits.processes), std::pair(RLIMIT_FSIZE, limits.file_size),
        std::pair(RLIMIT_DATA, limits.memory), std::pair(RLIMIT_NOFILE, uint64_t{4096}),
        std::pair(RLIMIT_CORE, uint64_t{0})}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(most, limit.rlim_max);
    if (setrlimit(resource, &limit) != 0) fail_errno("cannot set a resource limit");
  }
}

/// A node that cannot be created is left out, and the trace will show that it is missing.
void make_node(const schema::InputNodeT& node, std::string_view bytes) try {
  make_directories(std::string(directory_name(node.path)));
  const char* path = node.path.c_str();
  switch (node.type) {
    case NodeType::directory: return make_directories(node.path);
    case NodeType::symlink: std::ignore = symlink(node.target.c_str(), path); return;
    case NodeType::hard_link: std::ignore = link(node.target.c_str(), path); return;
    case NodeType::file:
    case NodeType::executable: break;
  }
  const Fd file =
      open_file(node.path, O_WRONLY | O_CREAT | O_EXCL, node.type == NodeType::file ? 0600 : 0700);
  write_all(file.get(), bytes);
  const timespec modified{fixed_mtime + node.age, 0};
  futimens(file.get(), std::array{modified, modified}.data());
} catch (const std::system_error& error) {
  if (error.code() == std::errc::no_space_on_device) throw;
}

void unpack_inputs(const schema::SandboxJobT& sandbox_job, std::string_view rest) {
  for (const auto& node : sandbox_job.nodes) {
    if (node->size > rest.size()) schema::reject("packed job: its input files are cut short");
    make_node(*node, rest.substr(0, node->size));
    rest.remove_prefix(node->size);
  }
}

bool has_string(const std::string& program, std::string_view text) {
  const Mapping mapping = Mapping::copy_on_write(open_file(program, O_RDONLY));
  return memmem(mapping.data(), mapping.bytes().size(), text.data(), text.size()) != nullptr;
}

/// nvcc, and GCC for link-time optimisation, make names unique with a process id or a random
/// number. The first is the same in every sandbox, so that two objects could clash, and the second
/// is the same in none. A digest of the packed job is both unique and repeatable.
void choose_seed(schema::JobT& job, std::string_view encoded, std::string_view input_files) {
  std::vector<std::string>& words = job.request->arguments;
  auto mentions = [&](std::string_view part) {
    auto has_part = [&](const std::string& text) { return contains(text, part); };
    return std::ranges::any_of(words, has_part) || std::ranges::any_of(job.environment, has_part);
  };
  const bool is_nvcc = job.family == schema::Family::nvcc;
  const bool keeps_lto = job.family == schema::Family::gcc && mentions("-flto") &&
                         std::ranges::any_of(parse_arguments(words, job.family), names_step);
  if ((!is_nvcc && !keeps_lto) || mentions("frandom-seed")) return;
  if (is_nvcc && !has_string(job.request->compiler, "frandom-seed")) {
    if (mentions("-dc") || mentions("-rdc") || mentions("-device-c")) {
      fail("relocatable device code needs an nvcc that has --frandom-seed");
    }
    return;
  }
  const Digest digest = Hasher().add(encoded).add(input_files).finish();
  words.push_back(concat("-frandom-seed=", digest.prefix() >> 33));
}

}  // namespace

RunResult run_packed_job(std::string_view encoded, const Fd& input_files,
                         const SandboxLimits& limits, StatCache& stat_cache, int cancel) {
  confine(limits);
  const auto sandbox_job = schema::decode<schema::SandboxJob>(encoded, "packed job");
  schema::JobT& job = *sandbox_job.job;
  if (!job.request || job.paths.size() <= tmp_placeholder) schema::reject("packed job");
  if (!job.request->target.empty() && job.request->target != native_processor()) {
    fail("the job is for another processor");
  }
  const Mapping files = Mapping::of_frozen(input_files);
  unpack_inputs(sandbox_job, files.bytes());
  choose_seed(job, encoded, files.bytes());
  const std::string& directory = job.paths[cwd_placeholder];
  make_directories(directory);
  make_directories(std::string(sandbox_outputs));
  if (chdir(directory.c_str()) != 0) fail_errno("cannot enter ", directory);
  job.streams.reset();
  const uint64_t asked = job.time_limit != 0 ? job.time_limit : UINT64_MAX;
  job.time_limit = std::min<uint64_t>(asked, limits.time.count());
  return run_job(job, {stat_cache, cancel, limits.memory});
}

}  // namespace kiln::toolchain
