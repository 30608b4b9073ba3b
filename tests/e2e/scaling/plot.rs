//! Draws the docs' figures: traffic, workers and lag under both policies.

use std::{fmt::Write, fs, path::Path};

use super::{Run, Sample};

const LEFT: f64 = 64.0;
const WIDTH: f64 = 800.0;
const HEIGHT: f64 = 110.0;
const COLOURS: [&str; 2] = ["#1f6fd0", "#d0661f"];

/// The least of 1, 2, 3, 4, 5, 6, 8 and 10 times a power of ten that is no less.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0]
        .into_iter()
        .map(|step| step * power)
        .find(|round| *round >= value)
        .unwrap()
}

/// `unit` names the time axis, and gives its seconds.
pub fn save(name: &str, unit: (&str, f64), ours: &Run, threshold: &Run) {
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 890 540" font-family="sans-serif" font-size="12" fill="#333">
<rect width="890" height="540" fill="#fff"/>
"##,
    );
    let mut text = |x: f64, y: f64, style: &str, words: &str| {
        writeln!(svg, r#"<text x="{x:.0}" y="{y:.0}" {style}>{words}</text>"#).unwrap()
    };
    let (end, mut lines) = (ours.0.last().unwrap().second, String::new());
    for (index, (policy, run)) in [("Freshet", ours), ("Lag over a threshold", threshold)].into_iter().enumerate() {
        let style = format!(r#"fill="{}" font-size="13" font-weight="bold""#, COLOURS[index]);
        text(LEFT, 20.0 + 18.0 * index as f64, &style, &format!("{policy}: {}", run.summary()));
    }
    type Panel = (&'static str, fn(&Sample) -> f64);
    let panels: [Panel; 3] =
        [("Records a second", |at| at.rate), ("Workers", |at| at.workers.into()), ("Lag, seconds", |at| at.lag)];
    for (index, (title, value)) in panels.into_iter().enumerate() {
        let bottom = 186.0 + 154.0 * index as f64;
        let top = 2.0 * round_up(ours.0.iter().chain(&threshold.0).map(value).fold(2.0, f64::max) / 2.0);
        text(LEFT, bottom - HEIGHT - 8.0, r#"font-weight="bold""#, title);
        for share in [0.0, 0.5, 1.0] {
            text(LEFT - 6.0, bottom - HEIGHT * share + 4.0, r#"text-anchor="end""#, &(top * share).to_string());
            writeln!(lines, r##"<path d="M{LEFT} {}h{WIDTH}" stroke="#ddd"/>"##, bottom - HEIGHT * share).unwrap();
        }
        let runs: &[_] = if index == 0 { &[(ours, "#555")] } else { &[(threshold, COLOURS[1]), (ours, COLOURS[0])] };
        for (run, colour) in runs {
            // Of the samples that share a pixel, the highest.
            let mut path = String::new();
            for pixel in run.0.chunks(run.0.len().div_ceil(WIDTH as usize)) {
                let (x, highest) = (LEFT + pixel[0].second / end * WIDTH, pixel.iter().map(value).fold(0.0, f64::max));
                let y = bottom - highest / top * HEIGHT;
                path += &if path.is_empty() { format!("M{x:.0} {y:.0}") } else { format!("H{x:.0}V{y:.0}") };
            }
            writeln!(lines, r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.6"/>"#).unwrap();
        }
    }
    let step = round_up(end / unit.1 / 10.0);
    for tick in (0..).map(|count| f64::from(count) * step).take_while(|tick| *tick <= end / unit.1 + 0.01) {
        text(LEFT + tick * unit.1 / end * WIDTH, 512.0, r#"text-anchor="middle""#, &tick.to_string());
    }
    text(LEFT + WIDTH / 2.0, 530.0, r#"text-anchor="middle""#, unit.0);
    fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name), svg + &lines + "</svg>\n").unwrap();
}
