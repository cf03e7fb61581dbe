#include "toolchain/runner/path_map.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/trace/file_inspector.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

/// "/a" of "/a/b", and "a/" of "a/b".
std::string root_of(const std::string& directory) {
  const std::string first = directory.substr(0, directory.find('/', 1));
  return first.starts_with('/') ? first : first + '/';
}

Text word_at(Text bytes, size_t at) {
  const Text rest = bytes.substr(at, 4096);
  return {rest.begin(), std::ranges::find_if_not(rest, is_path_character)};
}

size_t start_of_word(Text bytes, size_t at) {
  while (at != 0 && is_path_character(bytes[at - 1])) --at;
  return at;
}

bool is_in_macro_definition(Text bytes, size_t at) {
  const Text before = bytes.substr(0, at).substr(at - std::min<size_t>(at, 200));
  return contains(before.substr(before.rfind('\n') + 1), "define");
}

std::string names(Text subject, bool is_directory) {
  return concat(subject, is_directory ? " names the directory" : " names");
}

}  // namespace

PathMap::PathMap(const StagingArea& staging) : staging_(staging), bindings_(staging.bindings()) {
  for (const auto& input : job().request->inputs) inputs_.insert(traced_path(input->path));
  for (size_t i = 0; i < job().paths.size() && !staging.is_exact(); ++i) {
    const PathRole role = staging.role_of(i);
    const std::string& path = job().paths[i];
    if (job().request->from_launcher && (role == PathRole::output || role == PathRole::depfile))
      outputs_.push_back(i);
    if (role != PathRole::working && role != PathRole::directory) continue;
    const auto real = real_path(path);
    // Neither of these two can be told from other text.
    if (staging.is_movable() && (path == "/" || (!real && !path.starts_with('/')))) {
      require(i, MissCause::path_in_input, "the command names the directory");
      continue;
    }
    if (staging.is_movable()) {
      directories_.push_back({path, i, true});
      bindings_.push_back({path, placeholder_text(i)});
    }
    if (real && *real != "/" && (*real != path || !staging.is_movable()))
      directories_.push_back({*real, i, false});
  }
  for (const Directory& directory : directories_) roots_.insert(root_of(directory.path));
  for (const std::string& keyed : job().keyed_directories) add_keyed_directory(keyed);
}

void PathMap::add_keyed_directory(const std::string& directory) {
  if (directory.size() <= 1 || keyed_directories_.contains(directory)) return;
  for (const std::string& keyed : {directory, real_path(directory).value_or(directory)}) {
    // A tool in a movable directory, found through -B or PATH, is no reason to take it for keyed.
    if (keyed == "/" || directory_of(keyed) || !keyed_directories_.insert(keyed).second) continue;
    if (const Directory* above = deepest_of(keyed); above != nullptr && above->path != keyed)
      bindings_.push_back({keyed, keyed});
  }
}

void PathMap::note_climb(std::string_view path) {
  const std::optional<size_t> spelt = directory_of(path);
  if (!contains(path, "..") || (!spelt && path.starts_with('/'))) return;
  const size_t placeholder = spelt.value_or(cwd_placeholder);
  if (spelt) path.remove_prefix(job().paths[placeholder].size());
  std::string climb;
  int depth = 0;
  for (const Text name : split(path, "/")) {
    depth += name == ".." ? -1 : name.empty() ? 0 : 1;
    if (-3 * depth > std::ssize(climb)) climb += "/..";
  }
  auto is_it = [&](const Directory& it) {
    return it.placeholder == placeholder && it.climb == climb;
  };
  if (climb.empty() || std::ranges::any_of(directories_, is_it)) return;
  const std::string above = real_path(job().paths[placeholder] + climb).value_or("/");
  // It comes first, so that a directory with the same path and no climb is preferred.
  if (above != "/" && !is_keyed(above))
    directories_.insert(directories_.begin(), {above, placeholder, false, climb});
}

size_t PathMap::keyed_depth(std::string_view path) const {
  size_t depth = 0;
  for (const std::string& keyed : keyed_directories_) {
    if (is_within(path, keyed)) depth = std::max(depth, keyed.size());
  }
  return depth;
}

const PathMap::Directory* PathMap::deepest_of(std::string_view path) const {
  const Directory* deepest = nullptr;
  for (const Directory& directory : directories_) {
    if (!is_within(path, directory.path)) continue;
    if (!deepest || directory.path.size() >= deepest->path.size()) deepest = &directory;
  }
  return deepest;
}

