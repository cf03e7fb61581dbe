#include "toolchain/key/recipe_command.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/frameworks.hpp"
#include "toolchain/key/placeholders.hpp"

namespace kiln::toolchain {
namespace {

using schema::PathRole;
using Words = std::vector<std::string>;

bool is_gpu(std::string_view architecture) {
  return architecture.starts_with("sm_") || architecture.starts_with("compute_");
}

/// Compilers of one kind can take each other's place.
std::string_view kind_of(std::string_view compiler) {
  if (compiler == "nvrtc") return "nvrtc";
  return family_by_name(compiler) == Family::nvcc ? "nvcc"
         : contains(base_name(compiler), "++")    ? "C++"
                                                  : "C";
}

bool names_architecture(const Argument& argument, bool cuda) {
  constexpr auto gpu_options = "-arch -code -gencode --gpu-architecture --gpu-code --generate-code";
  return matches(split(argument.option, "=").front(), cuda ? gpu_options : "-march");
}

void adopt_variables(const Words& variables) {
  const Environment own;
  for (const std::string& variable : own.known())
    unsetenv(variable.substr(0, variable.find('=')).c_str());
  for (const std::string& variable : variables) {
    const size_t equals = variable.find('=');
    if (equals != std::string::npos)
      setenv(variable.substr(0, equals).c_str(), variable.c_str() + equals + 1, 1);
  }
}

class CommandRestorer {
 public:
  CommandRestorer(const schema::RecipeT& recipe, const std::string& scratch)
      : recipe_(recipe), request_(*recipe.request), scratch_(scratch), paths_(recipe.paths) {
    if (paths_.size() != request_.placeholders.size() ||
        recipe.sources.size() < request_.inputs.size() || request_.arguments.empty()) {
      schema::reject("recipe");
    }
  }

  Command finish() {
    adopt_variables(request_.generation < 2 ? request_.environment : recipe_.variables);
    const bool is_exact = !request_.directory.empty();
    const std::string& directory = is_exact ? request_.directory : recipe_.directory;
    const bool has_entered = chdir(directory.c_str()) == 0;
    if (!has_entered && is_exact) fail_errno("cannot enter ", directory);
    if (has_entered && (std::getenv("PWD") != nullptr || directory != working_directory()))
      setenv("PWD", directory.c_str(), 1);

    std::optional<SourceText> source;
    for (size_t i = 0; i < request_.inputs.size(); ++i) {
      const auto leading = leading_placeholder(request_.inputs[i]->path);
      if (leading && request_.placeholders.at(leading->placeholder)->role == PathRole::text) {
        const size_t at = leading->placeholder;
        const bool is_file = at >= 2 && request_.placeholders[at - 2]->role == PathRole::stem;
        source = {paths_[at], source_of(i), is_file};
      } else if (!is_exact && extension(path_of(i)) == ".o" && status_of(path_of(i)).is_file()) {
        continue;  // The key may have only its origin, and no copy is kept.
      } else if (!matches(i, try_read_file(path_of(i)))) {
        if (is_exact) fail(path_of(i), " has changed, and exact paths rule out using a copy");
        restore(i);
      }
    }
    place_outputs();
    auto environment = std::make_shared<Environment>();
    Command command{.signature = request_.signature,
                    .compiler = Compiler::find(request_.arguments.front(), *environment),
                    .words = {},
                    .source = source,
                    .environment = environment,
                    .from_launcher = request_.from_launcher};
    for (const std::string& pattern : std::span(request_.arguments).subspan(1))
      command.words.push_back(expand(pattern, paths_));
    if (!request_.standard_input.empty()) {
      if (recipe_.sources.size() == request_.inputs.size()) fail("its input was too large to keep");
      command.input = {recipe_.sources.back(), request_.standard_input.starts_with("file")};
    }
    command.keying = is_exact ? PathKeying::exact : keying_of(command);
    return command;
  }

 private:
  /// Where the outputs' paths are not in the key, the builder's own files need not be touched.
  void place_outputs() {
    if (!request_.from_launcher || !request_.directory.empty() || request_.generation < 2) return;
    for (size_t i = 0; i < paths_.size(); ++i) {
      const PathRole role = request_.placeholders[i]->role;
      if (role != PathRole::output && role != PathRole::depfile) continue;
      const std::string directory = concat(scratch_, "-outputs/", i);
      make_directories(directory);
      paths_[i] = concat(directory, '/', base_name(paths_[i]));
    }
  }

