//! `pjrt-rocm doctor`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use runtime::{Device, Runtime};
use serde::Serialize;
use transport::rccl::Rccl;

use crate::troubles::{self, Severity, Trouble};
use crate::{Surroundings, jax_probe, self_test};

#[derive(clap::Args)]
pub struct Arguments {
    /// Run no kernels
    #[arg(long)]
    no_self_test: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    version: &'static str,
    system: String,
    #[serde(flatten)]
    surroundings: &'a Surroundings,
    environment: BTreeMap<String, String>,
    hip: Option<HipReport>,
    hip_copies: Vec<CopyReport>,
    /// Both are needed only between processes.
    rccl: Option<TransportReport>,
    ucx: Option<TransportReport>,
    devices: Vec<DeviceReport>,
    /// How many GPUs JAX finds, if it was asked and answered.
    jax_devices: Option<usize>,
    problems: Vec<Trouble>,
}

#[derive(Serialize)]
struct HipReport {
    path: String,
    version: String,
    simulated: bool,
}

/// A HIP library on this machine.
#[derive(Serialize)]
struct CopyReport {
    path: String,
    used: bool,
    /// A function that shows it to be too old.
    lacks: Option<&'static str>,
}

#[derive(Serialize)]
struct TransportReport {
    usable: bool,
    /// Which library it is, or why there is none.
    detail: String,
}

impl TransportReport {
    fn write(name: &str, found: transport::Result<String>, text: &mut dyn Write) -> Result<Self> {
        let usable = found.is_ok();
        let detail = found.unwrap_or_else(|why| why.to_string());
        writeln!(text, "{name}, for several processes: {}{detail}", if usable { "" } else { "none: " })?;
        Ok(Self { usable, detail })
    }
}

#[derive(Serialize)]
struct DeviceReport {
    index: u32,
    name: String,
    target: String,
    memory_bytes: u64,
    compute_units: u32,
    integrated: bool,
    self_test: Vec<TestReport>,
}

#[derive(Serialize)]
struct TestReport {
    name: &'static str,
    passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
}

/// The text is written as each fact is learnt, so that it shows how far things got if a driver kills the process.
pub fn main(arguments: &Arguments, surroundings: &Surroundings, out: &mut dyn Write) -> Result<()> {
    let mut nowhere = std::io::sink();
    let text: &mut dyn Write = if arguments.json { &mut nowhere } else { out };
    let mut report = Report::start(surroundings, text)?;
    if let Some(runtime) = report.find_gpus(text)? {
        let tests = if arguments.no_self_test { &[] } else { self_test::TESTS };
        for device in runtime.devices() {
            report.examine(&runtime, device, tests, text)?;
        }
        report.ask_jax(text)?;
    }
    report.finish(text)?;
    if arguments.json {
        crate::write_json(out, &report)?;
    }
    ensure!(report.ok, "this machine is not ready for pjrt-rocm");
    Ok(())
}

fn linux_release() -> String {
    std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into()
}

impl<'a> Report<'a> {
    fn start(surroundings: &'a Surroundings, text: &mut dyn Write) -> Result<Self> {
        let version = env!("CARGO_PKG_VERSION");
        let system = format!("Linux {} {}", linux_release(), std::env::consts::ARCH);
        let shown = |version: &'a Option<String>| version.as_deref().unwrap_or("not found");
        writeln!(text, "pjrt-rocm {version} on {system}")?;
        let Surroundings { python, jax, jaxlib, .. } = surroundings;
        writeln!(text, "Python {}, JAX {}, jaxlib {}", shown(python), shown(jax), shown(jaxlib))?;
        let environment = troubles::relevant_variables();
        environment.iter().try_for_each(|(name, value)| writeln!(text, "{name}={value}"))?;
        let mut problems = troubles::in_python(surroundings);
        problems.extend(troubles::in_variables(&environment));
        Ok(Self {
            ok: false,
            version,
            system,
            surroundings,
            environment,
            hip: None,
            hip_copies: Vec::new(),
            rccl: None,
            ucx: None,
            devices: Vec::new(),
            jax_devices: None,
            problems,
        })
    }

