//! ZenDNN's settings, which are read once: from its JSON file, and then from the environment.

use std::ffi::OsString;
use std::time::Instant;

use zendnnl::internal::{MAX_THREADS, parse_microarch};
use zendnnl::{Backend, Isa};
use zendnnl_backends::{Score, Tuning, is_built};
use zendnnl_runtime::Lazy;

use crate::config_file::{ConfigFile, Stray};
use crate::log::{self, Level, Module};

/// The keys of ZenDNN's caches and internal tuning, which have nothing to act on here.
const IDLE_KEYS: [&str; 9] = [
    "global_cache_off",
    "lru_cache.capacity",
    "postop_cache.enable",
    "runtime_variables.matmul.mm_partitioner_enabled",
    "runtime_variables.matmul.otf_bpack",
    "runtime_variables.matmul.tile_m",
    "runtime_variables.matmul.tile_n",
    "runtime_variables.matmul.weight_cache",
    "runtime_variables.matmul.zp_comp_cache",
];

/// A name that differs from a known one by up to this many edits is taken for a misspelling of it.
const MAX_TYPOS: usize = 2;

/// ZenDNN's names for its matmul kernels, indexed by id.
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
const EMBEDDING_KERNELS: [&str; 5] = ["dynamic_dispatch", "native", "fbgemm", "reference", "auto_tuner"];

/// The settings of this process. Any warnings are logged when they are first read.
pub static SETTINGS: Lazy<Settings> = Lazy::announced(
    || {
        let _: &Instant = &log::START;
        let mut reader = Reader::new(&|name| std::env::var_os(name));
        let mut settings = reader.settings();
        settings
            .warnings
            .extend(std::env::vars_os().filter_map(|(name, _)| reader.misspelling(name.to_str()?)));
        settings
    },
    |settings| {
        if settings.log_levels[Module::Common as usize] >= Level::Warning {
            for line in &settings.warnings {
                log::write_always(Module::Common, Level::Warning, line);
            }
        }
    },
);

/// Gives the value of a variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// What the file and the variables say. What they leave out is `None`, or has its default.
pub struct Settings {
    /// One for each value that was ignored.
    pub warnings: Vec<String>,
    /// For each module.
    pub log_levels: [Level; 5],
    /// The most threads for a call.
    pub threads: Option<usize>,
    /// `OMP_NUM_THREADS`: the default number of threads for a context that does not run on OpenMP.
    pub openmp_threads: Option<usize>,
    /// The highest instruction set.
    pub max_isa: Option<Isa>,
    /// The row of tuning data to use instead of the CPU's own.
    pub microarch: Option<&'static str>,
    /// The back ends to try for single GEMMs, and for batches.
    pub matmul_hints: [Option<Backend>; 2],
    /// The back end to try for embeddings.
    pub embedding_hint: Option<Backend>,
    /// How the auto-tuner chooses among back ends.
    pub tuning: Tuning,
    /// Whether the plug-in for llama.cpp may pack the weights of a mapped file.
    pub ggml_packs: bool,
}

