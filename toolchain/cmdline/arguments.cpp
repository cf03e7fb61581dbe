#include "toolchain/cmdline/arguments.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

struct PathOption {
  std::string_view name;
  Meaning meaning;
  bool joins;  ///< The value can follow the name directly. Otherwise it follows a "=".
};

struct Syntax {
  std::span<const PathOption> path_options;
  std::span<const std::string_view> two_word_options;
};

constexpr auto gnu_path_options = std::to_array<PathOption>({
    {"-I", Meaning::directory, true},
    {"-L", Meaning::directory, true},
    {"-J", Meaning::directory, true},
    {"-iquote", Meaning::directory, true},
    {"-isystem", Meaning::directory, true},
    {"-idirafter", Meaning::directory, true},
    {"--include-directory", Meaning::directory, false},
    {"--library-directory", Meaning::directory, false},
    {"-include", Meaning::header, true},
    {"-imacros", Meaning::header, true},
    {"--include", Meaning::header, false},
    {"-MF", Meaning::depfile, true},
    {"-o", Meaning::output, true},
    {"--output", Meaning::output, false},
});

// clang-format off
constexpr auto gnu_two_word_options = std::to_array<std::string_view>({
    "-A", "-B", "-D", "-F", "-G", "-MJ", "-MQ", "-MT", "-T", "-U", "-e", "-l", "-u", "-x",
    "-z", "-Xanalyzer", "-Xarch_device", "-Xarch_host", "-Xassembler", "-Xclang",
    "-Xcuda-fatbinary", "-Xcuda-ptxas", "-Xlinker", "-Xopenmp-target", "-Xpreprocessor", "-arch",
    "-aux-info", "-cxx-isystem", "-dumpbase", "-dumpbase-ext", "-dumpdir", "-imultiarch",
    "-imultilib", "-include-pch", "-iprefix", "-isysroot", "-isystem-after", "-ivfsoverlay",
    "-iwithprefix", "-iwithprefixbefore", "-iwithsysroot", "-mllvm", "-resource-dir", "-rpath",
    "-specs", "-target", "-wrapper", "--assert", "--config", "--define-macro", "--entry",
    "--for-linker", "--language", "--param", "--prefix", "--serialize-diagnostics", "--specs",
    "--std", "--sysroot", "--undefine-macro",
});

constexpr auto cuda_two_word_options = std::to_array<std::string_view>({
    "-D", "-MT", "-O", "-U", "-Werror", "-Xarchive", "-Xcicc", "-Xcompiler", "-Xcudafe",
    "-Xfatbin", "-Xlinker", "-Xnvlink", "-Xptxas", "-arch", "-ccbin", "-code", "-cudadevrt",
    "-cudart", "-default-stream", "-diag-error", "-diag-suppress", "-diag-warn", "-e", "-fmad",
    "-ftz", "-gencode", "-keep-dir", "-l", "-ldir", "-m", "-maxrregcount", "-odir", "-optf",
    "-prec-div", "-prec-sqrt", "-rdc", "-split-compile", "-std", "-t", "-target-dir", "-time", "-x",
    "--Werror", "--archive-options", "--compiler-bindir", "--compiler-options", "--cudadevrt",
    "--cudart", "--default-stream", "--define-macro",
    "--dependency-target-name", "--diag-error", "--diag-suppress", "--diag-warn", "--entries",
    "--fmad", "--ftz", "--generate-code", "--gpu-architecture", "--gpu-code", "--keep-dir",
    "--libdevice-directory", "--library", "--linker-options", "--machine", "--maxrregcount",
    "--nvlink-options", "--optimize", "--options-file", "--output-directory", "--prec-div",
    "--prec-sqrt", "--ptxas-options", "--relocatable-device-code", "--split-compile", "--std",
    "--target-directory", "--threads", "--time", "--undefine-macro", "--x",
});
// clang-format on

constexpr auto cuda_path_options = std::to_array<PathOption>({
    {"-I", Meaning::directory, true},
    {"-L", Meaning::directory, true},
    {"-isystem", Meaning::directory, false},
    {"--include-path", Meaning::directory, false},
    {"--system-include", Meaning::directory, false},
    {"--library-path", Meaning::directory, false},
    {"-include", Meaning::header, false},
    {"--pre-include", Meaning::header, false},
    {"-MF", Meaning::depfile, false},
    {"--dependency-output", Meaning::depfile, false},
    {"-o", Meaning::output, false},
    {"--output-file", Meaning::output, false},
});

