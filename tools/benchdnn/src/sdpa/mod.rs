//! `--op=sdpa`.

mod cache;
mod flags;
mod run;

use std::fmt;

use anyhow::{Result, bail};
use zendnnl::{Causal, DataType};

pub use self::flags::Flags;
use self::flags::{LAYOUTS, Serving, mask_axes, type_or_none};
use crate::bench::{Bench, Outcome};
use crate::cli::{Cli, Iterations};
use crate::fields::{Fields, boolean, count, data_type, name_of, number, one_of, positive, text};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

const SIZES: [&str; 5] = ["batch", "num_heads", "seq_len", "kv_seq_len", "head_dim"];

pub struct Case {
    model: Option<String>,
    batch: usize,
    heads: usize,
    key_heads: usize,
    queries: usize,
    keys: usize,
    size: usize,
    data_type: DataType,
    output_type: Option<DataType>,
    causal: Option<Causal>,
    mask_axes: usize,
    mask_type: Option<DataType>,
    /// Zero means the default.
    scale: f32,
    is_token_major: bool,
    /// How the positions of the queries are counted.
    alignment: Causal,
    serving: Serving,
    runs: Runs,
}

impl Case {
    /// The flags give all but the sizes.
    fn new(cli: &Cli, [batch, heads, queries, keys, size]: [usize; 5], timed: usize) -> Self {
        let flags = &cli.sdpa;
        Self {
            model: None,
            batch,
            heads,
            key_heads: flags.num_kv_heads.unwrap_or(heads),
            queries,
            keys: if keys == 0 { queries } else { keys },
            size,
            data_type: cli.matmul.sdt,
            output_type: flags.out_dt,
            causal: flags.is_causal.then_some(flags.causal_alignment),
            mask_axes: flags.mask_ndims,
            mask_type: flags.mask_dt,
            scale: flags.scale,
            is_token_major: flags.qkv_layout,
            alignment: flags.causal_alignment,
            serving: flags.serving,
            runs: Runs { iterations: cli.iterations(timed, None), threads: 0 },
        }
    }

    /// Reads the fields of a complete line that follow the sizes.
    fn with_settings(self, cli: &Cli, fields: &mut Fields<'_>) -> Result<Self> {
        let data_type = fields.required("qkv_dt", data_type)?;
        let causal = fields.required("is_causal", boolean)?.then_some(cli.sdpa.causal_alignment);
        let (mask_axes, mask_type) =
            (fields.required("mask_ndims", mask_axes)?, fields.optional("mask_dt", type_or_none)?.flatten());
        let iterations =
            cli.iterations(fields.required("iters", positive)?, fields.optional("warmup", count)?);
        let scale = fields.optional("scale", number)?.unwrap_or(0.0);
        let runs = Runs { iterations, threads: fields.optional("threads", count)?.unwrap_or(0) };
        let output_type = fields.optional("out_dt", type_or_none)?.flatten();
        let is_token_major = fields.optional("qkv_layout", |text| one_of(text, &LAYOUTS))?.unwrap_or(false);
        Ok(Self { data_type, causal, mask_axes, mask_type, scale, runs, output_type, is_token_major, ..self })
    }
}

fn or_none(data_type: Option<DataType>) -> String {
    data_type.map_or("none".into(), |data_type| data_type.to_string())
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        MiniLM-L6,          8, 12,  128,    0,  32
        BERT-base,          1, 12,  512,    0,  64
        Llama-2-7B prompt,  1, 32, 1024,    0, 128
        Llama-2-7B 1 token, 1, 32,    1, 2048, 128";

    const HAS_MODEL_FILES: bool = true;

    fn heeds(flag: &str, format: Format) -> bool {
        let is_size = flag == "bs" || SIZES.contains(&flag);
        match format {
            Format::Full => ["num_kv_heads", "causal_alignment"].contains(&flag) || Serving::has(flag),
            Format::Flags if is_size => true,
            _ => !is_size && (flag == "sdt" || Flags::has(flag)),
        }
    }

    fn from_flags(cli: &Cli) -> Result<Option<Self>> {
        match (cli.sdpa.num_heads, cli.sdpa.seq_len, cli.sdpa.head_dim) {
            (None, None, None) => Ok(None),
            (Some(heads), Some(queries), Some(size)) => Ok(Some(Self::new(
                cli,
                [cli.matmul.bs.unwrap_or(1), heads, queries, cli.sdpa.kv_seq_len, size],
                100,
            ))),
            _ => bail!("a shape needs all of --num_heads, --seq_len and --head_dim"),
        }
    }

    fn columns(_: &Cli, format: Format, _: &[String]) -> Vec<&'static str> {
        (format != Format::Full).then_some("name").into_iter().chain(SIZES).collect()
    }

    fn parse(cli: &Cli, format: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let model = (format != Format::Full).then(|| fields.required("name", text)).transpose()?;
        let mut sizes = [0; 5];
        for (size, name) in sizes.iter_mut().zip(SIZES) {
            *size = fields.required(name, if name == "kv_seq_len" { count } else { positive })?;
        }
        let case = Self { model, ..Self::new(cli, sizes, if format == Format::BuiltIn { 10 } else { 100 }) };
        if format == Format::Full { case.with_settings(cli, fields) } else { Ok(case) }
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        run::measure(self, bench)
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let (timing, layout, mut row) =
            (&outcome.timing, name_of(self.is_token_major, &LAYOUTS), Row::default());
        if let Some(model) = &self.model {
            row.show("Model", model).save_text("Model_Name", model);
        }
        row.show("BS", self.batch)
            .show("Heads", self.heads)
            .show("Queries", self.queries)
            .show("Keys", self.keys);
        row.show("Size", self.size)
            .show("Type", self.data_type)
            .show("Layout", layout)
            .show("Causal", self.causal.is_some());
        row.show("Mask", if self.mask_axes > 0 { format!("{}d", self.mask_axes) } else { String::new() });
        let serving = self.serving.to_string();
        if !serving.is_empty() {
            row.show("Options", &serving);
        }
        row.show_time(timing).show_rate(timing, self.operations());

        row.save("Batch", self.batch).save("Num_Heads", self.heads).save("Seq_Len", self.queries);
        row.save("KV_Seq_Len", self.keys).save("Head_Dim", self.size).save("QKV_DT", self.data_type);
        row.save("QKV_Layout", layout).save("Is_Causal", u8::from(self.causal.is_some()));
        row.save("Mask_Ndims", self.mask_axes).save("Mask_DT", or_none(self.mask_type));
        row.save("Out_DT", or_none(self.output_type))
            .save("Scale", self.scale)
            .save("Num_Threads", self.runs.threads);
        row.save("Iters", self.runs.iterations.timed).save("Warmup_Iters", self.runs.iterations.warmup);
        row.save_ms("Total_time(ms)", timing.total_ms()).save_ms("Avg_time(ms)", timing.mean_ms());
        outcome.append_to(&mut row);
        if !serving.is_empty() {
            row.save("Options", &serving);
        }
        row
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, heads, queries, keys, size, data_type, mask_axes, scale, .. } = self;
        let Runs { iterations: Iterations { timed, warmup }, threads } = self.runs;
        let ([mask, output], layout) =
            ([self.mask_type, self.output_type].map(or_none), name_of(self.is_token_major, &LAYOUTS));
        write!(f, "{batch}, {heads}, {queries}, {keys}, {size}, {data_type}, {}, ", self.causal.is_some())?;
        write!(f, "{mask_axes}, {mask}, {timed}, {warmup}, {scale}, {threads}, {output}, {layout}")
    }
}
