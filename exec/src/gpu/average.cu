// An average's first and last pass, with the bits of `host/average.rs`. It follows `kernels.cu`.

#if defined(INTEGER) && defined(PAIRED)

typedef struct { long long upper, lower; } Total;

INLINE Total total_of(Element a) {
    Total total = {(long long)(a >> 32), (long long)(unsigned)a};
    return total;
}

// Long division in two digits of 32 bits. It rounds down, so a negative result may need one more.
INLINE Element average_of(Total total, long long ranks) {
    long long high = total.upper / ranks, carry = total.upper % ranks;
    if (carry < 0) high -= 1, carry += ranks;
    const long long rest = (carry << 32) + total.lower;
    const Element down = (Element)(((Unsigned)high << 32) + (Unsigned)(rest / ranks));
    return down < 0 && rest % ranks ? down + 1 : down;
}

#elif defined(INTEGER)

typedef LANE Total;
INLINE Total total_of(Element a) { return a; }
INLINE Element average_of(Total total, int ranks) { return (Element)(total / ranks); }

#elif defined(F64)

typedef struct { double plain, scaled; } Total;

INLINE Total total_of(Element a) {
    Total total = {to_real(a), to_real(a) * SCALE};
    return total;
}

// Only a finite number less itself is zero.
INLINE Element average_of(Total total, int ranks) {
    return rounded(total.plain - total.plain == 0 ? total.plain / ranks : total.scaled / (ranks * SCALE));
}

#elif defined(F32)

typedef double Total;
INLINE Total total_of(Element a) { return to_real(a); }
INLINE Element average_of(Total total, int ranks) { return rounded((float)(total / ranks)); }

#else

typedef float Total;
INLINE Total total_of(Element a) { return to_real(a) * (float)SCALE; }
INLINE Element average_of(Total total, int ranks) { return rounded(total / (ranks * (float)SCALE)); }

#endif

KERNEL widen(const KernelArguments args) {
    const Index stride = (Index)gridDim.x * blockDim.x;
    for (Index at = (Index)blockIdx.x * blockDim.x + threadIdx.x; at < args.count; at += stride)
        ((Total *)args.into)[at] = total_of(args.from[0][at]);
}

KERNEL narrow(const KernelArguments args) {
    const Index stride = (Index)gridDim.x * blockDim.x;
    for (Index at = (Index)blockIdx.x * blockDim.x + threadIdx.x; at < args.count; at += stride)
        args.into[at] = average_of(((const Total *)args.from[0])[at], args.ranks);
}
