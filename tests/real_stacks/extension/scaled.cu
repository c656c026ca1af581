// Multiplies a float tensor by FACTOR, on whichever device holds it.
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

constexpr float FACTOR = 2;

__global__ void scale_kernel(float *values, int64_t count) {
    int64_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] *= FACTOR;
}

at::Tensor scale(const at::Tensor &input) {
    if (!input.is_cuda()) return input * FACTOR;
    at::Tensor output = input.contiguous().clone();
    scale_kernel<<<(output.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        output.data_ptr<float>(), output.numel());
    return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("scale", &scale);
    module.def("nvcc", [] { return std::make_pair(__CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__); });
}
