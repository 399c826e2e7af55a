//! Files written for other products. They are not ours to copy, so they are read where they lie.

use std::fs;
use std::path::Path;

use jianmu::skill::{Catalog, Skill, SkillError};
use serde_json::{Map, Value, json};

#[test]
#[cfg_attr(not(has_skill_cases), ignore = "needs other people's skill files in JIANMU_SKILL_CASES")]
fn real_files_load_as_expected() {
    let root = Path::new(env!("SKILL_CASES"));
    let expected = fs::read(root.join("expected.json")).unwrap();
    let cases: Map<String, Value> = serde_json::from_slice(&expected).unwrap();
    for (path, case) in &cases {
        let skill = Skill::load(root.join(path)).unwrap();
        let needs = skill.requirements();
        let needs = json!({"bins": needs.bins(), "env": needs.env(), "os": needs.os()});
        let list = |key| case.get(key).cloned().unwrap_or(json!([]));
        assert_eq!(skill.name(), case["name"], "{path}");
        assert_eq!(skill.description(), case["description"], "{path}");
        assert_eq!(needs, case["requirements"], "{path}");
        assert_eq!(json!(skill.tools()), list("tools"), "{path}");
        assert_eq!(json!(skill.allowed_tools()), list("allowed_tools"), "{path}");
        assert_eq!(skill.is_always(), case["always"] == true, "{path}");
        let oddities = case["oddities"].as_array().unwrap();
        let warns = oddities.iter().any(|odd| odd == "invalid-yaml" || odd == "no-frontmatter");
        assert_eq!(!skill.warnings().is_empty(), warns, "{path}: {:?}", skill.warnings());
    }

    let catalog = Catalog::builder().folder(root).builtins(false).open().unwrap();
    let shadowed = catalog.left_out().iter().filter(|p| matches!(p, SkillError::Shadowed { .. }));
    assert_eq!(catalog.skills().len() + shadowed.count(), cases.len());
}
