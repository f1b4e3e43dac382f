// Turns CUDA source that keeps to plain C into host code, which runs one GPU thread at a time.

#include <stddef.h>
#include <string.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

static __thread __attribute__((tls_model("initial-exec"))) struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

// The two conversions that are single instructions on a GPU.
static inline float half_to_float(unsigned short half) {
    unsigned bits = (half & 0x7fffu) << 13;
    float value;
    if (bits >= 0x0f800000u) bits |= 0x7f800000u;
    memcpy(&value, &bits, 4);
    value *= 0x1p112f;
    return half & 0x8000u ? -value : value;
}

static inline unsigned short float_to_half(float value) {
    unsigned bits;
    memcpy(&bits, &value, 4);
    unsigned sign = bits >> 16 & 0x8000u;
    bits &= 0x7fffffffu;
    if (bits > 0x7f800000u) return 0x7fffu;
    if (bits >= 0x47800000u) return sign | 0x7c00u;
    if (bits >= 0x38800000u) return sign | (bits - 0x38000000u + 0xfffu + (bits >> 13 & 1)) >> 13;
    // Adding 2^23 makes the processor round to a whole number of the smallest steps.
    float steps = __builtin_fabsf(value) * 0x1p24f + 0x1p23f;
    memcpy(&bits, &steps, 4);
    return sign | (bits & 0x7ffu);
}

#include "source.cu"

// For each kernel, the size of the elements that it writes and of those that it reads.
const size_t reduce_bytes[] = {sizeof(Element), sizeof(Element)};
#ifdef AVG
const size_t widen_bytes[] = {sizeof(Total), sizeof(Element)};
const size_t narrow_bytes[] = {sizeof(Element), sizeof(Total)};
#endif

// Backwards, since nothing may depend on the order of threads.
void run_grid(void (*kernel)(KernelArguments), unsigned blocks, unsigned threads, const KernelArguments *args) {
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = threads; threadIdx.x--;) kernel(*args);
}
