//! Any bytes, as a file of each kind for each operator: benchdnn lists the cases or refuses them, and never panics.

#![no_main]

const OPERATORS: [&str; 13] = [
    "--op=matmul",
    "--op=matmul --ndims=3",
    "--op=matmul --m=16",
    "--op=grp_matmul",
    "--op=reorder",
    "--op=reorder --lowoha=false",
    "--op=embag",
    "--op=normalization",
    "--op=sdpa",
    "--op=softmax",
    "--op=eltwise",
    "--op=conv",
    "--op=pool",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, file @ ..] = bytes else { return };
    let path = std::env::temp_dir().join(format!("zendnnl-fuzz-{}", std::process::id()));
    std::fs::write(&path, file).unwrap();
    let kind = if *choice < 128 { "--input_file" } else { "--input_model_file" };
    let flags = OPERATORS[usize::from(choice % 128) % OPERATORS.len()].split(' ');
    benchdnn::main(
        ["benchdnn", "--list"].into_iter().chain(flags).chain([kind]).map(Into::into).chain([path.into()]),
    );
});
