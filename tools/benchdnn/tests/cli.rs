//! benchdnn as a user runs it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

const MODELS: &str = "Tiny,5,17\nWide,3,33,70\nFused,8,9,relu:binary_add,true\n";
const FULL_LINE: &str = "3, 20, 17, 4, f32:f32:f32, true, f32, gelu_erf:binary_mul, f32, aocl_dlp, false, true, true, 2.0, 0.5, none, 0, f32";

fn program() -> PathBuf {
    std::path::absolute(env!("CARGO_BIN_EXE_benchdnn")).unwrap()
}

/// An empty folder to run in.
struct Folder(PathBuf);

struct Run {
    succeeded: bool,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let path = std::env::temp_dir().join(format!("benchdnn-{}-{test}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn with_file(self, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.join("in.txt"), contents).unwrap();
        self
    }

    /// Runs as under `bazel run`: somewhere else, and told where the user stands.
    fn run(&self, arguments: &str) -> Run {
        self.run_with(&[], arguments)
    }

    fn run_with(&self, variables: &[(&str, &str)], arguments: &str) -> Run {
        self.run_command(Command::new(program()).envs(variables.iter().copied()), arguments)
    }

    fn run_command(&self, command: &mut Command, arguments: &str) -> Run {
        let output = command
            .args(arguments.split_whitespace())
            .env("BUILD_WORKING_DIRECTORY", &self.0)
            .output()
            .unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { succeeded: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The cells of one column of the only CSV file.
    fn column(&self, name: &str) -> Vec<String> {
        let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(self.csv_file()).unwrap();
        let index = reader.headers().unwrap().iter().position(|header| header == name).unwrap();
        reader.records().map(|record| record.unwrap()[index].to_owned()).collect()
    }

    fn csv_file(&self) -> PathBuf {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        let [path] = &paths.filter(|path| path.extension().unwrap() == "csv").collect::<Vec<_>>()[..] else {
            panic!("there is not exactly one CSV file")
        };
        path.clone()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

#[test]
fn scaling_runs_a_case_on_more_and_more_threads() {
    let folder = Folder::new();
    let run = folder.run("--scaling --num_threads=5 --m=64 --k=256 --n=256 --iters=2");
    assert!(run.succeeded && run.out.contains("Speed-up"), "{}{}", run.out, run.err);
    assert_eq!([folder.column("Offered"), folder.column("Threads")], [["1", "2", "4", "5"]; 2]);
    assert_eq!(folder.column("Speed-up")[0], "1.00");
}

#[test]
fn a_group_size_need_not_divide_k() {
    for k in [576, 960, 2880] {
        for source in ["--sdt=f32", "--sdt=s8 --src_scale_granularity=group"] {
            let folder = Folder::new();
            let run = folder.run(&format!(
                "--m=2 --k={k} --n=20 --iters=1 {source} --wdt=s4 --scale_granularity=group --group_size=128"
            ));
            assert!(run.succeeded, "{}", run.err);
            assert_eq!(folder.column("Weight Group Size"), ["128"]);
        }
        let folder = Folder::new().with_file(format!(
            "1,3,{k},1,f32,u4,DT,per_group_col,128,true\n1,{k},3,1,s8,f32,DT,per_group_row,128,false"
        ));
        let run = folder.run("--input_file=in.txt --op=reorder");
        assert!(run.succeeded, "{}", run.err);
        assert_eq!(folder.column("Group_size"), ["128", "128"]);
    }
}

#[test]
fn a_model_file_gives_a_checked_row_for_each_line() {
    let folder = Folder::new().with_file(MODELS);
    let run = folder.run("--op=matmul --input_model_file=in.txt --m=16 --iters=5");
    assert!(run.succeeded, "{}", run.err);
    assert_eq!(run.out.lines().filter(|line| line.ends_with(" ok")).count(), 3);
    assert_eq!(folder.column("Model_Name"), ["Tiny", "Wide", "Fused"]);
    assert_eq!(
        [folder.column("M"), folder.column("K"), folder.column("N")],
        [["16", "3", "16"], ["5", "33", "8"], ["17", "70", "9"]]
    );
    assert_eq!(folder.column("Post Operation"), ["", "", "relu:binary_add"]);
    assert_eq!(folder.column("Bias Enabled"), ["0", "0", "1"]);
    assert_eq!(folder.column("Warmup iterations"), ["1"; 3]);
}

#[test]
fn the_csv_file_starts_with_zendnns_columns() {
    let folder = Folder::new().with_file(FULL_LINE);
    assert!(folder.run("--input_file=in.txt").succeeded);
    let csv = fs::read_to_string(folder.csv_file()).unwrap();
    assert!(csv.starts_with(
        "M, K, N, Iterations, Data type, Bias Enabled, Bias Data type, Post Operation, PostOp Data type, Kernel name, \
         isWeightsConst, isTransA, isTransB, Alpha, Beta, Weight Scale Granularity, Weight Group Size, \
         Weight Scale Data type, Warmup iterations, Src Dynamic Quant, Src Scale Granularity, Src Group Size, \
         Src Scale Data type, Total time (ms) (all iters), Avg time (ms), GFLOPS, "
    ));
    assert!(csv.contains("\n3, 20, 17, 4, f32:f32:f32, 1, f32, gelu_erf:binary_mul, f32, "), "{csv}");
    assert!(csv.contains(", 0, 1, 1, 2, 0.5, none, 0, f32, 0, "), "{csv}");
}

#[test]
fn a_listed_case_is_the_flags_that_run_it() {
    let folder = Folder::new().with_file(FULL_LINE);
    let listed = folder.run("--input_file=in.txt --list").out;
    assert!(listed.starts_with("--m=3 --k=20 --n=17 --iters=4 "));
    assert_eq!(folder.run(&format!("{listed} --list")).out, listed);
}

#[test]
fn a_chain_has_a_row_for_each_layer_and_a_summary() {
    let folder = Folder::new();
    assert!(folder.run("--m=4 --k=9 --n=20:30:7 --iters=2 --post_ops=tanh --isTransA=true").succeeded);
    assert_eq!(folder.column("Layer Number"), ["Layer_0", "Layer_1", "Layer_2", "Summary"]);
    assert_eq!(folder.column("K"), ["9", "20", "30", "9"]);
    assert_eq!(folder.column("% of Total")[3], "100.0");
}

#[test]
fn every_kind_of_type_runs_and_is_listed_as_its_flags() {
    for (flags, kernel) in [
        (
            "--sdt=bf16 --wdt=bf16 --ddt=bf16 --bias=true --bias_dt=bf16 --post_ops=binary_add --post_op_dt=f16",
            "bf16:",
        ),
        ("--sdt=f16 --wdt=f16 --ddt=f16 --beta=1 --isTransB=true --is_weights_const=false", ":f32_f16:"),
        ("--sdt=u8 --wdt=s8 --ddt=u8 --bias=true --bias_dt=s32 --n=20:9", ":int8:"),
        ("--sdt=s8 --wdt=s8 --ddt=s32 --scale_granularity=none --src_scale_granularity=none", ":int8:"),
        ("--sdt=bf16 --wdt=s8 --src_scale_granularity=token", ":int8:"),
        ("--wdt=s8 --src_scale_granularity=none", ":f32_int8:"),
        ("--wdt=u4 --scale_granularity=group --group_size=16 --scale_dt=bf16", ":f32_int4:"),
        (
            "--wdt=s4 --scale_granularity=group --group_size=32 --dynamic_quant=1 --src_scale_granularity=group",
            ":int8_int4_groups:",
        ),
        ("--wdt=q8_0 --dynamic_quant=1 --src_scale_granularity=group --src_group_size=32", ":int8_groups:"),
        ("--wdt=f8_e4m3 --scale_granularity=group --group_size=32", ":f32_fp8:"),
        ("--wdt=q4_0 --bs=3", ":unpacking"),
    ] {
        let (folder, flags) = (Folder::new(), format!("--m=5 --k=64 --n=33 --iters=2 {flags}"));
        let run = folder.run(&flags);
        assert!(run.succeeded && run.out.contains(kernel), "{flags}: {}{}", run.out, run.err);
        let listed = folder.run(&format!("{flags} --list")).out;
        assert_eq!(folder.run(&format!("{listed} --list")).out, listed);
    }
}

#[test]
fn a_batch_comes_from_either_kind_of_file() {
    for (contents, flag) in [
        ("6,5,4,3,2,bf16:bf16:bf16,0, , , ,aocl_dlp,,false,false,,,,,,1", "input_file"),
        ("A, 6, 5, 4, 3", "input_model_file"),
    ] {
        let folder = Folder::new().with_file(contents);
        assert!(folder.run(&format!("--ndims=3 --{flag}=in.txt")).succeeded);
        let cells = ["BS", "M", "K", "N", "isWeightsConst", "Check"].map(|name| folder.column(name).concat());
        assert_eq!(cells, ["6", "5", "4", "3", "0", "ok"]);
    }
}

#[test]
fn the_other_operators_check_each_line_and_list_it_as_a_line() {
    let operators = [
        (
            "--op=grp_matmul",
            "num_ops, M, K, N, iters, warmup, dtypes, is_weights_const, moe_topk, gated_act, N_down, ",
            "3, 4, 20, 18, 2, f32:f32:f32, false
             4, 5:0:2, 20, 18, 2, bf16:bf16:bf16, true, 1, 3, 1, 7
             4, 5:1, 20, 18, 2, f16:f16:f16, true, 1, 3, 3
             2, 3, 20, 18, 2, bf16:s8:bf16, true, 1, 0, 2, 12, true, 8, true, u8
             2, 3, 20, 18, 2, bf16:bf16:f32, true, 1, 0, 0, 12",
        ),
        (
            "--op=reorder",
            "Batch_size, Rows, Cols, Iterations, Src_dtype, Dst_dtype, Algo, Scale_granularity, ",
            "0, 6, 40, 2, f32, bf16, DT, per_tensor, 0, false
             2, 6, 40, 2, bf16, u8, native, per_channel_col, 0, false, 1, 1
             1, 6, 40, 2, s4, f16, reference, per_group_row, 3, false
             1, 6, 40, 2, f16, s8, DT, per_channel_row, 0, true
             1, 6, 40, 2, f32, u4, DT, per_group_col, 8, true, 2",
        ),
        (
            "--op=reorder --lowoha=false",
            "Rows, Cols, Iterations, ",
            "9, 40, 2, bf16, aocl, true\n32, 7, 2, q4_0, aocl, 0, 1",
        ),
    ];
    for (op, header, lines) in operators {
        let folder = Folder::new().with_file(lines);
        let run = folder.run(&format!("{op} --input_file=in.txt"));
        assert!(run.succeeded, "{}", run.err);
        assert_eq!(folder.column("Check"), vec!["ok"; lines.lines().count()]);
        assert!(fs::read_to_string(folder.csv_file()).unwrap().starts_with(header));

        assert!(folder.run(&format!("{op} --list")).succeeded);
        let listed = folder.run(&format!("{op} --input_file=in.txt --list")).out;
        assert_eq!(folder.with_file(&listed).run(&format!("{op} --input_file=in.txt --list")).out, listed);
    }
}

#[test]
fn a_flag_with_no_effect_gets_a_warning() {
    let folder = Folder::new().with_file(FULL_LINE);
    assert!(folder.run("--input_file=in.txt --sdt=bf16 --list").err.contains("--sdt has no effect"));
    assert!(folder.run("--op=reorder --m=4 --list").err.contains("--m has no effect"));
    assert_eq!(folder.run("--input_file=in.txt --ndims=2 --iters=1 --list").err, "");

    let shape = "--m=2 --k=64 --n=3 --list";
    for (idle, others, remedy) in [
        ("--bias_dt=bf16", "", "--bias=true"),
        ("--post_op_dt=bf16", "--post_ops=relu", "--post_ops=binary_add"),
        ("--dynamic_quant=true", "", "--wdt=s8"),
        ("--weight_scale_dt=bf16", "", "--wdt=s8"),
        ("--weight_group_size=32", "--wdt=s4", "--weight_scale_granularity=per-group"),
    ] {
        let warning = format!("{} has no effect", idle.split('=').next().unwrap());
        assert!(folder.run(&format!("{shape} {idle} {others}")).err.contains(&warning), "{idle}");
        assert_eq!(folder.run(&format!("{shape} {idle} {others} {remedy}")).err, "");
    }
    assert!(folder.run(&format!("{shape} --lines=1")).err.contains("--lines has no effect"));
    assert!(folder.run_with(&[("ZENDNNL_MATMUL_ALGO", "2")], shape).err.contains("ALGO has no effect"));
    let warm = folder.run("--op=softmax --cache_mode=warm");
    assert!(!warm.succeeded && warm.err.contains("takes hot or cold"));
}

#[test]
fn the_kernel_that_a_case_names_runs_or_a_warning_says_why_not() {
    let [libxsmm, reference] =
        ["libxsmm_blocked", "reference"].map(|name| FULL_LINE.replace("aocl_dlp", name));
    let folder = Folder::new().with_file(
        [&libxsmm, FULL_LINE, &libxsmm, &reference, &reference]
            .join("\n")
            .replace("true, true, 2.0", "false, false, 2.0"),
    );
    let (run, is_built) = (folder.run("--input_file=in.txt"), cfg!(feature = "libxsmm"));
    assert!(run.succeeded, "{}", run.err);
    let on_libxsmm = folder.column("Kernel name").into_iter().map(|kernel| kernel.starts_with("libxsmm:"));
    assert!(on_libxsmm.eq([is_built, false, is_built, false, false]));
    assert_eq!(run.err.matches("lacks libxsmm").count(), usize::from(!is_built));
    assert_eq!(run.err.matches("no kernel \"reference\"").count(), 1);

    let overridden = folder.run("--input_file=in.txt --lines=1 --backend=native");
    assert!(overridden.succeeded && overridden.err.is_empty() && !overridden.out.contains("libxsmm"));
    assert!(folder.run("--input_file=in.txt --lines=1 --list").out.contains(" --kernel_name=libxsmm "));
}

#[test]
fn aocl_dlp_in_a_case_is_a_silent_hint() {
    let folder = Folder::new();
    for (flags, is_taken) in [("", cfg!(feature = "aocldlp")), ("--sdt=u8 --wdt=s8", false)] {
        let run =
            folder.run(&format!("--m=9 --k=20 --n=70 --iters=2 --kernel_name=aocl_dlp_blocked {flags}"));
        assert!(run.succeeded && run.err.is_empty(), "{}", run.err);
        assert_eq!(run.out.contains("aocldlp:matmul"), is_taken);
    }
}

#[test]
fn omp_num_threads_counts_unless_something_of_ours_does() {
    let folder = Folder::new();
    for (ours, flag, threads) in [("", "", "5"), ("3", "", "3"), ("3", "--num_threads=4", "4")] {
        let run = folder.run_with(
            &[("OMP_NUM_THREADS", "5,2"), ("ZENDNNL_NUM_THREADS", ours)],
            &format!("--m=2 --k=2 --n=2 --iters=1 {flag}"),
        );
        assert!(run.out.contains(&format!("threads: {threads},")), "{}{}", run.out, run.err);
    }
}

#[test]
fn performance_counters_become_columns_or_the_run_is_refused() {
    for (set, columns) in [
        ("=software", &["CPU ns"][..]),
        ("", &["L1 loads", "Cache references"]),
        ("=tlb", &["TLB loads", "Instructions"]),
        ("=stalls", &["Cycles", "Instructions"]),
    ] {
        let folder = Folder::new();
        let run = folder.run(&format!("--m=64 --k=256 --n=256:64 --iters=3 --perf-counters{set}"));
        if run.succeeded {
            let column = columns.iter().find(|&column| run.out.contains(column)).unwrap();
            let counts: Vec<u64> = folder.column(column).iter().map(|cell| cell.parse().unwrap()).collect();
            let [first, second, whole] = counts[..] else { panic!("{counts:?}") };
            assert!(first > 0 && (first + second).abs_diff(whole) <= 1, "{counts:?}");
        } else {
            assert!(run.out.is_empty() && run.err.contains("gives none of these counters"), "{}", run.err);
            eprintln!("skipped: this system lacks the counters of --perf-counters{set}");
        }
    }
}

#[test]
fn every_cache_mode_runs() {
    for mode in
        ["hot", "cold", "warm --num_weight_buffers=3", "warm --num_weight_buffers=2 --is_weights_const=false"]
    {
        let folder = Folder::new();
        assert!(folder.run(&format!("--m=2 --k=30 --n=40 --iters=4 --cache_mode={mode}")).succeeded);
        assert_eq!(folder.column("Check"), ["ok"]);
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_cases() {
    let list =
        |contents: &[u8]| Folder::new().with_file(contents).run("--input_model_file=in.txt --m=2 --list");
    let utf16: Vec<u8> = format!("\u{feff}{MODELS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", MODELS.replace(',', ", ").replace('\n', "\r\n")),
        MODELS.replace('\n', "\r"),
        MODELS.replace(',', ";"),
        MODELS.replace(',', "\t"),
        MODELS.replace('\n', ",,\n,,,\n\n"),
        MODELS.replace("Tiny,5", "\"Tiny\", \"5.0\"").replace("relu", "ReLU").replace("true", "TRUE"),
        format!("Layers of 2026\n\n# a comment\nModel,Sizes\n{}", MODELS.trim_end()),
    ];
    let clean = list(MODELS.as_bytes()).out;
    assert_eq!(clean.lines().count(), 3);
    for contents in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let run = list(&contents);
        assert!(run.succeeded && run.out == clean, "{contents:?}: {}{}", run.out, run.err);
    }
}

#[test]
fn a_bad_line_is_named_and_the_rest_still_run() {
    let folder = Folder::new()
        .with_file("First,4,4\nBad,4,x\nWorse,4,4,elu2\n\nShort,4\nHuge,2000000000,2000000000\nLast,5,5\n");
    let run = folder.run("--input_model_file=in.txt --m=2 --iters=1");
    assert!(!run.succeeded);
    for message in [
        "in.txt:2: field 3 (n): expected a whole number from 1 to 2147483647, found \"x\"",
        "in.txt:3: field 4 (post_ops): expected one of relu, ",
        "in.txt:5: field 3 (n): the line ends before it",
        "in.txt:6: the case needs ",
        "4 of 6 cases failed",
    ] {
        assert!(run.err.contains(message), "{message} is not in {}", run.err);
    }
    assert_eq!(folder.column("Model_Name"), ["First", "Last"]);
}

#[test]
fn what_cannot_run_at_all_names_its_cause() {
    let cases: [(&[u8], &str, &str); 21] = [
        (b"", "--input_file=absent.txt", "cannot read absent.txt"),
        (b"\n", "--input_file=in.txt", "in.txt has no cases"),
        (b"Caf\xe9,4,4", "--input_model_file=in.txt --m=1", "in.txt is not UTF-8"),
        (
            b"name,n,k\nA,4,8",
            "--input_model_file=in.txt --m=1",
            "in.txt:1: field 2: the header has \"n\" here",
        ),
        (b"A,4,8", "--input_model_file=in.txt", "--m is needed"),
        (b"A,4,8", "--input_model_file=in.txt --m=1 --lines=2-5", "--lines selects no case"),
        (b"1,2,3,4,,0,,,,,,0,0", "--input_file=in.txt", "field 14: the line ends before it"),
        (b"#REF!,2,3,4", "--input_file=in.txt", "in.txt:1: field 1 (m): expected a whole number"),
        (b"\"two\nlines\",4,8", "--input_model_file=in.txt --m=1", "in.txt:1: a quote is not closed"),
        (b"bert,-768,-3072\nA,4,8", "--input_model_file=in.txt --m=1", "in.txt:1: field 2 (k): expected"),
        (b"bert 768 3072\nA,4,8", "--input_model_file=in.txt --m=1", "in.txt:1: field 2 (k): the line ends"),
        (b"gpt,768x3072\nA,4,8", "--input_model_file=in.txt --m=1", "in.txt:1: field 2 (k): expected"),
        (
            b"name,m,k,n\nA,2,4,8\nB,4,8,",
            "--input_model_file=in.txt --m=1",
            "in.txt:3: the line does not fit the header",
        ),
        (b"A,2,3,4,8", "--input_model_file=in.txt", "add --ndims=3"),
        (b"A,4,8", "--input_model_file=in.txt --op=reorder", "has no model files"),
        (
            b"2,3,4,5,1,f32:f32:f32,1,0,2,1",
            "--input_file=in.txt --op=grp_matmul",
            "field 4 (n): expected an even size",
        ),
        (
            b"1,4,6,1,f32,s8,DT,per_group_col,0,0",
            "--input_file=in.txt --op=reorder",
            "field 9 (group size): expected 1 or more",
        ),
        (b"", "--m=1 --k=6 --n=2 --wdt=s4 --scale_granularity=group", "need a group size"),
        (b"", "--m=1 --k=6 --n=2 --sdt=u8", "unsupported type of b under u8 activations"),
        (b"", "--m=1 --k=2", "all of --m, --k and --n"),
        (b"", "--colour=red", "unexpected argument '--colour'"),
    ];
    for (contents, arguments, message) in cases {
        let run = Folder::new().with_file(contents).run(arguments);
        assert!(!run.succeeded && run.err.contains(message), "{arguments}: {}", run.err);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn input_past_a_limit_is_refused_in_little_memory() {
    // AddressSanitizer itself reserves terabytes.
    let limit = if std::env::var_os("ASAN_OPTIONS").is_some() { ":" } else { "ulimit -v 262144" };
    for (contents, arguments, message) in [
        (String::new(), "--input_file=/dev/zero", "larger than the limit of 16 MiB"),
        ("1,".repeat(8193), "--input_file=in.txt", "longer than the limit of 16 KiB"),
        ("65537,1,1,1,1,f32:f32:f32,1".into(), "--input_file=in.txt --op=grp_matmul", "at most 65536"),
        ("A,4,2147483648".into(), "--input_model_file=in.txt --m=1", "from 1 to 2147483647"),
    ] {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{limit}; exec \"$@\""), "sh"]).arg(program());
        let run = Folder::new().with_file(contents).run_command(&mut shell, arguments);
        assert!(!run.succeeded && run.err.contains(message), "{arguments}: {}", run.err);
    }
}

#[test]
fn a_models_name_stays_text() {
    let folder = Folder::new().with_file("=1+1,2,2\n\"a, \"\"b\"\" c\",2,2\nbell\x07,2,2");
    let run = folder.run("--input_model_file=in.txt --m=1 --iters=1");
    assert!(run.succeeded && !run.out.contains('\x07'));
    assert_eq!(folder.column("Model_Name"), ["'=1+1", "a, \"b\" c", "bell\\u{7}"]);
}

#[test]
fn help_and_the_built_in_list_need_no_arguments() {
    let folder = Folder::new();
    assert!(folder.run("--help").out.contains("--input_model_file"));
    assert!(folder.run("--list").out.lines().count() >= 8);
    assert!(folder.run("--lines=1 --iters=1").succeeded);
    assert_eq!(folder.column("Model_Name"), ["MiniLM-L6 up"]);
}

#[test]
fn a_precision_sets_the_types_and_the_quantisation_of_a_model_line() {
    let lines = ["bf16", "INT8", "Q4_K", "s4"].map(|precision| format!("a, 3, 512, 20, , , {precision}\n"));
    let folder = Folder::new().with_file(lines.concat());
    let run = folder.run("--input_model_file=in.txt --iters=1");
    assert!(run.err.contains("field 7 (precision): expected f32, bf16, f16, int8 or a GGML format"));
    assert_eq!(folder.column("Data type"), ["bf16:bf16:bf16", "f32:s8:f32", "f32:q4_k:f32"]);
    assert_eq!(folder.column("Src Scale Granularity")[1..], ["per-token", "per-group"]);
    assert_eq!(folder.column("Src Group Size")[2], "256");
}

#[test]
fn attention_takes_what_a_server_needs() {
    let shape = "--op=sdpa --bs=3 --num_heads=4 --num_kv_heads=2 --seq_len=20 --kv_seq_len=70 --head_dim=32 --iters=2";
    for (flags, options) in [
        (
            "--kv_dt=q4_0 --page_size=16 --ragged=true --is_causal=true --causal_alignment=bottom_right",
            "kv_dt=q4_0:page_size=16:ragged",
        ),
        (
            "--kv_dt=s8 --qkv_layout=bshd --value_dim=24 --window=9 --mask_ndims=4",
            "kv_dt=s8:value_dim=24:window=9",
        ),
        (
            "--kv_dt=f8_e4m3 --soft_cap=2 --sinks=1 --alibi=1 --log_sum_exp=1",
            "kv_dt=f8_e4m3:soft_cap=2:sinks:alibi:log_sum_exp",
        ),
    ] {
        let folder = Folder::new();
        let run = folder.run(&format!("{shape} {flags}"));
        assert!(run.succeeded && run.err.is_empty(), "{flags}: {}", run.err);
        assert_eq!(folder.column("Options"), [options]);
    }
    assert!(
        Folder::new().run(&format!("{shape} --kv_dt=q8_0 --value_dim=40")).err.contains("a multiple of 32")
    );
}

/// For each operator that is one call: lines that run, and then a bad one with its message.
const SINGLE_CALLS: [(&str, &str, &str, &str); 7] = [
    (
        "sdpa",
        "2, 3, 20, 0, 16, f32, true, 0, none, 2\n1, 2, 1, 700, 24, bf16, false, 4, f32, 2, 1, 0.5, 1, f32, bshd",
        "2, 3, 20, 0, 16, f32, true, 3, none, 2",
        "field 8 (mask_ndims): expected 0, 2 or 4",
    ),
    (
        "embag",
        "50, 17, 6, 40, mean, 2, f32:bf16, , 3, true, false, -1\n50, 33, 6, 4, sum, 2, s4:f32, true, -1, 0, 1, 40, 1",
        "50, 17, 6, 40, sum, 2, f32:f32, , 50, true, false, -1",
        "invalid padding index: expected one of the table's 50 rows",
    ),
    (
        "normalization",
        "batch_norm, 2x3x4x5, 0, f32:f16, 1e-5, true, true, 2\nfused_add_rms_norm, 3x2x9, 2, bf16:bf16, 1e-6, 1, 1, 2",
        "layer_norm, 4x8, 3, f32:f32, 1e-5, true, true, 2",
        "field 3 (norm_ndims): expected 1 to 2, found 3",
    ),
    (
        "softmax",
        "5x33, -1, f32:f32, false, false, precise, 2\n3X4X5, 1, f16:f32, true, true, native, 2, 1, 1",
        "5x33, 2, f32:f32, , , , 2",
        "invalid axis: expected one of the 2 axes",
    ),
    (
        "eltwise",
        "soft_relu, -2, , 5x33, bf16:f32, native, 2\nbinary_select, , , 70, f32:s8, , 2",
        "softplus, , , 70, f32:f32, , 2",
        "field 1 (function): expected one of relu, tanh, elu",
    ),
    (
        "conv",
        "2, 9x7, 4, 6, 3, 2, 1, 1, 2, f32:bf16:f32, true, binary_add:relu, 2\n1, 8, 5, 5, 3x1, , , 2, 5, f32:f32:f32, , , 2",
        "1, 8, 4, 6, 3, 1, 1, 1, 4, f32:f32:f32, true, none, 2",
        "field 9 (groups): expected a divisor of 4 and 6",
    ),
    (
        "pool",
        "max, 2, 9x7, 5, 3, 2, 1, f32:f32, 2\naverage, 1, 7, 40, 7, , , bf16:f32, 2",
        "max, 1, 2, 5, 3, 1, 0, f32:f32, 2",
        "invalid window: expected at most the padded image's height of 2",
    ),
];

#[test]
fn each_single_call_operator_runs_its_lines_and_lists_them_back() {
    for (op, good, bad, message) in SINGLE_CALLS {
        let folder = Folder::new().with_file(format!("{good}\n{bad}\n"));
        let run = folder.run(&format!("--op={op} --input_file=in.txt"));
        assert!(!run.succeeded && run.err.contains(&format!("in.txt:3: {message}")), "{op}: {}", run.err);
        assert_eq!(folder.column("Check"), ["ok"; 2], "{op}: {}", run.err);

        let listed = folder.run(&format!("--op={op} --input_file=in.txt --lines=1-2 --list")).out;
        let folder = folder.with_file(&listed);
        assert_eq!(folder.run(&format!("--op={op} --input_file=in.txt --list")).out, listed);
        assert!(folder.run(&format!("--op={op} --list")).succeeded);
    }
}

#[test]
fn attention_takes_flags_and_model_files() {
    let folder =
        Folder::new().with_file("name,batch,num_heads,seq_len,kv_seq_len,head_dim\nTiny,1,4,2,9,8\n");
    let run = folder.run(
        "--op=sdpa --input_model_file=in.txt --sdt=f16 --is_causal=true --num_kv_heads=2 --iters=2 --m=3",
    );
    assert!(
        run.succeeded && run.err.contains("only 2 of 9 keys") && run.err.contains("--m has no effect"),
        "{}",
        run.err
    );
    assert_eq!(
        ["Model_Name", "QKV_DT", "KV_Seq_Len", "Is_Causal"].map(|name| folder.column(name).concat()),
        ["Tiny", "f16", "9", "1"]
    );

    let run = folder.run(
        "--op=sdpa --bs=2 --num_heads=3 --seq_len=5 --head_dim=7 --mask_ndims=2 --qkv_layout=bshd --list",
    );
    assert_eq!(
        (&*run.out, &*run.err),
        ("2, 3, 5, 5, 7, f32, false, 2, none, 100, 20, 0, 0, none, bshd\n", "")
    );
    assert!(folder.run("--op=sdpa --seq_len=5").err.contains("needs all of --num_heads"));
}

#[test]
fn a_named_back_end_runs_or_the_run_fails() {
    let folder = Folder::new();
    let run = |flags: &str| folder.run(&format!("--m=9 --k=20 --n=70 --iters=2 --bias=true {flags}"));
    for (name, is_built) in [
        ("onednn", cfg!(feature = "onednn")),
        ("amdblis", cfg!(feature = "amdblis")),
        ("libxsmm", cfg!(feature = "libxsmm")),
        ("aocldlp", cfg!(feature = "aocldlp")),
    ] {
        let plain = run(&format!("--backend={name}"));
        assert_eq!((plain.succeeded, plain.out.contains(&format!("{name}:matmul"))), (is_built, is_built));
        assert_eq!(plain.err.contains("one that this build has"), !is_built);
        assert!(!run(&format!("--backend={name} --sdt=u8 --wdt=s8")).succeeded);
    }
    assert!(run("--backend=AUTO").succeeded);
    assert!(run("--backend=mkl").err.contains("native, auto, onednn"));
}

#[test]
fn info_describes_the_machine_and_the_build() {
    let info = Folder::new().run("--info --num_threads=3").out;
    let fact = |name| info.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim();
    assert_eq!(fact("Threads:"), "3");
    assert!(fact("Usable ISAs:").starts_with("portable") && fact("Usable ISAs:").ends_with(fact("ISA:")));
    assert!(
        fact("Back ends:").contains("native") && fact("Caches:").contains("KiB") && !fact("CPU:").is_empty()
    );
}
