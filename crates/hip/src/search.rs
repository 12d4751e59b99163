//! Where the HIP library may be.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const LIBRARY: &str = "libamdhip64.so";
const SIMULATOR: &str = "libpjrt_rocm_simulator.so";

const SYSTEM_FOLDERS: [&str; 4] = ["usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64", "usr/lib"];

/// The major versions to ask the system's loader for in the end, as it may know other places. A name without a version
/// could be that of a HIP which is too old, and must not be loaded.
const VERSIONS: std::ops::RangeInclusive<u32> = 6..=12;

/// What the frontend knows about where to look, beyond the environment.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Folders that may hold the library, PyTorch or the `rocm-sdk` wheels, such as those on Python's path.
    pub directories: Vec<PathBuf>,
}

/// Which library to load.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    /// The one that `PJRT_ROCM_HIP_LIBRARY` names.
    Named(PathBuf),
    Simulator(PathBuf),
    /// The first of these that loads. A bare name is left to the system's loader.
    FirstOf(Vec<PathBuf>),
}

/// Everything outside that the search depends on.
struct Surroundings<'a> {
    variable: &'a dyn Fn(&str) -> Option<OsString>,
    own_directory: PathBuf,
    loaded: Option<PathBuf>,
    /// The root of the file system.
    root: &'a Path,
}

impl Surroundings<'_> {
    fn real() -> Self {
        Self { variable: &variable, own_directory: own_directory(), loaded: loaded_copy(), root: Path::new("/") }
    }

    fn path_in(&self, variable: &str) -> Option<PathBuf> {
        (self.variable)(variable).map(PathBuf::from)
    }

    /// ROCm's own installations, and then what the system's loader would find.
    fn system_copies(&self) -> Vec<PathBuf> {
        let opt = self.root.join("opt");
        let mut installations = vec![opt.join("rocm")];
        installations.extend(entries(&opt.join("rocm"), "core-"));
        installations.extend(entries(&opt, "rocm-"));
        let mut copies = Vec::from_iter(installations.iter().flat_map(|prefix| libraries_under(prefix)));

        if let Some(folders) = (self.variable)("LD_LIBRARY_PATH") {
            copies.extend(std::env::split_paths(&folders).filter_map(|folder| library_in(&folder)));
        }
        // The loader's cache holds each library's path as a C string.
        let cache = std::fs::read(self.root.join("etc/ld.so.cache")).unwrap_or_default();
        let cached = cache.split(|&byte| byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
        let cached = cached.filter(|path| path.is_absolute() && is_named(path, LIBRARY));
        copies.extend(cached.filter_map(|path| library_in(path.parent()?)));
        copies.extend(SYSTEM_FOLDERS.iter().filter_map(|folder| library_in(&self.root.join(folder))));
        copies
    }
}

pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Search {
    /// Every copy of HIP that can be found, in the order in which they are tried.
    pub fn copies(&self) -> Vec<PathBuf> {
        self.copies_in(&Surroundings::real())
    }

    pub(crate) fn plan(&self) -> Plan {
        self.plan_in(&Surroundings::real())
    }

    fn plan_in(&self, around: &Surroundings) -> Plan {
        if let Some(path) = around.path_in("PJRT_ROCM_HIP_LIBRARY") {
            return Plan::Named(path);
        }
        if around.path_in("PJRT_ROCM_SIMULATE").is_some() {
            return Plan::Simulator(around.own_directory.join(SIMULATOR));
        }
        let mut candidates = self.copies_in(around);
        candidates.extend(VERSIONS.rev().map(|version| PathBuf::from(format!("{LIBRARY}.{version}"))));
        Plan::FirstOf(candidates)
    }

    fn copies_in(&self, around: &Surroundings) -> Vec<PathBuf> {
        let mut copies = Vec::from_iter(around.loaded.clone());
        copies.extend(around.path_in("ROCM_PATH").iter().flat_map(|prefix| libraries_under(prefix)));
        copies.extend(self.environment_copies(around));
        copies.extend(around.system_copies());

        let mut seen = HashSet::new();
        copies.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        copies.into_iter().filter_map(|path| std::path::absolute(path).ok()).collect()
    }

    /// The copies that came with Python's packages. PyTorch's is first: it will load that one whatever we do, and then
    /// finds no GPU if another has started.
    fn environment_copies(&self, around: &Surroundings) -> Vec<PathBuf> {
        let active = ["CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().filter_map(|name| around.path_in(name));
        let mut prefixes = Vec::from_iter(active);
        let mut packages = self.directories.clone();
        packages.extend(around.own_directory.ancestors().take(3).map(Path::to_path_buf));
        for prefix in &prefixes {
            packages.extend(entries(&prefix.join("lib"), "python").iter().map(|python| python.join("site-packages")));
        }
        // A conda environment's Python also runs without the environment being active.
        let ancestors = self.directories.iter().filter_map(|folder| folder.ancestors().nth(3));
        prefixes.extend(ancestors.filter(|prefix| prefix.join("conda-meta").is_dir()).map(Path::to_path_buf));

        let mut copies = Vec::from_iter(packages.iter().filter_map(|folder| library_in(&folder.join("torch/lib"))));
        let wheels = packages.iter().flat_map(|folder| entries(folder, "_rocm_sdk_core"));
        copies.extend(wheels.chain(prefixes).flat_map(|prefix| libraries_under(&prefix)));
        copies.extend(self.directories.iter().filter_map(|folder| library_in(folder)));
        copies
    }
}

fn libraries_under(prefix: &Path) -> Vec<PathBuf> {
    ["lib", "lib64"].iter().filter_map(|folder| library_in(&prefix.join(folder))).collect()
}

fn library_in(folder: &Path) -> Option<PathBuf> {
    entries(folder, LIBRARY).into_iter().find(|path| path.is_file())
}

/// The entries of a folder whose names start with `prefix`, the highest version first.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let listing = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> = listing.map(|entry| entry.path()).filter(|path| is_named(path, prefix)).collect();
    found.sort_by_cached_key(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u64>().ok());
        std::cmp::Reverse((numbers.collect::<Vec<_>>(), path.clone()))
    });
    found
}

fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}

/// The copy that another library, such as PyTorch, has brought. Two copies in one process do not share the GPUs.
fn loaded_copy() -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let files = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let start = line.iter().position(|&byte| byte == b'/')?;
        Some(Path::new(OsStr::from_bytes(&line[start..])))
    });
    files.into_iter().find(|path| is_named(path, "libamdhip64")).map(Path::to_path_buf)
}

/// The folder of the shared library or program that holds this code.
fn own_directory() -> PathBuf {
    // SAFETY: all zeros is a valid `Dl_info`, and on success `dladdr` points its name at a C string that lives as long
    // as this code is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_directory as *const libc::c_void, &mut info) != 0 && !info.dli_fname.is_null();
        if found { CStr::from_ptr(info.dli_fname).to_bytes() } else { &[] }
    };
    let path = std::path::absolute(OsStr::from_bytes(name)).unwrap_or_default();
    path.parent().map(Path::to_path_buf).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The plan on a machine with these files and variables, in which `~` is its root.
    fn plan(files: &[&str], variables: &[(&str, &str)], loaded: Option<&str>) -> Vec<String> {
        let machine = tempfile::tempdir().unwrap();
        let root = machine.path().to_str().unwrap();
        let real = |path: &str| PathBuf::from(path.replace('~', root));
        for file in files.iter().map(|file| real(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        std::fs::create_dir(real("~/etc")).unwrap();
        std::fs::write(real("~/etc/ld.so.cache"), format!("cache\0{root}/cached/libamdhip64.so.6\0")).unwrap();
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| real(value).into());
        let own_directory = real("~/site-packages/pjrt_rocm");
        let loaded = loaded.map(real);
        let around = Surroundings { variable: &variable, own_directory, loaded, root: machine.path() };
        let directories = vec![real("~/extra"), real("~/inactive/lib/python3.12/site-packages")];
        let paths = match (Search { directories }).plan_in(&around) {
            Plan::Named(path) | Plan::Simulator(path) => vec![path],
            Plan::FirstOf(paths) => paths,
        };
        paths.iter().map(|path| path.to_str().unwrap().replace(root, "~")).collect()
    }

    #[test]
    fn a_loaded_copy_comes_first_then_rocm_path_the_environment_and_the_system() {
        let in_order = [
            "~/loaded/libamdhip64.so",
            "~/mine/lib64/libamdhip64.so.6",
            "~/site-packages/torch/lib/libamdhip64.so",
            "~/site-packages/_rocm_sdk_core/lib/libamdhip64.so.7",
            "~/venv/lib/python3.12/site-packages/_rocm_sdk_core_gfx1151/lib/libamdhip64.so.7",
            "~/conda/lib/libamdhip64.so.6",
            "~/inactive/lib/libamdhip64.so.6",
            "~/extra/libamdhip64.so.7",
            "~/opt/rocm/lib/libamdhip64.so.7",
            "~/opt/rocm/core-7.11/lib/libamdhip64.so.7",
            "~/opt/rocm-10.0.0/lib/libamdhip64.so.10",
            "~/opt/rocm-6.4.1/lib/libamdhip64.so",
            "~/path/libamdhip64.so.7",
            "~/cached/libamdhip64.so.6",
            "~/usr/lib64/libamdhip64.so.5",
        ];
        let variables = [
            ("ROCM_PATH", "~/mine"),
            ("CONDA_PREFIX", "~/conda"),
            ("VIRTUAL_ENV", "~/venv"),
            ("LD_LIBRARY_PATH", "~/opt/rocm/lib:~/path"),
        ];
        let files = [&in_order[..], &["~/inactive/conda-meta/history"]].concat();
        let found = plan(&files, &variables, Some(in_order[0]));

        let (copies, names) = found.split_at(in_order.len());
        assert_eq!(copies, in_order);
        assert!(names.ends_with(&["libamdhip64.so.7", "libamdhip64.so.6"].map(String::from)));
    }

    #[test]
    fn of_several_versions_in_a_folder_the_newest_is_taken() {
        let files = ["~/opt/rocm/lib/libamdhip64.so.7", "~/opt/rocm/lib/libamdhip64.so.10"];
        assert_eq!(plan(&files, &[], None)[0], files[1]);
    }

    #[test]
    fn the_simulator_is_used_only_when_asked_for() {
        let simulator = "~/site-packages/pjrt_rocm/libpjrt_rocm_simulator.so";
        assert!(!plan(&[simulator], &[], None).contains(&simulator.into()));
        assert_eq!(plan(&[], &[("PJRT_ROCM_SIMULATE", "gfx942")], Some("~/torch/libamdhip64.so")), [simulator]);
    }

    #[test]
    fn a_named_library_has_no_fallback() {
        let variables = [("PJRT_ROCM_HIP_LIBRARY", "~/missing.so"), ("PJRT_ROCM_SIMULATE", "gfx942")];
        assert_eq!(plan(&["~/opt/rocm/lib/libamdhip64.so.7"], &variables, None), ["~/missing.so"]);
    }
}
