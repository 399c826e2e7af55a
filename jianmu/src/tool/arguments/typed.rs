//! Checks arguments by the Rust types that will read them.
//!
//! A type's schema does not tell all. It lacks the type's aliases, and it accepts fields that serde then
//! drops: those of a later variant of an untagged enum, or half of a flattened `Option`.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::conform::{Conversions, conform};
use super::flaw::{Flaw, FlawKind, Path, PathSegment, StackPath, refuse_if_any};
use super::probe::{self, Log, Reader, Tamper};
use crate::core::BoxError;
use crate::tool::function::argument;

/// How many JSON values the trials of one argument may show to its type. Past that, the schema alone decides.
const MAX_SHOWN: usize = 1_000_000;

/// A parameter of a function, with its type.
#[derive(Clone, Copy)]
pub struct Parameter {
    name: &'static str,
    /// Reads the parameter from the arguments, as the call will.
    parse: fn(&Value, &str) -> Result<(), BoxError>,
    reader: Reader,
}

impl Parameter {
    /// The parameter `name`, which is read as a `T`.
    pub fn of<T: DeserializeOwned>(name: &'static str) -> Self {
        let parse = |arguments: &Value, name: &str| argument::<T>(arguments, name).map(drop);
        Self { name, parse, reader: probe::read::<T> }
    }

    fn holds(&self, flaw: &Flaw<'_>) -> bool {
        matches!(flaw.path.0.first(), Some(PathSegment::Field(name)) if name == self.name)
    }

