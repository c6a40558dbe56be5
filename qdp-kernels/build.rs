//! Compiles the kernels into one fatbin with nvcc.
//!
//! `QDP_NVCC` names the compiler. Without it, nvcc is taken from the Python environment, where pip
//! puts it as a build requirement, or else from the PATH. `QDP_CUDA_ARCHS` lists the architectures,
//! as in `80,90`; `none` builds without kernels, as is the default on systems other than Linux.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Machine code also runs on later cards of the same major version, so these cover sm_75 to sm_121.
const ARCHITECTURES: &str = "75,80,90,100,120";

const FIND_NVCC: &str = "import os, sys
paths = (os.path.join(entry, 'nvidia', 'cu13', 'bin', 'nvcc') for entry in sys.path)
print(next(filter(os.path.isfile, paths), ''))";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cuda");
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let fatbin = folder.join("kernels.fatbin");
    let default = if env::var("CARGO_CFG_TARGET_OS")? == "linux" { ARCHITECTURES } else { "none" };
    let architectures = setting("QDP_CUDA_ARCHS").unwrap_or(default.into());
    let version = if architectures == "none" {
        println!("cargo::warning=building without CUDA kernels: only the CPU backend will work");
        std::fs::write(fatbin, [])?;
        0
    } else {
        compile(&architectures, &fatbin).unwrap_or_else(|error| {
            println!("cargo::error={error}");
            0
        })
    };
    Ok(std::fs::write(folder.join("cuda_version.rs"), version.to_string())?)
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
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

/// Returns the CUDA version that a driver needs for the result.
fn compile(architectures: &str, fatbin: &Path) -> Result<u32, Box<dyn Error>> {
    let nvcc = find_nvcc();
    let about = stdout_of(Command::new(&nvcc).arg("--version")).map_err(|error| {
        format!(
            "cannot run {nvcc} ({error}): build with pip or `make setup`, which fetch nvcc; or set QDP_NVCC to \
             its path; or set QDP_CUDA_ARCHS=none for a build that has only the CPU backend"
        )
    })?;
    let major = about.split("release ").nth(1).and_then(|release| release.split('.').next()?.parse::<u32>().ok());
    let mut command = Command::new(&nvcc);
    command.args(["-fatbin", "-std=c++17", "--threads=0", "cuda/kernels.cu", "-o"]).arg(fatbin);
    // The driver compiles the first architecture's PTX for cards that have no machine code here.
    for (index, architecture) in architectures.split(',').enumerate() {
        let ptx = if index == 0 { format!(",compute_{architecture}") } else { String::new() };
        command.arg(format!("-gencode=arch=compute_{architecture},code=[sm_{architecture}{ptx}]"));
    }
    if !command.status()?.success() {
        return Err(format!("{nvcc} failed to compile the kernels").into());
    }
    Ok(1000 * major.ok_or("nvcc did not tell its release")?)
}

fn stdout_of(command: &mut Command) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&command.output()?.stdout).trim().into())
}
