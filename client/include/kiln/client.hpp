// Compile a kernel, or fetch it if anyone has compiled it before, and load it.
//
//   kiln::Client client;
//   auto module = client.compile({.source = text, .flags = {"-O3"}}).load();
//   auto* axpy = module.function<void(long, float, const float*, float*)>("axpy");
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <type_traits>
#include <vector>

#include <kiln/export.h>

namespace kiln {

/// Misuse, bad settings, or the use of a result that failed. The message names the cause.
class KILN_EXPORT Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A request was stopped through the token of Client::with_stop_token.
class KILN_EXPORT Cancelled : public Error {
 public:
  using Error::Error;
};

enum class Language {
  automatic,  ///< By the file's extension. Text is CUDA for nvcc and NVRTC, and otherwise C++.
  c,
  cpp,
  cuda,
};

enum class Format {
  automatic,  ///< A cubin for CUDA, and otherwise a module.
  module,     ///< A shared object, for Result::load.
  cubin,
  ptx,
  fatbin,
};

namespace detail {
/// For the engine alone: `text`, with a last line that marks it and holds for no other text.
///
/// compile_all builds marked sources that have the same flags in one run of the compiler, each in a
/// namespace, and caches the whole module or cubin for each. That is right only for C++ or CUDA
/// that is generated so: it leaves no pragma in force and no macro that another lacks, has no
/// static initialiser, and gives C linkage only to entry points whose names no other source or
/// library has.
[[nodiscard]] KILN_EXPORT std::string combinable(const std::string& text);
}  // namespace detail

/// What to build. Give `source` or `file`. Relative paths, in flags too, start at the working
/// directory, which must not change while the request runs.
struct Request {
  /// Names the operation in errors and in the ledger. It is part of the key, beside the source.
  std::string signature{};
  std::string source{};
  std::string file{};
  /// One word each. They follow the source, so libraries link. Kiln adds the format's own flags
  /// (`-shared -fPIC`, `-cubin`) and `-o`.
  std::vector<std::string> flags{};
  Language language = Language::automatic;
  /// A program's name or path, or "nvrtc". The default is `cc`, `c++` or `nvcc`.
  std::string compiler{};
  /// A `-march` value, a GPU architecture such as "sm_90", or "native" for this machine's.
  std::string arch{};
  Format format = Format::automatic;
  /// NVRTC only: expressions such as "k<float, int>" to instantiate. See Result::lowered_name.
  std::vector<std::string> names{};
};

/// A loaded shared object. Copies share it, and the last one unloads it. Nothing that happens to
/// the daemon or its store affects a loaded module.
class KILN_EXPORT Module {
 public:
  /// The address of an exported symbol, valid while the module lives. Throws Error if it is absent.
  [[nodiscard]] void* symbol(const std::string& name) const;

