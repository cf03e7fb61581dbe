/* A program of this release, against <kiln/kiln.h>. */
#include <stdio.h>
#include <string.h>

#include <kiln/kiln.h>

/* What a binary of this release has built in. */
#define AT(member, word) (offsetof(kiln_request, member) == (word) * sizeof(void*))
_Static_assert(AT(size, 0) && AT(signature, 1) && AT(source, 2) && AT(file, 3) && AT(flags, 4) &&
                   AT(language, 5) && AT(compiler, 6) && AT(arch, 7) && AT(format, 8) &&
                   AT(names, 9),
               "the layout of a request");
_Static_assert(KILN_LANGUAGE_AUTOMATIC == 0 && KILN_LANGUAGE_C == 1 && KILN_LANGUAGE_CPP == 2 &&
                   KILN_LANGUAGE_CUDA == 3,
               "the languages");
_Static_assert(KILN_FORMAT_AUTOMATIC == 0 && KILN_FORMAT_MODULE == 1 && KILN_FORMAT_CUBIN == 2 &&
                   KILN_FORMAT_PTX == 3 && KILN_FORMAT_FATBIN == 4,
               "the formats");
_Static_assert(KILN_ORIGIN_COMPILED == 0 && KILN_ORIGIN_HIT == 1 && KILN_ORIGIN_JOINED == 2 &&
                   KILN_ORIGIN_UNCACHED == 3,
               "the origins");

int main(void) {
  const char* settings[] = {"tag=release", NULL};
  const char* flags[] = {"-DV=6", NULL};
  kiln_client* client = kiln_client_create(settings);
  const kiln_request good = {.size = sizeof good,
                             .signature = "c",
                             .source = "int f(void) { return V * 7; }",
                             .flags = flags,
                             .language = KILN_LANGUAGE_C,
                             .format = KILN_FORMAT_MODULE};
  const kiln_request bad = {.size = sizeof bad, .signature = "bad", .source = "?"};

  kiln_result* result = kiln_compile(client, &good);
  kiln_module* module = kiln_result_load(result);
  int (*f)(void) = NULL;
  *(void**)&f = kiln_module_symbol(module, "f");
  size_t size = 0;
  const char* bytes = kiln_result_bytes(result, &size);
  printf("%d %d %.3s %d [%s%s]\n", f(), kiln_result_origin(result), bytes + 1,
         kiln_result_save(result, "c.so"), kiln_result_log(result), kiln_result_reason(result));
  printf("%d ", kiln_module_symbol(module, "g") == NULL);
  printf("%d\n", strstr(kiln_last_error(), "\"g\"") != NULL);
  kiln_module_destroy(module);
  kiln_result_destroy(result);

  const kiln_request* requests[] = {&good, &bad};
  kiln_result* results[2];
  printf("%d ", kiln_compile_all(client, requests, 2, results));
  printf("%d %d %.4s\n", kiln_result_origin(results[0]), kiln_result_ok(results[1]),
         kiln_result_error(results[1]));
  kiln_result_destroy(results[0]);
  kiln_result_destroy(results[1]);

  kiln_pending* pending = kiln_compile_async(client, &good);
  result = kiln_pending_get(pending);
  printf("%d %d\n", kiln_pending_ready(pending), kiln_result_ok(result));
  kiln_result_destroy(result);
  kiln_pending_destroy(pending);
  kiln_client_destroy(client);
  return 0;
}
