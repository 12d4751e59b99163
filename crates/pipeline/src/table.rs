//! The tuning table: a JSON file of measured choices, which several processes may share.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use compiler::Tuning;
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::request::autotunes_by_environment;
use crate::{Error, Result};

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;

/// The table as this process first read it, with what it has measured since.
static CURRENT: Mutex<Option<Arc<Tuning>>> = Mutex::new(None);

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Deserialize, Serialize)]
struct Table {
    format: u32,
    choices: Tuning,
}

/// Nothing, unless the environment asks for a table.
fn path() -> Result<Option<PathBuf>> {
    match std::env::var_os("PJRT_ROCM_TUNING").filter(|name| !name.is_empty()) {
        Some(name) => Ok(Some(name.into())),
        None if autotunes_by_environment() => {
            let why = "there is no cache folder for the tuning table; set PJRT_ROCM_TUNING to a file";
            let folders = etcetera::choose_base_strategy().map_err(|_| Error::Unavailable(why.into()))?;
            Ok(Some(folders.cache_dir().join("pjrt-rocm").join("tuning.json")))
        }
        None => Ok(None),
    }
}

pub fn current() -> Result<Arc<Tuning>> {
    let mut current = CURRENT.lock();
    if let (None, Some(path)) = (&*current, path()?) {
        *current = Some(read(&path).map_err(|source| Error::Table { path, source })?.into());
    }
    Ok(current.clone().unwrap_or_default())
}

/// What a key for compiled programs has to say of the table. One that cannot be read fails every compile.
pub fn fingerprint() -> Option<u64> {
    let choices = current().ok().filter(|choices| !choices.is_empty())?;
    Some(xxhash_rust::xxh3::xxh3_64(format!("{choices:?}").as_bytes()))
}

/// Says once that a table was measured on other GPUs only.
pub fn warn_if_foreign(choices: &Tuning, gpu: &str) {
    static WARNED: Once = Once::new();
    if !choices.is_empty() && !choices.contains_key(gpu) && !autotunes_by_environment() {
        WARNED.call_once(|| tracing::warn!("the tuning table has nothing for {gpu}, only for {:?}", choices.keys()));
    }
}

/// Adds one choice, and keeps those that other processes have added to the file.
pub fn record(gpu: &str, problem: &str, config: &str) -> Result<()> {
    let add = |choices: &mut Tuning| choices.entry(gpu.into()).or_default().insert(problem.into(), config.into());
    add(Arc::make_mut(CURRENT.lock().get_or_insert_default()));
    let Some(path) = path()? else { return Ok(()) };
    update(&path, |choices| drop(add(choices))).map_err(|source| Error::Table { path, source })
}

fn read(path: &Path) -> io::Result<Tuning> {
    let mut text = String::new();
    match File::open(path) {
        Err(why) if why.kind() == io::ErrorKind::NotFound && autotunes_by_environment() => return Ok(Tuning::new()),
        file => file?.take(MAX_BYTES + 1).read_to_string(&mut text)?,
    };
    if text.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let text = text.trim_start_matches('\u{feff}');
    let Header { format } = serde_json::from_str(text)?;
    if format != FORMAT {
        return Err(io::Error::other(format!("it has format {format}, and this release reads format {FORMAT}")));
    }
    Ok(serde_json::from_str::<Table>(text)?.choices)
}

/// Writers take turns, and a reader sees either the old file or the new one.
fn update(path: &Path, change: impl FnOnce(&mut Tuning)) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    let beside = |suffix: &str| {
        let mut name = path.clone().into_os_string();
        name.push(suffix);
        PathBuf::from(name)
    };
    let turn = File::create(beside(".lock"))?;
    turn.lock()?;
    let mut choices = read(&path)?;
    change(&mut choices);
    fs::write(beside(".new"), serde_json::to_string_pretty(&Table { format: FORMAT, choices })? + "\n")?;
    fs::rename(beside(".new"), &path)
}
