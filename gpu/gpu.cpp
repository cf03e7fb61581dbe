// The public Gpu and GpuKernel: memory, modules and launches.
#include <algorithm>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "client/api/result.hpp"
#include "gpu/context.hpp"

namespace kiln {

using cuda::Status;

namespace {

cuda::Address address_of(const void* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

/// Whether `bytes` are an ELF file for a GPU, or not an ELF file at all.
bool is_device_code(std::span<const std::byte> bytes) {
  constexpr std::size_t machine_offset = 18;
  constexpr std::byte cuda_machine{190};
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return !text.starts_with("\177ELF") ||
         (bytes.size() > machine_offset && bytes[machine_offset] == cuda_machine);
}

}  // namespace

struct GpuKernel::State {
  /// Looks `symbol` up in `module`. Call it within a Scope.
  void find_function() {
    const cuda::Driver& driver = gpu.state_->driver;
    const Status found = driver.function(&function, module.get(), symbol.c_str());
    if (found == Status::not_found) {
      throw Error(printable(concat("there is no kernel \"", symbol,
                                   "\"; a kernel needs extern \"C\" to keep its name")));
    }
    gpu.state_->check(found, driver.function.symbol);
    if (driver.parameter.function == nullptr) return;
    for (auto& sizes = parameter_sizes.emplace();;) {
      std::size_t offset = 0, size = 0;
      const Status status = driver.parameter(function, sizes.size(), &offset, &size);
      if (status == Status::invalid_value) break;
      gpu.state_->check(status, driver.parameter.symbol);
      sizes.push_back(size);
    }
  }

  /// Raises the kernel's limit on dynamic shared memory, by default what its static arrays leave of
  /// 48 KiB. The limit never falls, since another thread may be about to launch with more.
  [[nodiscard]] Status allow_shared(unsigned bytes) const {
    if (bytes == 0) return Status::success;
    const std::scoped_lock lock(limit_mutex);
    if (bytes <= allowed_shared_bytes) return Status::success;
    const Status status = gpu.state_->driver.set_function_attribute(
        function, cuda::FunctionAttribute::most_dynamic_shared_bytes,
        static_cast<int>(std::min<unsigned>(bytes, std::numeric_limits<int>::max())));
    if (status == Status::success) allowed_shared_bytes = bytes;
    return status;
  }