/// Parses the first of `words`, and the second if that is its value.
Argument parse_first(std::span<const std::string> words, const Syntax& syntax) {
  const std::string& word = words.front();
  if (!word.starts_with('-') || word == "-") return {Meaning::input, "", word};
  auto with_next = [&](Meaning meaning) {
    return words.size() > 1 ? Argument{meaning, word, words[1], true}
                            : Argument{.option = word, .lacks_value = true};
  };
  if (among(word, syntax.two_word_options)) return with_next(Meaning::other);
  if (matches(word, "-objc* -object*"))
    return {Meaning::other, word};  // These of Clang's are not -o.
  for (const auto& [name, meaning, joins] : syntax.path_options) {
    if (!word.starts_with(name)) continue;
    if (word == name) return with_next(meaning);
    if (!joins && word[name.size()] != '=') continue;
    const size_t length = name.size() + (joins ? 0 : 1);
    return {meaning, word.substr(0, length), word.substr(length)};
  }
  return {Meaning::other, word};
}

}  // namespace

void Argument::write(std::vector<std::string>& words, const std::string& new_value) const {
  if (separate) words.push_back(option);
  words.push_back(separate ? new_value : option + new_value);
}

std::vector<Argument> parse_arguments(std::span<const std::string> words, Family family) {
  const Syntax syntax = family == Family::nvcc || family == Family::nvrtc
                            ? Syntax{cuda_path_options, cuda_two_word_options}
                            : Syntax{gnu_path_options, gnu_two_word_options};
  std::vector<Argument> arguments;
  arguments.reserve(words.size());
  while (!words.empty()) {
    arguments.push_back(parse_first(words, syntax));
    words = words.subspan(arguments.back().separate ? 2 : 1);
  }
  return arguments;
}

std::vector<Argument> arguments_of(const schema::JobT& job) {
  return parse_arguments(std::span(job.request->arguments).subspan(1), job.family);
}

std::vector<std::string> languages_of(std::span<const Argument> arguments) {
  constexpr auto sources = ".c .i .cc .cp .cxx .cpp .CPP .c++ .C .ii .m .mm .s .S .sx .cu .ptx";
  constexpr auto headers = ".h .hh .H .hp .hxx .hpp .HPP .h++ .tcc";
  constexpr auto fortran =
      ".f .for .ftn .fpp .f90 .f95 .f03 .f08 .F .FOR .FTN .FPP .F90 .F95 .F03 .F08";
  std::vector<std::string> languages;
  std::string chosen = "none";
  for (const Argument& argument : arguments) {
    if (argument.option.starts_with("-x")) {
      chosen = argument.separate ? argument.value : argument.option.substr(2);
    }
    std::string& language = languages.emplace_back();
    if (argument.meaning != Meaning::input) continue;
    const std::string_view suffix = extension(argument.value);
    if (matches(suffix, sources)) language = suffix;
    if (matches(suffix, headers)) language = "header";
    if (matches(suffix, fortran)) language = "fortran";
    if (chosen != "none") language = chosen;
  }
  return languages;
}

bool matches(std::string_view word, std::string_view patterns) {
  for (size_t end = 0; end != std::string_view::npos; patterns.remove_prefix(end + 1)) {
    const std::string_view pattern = patterns.substr(0, end = patterns.find(' '));
    if (pattern.ends_with('*') ? word.starts_with(pattern.substr(0, pattern.size() - 1))
                               : word == pattern) {
      return true;
    }
  }
  return false;
}

bool names_depfile_target(const Argument& argument) {
  return matches(argument.option, "-MT* -MQ* --dependency-target-name*");
}

bool has_option(std::span<const Argument> arguments, std::string_view patterns) {
  return std::ranges::any_of(arguments, [&](const Argument& argument) {
    return !argument.option.empty() && matches(argument.option, patterns);
  });
}

bool concerns_depfile(const Argument& argument) {
  return argument.meaning == Meaning::depfile || matches(argument.option, depfile_options) ||
         names_depfile_target(argument) || argument.option == "-MP";
}

bool names_step(const Argument& argument) {
  return matches(argument.option,
                 "-c -S -E -M -MM -fsyntax-only --compile -ptx --ptx -cubin --cubin -fatbin "
                 "--fatbin -dc --device-c -dw --device-w");
}

}  // namespace kiln::toolchain
