//! Timing that holds up on a busy machine.

use std::time::Instant;

/// One of the things that are compared. `work` does the job the given number of times.
pub struct Contender<'a> {
    name: &'static str,
    work: Box<dyn FnMut(u32) + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: &'static str, mut once: impl FnMut() + 'a) -> Self {
        Self { name, work: Box::new(move |times| (0..times).for_each(|_| once())) }
    }
}

/// Prints each contender's best time, and its ratio to the first's.
///
/// They take turns in short batches, so that all meet the same quiet moments.
pub fn compare(title: &str, batches: u32, batch: u32, mut contenders: Vec<Contender<'_>>) {
    let mut best = vec![f64::MAX; contenders.len()];
    for _ in 0..batches {
        for (contender, best) in contenders.iter_mut().zip(&mut best) {
            let start = Instant::now();
            (contender.work)(batch);
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / f64::from(batch));
        }
    }
    println!("{title}");
    for (contender, time) in contenders.iter().zip(&best) {
        println!("  {:<24}{time:>10.1} ns {:>8.2}x", contender.name, time / best[0]);
    }
}