impl Settings {
    /// Reads them from an environment, and from the file that it names.
    pub fn read(environment: Environment<'_>) -> Self {
        Reader::new(environment).settings()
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
const LEVEL: Kind<Level> = ("0 to 4, disabled, error, warning, info or verbose", |text| {
    id_of(text, &Level::NAMES).map(|id| Level::ALL[id])
});
const POSITIVE: Kind<usize> =
    ("a whole number above zero", |text| text.parse().ok().filter(|&count| count > 0));
const MICROARCH: Kind<&str> =
    ("the name of a microarchitecture, such as zen4 or generic", |text| parse_microarch(text).ok());
const KERNEL: Kind<Backend> =
    ("auto, or the id or name of a kernel other than the reference", |text| match text {
        "auto" => Some(Backend::Auto),
        "none" | "-1" => Some(Backend::Native),
        _ => id_of(text, &KERNELS).filter(|&id| KERNELS[id] != "reference").map(|id| match id {
            // 1 and 4 are ZenDNN's defaults, so a build without AOCL-DLP runs our kernels without a warning.
            1 | 4 if is_built(Backend::AoclDlp) => Backend::AoclDlp,
            2 | 5 => Backend::OneDnn,
            3 | 6 => Backend::Libxsmm,
            7 => Backend::AmdBlis,
            8 => Backend::Auto,
            _ => Backend::Native,
        }),
    });
const EMBEDDING_KERNEL: Kind<Backend> = (KERNEL.0, |text| match text {
    "auto" => Some(Backend::Auto),
    "none" | "-1" => Some(Backend::Native),
    _ => match EMBEDDING_KERNELS[id_of(text, &EMBEDDING_KERNELS)?] {
        "reference" => None,
        "fbgemm" => Some(Backend::Fbgemm),
        "auto_tuner" => Some(Backend::Auto),
        _ => Some(Backend::Native),
    },
});

fn id_of(text: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|&name| name == text).or(text.parse().ok().filter(|&id| id < names.len()))
}

/// The known name that `name` is a misspelling of.
fn nearest(name: &str, known: &[&'static str]) -> Option<&'static str> {
    let similar = known.iter().filter(|known| known.len().abs_diff(name.len()) <= MAX_TYPOS);
    let distances =
        similar.map(|&known| (strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase()), known));
    distances.min().filter(|&(typos, _)| typos <= MAX_TYPOS).map(|(_, known)| known)
}

struct Reader<'a> {
    environment: Environment<'a>,
    file: ConfigFile,
    /// The names that have been looked for.
    variables: Vec<&'static str>,
    keys: Vec<&'static str>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(environment: Environment<'a>) -> Self {
        const NAME: &str = "ZENDNNL_CONFIG_FILE";
        let mut warnings = Vec::new();
        let file = environment(NAME).filter(|path| !path.is_empty()).and_then(|path| {
            ConfigFile::read(&path)
                .map_err(|error| warnings.push(format!("ignoring {NAME} {path:?}: {error}")))
                .ok()
        });
        Self {
            environment,
            file: file.unwrap_or_default(),
            variables: vec![NAME],
            keys: IDLE_KEYS.into(),
            warnings,
        }
    }

    /// A setting that only the environment has.
    fn variable<T>(&mut self, name: &'static str, kind: Kind<T>) -> Option<T> {
        self.variables.push(name);
        self.parse(name, &(self.environment)(name)?.to_string_lossy(), kind)
    }

    /// One for which a valid value in the file wins over the environment's.
    fn either<T>(&mut self, name: &'static str, key: &'static str, kind: Kind<T>) -> Option<T> {
        self.sourced(name, key, kind).map(|(value, _)| value)
    }

    /// Likewise, with the name under which it was found.
    fn sourced<T>(
        &mut self,
        name: &'static str,
        key: &'static str,
        kind: Kind<T>,
    ) -> Option<(T, &'static str)> {
        self.keys.push(key);
        let in_file = self.file.get(key).and_then(|text| self.parse(key, &text, kind));
        let in_environment = self.variable(name, kind);
        in_file.map(|value| (value, key)).or(in_environment.map(|value| (value, name)))
    }

    fn hint(&mut self, name: &'static str, key: &'static str, kind: Kind<Backend>) -> Option<Backend> {
        let (backend, source) = self.sourced(name, key, kind)?;
        self.check_built(source, backend).then_some(backend)
    }

    fn check_built(&mut self, source: &str, backend: Backend) -> bool {
        let is_built = is_built(backend);
        if !is_built {
            self.warnings.push(format!("ignoring {backend} in {source}: this build lacks that back end"));
        }
        is_built
    }

    /// Other programs have variables that start with `ZENDNNL_`, so only one that is nearly ours gets a warning.
    fn misspelling(&self, name: &str) -> Option<String> {
        let is_unknown = name.to_ascii_uppercase().starts_with("ZENDN") && !self.variables.contains(&name);
        let meant = nearest(Some(name).filter(|_| is_unknown)?, &self.variables)?;
        (self.environment)(meant).is_none().then(|| format!("ignoring {name}: did you mean {meant}?"))
    }

    /// Call this last, once every key has been looked for.
    fn take_warnings(&mut self) -> Vec<String> {
        let strays = self.file.strays(&self.keys).into_iter().map(|stray| match stray {
            Stray::Value { key, found } => format!("ignoring {key}: expected an object, found {found}"),
            Stray::Key(key) => match nearest(&key, &self.keys) {
                Some(meant) if meant.eq_ignore_ascii_case(&key) => {
                    format!("ignoring the unknown key {key:?}: write an object inside another for each dot")
                }
                Some(meant) => format!("ignoring the unknown key {key:?}: did you mean {meant}?"),
                None => format!("ignoring the unknown key {key:?}"),
            },
        });
        self.warnings.drain(..).chain(strays).collect()
    }

