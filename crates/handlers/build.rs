use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let mut guard = cc::Build::new();
    guard.cpp(true).cpp_link_stdlib(None).flag("-fvisibility=hidden").file("src/guard.cpp").try_compile("guard")?;
    // As for LLVM, the C++ library is linked in, so the plugin needs none of the system's.
    let archive = guard.get_compiler().to_command().arg("-print-file-name=libstdc++.a").output()?.stdout;
    let archive = String::from_utf8(archive)?;
    let folder = Path::new(archive.trim()).parent().ok_or("libstdc++.a was not found")?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static:-bundle=stdc++");
    println!("cargo::rerun-if-changed=src/guard.cpp");
    Ok(())
}
