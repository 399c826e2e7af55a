//! What a local model says on standard error.

use std::io::Write;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

pub(super) struct Notices<'a> {
    /// The model's name in messages, as `local:NAME`.
    title: &'a str,
    is_quiet: bool,
}

impl<'a> Notices<'a> {
    pub fn new(title: &'a str, is_quiet: bool) -> Self {
        Self { title, is_quiet }
    }

    fn say(&self, line: std::fmt::Arguments<'_>) {
        if !self.is_quiet {
            let _ = writeln!(std::io::stderr(), "{line}");
        }
    }

    pub fn loading(&self) {
        self.say(format_args!("Loading {}, which runs on this machine.", self.title));
    }

    pub fn waiting(&self) {
        self.say(format_args!("Waiting for another process, which is downloading {}.", self.title));
    }

    pub fn rate_limited(&self, wait: std::time::Duration) {
        self.say(format_args!("Waiting {wait:?} for Hugging Face's rate limit."));
    }

    pub fn downloading(&self, bytes: u64, cache: &std::path::Path) -> DownloadProgress<'_> {
        let title = self.title;
        let size = DecimalBytes(bytes);
        let cache = cache.display();
        self.say(format_args!(
            "Downloading {title} ({size}) from Hugging Face, into {cache}.\n\
             To use a hosted model instead, press Ctrl-C and set JIANMU_MODEL=openai:NAME and OPENAI_API_KEY, \
             or JIANMU_MODEL=anthropic:NAME and ANTHROPIC_API_KEY."
        ));
        let bar = if self.is_quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let style = "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
        if let Ok(style) = ProgressStyle::with_template(style) {
            bar.set_style(style);
        }
        bar.set_length(bytes);
        DownloadProgress { notices: self, bar, tenths: 0 }
    }
}

/// Shows how far a download is: as a bar on a terminal, and elsewhere as a line for each tenth.
pub(super) struct DownloadProgress<'a> {
    notices: &'a Notices<'a>,
    bar: ProgressBar,
    tenths: u64,
}

impl DownloadProgress<'_> {
    /// Shows that `bytes` have arrived in all.
    pub fn set(&mut self, bytes: u64) {
        self.bar.set_position(bytes);
        let tenths = bytes.saturating_mul(10) / self.bar.length().unwrap_or(1).max(1);
        if self.bar.is_hidden() && tenths > self.tenths {
            self.tenths = tenths;
            self.notices.say(format_args!("Downloaded {}%", tenths * 10));
        }
    }
}

impl Drop for DownloadProgress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
