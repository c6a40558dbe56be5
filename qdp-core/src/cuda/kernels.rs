//! Loads the embedded kernels and launches them.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
};
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_PTX_VERSION, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};
use cudarc::driver::{result, sys};

use super::driver::{Context, Stream};
use crate::error::{MahoutError, Result};

/// Turing's limit, which is the least among the cards that QDP runs on.
const PORTABLE_SHARED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Function(sys::CUfunction);

// SAFETY: a loaded function may be launched from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

pub(super) struct Kernels {
    functions: HashMap<String, Function>,
    pub has_clusters: bool,
    /// The most shared memory that a block may have.
    pub shared_bytes: usize,
}

/// The shape of a launch.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub cluster_bits: u32,
}

impl Grid {
    /// Enough blocks of `threads` for `total` threads.
    pub fn covering(total: usize, threads: usize) -> Self {
        Self { blocks: total.div_ceil(threads), threads, ..Self::default() }
    }
}

impl Kernels {
    /// Loads every kernel now, as that cannot be done during a graph capture.
    pub fn load(context: &Context) -> Result<Self> {
        // The switch lets a new card test what the oldest one runs.
        let portable = std::env::var_os("QDP_PORTABLE_KERNELS").is_some_and(|value| value == "1");
        let shared_bytes = match portable {
            true => PORTABLE_SHARED_BYTES,
            false => context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        let mut has_clusters = !portable && context.attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0;
        // SAFETY: the bytes are a fatbin from nvcc. The module is never unloaded.
        let module = unsafe { result::module::load_data(qdp_kernels::FATBIN.as_ptr().cast()) }.map_err(|error| {
            let cause = MahoutError::from(error);
            MahoutError::Cuda(format!("the kernels, which need sm_75 or later, do not load on this GPU: {cause}"))
        })?;
        let mut functions = HashMap::new();
        // SAFETY: each call gets live handles, and room for what it writes.
        unsafe {
            let mut count = 0;
            sys::cuModuleGetFunctionCount(&mut count, module).result()?;
            let mut handles = vec![null_mut(); count as usize];
            sys::cuModuleEnumerateFunctions(handles.as_mut_ptr(), count, module).result()?;
            for function in handles {
                let mut name = std::ptr::null();
                sys::cuFuncLoad(function).result()?;
                sys::cuFuncGetName(&mut name, function).result()?;
                let attribute = |attribute| result::function::get_function_attribute(function, attribute);
                // Code that the driver compiled from older PTX has no clusters, whatever the card has.
                has_clusters &= attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION)? >= 90;
                let dynamic = shared_bytes as i32 - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
                sys::cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic).result()?;
                functions.insert(std::ffi::CStr::from_ptr(name).to_string_lossy().into_owned(), Function(function));
            }
        }
        Ok(Self { functions, has_clusters, shared_bytes })
    }

    /// Queues the kernel `name`.
    ///
    /// # Safety
    /// `Args` must be the kernel's struct, the grid must be the one that it expects, and all that the
    /// addresses reach must stay valid until it has run.
    pub unsafe fn launch<Args>(&self, name: &str, grid: Grid, args: &Args, stream: Stream) -> Result<()> {
        let failed =
            |cause: &dyn std::fmt::Display| MahoutError::KernelLaunch(format!("cannot launch {name}: {cause}"));
        let Function(function) = *self.functions.get(name).ok_or_else(|| failed(&"there is no such kernel"))?;
        let blocks = i32::try_from(grid.blocks).map_err(|_| failed(&"too many rows, so encode fewer at a time"))?;
        // SAFETY: all zeros is the attribute that is ignored.
        let mut cluster: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        cluster.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        (cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z) =
            (1 << grid.cluster_bits, 1, 1);
        let config = sys::CUlaunchConfig {
            gridDimX: blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: grid.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: grid.shared_bytes as u32,
            hStream: stream.raw(),
            attrs: &mut cluster,
            numAttrs: u32::from(grid.cluster_bits > 0),
        };
        let mut parameters = [std::ptr::from_ref(args).cast_mut().cast::<c_void>()];
        // SAFETY: the driver copies the argument, and the caller vouches for the rest.
        let launched = unsafe { sys::cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), null_mut()) };
        launched.result().map_err(|error| failed(&MahoutError::from(error)))
    }
}
