// What the adapters call through ctypes, which lets one build serve every version of Python.
// _kiln_adapters/native.py has the same list. No function throws.

#include <kiln/kiln.h>

#include "adapters/native/library_watch.hpp"
#include "base/files.hpp"
#include "client/api/c_fields.hpp"
#include "client/lookup/lookup_request.hpp"
#include "client/lookup/resident_compile.hpp"
#include "client/session/flush.hpp"
#include "toolchain/resident/leading_directives.hpp"

namespace kiln::adapters {
namespace {

/// Throws for bad settings. Python's threads may outlive static objects, so it is never destroyed.
client::ConnectionPool& pool() {
  static auto* const only = new client::ConnectionPool(Settings::load());
  return *only;
}

struct Handle {
  Handle(const Action& action, client::LookupRequest::ConditionTest holds)
      : request(pool(), action, std::move(holds)) {}

  client::LookupRequest request;
  NamedBytes products;
  std::vector<kiln_field> outputs;
  std::optional<LibraryWatch> watch;
};

template <class Work>
auto or_nothing(const Work& work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception&) {
    return decltype(work())();
  }
}

/// Text that stays valid until this thread's next call.
const char* lend(std::string text) {
  thread_local std::string lent;
  return (lent = std::move(text)).c_str();
}

}  // namespace

extern "C" {

/// Null if no daemon can be had, and otherwise the setting `paths`.
KILN_EXPORT const char* kiln_adapter_connect() {
  return or_nothing([]() -> const char* {
    pool().give_back(pool().borrow());
    client::flush_at_exit(pool().settings());
    return pool().settings().paths == PathMode::exact ? "exact" : "movable";
  });
}

/// A digest of the files' bytes, which the stat cache mostly knows. Null if one cannot be read.
KILN_EXPORT const char* kiln_adapter_digest(const char* const* paths) {
  return or_nothing([&]() -> const char* {
    auto connection = pool().borrow();
    toolchain::FileInspector inspector(connection->stat_cache());
    Hasher hasher;
    for (const std::string& path : client::list_of(paths))
      hasher.field('f', inspector.content(path, toolchain::status_of(path)).value().digest);
    pool().give_back(std::move(connection));
    return lend(hasher.finish().hex());
  });
}

/// The path of the compiler that a name, or a shim, leads to. Null if there is none.
KILN_EXPORT const char* kiln_adapter_find_compiler(const char* name) {
  return or_nothing(
      [&] { return lend(pool().find_compiler(name, client::environment_without_shims()).path); });
}

KILN_EXPORT bool kiln_adapter_intercept(const char* library) {
  return or_nothing([&] { return intercept_calls(library); });
}

KILN_EXPORT Handle* kiln_adapter_open(const char* kind, const char* label, const kiln_field* key,
                                      size_t count, int64_t patience, bool (*holds)(const char*)) {
  return or_nothing([&] {
    client::LookupRequest::ConditionTest test;
    if (holds != nullptr) test = [holds](auto text) { return holds(std::string(text).c_str()); };
    return new Handle({kind, client::named_bytes_of(key, count), label, Duration(patience)}, test);
  });
}

/// Gives -1 while it waits, 1 once it has found a result, and 0 once the caller must build.
KILN_EXPORT int kiln_adapter_wait(Handle* handle, int64_t milliseconds) {
  return or_nothing([&] {
    if (!handle->request.wait_for(Duration(milliseconds))) return -1;
    return handle->request.is_found() ? 1 : 0;
  });
}

KILN_EXPORT const kiln_field* kiln_adapter_outputs(Handle* handle, size_t* count) {
  handle->outputs =
      client::fields_of(handle->request.is_found() ? handle->request.outputs() : handle->products);
  *count = handle->outputs.size();
  return handle->outputs.data();
}

/// Starts to watch intercepted libraries, or with a null list stops.
KILN_EXPORT void kiln_adapter_watch(Handle* handle, const char* const* untraced_directories) {
  or_nothing([&] {
    handle->watch.reset();
    if (untraced_directories == nullptr) return;
    handle->watch.emplace(handle->request.inputs(), client::list_of(untraced_directories));
  });
}

/// How many bytes at the start of a CUDA source a resident could precompile.
KILN_EXPORT size_t kiln_adapter_leading_bytes(const char* source) {
  return or_nothing([&] { return toolchain::leading_directives(source).size(); });
}

/// While it watches: see client::compile_in_resident. If true, the products are the outputs.
KILN_EXPORT bool kiln_adapter_compile_in_resident(Handle* handle, const char* library,
                                                  const char* name, const char* source,
                                                  const char* const* options,
                                                  const char* const* name_expressions) {
  return or_nothing([&] {
    client::Connection* connection = handle->request.connection();
    if (connection == nullptr || !handle->watch) return false;
    auto compiled = client::compile_in_resident(
        {library, name, source, client::list_of(options), client::list_of(name_expressions)},
        pool(), *connection);
    if (!compiled) return false;
    const auto& trace = schema::view<schema::Trace>(compiled->trace, "trace");
    handle->watch->note_trace(trace);
    // The watch has looked at each file for itself, and later than the resident did.
    if (toolchain::TraceChecker(connection->stat_cache(), client::environment_without_shims())
            .difference(trace, {}))
      return false;
    handle->products = std::move(compiled->products);
    return true;
  });
}

/// Takes the trace from the file that `kiln --trace` wrote. False if there is none.
KILN_EXPORT bool kiln_adapter_adopt(Handle* handle, const char* outcome_path) {
  return or_nothing([&] {
    const std::string bytes = read_file(outcome_path);
    handle->request.inputs().adopt(schema::decode<schema::Outcome>(bytes, "outcome"));
    return true;
  });
}

/// `reason` is the name of a member of schema::Reason.
KILN_EXPORT void kiln_adapter_dont_cache(Handle* handle, const char* reason, const char* detail) {
  or_nothing([&] {
    const auto& all = schema::EnumValuesReason();
    const auto* named = std::ranges::find(all, std::string_view(reason), schema::EnumNameReason);
    handle->request.inputs().dont_cache(
        named != std::end(all) ? *named : schema::Reason::builder_declined, detail);
  });
}

KILN_EXPORT void kiln_adapter_publish(Handle* handle, const kiln_field* outputs, size_t count,
                                      const kiln_field* details, size_t detail_count,
                                      const char* condition, int64_t milliseconds_left_out) {
  or_nothing([&] {
    handle->request.leave_out(Duration(milliseconds_left_out));
    handle->request.publish(client::named_bytes_of(outputs, count),
                            client::named_bytes_of(details, detail_count), condition);
  });
}

KILN_EXPORT void kiln_adapter_close(Handle* handle) { delete handle; }

}  // extern "C"
}  // namespace kiln::adapters
