// Loading and launching kernels, and Kiln's own declarations of NVIDIA's interfaces.
#include "tests/support/gpu.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;
using Catch::StartsWith;

constexpr const char* saxpy = R"(
  struct Scale { float factor; double unused; };
  // extern "C" __global__ void commented_out(int);
  extern "C" __global__ void __launch_bounds__(64) saxpy(int count, Scale by, const float* x, float* y) {
    const int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) y[i] += by.factor * x[i] + BIAS;
  })";

struct Scale {
  float factor;
  double unused = 0;
};

GpuKernel load_saxpy(const Gpu& gpu, const std::string& symbol = "saxpy") {
  return gpu.load(Client().compile(gpu.target({.source = saxpy, .flags = {"-D", "BIAS=1"}})),
                  symbol);
}

TEST_CASE("a cached kernel is loaded and launched", "[gpu]") {
  const Lab lab;
  const Gpu gpu = test_gpu();
  std::vector<float> numbers(300);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const std::size_t bytes = numbers.size() * sizeof(float);
  const auto x = gpu.allocate(bytes), y = gpu.allocate(bytes);
  gpu.upload(x.get(), numbers.data(), bytes);
  gpu.upload(y.get(), numbers.data(), bytes);
  for (int turn = 0; turn < 2; ++turn) {
    load_saxpy(gpu)({.blocks = {3, 2}, .threads = {64}}, 299, Scale{2}, x.get(), y.get());
  }
  gpu.download(numbers.data(), y.get(), bytes);
  for (int each = 0; each < 299; ++each) REQUIRE(numbers[each] == 5 * each + 2);
  CHECK(numbers.back() == 299);
  CHECK(lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("an upload has finished with the caller's memory when it returns", "[gpu]") {
  const Gpu gpu = test_gpu();
  const std::size_t bytes = GENERATE(4, 700'000, 1 << 20, (1 << 20) + 1, 5 << 20);
  constexpr std::size_t uploads = 9;  // Enough to fill the staging buffer, for the middle sizes.
  const auto memory = gpu.allocate(uploads * bytes);
  std::string reused;
  for (std::size_t each = 0; each < uploads; ++each) {
    reused.assign(bytes, static_cast<char>('a' + each));
    gpu.upload(static_cast<char*>(memory.get()) + each * bytes, reused.data(), bytes);
  }
  for (std::size_t each = 0; each < uploads; ++each) {
    gpu.download(reused.data(), static_cast<char*>(memory.get()) + each * bytes, bytes);
    CHECK(reused.find_first_not_of(static_cast<char>('a' + each)) == std::string::npos);
  }
}

TEST_CASE("a GPU says what does not fit, and works afterwards", "[gpu]") {
  const Lab lab;
  const Gpu gpu = test_gpu();
  const GpuKernel it = load_saxpy(gpu);
  void* const null = nullptr;
  CHECK_THROWS_WITH(it({}, 0), "cannot launch saxpy: it takes 4 arguments, not 1");
  CHECK_THROWS_WITH(it({}, 0L, Scale{}, null, null),
                    Contains("parameter 0 has 4 bytes, but its argument has 8"));
  CHECK_THROWS_WITH(it({.threads = {64, 64}}, 0, Scale{}, null, null), Contains("64x64x1 threads"));
  CHECK_THROWS_WITH(it({.blocks = {0}}, 0, Scale{}, null, null), Contains("0x1x1 blocks"));
  CHECK_THROWS_WITH(load_saxpy(gpu, "daxpy"), StartsWith("there is no kernel \"daxpy\""));
  CHECK_THROWS_WITH(gpu.load(Client().compile(gpu.target({.source = saxpy})), "saxpy"),
                    Contains("BIAS"));
  CHECK_THROWS_AS(gpu.allocate(std::size_t{1} << 50), std::bad_alloc);
  CHECK_THROWS_WITH(gpu.driver_function("cuNothing"), Contains("no function cuNothing"));
  CHECK_THROWS_WITH(Gpu::emulated(-1), StartsWith("there is no GPU -1"));
  it({}, 0, Scale{}, null, null);
  CHECK_NOTHROW(gpu.synchronize());
}

GpuKernel load_text(const Gpu& gpu, const std::string& source, const std::string& symbol) {
  return gpu.load(Client().compile(gpu.target({.source = source, .flags = {"--std=c++20"}})),
                  symbol);
}

TEST_CASE("a kernel goes by its exported symbol, whatever else has that name", "[gpu]") {
  const std::string source = R"(
    #ifdef ABSENT
    extern "C" __global__ void absent(int* x) {}
    #endif
    __global__ void mangled(int* x) {}
    __device__ constexpr int twice(auto n) { return 2 * n; }
    extern "C" __global__ void __launch_bounds__(twice(32)) getppid(int* x) { *x = twice(21); })";
  const Lab lab;
  const Gpu gpu = test_gpu();
  int number = 0;
  const auto x = gpu.allocate(sizeof number);
  load_text(gpu, source, "getppid")({}, x.get());
  gpu.download(&number, x.get(), sizeof number);
  CHECK(number == 42);
  CHECK_THROWS_WITH(load_text(gpu, source, "absent"), StartsWith("there is no kernel"));
  CHECK_THROWS_WITH(load_text(gpu, source, "mangled"), Contains("needs extern \"C\""));
  CHECK_NOTHROW(load_text(gpu, source, "_Z7mangledPi"));
}

TEST_CASE("a kernel's sibling has its variables, and keeps their module loaded", "[gpu]") {
  const std::string source = R"(
    __device__ int kept;
    extern "C" __global__ void put(int x) { kept = x; }
    extern "C" __global__ void get(int* x) { *x = kept; })";
  const Lab lab;
  const Gpu gpu = test_gpu();
  std::optional<GpuKernel> put = load_text(gpu, source, "put");
  const GpuKernel get = put->sibling("get");
  (*put)({}, 42);
  gpu.synchronize();
  put.reset();
  const auto x = gpu.allocate(sizeof(int));
  get({}, x.get());
  int number = 0;
  gpu.download(&number, x.get(), sizeof number);
  CHECK(number == 42);
  CHECK_THROWS_WITH(get.sibling("absent"), StartsWith("there is no kernel \"absent\""));
}

TEST_CASE("static and dynamic shared memory may together pass 48 KiB", "[gpu]") {
  const std::string source = R"(extern "C" __global__ void k(int at) {
    __shared__ volatile int fixed[4096];
    fixed[at] = 1;
  })";
  const Lab lab;
  const Gpu gpu = test_gpu();
  const GpuKernel kernel = load_text(gpu, source, "k");
  for (const unsigned bytes : {40 << 10, 4, 48 << 10, 0}) {
    CHECK_NOTHROW(kernel({.shared_bytes = bytes}, 0));
  }
  CHECK_THROWS_WITH(kernel({.shared_bytes = ~0U}, 0), Contains("4294967295 bytes of dynamic"));
  CHECK_NOTHROW(gpu.synchronize());
}

