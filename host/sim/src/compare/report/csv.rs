//! The report for spreadsheets.

use anyhow::Result;
use apportion_core::PolicyKind;
use apportion_terminal::output::csv_text;

use super::Report;

impl Report {
    pub(crate) fn to_csv(&self) -> Result<Vec<u8>> {
        let (mut writer, metrics) = (csv::Writer::from_writer(Vec::new()), self.metrics());
        let keys = metrics.iter().map(|metric| metric.about().key);
        let keys =
            keys.flat_map(|key| ["", "_std_dev", "_min", "_max"].map(|suffix| csv_text(&format!("{key}{suffix}"))));
        let last = ["error", "load", "difference", "difference_low", "difference_high"].map(str::to_owned);
        writer.write_record(PolicyKind::ALL.map(|kind| kind.to_string()).into_iter().chain(keys).chain(last))?;
        for row in &self.results {
            let values = metrics.iter().flat_map(|metric| match row.spread(metric) {
                Some(it) => [it.mean, it.std_dev, it.min, it.max].map(|value| value.to_string()),
                None => Default::default(),
            });
            let error = csv_text(row.error.as_deref().unwrap_or_default());
            let difference = row.difference_in(&self.deciding_metric);
            let (low, high) = difference.and_then(|it| it.interval).unzip();
            let numbers = [Some(row.load), difference.map(|it| it.mean), low, high];
            let last = [error].into_iter().chain(numbers.map(|it| it.map(|it| it.to_string()).unwrap_or_default()));
            writer.write_record(row.policies().map(csv_text).into_iter().chain(values).chain(last))?;
        }
        Ok(writer.into_inner()?)
    }
}
