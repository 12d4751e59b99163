//! The usual reasons why a machine's GPUs cannot be used, each with its cure.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use serde::Serialize;

use crate::Surroundings;

const OLDEST_JAX: [u32; 3] = [0, 10, 2];
const HIDING: [&str; 4] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Serialize)]
pub struct Trouble {
    pub severity: Severity,
    pub problem: String,
    pub advice: String,
}

impl Trouble {
    pub fn new(severity: Severity, problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity, problem: problem.into(), advice: advice.into() }
    }
}

/// The variables that bear on which GPUs are used, and how.
pub fn relevant_variables() -> BTreeMap<String, String> {
    let prefixes = ["PJRT_ROCM_", "HSA_", "ROCM_PATH", "JAX_PLATFORMS", "XLA_CLIENT_", "XLA_PYTHON_CLIENT_"];
    let all = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
    all.filter(|(name, _)| prefixes.iter().chain(&HIDING).any(|prefix| name.starts_with(prefix))).collect()
}

pub fn in_variables(variables: &BTreeMap<String, String>) -> Vec<Trouble> {
    let explain = |(name, value): (&String, &String)| {
        let (effect, advice) = match name.as_str() {
            name if HIDING.contains(&name) => ("hides every GPU that it does not list", "Unset it to see them all."),
            "HSA_OVERRIDE_GFX_VERSION" => (
                "makes each GPU pose as that target, whose code may crash on it or give wrong results",
                "Unset it: pjrt-rocm compiles for each GPU's own target.",
            ),
            "PJRT_ROCM_DISABLE" if pipeline::is_on(value) => ("keeps JAX from using pjrt-rocm", "Unset it."),
            "JAX_PLATFORMS" if !value.is_empty() && !value.split(',').any(|platform| platform == "rocm") => {
                ("does not name rocm, so JAX will not use pjrt-rocm", "Unset it, or set it to rocm.")
            }
            _ => return None,
        };
        Some(Trouble::new(Severity::Warning, format!("{name}={value} {effect}"), advice))
    };
    variables.iter().filter_map(explain).collect()
}

pub fn in_python(surroundings: &Surroundings) -> Vec<Trouble> {
    let oldest = OLDEST_JAX.map(|number| number.to_string()).join(".");
    let advice = format!("Run: pip install --upgrade 'jax>={oldest}'");
    let mut troubles = Vec::new();
    for (package, version) in [("jax", &surroundings.jax), ("jaxlib", &surroundings.jaxlib)] {
        match version {
            None => troubles.push(Trouble::new(Severity::Warning, format!("{package} is not installed"), &advice)),
            Some(version) if is_too_old(version) => {
                let problem = format!("{package} {version} is too old: pjrt-rocm needs {oldest} or later");
                troubles.push(Trouble::new(Severity::Error, problem, &advice));
            }
            Some(_) => {}
        }
    }
    troubles.extend(surroundings.other_plugins.iter().map(|name| {
        let problem = format!("AMD's {name} is installed too, and JAX will use pjrt-rocm");
        Trouble::new(Severity::Warning, problem, "Set PJRT_ROCM_DISABLE=1 to use AMD's.")
    }));
    troubles
}

pub fn has_usable_jax(surroundings: &Surroundings) -> bool {
    let versions = [&surroundings.jax, &surroundings.jaxlib];
    versions.iter().all(|version| version.as_deref().is_some_and(|version| !is_too_old(version)))
}

/// Why a release of HIP may have found no GPU.
pub fn in_release(version: hip::Version) -> Option<Trouble> {
    let problem = format!("HIP {version} does not know the newer GPUs, such as gfx950, gfx1152 and gfx1153");
    let is_old = version <= hip::Version { major: 6, minor: 3 };
    is_old.then(|| Trouble::new(Severity::Warning, problem, "If yours is one of them, install a newer ROCm."))
}

/// Whether this release of Linux is known to harm a GPU of this target.
pub fn in_linux(processor: &str, release: &str) -> Option<Trouble> {
    let problem =
        format!("gfx1151 is known to fault, whatever the program, on Linux before 6.18, and this is {release}");
    let advice = "If kernels fault or hang, install Linux 6.18 or later, and the newest firmware.";
    (processor == "gfx1151" && numbers(release).lt([6, 18])).then(|| Trouble::new(Severity::Warning, problem, advice))
}

fn numbers(version: &str) -> impl Iterator<Item = u32> {
    version.split(|c: char| !c.is_ascii_digit()).map_while(|digits| digits.parse().ok())
}

fn is_too_old(version: &str) -> bool {
    numbers(version).lt(OLDEST_JAX)
}

/// What is wrong with the kernel driver. Under WSL there is another one, and no `/dev/kfd`.
pub fn in_driver() -> Option<Trouble> {
    let opened = std::fs::File::options().read(true).write(true).open("/dev/kfd");
    opened.err().filter(|_| !std::path::Path::new("/dev/dxg").exists()).map(|error| explain_driver(&error))
}

fn explain_driver(error: &std::io::Error) -> Trouble {
    let advice = match error.kind() {
        ErrorKind::NotFound => {
            "Load the amdgpu kernel driver. In a container, pass --device /dev/kfd --device /dev/dri."
        }
        ErrorKind::PermissionDenied => "Run `sudo usermod -aG render,video $USER`, and log in again.",
        _ => "See what `dmesg` says about amdgpu and kfd.",
    };
    Trouble::new(Severity::Error, format!("/dev/kfd cannot be opened: {error}"), advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert!(["0.4.38", "0.9.1", "0.10.1", "0.10"].into_iter().all(is_too_old));
        assert!(!["0.10.2", "0.10.2.dev20260101+abc", "0.12.0rc1", "1.0"].into_iter().any(is_too_old));
    }

    #[test]
    fn only_gfx1151_is_warned_of_an_old_linux() {
        assert!(in_linux("gfx1151", "6.8.0-51-generic").is_some_and(|it| it.problem.contains("6.8.0-51-generic")));
        assert!(in_linux("gfx1151", "6.18.4-200.fc43.x86_64").is_none());
        assert!(in_linux("gfx1100", "6.8.0-51-generic").is_none());
    }

    #[test]
    fn a_closed_driver_is_cured_by_a_group_and_a_missing_one_is_not() {
        assert!(explain_driver(&ErrorKind::PermissionDenied.into()).advice.contains("render"));
        assert!(explain_driver(&ErrorKind::NotFound.into()).advice.contains("amdgpu"));
    }
}
