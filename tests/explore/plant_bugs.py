"""Plants bugs in a copy of the journal and the commit protocol, and says which the explorer finds.

All are compiled in at once, each behind a switch, and one is on in each run of the explorer's tests of the engine.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target/planted"
GOAL = 19


class Bug(NamedTuple):
    name: str
    file: str
    # Text that is once in the file. The expression between « and » becomes `wrong`.
    place: str
    wrong: str


LOOK_UP, RUN = "journal/effect/look_up.rs", "journal/effect/run.rs"
COMMIT, CAPTURE = "journal/commit.rs", "run/capture.rs"
BUGS = [
    Bug("an intent is not synced", RUN, "effect.stored(«true», ", "false"),
    Bug(
        "an effect starts before its intent is stored",
        RUN,
        "if «journal.is_attached()» {\n                unsent",
        "false",
    ),
    Bug(
        "a begun effect is not put to the host on a resume",
        COMMIT,
        "&& «record.subject.is_some()» {",
        "{ record.stage = Stage::Allowed; false }",
    ),
    Bug(
        "a halted effect is forgotten",
        "journal/unknown.rs",
        'is_some() => «self.put_to_host(key, "")»',
        "return self.remove(key)",
    ),
    Bug(
        "a result is not replayed",
        LOOK_UP,
        "if «is_replay || (is_kept_for_work && is_same_input)» =>",
        "{ return Ok(RecordedStage::New); }",
    ),
    Bug(
        "a failure is not recorded",
        "journal/effect/run.rs",
        "else { «Stage::Failed(message)» }",
        "Stage::Unrecorded",
    ),
    Bug(
        "a denial resumes as leave to run",
        LOOK_UP,
        "|| «RecordedStage::Denied(reason.clone())»",
        "RecordedStage::Allowed",
    ),
    Bug(
        "an open approval resumes as given",
        LOOK_UP,
        "Stage::Asked { .. } => return Ok(«RecordedStage::Asked»)",
        "RecordedStage::Allowed",
    ),
    Bug(
        "a key changes on a resume",
        RUN,
        ".to_key(«table.counters.nonce»)",
        "crate::core::unique()",
    ),
    Bug(
        "the rounds of a repeat are one piece of work",
        "tick/work.rs",
        "self.frames.push(«frame»)",
        "Frame(frame.0, 0)",
    ),
    Bug(
        "a result is not recorded",
        RUN,
        "if «!(journal.is_replayed() || self.0.outlasts_attempt())»",
        "true",
    ),
    Bug("a request is not synced", "journal/answers.rs", "self.flush(«true»)", "false"),
    Bug(
        "the counters are not restored",
        COMMIT,
        "table.counters = «counters»;",
        "table.counters",
    ),
    Bug(
        "an attempt does not find the entry of the last one",
        "journal/places.rs",
        "«self.by_place.get(place).copied()»",
        "None",
    ),
    Bug(
        "stored answers are not loaded",
        "run/inbox_watch.rs",
        "«hold.answers().await?»",
        "Vec::new()",
    ),
    Bug(
        "a run's end is not synced",
        CAPTURE,
        "journal.sync || «status != RunStatus::Running»",
        "false",
    ),
    Bug(
        "a changed state is not stored",
        CAPTURE,
        "«self.capture_state(state, &mut tree.run, pace)?»",
        "if self.step == 0 { self.capture_state(state, &mut tree.run, pace)? }",
    ),
    Bug(
        "an ended node's progress is kept",
        CAPTURE,
        "«!parts.contains_key(*name)»",
        "false",
    ),
    Bug(
        "a closed request stays open in the store",
        CAPTURE,
        "closed: «journal.closed»",
        "Vec::new()",
    ),
    Bug(
        "a failed commit counts as stored",
        "run/attachment.rs",
        "\n            Err(error) => «self.abandon(error)»,",
        "shared.journal.stored(u64::MAX, &shared.waker)",
    ),
]

MANIFEST = """
[workspace]
members = ["jianmu", "jianmu-macros", "jianmu-macros/rules"]
{shared}
[package]
name = "planted"
edition = "2024"
[dependencies]
jianmu = {{ path = "jianmu", default-features = false, features = ["agent", "testing"] }}
serde.workspace = true
serde_json.workspace = true
tempfile = "3"
tokio = {{ workspace = true, features = ["macros"] }}
[profile.dev]
debug = false
[[test]]
name = "explore"
path = "explore/mod.rs"
"""


def plant(number: int, bug: Bug) -> None:
    path = COPY / "jianmu/src" / bug.file
    before, right, after = re.split("[«»]", bug.place)
    text = path.read_text()
    if text.count(before + right + after) != 1:
        sys.exit(f"the place for `{bug.name}` is not once in {bug.file}")
    is_on = f'std::env::var("BUG").is_ok_and(|it| it == "{number}")'
    switch = f"(if {is_on} {{ {bug.wrong} }} else {{ {right} }})"
    path.write_text(text.replace(before + right + after, before + switch + after))


def build() -> str:
    """Gives the path of the tests' program."""
    for folder in ["jianmu", "jianmu-macros", "tests/explore"]:
        shutil.rmtree(COPY / Path(folder).name, ignore_errors=True)
        shutil.copytree(ROOT / folder, COPY / Path(folder).name)
    shutil.copy(ROOT / "Cargo.lock", COPY)
    manifest = (ROOT / "Cargo.toml").read_text()
    shared = manifest[
        manifest.index("[workspace.package]") : manifest.index("[package]")
    ]
    (COPY / "Cargo.toml").write_text(MANIFEST.format(shared=shared))
    for number, bug in enumerate(BUGS):
        plant(number, bug)
    command = [
        "cargo",
        "test",
        "--no-run",
        "--test",
        "explore",
        "--message-format=json-render-diagnostics",
    ]
    output = subprocess.run(
        command, cwd=COPY, stdout=subprocess.PIPE, check=True, text=True
    ).stdout
    programs = [json.loads(line).get("executable") for line in output.splitlines()]
    return str(next(filter(None, programs)))


def first_fault(program: str, number: int | None) -> str | None:
    """The first line of a counterexample, with that bug switched on."""
    environment = {**os.environ, "BUG": str(number), "RUST_BACKTRACE": "0"}
    command = [program, "engine::", "faults::", "--test-threads=1", "--nocapture"]
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as tests:
        for line in tests.stderr or []:
            if "`Err` value: " in line:
                tests.kill()
                return line.split("`Err` value: ")[1].strip()
    return None


def main() -> None:
    program = build()
    if fault := first_fault(program, None):
        sys.exit(f"the tests fail with no bug: {fault}")
    found = 0
    for number, bug in enumerate(BUGS):
        fault = first_fault(program, number)
        found += fault is not None
        print(f"{bug.name}: {fault or 'NOT FOUND'}", flush=True)
    print(f"found {found} of {len(BUGS)}")
    sys.exit(found < GOAL)


if __name__ == "__main__":
    main()
