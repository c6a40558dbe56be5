//! The part of the build script that generates `structs.cuh`: the structs, enums and constants of `src/args.rs` and
//! `src/circuit.rs`, in C++.

use std::path::Path;

use cbindgen::{Builder, Config, Language};

use crate::Result;
use crate::args::*;
use crate::circuit::*;

/// The name, the size and the alignment of each type.
macro_rules! layouts {
    ($($type:ty),* $(,)?) => {
        &[$((stringify!($type), size_of::<$type>(), align_of::<$type>())),*]
    };
}

/// The structs that the header has, beside the types of their fields.
#[rustfmt::skip]
const STRUCTS: &[(&str, usize, usize)] = layouts![
    Batch, Dense, Product, Layers, Precheck, SumPartials, Split, Fidelities,
    Node, Factor, Fused, WindowOp, Parity, Stage, Weighted, TableAddresses, WithTables<CoefficientsOnGpu>,
    CoefficientsOnGpu, CircuitPass, Combine, Estimate, Export, Marginal, Sample,
];

/// CUDA overloads its functions for `long long`, which `int64_t` is not. Only constants are `usize`, and the kernels
/// count in 32 bits.
const INTEGERS: [(&str, &str); 3] = [("uint64_t", "u64"), ("int64_t", "i64"), ("uintptr_t", "u32")];

pub fn write(folder: &Path) -> Result<()> {
    let mut config = Config { language: Language::Cxx, pragma_once: true, no_includes: true, ..Config::default() };
    config.sys_includes = vec!["cstdint".into()];
    config.layout.aligned_n = Some("alignas".into());
    config.structure.associated_constants_in_body = true;
    config.export.include = STRUCTS.iter().filter_map(|(name, ..)| name.split('<').next()).map(String::from).collect();
    let mut bytes = Vec::new();
    Builder::new().with_config(config).with_src("src/args.rs").with_src("src/circuit.rs").generate()?.write(&mut bytes);

    let mut header = INTEGERS.iter().fold(String::from_utf8(bytes)?, |header, (from, to)| header.replace(from, to));
    // cbindgen cannot vouch for the types of `src/fields.rs`, so nvcc checks that it lays each struct out as rustc did.
    for (name, size, alignment) in STRUCTS {
        header += &format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {alignment});\n");
    }
    Ok(std::fs::write(folder.join("structs.cuh"), header)?)
}
