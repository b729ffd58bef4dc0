//! Has the library's files use loom's types.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(loom)\ncargo::rustc-cfg=loom");
}
