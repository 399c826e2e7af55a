//! The calculator.

use jianmu::tool::builtin::calculator;
use proptest::prelude::*;
use serde_json::json;

use super::{assert_has, call};

async fn calculate(expression: &str) -> Result<String, String> {
    call(&calculator(), "calculator", json!({ "expression": expression })).await
}

#[tokio::test]
async fn it_follows_the_usual_conventions() {
    for (expression, expected) in [
        ("2 * (3 + 4)", "14"),
        ("10 - 2 - 3 + 1", "6"),
        ("8 / 2 / 2 * 3", "6"),
        ("-2^2", "-4"),
        ("(-2)^2", "4"),
        ("1 - -2^2", "5"),
        ("8 / -2^2", "-2"),
        ("2^-1 * -4", "-2"),
        ("2^2 - -3", "7"),
        ("2 ** (3 ** 2)", "512"),
        ("sqrt(3^2 + 4^2)", "5"),
        ("1 + max(-1, min(2, 3)) * 2", "5"),
        ("10^30", "1e30"),
        ("99999999 * 99999999", "9.9999998e15"),
        ("-0", "0"),
        ("1e-3", "0.001"),
        ("2.5E+3-1e3 - .5e1", "1495"),
        ("-1e2^2 * 2^-1e0", "-5000"),
        ("max(6.02e23, 1.6e-19)", "6.02e23"),
        ("E-E+log10(1e3)", "3"),
    ] {
        assert_eq!(calculate(expression).await.as_deref(), Ok(expected), "{expression}");
    }
}

#[tokio::test]
async fn what_it_cannot_answer_is_an_error() {
    for (expression, expected) in [
        ("1 / 0", "not a finite number"),
        ("x + 1", "cannot read"),
        ("", "cannot read"),
        ("1e-", "cannot read"),
        ("1e999", "too large"),
        ("1,500 + 1", "outside `min` or `max`"),
        ("max(1,000, 5)", "between their thousands"),
        ("2^3^2", "a^(b^c)"),
        (&"(".repeat(500), "nested more than 32"),
        (&"1+".repeat(100_000), "longer than 1000"),
    ] {
        assert_has(calculate(expression).await.expect_err(expression), expected);
    }
}

#[tokio::test]
async fn the_longest_expressions_fit_on_the_stack() {
    assert_eq!(calculate(&("-".repeat(998) + "1")).await.unwrap(), "1");
    assert_eq!(calculate(&("1+".repeat(499) + "1")).await.unwrap(), "500");
    assert_eq!(calculate(&("abs ".repeat(249) + "1")).await.unwrap(), "1");
}

/// An expression that is one operand, with its value.
fn operand() -> impl Strategy<Value = (String, f64)> {
    let number = (1..9u8).prop_map(|n| (n.to_string(), f64::from(n)));
    number.prop_recursive(3, 12, 3, |inner| {
        (0..7, [inner.clone(), inner.clone(), inner]).prop_map(
            |(form, [(a, x), (b, y), (c, z)])| match form {
                0 => (format!("({a} - {b} + {c})"), x - y + z),
                1 => (format!("({a} - -{b} * {c})"), x + y * z),
                2 => (format!("(-{a}^2 / -4 * {b})"), x * x / 4.0 * y),
                3 => (format!("abs({a} + {b} + {c})"), (x + y + z).abs()),
                4 => (format!("abs({a} * {b} * {c})"), (x * y * z).abs()),
                5 => (format!("min({a}, -{b}, {c})"), x.min(-y).min(z)),
                _ => (format!("max({a} - {b}, {c})"), (x - y).max(z)),
            },
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_agrees_with_rust((expression, expected) in operand()) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let answer: f64 = runtime.block_on(calculate(&expression)).unwrap().parse().unwrap();
        prop_assert!((answer - expected).abs() <= 1e-9 * expected.abs(), "{answer}");
    }

    #[test]
    fn any_text_gives_a_finite_number_or_an_error(
        expression in r"([-+*/^(),.{} 12eπé]|min|max\(|sin|\(1,2\)){0,10}"
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        if let Ok(answer) = runtime.block_on(calculate(&expression)) {
            prop_assert!(answer.parse::<f64>().unwrap().is_finite());
        }
    }
}