  /// The keying of a request whose paths were not exact. A request of generation 0 does not record
  /// whether it asked for fixed names, so it gets what the default settings would choose.
  [[nodiscard]] PathKeying keying_of(const Command& command) const {
    if (request_.generation != 0)
      return request_.fixed_names ? PathKeying::portable : PathKeying::movable;
    if (!command.from_launcher) return command.source ? PathKeying::portable : PathKeying::movable;
    const auto output = std::ranges::find_if(request_.placeholders, [](const auto& placeholder) {
      return placeholder->role == PathRole::output;
    });
    const bool is_generated =
        request_.inputs.size() == 1 && output != request_.placeholders.end() &&
        recognise_generated(expand(request_.inputs[0]->path, recipe_.paths),
                            recipe_.paths[output - request_.placeholders.begin()],
                            {}) != Generated::no;
    return is_generated ? PathKeying::portable : PathKeying::movable;
  }

  [[nodiscard]] std::string path_of(size_t input) const {
    return expand(request_.inputs[input]->path, paths_);
  }

  [[nodiscard]] bool matches(size_t input, const std::optional<std::string>& bytes) const {
    return bytes && is_text_of(*request_.inputs[input], *bytes);
  }

  [[nodiscard]] const std::string& source_of(size_t input) const {
    if (!matches(input, recipe_.sources[input]))
      fail(path_of(input), " has changed, and was too large or binary to keep");
    return recipe_.sources[input];
  }

  /// Writes an input's stored text into a mirror of its directory, which links to the other files.
  void restore(size_t input) {
    const auto leading = leading_placeholder(request_.inputs[input]->path);
    const size_t placeholder = leading ? leading->placeholder : cwd_placeholder;
    const std::string name(leading ? leading->rest.substr(1) : request_.inputs[input]->path);
    if (contains(name, "/")) fail(path_of(input), " has changed");
    const std::string mirror = concat(scratch_, '/', placeholder);
    if (!list_directory(mirror)) {
      const std::string old = absolute_path(paths_[placeholder]);
      make_directories(mirror);
      for (const std::string& other : names_in(old)) {
        if (toolchain::matches(extension(other), ".d .o .out"))
          continue;  // The run may write these.
        std::ignore = symlink(concat(old, '/', other).c_str(), concat(mirror, '/', other).c_str());
      }
      if (leading) paths_[placeholder] = mirror;
      if (!leading && chdir(mirror.c_str()) != 0) fail_errno("cannot enter ", mirror);
    }
    replace_file(concat(mirror, '/', name), source_of(input), 0600);
  }

  const schema::RecipeT& recipe_;
  const schema::CompileRequestT& request_;
  const std::string& scratch_;
  Words paths_;
};

}  // namespace

std::set<std::string> retarget(schema::RecipeT& recipe, std::span<const std::string> architectures,
                               std::span<const std::string> compilers) {
  if (!recipe.request || recipe.request->arguments.empty()) schema::reject("recipe");
  Words& words = recipe.request->arguments;
  const std::string_view kind = kind_of(words.front());
  const bool cuda = kind.starts_with("nv");
  std::set<std::string> used;
  for (const std::string& compiler : compilers) {
    if (kind_of(compiler) == kind) used.insert(words.front() = compiler);
  }
  const auto architecture = std::ranges::find(architectures, cuda, is_gpu);
  if (architecture == architectures.end()) return used;

  Words changed{words.front()};
  bool is_named = false;
  for (const Argument& argument :
       parse_arguments(std::span(words).subspan(1), cuda ? Family::nvcc : Family::gcc)) {
    if (!names_architecture(argument, cuda)) {
      argument.write(changed, argument.value);
    } else if (!std::exchange(is_named, true)) {  // The spelling is in the key, so keep it.
      const std::string name(split(argument.option, "=").front());
      const bool is_list = contains(name, "gen");
      const std::string number = architecture->substr(architecture->find('_') + 1);
      const std::string value =
          is_list ? concat("arch=compute_", number, ",code=", *architecture) : *architecture;
      Argument{.option = argument.separate ? name : name + '=', .separate = argument.separate}
          .write(changed, value);
    }
  }
  words = std::move(changed);
  if (is_named) used.insert(*architecture);
  return used;
}

Command restore_command(const schema::RecipeT& recipe, const std::string& scratch) {
  return CommandRestorer(recipe, scratch).finish();
}

}  // namespace kiln::toolchain
