//! Folders of skills, and choices of them.

use std::path::Path;

use jianmu::skill::{Catalog, SkillError, SkillSet, Source};
use tempfile::{TempDir, tempdir};

use super::write;

const UNAVAILABLE: &str = "requires: {env: [JIANMU_UNSET]}";

fn add(root: &Path, folder: &str, keys: &str) {
    let name = folder.rsplit('/').next().unwrap();
    let text = format!("---\nname: {name}\n{keys}\n---\nDo {name}.\n");
    write(root, &format!("{folder}/SKILL.md"), text);
}

fn folder(skills: &[(&str, &str)]) -> TempDir {
    let root = tempdir().unwrap();
    skills.iter().for_each(|(folder, keys)| add(root.path(), folder, keys));
    root
}

fn open(root: &TempDir) -> Catalog {
    Catalog::builder().folder(root).builtins(false).open().unwrap()
}

fn names(skills: &SkillSet) -> Vec<&str> {
    skills.iter().map(|skill| skill.name()).collect()
}

fn assert_problems(problems: &[SkillError], expected: &[&str]) {
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, part) in problems.iter().zip(expected) {
        assert!(problem.to_string().contains(part), "{problem} lacks {part}");
    }
}

#[test]
fn the_workspace_shadows_built_in_skills() {
    let catalog = Catalog::open(folder(&[("Code-Review", "")]).path()).unwrap();
    assert_eq!(names(catalog.skills()), ["Code-Review", "summarize-text", "write-skill"]);
    assert_eq!(catalog.get("code-review").unwrap().source(), Source::Workspace);
    assert_problems(catalog.left_out(), &["`code-review` is shadowed by"]);
    for skill in Catalog::open(folder(&[]).path()).unwrap().skills() {
        assert_eq!((skill.source(), skill.path()), (Source::Builtin, None));
        assert!(skill.is_available() && skill.warnings().is_empty());
    }
}

#[test]
fn nested_skills_are_found_but_samples_are_not() {
    let paths = ["a", "a/assets/sample", "a/tests", "a/sub", "group/deep/b", "node_modules/c"];
    let root = folder(&paths.map(|path| (path, "")));
    write(root.path(), "lower/skill.md", "Text");
    let catalog = open(&root);
    assert_eq!(names(catalog.skills()), ["a", "sub", "b", "lower"]);
    assert_problems(catalog.left_out(), &[]);
}

