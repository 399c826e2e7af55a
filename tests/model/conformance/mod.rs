//! What must hold for each protocol, streamed and not. The mock servers refuse what their vendors refuse.

mod chats;
mod failures;
mod files;
mod replies;
mod schemas;
mod settings;
mod vendors;
pub mod wire;

use wire::{Protocol, Wire};

/// Makes a test of each case, for each way to talk to a server.
macro_rules! conformance {
    ($($module:ident::$case:ident,)*) => {
        conformance!(@ chat_streamed, Chat, true, $($module::$case)*);
        conformance!(@ chat_unstreamed, Chat, false, $($module::$case)*);
        conformance!(@ responses_streamed, Responses, true, $($module::$case)*);
        conformance!(@ responses_unstreamed, Responses, false, $($module::$case)*);
        conformance!(@ messages_streamed, Messages, true, $($module::$case)*);
        conformance!(@ messages_unstreamed, Messages, false, $($module::$case)*);
        conformance!(@ gemini_streamed, Gemini, true, $($module::$case)*);
        conformance!(@ gemini_unstreamed, Gemini, false, $($module::$case)*);
    };
    (@ $name:ident, $protocol:ident, $streamed:literal, $($module:ident::$case:ident)*) => {
        mod $name {
            use super::*;
            $(
                #[test]
                fn $case() {
                    let wire = Wire { streamed: $streamed, ..Wire::streamed(Protocol::$protocol) };
                    run(Box::pin($module::$case(wire)));
                }
            )*
        }
    };
}

/// Takes the case boxed, so that the runtime's code is compiled once and not for each of them.
fn run(case: std::pin::Pin<Box<dyn Future<Output = ()>>>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(case);
}

conformance! {
    replies::text_and_usage_arrive_with_deltas_only_if_streamed,
    replies::cached_and_reasoning_tokens_are_parts_of_the_input_and_the_output,
    replies::calls_arrive_in_order_and_go_back_with_their_results,
    replies::a_tool_may_have_any_name_that_passes_the_check,
    replies::a_name_that_the_model_invents_goes_back_as_one_that_servers_take,
    replies::an_id_that_is_used_again_is_replaced,
    replies::reasoning_is_no_part_of_the_answer_and_returns_only_to_its_source,
    replies::reasoning_that_the_server_will_not_take_back_is_left_out,
    replies::leading_think_text_is_reasoning,
    replies::arguments_over_32_levels_deep_are_malformed,
    replies::provider_data_that_is_too_deep_is_never_stored,
    failures::cut_refused_and_empty_replies_are_distinct_and_not_retried,
    failures::rejections_are_classified_with_their_status_and_request_id,
    failures::transient_statuses_are_retried_twice_by_default,
    failures::a_broken_reply_is_discarded_and_retried,
    failures::every_attempt_is_counted_in_the_usage,
    failures::a_silent_server_stalls,
    failures::a_pause_in_text_is_short_and_one_in_reasoning_or_a_call_is_long,
    failures::an_error_inside_a_stream_has_its_vendors_words_and_kind,
    failures::too_many_tokens_for_a_rate_is_no_overflow,
    failures::an_endless_reply_is_too_large,
    failures::the_key_is_sent_and_never_shown,
    files::a_users_files_go_before_the_text,
    files::links_are_sent_where_the_protocol_takes_them,
    files::a_results_files_reach_the_model,
    files::a_model_without_sight_is_told_of_a_results_picture,
    files::a_prompts_refused_file_fails_that_turn_alone,
    files::a_replys_picture_is_kept_and_goes_back_in_a_form_that_is_taken,
    files::another_models_picture_goes_with_the_users_next_message,
    settings::each_setting_is_sent_or_is_an_error,
    settings::effort_is_said_in_each_models_way,
    settings::an_extra_field_drops_no_other_setting,
    settings::a_demanded_call_is_forced_or_else_asked_for_and_checked,
    settings::extra_headers_are_sent_and_secret_ones_are_never_shown,
    settings::a_fetched_key_is_fetched_again_after_a_401_and_never_shown,
    schemas::any_tools_schema_is_taken_and_keeps_its_properties_in_order,
    schemas::a_typed_answer_needs_no_switch_and_is_enforced_where_it_can_be,
    schemas::a_schema_that_the_server_refuses_is_asked_for_in_words,
    chats::reasoning_goes_back_for_as_long_as_it_is_valid,
    chats::a_chat_goes_on_in_a_window_and_after_a_system_message,
    chats::a_soft_landing_and_a_repair_keep_the_reasoning_and_forbid_calls,
    chats::plans_between_rounds_keep_the_roles_in_order,
    chats::an_empty_reply_after_results_is_asked_about_once_and_fails_nothing,
    chats::no_request_after_a_handoff_a_steer_or_a_compaction_is_refused,
    chats::a_stored_chat_goes_on_with_any_other_model_instructions_and_tools,
}
