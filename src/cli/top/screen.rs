//! Lays the figures out for a terminal of any size.

use console::{Alignment, measure_text_width, pad_str, truncate_str};

use super::{
    figures::{Figures, RouteFigures},
    health, losses,
};
use crate::cli::output::{one_line, percent, size, time};

/// Columns are dropped before routes' names are cut shorter than this.
const LEAST_NAME: usize = 18;
/// Other sections are dropped before fewer routes than this are shown.
const LEAST_ROUTES: usize = 6;
const LISTED: usize = 10;
const GAP: &str = "  ";

pub(crate) struct Screen {
    pub title: String,
    /// None where there is no limit.
    pub width: Option<usize>,
    pub height: Option<usize>,
}

struct Column {
    alignment: Alignment,
    /// The heading comes first.
    cells: Vec<String>,
}

impl Column {
    fn width(&self) -> usize {
        self.cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0)
    }
}

impl Screen {
    pub(crate) fn lines(&self, figures: &Figures) -> Vec<String> {
        let mut lines = vec![self.title.clone()];
        let health = health::parts(figures).into_iter();
        lines.extend(health.map(|(part, facts)| format!("{part:8}{}", facts.join(", "))));

        let hottest = figures.hottest.iter();
        let hottest = hottest.map(|key| (percent(Some(key.share)), &key.name.url));
        let largest = figures.largest.iter();
        let largest = largest.map(|entry| (size(entry.bytes as u64), &entry.name.url));
        let mut sections = vec![
            self.routes(figures),
            list(("OF READS", "MISSED BECAUSE OF"), losses::settings(figures)),
            list(("OF READS", "PURGED BY"), losses::purgers(figures)),
            list(("ANSWERS", "NOT LEARNED"), losses::unlearned(figures)),
            list(("STATEMENTS", "DEPEND ON EVERY ROW OF"), losses::wide(figures)),
            list(("OF READS", "HOTTEST KEYS"), hottest),
            list(("SIZE", "LARGEST ENTRIES"), largest),
        ];
        sections.retain(|section| section.len() > 1);
        if let Some(height) = self.height {
            shorten(&mut sections, height.saturating_sub(lines.len()));
        }
        lines.extend(sections.into_iter().flat_map(|rows| [String::new()].into_iter().chain(rows)));
        lines.truncate(self.height.unwrap_or(usize::MAX));
        let width = self.width.unwrap_or(usize::MAX);
        lines.iter().map(|line| cut(one_line(line).trim_end(), width)).collect()
    }

    fn routes(&self, figures: &Figures) -> Vec<String> {
        let column = |heading: &str, alignment, cell: &dyn Fn(&RouteFigures) -> String| Column {
            alignment,
            cells: [heading.to_owned()]
                .into_iter()
                .chain(figures.routes.iter().map(cell))
                .collect(),
        };
        let latency = |bound: Option<f64>| bound.map_or("-".into(), |it| format!("≤{}", time(it)));
        let names = column("ROUTE", Alignment::Left, &|route| one_line(route.route));
        let requests = match figures.span {
            Some(span) => column("REQ/S", Alignment::Right, &|route| {
                let rate = route.requests as f64 / span.as_secs_f64();
                format!("{rate:.*}", usize::from(rate < 100.0))
            }),
            None => column("REQUESTS", Alignment::Right, &|route| route.requests.to_string()),
        };
        let hits = column("HITS", Alignment::Right, &|route| match route.shadow_hit_rate {
            Some(_) => format!("({})", percent(route.shadow_hit_rate)),
            None => percent(route.hit_rate),
        });
        let mut columns = vec![
            requests,
            hits,
            column("P50", Alignment::Right, &|route| latency(route.p50_seconds)),
            column("P99", Alignment::Right, &|route| latency(route.p99_seconds)),
            column("WHY NOT", Alignment::Left, &why_not),
        ];

        let width = self.width.unwrap_or(usize::MAX);
        let left = |columns: &[Column]| {
            width.saturating_sub(columns.iter().map(|column| column.width() + GAP.len()).sum())
        };
        while columns.len() > 2 && left(&columns) < names.width().min(LEAST_NAME) {
            // P50, then P99, then the causes. The requests and the hits stay.
            columns.remove(2);
        }
        let room = left(&columns).max("ROUTE".len());
        let cells = names.cells.iter().map(|name| cut(name, room)).collect();
        columns.insert(0, Column { cells, ..names });

        let widths: Vec<_> = columns.iter().map(Column::width).collect();
        let row = |index: usize| {
            let cells = columns.iter().zip(&widths);
            let cells =
                cells.map(|(it, width)| pad_str(&it.cells[index], *width, it.alignment, None));
            cells.collect::<Vec<_>>().join(GAP)
        };
        (0..=figures.routes.len()).map(row).collect()
    }
}

