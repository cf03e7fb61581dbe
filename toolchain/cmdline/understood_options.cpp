#include "toolchain/cmdline/understood_options.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;
using Words = std::vector<std::string>;

// These are patterns for matches().

constexpr Text common_options = "-D* -U* -O* -l* -x* -w -std* --std* -shared --shared";

constexpr Text debugging_options =
    "-g -g1 -g2 -g3 -ggdb* -gdwarf -gdwarf-2 -gdwarf-3 -gdwarf-4 -gdwarf-5 -gline-tables-only "
    "--debug";

/// The files that these write are named after the output, and any path in them is written whole.
constexpr Text side_file_options =
    "-gsplit-dwarf -fstack-usage -fcallgraph-info* --coverage -coverage -ftest-coverage "
    "-fprofile-arcs -save-temps* --save-temps* -MJ* -aux-info* --serialize-diagnostics";
/// So are the files of these, which are not understood.
constexpr Text other_side_file_options =
    "-keep --keep -fdump-* -fsave-optimization-record* -fmodules* -fprofile-generate* "
    "-fprofile-use* -fbranch-probabilities -fauto-profile*";

constexpr Text gnu_options =
    "--target=* -grecord-gcc-switches -M -MM -v -dM -dD -print-* --print-* "
    "-c -S -E -P -fsyntax-only -B* -g0 -gno-* -gcolumn-info -gstrict-dwarf -fpch-preprocess "
    "-fpch-instantiate-templates -fmodules-ts -fmessage-length=0 "
    "-W* -m* -s -pipe -pthread -ansi -pedantic* -static* -shared-libgcc -pie -no-pie -rdynamic "
    "-nostd* -nodefaultlibs -nostartfiles -z -u -e --param* --sysroot* -Qunused-arguments "
    "-fno-* -fpic -fPIC -fpie -fPIE -fuse-ld=* -fopenmp -fopenmp=lib* -fopenmp-simd "
    // Arithmetic.
    "-ffast-math -ffinite-math-only -funsafe-math-optimizations -fassociative-math "
    "-freciprocal-math -frounding-math -fmath-errno -ftrapping-math -fapprox-func -ffp-* "
    "-fexcess-precision=* -fcx-* -fsignaling-nans -fsingle-precision-constant -fveclib=* -fwrapv "
    "-ftrapv "
    // Optimisation.
    "-funroll-* -fpeel-loops -funswitch-loops -fsplit-loops -ftree-* -fvect* -fslp-vectorize "
    "-floop-* -fipa-pta -finline* -fprefetch-loop-arrays -fomit-frame-pointer -fstrict-* -falign-* "
    "-fbuiltin -fmerge-* -fschedule-insns* "
    // Code layout and hardening.
    "-fvisibility* -ffunction-sections -fdata-sections -fcommon -fstack-protector* "
    "-fstack-clash-protection -fcf-protection* -fasynchronous-unwind-tables -funwind-tables "
    "-ftls-model=* -ftrivial-auto-var-init=* -fzero-call-used-regs=* "
    // The language.
    "-fexceptions -frtti -fpermissive -fsigned-char -funsigned-char -fshort-enums -ffreestanding "
    "-fcoroutines -fconcepts* -fconstexpr-* -ftemplate-* -fabi-version=* -faligned-new "
    "-fsized-deallocation -flax-vector-conversions -fgnu89-inline "
    // Fortran.
    "-cpp -nocpp -ffree-* -ffixed-* -fdefault-* -fimplicit-none -fallow-* -fbacktrace -fcheck=* "
    "-frecursive -fsecond-underscore -funderscoring -fconvert=* -fmax-stack-var-size=* "
    // Diagnostics.
    "-fdiagnostics-color* -fcolor-diagnostics -fdiagnostics-show-* -fmax-errors=* -ferror-limit=*";

constexpr Text linker_options =
    "-O* -s -l* -B* -z* -E --as-needed --no-* --gc-sections --build-id* --hash-style=* "
    "--sort-common "
    "--start-group --end-group --whole-archive --push-state --pop-state --strip-* -strip-* "
    "--export-dynamic --enable-new-dtags --disable-new-dtags --allow-shlib-undefined "
    "--fatal-warnings --version -v";
/// Each of these linker options takes a value, which stays in the key as it is written.
constexpr Text linker_options_with_value =
    "-z -rpath --rpath -rpath-link -soname --soname --version-script --exclude-libs --sysroot "
    "--dependency-file -Map";

constexpr Text cuda_options =
    "-c --compile -g --debug -ptx --ptx -cubin --cubin -fatbin --fatbin -arch* --gpu-* -code* "
    "-gencode* --generate-code* "
    "--define-macro* --undefine-macro* --optimize* --library* --x* -m64 -W* --W* -t --threads* "
    "-use_fast_math --use_fast_math -ftz* --ftz* -prec-* --prec-* -fmad* --fmad* -maxrregcount* "
    "--maxrregcount* -expt-* --expt-* -extended-lambda --extended-lambda -restrict --restrict "
    "-extra-device-vectorization --extra-device-vectorization -cudart* --cudart* -default-* "
    "--default-stream* -diag-* --diag-* -forward-unknown-to-host-* --forward-unknown-to-host-* "
    "--minimal -minimal --name=*";
constexpr Text ptxas_options = "-O* -v --opt-level* -dlcm* -dscm* -warn-* --warn-* -w --fmad*";

