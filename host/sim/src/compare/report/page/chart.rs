//! Charts, in inline SVG. The style sheet gives them their colours.

use maud::{Markup, html};

use crate::compare::measure::{Unit, mean, ratio};
use crate::compare::report::statistics::Difference;
use crate::compare::report::units::scale;

/// As many as there are colours. More lines could not be told apart.
pub(super) const MAX_SERIES: usize = 7;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 54.0;
const RIGHT: f64 = WIDTH - 26.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 40.0;
/// A longer curve is averaged down to about this, which also keeps it from being a blur.
const MAX_POINTS: usize = 140;
/// Times that differ by more than this factor are drawn on a logarithmic axis.
const MAX_LINEAR_RATIO: f64 = 30.0;
const LOGARITHMIC_TICKS: [(f64, &str); 9] = [
    (1.0, "1 s"),
    (10.0, "10 s"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (21_600.0, "6 h"),
    (86_400.0, "1 d"),
    (864_000.0, "10 d"),
    (8_640_000.0, "100 d"),
];

/// One line, which looks the same in each chart of a section.
pub(super) struct Series {
    /// What really happened has none, and is dashed.
    pub(super) colour: Option<usize>,
    pub(super) label: String,
}

pub(super) type Line<'a> = (&'a Series, Vec<(f64, f64)>);

impl Series {
    fn class(&self) -> String {
        self.colour.map_or_else(|| "real".to_owned(), |colour| format!("c{colour}"))
    }
}

pub(super) fn legend<'a>(series: impl Iterator<Item = &'a Series>) -> Markup {
    html! {
        p.legend { @for series in series {
            span { svg.(series.class()) viewBox="0 0 20 10" aria-hidden="true" { path d="M0 5H20" {} } (series.label) }
        } }
    }
}

/// A bar from zero.
pub(super) fn bar(value: f64, longest: f64) -> Markup {
    html! { svg.bar aria-hidden="true" { rect width=(percent(ratio(value, longest))) height="100%" rx="2" {} } }
}