fn why_not(route: &RouteFigures) -> String {
    let words = losses::commonest(route.why_not(), route.reads);
    if words.is_empty() { "-".into() } else { words.join(", ") }
}

fn list(
    (figure, subject): (&str, &str),
    rows: impl IntoIterator<Item = (String, impl AsRef<str>)>,
) -> Vec<String> {
    let line = |figure: &str, subject: &str| format!("{figure:>10}{GAP}{subject}");
    let rows =
        rows.into_iter().take(LISTED).map(|(figure, subject)| line(&figure, subject.as_ref()));
    [line(figure, subject)].into_iter().chain(rows).collect()
}

/// Takes rows from the longest section, and then the last sections. The routes come first, and go last.
fn shorten(sections: &mut Vec<Vec<String>>, height: usize) {
    while sections.iter().map(|rows| rows.len() + 1).sum::<usize>() > height {
        // Another section's spare rows count threefold, so that the routes keep most of the room.
        let spare = |(index, rows): (usize, &Vec<String>)| match index {
            0 if sections.len() > 1 => rows.len().saturating_sub(1 + LEAST_ROUTES),
            _ => rows.len().saturating_sub(2) * 3,
        };
        let spares = sections.iter().enumerate().map(spare).enumerate();
        match spares.filter(|(_, spare)| *spare > 0).max_by_key(|(_, spare)| *spare) {
            Some((index, _)) => drop(sections[index].pop()),
            None => drop(sections.pop()),
        }
    }
}

fn cut(text: &str, width: usize) -> String {
    let fits = measure_text_width(text) <= width;
    if fits { text.to_owned() } else { truncate_str(text, width.max(1), "…").into_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        admin::inspect::{RouteCounts, Snapshot},
        inspect::traffic::{HotKey, RouteUrl},
    };

    #[test]
    fn it_fits_a_terminal_of_any_size_and_keeps_the_hit_rate_longest() {
        let name = |id| format!("/店舗/{id}/a/rather/long/way/down/to/the/reviews/\u{9b}");
        let counts =
            || RouteCounts { outcomes: [("l1_hit".into(), 9)].into(), ..Default::default() };
        let hot = |id| HotKey { name: RouteUrl { route: name(id), url: name(id) }, share: 0.05 };
        let snapshot = Snapshot {
            routes: (0..40).map(|id| (name(id), counts())).collect(),
            hottest: (0..20).map(hot).collect(),
            ..Snapshot::default()
        };
        for (width, height) in
            [0, 1, 7, 30, 80, 200].map(|w| [0, 3, 12, 24].map(|h| (w, h))).concat()
        {
            let screen = Screen { title: "top".into(), width: Some(width), height: Some(height) };
            let lines = screen.lines(&Figures::of(&snapshot, None));
            let text = lines.join("\n");
            assert!(lines.len() <= height && !text.contains('\u{9b}'), "{text}");
            assert!(lines.iter().all(|line| measure_text_width(line) <= width.max(1)), "{text}");
            if width >= 30 && height >= 12 {
                assert!(text.matches("100.0%").count() >= LEAST_ROUTES, "{text}");
                assert_eq!(text.contains("HOTTEST"), height == 24, "{text}");
            }
        }
    }
}
