//! `--scaling`: one case on more and more threads.

use anyhow::Result;

use crate::bench::Bench;
use crate::report::Row;
use crate::suite::Rows;

/// The case's rows for each power of two below `most` threads, and for that number. Each gets new threads and weights.
pub fn run(case: &impl Rows, bench: &mut Bench, most: usize) -> Result<Vec<Row>> {
    let (mut rows, mut on_one_thread) = (Vec::new(), None);
    for threads in (0..).map(|power| 1 << power).take_while(|&threads| threads < most).chain([most]) {
        bench.fix_threads(threads)?;
        let measured = case.run(bench)?;
        let first = on_one_thread.get_or_insert_with(|| measured.clone());
        for (mut row, first) in measured.into_iter().zip(first) {
            let gain = first.mean_ms.zip(row.mean_ms).map(|(one, many)| one / many);
            add_columns(&mut row, threads, gain);
            rows.push(row);
        }
    }
    Ok(rows)
}

pub fn add_columns(row: &mut Row, threads: usize, gain: Option<f64>) {
    row.both("Offered", threads).both("Speed-up", gain.map_or(String::new(), |gain| format!("{gain:.2}")));
}
