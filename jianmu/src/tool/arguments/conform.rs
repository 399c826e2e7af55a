//! Holds a value to a JSON Schema, and converts each part that can fit in only one way.
//!
//! Besides names, only `type`, `enum`, `const`, `minimum`, `maximum` and `required` are checked. A whole
//! validator would add more crates to the default build than all of jianmu's other features have, and
//! would neither convert a value nor find the names that a tool drops.

use std::cmp::Ordering;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::alternatives::{self, Alternative};
use super::flaw::{Flaw, FlawKind, PathSegment, StackPath};

/// How many times a part of the value may be tried against an alternative.
const MAX_STEPS: usize = 2_000_000;
/// JSON in a string can nest deeper than the arguments around it may.
const MAX_DEPTH: usize = 128;

/// What may be done to a value so that it fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Conversions {
    /// `5.0` becomes `5`. JSON Schema counts it as an integer, and serde does not.
    #[cfg_attr(not(feature = "skill"), allow(dead_code))]
    WholeNumbers,
    /// Also, a string of JSON becomes that JSON, and an integer becomes a string.
    Unambiguous,
}

/// Converts `value` as far as that makes it fit, and gives the flaws that are left.
pub(crate) fn conform<'s>(
    value: &mut Value,
    schema: &'s Value,
    conversions: Conversions,
) -> Vec<Flaw<'s>> {
    let mut walk = Walk { root: schema, conversions, steps_left: MAX_STEPS };
    let mut found = Findings::default();
    walk.value(value, &[schema], StackPath::Root, 0, &mut found);
    if walk.steps_left == 0 {
        return vec![Flaw { path: StackPath::Root.to_path(), kind: FlawKind::TooIntricate }];
    }
    found.flaws
}

#[derive(Default)]
struct Findings<'s> {
    flaws: Vec<Flaw<'s>>,
    is_converted: bool,
}

impl<'s> Findings<'s> {
    fn add(&mut self, place: StackPath<'_>, kind: FlawKind<'s>) {
        self.flaws.push(Flaw { path: place.to_path(), kind });
    }

    /// How unlikely it is that the value at `depth` was meant as this alternative. One of another type
    /// is the least likely, and then one with another tag.
    fn distance(&self, depth: usize) -> (bool, bool, usize) {
        let is_other_type = self.flaws.iter().any(|flaw| flaw.path.0.len() == depth);
        let has_other_tag = self.flaws.iter().any(|flaw| {
            matches!(
                (&flaw.kind, &flaw.path.0[depth..]),
                (FlawKind::Choice([_]), [PathSegment::Field(_)])
            )
        });
        (is_other_type, has_other_tag, self.flaws.len())
    }
}

struct Walk<'s> {
    root: &'s Value,
    conversions: Conversions,
    steps_left: usize,
}