bool PathMap::is_keyed(std::string_view path) const {
  const Directory* directory = deepest_of(path);
  return keyed_depth(path) > (directory != nullptr ? directory->path.size() : 0);
}

std::optional<size_t> PathMap::directory_of(std::string_view path) const {
  for (const auto& [directory, placeholder, is_spelt, climb] : directories_) {
    if (is_spelt && placeholder != cwd_placeholder && is_within(path, directory))
      return placeholder;
  }
  return std::nullopt;
}

bool PathMap::leads_to_placeholder(std::string_view directory) const {
  if (keyed_directories_.contains(directory)) return false;
  auto holds = [&](const std::string& path) { return is_within(path, directory); };
  auto holds_output = [&](size_t output) {
    const std::string above = absolute_path(directory_name(job().paths[output]));
    return holds(job().paths[output]) || holds(normalize_path(above)) ||
           holds(real_path(above).value_or(""));
  };
  return holds(staging_.temporary_directory()) ||
         std::ranges::any_of(directories_, holds, &Directory::path) ||
         std::ranges::any_of(outputs_, holds_output);
}

std::string PathMap::pattern_of_path(const std::string& path, bool is_resolved) const {
  for (const size_t output : outputs_) {
    const std::string& own = job().paths[output];
    auto is_beside = [&] {
      return status_of(normalize_path(directory_name(path)))
          .is_same_file(status_of(normalize_path(directory_name(own))));
    };
    if (path == own || (is_resolved && base_name(path) == base_name(own) && is_beside()))
      return placeholder_text(output);
  }
  if (const auto spelt = directory_of(path))
    return placeholder_text(*spelt) + path.substr(job().paths[*spelt].size());
  const Directory* real = is_resolved && !is_keyed(path) ? deepest_of(path) : nullptr;
  if (real == nullptr) return path;
  const std::string rest = real->climb + path.substr(real->path.size());
  return real->placeholder == cwd_placeholder ? normalize_path("." + rest)
                                              : placeholder_text(real->placeholder) + rest;
}

std::string PathMap::traced_path(const std::string& pattern) const {
  return normalize_path(staging_.has_fixed_names() ? pattern : expand(pattern, job().paths));
}

bool PathMap::is_output(std::string_view path) const {
  return std::ranges::any_of(outputs_, [&](size_t output) { return job().paths[output] == path; });
}

void PathMap::add_temporary_file(const std::string& path) {
  if (directory_name(path) == staging_.temporary_directory())
    bindings_.push_back(
        {path, concat(placeholder_text(tmp_placeholder), '/', base_name(path)), true});
}

std::string PathMap::pattern_of_text(std::string_view text, std::string_view subject,
                                     bool is_depfile) {
  std::vector<PathBinding> with_outputs;
  if (is_depfile) {
    with_outputs = bindings_;
    for (const size_t output : outputs_)
      with_outputs.push_back({job().paths[output], placeholder_text(output), true});
  }
  std::string pattern = to_pattern(text, is_depfile ? with_outputs : bindings_);
  if (is_working_directory_named_ && contains(pattern, placeholder_text(cwd_placeholder)))
    require(cwd_placeholder, MissCause::path_in_output, names(subject, true));
  require_written(pattern, subject);
  return pattern;
}

void PathMap::find_roots(std::string_view bytes, const std::function<void(size_t)>& found) const {
  for (const std::string& root : roots_) {
    for (size_t at = 0; (at = bytes.find(root, at)) != Text::npos; ++at) found(at);
  }
}

const PathMap::Directory* PathMap::mention_at(std::string_view bytes, size_t at) const {
  const bool is_in_name = at != 0 && is_path_character(bytes[at - 1]) && bytes[at - 1] != '/' &&
                          (bytes[at - 1] & 0x80) == 0;
  if (bytes[at] != '/' && is_in_name) return nullptr;
  // A directory's own name may have any character.
  size_t known = 0;
  for (const Directory& directory : directories_) {
    if (bytes.substr(at).starts_with(directory.path))
      known = std::max(known, directory.path.size());
  }
  Text rest = word_at(bytes, at + known);
  rest = rest.substr(0, rest.find("’"));  // GCC closes a quotation so.
  const std::string path = normalize_path(bytes.substr(at, known + rest.size()));
  const Directory* directory = deepest_of(path);
  if (directory == nullptr || is_keyed(path)) return nullptr;
  // The match may also be the tail of a path that is not the caller's, as /lib is of /usr/lib.
  const size_t start = std::min(bytes.find('/', start_of_word(bytes, at)), at);
  const Text whole = word_at(bytes, start);
  const bool is_another =
      is_within(whole, fixed_root) || staging_.is_staged(whole) || (start != at && is_keyed(whole));
  return is_another ? nullptr : directory;
}

