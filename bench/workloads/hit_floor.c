/* hit_floor FROM TO HEADER...: the least that a cache's hit can do, as a process of its own. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char** argv) {
  static char bytes[1 << 20];
  struct stat status;
  for (int i = 3; i < argc; ++i) {
    if (stat(argv[i], &status) != 0) return 1;
  }
  const ssize_t count = read(open(argv[1], O_RDONLY), bytes, sizeof bytes);
  unlink(argv[2]);
  return count <= 0 || write(open(argv[2], O_WRONLY | O_CREAT, 0666), bytes, count) != count;
}