/// A dot for the difference and a line for its interval, on an axis from `least` to `most` that marks zero.
pub(super) fn interval(difference: Option<Difference>, (least, most): (f64, f64)) -> Markup {
    let x = |value: f64| percent(0.03 + 0.94 * ratio(value - least, most - least));
    html! {
        svg.interval aria-hidden="true" {
            line.zero x1=(x(0.0)) x2=(x(0.0)) y1="0" y2="100%" {}
            @if let Some(Difference { mean, interval }) = difference {
                @if let Some((low, high)) = interval { line x1=(x(low)) x2=(x(high)) y1="50%" y2="50%" {} }
                circle cx=(x(mean)) cy="50%" r="3.5" {}
            }
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// Curves of many points. Both axes start at zero, and each x is divided by `x_unit`.
pub(super) fn timeline(title: &str, lines: &[Line<'_>], x_unit: f64, x_title: &str) -> Markup {
    let lines = Vec::from_iter(lines.iter().map(|(series, points)| (*series, smooth(points, x_unit))));
    let most = |part: fn(&(f64, f64)) -> f64| lines.iter().flat_map(|(_, points)| points).map(part).fold(1.0, f64::max);
    let (x_end, y) = (most(|it| it.0), Axis::linear(0.0, most(|it| it.1), (1.0, "")));
    let mut x = Axis { end: x_end, ..Axis::linear(0.0, x_end, (1.0, "")) };
    x.ticks.retain(|&(tick, _)| tick <= x_end);
    plot(title, &lines, (&x, x_title), &y, false)
}

/// Curves through a few points, each of which is at one of `ticks`. The ticks must be in order.
pub(super) fn sweep(title: &str, lines: &[Line<'_>], ticks: &[(f64, String)], x_title: &str, unit: Unit) -> Markup {
    let values = || lines.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let (least, most) = (values().fold(f64::INFINITY, f64::min), values().fold(0.0, f64::max));
    let y = match unit {
        Unit::Seconds if most > MAX_LINEAR_RATIO * least.max(1.0) => Axis::logarithmic(least.max(1.0), most),
        // Packers differ by a point or two of nearly a hundred.
        Unit::Percent => Axis::linear(least.min(most), most, scale(most, unit)),
        _ => Axis::linear(0.0, most, scale(most, unit)),
    };
    let [start, end] = [ticks.first(), ticks.last()].map(|tick| tick.map_or(0.0, |tick| tick.0));
    plot(title, lines, (&Axis { start, end, is_logarithmic: false, ticks: ticks.to_vec() }, x_title), &y, true)
}

fn plot(title: &str, lines: &[Line<'_>], (x_axis, x_title): (&Axis, &str), y_axis: &Axis, has_dots: bool) -> Markup {
    let x = |value: f64| format!("{:.1}", LEFT + (RIGHT - LEFT) * x_axis.share(value));
    let y = |value: f64| format!("{:.1}", BOTTOM - (BOTTOM - TOP) * y_axis.share(value));
    html! {
        svg.lines viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
            @for (tick, label) in &y_axis.ticks {
                line x1=(LEFT) x2=(RIGHT) y1=(y(*tick)) y2=(y(*tick)) {}
                text x=(LEFT - 8.0) y=(y(*tick)) dy="4" text-anchor="end" { (label) }
            }
            @for (tick, label) in &x_axis.ticks {
                text x=(x(*tick)) y=(BOTTOM + 17.0) text-anchor="middle" { (label) }
            }
            text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (x_title) }
            // The best is first, and is drawn on top.
            @for (series, points) in lines.iter().rev() {
                g.(series.class()) {
                    title { (series.label) }
                    @let path = Vec::from_iter(points.iter().map(|point| format!("{},{}", x(point.0), y(point.1))));
                    polyline points=(path.join(" ")) {}
                    @for point in points.iter().filter(|_| has_dots) { circle cx=(x(point.0)) cy=(y(point.1)) r="3" {} }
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
    start: f64,
    end: f64,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Its ticks are 1, 2 or 5 times a power of ten apart, in a unit of this size and symbol.
    fn linear(least: f64, most: f64, (size, symbol): (f64, &str)) -> Self {
        let (least, most) = (least / size, most / size);
        let range = if most > least { most - least } else { 1.0 };
        let power = 10_f64.powf((range / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| range / step <= 6.0);
        let step = step.unwrap_or(10.0 * power);
        let (first, last) = ((least / step).floor() as i64, ((least + range) / step - 1e-6).ceil() as i64);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let label = |tick: f64| match step {
            1000.0.. if tick > 0.0 => format!("{:.0}k {symbol}", tick / 1000.0),
            _ => format!("{tick:.decimals$} {symbol}"),
        };
        let ticks = (first..=last).map(|index| (index as f64 * step * size, label(index as f64 * step))).collect();
        Self { start: first as f64 * step * size, end: last as f64 * step * size, is_logarithmic: false, ticks }
    }

    /// For seconds.
    fn logarithmic(least: f64, most: f64) -> Self {
        let ticks = LOGARITHMIC_TICKS.into_iter();
        let start = ticks.clone().rfind(|tick| tick.0 <= least).map_or(least, |tick| tick.0);
        let end = ticks.clone().find(|tick| tick.0 >= most).map_or(most, |tick| tick.0);
        let ticks = ticks.filter(|tick| (start..=end).contains(&tick.0)).map(|(at, label)| (at, label.to_owned()));
        Self { start, end, is_logarithmic: true, ticks: ticks.collect() }
    }

    /// How far along the axis a value is, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let position = |value: f64| if self.is_logarithmic { value.max(self.start).ln() } else { value };
        ratio(position(value) - position(self.start), position(self.end) - position(self.start))
    }
}
