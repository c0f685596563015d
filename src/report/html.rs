//! The report as one page that needs no network. The template escapes every name.

use std::collections::HashMap;

use minijinja::{AutoEscape, Environment, Value};
use serde::Serialize;

use super::{LayerCost, Report};
use crate::options::Target;
use crate::support::diagnostic::{Origin, Printable};

/// The picture has at most so many bars, and the table so many rows.
const MAX_BARS: usize = 1000;
const MAX_ROWS: usize = 5000;

#[derive(Serialize)]
struct Page<'a> {
    report: &'a Report,
    summary: String,
    targets: &'static [Target],
    peak: Option<Row>,
    /// The part of the arena that is no tensor at the peak.
    base: u64,
    bars: Vec<Row>,
    rows: Vec<Row>,
    most_flash: u64,
    most_work: u64,
    work: u64,
}

#[derive(Serialize)]
struct Row {
    index: usize,
    operator: String,
    node: String,
    live_bytes: u64,
    flash_bytes: u64,
    work: u64,
    snr_db: Option<f64>,
}

impl Report {
    /// One HTML page with the memory over time, each layer's costs and loss, the fusions and the targets.
    pub fn to_html(&self) -> String {
        let losses = self.quantization.iter().flat_map(|model| &model.layer_losses);
        let losses: HashMap<&Origin, f64> = losses.map(|it| (&it.origin, it.snr_db)).collect();
        let row = |(index, layer): (usize, &LayerCost)| Row {
            index,
            operator: Printable(&layer.operator).to_string(),
            node: Printable(&layer.origin.path()).to_string(),
            live_bytes: layer.live_bytes,
            flash_bytes: layer.flash_bytes,
            work: layer.work,
            snr_db: losses.get(&layer.origin).copied(),
        };
        let layers = Vec::from_iter(self.layers.iter().enumerate());
        let highest = |some: &[(usize, &LayerCost)]| {
            some.iter().copied().rev().max_by_key(|(_, layer)| layer.live_bytes).map(row)
        };
        let most = |of: fn(&LayerCost) -> u64| self.layers.iter().map(of).max().unwrap_or(0).max(1);
        let peak = highest(&layers);
        let page = Page {
            report: self,
            summary: self.to_string(),
            targets: Target::ALL,
            base: self
                .arena_bytes
                .unwrap_or(0)
                .saturating_sub(peak.as_ref().map_or(0, |it| it.live_bytes)),
            peak,
            bars: layers
                .chunks(layers.len().div_ceil(MAX_BARS).max(1))
                .filter_map(highest)
                .collect(),
            rows: layers.iter().copied().take(MAX_ROWS).map(row).collect(),
            most_flash: most(|layer| layer.flash_bytes),
            most_work: most(|layer| layer.work),
            work: self.layers.iter().fold(0, |sum, layer| layer.work.saturating_add(sum)),
        };
        let mut templates = Environment::new();
        templates.set_auto_escape_callback(|_| AutoEscape::Html);
        templates.add_filter("grouped", grouped);
        templates.add_filter("printable", |text: &str| Printable(text).to_string());
        let page = templates
            .render_str(include_str!("page.html"), Value::from(minijinja::value::Serde(&page)));
        page.expect("the template fits the report")
    }
}

/// With commas between thousands.
fn grouped(number: u64) -> String {
    let digits = Vec::from_iter(number.to_string().chars());
    Vec::from_iter(digits.rchunks(3).rev().map(String::from_iter)).join(",")
}
