//! The part of the build script that generates `structs.cuh`: the structs, enums and constants of some files, in C++.

use std::path::Path;

use cbindgen::{Builder, Config, Language};

use crate::fields::Layout;
use crate::{Result, args, chains, circuit, gemm, matrix, mixed, parts, readout};

const FILES: &[(&str, &[Layout])] = &[
    ("src/args.rs", args::STRUCTS),
    ("src/chains.rs", chains::STRUCTS),
    ("src/circuit.rs", circuit::STRUCTS),
    ("src/gemm.rs", gemm::STRUCTS),
    ("src/matrix.rs", matrix::STRUCTS),
    ("src/mixed.rs", mixed::STRUCTS),
    ("src/parts.rs", parts::STRUCTS),
    ("src/readout.rs", readout::STRUCTS),
];

/// CUDA overloads its functions for `long long`, which `int64_t` is not. Only constants are `usize`, and the kernels
/// count in 32 bits.
const INTEGERS: [(&str, &str); 3] = [("uint64_t", "u64"), ("int64_t", "i64"), ("uintptr_t", "u32")];

pub fn write(folder: &Path) -> Result<()> {
    let mut config = Config { language: Language::Cxx, pragma_once: true, no_includes: true, ..Config::default() };
    config.sys_includes = vec!["cstdint".into()];
    config.layout.aligned_n = Some("alignas".into());
    config.structure.associated_constants_in_body = true;
    let structs = || FILES.iter().flat_map(|file| file.1);
    config.export.include = structs().filter_map(|(name, ..)| name.split('<').next()).map(String::from).collect();
    let mut bytes = Vec::new();
    FILES
        .iter()
        .fold(Builder::new().with_config(config), |builder, file| builder.with_src(file.0))
        .generate()?
        .write(&mut bytes);

    let mut header = INTEGERS.iter().fold(String::from_utf8(bytes)?, |header, (from, to)| header.replace(from, to));
    // cbindgen cannot vouch for the types of `src/fields.rs`, so nvcc checks that it lays each struct out as rustc did.
    for (name, size, alignment) in structs() {
        header += &format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {alignment});\n");
    }
    Ok(std::fs::write(folder.join("structs.cuh"), header)?)
}
