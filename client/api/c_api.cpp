#include <kiln/client.hpp>
#include <kiln/kiln.h>

#include "client/api/c_fields.hpp"

// NOLINTBEGIN(readability-identifier-naming): these are the C interface's names.
struct kiln_client : kiln::Client {};
struct kiln_result : kiln::Result {};
struct kiln_module : kiln::Module {};
struct kiln_pending : kiln::Pending {};
struct kiln_lookup : kiln::Lookup {
  std::vector<kiln_field> fields{};
};
// NOLINTEND(readability-identifier-naming)

namespace {

using kiln::client::list_of;
using kiln::client::named_bytes_of;

thread_local std::string last_error;

template <class Work>
auto guarded(const Work& work, decltype(work()) on_failure = nullptr) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    last_error = error.what();
    return on_failure;
  }
}

template <class Object>
Object& required(Object* object, const char* name) {
  if (object == nullptr) throw kiln::Error(std::string(name) + " is NULL");
  return *object;
}

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

kiln::Request request_of(const kiln_request* pointer) {
  const kiln_request& request = required(pointer, "request");
  if (request.size != sizeof request) throw kiln::Error("request.size is not sizeof(kiln_request)");
  if (request.language < 0 || request.language > KILN_LANGUAGE_CUDA || request.format < 0 ||
      request.format > KILN_FORMAT_FATBIN) {
    throw kiln::Error("the request has an unknown language or format");
  }
  return {text_of(request.signature),
          text_of(request.source),
          text_of(request.file),
          list_of(request.flags),
          static_cast<kiln::Language>(request.language),
          text_of(request.compiler),
          text_of(request.arch),
          static_cast<kiln::Format>(request.format),
          list_of(request.names)};
}

kiln::Action action_of(const kiln_action* pointer) {
  const kiln_action& given = required(pointer, "action");
  if (given.size != sizeof given) throw kiln::Error("action.size is not sizeof(kiln_action)");
  kiln::Action action{text_of(given.kind), named_bytes_of(given.key, given.key_count),
                      text_of(given.label)};
  if (given.patience_ms != 0) action.patience = std::chrono::milliseconds(given.patience_ms);
  return action;
}

/// Gives 0, or -1 if `work` throws.
template <class Work>
int status_of(const Work& work) noexcept {
  auto succeed = [&] {
    work();
    return 0;
  };
  return guarded(succeed, -1);
}

}  // namespace

const char* kiln_last_error() { return last_error.c_str(); }

kiln_client* kiln_client_create(const char* const* settings) {
  return guarded([&] {
    std::vector<kiln::Setting> parsed;
    for (const std::string& setting : list_of(settings)) {
      const size_t equals = setting.find('=');
      if (equals == std::string::npos) throw kiln::Error("a setting must be name=value");
      parsed.push_back({setting.substr(0, equals), setting.substr(equals + 1)});
    }
    return new kiln_client{kiln::Client(parsed)};
  });
}

kiln_result* kiln_compile(const kiln_client* client, const kiln_request* request) {
  return guarded(
      [&] { return new kiln_result{required(client, "client").compile(request_of(request))}; });
}

int kiln_compile_all(const kiln_client* client, const kiln_request* const* requests, size_t count,
                     kiln_result** results) {
  auto work = [&] {
    if (count == 0) return 0;
    required(results, "results");
    std::vector<kiln::Request> converted;
    for (const kiln_request* request : std::span(&required(requests, "requests"), count)) {
      converted.push_back(request_of(request));
    }
    std::vector<std::unique_ptr<kiln_result>> owned;
    for (const kiln::Result& result : required(client, "client").compile_all(converted)) {
      owned.push_back(std::make_unique<kiln_result>(kiln_result{result}));
    }
    for (auto& result : owned) *results++ = result.release();
    return 0;
  };
  return guarded(work, -1);
}

kiln_pending* kiln_compile_async(const kiln_client* client, const kiln_request* request) {
  return guarded([&] {
    return new kiln_pending{required(client, "client").compile_async(request_of(request))};
  });
}

int kiln_pending_ready(const kiln_pending* pending) {
  return guarded([&] { return required(pending, "pending").ready() ? 1 : 0; }, -1);
}

kiln_result* kiln_pending_get(kiln_pending* pending) {
  return guarded([&] { return new kiln_result{required(pending, "pending").get()}; });
}

int kiln_result_ok(const kiln_result* result) { return result != nullptr && result->ok() ? 1 : 0; }

const char* kiln_result_error(const kiln_result* result) {
  return guarded([&] { return required(result, "result").error().c_str(); });
}

const char* kiln_result_log(const kiln_result* result) {
  return guarded([&] { return required(result, "result").log().c_str(); });
}

int kiln_result_origin(const kiln_result* result) {
  return guarded([&] { return static_cast<int>(required(result, "result").origin()); }, -1);
}

const char* kiln_result_reason(const kiln_result* result) {
  return guarded([&] { return required(result, "result").reason().c_str(); });
}

const void* kiln_result_bytes(const kiln_result* result, size_t* size) {
  return guarded([&] {
    const auto bytes = required(result, "result").bytes();
    if (size != nullptr) *size = bytes.size();
    return bytes.data();
  });
}

int kiln_result_save(const kiln_result* result, const char* path) {
  return status_of([&] { required(result, "result").save(&required(path, "path")); });
}

const char* kiln_result_lowered_name(const kiln_result* result, const char* name) {
  return guarded([&] { return required(result, "result").lowered_name(text_of(name)).c_str(); });
}

kiln_module* kiln_result_load(const kiln_result* result) {
  return guarded([&] { return new kiln_module{required(result, "result").load()}; });
}

kiln_lookup* kiln_look_up(const kiln_client* client, const kiln_action* action) {
  return guarded([&] {
    auto lookup = std::make_unique<kiln_lookup>(
        kiln_lookup{required(client, "client").look_up(action_of(action))});
    if (lookup->found()) lookup->fields = kiln::client::fields_of(lookup->outputs());
    return lookup.release();
  });
}

int kiln_lookup_found(const kiln_lookup* lookup) {
  return lookup != nullptr && lookup->found() ? 1 : 0;
}

int kiln_lookup_origin(const kiln_lookup* lookup) {
  return guarded([&] { return static_cast<int>(required(lookup, "lookup").origin()); }, -1);
}

const kiln_field* kiln_lookup_outputs(const kiln_lookup* lookup, size_t* count) {
  return guarded([&] {
    required(count, "count") = 0;
    *count = required(lookup, "lookup").outputs().size();
    return lookup->fields.data();
  });
}

int kiln_lookup_depends_on(kiln_lookup* lookup, const char* path) {
  return status_of([&] { required(lookup, "lookup").depends_on(text_of(path)); });
}

int kiln_lookup_dont_cache(kiln_lookup* lookup, const char* reason) {
  return status_of([&] { required(lookup, "lookup").dont_cache(text_of(reason)); });
}

int kiln_lookup_publish(kiln_lookup* lookup, const kiln_field* outputs, size_t count) {
  return status_of([&] { required(lookup, "lookup").publish(named_bytes_of(outputs, count)); });
}

void* kiln_module_symbol(const kiln_module* module, const char* name) {
  return guarded([&] { return required(module, "module").symbol(text_of(name)); });
}

void kiln_client_destroy(kiln_client* client) { delete client; }
void kiln_pending_destroy(kiln_pending* pending) { delete pending; }
void kiln_lookup_destroy(kiln_lookup* lookup) { delete lookup; }
void kiln_result_destroy(kiln_result* result) { delete result; }
void kiln_module_destroy(kiln_module* module) { delete module; }
