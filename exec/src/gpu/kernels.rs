//! Loads and launches the kernels.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUfunction, CUmodule};

use super::compiler::KernelCompiler;
use super::device::{CurrentGpu, Owned, Shared};
use super::driver::Driver;
use super::pass::{KernelPass, PACK_BYTES, SOURCES_MAX};
use super::stream::Stream;
use crate::average::{Accumulator, Conversion};
use crate::sync::lock;
use crate::{DataType, ReduceOp, Result};

const THREADS_PER_BLOCK: usize = 256;
const BLOCKS_MAX: usize = 1 << 30;

/// The kernels of one type and operator.
pub struct Kernels {
    reduce: LoadedKernel,
    /// For an average, those that widen and narrow.
    conversions: Option<[LoadedKernel; 2]>,
}

struct LoadedKernel {
    _module: Arc<Owned<CUmodule>>,
    handle: Shared<CUfunction>,
    /// The size of each element that it writes.
    element_bytes: usize,
}

/// The struct of that name in `kernels.cu`.
#[repr(C)]
struct KernelArguments {
    into: u64,
    from: [u64; SOURCES_MAX],
    count: u64,
    sources: u32,
    ranks: u32,
}

impl Kernels {
    /// Can wait for the whole GPU.
    pub fn load(gpu: &CurrentGpu, data_type: DataType, op: ReduceOp) -> Result<Self> {
        let total = Accumulator::of(data_type, op);
        let reduce = [(c"reduce", total.lane.bytes())];
        let [reduce] = LoadedKernel::load(gpu, total.lane, op.combining(), reduce)?;
        let conversions = [(c"widen", total.bytes()), (c"narrow", data_type.bytes())];
        let conversions = (op == ReduceOp::Avg)
            .then(|| LoadedKernel::load(gpu, data_type, op, conversions))
            .transpose()?;
        Ok(Self {
            reduce,
            conversions,
        })
    }

    pub fn launch(&self, gpu: &CurrentGpu, stream: Stream, pass: &KernelPass) -> Result<()> {
        // SAFETY: the argument matches the kernel, and its spans last until their call ends.
        Ok(self.with_parameters(pass, |p| unsafe {
            let (grid, block, stream) = (p.gridDimX, p.blockDimX, stream.raw());
            let (arguments, extra) = (p.kernelParams, p.extra);
            gpu.cuLaunchKernel(p.func, grid, 1, 1, block, 1, 1, 0, stream, arguments, extra)
        })?)
    }

    /// Lends out a description of the launch that would do `pass`.
    pub fn with_parameters<T>(
        &self,
        pass: &KernelPass,
        use_them: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> T,
    ) -> T {
        let (function, ranks) = match (pass.conversion, &self.conversions) {
            (None, _) => (&self.reduce, 0),
            (Some(Conversion::Widen), Some([widen, _])) => (widen, 0),
            (Some(Conversion::Narrow(ranks)), Some([_, narrow])) => (narrow, ranks),
            (Some(_), None) => unreachable!("only an average converts"),
        };
        let sources = pass.sources();
        let mut argument = KernelArguments {
            into: pass.into.address as u64,
            from: std::array::from_fn(|index| sources.get(index).map_or(0, |&from| from as u64)),
            count: (pass.into.bytes / function.element_bytes) as u64,
            sources: sources.len() as u32,
            ranks: ranks as u32,
        };
        let mut arguments = [(&raw mut argument).cast()];
        // One thread for each pack. Where packs do not fit, the threads loop.
        let blocks = pass.into.bytes.div_ceil(PACK_BYTES * THREADS_PER_BLOCK);
        use_them(&CUDA_KERNEL_NODE_PARAMS {
            func: function.handle.0,
            gridDimX: blocks.clamp(1, BLOCKS_MAX) as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: THREADS_PER_BLOCK as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: arguments.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        })
    }
}

impl LoadedKernel {
    /// Compiles one module, and finds the named functions in it.
    fn load<const N: usize>(
        gpu: &CurrentGpu,
        data_type: DataType,
        op: ReduceOp,
        wanted: [(&CStr, usize); N],
    ) -> Result<[Self; N]> {
        let image = KernelCompiler::get()?.compile(data_type, op, gpu.device.architecture()?)?;
        let mut module = ptr::null_mut();
        // SAFETY: the image is a whole cubin, or PTX that ends in a zero.
        unsafe { gpu.cuModuleLoadData(&mut module, image.as_ptr().cast()) }?;
        let owned = Arc::new(gpu.own(module, Driver::cuModuleUnload));
        let mut functions = wanted.map(|(_, element_bytes)| Self {
            _module: owned.clone(),
            handle: Shared(ptr::null_mut()),
            element_bytes,
        });
        // Asking for a function also loads its code, so that no launch has to.
        for (function, (name, _)) in functions.iter_mut().zip(wanted) {
            // SAFETY: the module is loaded, and the name is a C string.
            unsafe { gpu.cuModuleGetFunction(&mut function.handle.0, module, name.as_ptr()) }?;
        }
        Ok(functions)
    }
}

/// The kernels that have been needed so far on one GPU.
#[derive(Default)]
pub struct KernelCache(Mutex<HashMap<(DataType, ReduceOp), Arc<Kernels>>>);

impl KernelCache {
    /// `quiesce` is called first if the kernels have to be loaded.
    pub fn get(
        &self,
        gpu: &CurrentGpu,
        data_type: DataType,
        op: ReduceOp,
        quiesce: impl FnOnce() -> Result<()>,
    ) -> Result<Arc<Kernels>> {
        let key = (data_type, op);
        if let Some(kernels) = lock(&self.0).get(&key) {
            return Ok(kernels.clone());
        }
        quiesce()?;
        let mut loaded = lock(&self.0);
        // Another thread may have got here first.
        if let Some(kernels) = loaded.get(&key) {
            return Ok(kernels.clone());
        }
        let kernels = Arc::new(Kernels::load(gpu, data_type, op)?);
        loaded.insert(key, kernels.clone());
        Ok(kernels)
    }
}
