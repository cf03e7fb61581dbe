#include "client/api/request_translator.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "client/build/combination.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/key/target.hpp"

namespace kiln::client {
namespace {

using toolchain::Family;
using toolchain::PathKeying;
using Words = std::vector<std::string>;

template <class... Parts>
[[noreturn]] void misuse(const Parts&... parts) {
  throw Error(printable(concat(parts...)));
}

std::optional<Language> language_by_extension(std::string_view file) {
  constexpr std::array<std::string_view, 6> cpp{".cpp", ".cc", ".cxx", ".c++", ".C", ".CPP"};
  if (extension(file) == ".c") return Language::c;
  if (extension(file) == ".cu") return Language::cuda;
  return among(extension(file), cpp) ? std::optional(Language::cpp) : std::nullopt;
}

bool is_device_code(Format format) {
  return format == Format::cubin || format == Format::ptx || format == Format::fatbin;
}

Language language_of(const Request& request) {
  if (request.language != Language::automatic) return request.language;
  if (!request.file.empty()) {
    if (auto language = language_by_extension(request.file)) return *language;
    misuse("cannot tell the language of ", request.file, ": expected .c, .cpp, .cc, .cxx or .cu");
  }
  const bool cuda = request.compiler == "nvrtc" || contains(base_name(request.compiler), "nvcc") ||
                    is_device_code(request.format);
  return cuda ? Language::cuda : Language::cpp;
}

void check_text(const Request& request) {
  if (request.source.empty() == request.file.empty()) {
    misuse("a request needs source text or a file, and not both");
  }
  auto check = [](const std::string& word) {
    if (word.find('\0') != std::string::npos) misuse("a request has a NUL byte in \"", word, '"');
  };
  for (const std::string* word : {&request.file, &request.compiler, &request.arch}) check(*word);
  std::ranges::for_each(request.flags, check);
  std::ranges::for_each(request.names, check);
}

void check_pairing(const Request& request, Family family, Language language, Format format) {
  if (!request.names.empty() && family != Family::nvrtc) misuse("names are for NVRTC alone");
  if (language == Language::cuda && family != Family::nvcc && family != Family::nvrtc) {
    misuse("CUDA source needs nvcc or nvrtc, not ", request.compiler);
  }
  if (language != Language::cuda && (format != Format::module || family == Family::nvrtc)) {
    misuse("cubins, PTX, fatbins and NVRTC need CUDA source");
  }
  if (family == Family::nvrtc && (format == Format::module || format == Format::fatbin)) {
    misuse("NVRTC makes a cubin or PTX; a module or a fatbin needs nvcc");
  }
  for (const auto& argument : toolchain::parse_arguments(request.flags, family)) {
    if (argument.meaning == toolchain::Meaning::output || argument.option == "-o") {
      misuse("a request's flags must not name an output: ", argument.option, ' ', argument.value);
    }
    if (toolchain::names_files_after_output(argument.option)) {
      misuse(argument.option,
             " needs files beside the output, and a request's output has no path. Put kiln before "
             "the compiler's own command instead");
    }
  }
}

std::string_view name_of(Format format) {
  return std::array{"", "so", "cubin", "ptx", "fatbin"}.at(static_cast<size_t>(format));
}

/// As `-x` takes it.
const char* name_of(Language language) {
  return std::array{"", "c", "c++", "cu"}.at(static_cast<size_t>(language));
}

Words gnu_words(const Request& request, Language language, const std::string& source) {
  Words words{"-shared", "-fPIC"};
  if (!request.arch.empty()) words.push_back("-march=" + request.arch);
  if (request.language == Language::automatic) {
    words.push_back(source);
  } else {  // A C++ driver would take even a .c file for C++.
    words.insert(words.end(), {"-x", name_of(language), source, "-x", "none"});
  }
  words.insert(words.end(), request.flags.begin(), request.flags.end());
  return words;
}

Words gpu_architecture(const std::string& arch) {
  if (arch.empty()) return {};
  if (arch != "native") return {"-arch=" + arch};
  const auto gpus = toolchain::native_gpus();
  if (gpus.empty()) {
    fail("the architecture \"native\" needs a GPU and its driver, and none was found. Name one, ",
         "such as sm_90");
  }
  return {"-arch=sm_" + gpus.front()};
}

Words nvcc_words(const Request& request, Language language, Format format,
                 const std::string& source) {
  Words words = gpu_architecture(request.arch);
  if (format == Format::module) {
    words.insert(words.end(), {"-shared", "-Xcompiler", "-fPIC"});
  } else {
    words.push_back(concat('-', name_of(format)));
  }
  if (language_by_extension(source) != language) {
    words.insert(words.end(), {"-x", name_of(language)});
  }
  words.push_back(source);
  words.insert(words.end(), request.flags.begin(), request.flags.end());
  return words;
}

Words nvrtc_words(const Request& request, const std::string& source) {
  Words words = gpu_architecture(request.arch);
  words.insert(words.end(), request.flags.begin(), request.flags.end());
  for (const std::string& name : request.names) words.push_back("--name=" + name);
  if (request.file.empty()) words.push_back("--program-name=" + source);
  words.push_back(source);
  return words;
}

}  // namespace

std::string source_name(const Request& request) {
  if (!request.file.empty()) {
    return request.file.find_first_of("-@") == 0 ? "./" + request.file : request.file;
  }
  const Language language = language_of(request);
  return concat("kernel.", language == Language::cpp ? "cpp" : name_of(language));
}

toolchain::Command RequestTranslator::translate(const Request& request) {
  check_text(request);
  const Language language = language_of(request);
  const bool cuda = language == Language::cuda;
  const Format usual = cuda && request.format == Format::automatic ? Format::cubin : Format::module;
  const Format format = is_device_code(request.format) ? request.format : usual;
  const char* usual_compiler = cuda ? "nvcc" : language == Language::c ? "cc" : "c++";
  const std::string name = request.compiler.empty() ? usual_compiler : request.compiler;
  if (!compilers_.contains(name)) compilers_[name] = pool_.find_compiler(name, *environment_);

  toolchain::Command command{
      .signature = request.signature,
      .compiler = compilers_.at(name),
      .words = {},
      .environment = environment_,
      .keying = keying_for(pool_.settings().paths,
                           request.file.empty() ? PathKeying::portable : PathKeying::movable)};
  Family& family = command.compiler.family;
  if (cuda && command.compiler.wrapper) family = Family::nvcc;
  check_pairing(request, family, language, format);

  const std::string source = source_name(request);
  if (request.file.empty()) {
    command.source = {source, request.source};
  } else if (const auto status = toolchain::status_of(source); !status.is_file()) {
    fail("cannot read ", request.file, ": ",
         status.error != 0 ? strerror(status.error) : "it is not a regular file");
  }
  command.words = family == Family::nvrtc  ? nvrtc_words(request, source)
                  : family == Family::nvcc ? nvcc_words(request, language, format, source)
                                           : gnu_words(request, language, source);
  // The mark is in the key, so no other request is served an output that has others' symbols.
  command.is_combinable = is_combinable(request.source);
  command.words.insert(command.words.end(), {"-o", concat("kernel.", name_of(format))});
  return command;
}

}  // namespace kiln::client