TEST_CASE("the emulator builds a file, and never passes for a GPU") {
  const Lab lab;
  const Gpu gpu = fresh_emulator();
  CHECK(gpu.is_emulated());
  CHECK(gpu.name() == "emulated GPU");
  const std::string file = KILN_SOURCE_DIR "/examples/saxpy.cu";
  CHECK_NOTHROW(gpu.load(Client().compile(gpu.target({.file = file})), "saxpy"));
  CHECK_THROWS_WITH(gpu.target({.source = "extern __shared__ float all[];"}),
                    Contains("no dynamic shared memory"));

  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
    CHECK_THROWS_WITH(Gpu::open(),
                      StartsWith("CUDA needs NVIDIA's driver") && Contains("libcuda.so.1"));
  }
  if (skip_without("nvcc")) return;
  const Result cubin = Client().compile({.file = file, .compiler = "nvrtc", .arch = "sm_90"});
  CHECK_THROWS_WITH(gpu.load(cubin, "saxpy"), StartsWith("an emulated GPU cannot run device code"));
}

TEST_CASE("every call after a fault reports that fault", "[fault]") {
  const Lab lab;
  const Gpu gpu = test_gpu();
  auto memory = gpu.allocate(4);
  void* const null = nullptr;
  const GpuKernel it = load_saxpy(gpu);
  it({}, 1, Scale{}, null, null);
  CHECK_THROWS_WITH(gpu.allocate(std::size_t{1} << 50), StartsWith("the GPU faulted"));
  CHECK_THROWS_AS(gpu.synchronize(), GpuFault);
  memory.reset();
  CHECK_THROWS_WITH(gpu.allocate(4), Contains("last successful synchronize: saxpy"));
}

