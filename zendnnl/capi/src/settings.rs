//! ZenDNN's variables and JSON file, which are read once.

use std::ffi::OsString;
use std::io::Read;
use std::time::Instant;

use serde_json::Value;
use zendnnl::internal::MAX_THREADS;
use zendnnl::{Backend, Isa};
use zendnnl_backends::{Score, Tuning};
use zendnnl_runtime::Lazy;

use crate::log::{
    self, LEVELS, ZENDNNL_LOG_COMMON, ZENDNNL_LOG_PROFILE, ZENDNNL_LOG_VERBOSE, ZENDNNL_LOG_WARNING,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// By their ids.
const KERNELS: [&str; 12] = [
    "dynamic_dispatch",
    "aocl_dlp_blocked",
    "onednn_blocked",
    "libxsmm_blocked",
    "aocl_dlp",
    "onednn",
    "libxsmm",
    "batched_sgemm",
    "auto_tuner",
    "reference",
    "native_gemm",
    "native_brgemm",
];

pub(crate) static SETTINGS: Lazy<Settings> = Lazy::announced(
    || {
        let _: &Instant = &log::START;
        Settings::read(&|name| std::env::var_os(name))
    },
    |settings| {
        if settings.log_levels[ZENDNNL_LOG_COMMON as usize] >= ZENDNNL_LOG_WARNING {
            for line in &settings.warnings {
                log::write_always(ZENDNNL_LOG_COMMON, ZENDNNL_LOG_WARNING, line);
            }
        }
    },
);

/// Gives the value of a variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

#[doc(hidden)]
pub struct Settings {
    /// One for each value that was ignored.
    pub warnings: Vec<String>,
    /// For each module.
    pub log_levels: [i32; 5],
    pub threads: Option<usize>,
    /// What applies where a context has threads of its own, and nothing else gives their number.
    pub openmp_threads: Option<usize>,
    pub max_isa: Option<Isa>,
    /// For single products, and for batches.
    pub matmul_hints: [Option<Backend>; 2],
    pub embedding_hint: Option<Backend>,
    pub tuning: Tuning,
}

impl Settings {
    pub fn read(environment: Environment<'_>) -> Self {
        let mut reader = Reader { environment, file: None, warnings: Vec::new() };
        reader.open_file();
        reader.settings()
    }
}

/// What is expected of a value, and how it is read once it is trimmed and in lower case.
type Kind<T> = (&'static str, fn(&str) -> Option<T>);

const SWITCH: Kind<bool> = ("1, true, on, yes, 0, false, off or no", |text| {
    ["0", "1", "false", "true", "off", "on", "no", "yes"]
        .iter()
        .position(|&word| word == text)
        .map(|place| place % 2 == 1)
});
const COUNT: Kind<usize> = ("a whole number", |text| text.parse().ok());
const THREADS: Kind<usize> = ("a whole number from 1 to 4096", |text| {
    text.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads))
});
const LEVEL: Kind<usize> = ("0 to 4, disabled, error, warning, info or verbose", |text| id_of(text, &LEVELS));
const POSITIVE: Kind<usize> =
    ("a whole number above zero", |text| text.parse().ok().filter(|&count| count > 0));
const KERNEL: Kind<Backend> = ("0 to 11, auto, or a kernel's name", |text| match text {
    "auto" => Some(Backend::Auto),
    "none" | "-1" => Some(Backend::Native),
    _ => id_of(text, &KERNELS).map(|id| match id {
        2 | 5 => Backend::OneDnn,
        3 | 6 => Backend::Libxsmm,
        7 => Backend::AmdBlis,
        8 => Backend::Auto,
        _ => Backend::Native,
    }),
});
const EMBEDDING_KERNEL: Kind<Backend> = ("0 to 4, or auto", |text| match text {
    "2" => Some(Backend::Fbgemm),
    "4" | "auto" => Some(Backend::Auto),
    _ => ["0", "1", "3"].contains(&text).then_some(Backend::Native),
});

fn id_of(text: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|&name| name == text).or(text.parse().ok().filter(|&id| id < names.len()))
}

struct Reader<'a> {
    environment: Environment<'a>,
    file: Option<Value>,
    warnings: Vec<String>,
}

