//! An executable on disk: an offload bundle, a manifest and a trailer, as `docs/executable-format.md` lays out.
//!
//! The manifest names its fields. One that is added needs `#[serde(default)]`, and a new [`FORMAT_VERSION`] only if
//! an older reader would go wrong by ignoring it. Renaming a field or an enum variant breaks stored files.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::{Error, Executable, MAX_NESTING, Schedule, Signature, Source, Variant, bundle};

/// The version that this release writes. It reads every version up to this one.
pub const FORMAT_VERSION: u32 = 3;

const TRAILER_MAGIC: &[u8] = b"PJRTROCM";

#[derive(Serialize, Deserialize)]
struct Manifest<'a> {
    signature: Cow<'a, Signature>,
    variants: Vec<StoredVariant<'a>>,
    source: Cow<'a, Option<Source>>,
    #[serde(borrow, with = "serde_bytes")]
    options: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct StoredVariant<'a> {
    target: Cow<'a, str>,
    schedule: Cow<'a, Schedule>,
}

/// Whether these bytes start as an executable does.
pub fn is_executable(bytes: &[u8]) -> bool {
    bytes.starts_with(bundle::MAGIC)
}

impl Executable {
    pub fn to_bytes(&self) -> Vec<u8> {
        let with_code = self.variants.iter().filter(|variant| !variant.code_object.is_empty());
        let objects: Vec<_> = with_code.map(|variant| (&*variant.target, &*variant.code_object)).collect();
        let variants = self.variants.iter().map(|variant| StoredVariant {
            target: Cow::Borrowed(&variant.target),
            schedule: Cow::Borrowed(&variant.schedule),
        });
        let manifest = Manifest {
            signature: Cow::Borrowed(&self.signature),
            variants: variants.collect(),
            source: Cow::Borrowed(&self.source),
            options: &self.options,
        };

        let mut bytes = bundle::write(&objects);
        let manifest_offset = bytes.len() as u64;
        rmp_serde::encode::write_named(&mut bytes, &manifest).expect("plain data can be written to memory");
        bytes.extend(manifest_offset.to_le_bytes());
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes.extend(FORMAT_VERSION.to_le_bytes());
        bytes.extend(TRAILER_MAGIC);
        bytes
    }

    /// A hash of what it computes. The source and the options are left out, since they differ between the processes that
    /// compile one program: the first holds the paths and lines of its callers, and the second has maps in no fixed order.
    /// So are the list of the largest arrays, which has such lines too, and the attributes of custom calls, which may hold
    /// addresses.
    pub fn fingerprint(&self) -> u128 {
        let variants = self.variants.iter().map(|Variant { target, code_object, schedule }| {
            let Schedule { kernels, constants, temporary_bytes, host_bytes, spill_bytes, steps, .. } = schedule;
            let hashes = [code_object, constants].map(|bytes| xxh3_128(bytes).to_le_bytes());
            let callees = Vec::from_iter(schedule.calls.iter().map(|call| &call.callee.target));
            (target, hashes, kernels, callees, [temporary_bytes, host_bytes, spill_bytes], steps)
        });
        let parts = (&self.signature, Vec::from_iter(variants));
        xxh3_128(&rmp_serde::to_vec(&parts).expect("plain data can be written to memory"))
    }

    /// Reads and validates an executable.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let corrupt = |why: &str| Error::Corrupt(why.into());
        let (bundle, manifest) = open(bytes)?;
        let objects = bundle::read(bundle).ok_or_else(|| corrupt("its offload bundle is malformed"))?;
        let mut objects: HashMap<_, _> = objects.into_iter().collect();

        let mut reader = rmp_serde::Deserializer::from_read_ref(manifest);
        // A nested step costs at most a map, a map of fields, a list of branches and a list of steps.
        reader.set_max_depth(4 * (MAX_NESTING + 4));
        let manifest = Manifest::deserialize(&mut reader).map_err(|why| corrupt(&format!("in its manifest, {why}")))?;
        let variants = manifest.variants.into_iter().map(|stored| Variant {
            code_object: objects.remove(&*stored.target).unwrap_or_default().to_vec(),
            target: stored.target.into_owned(),
            schedule: stored.schedule.into_owned(),
        });
        let executable = Executable {
            signature: manifest.signature.into_owned(),
            variants: variants.collect(),
            source: manifest.source.into_owned(),
            options: manifest.options.to_vec(),
        };
        executable.validate()?;
        Ok(executable)
    }
}

/// Checks the trailer, and returns the bundle and the manifest.
fn open(bytes: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    if !is_executable(bytes) {
        return Err(if bundle::MAGIC.starts_with(bytes) { Error::Truncated } else { Error::NotAnExecutable });
    }
    let rest = bytes.strip_suffix(TRAILER_MAGIC).ok_or(Error::Truncated)?;
    let (rest, version) = rest.split_last_chunk().ok_or(Error::Truncated)?;
    match u32::from_le_bytes(*version) {
        0 => return Err(Error::Corrupt("its format version is 0".into())),
        1..=FORMAT_VERSION => {}
        newer => return Err(Error::Newer(newer)),
    }
    let (summed, checksum) = rest.split_last_chunk().ok_or(Error::Truncated)?;
    if xxh3_64(summed) != u64::from_le_bytes(*checksum) {
        return Err(Error::Corrupt("its checksum does not match".into()));
    }
    let (body, offset) = summed.split_last_chunk().ok_or(Error::Truncated)?;
    let parts = usize::try_from(u64::from_le_bytes(*offset)).ok().and_then(|offset| body.split_at_checked(offset));
    parts.ok_or_else(|| Error::Corrupt("its manifest lies outside it".into()))
}