  /// The same, as a function: `module.function<int(float)>("f")`. Export it with `extern "C"`.
  template <class Signature>
    requires std::is_function_v<Signature>
  [[nodiscard]] Signature* function(const std::string& name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  friend class Result;
  struct State;
  explicit Module(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

/// How a result came about.
enum class Origin {
  compiled,  ///< This request ran the compiler.
  hit,       ///< It was in the store.
  joined,    ///< Another request was building it, and this one waited.
  uncached,  ///< This request ran the compiler, and the result cannot be kept. See Result::reason.
};

/// The outcome of a request: an output or an error. Immutable, cheap to copy and thread-safe.
/// Members that need the output throw Error, with the text of error(), when there is none.
class KILN_EXPORT Result {
 public:
  [[nodiscard]] bool ok() const;
  explicit operator bool() const { return ok(); }

  /// A few lines for a person: the signature, the first error, the source around it, and where
  /// the full log is. Empty when ok().
  [[nodiscard]] const std::string& error() const;
  /// Everything that the compiler printed, warnings included. Past 16 MiB, the middle is left out.
  [[nodiscard]] const std::string& log() const;

  [[nodiscard]] Origin origin() const;
  /// Why the origin is `uncached`; otherwise empty.
  [[nodiscard]] const std::string& reason() const;

  /// The output, valid while this result or a copy lives. A NUL byte follows it, so PTX is also a
  /// C string.
  [[nodiscard]] std::span<const std::byte> bytes() const;
  /// Replaces `path` with the output, under the caller's umask.
  void save(const std::string& path) const;
  /// Loads a module, resolving all its symbols now. Like two `dlopen` calls on one file, two loads
  /// of the same output may share their static data.
  [[nodiscard]] Module load() const;
  /// The symbol that NVRTC gave to one of Request::names.
  [[nodiscard]] const std::string& lowered_name(const std::string& name) const;

 private:
  friend struct ResultMaker;
  struct State;
  explicit Result(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

/// A request that runs in the background. Destroying it cancels the request and stops its compiler.
/// One thread at a time may use it.
class KILN_EXPORT Pending {
 public:
  Pending(Pending&&) noexcept;
  Pending& operator=(Pending&&) noexcept;
  ~Pending();

  /// Whether get() would return at once.
  [[nodiscard]] bool ready() const;
  /// Waits for the result. It may be called again, and in a forked child.
  Result get();

 private:
  friend class Client;
  struct State;
  explicit Pending(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Strings of any bytes, by name.
using NamedBytes = std::map<std::string, std::string>;

/// Work that the caller's own process can do, such as running a compiler that is a library.
struct Action {
  /// Names the sort of work, such as "my-jit". It is part of the key.
  std::string kind{};
  /// Everything that the outputs depend on, but for files that the build declares. A value that is
  /// one line of up to 60 bytes is stored as it is, and `kiln why` shows it. Others are hashed.
  NamedBytes key{};
  /// For people. `kiln why` compares a miss with earlier requests that had the same one.
  std::string label{};
  /// How long to wait for another process's build of the same key, before building it too.
  std::chrono::milliseconds patience = std::chrono::minutes(5);
};

/// An action's outputs, or else a lease to build them, during which other requests for them wait.
/// Destroying it unpublished passes the lease on. So does this process's death, its being stopped,
/// or its using no processor time for `stall_timeout`. One thread at a time may use it.
class KILN_EXPORT Lookup {
 public:
  Lookup(Lookup&&) noexcept;
  Lookup& operator=(Lookup&&) noexcept;
  ~Lookup();

  /// If false, the caller should build the outputs and publish them.
  [[nodiscard]] bool found() const;
  /// Throws Error unless found().
  [[nodiscard]] const NamedBytes& outputs() const;
  /// `hit` or `joined` if found(). Otherwise it is `compiled`, or after publish() maybe `uncached`.
  [[nodiscard]] Origin origin() const;

  // These throw Error if found(), and after publish().

  /// Says that the build is about to read a file, list a directory, or look for a path that may not
  /// exist. The result is then served only to callers who would find the same. Any thread may call.
  void depends_on(const std::string& path);
  /// Has publish() store nothing, and count the build as uncached with this reason.
  void dont_cache(const std::string& reason);
  /// Stores the outputs for this user or trusted group, unless a declared path has changed.
  void publish(const NamedBytes& outputs);

 private:
  friend class Client;
  struct State;
  explicit Lookup(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// One of the settings in docs/settings.md, such as `{"dir", "/scratch/kiln"}`.
struct Setting {
  std::string name;
  std::string value;
};

/// Makes requests. A client connects on first use, starts the private daemon if none runs,
/// reconnects after a restart, and compiles locally when no daemon is available.
///
/// Any number of threads may share one, and it keeps working in both processes after `fork`. It
/// never forks its host. Copies share their connections.
class KILN_EXPORT Client {
 public:
  /// Reads the settings file, then the environment, then `settings`. Throws Error for a bad one.
  explicit Client(const std::vector<Setting>& settings = {});
  explicit Client(std::initializer_list<Setting> settings) : Client(std::vector(settings)) {}

  /// A build that fails, or that names a missing compiler or file, is a Result that is not ok().
  /// A request that contradicts itself throws Error.
  [[nodiscard]] Result compile(const Request& request) const;

  /// One result for each request, in order. Hits share one round trip and one look at the file
  /// system, and misses build in parallel.
  [[nodiscard]] std::vector<Result> compile_all(std::span<const Request> requests) const;

  [[nodiscard]] Pending compile_async(Request request) const;

  /// Waits until the action's outputs are found, or the caller is to build them. With no daemon,
  /// the caller always is. Throws Error for a malformed action.
  [[nodiscard]] Lookup look_up(const Action& action) const;

  /// The outputs that are found, or else those that `build` returns, which are then published. What
  /// `build` throws passes through, and nothing is stored.
  NamedBytes get_or_build(const Action& action,
                          const std::function<NamedBytes(Lookup&)>& build) const;

  /// A copy whose requests, running or yet to be made, throw Cancelled once a stop is requested on
  /// `token`. By then their compilers have ended. What had been built before stays in the cache.
  [[nodiscard]] Client with_stop_token(std::stop_token token) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace kiln
