//! The crate's public surface, by value. The tests that need a GPU are ignored unless `--include-ignored` is
//! given, which makes a missing one a failure. The binary needs no files.

/// Makes a `cpu` and a `gpu` test of each function that takes a device.
macro_rules! on_each_device {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn cpu() {
                super::$test(qdp_core::Device::cpu());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$test(crate::support::gpu());
            }
        }
    )*};
}

mod blocks;
mod chains;
mod channels;
mod circuits;
mod cones;
mod dlpack;
mod entries;
mod fidelities;
mod interrupts;
mod kernels;
mod metrics;
mod oracle;
mod pipeline;
mod pointers;
mod reference;
mod sizes;
mod states;
mod support;
mod surface;

// For the oracle.
use qdp_core::{Encoding, Entanglement, Rotation};
