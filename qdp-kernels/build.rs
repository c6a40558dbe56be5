//! Compiles the kernels with nvcc, into a fatbin for each source. docs/building.md describes the settings.

// The header states the sizes that rustc gives the structs, so this script compiles them too.
#[allow(dead_code)]
#[path = "src/args.rs"]
mod args;
#[allow(dead_code)]
#[path = "src/chains.rs"]
mod chains;
#[allow(dead_code)]
#[path = "src/circuit.rs"]
mod circuit;
#[path = "src/fields.rs"]
mod fields;
#[allow(dead_code)]
#[path = "src/gemm.rs"]
mod gemm;
mod header;
#[allow(dead_code)]
#[path = "src/matrix.rs"]
mod matrix;
#[allow(dead_code)]
#[path = "src/mixed.rs"]
mod mixed;
#[allow(dead_code)]
#[path = "src/parts.rs"]
mod parts;
#[allow(dead_code)]
#[path = "src/readout.rs"]
mod readout;

use std::collections::BTreeSet;
use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Machine code also runs on later cards of the same major version, so these cover sm_70 to sm_121. That for sm_80
/// would issue float32 instructions at half the rate that sm_86 and sm_89 have.
const ALL_ARCHITECTURES: [u32; 7] = [70, 75, 80, 86, 90, 100, 120];

const SOURCES: [&str; 8] = ["encodings", "circuits", "mixed", "parts", "readouts", "fidelities", "gemm", "chains"];

/// With `_GNU_SOURCE`, glibc 2.42 declares `rsqrt` differently from nvcc's headers.
const FLAGS: [&str; 6] =
    ["-fatbin", "-std=c++17", "--threads=0", "--resource-usage", "-U_GNU_SOURCE", "-D_DEFAULT_SOURCE"];

const FIND_NVCC: &str = "import os, sys
paths = (os.path.join(entry, 'nvidia', 'cu13', 'bin', 'nvcc') for entry in sys.path)
print(next(filter(os.path.isfile, paths), ''))";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What `src/lib.rs` tells about the fatbin.
#[derive(Default)]
struct Built {
    cuda_version: u32,
    oldest_architecture: u32,
    names: [Vec<String>; SOURCES.len()],
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=cuda");
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    header::write(&folder)?;
    let Built { cuda_version, oldest_architecture, names } = build(&folder).unwrap_or_else(|error| {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
        Built::default()
    });
    let modules: String =
        SOURCES.iter().zip(names).map(|(source, names)| format!("(fatbin!({source:?}), &{names:?}),")).collect();
    Ok(std::fs::write(folder.join("built.rs"), format!("({cuda_version}, {oldest_architecture}, &[{modules}])"))?)
}

fn build(folder: &Path) -> Result<Built> {
    let default = if env::var("CARGO_CFG_TARGET_OS")? == "linux" { "native" } else { "none" };
    let wanted = setting("QDP_CUDA_ARCHS").unwrap_or(default.into());
    if wanted == "none" {
        println!("cargo::warning=building without CUDA kernels: only the CPU backend will work");
        SOURCES.iter().try_for_each(|source| std::fs::write(folder.join(source).with_extension("fatbin"), []))?;
        return Ok(Built::default());
    }
    let nvcc = find_nvcc();
    let architectures = match wanted.as_str() {
        "all" => supported_architectures(&nvcc)?,
        "native" => native_architectures(&supported_architectures(&nvcc)?),
        listed => {
            listed.split(',').map(|number| number.trim().parse()).collect::<std::result::Result<_, _>>().map_err(
                |_| format!("QDP_CUDA_ARCHS must be native, all, none, or numbers like 80,90, but it is {listed:?}"),
            )?
        }
    };
    let about = ask(&nvcc, "--version")?;
    let major = about.split("release ").nth(1).and_then(|release| release.split('.').next()?.parse::<u32>().ok());
    let cuda_version = 1000 * major.ok_or("nvcc did not tell its release")?;
    let oldest_architecture = *architectures.first().ok_or("there is no architecture to compile for")?;
    let mut built = Built { cuda_version, oldest_architecture, ..Built::default() };
    for (source, names) in SOURCES.iter().zip(&mut built.names) {
        *names = compile(&nvcc, &architectures, source, folder)?;
    }
    Ok(built)
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// CUDA 13 has dropped sm_70, and sm_100 came with CUDA 12.8.
fn supported_architectures(nvcc: &str) -> Result<BTreeSet<u32>> {
    let listed = ask(nvcc, "--list-gpu-code")?;
    Ok(ALL_ARCHITECTURES.into_iter().filter(|number| listed.contains(&format!("sm_{number}"))).collect())
}

/// The architecture that serves each card of this machine, or else the oldest, whose PTX serves any.
fn native_architectures(supported: &BTreeSet<u32>) -> BTreeSet<u32> {
    let cards = stdout_of(Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]));
    let serving = |card: &str| supported.range(..=card.replace('.', "").parse::<u32>().ok()?).last().copied();
    let found: BTreeSet<_> = cards.unwrap_or_default().lines().filter_map(serving).collect();
    if found.is_empty() { supported.first().copied().into_iter().collect() } else { found }
}

