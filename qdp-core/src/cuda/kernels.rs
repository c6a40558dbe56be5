//! Loads the embedded kernels and launches them.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
};
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_PTX_VERSION, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};
use cudarc::driver::{result, sys};

use super::driver::{Context, NoGpu, acts_as_oldest};
use crate::array::Stream;
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result};
use crate::base::interrupt;

/// Turing's limit, which is the least among the cards that QDP runs on.
const PORTABLE_SHARED_BYTES: usize = 64 << 10;
/// Larger clusters must be asked for, and few cards have them.
const MOST_CLUSTER_BLOCKS: usize = 8;
/// The most threads in a block that belongs to a cluster.
pub(super) const MOST_CLUSTER_THREADS: usize = 512;

/// A loaded kernel, and its name.
#[derive(Clone, Copy)]
pub(super) struct Function(sys::CUfunction, &'static str);

// SAFETY: a loaded function may be launched from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

pub(super) struct Kernels {
    /// By the three parts of their names, so that a launch need not join those.
    functions: HashMap<[&'static str; 3], Function>,
    /// The most blocks in a cluster of any kernel that uses them: a power of two, and 1 where there are none.
    pub cluster_blocks: usize,
    /// The most shared memory that a block may have.
    pub shared_bytes: usize,
    /// Whether the code is Hopper's own, whose groups of warps multiply matrices together.
    pub has_warpgroups: bool,
    /// Whether a kernel may start before the one ahead of it has ended, as kernel.cuh describes.
    starts_early: bool,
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

/// Refuses a card that is older than all the code in this build. This makes no context.
pub(super) fn check_card(ordinal: usize) -> std::result::Result<(), NoGpu> {
    let describe = || {
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: the driver just gave out `device`.
        let digit = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        let major = digit(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok((result::device::get_name(device)?, 10 * major + digit(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    };
    match describe().map_err(|error: MahoutError| NoGpu::Unusable(error.to_string()))? {
        (name, architecture) if architecture < qdp_kernels::OLDEST_ARCHITECTURE => Err(NoGpu::Unusable(format!(
            "the {name} is sm_{architecture}, but this build has kernels only for sm_{} and later: \
             build QDP for this card, as docs/building.md describes",
            qdp_kernels::OLDEST_ARCHITECTURE
        ))),
        _ => Ok(()),
    }
}

impl Kernels {
    /// Loads every kernel now, as that cannot be done during a graph capture.
    pub fn load(context: &Context) -> Result<Self> {
        let (shared_bytes, has_clusters) = match acts_as_oldest() {
            true => (PORTABLE_SHARED_BYTES, false),
            false => (
                context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
                context.attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
            ),
        };
        let (mut functions, mut cluster_blocks) = (HashMap::new(), if has_clusters { MOST_CLUSTER_BLOCKS } else { 1 });
        let (mut named, mut version) = (Vec::new(), i32::MAX);
        for &(fatbin, names) in qdp_kernels::MODULES {
            // SAFETY: the bytes are a fatbin from nvcc. The module is never unloaded.
            let module = unsafe { result::module::load_data(fatbin.as_ptr().cast()) }.map_err(|error| {
                MahoutError::Cuda(format!("the kernels do not load on this GPU: {}", MahoutError::from(error)))
            })?;
            named.extend(names.iter().map(|&name| (module, name)));
        }
        for (module, name) in named {
            // SAFETY: each call gets live handles, and room for what it writes.
            unsafe {
                let function = result::module::get_function(module, CString::new(name).unwrap_or_default())?;
                let attribute = |attribute| result::function::get_function_attribute(function, attribute);
                let dynamic = shared_bytes as i32 - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
                sys::cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic).result()?;
                // Code that the driver compiled from older PTX has none of Hopper's instructions, whatever the card has.
                version = version.min(attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION)?);
                let mut blocks = i32::from(version >= 90) * cluster_blocks as i32;
                if blocks > 1 && name.starts_with("dense_") {
                    let config =
                        config(Grid { blocks: blocks as usize, threads: MOST_CLUSTER_THREADS, ..Grid::default() });
                    sys::cuOccupancyMaxPotentialClusterSize(&mut blocks, function, &config).result()?;
                }
                cluster_blocks = cluster_blocks.min(1 << blocks.max(1).ilog2());
                functions.insert(parts_of(name), Function(function, name));
            }
        }
        // Older drivers cannot capture an early start in a graph.
        let (starts_early, has_warpgroups) =
            (version >= 90 && context.has_recent_driver, version == 90 && has_clusters);
        Ok(Self { functions, cluster_blocks, shared_bytes, has_warpgroups, starts_early })
    }

    /// The kernel whose name is `family`, then the precision if it has one, then `variant`.
    pub fn find(&self, family: &str, precision: Option<Precision>, variant: &str) -> Result<Function> {
        let (functions, parts): (&HashMap<[&str; 3], _>, _) =
            (&self.functions, [family, precision.map_or("", suffix), variant]);
        let missing = || MahoutError::KernelLaunch(format!("there is no kernel {}", parts.concat()));
        functions.get(&parts).copied().ok_or_else(missing)
    }

    /// A kernel, and then its backward one.
    pub fn find_both(&self, family: &str, precision: Precision) -> Result<[Function; 2]> {
        Ok([self.find(family, Some(precision), "")?, self.find(&format!("{family}_backward"), Some(precision), "")?])
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `Args` must be the kernel's struct, the grid must be the one that it expects, and all that the
    /// addresses reach must stay valid until it has run.
    pub unsafe fn launch<Args>(&self, kernel: Function, grid: Grid, args: &Args, stream: Stream) -> Result<()> {
        // A launch waits while the driver's queue is full.
        interrupt::check()?;
        let Function(function, name) = kernel;
        let failed =
            |cause: &dyn std::fmt::Display| MahoutError::KernelLaunch(format!("cannot launch {name}: {cause}"));
        i32::try_from(grid.blocks).map_err(|_| failed(&"too many rows, so encode fewer at a time"))?;
        // SAFETY: all zeros is the attribute that is ignored.
        let [mut early, mut cluster]: [sys::CUlaunchAttribute; 2] = unsafe { std::mem::zeroed() };
        if self.starts_early {
            early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            early.value.programmaticStreamSerializationAllowed = 1;
        }
        cluster.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        (cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z) =
            (1 << grid.cluster_bits, 1, 1);
        let (mut attributes, count) = ([early, cluster], 1 + u32::from(grid.cluster_bits > 0));
        let config = sys::CUlaunchConfig {
            hStream: stream.raw(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: count,
            ..config(grid)
        };
        let mut parameters = [std::ptr::from_ref(args).cast_mut().cast::<c_void>()];
        // SAFETY: the driver copies the argument, and the caller vouches for the rest.
        let launched = unsafe { sys::cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), null_mut()) };
        launched.result().map_err(|error| failed(&MahoutError::from(error)))
    }
}

fn suffix(precision: Precision) -> &'static str {
    match precision {
        Precision::Float32 => "_f32",
        Precision::Float64 => "_f64",
    }
}

fn parts_of(name: &'static str) -> [&'static str; 3] {
    let split =
        |precision| name.split_once(suffix(precision)).map(|(family, variant)| [family, suffix(precision), variant]);
    split(Precision::Float32).or(split(Precision::Float64)).unwrap_or([name, "", ""])
}

fn config(grid: Grid) -> sys::CUlaunchConfig {
    sys::CUlaunchConfig {
        gridDimX: grid.blocks as u32,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: grid.threads as u32,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: grid.shared_bytes as u32,
        hStream: null_mut(),
        attrs: null_mut(),
        numAttrs: 0,
    }
}