impl<'s> Walk<'s> {
    fn value(
        &mut self,
        value: &mut Value,
        schemas: &[&'s Value],
        place: StackPath<'_>,
        depth: usize,
        found: &mut Findings<'s>,
    ) {
        if depth > MAX_DEPTH {
            self.steps_left = 0;
        }
        if schemas.is_empty() || self.steps_left == 0 {
            return;
        }
        let mut alternatives = alternatives::of(schemas, self.root);
        self.steps_left = self.steps_left.saturating_sub(alternatives.len());
        // Trying only those with the value's tag keeps a recursive enum's cost linear.
        if alternatives.len() > 1 && alternatives.iter().any(|it| has_tags_of(value, it)) {
            alternatives.retain(|alternative| !has_other_tag(value, alternative));
        }
        if let [only] = &alternatives[..] {
            return self.fit(value, only, place, depth, found);
        }
        let mut tries = Vec::new();
        for alternative in &alternatives {
            let (mut tried, mut findings) = (value.clone(), Findings::default());
            self.fit(&mut tried, alternative, place, depth, &mut findings);
            if self.steps_left == 0 || (findings.flaws.is_empty() && !findings.is_converted) {
                return;
            }
            tries.push((tried, findings));
        }
        let mut readings = tries.iter().filter(|(_, findings)| findings.flaws.is_empty());
        if readings.next().is_some_and(|(first, _)| readings.any(|(other, _)| other != first)) {
            return found.add(place, FlawKind::Ambiguous);
        }
        if let Some((best, findings)) = tries.into_iter().min_by_key(|(_, it)| it.distance(depth)) {
            *value = best;
            found.is_converted |= findings.is_converted;
            found.flaws.extend(findings.flaws);
        }
    }

    fn fit(
        &mut self,
        value: &mut Value,
        schema: &Alternative<'s>,
        place: StackPath<'_>,
        depth: usize,
        found: &mut Findings<'s>,
    ) {
        if value.is_null() && schema.each("nullable").any(|flag| *flag == true) {
            return;
        }
        if let Some(flaw) = mismatch(value, schema) {
            let Some(reading) = self.readings(value).find(|it| mismatch(it, schema).is_none())
            else {
                return found.add(place, flaw);
            };
            *value = reading;
            found.is_converted = true;
        }
        for (keyword, beyond) in [("minimum", Ordering::Less), ("maximum", Ordering::Greater)] {
            let order = |bound: &Value| value.as_f64()?.partial_cmp(&bound.as_f64()?);
            if let Some(bound) = schema.each(keyword).find(|bound| order(bound) == Some(beyond)) {
                found.add(place, FlawKind::Bound(keyword, bound));
            }
        }
        match value {
            Value::Object(fields) => self.fields(fields, schema, place, depth, found),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let schemas = schema.parts.iter().filter_map(|part| item_schema(part, index));
                    let place = StackPath::Item(&place, index);
                    self.value(item, &Vec::from_iter(schemas), place, depth + 1, found);
                }
            }
            _ => {}
        }
    }

    fn fields(
        &mut self,
        fields: &mut Map<String, Value>,
        schema: &Alternative<'s>,
        place: StackPath<'_>,
        depth: usize,
        found: &mut Findings<'s>,
    ) {
        let mut names: Option<Rc<[&str]>> = None;
        for (name, value) in fields.iter_mut() {
            let place = StackPath::Field(&place, name);
            let mut schemas =
                Vec::from_iter(schema.each("properties").filter_map(|list| list.get(name)));
            if !schemas.is_empty() {
                // Models write `null` for what they mean to leave out.
                if value.is_null() && !schema.required().any(|required| required == name) {
                    continue;
                }
            } else if !schema.is_open(depth == 0) {
                let names = names.get_or_insert_with(|| schema.names().into());
                if !names.contains(&name.as_str()) {
                    found.add(place, FlawKind::Unknown(names.clone()));
                }
            } else if schema.each("patternProperties").next().is_none() {
                schemas.extend(schema.each("additionalProperties"));
                schemas.extend(schema.each("unevaluatedProperties"));
            }
            self.value(value, &schemas, place, depth + 1, found);
        }
        for name in schema.required().filter(|name| !fields.contains_key(*name)) {
            found.add(StackPath::Field(&place, name), FlawKind::Missing);
        }
    }

    /// What else `value` may stand for. No two of these have the same type.
    fn readings(&self, value: &Value) -> impl Iterator<Item = Value> + use<> {
        let other = match value {
            _ if self.conversions == Conversions::WholeNumbers => None,
            Value::String(text) => match text.trim() {
                "True" => Some(true.into()),
                "False" => Some(false.into()),
                json => serde_json::from_str(json).ok().filter(|json: &Value| !json.is_string()),
            },
            // A fraction has lost its spelling: `1.10` may have been meant.
            Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
            _ => None,
        };
        // In much of the world, `"25.000"` is twenty-five thousand.
        let fraction = value.as_str().and_then(|text| text.trim().split_once('.'));
        let is_doubtful = fraction.is_some_and(|(_, digits)| digits.len() > 2);
        let whole = whole_number(other.as_ref().unwrap_or(value)).filter(|_| !is_doubtful);
        other.into_iter().chain(whole)
    }
}

pub(super) fn whole_number(value: &Value) -> Option<Value> {
    // From 2^53 on, a float no longer says which integer was meant.
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 2_f64.powi(53);
    value.as_f64().filter(is_whole).map(|whole| (whole as i64).into())
}

/// Why `value` is not of the schema's type, or among its choices.
fn mismatch<'s>(value: &Value, schema: &Alternative<'s>) -> Option<FlawKind<'s>> {
    let is_of = |kind: &Value| match kind.as_str().unwrap_or_default() {
        "string" => value.is_string(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        "null" => value.is_null(),
        _ => true,
    };
    let admits = |kind: &Value| kind.as_array().map_or(is_of(kind), |all| all.iter().any(is_of));
    if let Some(kind) = schema.each("type").find(|kind| !admits(kind)) {
        return Some(FlawKind::Type(kind));
    }
    let lists = schema.each("enum").filter_map(Value::as_array).map(Vec::as_slice);
    let mut lists = lists.chain(schema.each("const").map(std::slice::from_ref));
    let is_chosen = |choice: &Value| {
        choice == value || (choice.is_f64() || value.is_f64()) && is_same_number(choice, value)
    };
    lists.find(|choices| !choices.iter().any(is_chosen)).map(FlawKind::Choice)
}

fn is_same_number(a: &Value, b: &Value) -> bool {
    a.as_f64() == b.as_f64()
}

/// For each property that can be only one string, as a variant's tag is: whether `value` has that string.
fn tags<'a>(value: &'a Value, schema: &'a Alternative<'_>) -> impl Iterator<Item = bool> + 'a {
    let properties = schema.each("properties").filter_map(Value::as_object).flatten();
    properties.filter_map(|(name, property)| {
        let only = property["enum"].as_array().filter(|all| all.len() == 1).map(|all| &all[0]);
        Some(property.get("const").or(only)?.as_str()? == value.get(name)?.as_str()?)
    })
}

fn has_other_tag(value: &Value, schema: &Alternative<'_>) -> bool {
    tags(value, schema).any(|is_same| !is_same)
}

fn has_tags_of(value: &Value, schema: &Alternative<'_>) -> bool {
    tags(value, schema).next().is_some() && !has_other_tag(value, schema)
}

fn item_schema(list: &Map<String, Value>, index: usize) -> Option<&Value> {
    let positional = list.get("prefixItems").and_then(|schemas| schemas.get(index));
    // Before draft 2020-12, a tuple's schemas were a list under `items`.
    positional.or_else(|| match list.get("items")? {
        Value::Array(schemas) => schemas.get(index),
        schema => Some(schema),
    })
}
