//! One scrape of `/metrics`.

pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series that match, or 0 if none does. A selector may leave labels out:
    /// `seawall_l1_entries`, `seawall_requests_total{outcome="miss"}`.
    ///
    /// A misspelt name would read as 0 too, so assert a zero with [`Metrics::find`].
    pub fn sum(&self, selector: &str) -> f64 {
        self.find(selector).unwrap_or(0.0)
    }

    /// As [`Metrics::sum`], but None if no series matches.
    pub fn find(&self, selector: &str) -> Option<f64> {
        let (name, wanted) = split(selector);
        let samples = self.0.lines().filter(|line| line.starts_with(name));
        samples
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| {
                let (found, labels) = split(series);
                found == name && wanted.iter().all(|label| labels.contains(label))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }
}

/// A series' name and its `label="value` pairs.
fn split(series: &str) -> (&str, Vec<&str>) {
    let Some((name, labels)) = series.split_once('{') else { return (series, Vec::new()) };
    let labels = labels.strip_suffix("\"}").expect("labels look like {name=\"value\"}");
    (name, labels.split("\",").map(str::trim_start).collect())
}
