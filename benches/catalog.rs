//! The time to open a catalog, beside that of only reading its files.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use jianmu::BoxError;
use jianmu::skill::Catalog;

const RUNS: usize = 9;

/// About 5 kB each. Some have requirements, some a bundled script, and a few invalid YAML.
fn generate(root: &Path, count: usize) -> Result<(), BoxError> {
    let body = "1. Read the report, check each figure against its source, and note any gap.\n";
    let about = "Checks a report against its sources and lists what differs. ".repeat(4);
    for n in 0..count {
        let folder = root.join(format!("skill-{n}"));
        fs::create_dir(&folder)?;
        let slip = if n % 100 == 0 { "Triggers: audit" } else { "" };
        let extra = match n % 5 {
            0 => {
                format!(r#"metadata: {{"vendor":{{"requires":{{"bins":["sh","b{}"]}}}}}}"#, n % 50)
            }
            1 => "allowed-tools: Read Bash(git:*)".into(),
            _ => "metadata:\n  author: someone\n  version: 1.0.0".into(),
        };
        let front = format!("name: skill-{n}\ndescription: {about}{slip}\nlicense: MIT\n{extra}");
        fs::write(folder.join("SKILL.md"), format!("---\n{front}\n---\n{}", body.repeat(60)))?;
        if n % 4 == 0 {
            fs::create_dir(folder.join("scripts"))?;
            fs::write(folder.join("scripts/check.sh"), "exit 0\n")?;
        }
    }
    Ok(())
}

fn read_files(root: &Path) -> Result<Vec<String>, BoxError> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        Ok(fs::read_to_string(entry?.path().join("SKILL.md"))?)
    };
    fs::read_dir(root)?.map(read).collect()
}

fn median<T>(work: impl Fn() -> Result<T, BoxError>) -> Result<Duration, BoxError> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        let result = black_box(work()?);
        times.push(start.elapsed());
        drop(result);
    }
    times.sort();
    Ok(times[RUNS / 2])
}

fn main() -> Result<(), BoxError> {
    println!("{:>8} {:>12} {:>12}", "skills", "open", "read only");
    let mut opens = Vec::new();
    for count in [1000, 10_000] {
        let root = tempfile::tempdir()?;
        generate(root.path(), count)?;
        let open = median(|| {
            let catalog = Catalog::builder().folder(&root).builtins(false).open()?;
            assert_eq!(catalog.skills().len(), count);
            Ok(catalog)
        })?;
        let read = median(|| read_files(root.path()))?;
        println!("{count:>8} {open:>12.1?} {read:>12.1?}");
        opens.push(open);
    }
    println!("ten times the skills take {:.1} times as long", opens[1].div_duration_f64(opens[0]));
    Ok(())
}
