// What the emulator and a kernel that was built for it know of each other. Like the shim, this text
// is put ahead of the kernel's, and so includes nothing.
#pragma once

namespace kiln::emulator {

struct Triple {
  unsigned x, y, z;
};

/// CUDA's built-in variables.
struct Position {
  Triple thread, block, block_size, grid_size;
};

enum class Use : unsigned char { read, write, atomic };

/// Where a call is in the kernel's text.
struct Site {
  int line;
  /// Tells apart the calls on one line.
  int serial;
};

/// What one thread of a kernel asks of the emulator. A call may throw, through the kernel.
class Host {
 public:
  /// Comes before each access to memory.
  virtual void access(const void* address, unsigned long size, Use) = 0;

  // Each comes before the mistake that it names.
  virtual void index_outside_array(int line) = 0;
  virtual void misaligned(const void* address, unsigned long alignment) = 0;
  virtual void undefined_division(int line) = 0;

  virtual void synchronize_block(Site) = 0;
  virtual void synchronize_warp(Site, unsigned mask) = 0;
  /// The `bits` of the lane `source`.
  virtual unsigned long long shuffle(Site, unsigned mask, unsigned long long bits,
                                     unsigned source) = 0;
  /// The lanes whose `vote` is true.
  virtual unsigned ballot(Site, unsigned mask, bool vote) = 0;

  /// That of the thread that is running.
  Position position{};
  unsigned lane = 0;

 protected:
  ~Host() = default;
};

struct Kernel {
  /// That of the function itself, whose exported symbol is its name. Null ends a table.
  const void* address;
  /// Runs one thread. `arguments` is as for cuLaunchKernel.
  void (*run)(Host& host, void* const* arguments);
  /// The size of each parameter, and then a zero.
  const unsigned long* parameter_sizes;
};

}  // namespace kiln::emulator
