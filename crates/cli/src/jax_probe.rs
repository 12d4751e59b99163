//! Asks JAX for the GPUs, in a process of its own.
//!
//! HIP may load here and fail there, because JAX loads other libraries first, such as an older C++ library.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::Surroundings;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Its last line is the answer, after whatever the libraries have printed.
const SCRIPT: &str = r#"
import sys
sys.path[:] = sys.argv[1:]
try:
    import jax
    print(len(jax.devices("rocm")))
except Exception as error:
    print(type(error).__name__ + ":", *str(error).split())
"#;

/// How many GPUs JAX finds, or why it finds none.
pub fn count_devices(surroundings: &Surroundings) -> Result<usize> {
    let interpreter = surroundings.interpreter.as_ref().context("Python does not know its own path")?;
    let mut child = Command::new(interpreter)
        .args(["-c", SCRIPT])
        .args(&surroundings.module_path)
        .env("JAX_PLATFORMS", "rocm")
        .env("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("{} cannot be started", interpreter.display()))?;

    let mut pipe = child.stdout.take().context("the pipe is missing")?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut output = Vec::new();
        sender.send(pipe.read_to_end(&mut output).map(|_| output))
    });
    let Ok(output) = receiver.recv_timeout(TIME_LIMIT) else {
        child.kill()?;
        bail!("it gave no answer in {} seconds", TIME_LIMIT.as_secs());
    };
    let status = child.wait()?;
    let output = String::from_utf8_lossy(&output?).into_owned();
    match output.lines().last().filter(|_| status.success()) {
        Some(answer) => answer.parse().or_else(|_| bail!("{answer}")),
        None => bail!("its process ended with {status}"),
    }
}
