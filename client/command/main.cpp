// The command line of `kiln`.

#include <algorithm>
#include <cstdio>
#include <map>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/files.hpp"
#include "base/setting_flags.hpp"
#include "base/text.hpp"
#include "client/command/commands.hpp"

namespace kiln::command {
namespace {

constexpr int usage_error = 2;

Format format_for(const std::string& chosen, const std::string& file, const std::string& output) {
  const std::map<std::string, Format, std::less<>> formats{{"module", Format::module},
                                                           {"cubin", Format::cubin},
                                                           {"ptx", Format::ptx},
                                                           {"fatbin", Format::fatbin}};
  if (!chosen.empty()) return formats.at(chosen);
  if (extension(file) != ".cu") return Format::automatic;
  if (extension(output) == ".ptx") return Format::ptx;
  if (extension(output) == ".fatbin") return Format::fatbin;
  return extension(output) == ".so" ? Format::module : Format::automatic;
}

int dispatch(std::vector<std::string> words) {
  CLI::App app("Compiles each kernel once, however many processes ask for it.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1)->fallthrough();
  app.footer("To cache any compiler command, put kiln before it: kiln g++ -c x.cpp");
  NamedValues overrides;
  add_setting_flags(app, overrides, false);

  Request request;
  std::string output;
  std::string format;
  CLI::App& build = *app.add_subcommand("compile", "Build a shared object, or a cubin from CUDA");
  build.add_option("FILE", request.file, "A .c, .cpp or .cu file")->required()->type_name("");
  build.add_option("-o,--output", output, "Where to write the result")
      ->required()
      ->type_name("OUT");
  build.add_option("--compiler", request.compiler,
                   "A program, or nvrtc; by default cc, c++ or nvcc");
  build.add_option("--arch", request.arch, "A -march value, a GPU such as sm_90, or native");
  build.add_option("--signature", request.signature,
                   "Names the operation in errors and the ledger");
  build.add_option("--format", format, "For CUDA; by default OUT's extension says, or else cubin")
      ->check(CLI::IsMember({"module", "cubin", "ptx", "fatbin"}));
  build.add_option("--name", request.names, "For NVRTC: instantiate this, and print its symbol")
      ->allow_extra_args(false);
  build.footer("Words after -- go to the compiler: kiln compile k.cpp -o k.so -- -O3 -Iinclude");

  std::string directory;
  std::vector<std::string> names;
  CLI::App& shims =
      *app.add_subcommand("shims", "Make stand-ins for compilers, for PATH or a setting");
  shims.add_option("DIR", directory, "Where to put them")->required()->type_name("");
  shims.add_option("COMPILER", names, "Names or paths; by default every compiler on PATH")
      ->type_name("");
  CLI::App& run =
      *app.add_subcommand("run", "Run a command with its compilers cached: kiln run -- make");

  bool as_json = false;
  CLI::App& stats = *app.add_subcommand("stats", "Show hits, compiles and the store's size");
  stats.add_flag("--json", as_json, "Print JSON");
  const CLI::App& stop = *app.add_subcommand("stop", "Stop the private daemon; its store stays");

  std::vector<std::string> passed_on;
  if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end()) {
    passed_on.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  std::ranges::reverse(words);  // As CLI11 wants them.
  try {
    app.parse(words);
    if (run && passed_on.empty()) throw CLI::RequiredError("A command after --");
  } catch (const CLI::Success& shown) {
    return app.exit(shown);
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "kiln: %s\n%s\n", printable(error.what()).c_str(),
                 build ? "Options for the compiler go after --. Run with --help for more."
                       : "Run with --help for more.");
    return usage_error;
  }

  if (build) {
    request.flags = passed_on;
    request.format = format_for(format, request.file, output);
    return compile(overrides, request, output);
  }
  if (shims) return make_shims(directory, names);
  if (run) return run_with_shims(Settings::load(overrides), passed_on);
  if (stats) return show_statistics(Settings::load(overrides), as_json);
  if (stop) return stop_daemon(Settings::load(overrides));
  std::fputs(app.help().c_str(), stderr);
  return usage_error;
}

}  // namespace
}  // namespace kiln::command

int main(int argc, char** argv) try {
  return kiln::command::dispatch({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln: %s\n", kiln::printable(error.what()).c_str());
  return 1;
}
