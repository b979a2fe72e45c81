use std::collections::BTreeMap;
use std::fmt::{self, Display};

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::Timings;

/// The answer to one request for `/metrics`. Names are given without `apportion_`.
#[derive(Debug)]
pub struct Scrape(BTreeMap<&'static str, Family>);

/// The series that have one name.
#[derive(Debug)]
pub struct Family {
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, Sample)>,
}

#[derive(Debug)]
enum Sample {
    Number(f64),
    Timings(Timings),
}

type Labels<'a> = &'a [(&'static str, &'a dyn Display)];

impl Scrape {
    /// With what every process says about itself. `started_at` is in seconds since 1970.
    pub fn new(started_at: f64) -> Self {
        let mut scrape = Self(BTreeMap::new());
        scrape.gauge("build_info", "The release.").set(&[("version", &env!("CARGO_PKG_VERSION"))], 1.0);
        scrape.gauge("start_time_seconds", "When the process started, since 1970.").set(&[], started_at);
        scrape
    }

    /// Finds or adds a gauge.
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    /// Finds or adds a counter, whose name gets `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    /// Adds a series of a histogram.
    pub fn timings(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, timings: &Timings) {
        self.family(name, help, MetricType::Histogram).push(labels, Sample::Timings(timings.clone()));
    }

    /// Says how many values of a label are past its limit.
    pub fn omitted(&mut self, label: &str, count: usize) {
        self.gauge("omitted_label_values", "Roles or resources that have no series, because there are too many.")
            .set(&[("label", &label)], count as f64);
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.entry(name).or_insert_with(|| Family { help, kind, series: Vec::new() })
    }
}

impl Family {
    /// Adds a series, whose labels must be new to the family. Their values may be any text.
    pub fn set(&mut self, labels: Labels<'_>, value: f64) {
        self.push(labels, Sample::Number(value));
    }

    /// Adds a series for each value of one label.
    pub fn set_each<K: Display>(&mut self, label: &'static str, values: impl IntoIterator<Item = (K, f64)>) {
        values.into_iter().for_each(|(key, value)| self.set(&[(label, &key)], value));
    }

    fn push(&mut self, labels: Labels<'_>, sample: Sample) {
        self.series.push((labels.iter().map(|(name, value)| (*name, value.to_string())).collect(), sample));
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { help, kind, series }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, sample) in series {
                let encoder = family.encode_family(labels)?;
                match sample {
                    Sample::Timings(timings) => timings.0.encode(encoder),
                    Sample::Number(count) if *kind == MetricType::Counter => ConstCounter::new(*count).encode(encoder),
                    Sample::Number(value) => ConstGauge::new(*value).encode(encoder),
                }?;
            }
        }
        Ok(())
    }
}

impl IntoResponse for Scrape {
    fn into_response(self) -> Response {
        let (mut registry, mut text) = (Registry::with_prefix("apportion"), String::new());
        registry.register_collector(Box::new(self));
        let headers = [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        match prometheus_text::encode(&mut text, &registry) {
            Ok(()) => (headers, text).into_response(),
            Err(fmt::Error) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
