//! The crate's public surface, by value, on the CPU and on a GPU where there is one.
//! `QDP_REQUIRE_GPU=1` makes a missing GPU a failure. The binary needs no files.

/// Makes a `cpu` and a `gpu` test of each function that takes a device.
macro_rules! on_each_device {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn cpu() {
                super::$test(qdp_core::Device::cpu());
            }

            #[test]
            fn gpu() {
                if let Some(gpu) = crate::support::gpu() {
                    super::$test(gpu);
                }
            }
        }
    )*};
}

mod dlpack;
mod entries;
mod kernels;
mod metrics;
mod oracle;
mod pointers;
mod sizes;
mod states;
mod support;
mod surface;
