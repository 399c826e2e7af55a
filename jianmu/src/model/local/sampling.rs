//! Choosing the next token.

use crate::model::Settings;

/// Picks one of the `allowed` tokens by its score. With no temperature, it picks the likeliest.
pub(super) fn choose(
    scores: &[f32],
    allowed: impl Fn(u32) -> bool,
    settings: &Settings,
) -> Option<u32> {
    let tokens = (0..).zip(scores.iter().copied()).filter(|(token, _)| allowed(*token));
    let Some(temperature) = settings.get_temperature().filter(|temperature| *temperature > 0.0)
    else {
        return tokens.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(token, _)| token);
    };
    let mut tokens = Vec::from_iter(tokens);
    tokens.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
    tokens.truncate(settings.get_top_k().filter(|k| *k > 0).map_or(usize::MAX, |k| k as usize));
    let best = tokens.first()?.1;
    let mut sum = 0.0;
    let sums = Vec::from_iter(tokens.iter().map(|(_, score)| {
        sum += (f64::from(score - best) / temperature).exp();
        sum
    }));
    // `sums` holds the running totals of the probabilities. This finds the first token whose total reaches `share`.
    let reaching = |share: f64| sums.partition_point(|sum| *sum < share).min(sums.len() - 1);
    let kept = sums[reaching(sum * settings.get_top_p().unwrap_or(1.0))];
    Some(tokens[reaching(kept * fastrand::f64())].0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_say_which_tokens_can_come() {
        fastrand::seed(1);
        let scores = [0.1_f32, 0.3, 9.0, 0.6].map(f32::ln);
        let counts = |settings: Settings| {
            let mut counts = [0_u32; 4];
            (0..2000).for_each(|_| {
                counts[choose(&scores, |it| it != 2, &settings).unwrap() as usize] += 1
            });
            counts.map(|count| (count + 100) / 200)
        };
        assert_eq!(counts(Settings::new()), [0, 0, 0, 10]);
        assert_eq!(counts(Settings::new().temperature(1.0)), [1, 3, 0, 6]);
        assert_eq!(counts(Settings::new().temperature(1.0).top_k(2)), [0, 3, 0, 7]);
        assert_eq!(counts(Settings::new().temperature(1.0).top_p(0.5)), [0, 0, 0, 10]);
    }
}
