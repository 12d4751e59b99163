//! Turns PTX into machine code with `ptxas`. The driver would do that itself, but for one module at a time.

use std::ffi::CStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

pub fn cubin(ptx: &CStr) -> io::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let [source, output] = ["module.ptx", "module.cubin"].map(|name| folder.path().join(name));
    fs::write(&source, ptx.to_bytes())?;
    let toolkit = PathBuf::from(env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
    let status =
        Command::new(toolkit.join("bin/ptxas")).arg("-arch=sm_90a").arg(&source).arg("-o").arg(&output).status()?;
    if status.success() { fs::read(output) } else { Err(io::Error::other(format!("ptxas ended with {status}"))) }
}
