//! Builds the C and C++ peers that are installed.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(have_tbb, have_urcu)");
    println!("cargo::rerun-if-changed=native");
    #[cfg(feature = "peers")]
    {
        if shim(
            "tbb",
            cc::Build::new()
                .cpp(true)
                .std("c++23")
                .file("native/tbb.cpp"),
        ) {
            println!("cargo::rustc-cfg=have_tbb");
        }
        if shim(
            "liburcu-memb",
            cc::Build::new().std("gnu23").file("native/urcu.c"),
        ) && shim(
            "liburcu-qsbr",
            cc::Build::new()
                .std("gnu23")
                .file("native/urcu.c")
                .define("QSBR", None),
        ) {
            println!("cargo::rustc-cfg=have_urcu");
        }
    }
}

/// Returns false if the library is not installed.
#[cfg(feature = "peers")]
fn shim(library: &str, build: &mut cc::Build) -> bool {
    let Ok(found) = pkg_config::Config::new()
        .cargo_metadata(false)
        .probe(library)
    else {
        return false;
    };
    build
        .includes(&found.include_paths)
        .compile(&format!("shim-{library}"));
    // After the shim, so that the linker knows that it is needed.
    pkg_config::probe_library(library).is_ok()
}
