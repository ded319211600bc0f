//! Builds the C++ peers that are installed.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(have_tbb)");
    println!("cargo::rerun-if-changed=native");
    #[cfg(feature = "peers")]
    if let Ok(tbb) = pkg_config::Config::new().cargo_metadata(false).probe("tbb") {
        cc::Build::new()
            .cpp(true)
            .std("c++17")
            .includes(&tbb.include_paths)
            .file("native/tbb.cpp")
            .compile("peers");
        // After the shim, so that the linker knows that it is needed.
        pkg_config::probe_library("tbb").expect("oneTBB was found a moment ago");
        println!("cargo::rustc-cfg=have_tbb");
    }
}
