//! What must hold for each protocol, streamed and not.

mod failures;
mod replies;
mod wire;

use wire::{Protocol, Wire};

/// Makes a test of each case, for each way to talk to a server.
macro_rules! conformance {
    ($($module:ident::$case:ident,)*) => {
        conformance!(@ openai_streamed, OpenAi, true, $($module::$case)*);
        conformance!(@ openai_unstreamed, OpenAi, false, $($module::$case)*);
        conformance!(@ anthropic_streamed, Anthropic, true, $($module::$case)*);
        conformance!(@ anthropic_unstreamed, Anthropic, false, $($module::$case)*);
    };
    (@ $name:ident, $protocol:ident, $streamed:literal, $($module:ident::$case:ident)*) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    $module::$case(Wire { protocol: Protocol::$protocol, streamed: $streamed }).await;
                }
            )*
        }
    };
}

conformance! {
    replies::text_and_usage_arrive_with_deltas_only_if_streamed,
    replies::calls_arrive_in_order_and_go_back_with_their_results,
    replies::an_id_that_is_used_again_is_replaced,
    replies::reasoning_is_no_part_of_the_answer_and_returns_only_to_its_source,
    replies::images_are_sent_as_bytes_or_links,
    replies::structured_output_is_the_replys_text,
    replies::arguments_over_32_levels_deep_are_malformed,
    replies::provider_data_that_is_too_deep_fails_the_call,
    failures::cut_refused_and_empty_replies_are_distinct_and_not_retried,
    failures::rejections_are_classified_with_their_status_and_request_id,
    failures::transient_statuses_are_retried_twice_by_default,
    failures::a_broken_reply_is_discarded_and_retried,
    failures::every_attempt_is_counted_in_the_usage,
    failures::a_silent_server_stalls,
    failures::an_endless_reply_is_too_large,
    failures::the_key_is_sent_and_never_shown,
}