TEST_CASE("a forked child frees nothing on the GPU, and is told why it cannot use it", "[gpu]") {
  const Lab lab;
  const Gpu gpu = test_gpu();
  auto memory = gpu.allocate(4);
  std::optional kernel = load_saxpy(gpu);
  gpu.upload(memory.get(), "abc", 4);
  const pid_t child = fork();
  if (child == 0) {
    memory.reset();
    kernel.reset();
    try {
      gpu.synchronize();
    } catch (const Error& error) {
      _exit(Contains("does not survive fork").match(error.what()) ? 0 : 2);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  std::array<char, 4> text{};
  gpu.download(text.data(), memory.get(), 4);
  CHECK(std::string(text.data()) == "abc");
}

// Two types are alike if they are passed alike. An opaque handle of the toolkit's is a void*.
constexpr const char* declarations = R"(
#include <cublas_v2.h>
#include <cuda.h>
#include <string_view>
#include <type_traits>
#include "gpu/driver.hpp"
#include "engine/cuda/blas.hpp"

template <class T> struct Plain { using type = T; };
template <class T> using plain = typename Plain<T>::type;
template <class T> requires std::is_enum_v<T> struct Plain<T> { using type = std::underlying_type_t<T>; };
template <class T> requires std::is_class_v<T> struct Plain<T> { using type = void; };
template <class T> struct Plain<T*> { using type = plain<T>*; };
template <class R, class... P> struct Plain<R(P...)> { using type = plain<R>(plain<P>...); };

#define ALIKE(ours, theirs) static_assert(std::is_same_v<plain<decltype(ours)>, plain<decltype(&theirs)>>)
#define TEXT(name) #name
#define ENTRY(ours, theirs) ALIKE(decltype(Driver::ours)::function, theirs); \
  static_assert(std::string_view(decltype(Driver::ours)::symbol) == TEXT(theirs) && __COUNTER__ >= 0)
#define SAME(ours, theirs) static_assert(unsigned(ours) == unsigned(theirs))
using namespace kiln::cuda;

ENTRY(init, cuInit); ENTRY(version, cuDriverGetVersion);
ENTRY(error_string, cuGetErrorString); ENTRY(device_count, cuDeviceGetCount);
ENTRY(device, cuDeviceGet); ENTRY(device_name, cuDeviceGetName);
ENTRY(device_attribute, cuDeviceGetAttribute); ENTRY(retain_context, cuDevicePrimaryCtxRetain);
ENTRY(push_context, cuCtxPushCurrent); ENTRY(pop_context, cuCtxPopCurrent);
ENTRY(create_stream, cuStreamCreate); ENTRY(synchronize, cuStreamSynchronize);
ENTRY(allocate, cuMemAlloc); ENTRY(free, cuMemFree); ENTRY(upload, cuMemcpyHtoDAsync);
ENTRY(download, cuMemcpyDtoHAsync); ENTRY(pointer_attributes, cuPointerGetAttributes);
ENTRY(load_module, cuModuleLoadData); ENTRY(unload_module, cuModuleUnload);
ENTRY(function, cuModuleGetFunction); ENTRY(parameter, cuFuncGetParamInfo);
ENTRY(set_function_attribute, cuFuncSetAttribute); ENTRY(launch, cuLaunchKernel);
static_assert(sizeof(Driver) == (1 + __COUNTER__) * sizeof(void*), "an entry is not compared");

SAME(Status::success, CUDA_SUCCESS); SAME(Status::invalid_value, CUDA_ERROR_INVALID_VALUE);
SAME(Status::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY); SAME(Status::not_found, CUDA_ERROR_NOT_FOUND);
SAME(Status::not_initialized, CUDA_ERROR_NOT_INITIALIZED);
SAME(Status::stub_library, CUDA_ERROR_STUB_LIBRARY);
SAME(Status::invalid_device, CUDA_ERROR_INVALID_DEVICE);
SAME(Status::invalid_image, CUDA_ERROR_INVALID_IMAGE);
SAME(Status::no_code_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
SAME(Status::newer_ptx, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
SAME(Status::invalid_context, CUDA_ERROR_INVALID_CONTEXT);
SAME(Status::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME(Status::misaligned_address, CUDA_ERROR_MISALIGNED_ADDRESS);
SAME(Status::launch_failed, CUDA_ERROR_LAUNCH_FAILED);
SAME(Attribute::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(Attribute::capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(Attribute::capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(FunctionAttribute::most_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);

constexpr CUresult faults[] = {CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE,
  CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT,
  CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
  CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC, CUDA_ERROR_LAUNCH_FAILED,
#if CUDA_VERSION >= 12080
  CUDA_ERROR_CONTAINED, CUDA_ERROR_TENSOR_MEMORY_LEAK};
#else
  CUresult(226), CUresult(721)};
#endif
static_assert([] {
  for (unsigned code = 0; code < 1000; ++code) {
    if (is_fault(Status(code)) != std::ranges::count(faults, CUresult(code))) return false;
  }
  return true;
}());

using Blas = kiln::engine::cuda::BlasFunctions;
ALIKE(Blas::create, cublasCreate_v2); ALIKE(Blas::set_stream, cublasSetStream_v2);
ALIKE(Blas::status_text, cublasGetStatusString);
ALIKE(Blas::gemm_f32, cublasSgemmStridedBatched); ALIKE(Blas::gemm_f64, cublasDgemmStridedBatched);
static_assert(sizeof(Blas) == 5 * sizeof(void*), "a function is not compared");
SAME(Blas::Status::success, CUBLAS_STATUS_SUCCESS);
SAME(Blas::Status::out_of_memory, CUBLAS_STATUS_ALLOC_FAILED);
SAME(Blas::Form::plain, CUBLAS_OP_N); SAME(Blas::Form::transposed, CUBLAS_OP_T);
)";

TEST_CASE("Kiln declares the driver and cuBLAS as the toolkit's headers do") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("check.cpp", declarations);
  const Ran ran = run("nvcc -std=c++20 -c check.cpp -I " KILN_SOURCE_DIR " -I " KILN_SOURCE_DIR
                      "/client/include");
  CHECK(ran == Ran{0, "", ""});
}

}  // namespace
}  // namespace kiln::test
