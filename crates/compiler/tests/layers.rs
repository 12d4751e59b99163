//! The compiler's modules depend on each other in one direction.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may use those before it, but for the ones that it must not know.
const LAYERS: [(&str, &[&str]); 13] = [
    ("context", &[]),
    ("error", &[]),
    ("signature", &[]),
    ("analysis", &["context"]),
    ("scalar", &["context"]),
    ("cost", &[]),
    ("rewrite", &["scalar"]),
    ("fuse", &["scalar"]),
    ("plan", &[]),
    ("command", &["cost", "plan"]),
    ("generate", &["cost", "fuse", "plan"]),
    ("emit", &["cost"]),
    ("schedule", &["scalar", "generate"]),
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

#[test]
fn each_module_uses_only_earlier_ones() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for file in files(&root).into_iter().filter(|file| *file != root.join("lib.rs")) {
        let relative = file.strip_prefix(&root).unwrap();
        let module = first_word(relative.to_str().unwrap());
        let place = LAYERS.iter().position(|layer| layer.0 == module).expect("every module has its place");
        let is_allowed =
            |used: &str| LAYERS[..=place].iter().any(|layer| layer.0 == used) && !LAYERS[place].1.contains(&used);
        // With this many `super`s a path would leave the module without naming the crate.
        let escape = "super::".repeat(relative.iter().count() - usize::from(file.ends_with("mod.rs")));
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
        for line in code.filter(|line| !line.trim_start().starts_with("//")) {
            if line.contains(&escape) || !line.split("crate::").skip(1).map(first_word).all(is_allowed) {
                faults.push(format!("{}: {}", relative.display(), line.trim()));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn compiling_needs_neither_the_runtime_nor_hip() {
    let lock = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.lock")).unwrap();
    let mut needed = vec!["pjrt-rocm-pipeline"];
    let mut searched = 0;
    while let Some(name) = needed.get(searched) {
        let package =
            lock.split("[[package]]\n").find(|entry| entry.starts_with(&format!("name = \"{name}\"\n"))).unwrap();
        for dependency in package.split('"').filter(|word| word.starts_with("pjrt-rocm-")) {
            if !needed.contains(&dependency) {
                needed.push(dependency);
            }
        }
        searched += 1;
    }
    assert!(needed.contains(&"pjrt-rocm-tile"));
    assert!(!needed.contains(&"pjrt-rocm-runtime") && !needed.contains(&"pjrt-rocm-hip"), "{needed:?}");
}
