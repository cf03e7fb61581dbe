// kiln compile examples/saxpy.cu --arch sm_90 -o saxpy.cubin
extern "C" __global__ void saxpy(int count, float scale, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] += scale * x[i];
}
