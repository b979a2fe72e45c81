//! The report as one page, with no scripts and no requests. The templates escape all that is put into them.

mod chart;
mod curves;
mod tables;

use apportion_terminal::output::escape;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Grouping, Report};

const STYLE: &str = include_str!("style.css");

impl Report {
    pub(crate) fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Policies compared on " (escape(&self.workload)) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { "Policies compared on " (escape(&self.workload)) }
                    (self.lead())
                    @if self.results.iter().any(|row| row.error.is_none()) {
                        (self.sweeps())
                        (self.ranking_table())
                        (self.metric_tables())
                        @for grouping in [Grouping::Size, Grouping::User, Grouping::Role] { (self.group_table(grouping)) }
                        (self.timelines())
                    }
                    footer { "Made by apportion compare " (env!("CARGO_PKG_VERSION")) "." }
                }
            }
        };
        page.into_string()
    }

    /// What was found, and all that the reader should know before believing it.
    fn lead(&self) -> Markup {
        html! {
            @for warning in &self.warnings { p.warning { strong { "Warning: " } (escape(warning)) } }
            @for finding in &self.findings {
                .finding {
                    p.headline { (self.load_prefix(finding.load)) (escape(&finding.headline)) }
                    p { (escape(&finding.details.join(" "))) }
                }
            }
            @for row in &self.results {
                @if let Some(error) = &row.error {
                    p.warning { strong { (escape(&self.full_label(row))) " failed: " } (escape(error)) }
                }
            }
            p { (escape(&self.summary())) " " (escape(&self.common_policies().unwrap_or_default())) }
            @for remark in self.remarks() { p.remark { (escape(&remark)) } }
            @if !self.command.is_empty() { p.remark { "Run as " code { (escape(&self.command)) } } }
        }
    }
}
