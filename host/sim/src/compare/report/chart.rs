//! Charts, in HTML and inline SVG. The style sheet gives them their colours.

use maud::{Markup, html};

use super::row::Spread;
use crate::compare::measure::{Unit, mean, ratio};

const COLOURS: usize = 8;
const DASHES: [&str; 3] = ["none", "7 4", "2 3"];

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 48.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 40.0;
/// A longer curve is averaged down to about this, which also keeps it from being a blur.
const MAX_POINTS: usize = 140;

/// A row of the report, which looks the same in every chart.
pub(super) struct Series {
    pub(super) index: usize,
    pub(super) label: String,
}

impl Series {
    fn class(&self) -> String {
        format!("c{}", self.index % COLOURS)
    }

    fn dashes(&self) -> &'static str {
        DASHES[self.index / COLOURS % DASHES.len()]
    }

    /// Its label, after a piece of its line.
    pub(super) fn key(&self) -> Markup {
        html! {
            span.key {
                svg.(self.class()) viewBox="0 0 20 10" aria-hidden="true" {
                    path d="M0 5H20" stroke-dasharray=(self.dashes()) {}
                }
                (self.label)
            }
        }
    }
}

/// The size of the unit of time that suits `seconds`, and its symbol.
pub(super) fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
    units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"))
}

/// A value in the unit that suits it, and how to write another in the same way.
pub(super) fn quantity(value: f64, unit: Unit) -> (String, impl Fn(f64) -> String) {
    let (size, symbol) = match unit {
        Unit::Seconds => time_unit(value),
        Unit::Microseconds => (1.0, "µs"),
        Unit::Percent => (1.0, "%"),
        Unit::Count | Unit::Ratio => (1.0, ""),
    };
    let decimals = match unit {
        Unit::Percent => 2,
        Unit::Ratio | Unit::Seconds if value / size < 1000.0 => 1,
        _ => 0,
    };
    let number = move |value: f64| format!("{:.decimals$}", value / size);
    let space = if matches!(unit, Unit::Seconds | Unit::Microseconds) { "\u{a0}" } else { "" };
    (format!("{}{space}{symbol}", number(value)), number)
}

/// A bar from zero to each mean, with a whisker from the least of the seeds to the greatest.
pub(super) fn bars(bars: &[(&Series, Spread)], unit: Unit) -> Markup {
    let longest = bars.iter().map(|(_, spread)| spread.max).fold(0.0, f64::max);
    let x = |value: f64| format!("{:.2}%", ratio(100.0 * value, longest));
    html! {
        .bars {
            @for (series, spread) in bars {
                span { (series.label) }
                svg.(series.class()) aria-hidden="true" {
                    rect width=(x(spread.mean)) height="100%" rx="2" {}
                    @if spread.max > spread.min {
                        line x1=(x(spread.min)) x2=(x(spread.max)) y1="50%" y2="50%" {}
                    }
                }
                span.value { (quantity(spread.mean, unit).0) }
            }
        }
    }
}

/// Both axes start at zero. Each x is divided by `x_unit`.
pub(super) fn lines(title: &str, curves: &[(&Series, &[(f64, f64)])], x_unit: f64, x_title: &str) -> Markup {
    let curves: Vec<_> = curves.iter().map(|&(series, points)| (series, smooth(points, x_unit))).collect();
    let points = || curves.iter().flat_map(|(_, points)| points);
    let (x_axis, y_axis) = (Axis::up_to(points().map(|it| it.0)), Axis::up_to(points().map(|it| it.1)).rounded_up());
    let x = |value: f64| format!("{:.1}", LEFT + (RIGHT - LEFT) * value / x_axis.end);
    let y = |value: f64| format!("{:.1}", BOTTOM - (BOTTOM - TOP) * value / y_axis.end);
    html! {
        svg.lines viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
            @for (tick, label) in y_axis.ticks() {
                line x1=(LEFT) x2=(RIGHT) y1=(y(tick)) y2=(y(tick)) {}
                text x=(LEFT - 6.0) y=(y(tick)) dy="4" text-anchor="end" { (label) }
            }
            @for (tick, label) in x_axis.ticks() {
                text x=(x(tick)) y=(BOTTOM + 17.0) text-anchor="middle" { (label) }
            }
            text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (x_title) }
            @for (series, points) in &curves {
                @let points: Vec<_> = points.iter().map(|point| format!("{},{}", x(point.0), y(point.1))).collect();
                polyline.(series.class()) points=(points.join(" ")) stroke-dasharray=(series.dashes()) {
                    title { (series.label) }
                }
            }
        }
    }
}

fn smooth(points: &[(f64, f64)], x_unit: f64) -> Vec<(f64, f64)> {
    let chunks = points.chunks(points.len().div_ceil(MAX_POINTS).max(1));
    chunks.map(|chunk| (mean(chunk.iter().map(|it| it.0)) / x_unit, mean(chunk.iter().map(|it| it.1)))).collect()
}

struct Axis {
    end: f64,
    /// 1, 2 or 5 times a power of ten.
    step: f64,
}

impl Axis {
    fn up_to(values: impl Iterator<Item = f64>) -> Self {
        let end = values.fold(1.0, f64::max);
        let power = 10_f64.powf((end / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| end / step <= 6.0);
        Self { end, step: step.unwrap_or(10.0 * power) }
    }

    fn rounded_up(self) -> Self {
        Self { end: (self.end / self.step - 1e-6).ceil() * self.step, ..self }
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let ticks = (0..=(self.end / self.step + 1e-6) as u32).map(|index| f64::from(index) * self.step);
        ticks.map(|tick| match self.step {
            ..1.0 => (tick, format!("{tick:.1}")),
            1000.0.. if tick > 0.0 => (tick, format!("{:.0}k", tick / 1000.0)),
            _ => (tick, format!("{tick:.0}")),
        })
    }
}
