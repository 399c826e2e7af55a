//! The local model: how often the quickstart is right, and its speed beside Ollama's.
//!
//! `questions` runs the quickstart, which must have been built, with whatever `JIANMU_MODEL` names.
//! `speed MODEL NAME` needs Ollama at `OPENAI_BASE_URL`, serving the same model under that name.
#![allow(missing_docs)]

use std::process::Command;
use std::time::Instant;

use jianmu::BoxError;
use jianmu::model::{Local, Message, Model, ModelError, ModelRequest, OpenAi, Reply, Settings};

const FILES: [(&str, &str); 6] = [
    (
        "trip.txt",
        "We fly to Tromsø on 14 March. The hotel is called Nordlys, and the booking code is QX481.\n",
    ),
    (
        "soup.md",
        "# Lentil soup\n\n- 250 g red lentils\n- 2 onions\n- 1 lemon\n\nSimmer for 25 minutes. Serves four.\n",
    ),
    ("server.toml", "host = \"db.internal\"\nport = 6432\nmax_connections = 80\n"),
    ("stock.csv", "item,count,shelf\nbolts,120,A1\nhinges,37,B4\nwashers,900,C2\n"),
    (
        "minutes.md",
        "# Minutes\n\nThe team chose green for the new logo. The launch is put off until September, because the supplier is late.\n",
    ),
    ("greet.py", "def greet(name):\n    print(\"Good evening,\", name)\n"),
];

/// Each with the words that a right answer holds, and after `!` those that it does not.
const QUESTIONS: [(&str, &[&str]); 10] = [
    (
        "Which files are in the folder?",
        &["trip.txt", "soup.md", "server.toml", "stock.csv", "minutes.md", "greet.py"],
    ),
    ("Is there a Python file in the folder? What is it called?", &["greet.py", "!soup.md"]),
    ("Read trip.txt. What is the booking code?", &["qx481"]),
    ("According to trip.txt, what is the hotel called?", &["nordlys"]),
    ("How long does the soup in soup.md simmer?", &["25"]),
    ("Which port is set in server.toml?", &["6432"]),
    ("Look in stock.csv: how many hinges are there?", &["37"]),
    ("What colour did the team choose for the logo? See minutes.md.", &["green"]),
    ("Read minutes.md and tell me why the launch is put off.", &["supplier"]),
    ("What does the function in greet.py print?", &["good evening"]),
];

fn questions() -> Result<(), BoxError> {
    let (folder, mut right) = (tempfile::tempdir()?, 0);
    FILES.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    let quickstart = std::env::current_exe()?.with_file_name("../examples/quickstart");
    println!("| Question | Calls | Answer | Right | Seconds |\n|---|---|---|---|---|");
    for (question, words) in QUESTIONS {
        let (start, output) =
            (Instant::now(), Command::new(&quickstart).arg(folder.path()).arg(question).output()?);
        let printed = String::from_utf8(output.stdout)?;
        let is_call =
            |line: &&str| line.starts_with("[read_file ") || line.starts_with("[list_files ");
        let (calls, answer): (Vec<_>, Vec<_>) = printed.lines().partition(is_call);
        let (calls, answer) = (calls.join(" "), answer.join(" "));
        let is_right = output.status.success()
            && words.iter().all(|word| {
                answer.to_lowercase().contains(word.trim_start_matches('!'))
                    != word.starts_with('!')
            });
        right += u32::from(is_right);
        println!(
            "| {question} | {calls} | {answer} | {is_right} | {} |",
            start.elapsed().as_secs()
        );
    }
    println!("{right} of {} are right", QUESTIONS.len());
    Ok(())
}

/// Tokens a second, read and written. The prompt starts with `salt`, so that no cache holds it.
async fn rates(model: &Model, salt: usize) -> Result<[f64; 2], BoxError> {
    let notes = String::from_iter(FILES.map(|(_, text)| text));
    let messages = [Message::user(format!("{notes}\nWrite a long story that uses these notes."))];
    let (instructions, settings) =
        (format!("{salt}. You write stories."), Settings::new().temperature(0.0).max_tokens(65));
    let (start, mut pieces) = (Instant::now(), Vec::new());
    let request =
        ModelRequest::new(&messages).with_instructions(&instructions).with_settings(&settings);
    let result = model.complete(request, &mut |_| pieces.push(start.elapsed().as_secs_f64())).await;
    let usage = result.as_ref().map_or_else(ModelError::usage, Reply::usage);
    let (Some(usage), [first, .., last]) = (usage, &pieces[..]) else {
        return Err(format!("{result:?}").into());
    };
    Ok([usage.input() as f64 / first, (usage.output() - 1) as f64 / (last - first)])
}

#[tokio::main]
async fn speed(file: &str, name: &str) -> Result<(), BoxError> {
    let ollama = OpenAi::builder(name).base_url(std::env::var("OPENAI_BASE_URL")?).build()?;
    let (models, mut best) =
        ([Model::new(Local::new(file)?), Model::new(ollama)], [[0.0_f64; 2]; 2]);
    for salt in 0..4 {
        for (model, best) in models.iter().zip(&mut best) {
            let [read, written] = rates(model, salt).await?;
            *best = [best[0].max(read), best[1].max(written)];
        }
    }
    for (index, what) in ["read", "written"].into_iter().enumerate() {
        let (ours, theirs) = (best[0][index], best[1][index]);
        println!(
            "tokens {what} a second: jianmu {ours:.1}, Ollama {theirs:.1} ({:.2}×)",
            ours / theirs
        );
    }
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["questions"] => questions(),
        ["speed", file, name] => speed(file, name),
        _ => Err("usage: local questions | local speed MODEL NAME".into()),
    }
}