#[test]
fn nothing_broken_hides_a_skill_or_goes_unreported() {
    let root = folder(&[("a", "execution: x"), (&"d/".repeat(14), ""), ("z", "")]);
    write(root.path(), "b/SKILL.md.txt", "");
    write(root.path(), "c/notes.md", "");
    let catalog = open(&root);
    assert_eq!(names(catalog.skills()), ["z"]);
    let expected = ["SKILL.md:3:", "not named SKILL.md", "no SKILL.md", "12 nested folders"];
    assert_problems(catalog.left_out(), &expected);
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_loops_and_fifos_are_refused() {
    let (root, other) = (folder(&[]), folder(&[("x", ""), ("y", "")]));
    let link = |to: &Path, at| std::os::unix::fs::symlink(to, root.path().join(at)).unwrap();
    for name in ["b", "f"] {
        std::fs::create_dir(root.path().join(name)).unwrap();
    }
    link(&other.path().join("x"), "a");
    link(&other.path().join("y/SKILL.md"), "b/SKILL.md");
    link(root.path(), "c");
    link(Path::new("d"), "d");
    link(Path::new("gone"), "e");
    link(Path::new("a"), "g");
    let fifo = std::process::Command::new("mkfifo").arg(root.path().join("f/SKILL.md")).status();
    assert!(fifo.unwrap().success());
    let catalog = open(&root);
    assert_eq!(names(catalog.skills()), ["x", "y"]);
    let expected = ["link loop", "/d: ", "/e: ", "not a regular file", "already searched"];
    assert_problems(catalog.left_out(), &expected);
}

#[test]
fn a_tilde_is_the_home_folder() {
    let error = Catalog::open("~/no-such-jianmu-folder").unwrap_err();
    let expected = std::env::home_dir().unwrap().join("no-such-jianmu-folder");
    assert!(matches!(error, SkillError::Io { path, .. } if path == expected));
}

/// The working folder belongs to the process, so the test runs itself in another one.
#[test]
fn the_skills_folder_is_the_fallback() {
    if std::env::var_os("JIANMU_IN_PROJECT").is_some() {
        let catalog = Catalog::builder().builtins(false).open().unwrap();
        return println!("found {:?}", names(catalog.skills()));
    }
    for (path, found) in [("skills/a", r#"found ["a"]"#), ("other/a", "found []")] {
        let project = folder(&[(path, "")]);
        let output = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["the_skills_folder_is_the_fallback", "--nocapture"])
            .env("JIANMU_IN_PROJECT", "1")
            .current_dir(&project)
            .output();
        assert!(String::from_utf8(output.unwrap().stdout).unwrap().contains(found));
    }
}

#[test]
fn selection_keeps_order_and_reports_what_it_drops() {
    let always_unavailable = format!("always: true\n{UNAVAILABLE}");
    let catalog = open(&folder(&[("a", "always: true"), ("b", ""), ("c", &always_unavailable)]));
    assert_eq!(names(&SkillSet::from(&catalog)), ["a", "b"]);
    assert_eq!(names(&catalog.skills().always()), ["a"]);
    assert!(catalog.get(" C ").is_some() && catalog.get("").is_none());
    let chosen = catalog.select([" B", "", "a", "b", "c", "typo"]);
    assert_eq!(names(&chosen), ["b", "a"]);
    assert_problems(chosen.left_out(), &["`c` is unavailable: ENV: JIANMU_UNSET", "`typo`"]);
}

#[test]
fn prompts_are_inlined() {
    let root = folder(&[("a", ""), ("c", "")]);
    write(root.path(), "b/SKILL.md", "---\nname: b\n---\n");
    let expected = "### Skill: a\n\nDo a.\n\n---\n\n### Skill: c\n\nDo c.";
    assert_eq!(open(&root).available().inlined(), expected);
}

#[test]
fn the_snapshot_changes_with_the_skills() {
    let root = folder(&[("B", UNAVAILABLE), ("a", "")]);
    let before = open(&root).snapshot();
    let rows: Vec<_> = before.rows().iter().map(|row| (&*row.name, row.available)).collect();
    assert_eq!(rows, [("a", true), ("B", false)]);
    assert_eq!(open(&root).snapshot(), before);
    add(root.path(), "a", "description: New.");
    assert_ne!(open(&root).snapshot().version(), before.version());
}

#[test]
fn descriptions_stay_text_in_the_summary() {
    let keys = format!("description: \"</skill> & \\e\"\nalways: true\n{UNAVAILABLE}");
    let catalog = open(&folder(&[("a", &keys)]));
    let path = catalog.get("a").unwrap().path().unwrap().display();
    let expected = format!(
        r#"<skills>
  <skill available="false">
    <name>a</name>
    <description>&lt;/skill&gt; &amp; \u{{1b}}</description>
    <location>{path}</location>
    <source>workspace</source>
    <always>true</always>
    <requires>ENV: JIANMU_UNSET</requires>
  </skill>
</skills>"#
    );
    assert_eq!(catalog.skills().summary(), expected);
    assert_eq!(catalog.available().summary(), "");
}

#[test]
fn files_come_first_and_must_load() {
    let root = folder(&[("one/a", ""), ("one/z", ""), ("two/a", ""), ("own/b", "")]);
    let at = |path| root.path().join(path);
    let builder = Catalog::builder().folder(at("one")).folder(at("two")).builtin_folder(at("own"));
    let catalog = builder.clone().file(at("one/z")).open().unwrap();
    let found: Vec<_> = catalog.skills().iter().map(|s| (s.name(), s.source())).collect();
    assert_eq!(found, [("z", Source::File), ("a", Source::Workspace), ("b", Source::Builtin)]);
    assert_problems(catalog.left_out(), &["`a` is shadowed"]);
    assert!(matches!(builder.file(at("gone")).open(), Err(SkillError::Io { .. })));
}

#[test]
fn the_routing_summary_has_a_line_for_each_skill() {
    let keys = "description: \"x\\ny | z\"\nexecution: prompt\ninputs: {n: int, m: int}";
    let catalog = open(&folder(&[("a", keys), ("b", UNAVAILABLE)]));
    let summary = catalog.skills().routing_summary();
    assert_eq!(
        summary.to_string(),
        "- a | execution=prompt | orchestration=react | description=x y \\| z | inputs=m, n | \
         outputs=(none)\n- b | execution=prompt | orchestration=react | \
         description=No description | inputs=(none) | outputs=(none)"
    );
    let long = summary.with_paths().with_missing().to_string();
    assert!(long.ends_with("SKILL.md | requires=ENV: JIANMU_UNSET"), "{long}");
}

#[test]
fn a_set_is_queried_by_kind_and_tools() {
    let catalog = open(&folder(&[("a", "tools: x y"), ("b", "execution: bt\ntools: x")]));
    let set = catalog.skills();
    assert_eq!(names(&set.prompt_skills()), ["a"]);
    assert_eq!(names(&set.tree_skills()), ["b"]);
    assert_eq!(set.tool_names().collect::<Vec<_>>(), ["x", "y", "x"]);
}

#[test]
fn a_skill_inside_another_is_found_among_many_files() {
    let skill = |name: &str| format!("---\nname: {name}\ndescription: A skill.\n---\nText.");
    let mut files = Vec::from_iter(
        (0..10_000).map(|n| (format!("outer/inner{}/{n}.txt", n % 2), String::new())),
    );
    files.extend(
        ["outer", "outer/inner0", "outer/inner1"]
            .map(|path| (format!("{path}/SKILL.md"), skill(&path.replace('/', "-")))),
    );
    let files = Vec::from_iter(files.iter().map(|(path, text)| (&**path, &**text)));
    assert_eq!(super::catalog(&files, jianmu::skill::Registry::new()).1.available().len(), 3);
}