    fn find_gpus(&mut self, text: &mut dyn Write) -> Result<Option<Runtime>> {
        let options = self.surroundings.runtime_options();
        // Once one has been loaded, it comes first.
        let copies = options.search.copies();
        let found = Runtime::new(&options);
        let library = hip::Library::locate(&options.search).ok();
        let version = library.and_then(|library| library.version().ok());
        self.hip = library.map(|library| HipReport {
            path: library.path().display().to_string(),
            version: version.map_or("0.0".into(), |version| version.to_string()),
            simulated: library.is_simulator(),
        });
        match &self.hip {
            Some(HipReport { path, simulated: true, .. }) => writeln!(text, "HIP library: {path} (the simulator)")?,
            Some(HipReport { path, version, .. }) => writeln!(text, "HIP library: {path} (HIP {version})")?,
            None => writeln!(text, "HIP library: not found")?,
        }
        self.list_copies(copies, library, text)?;
        if let Some(library) = library {
            let rccl = Rccl::load(library).map(|rccl| format!("{} (RCCL {})", rccl.path().display(), rccl.version()));
            self.rccl = Some(TransportReport::write("RCCL", rccl, text)?);
        }
        self.ucx = Some(TransportReport::write("UCX", transport::ucx::probe().map(String::from), text)?);

        match &found {
            Ok(runtime) => self.problems.extend(runtime.skipped().iter().map(|skipped| {
                let problem = format!("device {} is not used: {}", skipped.ordinal, skipped.reason);
                Trouble::new(
                    Severity::Warning,
                    problem,
                    "The others still work. A newer pjrt-rocm or ROCm may know it.",
                )
            })),
            Err(error) => {
                let advice = "pjrt-rocm needs an AMD GPU of gfx900 or later, and libamdhip64 from ROCm 6 or later.";
                self.problems.push(Trouble::new(Severity::Error, error.to_string(), advice));
                self.problems.extend(version.and_then(troubles::in_release));
                if !self.hip.as_ref().is_some_and(|hip| hip.simulated) {
                    self.problems.extend(troubles::in_driver());
                }
            }
        }
        Ok(found.ok())
    }

    fn list_copies(&mut self, copies: Vec<PathBuf>, used: Option<&hip::Library>, text: &mut dyn Write) -> Result<()> {
        let used_path = used.and_then(|library| library.path().canonicalize().ok());
        for path in copies {
            let used = used_path.is_some() && path.canonicalize().ok() == used_path;
            let copy = CopyReport { path: path.display().to_string(), used, lacks: hip::missing_function(&path) };
            match copy.lacks {
                _ if used => {}
                Some(function) => writeln!(text, "  Not used: {} (too old: it has no {function})", copy.path)?,
                None => writeln!(text, "  Not used: {}", copy.path)?,
            }
            self.hip_copies.push(copy);
        }
        Ok(())
    }

    /// Where JAX is missing, too old or told to leave us alone, that has been said already.
    fn ask_jax(&mut self, text: &mut dyn Write) -> Result<()> {
        let is_disabled = self.environment.get("PJRT_ROCM_DISABLE").is_some_and(|value| pipeline::is_on(value));
        if is_disabled || !troubles::has_usable_jax(self.surroundings) {
            return Ok(());
        }
        match jax_probe::count_devices(self.surroundings) {
            Ok(count) => {
                writeln!(text, "\nDevices that JAX finds: {count}")?;
                self.jax_devices = Some(count);
            }
            Err(why) => {
                let problem = format!("HIP works here, but JAX cannot use the GPUs: {why:#}");
                let advice = "JAX may have loaded an older copy of a library that HIP needs, such as libstdc++. Use the \
                              Python of HIP's own environment, or put HIP's copy in LD_PRELOAD.";
                self.problems.push(Trouble::new(Severity::Error, problem, advice));
            }
        }
        Ok(())
    }

    fn examine(
        &mut self,
        runtime: &Runtime,
        device: &Device,
        tests: &[self_test::Test],
        text: &mut dyn Write,
    ) -> Result<()> {
        let hip::Properties { name, memory_bytes, .. } = device.properties().clone();
        let index = device.id();
        let target = device.target().to_string();
        let compute_units = device.compute_units();
        let integrated = device.is_integrated();
        let memory =
            format!("{:.1} GiB{}", memory_bytes as f64 / f64::from(1 << 30), if integrated { " shared" } else { "" });
        writeln!(text, "\nDevice {index}: {name}, {target}, {memory}, {compute_units} compute units")?;
        if self.hip.as_ref().is_some_and(|hip| !hip.simulated) {
            self.problems.extend(troubles::in_linux(&device.target().processor, &linux_release()));
        }

        let mut self_test = Vec::new();
        for test in tests {
            write!(text, "  {:<24}", test.name)?;
            text.flush()?;
            let detail = test.run(runtime, device).err().map(|error| format!("{error:#}"));
            writeln!(text, "{}", detail.as_ref().map_or("ok".into(), |detail| format!("FAILED: {detail}")))?;
            self_test.push(TestReport { name: test.name, passed: detail.is_none(), detail });
        }
        let failed = self_test.iter().filter(|test| !test.passed).count();
        if failed > 0 {
            let problem = format!("device {index} ({target}) failed {failed} of {} self-tests", tests.len());
            self.problems.push(Trouble::new(Severity::Error, problem, "Please report it, with all of this output."));
        }
        self.devices.push(DeviceReport { index, name, target, memory_bytes, compute_units, integrated, self_test });
        Ok(())
    }

    fn finish(&mut self, text: &mut dyn Write) -> Result<()> {
        self.ok = self.problems.iter().all(|trouble| trouble.severity != Severity::Error);
        for Trouble { severity, problem, advice } in &self.problems {
            writeln!(text, "\n{severity:?}: {problem}\n  {advice}")?;
        }
        if self.problems.is_empty() {
            writeln!(text, "\nNothing is wrong.")?;
        }
        Ok(())
    }
}
