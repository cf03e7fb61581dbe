/* libkiln for C. Each function is the member of the same name in <kiln/client.hpp>, which has the
 * contracts. Where that would throw, this returns NULL or -1, and kiln_last_error says why.
 *
 *   kiln_client* client = kiln_client_create(NULL);
 *   kiln_request request = {.size = sizeof request, .source = text, .language = KILN_LANGUAGE_C};
 *   kiln_result* result = kiln_compile(client, &request);
 *   kiln_module* module = kiln_result_load(result);
 *
 * Objects may be destroyed in any order, and destroying NULL does nothing. A returned string lives
 * as long as the object that it came from.
 */
#pragma once

#include <stddef.h>

#include <kiln/export.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_client kiln_client;
typedef struct kiln_result kiln_result;
typedef struct kiln_module kiln_module;
typedef struct kiln_pending kiln_pending;
typedef struct kiln_lookup kiln_lookup;

enum { KILN_LANGUAGE_AUTOMATIC, KILN_LANGUAGE_C, KILN_LANGUAGE_CPP, KILN_LANGUAGE_CUDA };
enum {
  KILN_FORMAT_AUTOMATIC,
  KILN_FORMAT_MODULE,
  KILN_FORMAT_CUBIN,
  KILN_FORMAT_PTX,
  KILN_FORMAT_FATBIN
};
enum { KILN_ORIGIN_COMPILED, KILN_ORIGIN_HIT, KILN_ORIGIN_JOINED, KILN_ORIGIN_UNCACHED };

/* A NULL string or list is an empty one. Lists end with NULL. */
typedef struct kiln_request {
  size_t size; /* sizeof(kiln_request), so that later versions can add members. */
  const char* signature;
  const char* source;
  const char* file;
  const char* const* flags;
  int language;
  const char* compiler;
  const char* arch;
  int format;
  const char* const* names;
} kiln_request;

/* A key field, or an output. */
typedef struct kiln_field {
  const char* name;
  const void* bytes;
  size_t size;
} kiln_field;

typedef struct kiln_action {
  size_t size; /* sizeof(kiln_action), so that later versions can add members. */
  const char* kind;
  const kiln_field* key;
  size_t key_count;
  const char* label;
  long patience_ms; /* Zero for the default, and negative for none. */
} kiln_action;

/* Why this thread's last failing call failed. Valid until the next one fails. */
KILN_EXPORT const char* kiln_last_error(void);

/* `settings` is NULL or a list of "name=value". */
KILN_EXPORT kiln_client* kiln_client_create(const char* const* settings);
KILN_EXPORT void kiln_client_destroy(kiln_client* client);

KILN_EXPORT kiln_result* kiln_compile(const kiln_client* client, const kiln_request* request);
/* Fills `results[0..count)` and returns 0, or fills none. */
KILN_EXPORT int kiln_compile_all(const kiln_client* client, const kiln_request* const* requests,
                                 size_t count, kiln_result** results);

KILN_EXPORT kiln_pending* kiln_compile_async(const kiln_client* client,
                                             const kiln_request* request);
KILN_EXPORT int kiln_pending_ready(const kiln_pending* pending);
KILN_EXPORT kiln_result* kiln_pending_get(kiln_pending* pending);
KILN_EXPORT void kiln_pending_destroy(kiln_pending* pending);

/* 1 if the build succeeded; 0 if it failed, or `result` is NULL. */
KILN_EXPORT int kiln_result_ok(const kiln_result* result);
KILN_EXPORT const char* kiln_result_error(const kiln_result* result);
KILN_EXPORT const char* kiln_result_log(const kiln_result* result);
KILN_EXPORT int kiln_result_origin(const kiln_result* result);
KILN_EXPORT const char* kiln_result_reason(const kiln_result* result);
KILN_EXPORT const void* kiln_result_bytes(const kiln_result* result, size_t* size);
KILN_EXPORT int kiln_result_save(const kiln_result* result, const char* path);
KILN_EXPORT const char* kiln_result_lowered_name(const kiln_result* result, const char* name);
KILN_EXPORT kiln_module* kiln_result_load(const kiln_result* result);
KILN_EXPORT void kiln_result_destroy(kiln_result* result);

KILN_EXPORT kiln_lookup* kiln_look_up(const kiln_client* client, const kiln_action* action);
/* 1 if the outputs were found; 0 if the caller should build them, or `lookup` is NULL. */
KILN_EXPORT int kiln_lookup_found(const kiln_lookup* lookup);
KILN_EXPORT int kiln_lookup_origin(const kiln_lookup* lookup);
/* The outputs, in the order of their names. A NUL byte follows each. With none, it may be NULL. */
KILN_EXPORT const kiln_field* kiln_lookup_outputs(const kiln_lookup* lookup, size_t* count);
KILN_EXPORT int kiln_lookup_depends_on(kiln_lookup* lookup, const char* path);
KILN_EXPORT int kiln_lookup_dont_cache(kiln_lookup* lookup, const char* reason);
KILN_EXPORT int kiln_lookup_publish(kiln_lookup* lookup, const kiln_field* outputs, size_t count);
KILN_EXPORT void kiln_lookup_destroy(kiln_lookup* lookup);

KILN_EXPORT void* kiln_module_symbol(const kiln_module* module, const char* name);
KILN_EXPORT void kiln_module_destroy(kiln_module* module);

#ifdef __cplusplus
}
#endif
