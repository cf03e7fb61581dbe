// Passes for GCC, and mostly is. Two macros on its command line change that:
//   -DGATE=FILE   it first waits for a shared lock on the file
//   -DSLEEP=MS    it sleeps that long, and writes an empty output without compiling

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const char* output = NULL;
  long milliseconds = 0;
  for (int i = 1; i < argc; ++i) {
    if (strncmp(argv[i], "-DGATE=", 7) == 0) flock(open(argv[i] + 7, O_RDONLY), LOCK_SH);
    if (strncmp(argv[i], "-DSLEEP=", 8) == 0) milliseconds = atol(argv[i] + 8);
    if (strcmp(argv[i], "-o") == 0) output = argv[i + 1];
  }
  if (milliseconds > 0 && output != NULL) {
    usleep(milliseconds * 1000);
    return creat(output, 0777) < 0;
  }
  argv[0] = "/usr/bin/gcc";
  return execv(argv[0], argv);
}