    fn parse<T>(&mut self, name: &str, text: &str, (expected, parse): Kind<T>) -> Option<T> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        let value = parse(&text.to_lowercase());
        if value.is_none() {
            self.warnings.push(format!("ignoring {name}: expected {expected}, found {text:?}"));
        }
        value
    }

    fn settings(&mut self) -> Settings {
        let mut log_levels = [
            ("ZENDNNL_COMMON_LOG_LEVEL", "log_levels.common", Level::Warning),
            ("ZENDNNL_API_LOG_LEVEL", "log_levels.api", Level::Warning),
            ("ZENDNNL_TEST_LOG_LEVEL", "log_levels.test", Level::Warning),
            ("ZENDNNL_PROFILE_LOG_LEVEL", "log_levels.profile", Level::Verbose),
            ("ZENDNNL_DEBUG_LOG_LEVEL", "log_levels.debug", Level::Warning),
        ]
        .map(|(name, key, default)| self.either(name, key, LEVEL).unwrap_or(default));
        if self.either("ZENDNNL_ENABLE_PROFILER", "profiler.enable_profiler", SWITCH) != Some(true) {
            log_levels[Module::Profile as usize] = Level::Disabled;
        }

        let isa: Kind<Isa> = (
            "portable, neon, neon_dotprod, neon_i8mm, neon_bf16, avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16 or amx",
            |text| text.parse().ok(),
        );
        // OpenMP takes a count for each level of nesting.
        let outermost: Kind<usize> = (THREADS.0, |text| THREADS.1(text.split(',').next()?.trim()));
        let embag = self.hint("ZENDNNL_EMBAG_ALGO", "runtime_variables.embag.kernel", EMBEDDING_KERNEL);
        Settings {
            log_levels,
            threads: self.variable("ZENDNNL_NUM_THREADS", THREADS),
            openmp_threads: self.variable("OMP_NUM_THREADS", outermost),
            max_isa: self.variable("ZENDNNL_MAX_ISA", isa),
            microarch: self.variable("ZENDNNL_MICROARCH", MICROARCH),
            matmul_hints: [
                self.hint("ZENDNNL_MATMUL_ALGO", "runtime_variables.matmul.mm_kernel", KERNEL),
                self.hint("ZENDNNL_BMM_ALGO", "runtime_variables.matmul.bmm_kernel", KERNEL),
            ],
            embedding_hint: embag,
            tuning: self.tuning(),
            ggml_packs: self.variable("ZENDNNL_GGML_PACK", SWITCH).unwrap_or(true),
            warnings: self.take_warnings(),
        }
    }

    fn tuning(&mut self) -> Tuning {
        let score: Kind<Score> = ("1 or 2", |text| {
            [Score::Best, Score::Total].get(text.parse::<usize>().ok()?.checked_sub(1)?).copied()
        });
        const CANDIDATES: &str = "ZENDNNL_MATMUL_AUTO_ALGO_CANDIDATES";
        let ids: Kind<Vec<Backend>> =
            ("ids with commas between them", |text| text.split(',').map(|id| KERNEL.1(id.trim())).collect());
        let candidates = self.variable(CANDIDATES, ids).map(|mut named| {
            named.retain(|&backend| self.check_built(CANDIDATES, backend));
            // They are ids of matmul kernels, so they do not bar FBGEMM.
            named.push(Backend::Fbgemm);
            named
        });
        let default = Tuning::default();
        Tuning {
            warm_ups: self.variable("ZENDNNL_MATMUL_SKIP_ITER", COUNT).unwrap_or(default.warm_ups),
            trials: self.variable("ZENDNNL_MATMUL_EVAL_ITER", POSITIVE).unwrap_or(default.trials),
            score: self.variable("ZENDNNL_AUTO_TUNER_TYPE", score).unwrap_or(default.score),
            row_bin: self.variable("ZENDNNL_AUTO_BIN_SIZE", POSITIVE).unwrap_or(default.row_bin),
            candidates: candidates.unwrap_or(default.candidates),
        }
    }
}