/// The words that `argument` passes on to another tool, if its option is one of `names`.
std::optional<Words> passed_on(const Argument& argument, Text names) {
  const size_t end = argument.separate ? Text::npos : argument.option.find_first_of(",=");
  if (!matches(Text(argument.option).substr(0, end), names)) return std::nullopt;
  Words words;
  for (const Text word :
       split(end == Text::npos ? argument.value : Text(argument.option).substr(end + 1), ", ")) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

bool all_match(const Words& words, Text patterns) {
  return std::ranges::all_of(words, [&](Text word) { return matches(word, patterns); });
}

bool are_understood_for_linker(const Words& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const Text name = split(words[i], "=").front();
    if (matches(name, linker_options_with_value)) {
      i += name == words[i] ? 1 : 0;
    } else if (!matches(words[i], linker_options)) {
      return false;
    }
  }
  return true;
}

bool are_understood(std::span<const Argument> arguments, bool cuda) {
  Words for_linker;  // An option and its value can come in two arguments.
  auto is_listed = [&](const Argument& argument) {
    if (argument.meaning != Meaning::other || concerns_depfile(argument)) return true;
    if (!cuda &&
        (prefix_map_offset(argument.option) != 0 || matches(argument.option, debugging_options) ||
         matches(argument.option, side_file_options))) {
      return true;
    }
    if (const auto words = passed_on(argument, "-Wl -Xlinker --linker-options")) {
      for_linker.insert(for_linker.end(), words->begin(), words->end());
      return true;
    }
    if (const auto words = passed_on(argument, "-Wp")) return all_match(*words, "-D* -U*");
    if (const auto words = passed_on(argument, "-Wa"))
      return all_match(*words, "--noexecstack -m*");
    if (const auto words = passed_on(argument, "-Xptxas --ptxas-options"))
      return all_match(*words, ptxas_options);
    if (const auto words = passed_on(argument, "-Xcompiler --compiler-options"))
      return are_understood(parse_arguments(*words, Family::gcc), false) &&
             std::ranges::none_of(*words, names_files_after_output);
    if (const auto words = passed_on(argument, "-ccbin --compiler-bindir"))
      return !contains(join(*words, ""), "clang");
    // These options are not understood, though they begin like ones that are.
    if (matches(argument.option, "-mllvm* -lineinfo -lto -ltoir -ldir -ldir=*")) return false;
    return matches(argument.option, common_options) ||
           matches(argument.option, cuda ? cuda_options : gnu_options);
  };
  return std::ranges::all_of(arguments, is_listed) && are_understood_for_linker(for_linker);
}

}  // namespace

bool is_understood(const Compiler& compiler, std::span<const Argument> arguments,
                   const Environment& environment) {
  // nvcc hands other sources straight to the host compiler, so Kiln never sees them preprocessed.
  const Text languages =
      compiler.is_cuda() ? ".cu cu"
                         : "c c++ assembler* .c .C .cc .cp .cpp .CPP .cxx .c++ .s .S .sx header "
                           "c-header c++-header fortran";
  auto is_known = [&](Text language) { return language.empty() || matches(language, languages); };
  auto adds_options = [](Text variable) {
    return matches(
        variable,
        "CCC_* CC_PRINT_* CC_LOG_* DEPENDENCIES_OUTPUT=* SUNPRO_DEPENDENCIES=* GCC_COMPARE_DEBUG=* "
        "NVCC_APPEND_FLAGS=* NVCC_PREPEND_FLAGS=* "
        "NVCC_CCBIN=* CUDAFE_FLAGS=* PTXAS_FLAGS=*");
  };
  return !compiler.wrapper && std::ranges::all_of(languages_of(arguments), is_known) &&
         std::ranges::none_of(environment.known(), adds_options) &&
         are_understood(arguments, compiler.is_cuda());
}

const Argument* first_unlisted(std::span<const Argument> arguments, bool is_cuda) {
  const auto found = std::ranges::partition_point(arguments, [&](const Argument& last) {
    return are_understood({arguments.data(), &last + 1}, is_cuda);
  });
  return found == arguments.end() ? nullptr : &*found;
}

bool names_files_after_output(std::string_view option) {
  return option.starts_with('-') &&
         (matches(option, depfile_options) || matches(option, side_file_options) ||
          matches(option, other_side_file_options));
}

bool writes_side_file(const Argument& argument) {
  const std::string& option = argument.option;
  return option.starts_with("-Wl,")
             ? contains(option, "-Map") || contains(option, "-dependency-file")
             : !concerns_depfile(argument) && names_files_after_output(option);
}

bool asks_for_debugging_information(const Argument& argument) {
  const auto words = passed_on(argument, "-Xcompiler --compiler-options");
  auto asks = [](Text word) { return matches(word, debugging_options); };
  return words ? std::ranges::any_of(*words, asks) : asks(argument.option);
}

std::vector<std::string> words_for_preprocessor(std::span<const std::string> words, Family family) {
  const std::vector<Argument> arguments = parse_arguments(words, family);
  const Words languages = languages_of(arguments);
  Words kept;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (matches(argument.option, "-dc --device-c")) kept.emplace_back("-rdc=true");
    const bool is_linked =
        argument.meaning == Meaning::input && languages[i].empty() && argument.value != "-";
    if (argument.meaning != Meaning::output && !is_linked && !concerns_depfile(argument) &&
        !names_step(argument) && !writes_side_file(argument) && argument.option != "-P") {
      argument.write(kept, argument.value);
    }
  }
  kept.insert(kept.end(), {"-E", "-w"});
  if (family == Family::clang) kept.emplace_back("-Qunused-arguments");
  return kept;
}

size_t prefix_map_offset(std::string_view option) {
  const bool is_map =
      option.starts_with("-f") && option.find('=') != option.rfind('=') &&
      matches(option, "-ffile-prefix-map=* -fdebug-prefix-map=* -fmacro-prefix-map=*");
  return is_map ? option.find('=') + 1 : 0;
}

}  // namespace kiln::toolchain
