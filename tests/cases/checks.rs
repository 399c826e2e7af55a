//! Reads `checks.txt`, for the unit tests of both checkers.

/// The keys that are written on entry. Any other is absent.
pub const GIVEN: [&str; 2] = ["n", "list"];

pub struct Node {
    pub name: &'static str,
    flags: &'static [&'static str],
    /// Each with its flags.
    pub ports: &'static [(&'static str, &'static [&'static str])],
}

const WAITS: &[&str] = &["starts_async", "can_wait", "can_fail"];

pub const NODES: [Node; 11] = [
    Node { name: "make", flags: &["can_fail"], ports: &[] },
    Node { name: "ok", flags: &["can_fail"], ports: &[] },
    Node { name: "show", flags: &["can_fail"], ports: &[("x", &[])] },
    Node { name: "peek", flags: &["can_fail"], ports: &[("x", &["optional"])] },
    Node { name: "add", flags: &[], ports: &[("x", &["mutable"])] },
    Node { name: "try_add", flags: &["can_fail"], ports: &[("x", &["mutable"])] },
    Node { name: "copy", flags: &[], ports: &[("x", &["mutable"]), ("y", &[])] },
    Node { name: "take", flags: &[], ports: &[("x", &["mutable", "optional", "clears"])] },
    Node { name: "slow", flags: WAITS, ports: &[] },
    Node { name: "slow_show", flags: WAITS, ports: &[("x", &[])] },
    Node { name: "slow_add", flags: WAITS, ports: &[("x", &["mutable", "held"])] },
];

impl Node {
    pub fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }
}

/// Each verdict, and the words by which its message is known.
const VERDICTS: [(&str, &str); 9] = [
    ("unwritten", "may not have been written"),
    ("cleared", "may have cleared"),
    ("race", "depends on timing"),
    ("restart", "starts it afresh"),
    ("lost", "would be lost"),
    ("twice", "to one port only"),
    ("constant", "not a constant"),
    ("id", "already has the id"),
    ("unused", "no branch uses"),
];

/// Holds `mistakes`, which is given a case's `tree!` and YAML forms, to every case.
pub fn hold(mistakes: impl Fn(&str, &str) -> Vec<String>) {
    let table = include_str!("checks.txt").lines();
    let lines: Vec<_> = table.filter(|line| !line.is_empty() && !line.starts_with("//")).collect();
    assert!(lines.len() >= 75 && lines.len() % 3 == 0);
    for case in lines.chunks(3) {
        let messages = mistakes(case[1].trim(), case[2].trim());
        let verdicts = messages.iter().map(|message| {
            VERDICTS
                .iter()
                .find(|(_, words)| message.contains(words))
                .map_or("other", |found| found.0)
        });
        let verdict =
            if messages.is_empty() { "ok".into() } else { verdicts.collect::<Vec<_>>().join(" ") };
        assert_eq!(verdict, case[0], "{case:#?} gave {messages:#?}");
    }
}
