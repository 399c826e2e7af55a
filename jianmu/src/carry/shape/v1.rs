//! A tree as version 1 of the stored format has it: each node's path, and a signature such as
//! `node, reads order, writes receipt`.

use std::collections::BTreeSet;

use jianmu_rules::Mode;

use super::{Marks, Shape, ShapeNode, split_key};
use crate::core::description::binding::Binding;

pub(super) fn read(signatures: &[(String, String)]) -> Result<Shape, String> {
    let (mut nodes, mut lineage) = (Vec::new(), Vec::<usize>::new());
    for (path, signature) in signatures {
        let below = |parent: &usize| path.strip_prefix(&signatures[*parent].0)?.strip_prefix('/');
        while lineage.pop_if(|parent| below(parent).is_none()).is_some() {}
        if lineage.is_empty() && !nodes.is_empty() {
            return Err(format!("`{path}` lies outside its root"));
        }
        let name = lineage.last().and_then(below).unwrap_or(path);
        let name = match name.rsplit_once('#') {
            Some((name, ordinal)) if ordinal.parse::<u32>().is_ok() => name,
            _ => name,
        };
        let mut words = signature.split(", ");
        let kind = words.next().filter(|kind| *kind != "node");
        let bindings = words.filter_map(|words| words.split_once(' ')).map(|(verb, key)| {
            Binding::of_key(key.to_owned(), if verb == "writes" { Mode::Store } else { Mode::Look })
        });
        nodes.push(ShapeNode {
            name: name.to_owned().into(),
            kind: kind.unwrap_or(name).to_owned().into(),
            is_function: kind.is_none(),
            bindings: bindings.collect(),
            marks: Marks { waits: true, has_effects: kind.is_none(), ..Marks::default() },
            parent: lineage.last().copied(),
            ..ShapeNode::default()
        });
        lineage.push(nodes.len() - 1);
    }
    if nodes.is_empty() {
        nodes.push(ShapeNode::default());
    }
    Ok(Shape::linked(nodes, true))
}

impl ShapeNode {
    /// As much of its wiring as version 1 has: which keys it uses, and whether it writes them.
    pub(in crate::carry) fn v1_wiring(&self) -> BTreeSet<(&str, bool)> {
        self.key_uses().map(|used| (split_key(&used.key).0, used.mode.writes())).collect()
    }
}

impl Shape {
    /// Whether this is of version 1, and shows no difference from `new`.
    pub(crate) fn is_v1_of(&self, new: &Self) -> bool {
        let is_alike = |(old, new): (&ShapeNode, &ShapeNode)| {
            (&old.name, old.parent, old.is_function) == (&new.name, new.parent, new.is_function)
                && (old.is_function || old.kind == new.kind)
                // Version 1 leaves out the keys of a loop's `abort`, and those of a `tree.yaml`.
                && (old.v1_wiring() == new.v1_wiring() || (!old.is_function && old.bindings.is_empty()))
        };
        self.is_v1
            && self.nodes.len() == new.nodes.len()
            && self.nodes.iter().zip(&new.nodes).all(is_alike)
    }
}