impl Reader<'_> {
    fn open_file(&mut self) {
        let Some(path) = (self.environment)("ZENDNNL_CONFIG_FILE").filter(|path| !path.is_empty()) else {
            return;
        };
        let parse = || -> Result<Value, Box<dyn std::error::Error>> {
            let mut text = String::new();
            if std::fs::File::open(&path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)? as u64
                > MAX_FILE_BYTES
            {
                return Err("it is larger than the limit of 1 MiB".into());
            }
            let object: serde_json::Map<_, _> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            Ok(object.into())
        };
        match parse() {
            Ok(file) => self.file = Some(file),
            Err(error) => self.warnings.push(format!("ignoring ZENDNNL_CONFIG_FILE {path:?}: {error}")),
        }
    }

    /// A setting that only the environment has.
    fn variable<T>(&mut self, name: &str, kind: Kind<T>) -> Option<T> {
        self.parse(name, &(self.environment)(name)?.to_string_lossy(), kind)
    }

    /// One for which the file, if there is one, takes the environment's place.
    fn either<T>(&mut self, name: &str, key: &str, kind: Kind<T>) -> Option<T> {
        let Some(mut value) = self.file.as_ref() else { return self.variable(name, kind) };
        for part in key.split('.') {
            let Value::Object(object) = value else {
                self.warnings
                    .push(format!("ignoring {key}: expected an object around {part}, found {value}"));
                return None;
            };
            value = object.iter().find(|(name, _)| name.eq_ignore_ascii_case(part))?.1;
        }
        self.parse(key, &value.as_str().map_or_else(|| value.to_string(), String::from), kind)
    }

    fn parse<T>(&mut self, name: &str, text: &str, (expected, parse): Kind<T>) -> Option<T> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        let value = parse(&text.to_lowercase());
        if value.is_none() {
            self.warnings.push(format!("ignoring {name}: expected {expected}, found {text:?}"));
        }
        value
    }

    fn settings(mut self) -> Settings {
        let mut log_levels = [
            ("ZENDNNL_COMMON_LOG_LEVEL", "log_levels.common", ZENDNNL_LOG_WARNING),
            ("ZENDNNL_API_LOG_LEVEL", "log_levels.api", ZENDNNL_LOG_WARNING),
            ("ZENDNNL_TEST_LOG_LEVEL", "log_levels.test", ZENDNNL_LOG_WARNING),
            ("ZENDNNL_PROFILE_LOG_LEVEL", "log_levels.profile", ZENDNNL_LOG_VERBOSE),
            ("ZENDNNL_DEBUG_LOG_LEVEL", "log_levels.debug", ZENDNNL_LOG_WARNING),
        ]
        .map(|(name, key, default)| self.either(name, key, LEVEL).map_or(default, |level| level as i32));
        if self.either("ZENDNNL_ENABLE_PROFILER", "profiler.enable_profiler", SWITCH) != Some(true) {
            log_levels[ZENDNNL_LOG_PROFILE as usize] = 0;
        }
        self.check_idle_settings();

        let isa: Kind<Isa> =
            ("portable, neon, neon_dotprod, avx2, avx_vnni, avx512, avx512_vnni or avx512_bf16", |text| {
                text.parse().ok()
            });
        // OpenMP takes a count for each level of nesting.
        let outermost: Kind<usize> = (THREADS.0, |text| THREADS.1(text.split(',').next()?.trim()));
        Settings {
            log_levels,
            threads: self.variable("ZENDNNL_NUM_THREADS", THREADS),
            openmp_threads: self.variable("OMP_NUM_THREADS", outermost),
            max_isa: self.variable("ZENDNNL_MAX_ISA", isa),
            matmul_hints: [
                self.either("ZENDNNL_MATMUL_ALGO", "runtime_variables.matmul.mm_kernel", KERNEL),
                self.either("ZENDNNL_BMM_ALGO", "runtime_variables.matmul.bmm_kernel", KERNEL),
            ],
            embedding_hint: self.variable("ZENDNNL_EMBAG_ALGO", EMBEDDING_KERNEL),
            tuning: self.tuning(),
            warnings: self.warnings,
        }
    }

    fn tuning(&mut self) -> Tuning {
        let score: Kind<Score> = ("1 or 2", |text| {
            [Score::Best, Score::Total].get(text.parse::<usize>().ok()?.checked_sub(1)?).copied()
        });
        // They are ids of products' kernels, so they do not bar FBGEMM.
        let ids: Kind<Vec<Backend>> = ("ids with commas between them", |text| {
            text.split(',').map(|id| KERNEL.1(id.trim())).chain([Some(Backend::Fbgemm)]).collect()
        });
        let default = Tuning::default();
        Tuning {
            warm_ups: self.variable("ZENDNNL_MATMUL_SKIP_ITER", COUNT).unwrap_or(default.warm_ups),
            trials: self.variable("ZENDNNL_MATMUL_EVAL_ITER", POSITIVE).unwrap_or(default.trials),
            score: self.variable("ZENDNNL_AUTO_TUNER_TYPE", score).unwrap_or(default.score),
            row_bin: self.variable("ZENDNNL_AUTO_BIN_SIZE", POSITIVE).unwrap_or(default.row_bin),
            candidates: self
                .variable("ZENDNNL_MATMUL_AUTO_ALGO_CANDIDATES", ids)
                .unwrap_or(default.candidates),
        }
    }

    /// These have no effect, but a mistake in one is still worth knowing of.
    fn check_idle_settings(&mut self) {
        self.either("ZENDNNL_ZP_COMP_CACHE", "runtime_variables.matmul.zp_comp_cache", COUNT);
        self.either("ZENDNNL_ENABLE_POSTOP_CACHE", "postop_cache.enable", SWITCH);
        let strategy: Kind<()> =
            ("0 to 5, or auto", |text| ["0", "1", "2", "3", "4", "5", "auto"].contains(&text).then_some(()));
        for name in ["ZENDNNL_GRP_MATMUL_ALGO", "ZENDNNL_EMBAG_THREAD_ALGO"] {
            self.variable(name, strategy);
        }
        for name in ["ZENDNNL_DIAGNOSTICS_ENABLE", "ZENDNNL_GRP_MATMUL_PREPACK"] {
            self.variable(name, SWITCH);
        }
    }
}