fn find_nvcc() -> String {
    // maturin names the interpreter in PYO3_PYTHON, and `make` keeps its build tools in .venv/tools.
    let in_python = || {
        let pythons = env::var("PYO3_PYTHON").into_iter().chain(["../.venv/tools/bin/python".into(), "python3".into()]);
        pythons
            .filter_map(|python| stdout_of(Command::new(python).args(["-c", FIND_NVCC])).ok())
            .find(|path| !path.is_empty())
    };
    setting("QDP_NVCC").or_else(in_python).unwrap_or("nvcc".into())
}

fn ask(nvcc: &str, option: &str) -> Result<String> {
    Ok(stdout_of(Command::new(nvcc).arg(option)).map_err(|error| {
        format!(
            "cannot run {nvcc} ({error}): build with pip or `make setup`, which fetch nvcc; or set QDP_NVCC to \
             its absolute path; or set QDP_CUDA_ARCHS=none for a build that has only the CPU backend"
        )
    })?)
}

/// Returns the kernels' names.
fn compile(nvcc: &str, architectures: &BTreeSet<u32>, source: &str, folder: &Path) -> Result<Vec<String>> {
    let mut command = Command::new(nvcc);
    command.args(FLAGS).arg("-I").arg(folder);
    command.arg(format!("cuda/{source}.cu")).arg("-o").arg(folder.join(source).with_extension("fatbin"));
    for &architecture in architectures {
        // The suffix allows Hopper's own matrix instructions. Such code runs only on sm_90, but no other card is sm_9x.
        let name = if architecture == 90 { "90a".into() } else { architecture.to_string() };
        command.arg(format!("-gencode=arch=compute_{name},code=sm_{name}"));
    }
    // The driver compiles the oldest architecture's PTX for cards that have no machine code here.
    command.args(architectures.first().map(|oldest| format!("-gencode=arch=compute_{oldest},code=compute_{oldest}")));
    let output = command.output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    if report.contains("unsupported GNU version") {
        return Err("nvcc does not support a GCC as new as this machine's: install an older one, and name it in \
                    NVCC_CCBIN, as in NVCC_CCBIN=g++-14; or set QDP_CUDA_ARCHS=none for a build that has only \
                    the CPU backend"
            .into());
    }
    if !output.status.success() {
        return Err(format!("{nvcc} failed to compile the kernels:\n{report}").into());
    }
    // Drivers before CUDA 12.4 cannot list a module's kernels, so the names come from nvcc's report.
    let names = report.split("Compiling entry function '").skip(1).filter_map(|rest| rest.split('\'').next());
    Ok(names.map(String::from).collect::<BTreeSet<_>>().into_iter().collect())
}

fn stdout_of(command: &mut Command) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&command.output()?.stdout).trim().into())
}
