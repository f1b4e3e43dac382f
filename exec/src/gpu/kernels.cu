// The reduce kernels for one type and one operator, chosen by macros that come before this text.
// It needs no header, and keeps to what is also C so that the tests can run it on the host.

#ifdef __cplusplus
#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#else
#define KERNEL void
#endif
#define INLINE static __device__ __forceinline__

// An integer, or the bits of a floating-point number.
typedef ELEMENT Element;

#if defined(INTEGER)

// Unsigned, and no narrower than `int`, so that arithmetic wraps.
typedef UNSIGNED Unsigned;

INLINE Element combine(Element a, Element b) {
#if defined(SUM)
    return (Element)((Unsigned)a + (Unsigned)b);
#elif defined(PROD)
    return (Element)((Unsigned)a * (Unsigned)b);
#elif defined(MIN)
    return a < b ? a : b;
#elif defined(MAX)
    return a > b ? a : b;
#endif
}

#else

#if defined(F64)
typedef double Real;
typedef union { Real real; unsigned long long bits; } Pun;
#else
typedef float Real;
typedef union { Real real; unsigned bits; } Pun;
#endif

#if defined(F16)
#ifdef __CUDA_ARCH__
INLINE float half_to_float(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}
INLINE unsigned short float_to_half(float value) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#endif
INLINE Real to_real(Element a) { return half_to_float(a); }
INLINE Element to_element(Real x) { return float_to_half(x); }
#elif defined(BF16)
// By hand, because the instruction for it is missing before sm_80.
INLINE Real to_real(Element a) { Pun pun; pun.bits = (unsigned)a << 16; return pun.real; }
INLINE Element to_element(Real x) {
    Pun pun;
    pun.real = x;
    return (Element)((pun.bits + 0x7fffu + (pun.bits >> 16 & 1u)) >> 16);
}
#else
INLINE Real to_real(Element a) { Pun pun; pun.bits = a; return pun.real; }
INLINE Element to_element(Real x) { Pun pun; pun.real = x; return (Element)pun.bits; }
#endif

// One NaN for all, so that neither the order of operands nor the processor shows in the result.
INLINE Element rounded(Real x) { return x == x ? to_element(x) : (Element)QUIET_NAN; }

INLINE Element combine(Element a, Element b) {
    Real x = to_real(a), y = to_real(b);
    // Equal values differ at most in the sign of zero, and -0 is the lesser.
#if defined(SUM)
    return rounded(x + y);
#elif defined(PROD)
    return rounded(x * y);
#elif defined(MIN)
    return x < y ? a : y < x ? b : x == y ? (Element)(a | b) : (Element)QUIET_NAN;
#elif defined(MAX)
    return x > y ? a : y > x ? b : x == y ? (Element)(a & b) : (Element)QUIET_NAN;
#endif
}

#endif

#define SOURCES_MAX 8
#define LANES (16 / (int)sizeof(Element))

typedef unsigned long long Index;

// `into` is equal to each source or disjoint from it.
typedef struct {
    Element *into;
    const Element *from[SOURCES_MAX];
    Index count;
    unsigned sources;
    unsigned ranks;
} KernelArguments;

// What one 128-bit load or store moves.
typedef struct __align__(16) { unsigned x, y, z, w; } Words;
typedef union { Words words; Element lane[LANES]; } Pack;

// Loops over the sources have a fixed length, so that they unroll and index no memory.
INLINE void reduce_element(const KernelArguments *args, Index at) {
    Element total = args->from[0][at];
#pragma unroll
    for (int source = 1; source < SOURCES_MAX; source++)
        if (source < (int)args->sources) total = combine(total, args->from[source][at]);
    args->into[at] = total;
}

INLINE void reduce_pack(const KernelArguments *args, Index at) {
    Pack total, term;
    total.words = *(const Words *)(args->from[0] + at);
#pragma unroll
    for (int source = 1; source < SOURCES_MAX; source++) {
        if (source >= (int)args->sources) break;
        term.words = *(const Words *)(args->from[source] + at);
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            total.lane[lane] = combine(total.lane[lane], term.lane[lane]);
    }
    *(Words *)(args->into + at) = total.words;
}

// into = (from[0] op from[1]) op from[2] ..., rounded at each step as separate kernels would.
KERNEL reduce(const KernelArguments args) {
    const Index first = (Index)blockIdx.x * blockDim.x + threadIdx.x;
    const Index stride = (Index)gridDim.x * blockDim.x;

    // Packs fit only if every operand is the same distance from a 16-byte boundary.
    unsigned skew = 0;
#pragma unroll
    for (int source = 0; source < SOURCES_MAX; source++)
        if (source < (int)args.sources) skew |= (unsigned)((Index)args.from[source] ^ (Index)args.into);
    Index head = skew % 16 ? args.count : (0 - (Index)args.into) % 16 / sizeof(Element);
    if (head > args.count) head = args.count;
    const Index packs = (args.count - head) / LANES;

    // The grid has a thread for each pack, so unrolling would only cost registers.
#pragma unroll 1
    for (Index pack = first; pack < packs; pack += stride) reduce_pack(&args, head + pack * LANES);
    for (Index rest = first; rest < args.count - packs * LANES; rest += stride)
        reduce_element(&args, rest < head ? rest : rest + packs * LANES);
}