    /// Why the parameter cannot be read whole. `flaws` are the ways in which the arguments break the schema.
    fn complaints(&self, arguments: &Value, flaws: &[Flaw<'_>]) -> Vec<String> {
        let flaws = || flaws.iter().filter(|flaw| self.holds(flaw));
        let unknown = || flaws().filter(|flaw| flaw.is_unknown_name());
        if let Err(error) = (self.parse)(arguments, self.name) {
            // Serde's error does not say where in the argument it arose.
            let inner = flaws().filter(|flaw| flaw.path.0.len() > 1).take(4);
            return inner.map(ToString::to_string).chain([error.to_string()]).collect();
        }
        let Some(value) = arguments.get(self.name) else { return Vec::new() };
        let Some(dropped) = dropped_fields(self.reader, value) else {
            return flaws().take(MAX_COMPLAINTS).map(ToString::to_string).collect();
        };
        let unknown: HashMap<_, _> = unknown().map(|flaw| (&flaw.path.0[1..], flaw)).collect();
        let complaints = dropped.into_iter().filter_map(|mut path| {
            if let Some(flaw) = unknown.get(&path.0[..]) {
                return Some(flaw.to_string());
            }
            let is_null = path.find(value).is_some_and(Value::is_null);
            path.0.insert(0, PathSegment::Field(self.name.to_owned()));
            (!is_null).then(|| ignored(&path))
        });
        complaints.take(MAX_COMPLAINTS).collect()
    }
}

/// More than are ever shown.
const MAX_COMPLAINTS: usize = 10;

fn ignored(path: &Path) -> String {
    format!("`{path}` would be ignored, since it does not fit there or with the names beside it")
}

/// What [`Tool::check_arguments`](crate::tool::Tool::check_arguments) does for a function.
pub fn check_by_types(
    schema: &Value,
    parameters: &[Parameter],
    arguments: &mut Value,
) -> Result<(), BoxError> {
    let mut flaws = conform(arguments, schema, Conversions::Unambiguous);
    // The schema can see inside a field only once that has its own name.
    while rename_aliases(parameters, arguments, &flaws) {
        flaws = conform(arguments, schema, Conversions::Unambiguous);
    }
    let is_parameter = |name: &str| parameters.iter().any(|parameter| parameter.name == name);
    let names = || parameters.iter().map(|parameter| parameter.name).collect();
    let given = arguments.as_object().ok_or("the arguments must be a JSON object")?.keys();
    let unknown_names = given.filter(|name| !is_parameter(name)).map(|name| {
        let path = StackPath::Field(&StackPath::Root, name).to_path();
        Flaw { path, kind: FlawKind::Unknown(names()) }.to_string()
    });
    let inside = parameters.iter().flat_map(|parameter| parameter.complaints(arguments, &flaws));
    Ok(refuse_if_any(unknown_names.chain(inside))?)
}

/// Refuses an object of which a `T` would drop a part, inside one of the fields for which `is_given` holds.
#[cfg(feature = "skill")]
pub(crate) fn check_kept<T: DeserializeOwned>(
    object: &Value,
    is_given: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let dropped = dropped_fields(probe::read::<T>, object).unwrap_or_default();
    let given = dropped
        .iter()
        .filter(|path| matches!(&path.0[..], [PathSegment::Field(name), ..] if is_given(name)));
    refuse_if_any(given.map(ignored))
}

/// Gives each field that came under an alias its name in the schema, where guards look for it. Says
/// whether there was any.
fn rename_aliases(parameters: &[Parameter], arguments: &mut Value, flaws: &[Flaw<'_>]) -> bool {
    let log = Log::default();
    let mut has_renamed = false;
    for flaw in flaws.iter().take_while(|_| log.shown.get() <= MAX_SHOWN) {
        let (FlawKind::Unknown(names), Some(parameter)) =
            (&flaw.kind, parameters.iter().find(|parameter| parameter.holds(flaw)))
        else {
            continue;
        };
        // A type that is given a field twice complains of it by its own name.
        let value = &arguments[parameter.name];
        let (_, errors) = log.trial(parameter.reader, value, &flaw.path.0[1..], Tamper::Repeat);
        if let Some(name) = errors.duplicates.iter().find(|name| names.contains(name))
            && let Some(Value::Object(fields)) = flaw.path.find_holder(arguments)
            && !fields.contains_key(*name)
            && let Some(value) = fields.shift_remove(flaw.path.last_name())
        {
            fields.insert((*name).to_owned(), value);
            has_renamed = true;
        }
    }
    has_renamed
}

/// The fields of `value`, at any depth, that `reader` drops; or nothing, if trials cannot tell.
fn dropped_fields(reader: Reader, value: &Value) -> Option<Vec<Path>> {
    let mut search = Search { reader, root: value, log: Log::default(), dropped: Vec::new() };
    search.log.survey(reader, value).then_some(())?;
    search.log.shown.set(0);
    search.inside(value, StackPath::Root, false)?;
    Some(search.dropped)
}

struct Search<'v> {
    reader: Reader,
    root: &'v Value,
    log: Log,
    dropped: Vec<Path>,
}

impl Search<'_> {
    /// `is_buffered` says that `value` lies within a doubtful part.
    fn inside(&mut self, value: &Value, place: StackPath<'_>, is_buffered: bool) -> Option<()> {
        let is_buffered = is_buffered || self.log.is_doubtful(value);
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.inside(item, StackPath::Item(&place, index), is_buffered)?;
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            let place = StackPath::Field(&place, name);
            if (is_buffered || self.log.is_doubtful(field)) && !self.is_read(field, place)? {
                self.dropped.push(place.to_path());
            } else {
                self.inside(field, place, is_buffered)?;
            }
        }
        Some(())
    }

    fn is_read(&self, value: &Value, place: StackPath<'_>) -> Option<bool> {
        let path = place.to_path();
        let trial = |tamper| self.log.trial(self.reader, self.root, &path.0, tamper);
        let untouched = trial(Tamper::Nothing);
        let (is_readable, _) = untouched;
        if !is_readable || self.log.shown.get() > MAX_SHOWN {
            return None;
        }
        if trial(Tamper::Spoil) != untouched {
            return Some(true);
        }
        // Spoiling a whole list or object can spare as many errors as it causes.
        match value {
            Value::Array(items) if !items.is_empty() => {
                self.is_read(&items[0], StackPath::Item(&place, 0))
            }
            Value::Object(fields) => fields.iter().next().map_or(Some(false), |(name, first)| {
                self.is_read(first, StackPath::Field(&place, name))
            }),
            _ => Some(false),
        }
    }
}
