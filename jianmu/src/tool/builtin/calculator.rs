//! The calculator tool.

use async_trait::async_trait;
use serde_json::Value;

use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::function::argument;
use crate::tool::schema::Parameters;
use crate::tool::{Tool, ToolSet};

const MAX_BYTES: usize = 1000;
const MAX_DEPTH: usize = 32;
/// From 2^53 on, an `f64` skips whole numbers. Written out in full, a rounded result would look exact.
const MAX_EXACT: f64 = 9_007_199_254_740_992.0;

/// The tool `calculator`, which evaluates an expression of up to 1,000 bytes in `f64`.
pub fn calculator() -> ToolSet {
    let description = "Evaluates arithmetic, to about 15 significant digits. It has + - * / ^, \
        parentheses, numbers such as 1.5e-3, PI, E, and sqrt, abs, exp, ln, log2, log10, sin, cos, tan (in radians), floor, \
        ceil, round, min(a, b) and max(a, b).";
    let parameters =
        Parameters::default().with::<String>("expression", "Such as `2 * (3 + 4)`.", true);
    ToolSet::new().with(Calculator(parameters.into_spec("calculator", description)))
}

struct Calculator(ToolSpec);

#[async_trait]
impl Tool for Calculator {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(&self, arguments: &Value, _: &Ctx) -> Result<String, BoxError> {
        let expression = prepare(&argument::<String>(arguments, "expression")?)?;
        let value: f64 = exmex::eval_str(&expression)
            .map_err(|error| format!("cannot read the expression: {}", error.msg()))?;
        match value.abs() {
            0.0 => Ok("0".into()),
            1e-7..MAX_EXACT => Ok(value.to_string()),
            size if size.is_finite() => Ok(format!("{value:e}")),
            _ => Err("the result is not a finite number".into()),
        }
    }

    fn is_read_only(&self) -> bool {
        true
    }
}

/// Checks the expression's size, and rewrites it to avoid exmex's surprises. exmex reads `-2^2` as 4 and
/// `2^3^2` as 64, and cannot read `max(1, min(2, 3))` unless the functions are written as operators.
fn prepare(expression: &str) -> Result<String, String> {
    if expression.len() > MAX_BYTES {
        return Err(format!("the expression is longer than {MAX_BYTES} bytes"));
    }
    if expression.as_bytes().windows(3).any(|it| matches!(it, [b',', b'0', b'0'..=b'9'])) {
        return Err("write numbers with no `,` between their thousands".into());
    }
    let mut prepared = String::new();
    let mut in_power = false;
    // For each open parenthesis: `in_power` outside it, and the function that it belongs to.
    let mut enclosing: Vec<(bool, Option<&str>)> = Vec::new();
    for c in without_exponents(expression.trim())?.replace("**", "^").chars() {
        let previous = prepared.trim_end().chars().next_back().unwrap_or('(');
        match (previous, c) {
            ('(' | '+' | '-' | '*' | '/' | '^', '+') => continue,
            ('^', '-') => {}
            ('(' | '+' | '-' | '*' | '/', '-') if !in_power => {
                prepared += if previous == '/' { "(-1)/" } else { "(-1)*" };
                continue;
            }
            ('-', '-') => {}
            (_, '^') if in_power => return Err("write `a^b^c` as `a^(b^c)` or `(a^b)^c`".into()),
            (_, '^') => in_power = true,
            (_, '+' | '-' | '*' | '/') => in_power = false,
            (_, ',') => {
                let function = enclosing.last().and_then(|(_, function)| *function);
                prepared.extend([")", function.ok_or("a `,` is outside `min` or `max`")?, "("]);
                in_power = false;
                continue;
            }
            (_, '(') if enclosing.len() == MAX_DEPTH => {
                return Err(format!("parentheses are nested more than {MAX_DEPTH} deep"));
            }
            (_, '(') => {
                let before = prepared.trim_end();
                let function = ["min", "max", "atan2"].into_iter().find(|it| before.ends_with(it));
                if let Some(function) = function {
                    prepared.replace_range(before.len() - function.len().., "(");
                }
                enclosing.push((std::mem::take(&mut in_power), function));
            }
            (_, ')') => {
                let (outside, function) = enclosing.pop().ok_or("a `)` has no `(`")?;
                prepared.extend(function.map(|_| ')'));
                in_power = outside;
            }
            _ => {}
        }
        prepared.push(if c.is_whitespace() { ' ' } else { c });
    }
    Ok(prepared)
}

/// Writes out each number such as `1e-3`, which exmex cannot read.
fn without_exponents(expression: &str) -> Result<String, String> {
    let is_in_word = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_');
    let word_length = |text: &str| text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let mut plain = String::new();
    let mut rest = expression;
    while let Some(start) = rest.find(is_in_word) {
        plain += &rest[..start];
        rest = &rest[start..];
        let is_number = rest.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let mut end = word_length(rest);
        if is_number && rest[..end].ends_with(['e', 'E']) && rest[end..].starts_with(['+', '-']) {
            end += 1 + word_length(&rest[end + 1..]);
        }
        let word = &rest[..end];
        match word.parse::<f64>().ok().filter(|_| is_number && word.contains(['e', 'E'])) {
            Some(number) if number.is_finite() => plain += &number.to_string(),
            Some(_) => return Err(format!("`{word}` is too large")),
            None => plain += word,
        }
        rest = &rest[end..];
    }
    Ok(plain + rest)
}
