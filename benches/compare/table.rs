//! Timing that holds up on a busy machine, and the rows that report it.

use std::time::Instant;

pub const HEAD: &str = "| Work | jianmu | Beside it | Goal | Met |\n|---|---|---|---|---|";

/// Does a job the given number of times.
pub type Job<'a> = Box<dyn FnMut(u32) + 'a>;

pub fn job<'a>(mut once: impl FnMut() + 'a) -> Job<'a> {
    Box::new(move |times| (0..times).for_each(|_| once()))
}

/// Each job's best time, in seconds. They take turns in short batches, so that all meet the same quiet moments.
pub fn best<const N: usize>(batches: u32, batch: u32, mut jobs: [Job<'_>; N]) -> [f64; N] {
    let mut best = [f64::MAX; N];
    for _ in 0..batches {
        for (job, best) in jobs.iter_mut().zip(&mut best) {
            let start = Instant::now();
            job(batch);
            *best = best.min(start.elapsed().as_secs_f64() / f64::from(batch));
        }
    }
    best
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1e-9, "ns"));
    let value = seconds / size;
    format!("{value:.*} {unit}", usize::from(value < 20.0))
}

/// Prints a row. Each of the `others` is followed by jianmu's figure as a multiple of it.
pub fn row(
    work: &str,
    show: fn(f64) -> String,
    ours: f64,
    others: &[(&str, f64)],
    goal: Option<(&str, bool)>,
) {
    let other = |(name, value): &(&str, f64)| {
        let ratio = ours / value;
        format!(
            "{name} {} ({ratio:.*}×)",
            show(*value),
            2 + [0.1, 0.001].iter().filter(|it| ratio < **it).count()
        )
    };
    let (goal, met) =
        goal.map_or(("", ""), |(goal, met)| (goal, if met { "yes" } else { "**no**" }));
    println!(
        "| {work} | {} | {} | {goal} | {met} |",
        show(ours),
        Vec::from_iter(others.iter().map(other)).join("; ")
    );
}