  Gpu gpu;
  std::string symbol;
  /// The emulator's code, which outlives `module`.
  std::optional<Module> host_code{};
  std::shared_ptr<void> module{};
  cuda::Handle function = nullptr;
  /// Nothing if the driver cannot tell them.
  std::optional<std::vector<std::size_t>> parameter_sizes{};
  mutable std::mutex limit_mutex{};
  mutable unsigned allowed_shared_bytes = 0;
};

Gpu Gpu::open(int ordinal) { return Gpu(&State::of(false, ordinal)); }
Gpu Gpu::emulated(int ordinal) { return Gpu(&State::of(true, ordinal)); }

bool Gpu::is_emulated() const { return state_->is_emulated; }
int Gpu::ordinal() const { return state_->ordinal; }
const std::string& Gpu::name() const { return state_->name; }
int Gpu::multiprocessors() const { return state_->multiprocessors; }
void* Gpu::stream() const { return state_->stream; }

void* Gpu::driver_function(const std::string& symbol) const {
  return cuda::find_function(state_->driver.library, symbol.c_str());
}

Gpu::Scope::Scope(const Gpu& gpu) : state_(gpu.state_) { state_->enter(); }
Gpu::Scope::~Scope() { state_->leave(); }

Request Gpu::target(Request request) const {
  if (is_emulated()) return client::as_public([&] { return emulated_request(request); });
  request.language = Language::cuda;
  if (request.compiler.empty()) request.compiler = "nvrtc";
  if (request.arch.empty() || request.arch == "native") request.arch = state_->arch;
  return request;
}

GpuKernel Gpu::load(const Result& result, const std::string& symbol) const {
  if (is_device_code(result.bytes()) == is_emulated()) {
    throw Error(concat(is_emulated() ? "an emulated GPU cannot run device code"
                                     : "a GPU cannot run a module for the host",
                       ". Pass the request through Gpu::target"));
  }
  const cuda::Driver& driver = state_->driver;
  std::shared_ptr<GpuKernel::State> kernel(new GpuKernel::State{*this, symbol});
  const void* image = result.bytes().data();
  if (is_emulated()) image = kernel->host_code.emplace(result.load()).symbol(image_symbol);

  const Scope scope(*this);
  cuda::Handle module = nullptr;
  const Status loading = driver.load_module(&module, image);
  if (loading == Status::invalid_image || loading == Status::no_code_for_gpu ||
      loading == Status::newer_ptx) {
    throw Error(concat("cannot load ", printable(symbol), ": ", state_->explain(loading),
                       ". This GPU needs code for ", state_->arch,
                       ", from a toolkit that is no newer than its driver"));
  }
  state_->check(loading, driver.load_module.symbol);
  // The driver may put off reading the image until the first launch.
  kernel->module = {module, [state = state_, result](cuda::Handle loaded) {
                      state->release(state->driver.unload_module, loaded);
                    }};
  kernel->find_function();
  return GpuKernel(std::move(kernel));
}

GpuKernel GpuKernel::sibling(const std::string& symbol) const {
  std::shared_ptr<State> kernel(new State{state_->gpu, symbol, state_->host_code, state_->module});
  const Gpu::Scope scope(state_->gpu);
  kernel->find_function();
  return GpuKernel(std::move(kernel));
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) const {
  const Scope scope(*this);
  cuda::Address address = 0;
  state_->call(state_->driver.allocate, &address, std::max<std::size_t>(bytes, 1));
  return {reinterpret_cast<void*>(address), [state = state_](void* memory) {
            state->release(state->driver.free, address_of(memory));
          }};
}

void Gpu::upload(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  state_->upload(address_of(to), from, bytes);
}

void Gpu::download(void* to, const void* from, std::size_t bytes) const {
  const Scope scope(*this);
  if (bytes > 0) state_->call(state_->driver.download, to, address_of(from), bytes, state_->stream);
  state_->synchronize();
}

void Gpu::synchronize() const {
  const Scope scope(*this);
  state_->synchronize();
}

GpuKernel::GpuKernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

void GpuKernel::launch(const Grid& grid,
                       std::span<const std::span<const std::byte>> arguments) const {
  const auto misuse = [&](const auto&... parts) {
    return Error(printable(concat("cannot launch ", state_->symbol, ": ", parts...)));
  };
  const auto& sizes = state_->parameter_sizes;
  if (sizes && arguments.size() != sizes->size()) {
    throw misuse("it takes ", sizes->size(), " arguments, not ", arguments.size());
  }
  std::vector<void*> pointers(arguments.size());
  for (std::size_t each = 0; each < arguments.size(); ++each) {
    if (sizes && arguments[each].size() != (*sizes)[each]) {
      throw misuse("parameter ", each, " has ", (*sizes)[each], " bytes, but its argument has ",
                   arguments[each].size());
    }
    pointers[each] = const_cast<std::byte*>(arguments[each].data());
  }

  Gpu::State& gpu = *state_->gpu.state_;
  const Gpu::Scope scope(state_->gpu);
  const auto& [blocks, threads, shared_bytes] = grid;
  Status status = state_->allow_shared(shared_bytes);
  if (status == Status::success) {
    status = gpu.driver.launch(state_->function, blocks.x, blocks.y, blocks.z, threads.x, threads.y,
                               threads.z, shared_bytes, gpu.stream, pointers.data(), nullptr);
  }
  if (status == Status::invalid_value) {
    const auto text = [](const Grid::Size& it) { return concat(it.x, 'x', it.y, 'x', it.z); };
    throw misuse("the GPU does not take ", text(blocks), " blocks of ", text(threads),
                 " threads with ", shared_bytes, " bytes of dynamic shared memory");
  }
  gpu.check(status, gpu.driver.launch.symbol);
  gpu.note_launch(state_->symbol);
}

}  // namespace kiln