bool PathMap::is_mentioned(std::string_view bytes) const {
  bool is_found = false;
  find_roots(bytes, [&](size_t at) { is_found = is_found || mention_at(bytes, at) != nullptr; });
  return is_found;
}

void PathMap::require(size_t placeholder, MissCause cause, std::string_view subject, bool is_name) {
  const PathRole role = staging_.role_of(placeholder);
  if (staging_.has_fixed_names() && role != PathRole::output && role != PathRole::depfile)
    return need_exact_paths();
  const bool is_known = std::ranges::any_of(requirements_, [&](const Requirement& it) {
    return it.placeholder == placeholder && (is_name || !it.is_name);
  });
  if (!is_known)
    requirements_.push_back(
        {static_cast<uint32_t>(placeholder), is_name, cause, std::string(subject)});
}

void PathMap::require_all(MissCause cause, std::string_view subject) {
  for (const Directory& directory : directories_) require(directory.placeholder, cause, subject);
  for (const size_t output : outputs_) require(output, cause, subject);
}

void PathMap::require_mentioned(std::string_view bytes, MissCause cause, std::string_view subject) {
  find_roots(bytes, [&](size_t at) {
    if (const Directory* directory = mention_at(bytes, at))
      require(directory->placeholder, cause, names(subject, true));
  });
}

void PathMap::require_written(std::string_view bytes, std::string_view subject) {
  if (staging_.shows_in(bytes)) need_exact_paths();
  require_mentioned(bytes, MissCause::path_in_output, subject);
  for (const size_t output : outputs_) {
    const std::string& path = job().paths[output];
    const Text name = base_name(path);
    for (size_t at = 0; (at = bytes.find(name, at)) != Text::npos; ++at) {
      const size_t end = at + name.size();
      if (end != bytes.size() && is_path_character(bytes[end]) && (bytes[end] & 0x80) == 0)
        continue;
      require(output, MissCause::path_in_output, names(subject, false),
              !bytes.substr(0, end).ends_with(path));
    }
  }
}

void PathMap::require_given(std::string_view bytes, std::string_view subject, Given kind) {
  const bool is_option = kind == Given::option;
  auto note = [&](const Directory& directory) {
    if (directory.placeholder != cwd_placeholder) {
      require(directory.placeholder, MissCause::path_in_input, names(subject, true));
    } else if (kind != Given::moved_object && directory.climb.empty()) {
      note_working_directory_named();
    }
  };
  find_roots(bytes, [&](size_t at) {
    // The working directory's mention is also one of a movable directory around it.
    if (const Directory* directory = mention_at(bytes, at)) {
      note(*directory);
      if (const auto spelt = directory_of(directory->path))
        require(*spelt, MissCause::path_in_input, names(subject, true));
    }
    // A directory above leads there too, if a search or a macro adds the rest.
    const Text before = bytes.substr(0, at).substr(start_of_word(bytes, at));
    const bool is_relative = bytes[at] != '/';
    const bool begins = before.empty() || before == "./" || (is_option && before[0] == '-');
    const bool can_grow =
        !bytes.substr(0, at).ends_with('"') && (is_option || is_in_macro_definition(bytes, at));
    if (!begins || (!is_relative && !can_grow)) return;
    const Text word = word_at(bytes, at);
    const std::string above = normalize_path(is_relative ? word.substr(0, word.find('/')) : word);
    for (const Directory& directory : directories_) {
      if (directory.placeholder != cwd_placeholder && is_within(directory.path, above))
        note(directory);
    }
  });
}

void PathMap::note_path_in_result(std::string_view path) {
  has_other_path_in_result_ |= path.starts_with('/') && !is_keyed(path) && !deepest_of(path);
}

}  // namespace kiln::toolchain
